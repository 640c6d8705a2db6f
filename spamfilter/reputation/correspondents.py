"""Who wrote to whom, kept as keyed hashes with no text.

Each message that a user sends gives a few *facts*, such as "this user wrote to that address". A
fact is stored only as its hash under the ledger's key, so it can be tested but not read.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from email.utils import getaddresses
from functools import lru_cache
from typing import ClassVar, Literal

from spamfilter.classifier.hash_table import HashTable
from spamfilter.classifier.reports import CHECK, SPAM, Origin, Report, fold_user
from spamfilter.mail.domains import canonical, in_unicode, registered_domain
from spamfilter.mail.extract import Extract
from spamfilter.mail.message import first_values
from spamfilter.mail.sender import split_mailbox
from spamfilter.reputation.aliases import id_of
from spamfilter.reputation.free_mail import is_free_mail
from spamfilter.reputation.look_alike_domains import LEAST_LETTERS, appearance, meant_by, name_of
from spamfilter.reputation.names import bare_name, folded_name, is_personal, is_role, name_words

MOST_RECIPIENTS = 50  # of one message; more is a mailing, not a correspondence
DISTRUST_SECONDS = 86400  # after an account was suspect
MESSAGE_ID = re.compile(r"<[^<>\s]{1,250}>")
# We assume that we see all of a user's sent mail once none has bypassed their login for this many
# days.
ONLY_LOGINS_DAYS = 30
_FACT_BYTES = 12

Sight = Literal["none", "some", "all"]


class SentMail(Origin, frozen=True):
    """What is kept of a message that the user wrote."""

    label: ClassVar[str] = "(sent)"
    inferred: ClassVar[bool] = True
    message: bytes  # its identity
    facts: tuple[bytes, ...] = ()
    network: bytes = b""  # its `network_id`, if the message shows that it is the user's own


class Correspondents:
    def __init__(self, table: HashTable, key: bytes) -> None:
        self._table = table
        self._key = key

    def learn_sent(self, sent: SentMail) -> None:
        """Records the facts of a sent message.

        Mail is ignored for a day after the account sent suspect mail, since a thief may be using
        it.
        """
        user, hour = id_of(sent.user), int(sent.time // 3600) + 1
        if sent.verdict == SPAM:
            self._table.put(b"spam sent by " + user, hour + DISTRUST_SECONDS // 3600 + 1)
        elif hour >= self._table.get(b"spam sent by " + user):
            if sent.source == CHECK:
                self._table.put(b"login " + user, hour)
            elif not all(map(self._table.get, sent.facts)):
                self._table.put(b"no login " + user, hour)
            for fact in sent.facts:
                self._table.put(fact, 1)

    def learn_rescued_bounce(self, report: Report) -> None:
        """A rescued bounce shows that the user also sends mail that does not pass through us."""
        if self.sight_of(user := id_of(report.user)) == "all":
            self._table.put(b"no login " + user, int(report.time // 3600) + 1)

    def sight_of(self, user: bytes) -> Sight:
        """Estimates how much of the user's outgoing mail we see: none, some or all."""
        login, other = (self._table.get(key + user) for key in (b"login ", b"no login "))
        if not (login or other):
            return "none"
        return "all" if not other or login > other + 24 * ONLY_LOGINS_DAYS else "some"

    def wrote_to(self, users: Iterable[bytes], address: str) -> bool:
        spellings = _spellings(address)
        return any(self._knows("wrote", user.hex(), to) for user in users for to in spellings)

    def is_answered(self, users: Iterable[bytes], address: str, message_id: str) -> bool:
        """Whether one of the users sent the message with that id to that address."""
        spellings = _spellings(address)
        return any(self._knows("sent", u.hex(), to, message_id) for u in users for to in spellings)

    def is_written_to(self, name: str) -> bool:
        """Whether any user has written to this address, or to this registered domain."""
        return any(self._knows("address" if "@" in name else "domain", n) for n in _spellings(name))

    def is_stranger(self, address: str) -> bool:
        """Whether no user has written to this address, even in a mailing."""
        return not (self.is_written_to(address) or self._knows("mailed", address))

    def is_own_message(self, message_id: str) -> bool:
        return self._knows("id", message_id)

    def is_users_name(self, words: list[str]) -> bool:
        return is_personal(words) and self._knows("name", folded_name(words))

    def is_name_of(self, users: Iterable[bytes], words: list[str]) -> bool:
        return any(self._knows("name", folded_name(words), user.hex()) for user in users)

    def is_look_alike(self, domain: str) -> bool:
        """Whether it looks like a domain that users write to, but is none of them."""
        facts = [("look", appearance(domain)), *(("label", label) for label in meant_by(domain))]
        return any(self._knows(*fact) for fact in facts) and not self.is_written_to(domain)

    def _knows(self, *fact: str) -> bool:
        return bool(self._table.get(_hashed(self._key, fact)))


def sent_mail(
    identity: bytes, sent: Extract, user: str, key: bytes, recipients: Iterable[str] = ()
) -> SentMail | None:
    """The facts of a message that the user sent. None for automatic mail.

    Without `recipients`, the addresses in To and Cc are used.
    """
    fields = first_values(sent.headers)
    if is_automatic(fields):
        return None
    named = (address for _, address in getaddresses([fields.get("to", ""), fields.get("cc", "")]))
    addresses = [fold_user(address) for address in list(recipients) or named if "@" in address]
    is_mailing = len(addresses) > MOST_RECIPIENTS
    facts = [*_facts(user, fields, [] if is_mailing else addresses)]
    facts += [("mailed", canonical(address)) for address in addresses if is_mailing]
    hashes = dict.fromkeys(_hashed(key, fact) for fact in facts)
    return SentMail(identity, tuple(hashes), user=fold_user(user))


def _facts(user: str, fields: dict[str, str], addresses: list[str]) -> Iterator[tuple[str, ...]]:
    name, own_address = split_mailbox(fields.get("from", ""))
    message_id = next(iter(MESSAGE_ID.findall(fields.get("message-id", ""))), "")
    yield "address", canonical(fold_user(own_address))
    words = bare_name(name)
    is_shared_mailbox = is_role(name_words(own_address.partition("@")[0]))
    if is_personal(words) and not is_shared_mailbox:
        yield "name", folded_name(words)
        yield "name", folded_name(words), id_of(user).hex()
    if message_id:
        yield "id", message_id
    for address in map(canonical, addresses):
        domain = registered_domain(address.rpartition("@")[2])
        yield from (("address", address), ("domain", domain), ("look", appearance(domain)))
        if len(label := name_of(domain)) >= LEAST_LETTERS and not is_free_mail(domain):
            yield "label", label
        yield "wrote", id_of(user).hex(), address
        # The answer goes to the From address, which need not be the user's name.
        for author in (user, own_address) if message_id else ():
            yield "sent", id_of(author).hex(), address, message_id


@lru_cache(maxsize=256)  # a message's recipients ask about the same few names
def _spellings(name: str) -> set[str]:
    """The name as given and with its domain in Unicode, since old stored facts may have either."""
    local, at, domain = fold_user(name).rpartition("@")
    return {local + at + domain, local + at + in_unicode(domain)}


def is_automatic(fields: Mapping[str, str]) -> bool:
    """Whether a program sent the message (RFC 3834). Auto-replies also go to spammers."""
    return (
        not fields.get("auto-submitted", "no").lower().startswith("no")
        or fields.get("precedence", "").lower() in ("auto_reply", "bulk", "junk", "list")
        or fields.get("content-type", "").lower().startswith("multipart/report")
        or not {"x-autoreply", "x-autorespond"}.isdisjoint(fields)
    )


def _hashed(key: bytes, fact: tuple[str, ...]) -> bytes:
    text = "\0".join(fact).encode(errors="replace")
    return hashlib.blake2b(text, key=key, digest_size=_FACT_BYTES).digest()
