"""Takes the reports that users forward to `feedback.spam_address` and `feedback.ham_address`.

Anyone can write to these addresses, so a report counts only if the mail server has proved that it
comes from a local user.
"""

import re

from spamfilter import metrics
from spamfilter.classifier.reports import HAM, SPAM, fold_user
from spamfilter.config import Config
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.ledger.intake import submit
from spamfilter.ledger.ledger import Ledger
from spamfilter.logs import log
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.message import Message
from spamfilter.mail.mime import forwarded_messages
from spamfilter.mail.sender import read_sender

SOURCE = "forwarded"


def reported_label(config: Config, envelope: Envelope) -> str | None:
    """The label that the recipients ask for. Mail to both addresses asks for none."""
    addresses = {SPAM: config.feedback.spam_address, HAM: config.feedback.ham_address}
    if not any(addresses.values()):
        return None
    recipients = {recipient.lower() for recipient in envelope.recipients}
    labels = [label for label, to in addresses.items() if to and to.lower() in recipients]
    return labels[0] if len(labels) == 1 else None


def take_report(config: Config, envelope: Envelope, message: Message, label: str) -> bool:
    """Returns whether the message was a report. Waits for the ledger, so run it in a thread."""
    user = _proven_user(config, envelope.completed_from(message, config.site), message, label)
    contents = forwarded_messages(message) if user else []
    if not contents:
        reason = "no-attachment" if user else "unproven-user"
        metrics.SKIPS.add(reason)
        log.warning("report ignored", reason=reason, sender=envelope.mail_from)
        return False
    with Ledger.open(config) as ledger:
        key = ledger.stamp_key()
        submit(
            ledger, [ReturnedMail(content, key).report(label, SOURCE, user) for content in contents]
        )
    return True


def _proven_user(config: Config, envelope: Envelope, message: Message, label: str) -> str:
    if envelope.login:
        return fold_user(envelope.login)
    header, feedback = message.strict_header, config.feedback
    sender = read_sender(header.fields, config.model.trusted_servers)
    is_local = sender.is_authenticated and sender.domain in config.hosted.owners
    # A signature covers To but not the envelope, so a stranger could send a user's mail on to us.
    address = feedback.spam_address if label == SPAM else feedback.ham_address
    is_meant = address.lower() in re.split(r"[\s<>,;\"]+", header.values.get("to", "").lower())
    return fold_user(sender.address) if is_local and is_meant else ""
