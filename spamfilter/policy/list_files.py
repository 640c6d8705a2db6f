"""The files that rules name: one entry a line, as in rspamd's maps or Postfix's tables.

The daemon keeps a copy of each in the state. That serves while the file cannot be read, even after
a restart. Faults give a line's number and never its text, since a rule could name any file.
"""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from spamfilter.config import Config
from spamfilter.config.rules import FILE, REGEX, Rule, listed_fault
from spamfilter.errors import Problem
from spamfilter.ledger.state import replace_private

FILE_BYTES = 8 << 20
_COPY = "list-"
_UNREAD = object()
_OF_ONE_WORD = ("to", "from", "mail_from", "client", "login", "link", "test")
_PATTERN = re.compile(r"/((?:[^/\\]|\\.)+)/[a-zA-Z]*(?:\s+(.*))?")
_OTHER_SYNTAX = re.compile(r"^[ \t]*(if +!?|!)/", re.M)  # Postfix's `if /a/` and `!/a/`
_PERMITS = re.compile(r"(OK|DUNNO|PERMIT)\b", re.I)
_BLOCKS = re.compile(r"(REJECT|DEFER|DISCARD|HOLD|[45]\d\d)\b", re.I)


class Listed(NamedTuple):
    entries: list[str]
    faults: list[str]  # of the lines that were left out


class ListFiles:
    """The text of each file, as it was last read."""

    def __init__(self, config: Config, keeps_copies: bool = False) -> None:
        self._config, self._keeps_copies = config, keeps_copies
        self._texts: dict[str, str] = {}
        self._marks: dict[str, object] = {}

    @classmethod
    def of(cls, config: Config, rules: Iterable[Rule]) -> "ListFiles":
        lists = cls(config)
        lists.follow(rules)
        lists.refresh()
        return lists

    def follow(self, rules: Iterable[Rule]) -> None:
        paths = (path for _, _, path in files_of(rules, self._config))
        self._marks = {path: self._marks.get(path, _UNREAD) for path in paths}

    def refresh(self) -> bool:
        """Reads the files that are new or changed. Returns whether there were any."""
        marks = {path: _mark(path) for path in self._marks}
        changed = [path for path, mark in marks.items() if self._marks[path] != mark]
        self._marks = marks
        for path in changed:
            try:
                self._texts[path] = read(path)
            except ValueError:
                self._texts.setdefault(path, last_copy(path, self._config) or "")
                continue
            if self._keeps_copies and self._texts[path] != last_copy(path, self._config):
                with suppress(OSError, Problem):  # `doctor` shows that the copy is behind
                    replace_private(_copy_of(path, self._config), self._texts[path].encode())
        return bool(changed)

    def entries(self, rule: Rule, key: str) -> list[str]:
        """Of one condition, with each file's entries in the place of its name."""
        found = []
        for entry in rule.conditions[key]:
            if entry.startswith(FILE):
                text = self._texts.get(entry.removeprefix(FILE), "")
                found += parse(text, rule, key, self._config.policy.spam_score).entries
            else:
                found.append(entry)
        return found


def files_of(rules: Iterable[Rule], config: Config) -> Iterator[tuple[Rule, str, str]]:
    """Each rule or exception that names a file, with the condition and the path."""
    for rule in rules:
        for part in filter(None, (rule, rule.exception(config.policy.spam_score))):
            for key, entries in part.conditions.items():
                yield from (
                    (part, key, e.removeprefix(FILE)) for e in entries if e.startswith(FILE)
                )


def read(path: str) -> str:
    """Raises `ValueError`, with the cause."""
    try:
        if not stat.S_ISREG(Path(path).stat().st_mode):
            raise ValueError("it is no plain file")
        with Path(path).open("rb") as file:
            content = file.read(FILE_BYTES + 1)
    except OSError as error:
        raise ValueError(error.strerror) from None
    if len(content) > FILE_BYTES:
        raise ValueError(f"it is larger than {FILE_BYTES >> 20} MiB")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("it is not saved as UTF-8") from None
    if _OTHER_SYNTAX.search(text):
        raise ValueError("it has a pattern behind if or !, which a rule says with unless")
    return text


def last_copy(path: str, config: Config) -> str | None:
    try:
        return _copy_of(path, config).read_bytes().decode(errors="replace")
    except OSError:
        return None


def parse(text: str, rule: Rule, key: str, spam_score: float) -> Listed:
    listed, action = Listed([], []), ""
    contrary = _BLOCKS if rule.lets_in(spam_score) else _PERMITS
    for number, line in enumerate(text.splitlines(), 1):
        is_continued = line[:1].isspace() and (_PERMITS.match(action) or _BLOCKS.match(action))
        if is_continued or not (line := line.strip()) or line.startswith("#"):
            continue
        entry, action = _split(line, key)
        fault = listed_fault(rule, key, entry, spam_score)
        if contrary.match(action):
            fault = "its action is the opposite of the rule's, so it needs a file of its own"
        if fault:
            listed.faults.append(f"line {number}: {fault}")
        else:
            listed.entries.append(entry)
    return listed


def _split(line: str, key: str) -> tuple[str, str]:
    """The entry, and what a table has behind it."""
    if pattern := _PATTERN.fullmatch(line):
        return REGEX + pattern[1], pattern[2] or ""
    if key not in _OF_ONE_WORD or line.startswith(REGEX):
        return line, ""
    word, *rest = line.split(maxsplit=1)
    # Postfix writes .example.org for subdomains, and sales@ for that name in any domain.
    return word.removeprefix(".") + "*" * word.endswith("@"), "".join(rest)


def _mark(path: str) -> object:
    """Changes with the file's content and with its permissions."""
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def _copy_of(path: str, config: Config) -> Path:
    return Path(config.state_dir, _COPY + xxh3_64_hexdigest(os.fsencode(path)))
