"""Reads labelled mail for `evaluate`, and finds the order in which it was received."""

import os
import pickle
import tempfile
import weakref
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any, NamedTuple

from msgspec.structs import replace

from spamfilter.admin.inputs import Labelled
from spamfilter.classifier.features import example_of
from spamfilter.classifier.reports import TRAIN
from spamfilter.config import Config
from spamfilter.evaluation.replay import LabelledMessage
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.mail.extract import Extract
from spamfilter.parallel import parallel_map_in_batches


class _MessageFile(Sequence[LabelledMessage]):
    """A list in a temporary file that has no name. In memory, a message would take 15 KB."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._starts = array("q", [0])

    def append(self, pickled: bytes) -> None:
        self._file.write(pickled)
        self._file.flush()
        self._starts.append(self._file.tell())

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, position: Any) -> Any:
        position = range(len(self))[position]
        start, end = self._starts[position : position + 2]
        # Not by seeking: forked workers share the file's offset.
        return pickle.loads(os.pread(self._file.fileno(), end - start, start))


class Corpus(NamedTuple):
    messages: Sequence[LabelledMessage]
    order: list[int]  # in which to replay them
    skipped: Counter[str]


def read_corpus(config: Config, entries: Iterable[Labelled], by_date: bool) -> Corpus:
    messages, dates = _MessageFile(), []
    skipped: Counter[str] = Counter()

    def readable() -> Iterator[tuple[str, str, bytes]]:
        for entry in entries:
            for saved in entry.messages(config.limits.message_bytes):
                if saved.skipped:
                    skipped[saved.skipped] += 1
                else:
                    yield entry.shown or saved.name, entry.label, saved.content

    def read(given: tuple[str, str, bytes]) -> tuple[bytes, tuple[float, bytes]]:
        path, label, content = given
        mail = ReturnedMail(content, None)  # a subject tag would give the label away
        report = replace(mail.report(label, TRAIN), time=0.0, verdict="", category="")
        message = LabelledMessage(path, report, example_of(report, config.model))
        # The identity shuffles mail that has no date.
        date = (_received(mail.extract) if by_date else 0.0, mail.identity)
        return pickle.dumps(message, pickle.HIGHEST_PROTOCOL), date

    with closing(parallel_map_in_batches(read, readable(), lambda given: len(given[2]))) as results:
        for pickled, date in results:
            messages.append(pickled)
            dates.append(date)
    order = list(range(len(messages)))
    return Corpus(messages, sorted(order, key=dates.__getitem__) if by_date else order, skipped)


def _received(extract: Extract) -> float:
    """By the receiving server's clock if possible, since a sender can write any Date."""
    texts = [value.rpartition(";")[2] for name, value in extract.headers if name == "received"]
    texts += [value for name, value in extract.headers if name == "date"]
    for text in texts:
        with suppress(ValueError, OverflowError):
            if date := parsedate_tz(text):
                return mktime_tz(date)
    return 0.0
