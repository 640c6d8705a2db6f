"""What the postmaster's lists and the users' own mail and reports say of the sender."""

from collections.abc import Iterator

from spamfilter.checks.base import CERTAIN_POINTS, Check, Evidence, Recipient, Test
from spamfilter.classifier.reports import HAM, SPAM, fold_user

ALLOW_LIST = Test(
    "ALLOW_LIST",
    "The client's network, a signing domain or the authenticated sender is on the allow list.",
    -CERTAIN_POINTS,
    reason="allow-list",
)
ALLOW_UNPROVEN = Test(
    "ALLOW_UNPROVEN",
    "The From address is on the allow list, but that does not count: nothing authenticates it, "
    "and anyone can write it.",
)
ALLOW_OVERRULED = Test(
    "ALLOW_OVERRULED",
    "An entry of the allow list matches, but the deny list has a more specific one.",
)
DENY_LIST = Test("DENY_LIST", "The sender is on the deny list.", CERTAIN_POINTS, reason="deny-list")
# These add no points: the policy moves the score just across the threshold for them.
REPORTED_HAM = Test("REPORTED_HAM", "This message or its sender was reported as good.")
REPORTED_SPAM = Test("REPORTED_SPAM", "This message or its sender was reported as spam.")
REPLY = Test(
    "REPLY", "It answers a message that the recipient sent to this address.", -15.0, teaches=HAM
)
CORRESPONDENT = Test(
    "CORRESPONDENT",
    "The sender is authenticated, and the recipient has written to them.",
    -10.0,
    teaches=HAM,
)
# It has no points, because good mail can have a trap among its recipients by mistake.
TRAP = Test("TRAP", "It was sent to a spam trap, by nobody that we know.", teaches=SPAM)


def _find(mail: Evidence) -> Iterator[Test]:
    if _is_trapped(mail):
        yield TRAP


def _find_for(mail: Evidence, recipient: Recipient) -> Iterator[Test]:
    if recipient.word:
        yield REPORTED_HAM if recipient.word.label == HAM else REPORTED_SPAM
    sender, correspondents = mail.sender, mail.model.correspondents
    if sender.is_authenticated and correspondents.is_written_to(sender.address):
        if is_reply(mail, recipient):
            yield REPLY
        elif correspondents.wrote_to(recipient.users, sender.address):
            yield CORRESPONDENT


def is_reply(mail: Evidence, recipient: Recipient) -> bool:
    """Whether this answers the recipient's own message to the sender.

    From must be authenticated, since list archives reveal both the Message-ID and the address.
    """
    sender, is_answered = mail.sender, mail.model.correspondents.is_answered
    return sender.is_authenticated and any(
        is_answered(recipient.users, sender.address, id) for id in mail.thread_ids
    )


def _is_trapped(mail: Evidence) -> bool:
    envelope, traps = mail.envelope, mail.config.feedback.traps
    if not traps or set(map(fold_user, traps)).isdisjoint(map(fold_user, envelope.recipients)):
        return False
    return not mail.is_from_user and not mail.record.has_standing


# `policy/rules.py` finds these, since an entry of either list is a short rule.
_LISTS = (ALLOW_LIST, ALLOW_UNPROVEN, ALLOW_OVERRULED, DENY_LIST)
CHECK = Check(
    "Senders, replies and reports",
    (*_LISTS, REPORTED_HAM, REPORTED_SPAM, REPLY, CORRESPONDENT, TRAP),
    _find,
    _find_for,
)
