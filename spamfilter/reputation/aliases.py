"""Whose mailbox an envelope recipient leads to, as far as deliveries have shown.

The filter usually sees an address before the mail server expands aliases. The stamp holds a hash of
that address, so each stamped message that turns up in a mailbox ties the address to that user.

A catch-all gets mail at addresses that were never seen before. A *stray* address is one that is not
named after the mailbox that it led to. If most of a domain's stray addresses have led to one user,
a new address is taken for that user's too, unless a mailbox of its name exists.
"""

from collections.abc import Iterable
from typing import ClassVar

from xxhash import xxh3_64_digest

from spamfilter.classifier.hash_table import HashTable
from spamfilter.classifier.reports import Origin, fold_user

ID_BYTES = 8
_SHARED = b"\xff" * ID_BYTES
_UNKNOWN = bytes(ID_BYTES)
_CATCH_ALL_SHARE = 2 / 3  # of a domain's stray addresses


def id_of(name: str) -> bytes:
    """The hash under which a user's name or an address is stored."""
    return xxh3_64_digest(fold_user(name).encode(errors="replace"))


def mailbox_id(name: str) -> bytes:
    """An id that is stored like an address's, to record that this local part has a mailbox."""
    return id_of(f"mailbox {name.partition('@')[0]}")


def stray_domain(address: str, user: str) -> bytes:
    """The id of the address's domain. Empty if the address is named after the user."""
    local, at, domain = fold_user(address).rpartition("@")
    return id_of(at + domain) if at and local != user.partition("@")[0] else b""


def in_any_domain(name: str) -> str:
    """A site that names its users without a domain has "alice" for alice@ any domain."""
    return f"{name.partition('@')[0]}@*"


def recipient_ids(addresses: Iterable[str]) -> tuple[bytes, ...]:
    """The ids by which mail to these addresses is found when one of its recipients is forgotten."""
    names = (name for address in addresses if address for name in (address, in_any_domain(address)))
    return tuple(dict.fromkeys(map(id_of, names)))


class Alias(Origin, frozen=True):
    """Mail for an address has reached the user."""

    label: ClassVar[str] = "(alias)"
    inferred: ClassVar[bool] = False
    message: bytes  # the id of the address, where other entries have a message's identity
    stray_in: bytes = b""  # the id of its domain, if the address is a stray one


class Aliases:
    def __init__(self, table: HashTable) -> None:
        self._table = table

    def learn(self, alias: Alias) -> None:
        before, owner = self._owner(alias.message), id_of(alias.user)
        is_alone = before in (_UNKNOWN, owner)
        self._table.put_bytes(b"alias\0" + alias.message, owner if is_alone else _SHARED)
        if stray_in := alias.stray_in:
            for counted in (stray_in, stray_in + owner):
                self._table.put(b"strays\0" + counted, self._strays(counted) + 1)
            if self._strays(stray_in + owner) > self._strays(stray_in + self._owner(stray_in)):
                self._table.put_bytes(b"alias\0" + stray_in, owner)

    def users_behind(self, recipient: str) -> list[bytes]:
        """The ids that the recipient may have reported under, the likeliest first."""
        address = fold_user(recipient)
        # A site that names its users without a domain has "alice" for alice@example.org.
        users = [id_of(name) for name in (address, address.rpartition("@")[0]) if name]
        if (owner := self._owner(users[0]) if users else _SHARED) == _UNKNOWN:
            owner = self._catch_all(address)
        return users if owner in (_UNKNOWN, _SHARED, *users) else [*users, owner]

    def _catch_all(self, address: str) -> bytes:
        domain = id_of("@" + address.rpartition("@")[2])
        if not (strays := self._strays(domain)) or self._owner(mailbox_id(address)) != _UNKNOWN:
            return _UNKNOWN
        owner = self._owner(domain)
        return owner if self._strays(domain + owner) > _CATCH_ALL_SHARE * strays else _UNKNOWN

    def _owner(self, id: bytes) -> bytes:
        """The user that an address leads to. For a domain, the user with most stray addresses."""
        return self._table.get_bytes(b"alias\0" + id, ID_BYTES)

    def _strays(self, key: bytes) -> int:
        return self._table.get(b"strays\0" + key)
