"""What a scan shows that is worth learning, so that the model gets ready with no user's help."""

import time

from msgspec.structs import replace

from spamfilter.checks import signs
from spamfilter.checks.senders import ALLOW_LIST
from spamfilter.classifier.reports import CHECK, HAM, SPAM, Report
from spamfilter.config import Config
from spamfilter.mail.extract import Extract
from spamfilter.policy.decision import Action, weight_of
from spamfilter.reputation.aliases import recipient_ids
from spamfilter.reputation.correspondents import SentMail, sent_mail
from spamfilter.scan.stages import Scan

SURE_SIGNS = 6.0  # points of the signs of spam, from which they label a message
_SIGNS = frozenset(signs.CHECK.tests)
_THREAD_FIELDS = ("in-reply-to", "references")


def learns_from_scans(config: Config) -> bool:
    """A config with none of these stores nothing of scanned mail."""
    return bool(config.site.domains or config.dns.resolver or config.feedback.traps)


def lesson(scan: Scan, key: bytes) -> Report | SentMail | None:
    envelope, now = scan.envelope, time.time()
    if scan.decision.action is Action.DEFER:
        return None
    if envelope.login:
        sent = sent_mail(scan.identity, scan.extract, envelope.login, key, envelope.recipients)
        return sent and replace(sent, source=CHECK, time=now, verdict=scan.login_verdict)
    if not (label := _inferred_label(scan)):
        return None
    report = Report(
        scan.identity,
        label,
        _without_the_evidence(scan.extract),
        source=CHECK,
        time=now,
        inferred=True,
        recipients=recipient_ids(envelope.recipients),
        client=envelope.client,
    )
    # What the model would not take is not stored, and leaves the day's room to other senders.
    return report if scan.model.has_quota_for(report, scan.sender) else None


def _inferred_label(scan: Scan) -> str | None:
    """Only from evidence other than the classifier, and only if nothing speaks against it.

    Forgeries and dangerous attachments give no label: their text is often copied from good mail.
    """
    decision = scan.decision
    if ALLOW_LIST in decision.tests or (decision.verdict == HAM and decision.reason != "model"):
        return None
    if any(test.teaches == HAM for test in decision.tests):
        return None if decision.verdict == SPAM or decision.warning else HAM
    if sum(weight_of(test, scan.model) for test in decision.tests if test in _SIGNS) >= SURE_SIGNS:
        return SPAM if decision.verdict == SPAM else None
    against = [test for test in decision.tests if test.teaches == SPAM]
    # A test without points, such as a trap, is not weighed.
    is_enough = sum(weight_of(test, scan.model) for test in against) >= decision.threshold
    return SPAM if is_enough or any(not test.points for test in against) else None


def _without_the_evidence(extract: Extract) -> Extract:
    """Or the model would learn the check that gave the label, and count it a second time."""
    headers = [field for field in extract.headers if field[0] not in _THREAD_FIELDS]
    if connection := next((field for field in headers if field[0] == "received"), None):
        # What stays is the client's HELO name, and nothing below it passes for our server's word.
        headers[headers.index(connection)] = ("received", " ".join(connection[1].split()[:2]))
    return replace(extract, headers=headers)
