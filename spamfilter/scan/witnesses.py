"""What a scan shows that is worth learning, so that the model gets ready with no user's help."""

import hashlib
import time

from msgspec.structs import replace

from spamfilter.checks.senders import ALLOW_LIST
from spamfilter.classifier.reports import CHECK, HAM, SPAM, Report
from spamfilter.config import Config
from spamfilter.learning.lessons import witnessed
from spamfilter.policy.case import Action
from spamfilter.reputation.correspondents import MOST_RECIPIENTS, SentMail, sent_mail
from spamfilter.scan.scan import Scan
from spamfilter.scan.stages import weight_of


def learns_from_scans(config: Config) -> bool:
    """A config with none of these stores nothing of scanned mail."""
    return bool(config.hosted.domains or config.dns.resolver or config.feedback.traps)


def lesson(copies: list[Scan], key: bytes) -> Report | SentMail | None:
    """What to learn from a message, given all its copies. The lowest-scoring copy is used."""
    copies = [copy for copy in copies if copy.decision.action is not Action.DEFER]
    if not copies or (scan := min(copies, key=lambda copy: copy.decision.score)).has_failed:
        return None
    recipients = tuple(address for copy in copies for address in copy.envelope.recipients)
    envelope = scan.envelope._replace(recipients=recipients)
    if envelope.login:
        return _sent(scan, recipients, key)
    # Without a model we cannot recognise known senders, whose mail must not be labelled spam.
    if not scan.has_model or not (label := _inferred_label(scan)):
        return None
    report = witnessed(scan.identity, label, scan.extract, envelope)
    # A report over its quota is not stored, which saves the daily limit for other senders.
    return report if scan.model.teacher.has_quota_for(report, scan.sender) else None


def _sent(scan: Scan, recipients: tuple[str, ...], key: bytes) -> SentMail | None:
    identity = scan.identity
    if len(recipients) >= MOST_RECIPIENTS:  # a queue hands a mailing over in parts of this size
        part = recipients[0].encode(errors="replace")
        identity = hashlib.blake2b(identity + part, digest_size=len(identity)).digest()
    if not (sent := sent_mail(identity, scan.extract, scan.envelope.login, key, recipients)):
        return None
    sent = replace(sent, source=CHECK, time=time.time())
    if scan.is_suspect or scan.virus:
        return replace(sent, verdict=SPAM, facts=())
    return replace(sent, verdict=HAM, network=scan.own_network)


def _inferred_label(scan: Scan) -> str | None:
    """The label that a trap, a block list or a user's correspondence gives the message, if any.

    The filter's own signs are no witness. Nor are forgeries and dangerous attachments, whose text
    is often copied from good mail.
    """
    decision, tests = scan.decision, scan.tests
    is_let_in = decision.verdict == HAM and decision.reason != "model"
    if scan.is_own or is_let_in or ALLOW_LIST in tests:
        return None
    if any(test.teaches == HAM for test in tests):
        return None if decision.verdict == SPAM or decision.warning else HAM
    against = [test for test in tests if test.teaches == SPAM]
    # A test without points, such as a trap, is not weighed.
    is_enough = sum(weight_of(test, scan.model) for test in against) >= decision.threshold
    return SPAM if is_enough or any(not test.points for test in against) else None
