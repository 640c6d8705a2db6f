"""The one record of each sender: what users have done with its mail.

For the site, it has the organisation's *standing*. That counts the days on which users kept or
rescued its mail, and whether they have written to it. Days on which someone junked its mail count
against it. Lists, forwarders and ARC sealers have a standing too.

For each user, it has their *word* on the author: what their last report said. A report also settles
its own message, should that be sent again. Anyone can write a From address, so a rescue holds only
for mail with the same proof. It then *excuses* the doubts and dangers that the rescued message had.

Two exceptions guard against mistakes. It takes two reports to junk an author whose mail is usually
kept. And a report never junks an address that many people write under, such as that of a bounce or
of a list that rewrites From.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from typing import NamedTuple

from spamfilter.classifier.features import Example
from spamfilter.classifier.hash_table import HashTable
from spamfilter.classifier.likeness import SKETCH_BYTES, similarity, sketch
from spamfilter.classifier.reports import CHECK, EVERYONE, HAM, SPAM, Report
from spamfilter.classifier.tokens import Group
from spamfilter.mail.domains import registered_domain
from spamfilter.mail.message import first_values
from spamfilter.mail.sender import Sender, split_mailbox
from spamfilter.reputation.aliases import id_of
from spamfilter.reputation.correspondents import Correspondents, is_automatic
from spamfilter.reputation.free_mail import is_free_mail
from spamfilter.reputation.names import name_words
from spamfilter.reputation.proof import (
    BY_DOMAIN,
    author_of,
    carriers_of,
    is_bounce,
    proof_of,
    standing_name,
)

# A sender is known from this standing. A user's writing to the sender adds as much.
KNOWN = 45
WARNED_DAY, KEPT_DAY, STATED_DAY, JUNKED_DAY = 1, 15, 30, -45
# The limits let a well-known sender survive a few days of abuse, and a junked sender recover.
LEAST_STANDING, MOST_STANDING = -2 * KNOWN, 10 * KNOWN

# The tests that question who sent a message, by their names in stored reports.
_OF_NOTICES = frozenset(["BORROWED_NAME"])
_OF_BULK_MAIL = _OF_NOTICES | {"BORROWED_DOMAIN", "DISGUISED_LINK"}
SENDER_WARNINGS = _OF_BULK_MAIL | {
    *("FORGED_NAME", "LOOK_ALIKE_DOMAIN", "BACKSCATTER", "UNMATCHED_BOUNCE"),
    *("FORGED_DOMAIN", "UNCHECKED_OWN_DOMAIN", "DMARC_QUARANTINE", "DMARC_REJECT"),
}
_NOTICE_ADDRESS = re.compile(r"no.?reply|not.?reply|notif")

# A user's word (their last report) is stored as the first 30 bits of the message's identity, and
# two bits for the label.
_CODES = {HAM: 1, SPAM: 2}
_LABELS = {code: label for label, code in _CODES.items()}
_CODE_MASK = 3
_ANYONE = id_of(EVERYONE)
# One slip of the mouse must not hide an author whose mail this user keeps, or whose mail has been
# kept on so many days at the site. That takes a second report.
_OFTEN_KEPT = 3
_KEPT, _REPORTED_ONCE = 1, 2
_CLEARLY_GOOD = -3.0  # points; a sender's own mail scores below this once it has been learned
# On three corpora, about 19 in 20 pairs of one sender's messages had headers more alike than this,
# and 19 in 20 spams with that sender's From were less alike.
_ALIKE = 0.33
_LEAST_CEILING = 10  # a rescue covers the sender's later mail up to at least this score
_CEILING_MARGIN = 5  # or up to this many points above the rescued message: odds of 20 to 1


class Word(NamedTuple):
    """A label that a report has settled, with enough to find that report in the ledger."""

    label: str
    user: bytes  # as from `id_of`
    message_start: int
    is_of_sender: bool  # False if the report settles only the same message

    @property
    def message_range(self) -> tuple[bytes, bytes]:
        """The lowest and the highest identity that the reported message may have."""
        highest = (self.message_start | _CODE_MASK).to_bytes(4).ljust(16, b"\xff")
        return self.message_start.to_bytes(4), highest


class Senders:
    """The sender records. Reports have their own table, so the many counts cannot evict them."""

    def __init__(
        self, counts: HashTable, words: HashTable, days: HashTable, sent: Correspondents
    ) -> None:
        self.counts, self.words, self._days, self._sent = counts, words, days, sent

    def has_standing(self, organisation: str) -> bool:
        is_written_to = self._sent.is_written_to(organisation)
        return self._standing(organisation) + KNOWN * is_written_to >= KNOWN

    def learn(self, report: Report, example: Example, points: float) -> None:
        """`points` is what the classifier gave the message."""
        if report.label == SPAM and report.inferred:
            return  # an inferred label never counts against a sender
        record = Record(self, first_values(report.extract.headers), example.sender)
        day = int(_arrival(report, example.sender) // 86400)
        if report.source != CHECK:  # only labels from users affect a sender's standing
            self._count_standing(report, record, day)
        record.note(report, example, points)
        is_kept = report.inferred and report.user != EVERYONE and record.author
        if is_kept and self._is_new_day(key := _ANYONE + record.author, day):
            self.counts.put(key, self.counts.get(key) + 1)
        is_rescue = report.label == HAM and not report.inferred and report.verdict == SPAM
        if is_rescue and is_bounce(record.fields, example.sender):
            self._sent.learn_rescued_bounce(report)

    def _count_standing(self, report: Report, record: "Record", day: int) -> None:
        fields, sender = record.fields, record.sender
        names = {standing_name(sender.address)}
        if report.label == HAM:
            change = _worth_of_keeping(report, sender, fields) if report.inferred else STATED_DAY
            names.update(carriers_of(fields, sender))
        elif record.proof == BY_DOMAIN:
            change = JUNKED_DAY
        else:
            return  # a forgery, or spam that a list let through, is not held against anyone
        for name in sorted(filter(None, names)):
            if self._is_new_day(b"%d %b" % (change, name.encode()), day):
                standing = min(max(self._standing(name) + change, LEAST_STANDING), MOST_STANDING)
                self.counts.put(name.encode(), standing - LEAST_STANDING + 1)

    def _is_new_day(self, counted: bytes, day: int) -> bool:
        """Reports come in any order, so each day that has counted is noted."""
        is_new = not self._days.get(key := b"%d %b" % (day, counted))
        self._days.put(key, 1)
        return is_new

    def _standing(self, organisation: str) -> int:
        stored = self.counts.get(organisation.encode())
        return stored - 1 + LEAST_STANDING if stored else 0


class Record:
    """The record of one message's sender."""

    def __init__(self, senders: Senders, fields: Mapping[str, str], sender: Sender) -> None:
        self.fields, self.sender = fields, sender
        self._senders, self._counts, self._words = senders, senders.counts, senders.words
        author = author_of(fields, sender)
        # Mail that the author's domain has proved is kept apart from mail that anyone could send.
        self.author = _key("author", author, str(sender.is_authenticated)) if author else b""

    @cached_property
    def proof(self) -> str:
        return proof_of(self.sender)

    @cached_property
    def has_standing(self) -> bool:
        """Whether the organisation in From is known. This does not check that From is genuine."""
        address = self.sender.address
        return "@" in address and self._senders.has_standing(standing_name(address))

    def has_known_carrier(self, is_ours: bool) -> bool:
        """Whether a known list or forwarder has proved that it passed the message on.

        For a message that `is_ours`, by its Message-ID, any known sender that is proven will do.
        """
        names = set(carriers_of(self.fields, self.sender))
        if is_ours:
            names.update(registered_domain(n) for n in self.sender.proven if not is_free_mail(n))
        return any(map(self._senders.has_standing, names))

    @property
    def is_disputed(self) -> bool:
        """Whether this author's mail has been called good, and by some user junk."""
        return all(self._counts.get(label.encode() + self.author) for label in _CODES)

    def word_of(self, users: list[bytes], example: Example, points: float) -> Word | None:
        """What reports have settled for a recipient, who is given as the users behind it."""
        for user in users:
            if word := self._word(user, example.content):
                return word
            word = self._word(user, self.author, is_of_sender=True) if self.author else None
            if word and (word.label == SPAM or self._is_like_rescued(user, example, points)):
                return word
        return self._word(_ANYONE, example.content)

    def is_excused(self, users: list[bytes], test_name: str) -> bool:
        return any(self._words.get(self._excuse(user, test_name)) for user in users)

    def note(self, report: Report, example: Example, points: float) -> None:
        user = id_of(report.user)
        if not report.inferred:
            self._settle(user + example.content, report)
        if self.author and (report.label == HAM or user != _ANYONE):
            self._counts.put(report.label.encode() + self.author, 1)
        if user == _ANYONE:
            return
        if self.proof and not report.inferred:
            self._note_excuses(user, report)
        if self.author and report.label == HAM:
            self._note_good(user, report, example, points)
        elif self.author and not self._is_own_address(report.user):
            self._note_junked(user, report, points)

    def _note_good(self, user: bytes, report: Report, example: Example, points: float) -> None:
        self._counts.put(user + self.author, _KEPT)
        if report.inferred:
            return
        self._settle(user + self.author, report)
        if self.proof != BY_DOMAIN:
            key = self._rescue(user)
            ceiling = max(round(points) + _CEILING_MARGIN, _LEAST_CEILING, self._words.get(key))
            self._words.put(key, ceiling)
            self._words.put_bytes(key, _header_sketch(example))

    def _note_junked(self, user: bytes, report: Report, points: float) -> None:
        past = self._counts.get(user + self.author)
        if past == _KEPT or (not past and self._counts.get(_ANYONE + self.author) >= _OFTEN_KEPT):
            self._counts.put(user + self.author, _REPORTED_ONCE)
            self._words.put(user + self.author, 0)
        # Spam in the name of a good sender, and unlike that sender's mail, is likely a forgery.
        elif self.proof == BY_DOMAIN or points <= _CLEARLY_GOOD or not self.is_disputed:
            self._settle(user + self.author, report)

    def _note_excuses(self, user: bytes, report: Report) -> None:
        """Records the tests that a rescue excuses, or cancels the excuses after a spam report.

        An excuse's key includes the user's count of spam reports on this sender, so raising the
        count cancels all earlier excuses.
        """
        if report.label == SPAM:
            self._words.put(self._junked(user), self._words.get(self._junked(user)) + 1)
            return
        for name in (name for name, points in report.tests if points > 0):
            self._words.put(self._excuse(user, name), 1)

    def _is_like_rescued(self, user: bytes, example: Example, points: float) -> bool:
        """Whether the user's rescue of this author covers this message.

        Unless the From domain is proven, the header must resemble the rescued one and the score
        must be under a ceiling, since strangers can share a signer or a network.
        """
        if self.proof == BY_DOMAIN:
            return True
        if not (ceiling := self._words.get(self._rescue(user))) or points > ceiling:
            return False
        rescued = self._words.get_bytes(self._rescue(user), SKETCH_BYTES)
        return similarity(rescued, _header_sketch(example)) >= _ALIKE

    def _is_own_address(self, user: str) -> bool:
        """Whether From is the user's own address.

        Such spam is forged, so reporting it must not junk the user's notes to themselves.
        """
        address, recipient = self.sender.address, split_mailbox(self.fields.get("to", ""))[1]
        # From may be the user's alias, which then also stands in To. Bulk mail often has From equal
        # to To as well, so the domain must be the user's.
        is_alias = recipient == address and self.sender.domain == user.partition("@")[2]
        return is_alias or user in (address, address.partition("@")[0])

    def _settle(self, key: bytes, report: Report) -> None:
        start = int.from_bytes(report.message[:4]) & ~_CODE_MASK
        self._words.put(key, start | _CODES[report.label])

    def _word(self, user: bytes, key: bytes, is_of_sender: bool = False) -> Word | None:
        if not (entry := self._words.get(user + key)):
            return None
        return Word(_LABELS[entry & _CODE_MASK], user, entry & ~_CODE_MASK, is_of_sender)

    def _rescue(self, user: bytes) -> bytes:
        return user + self.author + _key("rescue", self.proof)

    def _junked(self, user: bytes) -> bytes:
        return user + _key("junked", self.sender.address, self.proof)

    def _excuse(self, user: bytes, test_name: str) -> bytes:
        junked = self._junked(user)
        return junked + _key(str(self._words.get(junked)), test_name)


def _key(*parts: str) -> bytes:
    return "\0".join(("", *parts)).encode(errors="replace")


def _header_sketch(example: Example) -> bytes:
    slots, bands, _ = example.features
    return sketch(slots[(bands == Group.ROUTE) | (bands == Group.HEADING)])


def _worth_of_keeping(report: Report, sender: Sender, fields: Mapping[str, str]) -> int:
    """The standing that a sender gains when a user keeps its message.

    People leave fraud in the inbox too, so mail with a warning about its sender counts little. Some
    warnings are normal on a service's bulk mail and notices, and are ignored there. A fraudster who
    poses as a service gains nothing by that: harmless mail would make him known as quickly.
    """
    warnings = SENDER_WARNINGS.intersection(name for name, _ in report.tests)
    if warnings and not is_free_mail(sender.domain):
        is_bulk = "list-id" in fields or "list-unsubscribe" in fields or is_automatic(fields)
        if is_bulk or "via" in name_words(sender.name):
            warnings -= _OF_BULK_MAIL
        elif _NOTICE_ADDRESS.search(sender.address.partition("@")[0]):
            warnings -= _OF_NOTICES
    return WARNED_DAY if warnings else KEPT_DAY


def _arrival(report: Report, sender: Sender) -> float:
    """Mail that was imported has no stamp, but our server dated its Received field."""
    if not report.scanned:
        with suppress(ValueError, OverflowError):
            if date := parsedate_tz(sender.received.rpartition(";")[2]):
                return min(max(mktime_tz(date), 0), report.time)
    return report.scanned or report.time
