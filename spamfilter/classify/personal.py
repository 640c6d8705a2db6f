"""The personal layer: what a user's own reports decide about their own mail.

A report settles that message, if it is sent again, and that sender. Reports that speak for the
site settle only the message. A sender's forged and authenticated mail count as two senders.
"""

from spamfilter.classify.example import Example
from spamfilter.classify.memory import Memory
from spamfilter.classify.report import HAM, SITE, SPAM, Report, fold_user

_CODES = {HAM: 1, SPAM: 2}
_LABELS = {code: label for label, code in _CODES.items()}
# One slip of the mouse must not hide a sender whose mail this user keeps, or whose mail has been
# kept this often at the site. That takes a second report.
_OFTEN_KEPT = 3
_KEPT, _DOUBTED = 1, 2


class PersonalLayer:
    def __init__(self, rulings: Memory, habits: Memory) -> None:
        """Kept apart, so that the many habits cannot crowd out the few rulings."""
        self._rulings = rulings
        self._habits = habits

    def learn(self, report: Report, example: Example) -> None:
        if not report.weak:
            self._rulings.put(_message_key(report.user, example), _CODES[report.label])
        if example.sender.address and (report.label == HAM or report.user != SITE):
            self._habits.put(report.label.encode() + _sender_key(SITE, example), 1)
        if report.user == SITE or not example.sender.address:
            return
        sender = _sender_key(report.user, example)
        habit = self._habits.get(sender)
        times_kept = self._habits.get(_sender_key(SITE, example))
        is_kept = habit == _KEPT or (not habit and times_kept >= _OFTEN_KEPT)
        if report.weak:
            self._habits.put(sender, _KEPT)
            self._habits.put(_sender_key(SITE, example), min(times_kept + 1, _OFTEN_KEPT))
        elif report.label == SPAM and is_kept:
            self._habits.put(sender, _DOUBTED)
            self._rulings.put(sender, 0)
        else:
            self._rulings.put(sender, _CODES[report.label])

    def is_disputed(self, example: Example) -> bool:
        """Whether this sender's mail has been called good, and by some user junk."""
        sender = _sender_key(SITE, example)
        return all(self._habits.get(label.encode() + sender) for label in _CODES)

    def ruling(self, example: Example, recipient: str) -> str | None:
        """The label that reports have settled for this recipient, if any."""
        address = fold_user(recipient)
        keys: list[bytes] = []
        # A site that names its users without a domain has "alice" for alice@example.org.
        for user in filter(None, dict.fromkeys((address, address.rpartition("@")[0]))):
            keys += (_message_key(user, example), _sender_key(user, example))
        for key in (*keys, _message_key(SITE, example)):
            if code := self._rulings.get(key):
                return _LABELS[code]
        return None


def _message_key(user: str, example: Example) -> bytes:
    return b"message\0%b\0%b" % (user.encode(errors="replace"), example.content)


def _sender_key(user: str, example: Example) -> bytes:
    sender = example.sender
    return f"sender\0{user}\0{sender.address}\0{sender.is_authenticated}".encode(errors="replace")
