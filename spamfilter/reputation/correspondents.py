"""Who wrote to whom, kept as keyed hashes with no text.

Each message that a user sends gives a few *facts*, such as "this user wrote to that address". A
fact is stored only as its hash under the ledger's key, so it can be tested but not read.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator
from email.utils import getaddresses
from typing import ClassVar

from spamfilter.classifier.hash_table import HashTable
from spamfilter.classifier.reports import SPAM, Origin, Report, fold_user
from spamfilter.classifier.words import WORDS, plain
from spamfilter.mail.domains import registered_domain
from spamfilter.mail.extract import Extract
from spamfilter.mail.message import first_values
from spamfilter.mail.sender import split_mailbox
from spamfilter.reputation.aliases import id_of
from spamfilter.reputation.look_alike_domains import appearance

MOST_RECIPIENTS = 50  # of one message; more is a mailing, not a correspondence
DISTRUST_SECONDS = 86400  # after a login has sent spam
MESSAGE_ID = re.compile(r"<[^<>\s]{1,250}>")
_FAMILIAR = 3  # kept messages from an address or a list; one stated label counts as many
_FACT_BYTES = 12


class SentMail(Origin, frozen=True):
    """What is kept of a message that the user wrote."""

    label: ClassVar[str] = "(sent)"
    inferred: ClassVar[bool] = True
    message: bytes  # its identity
    facts: tuple[bytes, ...] = ()


class Correspondents:
    def __init__(self, table: HashTable, key: bytes) -> None:
        self._table = table
        self._key = key

    def learn_sent(self, sent: SentMail) -> None:
        """A user whose mail was just taken for spam may have been robbed of their password."""
        distrust, hour = b"spam sent by " + id_of(sent.user), int(sent.time // 3600)
        if sent.verdict == SPAM:
            self._table.put(distrust, hour + DISTRUST_SECONDS // 3600 + 1)
        elif hour >= self._table.get(distrust):
            for fact in sent.facts:
                self._table.put(fact, 1)

    def learn_good(self, report: Report, address: str) -> None:
        """Notes mail that a user wanted, from this address and from its mailing list."""
        list_id = first_values(report.extract.headers).get("list-id", "")
        keys = [b"from " + address.encode()] if address else []
        for key in keys + ([_reading_key(id_of(report.user), list_id)] if list_id else []):
            self._table.put(key, self._table.get(key) + (1 if report.inferred else _FAMILIAR))

    def wrote_to(self, users: Iterable[bytes], address: str) -> bool:
        return any(self._knows("wrote", user.hex(), fold_user(address)) for user in users)

    def is_answered(self, users: Iterable[bytes], address: str, message_id: str) -> bool:
        """Whether one of the users sent the message with that id to that address."""
        return any(self._knows("sent", u.hex(), fold_user(address), message_id) for u in users)

    def is_correspondent(self, address: str) -> bool:
        """Whether any user has written to the address, or from it."""
        return self._knows("address", fold_user(address))

    def is_familiar(self, address: str) -> bool:
        times_kept = self._table.get(b"from " + address.encode())
        return times_kept >= _FAMILIAR or self.is_correspondent(address)

    def reads_list(self, users: Iterable[bytes], list_id: str) -> bool:
        counts = (self._table.get(_reading_key(user, list_id)) for user in users)
        return bool(list_id) and any(count >= _FAMILIAR for count in counts)

    def is_own_message(self, message_id: str) -> bool:
        return self._knows("id", message_id)

    def is_users_name(self, name: str) -> bool:
        return self._knows("name", folded_name(name))

    def is_look_alike(self, domain: str) -> bool:
        """Whether it looks like a domain that users write to, but is none of them."""
        return self._knows("look", appearance(domain)) and not self._knows("domain", domain)

    def _knows(self, *fact: str) -> bool:
        return bool(self._table.get(_hashed(self._key, fact)))


def sent_mail(
    identity: bytes, sent: Extract, user: str, key: bytes, recipients: Iterable[str] = ()
) -> SentMail | None:
    """None if a program wrote it for the user. Without `recipients`, they are its To and Cc."""
    fields = first_values(sent.headers)
    if _is_automatic(fields):
        return None
    named = (address for _, address in getaddresses([fields.get("to", ""), fields.get("cc", "")]))
    addresses = [fold_user(address) for address in list(recipients) or named if "@" in address]
    facts = _facts(user, fields, addresses if len(addresses) <= MOST_RECIPIENTS else [])
    hashes = dict.fromkeys(_hashed(key, fact) for fact in facts)
    return SentMail(identity, tuple(hashes), user=fold_user(user))


def folded_name(name: str) -> str:
    """The same for "Doe, Jane" and "JANE DOE", also with look-alike letters."""
    return b" ".join(sorted(plain(name).translate(WORDS).split())).decode()


def _facts(user: str, fields: dict[str, str], addresses: list[str]) -> Iterator[tuple[str, ...]]:
    name, own_address = split_mailbox(fields.get("from", ""))
    message_id = next(iter(MESSAGE_ID.findall(fields.get("message-id", ""))), "")
    yield "address", fold_user(own_address)
    if " " in (name := folded_name(name)):  # one word, such as "Support", is nobody's own
        yield "name", name
    if message_id:
        yield "id", message_id
    for address in addresses:
        domain = registered_domain(address.rpartition("@")[2])
        yield from (("address", address), ("domain", domain), ("look", appearance(domain)))
        yield "wrote", id_of(user).hex(), address
        # The answer goes to the From address, which need not be the user's name.
        for author in (user, own_address) if message_id else ():
            yield "sent", id_of(author).hex(), address, message_id


def _is_automatic(fields: dict[str, str]) -> bool:
    """An out-of-office answer or a receipt goes to spammers too (RFC 3834)."""
    return (
        not fields.get("auto-submitted", "no").lower().startswith("no")
        or fields.get("precedence", "").lower() in ("auto_reply", "bulk", "junk", "list")
        or fields.get("content-type", "").lower().startswith("multipart/report")
        or not {"x-autoreply", "x-autorespond"}.isdisjoint(fields)
    )


def _reading_key(user: bytes, list_id: str) -> bytes:
    return b"%b reads %b" % (user, split_mailbox(list_id)[1].encode() or list_id.encode())


def _hashed(key: bytes, fact: tuple[str, ...]) -> bytes:
    text = "\0".join(fact).encode(errors="replace")
    return hashlib.blake2b(text, key=key, digest_size=_FACT_BYTES).digest()
