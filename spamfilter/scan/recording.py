"""What each message leaves behind, whatever its protocol: a log line, counts and a row."""

import time
from collections.abc import Sequence

from spamfilter import metrics
from spamfilter.classifier.explanation import Reasons, parts_of_score
from spamfilter.classifier.reports import SPAM
from spamfilter.history.counts import FINAL_ACTIONS
from spamfilter.history.row import TEXT_CHARACTERS, DraftRow, HistoryRow, TestResult, storable
from spamfilter.logs import log
from spamfilter.mail.sender import split_mailbox
from spamfilter.policy.decision import OWN_MAIL, SCORED_REASONS, UNSCANNED, decide, is_deciding
from spamfilter.policy.shadow import other_verdict
from spamfilter.scan.scan import Scan
from spamfilter.shared_memory import Cell

# Verdicts that took effect since the daemon started. Live accuracy is worked out from them.
MARKED, PASSED = Cell(), Cell()


def record(scan: Scan, protocol: str, fate: str, peer: str, **details: object) -> None:
    """`fate` is what became of the message: a label of `metrics.MESSAGES`.

    `peer` is the host that is connected to us. It is the client if no remote one is known.
    """
    decision, envelope = scan.decision, scan.envelope
    if decision.verdict != UNSCANNED and fate in FINAL_ACTIONS:
        (MARKED if decision.verdict == SPAM else PASSED).add(1)
    _count(scan, fate)
    occasional = {
        "login": envelope.submitter,
        "category": scan.category,
        "missing": decision.missing,
        "tests": decision.test_names,
        "virus": scan.virus,
        "rule": decision.rule_name,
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


def _count(scan: Scan, fate: str) -> None:
    decision = scan.decision
    metrics.MESSAGES.add(decision.verdict, fate)
    metrics.MESSAGE_BYTES.add(amount=len(scan.message.data))
    if decision.warning and fate == "accepted":
        metrics.WARNINGS.add()
    if gap := "scan-error" if scan.has_failed else decision.case.fault:
        metrics.UNSCANNED.add(gap)
    elif decision.verdict == UNSCANNED:
        metrics.UNSCANNED.add(decision.reason)
    else:
        metrics.SCORE.observe(decision.score)
        metrics.SCAN_SECONDS.observe(scan.seconds)
    # Just after a reload, the model may still have a category that the config has lost.
    if metrics.CATEGORISED.is_declared(scan.category):
        metrics.CATEGORISED.add(scan.category)


def _other_verdict(scan: Scan) -> str:
    is_compared = scan.is_trial and scan.decision.verdict != UNSCANNED
    return other_verdict(scan.message.header.fields) if is_compared else ""


def draft_row(scan: Scan, fate: str = "", replies: Sequence[str] = ()) -> DraftRow:
    """Without a fate, the row of a message that is only looked at."""
    envelope, decision, fields = scan.envelope, scan.decision, scan.fields
    is_exempt = decision.reason == OWN_MAIL
    # The history shows the score that own mail would have had, which helps to spot stolen logins.
    scored = decide(decision.case._replace(is_own=False)) if is_exempt else decision
    if len(author := fields.get("from", "")) > TEXT_CHARACTERS:
        name, address = split_mailbox(author)
        author = f"{name[:TEXT_CHARACTERS]} <{address[:TEXT_CHARACTERS]}>"
    cases = {case: number for number, case in enumerate(dict.fromkeys(scan.cases))}
    row = HistoryRow(
        time.time(),
        scan.identity,
        storable(envelope.client),
        storable(envelope.helo),
        storable(envelope.submitter),
        envelope.mail_from and storable(envelope.mail_from),
        [storable(recipient) for recipient in envelope.recipients if recipient],
        storable(envelope.queue_id),
        author,
        fields.get("subject", "")[:TEXT_CHARACTERS],
        fields.get("message-id", "")[:TEXT_CHARACTERS],
        len(scan.message.data),
        scored.verdict,
        scored.shown_score,
        scored.threshold,
        scored.reason,
        scored.missing,
        scan.category,
        scan.sender.is_authenticated,
        tests=[TestResult(f.name, f.points, is_deciding(f, scored)) for f in scored.case.counted],
        word=scan.recipient.word,
        other_verdict=_other_verdict(scan),
        action=fate,
        replies=list(map(storable, replies[:1] if len(set(replies)) == 1 else replies)),
        warning=decision.warning,
        virus=scan.virus,
        rules=[(rule.name, rule.effect) for rule in decision.rules],
        is_exempt=is_exempt,
        table_row=decision.row,
        possible=sorted(scan.possible),
        cases=list(cases),
        case_of=[cases[case] for case in scan.cases] if len(cases) > 1 else (),
    )
    if not scan.weighing:
        return DraftRow(row)
    if not (scored.case.missing or scored.case.fault) and scored.reason in SCORED_REASONS:
        row.reasons = Reasons(parts_of_score(scan.model.classifier, scan.weighing, scan.points))
    return DraftRow(row, (scan.example, scan.weighing), scan.extract)
