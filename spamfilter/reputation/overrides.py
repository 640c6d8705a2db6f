"""What a user's own reports settle about their own mail, whatever the shared model says.

A user's stated label settles that message, should it be sent again, and its author. A report that
speaks for everyone settles only the message. An author's authenticated and other mail count as two
senders.

Anyone can write a From address. So where nothing authenticates the sender, a rescue covers only
mail that comes from the same network as the rescued message, has a header much like its header,
and does not score far above it.

A rescue also *excuses* the tests that the message had, but only for that user and that From
address, and only as far as the sender was proven: by its own domain, else by its signers, else by
its network.
"""

from collections.abc import Mapping
from typing import NamedTuple

from spamfilter.classifier.features import Example
from spamfilter.classifier.hash_table import HashTable
from spamfilter.classifier.likeness import SKETCH_BYTES, similarity, sketch
from spamfilter.classifier.reports import EVERYONE, HAM, SPAM, Report
from spamfilter.classifier.tokens import Group
from spamfilter.mail.envelope import NARROW, network_of
from spamfilter.mail.extract import Extract
from spamfilter.mail.message import first_values
from spamfilter.mail.sender import Sender, split_mailbox
from spamfilter.reputation.aliases import id_of

_CODES = {HAM: 1, SPAM: 2}
_LABELS = {code: label for label, code in _CODES.items()}
# The other 30 bits of an entry are the first of the reported message's identity.
_CODE_MASK = 3
_ANYONE = id_of(EVERYONE)

# One slip of the mouse must not hide a sender whose mail this user keeps, or whose mail has been
# kept this often at the site. That takes a second report.
_OFTEN_KEPT = 3
_KEPT, _REPORTED_ONCE = 1, 2
_CLEARLY_GOOD = -3.0  # points; a sender's own mail scores below this once it has been learned

# On three corpora, about 19 in 20 pairs of one sender's messages had headers more alike than this,
# and 19 in 20 spams with that sender's From were less alike.
_ALIKE = 0.33
_LEAST_CEILING = 10  # points that a rescue always covers
_CEILING_MARGIN = 5  # points above the rescued message, which is odds of 20 to 1


class Override(NamedTuple):
    """A label that a report has settled, with enough to find that report in the ledger."""

    label: str
    user: bytes  # as from `id_of`
    message_start: int
    is_of_sender: bool  # or of the same message

    @property
    def message_range(self) -> tuple[bytes, bytes]:
        """The lowest and the highest identity that the reported message may have."""
        highest = (self.message_start | _CODE_MASK).to_bytes(4).ljust(16, b"\xff")
        return self.message_start.to_bytes(4), highest


class Overrides:
    def __init__(self, overrides: HashTable, sender_history: HashTable) -> None:
        """Two tables, so that the many entries of history cannot crowd out the few overrides."""
        self._overrides = overrides
        self._history = sender_history

    def learn(self, report: Report, example: Example, points: float) -> None:
        """`points` is what the shared model gave the message."""
        user, sender = id_of(report.user), _sender_key(report.extract, example)
        if not report.inferred:
            self._settle(user + example.content, report)
            self._learn_excuses(user, report, example.sender)
        if not sender or (report.inferred and report.label == SPAM):
            return
        if report.label == HAM or user != _ANYONE:
            self._history.put(report.label.encode() + sender, 1)
        if user == _ANYONE:
            return
        if report.label == HAM:
            self._learn_good_sender(user, sender, report, example, points)
        elif not is_own_address(report.extract, example.sender, report.user):
            # Spam in the name of a good sender, and unlike that sender's mail, is likely a forgery.
            is_unlike = points > _CLEARLY_GOOD and not example.sender.is_authenticated
            self._learn_bad_sender(user, sender, report, is_unlike and self._is_disputed(sender))

    def is_disputed(self, extract: Extract, example: Example) -> bool:
        """Whether this sender's mail has been called good, and by some user junk."""
        return self._is_disputed(_sender_key(extract, example))

    def for_users(
        self, recipients: list[list[bytes]], extract: Extract, example: Example, points: float
    ) -> list[Override | None]:
        """What reports have settled for each recipient, who is given as the users behind it."""
        sender = _sender_key(extract, example)

        def override_for(users: list[bytes]) -> Override | None:
            for user in users:
                if found := self._settled(user, example.content):
                    return found
                found = self._settled(user, sender, is_of_sender=True) if sender else None
                if found and (
                    found.label == SPAM or self._is_like_rescued(user + sender, example, points)
                ):
                    return found
            return self._settled(_ANYONE, example.content)

        return list(map(override_for, recipients))

    def is_excused(self, users: list[bytes], sender: Sender, test_name: str) -> bool:
        keys = (user + proof for user in users for proof in _proofs(sender))
        return any(self._overrides.get(self._excuse_key(key, test_name)) for key in keys)

    def _learn_excuses(self, user: bytes, report: Report, sender: Sender) -> None:
        """A later report of spam withdraws them all, by starting a new round."""
        for key in (user + proof for proof in _proofs(sender)[:1] if user != _ANYONE):
            rounds = self._overrides.get(key)
            if report.label == SPAM and rounds:
                self._overrides.put(key, rounds + 1)
            elif report.label == HAM and any(points > 0 for _, points in report.tests):
                self._overrides.put(key, rounds or 1)
                for name in (name for name, points in report.tests if points > 0):
                    self._overrides.put(self._excuse_key(key, name), 1)

    def _excuse_key(self, key: bytes, test_name: str) -> bytes:
        return b"%b\0%d\0%b" % (key, self._overrides.get(key), test_name.encode())

    def _settle(self, key: bytes, report: Report) -> None:
        start = int.from_bytes(report.message[:4]) & ~_CODE_MASK
        self._overrides.put(key, start | _CODES[report.label])

    def _settled(self, user: bytes, key: bytes, is_of_sender: bool = False) -> Override | None:
        if not (entry := self._overrides.get(user + key)):
            return None
        return Override(_LABELS[entry & _CODE_MASK], user, entry & ~_CODE_MASK, is_of_sender)

    def _is_disputed(self, sender: bytes) -> bool:
        return all(self._history.get(label.encode() + sender) for label in _CODES)

    def _learn_good_sender(
        self, user: bytes, sender: bytes, report: Report, example: Example, points: float
    ) -> None:
        self._history.put(user + sender, _KEPT)
        if report.inferred:
            times_kept = self._history.get(_ANYONE + sender)
            self._history.put(_ANYONE + sender, min(times_kept + 1, _OFTEN_KEPT))
            return
        self._settle(user + sender, report)
        if not example.sender.is_authenticated:
            key = _rescue_key(user + sender, example)
            ceiling = max(round(points) + _CEILING_MARGIN, _LEAST_CEILING, self._overrides.get(key))
            self._overrides.put(key, ceiling)
            self._overrides.put_bytes(key, _header_sketch(example))

    def _learn_bad_sender(
        self, user: bytes, sender: bytes, report: Report, is_likely_forged: bool
    ) -> None:
        past = self._history.get(user + sender)
        if past == _KEPT or (not past and self._history.get(_ANYONE + sender) >= _OFTEN_KEPT):
            self._history.put(user + sender, _REPORTED_ONCE)
            self._overrides.put(user + sender, 0)
        elif not is_likely_forged:
            self._settle(user + sender, report)

    def _is_like_rescued(self, user_and_sender: bytes, example: Example, points: float) -> bool:
        if example.sender.is_authenticated:
            return True
        key = _rescue_key(user_and_sender, example)
        if not (ceiling := self._overrides.get(key)) or points > ceiling:
            return False
        rescued = self._overrides.get_bytes(key, SKETCH_BYTES)
        return similarity(rescued, _header_sketch(example)) >= _ALIKE


def _sender_key(extract: Extract, example: Example) -> bytes:
    """Empty if the message has no one author."""
    author = author_of(extract, example.sender)
    key = f"sender\0{author}\0{example.sender.is_authenticated}"
    return key.encode(errors="replace") if author else b""


def _proofs(sender: Sender) -> list[bytes]:
    """What shows who sent the message, the strongest first."""
    proofs = ["its own domain"] * sender.is_authenticated
    proofs += [" ".join(sorted(set(sender.signers))), network_of(sender.client, NARROW)]
    return [
        f"excuse\0{sender.address}\0{proof}".encode(errors="replace") for proof in proofs if proof
    ]


def _rescue_key(user_and_sender: bytes, example: Example) -> bytes:
    return b"%b\0from %b" % (user_and_sender, network_of(example.sender.client).encode())


def _header_sketch(example: Example) -> bytes:
    slots, bands, _ = example.features
    return sketch(slots[(bands == Group.ROUTE) | (bands == Group.HEADING)])


# Whether a From address stands for one author, so that a report on one message may cover more.

_BOUNCE_SENDERS = ("mailer-daemon", "postmaster")


def author_of(extract: Extract, sender: Sender) -> str:
    """A name that is the same on all of one author's mail. Empty if many write under this From."""
    fields, address = first_values(extract.headers), sender.address
    is_report = fields.get("content-type", "").lower().startswith("multipart/report")
    if not address or is_report or is_bounce(fields, sender):
        return ""
    # A list that rewrites From, to pass DMARC, leaves the author only in the display name.
    is_from_list = f":{address}" in fields.get("list-post", "").lower()
    is_to_list = "list-id" in fields and address in fields.get("to", "").lower()
    if " via " in sender.name.lower():
        return f"{address} {sender.name.lower()}"
    if is_from_list or is_to_list:
        return ""
    return f"{address} {sender.name.lower()}" if "list-id" in fields else address


def is_bounce(fields: Mapping[str, str], sender: Sender) -> bool:
    is_notice = "delivery-status" in fields.get("content-type", "").lower()
    return is_notice or sender.address.partition("@")[0] in _BOUNCE_SENDERS


def is_own_address(extract: Extract, sender: Sender, user: str) -> bool:
    """Spam in the user's own name is forged, and says nothing of the notes they send themselves."""
    recipient = split_mailbox(first_values(extract.headers).get("to", ""))[1]
    is_users = user in (sender.address, sender.address.partition("@")[0])
    # An alias shows as the recipient. Bulk mail is often addressed to its sender, but elsewhere.
    return is_users or (recipient == sender.address and sender.domain == user.partition("@")[2])
