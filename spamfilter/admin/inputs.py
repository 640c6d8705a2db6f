"""The mail that a command is given: paths, labelled paths, and index files."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from io import BufferedReader
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple, cast

from spamfilter.classifier.reports import CLASSES, NO_CATEGORY
from spamfilter.config.settings import CATEGORY_NAME, MAX_CATEGORIES
from spamfilter.errors import InputProblem
from spamfilter.feedback.folders import as_labelled
from spamfilter.mail.sender import addresses_in, without_prose
from spamfilter.mailboxes import read_file, read_stream
from spamfilter.mailboxes.folders import MailFile, mail_files
from spamfilter.mailboxes.messages import SavedMessage, mail_fields, only_if_mail

STDIN = "-"
_FILES_SAMPLED = 50
_MESSAGES_SAMPLED = 10  # of one mbox
_LEAST_SHARE_OF_MAIL = 0.1  # a few plain texts may begin like mail by chance
_SAMPLED_BYTES = 1 << 24
# Text, but never the body of a message.
_DATA_FILES = (".svg", ".csv", ".tsv", ".json", ".xml", ".ics", ".vcf", ".rtf")
_PATH_BYTES = 4096


class Labelled(NamedTuple):
    label: str
    file: MailFile
    shown: str = ""  # the path as an index gave it
    is_named: bool = False  # by itself, and not found in a folder or an index

    def messages(self, limit: int) -> Iterator[SavedMessage]:
        return (as_labelled(saved, self.label) for saved in messages_in(self.file, limit))


def files_at(path: str) -> list[MailFile]:
    if path == STDIN:
        return [MailFile(STDIN, is_single=False)]
    os.stat(path)  # a mistyped path is an error, not an empty folder
    files = list(mail_files(path))
    if len(files) > 1 and _is_folder_of_mail(files):
        return [file._replace(must_be_mail=not file.is_delivered) for file in files]
    return files


def _is_folder_of_mail(files: Sequence[MailFile]) -> bool:
    """False for a folder of plain texts. The names decide, or else a sample of the contents."""
    candidates = [file for file in files if not file.skipped]
    if any(file.is_delivered or file.path.endswith((".emlx", "mbox")) for file in candidates):
        return True
    headers = [
        {name for name, _ in mail_fields(saved.content)}
        for file in candidates[:: 1 + len(candidates) // _FILES_SAMPLED]
        for saved in islice(read_file(file, _SAMPLED_BYTES), _MESSAGES_SAMPLED)
        if not saved.skipped
    ]
    mail = sum("from" in names and len(names) > 1 for names in headers)
    return mail >= max(_LEAST_SHARE_OF_MAIL * len(headers), 1)


def messages_in(file: MailFile, limit: int) -> Iterator[SavedMessage]:
    if file.path == STDIN:
        piped = read_stream(cast(BufferedReader, sys.stdin.buffer), STDIN, limit, is_single=False)
        return (only_if_mail(saved) if _is_path(saved.content) else saved for saved in piped)
    is_data = file.path.lower().endswith(_DATA_FILES)
    return read_file(file._replace(must_be_mail=True) if is_data else file, limit)


def _is_path(content: bytes) -> bool:
    """Whether the first line names a file, as when the output of `find` is piped in."""
    line = content[:_PATH_BYTES].partition(b"\n")[0].strip()
    return (b"/" in line or b"." in line) and os.path.isfile(line)


def recipient_named(text: str) -> str:
    """A login or an address, also as a mail program copies it: Alice <alice@example.org>."""
    addresses = set(addresses_in(without_prose(text))) if re.search("[<(,;:]", text) else set()
    if len(addresses) > 1:
        raise InputProblem(f"{text} has several addresses. Give one.")
    return addresses.pop() if addresses else text.strip()


def labelled_paths(pairs: Iterable[tuple[str, str]], categories: Iterable[str]) -> list[Labelled]:
    labels = _Labels(categories)
    return [
        Labelled(labels.spelled(name), file, is_named=file.path == path)
        for name, path in pairs
        for file in files_at(path)
    ]


def read_index(index: Path, categories: Iterable[str]) -> list[Labelled]:
    """One "label path" a line. A relative path starts at the index."""
    try:
        text = index.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputProblem(f"{index}: expected UTF-8 text; save the file as UTF-8") from None
    labels, entries = _Labels(categories), []
    for number, line in enumerate(text.split("\n"), 1):
        fields = line.strip().split(maxsplit=1)
        if not fields or fields[0].startswith("#"):
            continue
        try:
            if len(fields) < 2:
                raise InputProblem(f'expected "label path", got {line.strip()!r}')
            path = os.path.join(index.parent, fields[1])
            if not os.path.isfile(path):
                raise InputProblem(f"there is no file {path!r}")
            entries.append(Labelled(labels.spelled(fields[0]), MailFile(path, True), fields[1]))
        except InputProblem as problem:
            raise InputProblem(f"{index}, line {number}: {problem}") from None
    if not entries:
        raise InputProblem(f"{index} lists no message")
    return entries


def is_sorted_by_label(entries: Sequence[Labelled]) -> bool:
    runs = 1 + sum(first.label != second.label for first, second in pairwise(entries))
    return runs == len({entry.label for entry in entries})


class _Labels:
    """Letter case does not tell labels apart."""

    def __init__(self, categories: Iterable[str]) -> None:
        self._spellings = {name.lower(): name for name in (*CLASSES, NO_CATEGORY, *categories)}

    def spelled(self, label: str) -> str:
        if label.lower() not in self._spellings:
            if not re.fullmatch(CATEGORY_NAME, label):
                raise InputProblem(
                    f"expected up to 64 of A-Z a-z 0-9 . _ - as a label, got {label!r}"
                )
            if len(self._spellings) >= len(CLASSES) + 1 + MAX_CATEGORIES:
                raise InputProblem(f"more than {MAX_CATEGORIES} categories")
        return self._spellings.setdefault(label.lower(), label)
