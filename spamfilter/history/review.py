"""The messages that wait for a label from the postmaster.

For these, the features are kept beside their rows. Those are hashes, but enough to teach the model.
"""

import time
from collections.abc import Sequence
from itertools import islice

from spamfilter.classifier.classifier import Classifier
from spamfilter.classifier.features import unpacked
from spamfilter.classifier.reports import CLASSES, CONSOLE, EVERYONE, Report
from spamfilter.config import Config
from spamfilter.config.organisations import Organisation
from spamfilter.errors import InputProblem
from spamfilter.history.entries import HistoryEntry, entry, with_reports
from spamfilter.history.search import belonging_to
from spamfilter.history.table import History
from spamfilter.learning.review import Candidate, most_telling
from spamfilter.ledger.intake import submit
from spamfilter.ledger.ledger import Ledger
from spamfilter.mail.extract import Extract
from spamfilter.reputation.aliases import recipient_ids

SKIP = "skip"
KEPT_MESSAGES, KEPT_DAYS = 1000, 7


def keep(ledger: Ledger, messages: Sequence[tuple[bytes, float, bytes]]) -> None:
    """Each is a row's identity and time, with its packed features. The row must exist."""
    with ledger.writing():
        ledger.database.run_many(
            "INSERT INTO review SELECT id, message, time, ?, 0 FROM history WHERE message = ?"
            " AND time = ? ON CONFLICT DO NOTHING",
            [(features, message, at) for message, at, features in messages],
        )


def trim(ledger: Ledger, now: float) -> None:
    last = f"SELECT id FROM review ORDER BY id DESC LIMIT 1 OFFSET {KEPT_MESSAGES}"
    old, oldest = f"FROM review WHERE time < ? OR id <= ({last})", (now - KEPT_DAYS * 86400,)
    if ledger.database.run(f"SELECT 1 {old} LIMIT 1", oldest):
        with ledger.writing():
            ledger.database.run(f"DELETE {old}", oldest)


def to_review(
    ledger: Ledger, classifier: Classifier, limit: int, organisation: Organisation | None = None
) -> list[HistoryEntry]:
    """The most telling first."""
    belongs, patterns = belonging_to(organisation)
    select = "SELECT id, features, is_skipped FROM review JOIN history USING (id)"
    found = ledger.database.run(f"{select} WHERE {belongs} ORDER BY id DESC", patterns)
    kept = {number: rest for number, *rest in found}
    entries = {each.id: each for each in with_reports(ledger, History(ledger).rows(kept).items())}
    candidates, settled = [], []
    for number, row, reports, _ in entries.values():
        features, is_skipped = kept[number]
        if is_skipped or any(r.label in CLASSES and not r.inferred for r in reports):
            settled.append(row.fingerprint)
        else:
            rules = [rule for rule in row.case_for(0).rules if not rule.is_unproven]
            margin = sum(t.points for t in row.tests) + sum(r.points for r in rules) - row.threshold
            candidates.append(Candidate(number, unpacked(features), row.fingerprint, margin))
    return [entries[n] for n in islice(most_telling(candidates, settled, classifier), limit)]


def answer(config: Config, ledger: Ledger, number: int, label: str) -> None:
    """Spam or ham is the postmaster's report. `SKIP` only takes the message off the list."""
    row = entry(ledger, number).row
    if not (found := ledger.database.run("SELECT features FROM review WHERE id = ?", (number,))):
        raise InputProblem(f"message {number} is not kept for review, or no longer")
    if label == SKIP:
        return _set_skipped(ledger, number, True)
    # A report holds each test's starting points, and a DNS list has its own in the config.
    of_lists = {each.test_name: each.weight for each in config.dns.lists}
    tests = [(f.name, of_lists.get(f.name, f.test.points)) for f in row.case_for(0).counted]
    report = Report(
        row.message,
        label,
        Extract([("from", row.author), ("subject", row.subject)]),
        source=CONSOLE,
        time=time.time(),
        verdict=row.verdict,
        scanned=int(row.time),
        tests=tuple(tests),
        recipients=recipient_ids(row.recipients),
        features=bytes(found[0][0]),
    )
    submit(ledger, [report])
    return None


def take_back(ledger: Ledger, number: int) -> None:
    """Undoes an answer, so that the message is listed again."""
    message = entry(ledger, number).row.message
    stored = ledger.stored_about([message])[message]
    ledger.erase([], [each for each in stored if (each.user, each.source) == (EVERYONE, CONSOLE)])
    _set_skipped(ledger, number, False)


def _set_skipped(ledger: Ledger, number: int, is_skipped: bool) -> None:
    with ledger.writing():
        update = "UPDATE review SET is_skipped = ? WHERE id = ?"
        ledger.database.run(update, (int(is_skipped), number))
