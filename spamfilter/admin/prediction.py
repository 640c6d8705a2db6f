"""What will happen to the next message like one that was just taught.

The postmaster's report settles its own message, and teaches the text and the weights of signs. It
changes no doubt, danger, rule or list entry for other mail. So the taught message is decided again
as if nobody had reported this very text.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from spamfilter.admin.inspection import Inspection
from spamfilter.admin.sender_rules import remedy_by_settings, suggest_allow, suggest_block
from spamfilter.checks import named_test
from spamfilter.checks.base import Kind, Test
from spamfilter.checks.content import GTUBE, SCAN_FAILED
from spamfilter.checks.senders import (
    ALLOW_LIST,
    ALLOW_OVERRULED,
    ALLOW_UNPROVEN,
    DENY_LIST,
    REPORTED_HAM,
    REPORTED_SPAM,
)
from spamfilter.classifier.reports import HAM, SPAM, Report
from spamfilter.config import Config
from spamfilter.history.entries import entry
from spamfilter.history.row import HistoryRow
from spamfilter.history.table import History
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.model_file import ModelFile, UnusableModel
from spamfilter.ledger.rules import copied_rules
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.message import Message
from spamfilter.policy.case import Action, Case
from spamfilter.policy.copies import Abilities, copies
from spamfilter.policy.decision import UNSCANNED, Decision, Row, decide
from spamfilter.policy.rules import RuleSet, list_entry, match_of
from spamfilter.reputation.senders import SENDER_WARNINGS
from spamfilter.scan import stages
from spamfilter.scan.scan import Scan

PATIENCE_SECONDS = 2.0  # that a page waits for the model to learn a report
_ANOTHER_TEXT = b"another text"  # in place of the digest by which a report settles its message
_REPORTED = (REPORTED_HAM, REPORTED_SPAM)
_OF_RULES_AND_REPORTS = (ALLOW_LIST, ALLOW_UNPROVEN, ALLOW_OVERRULED, DENY_LIST, *_REPORTED)

_FATES = {
    Action.DELIVER: "pass",
    Action.WARN: "carry a warning",
    Action.JUNK: "be marked as spam",
    Action.HOLD: "be held",
    Action.DEFER: "be deferred",
    Action.REJECT: "be rejected",
}


class Prediction(NamedTuple):
    answer: str
    reasons: list[str]
    is_as_taught: bool
    rule_kind: str  # of the rule that would help: "allow", "block", or empty if none is advised
    row_id: int | None  # from which that rule can be filled in


def wait_until_learned(config: Config, ledger: Ledger) -> None:
    """Gives up after `PATIENCE_SECONDS`, and the prediction then says that it may change."""
    goal, deadline = ledger.position(), time.monotonic() + PATIENCE_SECONDS
    with suppress(UnusableModel):  # the report is stored all the same
        file = ModelFile.open(Path(config.state_dir))
        while time.monotonic() < deadline:
            if file.is_replaced:
                file = ModelFile.open(Path(config.state_dir))
            if file.position.revision == goal.revision and file.position.seq >= goal.seq:
                return
            time.sleep(0.05)


def prediction_of_row(
    config: Config, ledger: Ledger, row_id: int, user: str = ""
) -> Prediction | None:
    """After the report of `user`, or of the postmaster. None if there is nothing to go by."""
    row, state_dir = entry(ledger, row_id).row, Path(config.state_dir)
    report = _report_on(ledger, row.message, user)
    if not report or report.features or row.is_exempt or row.verdict == UNSCANNED:
        return None
    try:
        model = ModelFile.open(state_dir).model
    except UnusableModel:
        return None
    scan = _scan_of(row, report, config)
    scan.rules = RuleSet(config, copied_rules(state_dir))
    stages.note_reading(scan, model, report.extract)
    stages.score(scan)
    _check_as_another(scan)
    # A report holds too little of a message for all checks, so the row says what they found.
    for place, present in enumerate(scan.found):
        lapsed = SENDER_WARNINGS - {test.name for test in present} if scan.is_known else ()
        tests = [test for test in _tests_of(row.case_for(place), report) if test.name not in lapsed]
        scan.found[place] = (*tests, *(test for test in present if test in _REPORTED))
    scan.possible = frozenset(row.possible)
    stages.make_cases(scan)
    return _prediction(scan, report, ledger, row, row_id)


def prediction_of_file(inspection: Inspection, ledger: Ledger, user: str = "") -> Prediction | None:
    """Decides the inspection's scan anew."""
    scan, message = inspection.scan, inspection.mail.identity
    row_id = next(reversed(History(ledger).ids_of(message)), None)
    # A file has lost its envelope, on which rules and checks may depend.
    if row_id and not any(scan.envelope.recipients):
        return prediction_of_row(scan.config, ledger, row_id, user)
    if not (report := _report_on(ledger, message, user)):
        return None
    _check_as_another(scan)
    scan.possible = Abilities().actions
    return _prediction(scan, report, ledger, inspection.row, row_id)


def _report_on(ledger: Ledger, message: bytes, user: str) -> Report | None:
    own = (each for each in ledger.about([message])[message] if each.user == user)
    stated = [each.seq for each in own if each.label in (HAM, SPAM) and not each.inferred]
    return next((each for each in ledger.fetch(stated[-1:]) if isinstance(each, Report)), None)


def _scan_of(row: HistoryRow, report: Report, config: Config) -> Scan:
    lines = (f"{name}: {' '.join(value.split())}\r\n" for name, value in report.extract.headers)
    header = Message("".join(lines).encode(errors="replace"))
    envelope = Envelope(row.client, row.helo, row.login, row.mail_from, tuple(row.recipients))
    authentication = report.authentication
    if row.is_authenticated:  # a report that a check stored does not say so
        authentication = replace(authentication, author="pass")
    return Scan(config, envelope.completed_from(header, config.site), header, authentication)


def _tests_of(case: Case, report: Report) -> Iterator[Test]:
    """The case's tests, except those that are checked again and those of a temporary fault."""
    starting_weights = dict(report.tests)
    for name, _, _ in case.findings:
        test = named_test(name)
        if test and test not in (*_OF_RULES_AND_REPORTS, SCAN_FAILED) and not test.defers:
            is_named_list = name != test.name  # its weight is a setting
            points = starting_weights.get(name, test.points) if is_named_list else test.points
            yield test._replace(name=name, points=points)


def _check_as_another(scan: Scan) -> None:
    scan.example = scan.example._replace(content=_ANOTHER_TEXT)
    stages.check(scan)


def _prediction(
    scan: Scan, report: Report, ledger: Ledger, row: HistoryRow, row_id: int | None
) -> Prediction:
    decision = copies(list(map(decide, scan.cases)), Abilities(scan.possible))[0].decision
    action, is_good = decision.action, report.label == HAM
    is_as_taught = action is Action.DELIVER if is_good else decision.verdict == SPAM
    will = "would, after the trial," if scan.config.policy.shadow else "will"
    still = "" if is_as_taught else " still"
    reasons = [] if is_as_taught else list(_obstacles(scan, decision, is_good))
    if is_as_taught and not decision.missing and decision.reason in ("model", "tests"):
        reasons = [f"{_score(decision)} Mail with other words may score otherwise."]
    if _is_learning(scan.config, ledger, report.message):
        reasons.append("The model has not finished learning this, so its score may yet change.")
    rule_kind = "" if is_as_taught else _rule_that_helps(scan, row, is_good)
    if is_good and not is_as_taught and (remedy := remedy_by_settings(scan.config, row)):
        reasons.append(remedy)
    answer = f"Mail like it {will}{still} {_FATES[action]}."
    return Prediction(answer, reasons, is_as_taught, rule_kind, row_id)


def _rule_that_helps(scan: Scan, row: HistoryRow, is_good: bool) -> str:
    """The kind of sender rule to advise: "allow", "block", or empty.

    A rule is advised only if it is safe, and if deciding again with it gives the taught outcome.
    """
    if not (rule := (suggest_allow if is_good else suggest_block)(scan.config, row).rule):
        return ""
    match = match_of(rule, scan.config)
    actions = {decide(case._replace(rules=(match, *case.rules))).action for case in scan.cases}
    if is_good:
        return "allow" if actions == {Action.DELIVER} else ""
    return "block" if min(actions) >= Action.JUNK else ""


def _is_learning(config: Config, ledger: Ledger, message: bytes) -> bool:
    learned = ModelFile.open(Path(config.state_dir)).position
    is_behind = any(each.seq > learned.seq for each in ledger.about([message])[message])
    return is_behind or learned.revision != ledger.position().revision


def _obstacles(scan: Scan, decision: Decision, is_good: bool) -> Iterator[str]:
    """What keeps such mail from being treated as it was taught."""
    tests = [finding.test for finding in decision.case.counted]
    dangers = [test for test in tests if test.kind is Kind.DANGER]
    if decision.rule_name:
        yield f'The rule "{decision.rule_name}" decides that, and teaching changes no rule.'
    elif decision.reason == GTUBE.reason:
        yield "It holds the GTUBE test string, which is always spam."
    elif decision.rule and (listed := list_entry(decision.rule.name)):
        setting, value = listed
        yield f"The entry {value} of policy.{setting} decides that, and teaching changes no entry."
    elif dangers:
        yield from map(_named, dangers)
        yield "That always makes mail spam, and teaching excuses it for one message at most."
    elif is_good and decision.action is Action.WARN:
        yield from (_named(test) for test in tests if test.kind is Kind.DOUBT)
        yield "That brings a warning, and teaching excuses it for this one message only."
    elif decision.row is Row.REPORT:
        yield "The recipient has reported this sender otherwise, and that counts for their mail."
    else:
        yield from _points_against(scan, decision, 1 if is_good else -1)
    if is_good and decision.row is Row.PAYLOAD:
        yield "Only a rule that names that test lets it in, from a thief of that mailbox too."


def _points_against(scan: Scan, decision: Decision, sign: int) -> Iterator[str]:
    if decision.missing:
        yield "The filter has learned too little to judge the text, so only tests count."
    else:
        yield f"{_score(decision)} The text counts {scan.points:+.1f}."
    for finding in decision.case.counted:
        if sign * finding.points > 0:
            yield f"{finding.name}: {finding.test.description} That counts {finding.points:+.1f}."
    for rule in decision.rules:
        yield f'The rule "{rule.name}" gives it {rule.effect}.'
    if not decision.missing:
        yield "Teaching more such mail moves only the points of its text and its tests."


def _score(decision: Decision) -> str:
    return f"It scores {decision.shown_score:.1f}, and mail is spam from {decision.threshold:.1f}."


def _named(test: Test) -> str:
    return f"{test.name}: {test.description}"
