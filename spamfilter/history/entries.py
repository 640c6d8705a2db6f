"""Rows of the history, with what happened to their messages later."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from spamfilter.errors import InputProblem
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.history.row import HistoryRow
from spamfilter.history.search import Query, search
from spamfilter.history.table import History
from spamfilter.ledger.database import batches
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.precedence import StoredEntry
from spamfilter.ledger.recalls import recalls_of

IS_OFF = "history is off: set history.days in the config, and reload the daemon"


class HistoryEntry(NamedTuple):
    id: int
    row: HistoryRow
    reports: list[StoredEntry]  # on the same message, whichever copy of it
    recall: int | None  # the number of the recall that moved it


class Specimen(NamedTuple):
    """One copy of a campaign."""

    row: HistoryRow
    mail: ReturnedMail | None  # if it was given as a file


def find(ledger: Ledger, query: Query, limit: int) -> Iterator[HistoryEntry]:
    return with_reports(ledger, islice(search(History(ledger), query), limit))


def entry(ledger: Ledger, number: int) -> HistoryEntry:
    for only in with_reports(ledger, History(ledger).rows([number]).items()):
        return only
    raise InputProblem(f"the history has no row {number}: it may have expired, or been erased")


def specimen_of_row(ledger: Ledger, number: int) -> Specimen:
    if not (row := entry(ledger, number).row).fingerprint.whole:
        raise InputProblem(f"row {number} was not scanned, so give the message as a file")
    return Specimen(row, None)


def with_reports(ledger: Ledger, rows: Iterable[tuple[int, HistoryRow]]) -> Iterator[HistoryEntry]:
    for batch in batches(rows):
        messages = {row.message for _, row in batch}
        reports, recalls = ledger.about(messages), recalls_of(ledger, messages)
        for number, row in batch:
            yield HistoryEntry(number, row, reports[row.message], recalls.get(row.message))
