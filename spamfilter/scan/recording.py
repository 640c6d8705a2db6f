"""What each message leaves behind, whatever its protocol: a log line, counts and a row."""

import time

from spamfilter import metrics
from spamfilter.checks.base import Test
from spamfilter.checks.senders import REPORTED_HAM, REPORTED_SPAM
from spamfilter.classifier.explanation import Reasons, parts_of_score
from spamfilter.classifier.reports import SPAM
from spamfilter.history.row import TEXT_CHARACTERS, DraftRow, HistoryRow, TestResult, storable
from spamfilter.logs import log
from spamfilter.mail.extract import kept_fields
from spamfilter.mail.message import first_values
from spamfilter.mail.sender import split_mailbox
from spamfilter.policy.decision import SCORED_REASONS, UNSCANNED, is_deciding, weight_of
from spamfilter.policy.trial import other_verdict
from spamfilter.scan.stages import Scan
from spamfilter.shared_memory import Cell

# Verdicts that took effect since the daemon started. Live accuracy is worked out from them.
MARKED, PASSED = Cell(), Cell()


def record(scan: Scan, protocol: str, fate: str, peer: str, **details: object) -> None:
    """`fate` is what became of the message: a label of `metrics.MESSAGES`.

    `peer` is the host that is connected to us. It is the client if no remote one is known.
    """
    decision, envelope = scan.decision, scan.envelope
    if decision.verdict != UNSCANNED and fate in ("accepted", "held", "rejected"):
        (MARKED if decision.verdict == SPAM else PASSED).add(1)
    _count(scan, fate)
    occasional = {
        "login": envelope.login,
        "category": decision.category,
        "missing": decision.missing,
        "tests": decision.test_names,
        "virus": decision.virus,
        "rule": decision.rule,
        "warned": bool(decision.warning),
        "other_verdict": _other_verdict(scan),
    }
    log.info(
        "message",
        verdict=decision.verdict,
        score=decision.shown_score,
        reason=decision.reason,
        action=fate,
        size=len(scan.message.data),
        protocol=protocol,
        client=envelope.client or peer,
        sender=envelope.mail_from or "",
        recipients=len(envelope.recipients),
        queue_id=envelope.queue_id,
        **{name: value for name, value in occasional.items() if value},
        **details,
    )


def record_login(scan: Scan) -> None:
    """Spam from a user who logged in usually means that their password was stolen."""
    if scan.envelope.login and scan.login_verdict == SPAM:
        metrics.LOGIN_SPAM.add()
        log.warning("spam from a login", login=scan.envelope.login, client=scan.envelope.client)


def _count(scan: Scan, fate: str) -> None:
    decision = scan.decision
    metrics.MESSAGES.add(decision.verdict, fate)
    metrics.MESSAGE_BYTES.add(amount=len(scan.message.data))
    if decision.verdict == UNSCANNED:
        metrics.UNSCANNED.add(decision.reason)
        return
    if decision.warning and fate == "accepted":
        metrics.WARNINGS.add()
    metrics.SCORE.observe(decision.score)
    metrics.SCAN_SECONDS.observe(scan.seconds)
    # Just after a reload, the model may still have a category that the config has lost.
    if metrics.CATEGORISED.is_declared(decision.category):
        metrics.CATEGORISED.add(decision.category)


def _other_verdict(scan: Scan) -> str:
    is_compared = scan.decision.is_trial and scan.is_scanned
    return other_verdict(scan.message.header.fields) if is_compared else ""


def draft_row(scan: Scan) -> DraftRow:
    if scan.scored:
        draft = draft_row(scan.scored)
        draft.row.is_exempt, draft.row.warning, draft.row.category = True, "", ""
        return draft
    if not scan.is_scanned:
        fields = kept_fields(scan.message.header.fields, "") if scan.identity else []
        return DraftRow(_row(scan, first_values(fields)))
    row, decision = _row(scan, scan.fields), scan.decision
    row.threshold, row.is_authenticated = decision.threshold, scan.sender.is_authenticated
    row.other_verdict, row.override = _other_verdict(scan), scan.recipient.override
    if not decision.missing and decision.reason in SCORED_REASONS:
        row.reasons = Reasons(parts_of_score(scan.model.classifier, scan.weighing, scan.points))
    row.warning, row.virus = decision.warning, decision.virus
    row.tests = [_test_result(test, scan) for test in decision.tests]
    return DraftRow(row, (scan.example, scan.weighing), scan.extract)


def _row(scan: Scan, fields: dict[str, str]) -> HistoryRow:
    envelope, decision, author = scan.envelope, scan.decision, fields.get("from", "")
    if len(author) > TEXT_CHARACTERS:
        name, address = split_mailbox(author)
        author = f"{name[:TEXT_CHARACTERS]} <{address[:TEXT_CHARACTERS]}>"
    return HistoryRow(
        time.time(),
        scan.identity,
        storable(envelope.client),
        storable(envelope.helo),
        storable(envelope.login),
        envelope.mail_from and storable(envelope.mail_from),
        [storable(recipient) for recipient in envelope.recipients if recipient],
        storable(envelope.queue_id),
        author,
        fields.get("subject", "")[:TEXT_CHARACTERS],
        fields.get("message-id", "")[:TEXT_CHARACTERS],
        len(scan.message.data),
        decision.verdict,
        decision.shown_score,
        0.0,
        decision.reason,
        decision.missing,
        decision.category,
        rules=decision.ruling.effects,
    )


def _test_result(test: Test, scan: Scan) -> TestResult:
    points = weight_of(test, scan.model)
    can_decide = bool(points) or test in (REPORTED_HAM, REPORTED_SPAM)
    return TestResult(test.name, points, can_decide and is_deciding(test, scan, scan.decision))
