"""What a scan shows that is worth learning, so that the model gets ready with no user's help."""

import time

from msgspec.structs import replace

from spamfilter.config import Config
from spamfilter.learning.returned_mail import sent_report
from spamfilter.mail.extract import Extract
from spamfilter.mail.received import network_around
from spamfilter.model.aliases import recipient_ids
from spamfilter.model.report import CHECK, HAM, SPAM, Report
from spamfilter.scan.checks.base import Context
from spamfilter.scan.checks.replies import CORRESPONDENT, REPLY
from spamfilter.scan.checks.traps import TRAP
from spamfilter.scan.policy import Decision

_UNKNOWN_NETWORK = "unknown"  # such clients share one quota
_THREAD_FIELDS = ("in-reply-to", "references")


def learns_from_scans(config: Config) -> bool:
    """A config with none of these stores nothing of scanned mail."""
    return bool(config.site.domains or config.dns.resolver or config.feedback.traps)


def lesson(context: Context, decision: Decision, identity: bytes, key: bytes) -> Report | None:
    envelope = context.envelope
    if envelope.login:
        sent = sent_report(identity, context.extract, envelope.login, key, envelope.recipients)
        return sent and replace(sent, source=CHECK, verdict=decision.verdict)
    if not (label := _inferred_label(context, decision)):
        return None
    report = Report(
        identity,
        label,
        _without_the_evidence(context.extract),
        source=CHECK,
        time=time.time(),
        inferred=True,
        recipients=recipient_ids(envelope.recipients),
        network=network_around(envelope.client) or (_UNKNOWN_NETWORK if label == SPAM else ""),
    )
    # What the model would not take is not stored, and leaves the day's room to other senders.
    return report if context.model.has_quota_for(report, context.example.sender) else None


def _inferred_label(context: Context, decision: Decision) -> str | None:
    """Only from evidence that does not depend on the text, and only if nothing speaks against it.

    Forgeries and dangerous attachments give no label: their text is often copied from good mail.
    """
    tests, weights = decision.tests, context.model.weights
    is_vouched_for = REPLY in tests or CORRESPONDENT in tests
    if decision.verdict == HAM and decision.reason != "model":
        return None
    if is_vouched_for:
        return None if decision.verdict == SPAM else HAM
    listings = [test for test in tests if test.name.startswith("CLIENT_LISTED")]
    listed = sum(weights.of(test.name, test.points) for test in listings)
    return SPAM if TRAP in tests or listed >= context.config.policy.spam_score else None


def _without_the_evidence(extract: Extract) -> Extract:
    """Or the model would learn the check that gave the label, and count it a second time."""
    headers = [field for field in extract.headers if field[0] not in _THREAD_FIELDS]
    if connection := next((field for field in headers if field[0] == "received"), None):
        # What stays is the client's HELO name, and nothing below it passes for our server's word.
        headers[headers.index(connection)] = ("received", " ".join(connection[1].split()[:2]))
    return replace(extract, headers=headers, tests=[])
