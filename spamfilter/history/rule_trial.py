"""What a rule would have done to the mail in the history."""

import math
import time
from collections.abc import Iterable, Iterator
from functools import partial

from msgspec import Struct

from spamfilter.classifier.reports import HAM, SPAM
from spamfilter.config import Config
from spamfilter.config.rules import BOUNCE, Rule
from spamfilter.history.entries import HistoryEntry, with_reports
from spamfilter.history.row import HistoryRow
from spamfilter.history.search import Query, search
from spamfilter.history.table import History
from spamfilter.ledger.ledger import Ledger
from spamfilter.mail.domains import registered_domain
from spamfilter.policy.conditions import Pattern, Values, all_match
from spamfilter.policy.decision import SCORED_REASONS, UNSCANNED
from spamfilter.policy.rules import conditions_of

KEPT_NAMED = 100


class RuleTrial(Struct):
    unanswered: list[str]  # conditions that were left out or widened, so the counts are at most
    searched: int = 0
    messages: int = 0  # that match
    marked: int = 0  # of those, were spam
    changed: int = 0  # of those, would have had the other verdict
    kept: int = 0  # of those, a user kept or rescued
    reported: int = 0  # of those, a user reported as spam
    kept_rows: list[int] = []  # the newest
    unread: int = 0  # about so many older rows, if time ran out
    oldest: float = 0.0  # the time of the last row that was read


def try_rule(rule: Rule, config: Config, ledger: Ledger, seconds: float = math.inf) -> RuleTrial:
    spam_score = config.policy.spam_score
    conditions = conditions_of(rule, spam_score)
    trial = RuleTrial([key for key in ("text", "header") if conditions.pop(key, None)])
    if links := conditions.get("link"):
        domains = list(map(_link_domain, links))
        if domains != links:
            trial.unanswered.append("link")
        conditions["link"] = domains
    needs_authentication = rule.needs_authentication(spam_score)

    def matches(row: HistoryRow) -> bool:
        if row.action == "deferred" or row.verdict == UNSCANNED:  # came again, or met no rule
            return False
        trial.searched += 1
        is_proven = row.is_authenticated or not needs_authentication
        return is_proven and all_match(conditions.values(), Values(partial(_read_row, row)))

    rows = (each for each in _rows(History(ledger), trial, seconds) if matches(each[1]))
    for entry in with_reports(ledger, rows):
        _count(trial, entry, rule)
    return trial


def _rows(history: History, trial: RuleTrial, seconds: float) -> Iterator[tuple[int, HistoryRow]]:
    """The newest first, until the time is up. Notes in the trial how far that got."""
    deadline = time.monotonic() + seconds
    for number, row in search(history, Query()):
        if trial.oldest and time.monotonic() >= deadline:
            trial.unread = max(number - history.id_range().start, 0) + 1
            return
        trial.oldest = row.time
        yield number, row


def _count(trial: RuleTrial, entry: HistoryEntry, rule: Rule) -> None:
    was_spam = entry.row.verdict == SPAM
    is_kept = any(report.label == HAM and report.user for report in entry.reports)
    trial.messages += 1
    trial.marked += was_spam
    trial.changed += _is_stopped(entry.row, rule) != was_spam
    trial.kept += is_kept
    trial.reported += any(r.label == SPAM and not r.inferred for r in entry.reports)
    if is_kept and len(trial.kept_rows) < KEPT_NAMED:
        trial.kept_rows.append(entry.id)


def _is_stopped(row: HistoryRow, rule: Rule) -> bool:
    if rule.then == "warn" and not rule.lets_in(row.threshold):
        return row.verdict == SPAM
    if rule.then:
        return rule.then not in ("deliver", "warn")
    if row.reason not in SCORED_REASONS or row.override or row.has_danger:
        return row.verdict == SPAM
    return row.score + (rule.points or 0) >= (rule.spam_score or row.threshold)


def _link_domain(pattern: Pattern) -> Pattern:
    """A row has only the registered domain of a link."""
    host = "*".join(pattern.pieces).strip(".").partition("\t")[0]
    return Pattern.of("link", f".{registered_domain(host)}\t/")


def _read_row(row: HistoryRow, kind: str) -> Iterable[str]:
    values = {
        "to": row.recipients,
        "mail_from": [] if row.mail_from is None else [row.mail_from or BOUNCE],
        "client": [row.client],
        "login": filter(None, [row.login]),
        "subject": [row.subject],
        "link": [f"http://{domain}" for domain in row.link_domains],
        "attachment": row.attachments,
    }
    if kind in values:
        return values[kind]
    return row.test_names if kind == "test" else [row.address]
