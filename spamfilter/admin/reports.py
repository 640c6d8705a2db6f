"""Who taught the filter, a search of their reports, and what an undo would do."""

import math
import time
from collections import Counter
from typing import NamedTuple

from spamfilter.classifier.reports import HAM, SPAM, Report
from spamfilter.config import Config
from spamfilter.ledger import precedence
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.precedence import StoredEntry
from spamfilter.ledger.rows import OBSERVATIONS
from spamfilter.ledger.trainer import current_model
from spamfilter.mail.folding import folded, search_word
from spamfilter.mail.message import Fields, first_values

TEACHERS_DAYS = 30
NEWEST = 1 << 62  # above the number of any report


class Teacher(NamedTuple):
    user: str
    spam: int  # stated reports
    ham: int
    outvoted: int  # reports on a message of which more people said the opposite
    weight: float  # in the shared model, from 0 to 1 in hundredths: see `learning.influence`
    last_report: float

    @property
    def is_contrary(self) -> bool:
        return bool(self.outvoted) or self.weight < 1


class ReportQuery(NamedTuple):
    """What is empty does not narrow the search. Words may come in any order."""

    user: str | None = None
    subject: str = ""
    sender: str = ""  # the name and the address in From
    label: str = ""
    since: float = 0.0
    before: int = NEWEST  # a report's number

    @property
    def is_search(self) -> bool:
        return bool(self.subject or self.sender or self.label)


class FoundReports(NamedTuple):
    reports: list[tuple[int, Report]]  # the newest first, with their numbers
    stopped_at: int | None = None  # the last number that was searched, if time ran out


class Undo(NamedTuple):
    erased: list[StoredEntry]
    restored: list[StoredEntry]  # earlier reports that come back into force


def heading(report: Report) -> dict[str, str]:
    fields = first_values(report.extract.headers)
    return {name: fields.get(name, "") for name in ("from", "subject")}


def find_reports(
    ledger: Ledger, query: ReportQuery, limit: int, seconds: float = math.inf
) -> FoundReports:
    """No index knows a report's subject or sender, so this reads back from the newest report."""
    if not query.is_search:
        return FoundReports(ledger.recent(limit, query.user, query.since, query.before))
    # An argument may hold bytes that are not UTF-8, which no database takes.
    label = query.label.encode(errors="replace").decode()
    typed = {"subject": query.subject, "from": query.sender}
    words = {name: list(map(search_word, text.split())) for name, text in typed.items()}
    deadline = time.monotonic() + seconds
    found: list[tuple[int, Report]] = []
    reached = None
    for seqs in ledger.numbers_before(query.before, query.user):
        if reached is not None and time.monotonic() >= deadline:
            return FoundReports(found, reached)
        headers = ledger.headers(seqs, label, query.since)
        if matching := [seq for seq, fields in headers.items() if _has_words(fields, words)]:
            found += numbered_reports(ledger, matching[: limit - len(found)])
        if len(found) == limit:
            break
        reached = seqs[-1]
    return FoundReports(found)


def _has_words(fields: Fields, words_by_field: dict[str, list[str]]) -> bool:
    for name, words in words_by_field.items():
        if words:
            text = folded(next((value for field, value in fields if field == name), ""))
            if not all(word in text for word in words):
                return False
    return True


def numbered_reports(ledger: Ledger, seqs: list[int]) -> list[tuple[int, Report]]:
    """Those that still exist, in the order given."""
    entries = ledger.numbered(seqs) if seqs else {}
    return [(seq, entry) for seq in seqs if isinstance(entry := entries.get(seq), Report)]


def teachers(config: Config, ledger: Ledger, since: float) -> list[Teacher]:
    """All users who have reports, those who most contradict the rest first.

    The counts begin at `since`. A weight may have been lost before that, or by inferred reports.
    """
    stated = ledger.stated_since(since)
    votes = Counter((message, label) for _, message, label in stated)
    counts = Counter((user, label) for user, _, label in stated)
    outvoted = Counter(
        user
        for user, message, label in stated
        if votes.get((message, HAM if label == SPAM else SPAM), 0) > votes[message, label]
    )
    influence, now = current_model(config).model.influence, time.time()
    users = []
    for user, last in ledger.reporters().items():
        weight = round(influence.weight_of(user, now), 2)
        users.append(
            Teacher(user, counts[user, SPAM], counts[user, HAM], outvoted[user], weight, last)
        )
    return sorted(users, key=lambda t: (-t.outvoted, t.weight, -t.spam - t.ham, t.user))


def plan_undo(
    ledger: Ledger, user: str, since: float, first: int, last: int, latest: float = math.inf
) -> Undo:
    """Of the user's reports from `since` to `latest`, those with numbers from `first` to `last`."""
    erased = [
        entry
        for entry in (ledger.by_number(first) if first == last else ledger.by_user(user, since))
        if entry.user == user and entry.label not in OBSERVATIONS
        if first <= entry.seq <= last and since <= entry.time <= latest
    ]
    gone, restored = set(erased), []
    contested = ledger.superseded_messages().intersection(entry.message for entry in erased)
    for entries in ledger.stored_about(contested).values():
        before = precedence.in_force(entries)
        after = precedence.in_force(entry for entry in entries if entry not in gone)
        restored += [entry for entry in after if entry not in before]
    return Undo(erased, restored)
