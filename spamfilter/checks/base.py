"""What a check is given, and what it gives."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeVar, cast

from spamfilter.classifier.features import Example
from spamfilter.classifier.learner import Weighing
from spamfilter.config import Config
from spamfilter.config.organisations import Organisation
from spamfilter.learning.model import Model
from spamfilter.mail.authors import Authors
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.extract import Extract
from spamfilter.mail.message import Message
from spamfilter.mail.sender import UNCHECKED, Authentication, Sender
from spamfilter.reputation.correspondents import MESSAGE_ID
from spamfilter.reputation.senders import Record, Word

if TYPE_CHECKING:
    from spamfilter.auth.resolver import Resolver

T = TypeVar("T")

DOUBT_POINTS = 1.5  # several doubts together must not junk mail whose text says nothing
CERTAIN_POINTS = 100.0  # the highest score, and the lowest is its negative
_REFERENCES_TRIED = 5  # a thread's References can be long


class Kind(Enum):
    SIGN = "sign"  # adds points, which the site's labels adjust
    DOUBT = "doubt"  # adds fixed points, and mail that passes carries a warning
    DANGER = "danger"  # makes the message spam, whatever its text


class Test(NamedTuple):
    """Something that a check can find in a message."""

    name: str  # shown in X-Spam-Status, where mail rules look for "yes", so it must not hold that
    description: str  # one sentence for people
    points: float = 0.0  # positive is spam
    kind: Kind = Kind.SIGN
    # If set, the verdict gets this reason, and the test's points are the whole score.
    reason: str = ""
    teaches: str = ""  # the label that it is a witness for: see `scan.witnesses`
    # A danger in what the message carries. Trusted senders get hijacked, so only a rule that names
    # this test lets it in.
    is_payload: bool = False
    defers: bool = False  # a server of ours failed, so the message should come again later
    virus: str = ""  # the scanner's name for what it found in this message


@dataclass(slots=True)
class Evidence:
    """The part of a scan's record that the checks read. Each stage fills in its own fields."""

    config: Config
    envelope: Envelope
    message: Message
    # Read
    model: Model = field(init=False)
    extract: Extract = field(init=False)  # the header fields, text, links and attachments
    fields: dict[str, str] = field(init=False)  # the first header field of each lower-case name
    authors: Authors = field(init=False)  # all that From claims
    # Gather
    authentication: Authentication = UNCHECKED
    gathered: tuple[Test, ...] = ()  # what the checks that wait have found
    was_busy: bool = False  # the helper or the resolver had no room for it
    # Score
    sender: Sender = field(init=False)
    record: Record = field(init=False)  # what users have done with that sender's mail
    example: Example = field(init=False)  # the classifier's view of the message
    weighing: Weighing | None = None  # None if the text could not be scored
    points: float = 0.0  # what the classifier gave the message
    # Check. It runs for each organisation among the recipients, with that one's `model`.
    organisation: Organisation = field(init=False)
    is_crossing: bool = False  # a login wrote it to another organisation on this server
    _readings: dict[object, object] = field(init=False, default_factory=dict)

    def once(self, read: Callable[["Evidence"], T]) -> T:
        """Caches `read(self)`, so that work on the message is not repeated for each recipient."""
        if read not in self._readings:
            self._readings[read] = read(self)
        return cast(T, self._readings[read])

    @property
    def is_from_user(self) -> bool:
        """Whether an account wrote the message, and it is not for another organisation here."""
        return bool(self.envelope.submitter) and not self.is_crossing

    @property
    def is_from_outside(self) -> bool:
        return self.envelope.is_from_outside or self.is_crossing

    @property
    def is_from_inside(self) -> bool:
        return self.envelope.is_from_inside and not self.is_crossing

    def is_our_domain(self, domain: str) -> bool:
        return self.config.hosted.owner_of(domain) is self.organisation

    @property
    def claims_our_domain(self) -> bool:
        claimed = (self.sender.domain, *self.authors.domains) if self.organisation.domains else ()
        return any(map(self.is_our_domain, claimed))

    @property
    def is_ours(self) -> bool:
        """Whether it has the Message-ID of a message that a user sent. Anyone can copy that."""
        ids = MESSAGE_ID.findall(self.fields.get("message-id", ""))[:1]
        return any(map(self.model.correspondents.is_own_message, ids))

    @property
    def has_known_carrier(self) -> bool:
        may_be_ours = self.claims_our_domain or not self.organisation.domains
        return self.record.has_known_carrier(may_be_ours and self.is_ours)

    @property
    def is_known(self) -> bool:
        """Whether it is from a known sender, as far as this site can prove who sent anything."""
        return self.record.has_standing and self.is_proven

    @property
    def is_stranger(self) -> bool:
        return not (self.is_from_inside or self.is_known)

    @property
    def thread_ids(self) -> list[str]:
        """The last few Message-IDs in References and In-Reply-To."""
        return self.once(_thread_ids)

    @property
    def is_proven(self) -> bool:
        can_prove = self.config.can_authenticate
        return self.sender.is_authenticated or not can_prove or self.has_known_carrier


def _thread_ids(mail: Evidence) -> list[str]:
    thread = (mail.fields.get(name, "") for name in ("references", "in-reply-to"))
    return MESSAGE_ID.findall(" ".join(thread))[-_REFERENCES_TRIED:]


class Recipient(NamedTuple):
    address: str  # empty if the protocol names none
    users: list[bytes]  # the ids of the users whom the address may stand for
    word: Word | None  # what their reports settle about this message


class Servers:
    """What the checks of one process share to reach other servers."""

    def __init__(self, config: Config) -> None:
        self.config = config

    def has_room_for(self, mail: Evidence) -> bool:
        """Whether the resolver can take more lookups.

        If not, the message is marked to be deferred, since skipping a lookup could let a forgery
        pass.
        """
        mail.was_busy |= self.resolver.is_full
        return not self.resolver.is_full

    @cached_property
    def resolver(self) -> "Resolver":
        from spamfilter.auth.resolver import Resolver  # its libraries take time and memory

        return Resolver(self.config.dns)


Ask = Callable[[Evidence], Awaitable[Iterable[Test]]]


class Check(NamedTuple):
    """Some tests, and one or more ways to find them."""

    title: str  # on the console's overview
    tests: tuple[Test, ...]
    find: Callable[[Evidence], Iterable[Test]] | None = None
    find_for: Callable[[Evidence, Recipient], Iterable[Test]] | None = None
    # For a check that waits. Called once in each process; gives None if the check is turned off.
    prepare: Callable[[Servers], Ask | None] | None = None
    asks_again: bool = False  # ask again for stamped mail; the answer depends on the content alone
