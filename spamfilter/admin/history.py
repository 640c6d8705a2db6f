"""Rows of the history with what happened to their messages later."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from spamfilter.admin.inspection import Inspector, messages_at
from spamfilter.config import Config
from spamfilter.config.dns import Dns
from spamfilter.errors import InputProblem
from spamfilter.learning.returned_mail import ReturnedMail
from spamfilter.store.database import batches
from spamfilter.store.history import History
from spamfilter.store.history_row import HistoryRow
from spamfilter.store.history_search import Query, search
from spamfilter.store.ledger import Ledger
from spamfilter.store.precedence import StoredReport
from spamfilter.store.recalls import recalls_of

IS_OFF = "history is off: set history.days in the config, and reload the daemon"


class HistoryEntry(NamedTuple):
    id: int
    row: HistoryRow
    reports: list[StoredReport]  # on the same message, whichever copy of it
    recall: int | None  # the number of the recall that moved it


class Specimen(NamedTuple):
    """One copy of a campaign."""

    row: HistoryRow
    mail: ReturnedMail | None  # if it was given as a file


def find(ledger: Ledger, query: Query, limit: int) -> Iterator[HistoryEntry]:
    return _entries(ledger, islice(search(History(ledger), query), limit))


def entry(ledger: Ledger, number: int) -> HistoryEntry:
    for found in _entries(ledger, History(ledger).rows([number]).items()):
        return found
    raise InputProblem(f"the history has no row {number}: it may have expired, or been erased")


def row_number(argument: str) -> int | None:
    """Where a command takes a path or a row's id. A file of that name comes first."""
    is_number = re.fullmatch("[0-9]{1,15}", argument) and not Path(argument).exists()
    return int(argument) if is_number else None


def specimen_at(argument: str, config: Config, ledger: Ledger) -> Specimen:
    if (number := row_number(argument)) is not None:
        row = entry(ledger, number).row
        if not row.fingerprint.whole:
            raise InputProblem(f"row {number} was not scanned, so give the message as a file")
        return Specimen(row, None)
    (_, content), *others = islice(messages_at(argument, config), 2)
    if others:
        raise InputProblem(f"{argument} holds several messages, and --like takes one")
    with Inspector(replace(config, dns=Dns())) as inspector:
        inspection = inspector.inspect(content)
    return Specimen(inspection.row, inspection.mail)


def _entries(ledger: Ledger, rows: Iterable[tuple[int, HistoryRow]]) -> Iterator[HistoryEntry]:
    for batch in batches(rows):
        messages = {row.message for _, row in batch}
        reports, recalls = ledger.about(messages), recalls_of(ledger, messages)
        for number, row in batch:
            yield HistoryEntry(number, row, reports[row.message], recalls.get(row.message))
