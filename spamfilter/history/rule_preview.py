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
from spamfilter.policy.case import Case
from spamfilter.policy.conditions import Pattern, Values
from spamfilter.policy.decision import decide
from spamfilter.policy.list_files import ListFiles
from spamfilter.policy.matching import AnyOf, Exemption, all_hold, conditions_of
from spamfilter.policy.rules import is_postmaster, match_of

KEPT_NAMED = 100


class RulePreview(Struct):
    unanswered: list[str]  # conditions that were dropped or widened, so counts are upper bounds
    searched: int = 0
    messages: int = 0  # that match
    unproven: int = 0  # that would match, if their From were authenticated
    marked: int = 0  # of those, were spam
    changed: int = 0  # of those, would have fared otherwise, for some recipient
    kept: int = 0  # of those, a user kept or rescued
    reported: int = 0  # of those, a user reported as spam
    kept_rows: list[int] = []  # the newest
    rows: list[int] = []  # the newest of all that match
    unread: int = 0  # about so many older rows, if time ran out
    oldest: float = 0.0  # the time of the last row that was read


def try_rule(rule: Rule, config: Config, ledger: Ledger, seconds: float = math.inf) -> RulePreview:
    spam_score = config.policy.spam_score
    lists = ListFiles.of(config, [rule])
    conditions = conditions_of(rule, lists, spam_score)
    preview = RulePreview([key for key in ("text", "header") if conditions.pop(key, None)])
    if links := conditions.pop("link", None):
        domains = list(map(_link_domain, links.patterns))
        if domains != links.patterns or links.regexes:
            preview.unanswered.append("link")
        if not links.regexes:
            conditions["link"] = AnyOf("link", domains)
    exemption = None
    if {"text", "header", "link"} & set(rule.unless or ()):
        preview.unanswered.append("unless")
    elif exception := rule.exception(spam_score):
        exemption = Exemption(exception, lists, spam_score)
    needs_authentication = rule.needs_authentication(spam_score)

    def matched() -> Iterator[tuple[int, HistoryRow]]:
        for number, row in _rows(History(ledger), preview, seconds):
            if row.action == "deferred":  # it came again
                continue
            preview.searched += 1
            if not (cases := list(_matching_cases(row, conditions.values(), exemption))):
                continue
            if needs_authentication and not row.is_authenticated:
                preview.unproven += 1
                continue
            preview.changed += any(_changes(rule, config, row, *each) for each in cases)
            yield number, row

    for entry in with_reports(ledger, matched()):
        _count(preview, entry)
    return preview


def _matching_cases(
    row: HistoryRow, conditions: Iterable[AnyOf], exemption: Exemption | None
) -> Iterator[tuple[str, Case]]:
    """Each recipient for whom the conditions hold, with their case."""
    values = Values(partial(_read_row, row))
    for place, recipient in enumerate(row.recipients or [""]):
        case = row.case_for(place)
        values.replace("to", filter(None, [recipient]))
        values.replace("test", [finding.name for finding in case.findings])
        is_exempt = exemption and exemption.applies(values, row.is_authenticated)
        if not is_exempt and all_hold(conditions, values):
            yield recipient, case


def _changes(rule: Rule, config: Config, row: HistoryRow, recipient: str, case: Case) -> bool:
    """Decides again, as if the rule had been added just before the message came."""
    match = match_of(rule, config, is_postmaster(recipient, config))
    before, after = decide(case), decide(case._replace(rules=(match, *case.rules)))
    return len({max(each.actions.intersection(row.possible)) for each in (before, after)}) > 1


def _rows(
    history: History, preview: RulePreview, seconds: float
) -> Iterator[tuple[int, HistoryRow]]:
    """The newest first, until the time is up. Notes in the preview how far that got."""
    deadline = time.monotonic() + seconds
    for number, row in search(history, Query()):
        if preview.oldest and time.monotonic() >= deadline:
            preview.unread = max(number - history.id_range().start, 0) + 1
            return
        preview.oldest = row.time
        yield number, row


def _count(preview: RulePreview, entry: HistoryEntry) -> None:
    is_kept = any(report.label == HAM and report.user for report in entry.reports)
    preview.messages += 1
    preview.marked += entry.row.verdict == SPAM
    preview.kept += is_kept
    preview.reported += any(r.label == SPAM and not r.inferred for r in entry.reports)
    if len(preview.rows) < KEPT_NAMED:
        preview.rows.append(entry.id)
    if is_kept and len(preview.kept_rows) < KEPT_NAMED:
        preview.kept_rows.append(entry.id)


def _link_domain(pattern: Pattern) -> Pattern:
    """A row has only the registered domain of a link."""
    host = "*".join(pattern.pieces).strip(".").partition("\t")[0]
    return Pattern.of("link", f".{registered_domain(host)}\t/")


def _read_row(row: HistoryRow, kind: str) -> Iterable[str]:
    values = {
        "mail_from": [] if row.mail_from is None else [row.mail_from or BOUNCE],
        "client": [row.client],
        "login": filter(None, [row.login]),
        "subject": [row.subject],
        "link": [f"http://{domain}" for domain in row.link_domains],
        "attachment": row.attachments,
    }
    return values.get(kind, [row.address])
