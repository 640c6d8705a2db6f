"""Whose mailbox an envelope recipient leads to, as far as deliveries have shown.

The filter usually sees an address before the mail server expands aliases. The stamp holds a hash of
that address, so each stamped message that turns up in a mailbox ties the address to that user.
"""

from collections.abc import Iterable

from xxhash import xxh3_64_digest

from spamfilter.model.hash_table import HashTable
from spamfilter.model.report import fold_user

ID_BYTES = 8
_SHARED = b"\xff" * ID_BYTES
_UNKNOWN = bytes(ID_BYTES)


def id_of(name: str) -> bytes:
    """Of a user's name or an address."""
    return xxh3_64_digest(fold_user(name).encode(errors="replace"))


def in_any_domain(name: str) -> str:
    """A site that names its users without a domain has "alice" for alice@ any domain."""
    return f"{name.partition('@')[0]}@*"


def recipient_ids(addresses: Iterable[str]) -> tuple[bytes, ...]:
    """The ids by which mail to these addresses is found when one of its recipients is forgotten."""
    names = (name for address in addresses if address for name in (address, in_any_domain(address)))
    return tuple(dict.fromkeys(map(id_of, names)))


class Aliases:
    def __init__(self, table: HashTable) -> None:
        self._table = table

    def learn(self, address_id: bytes, user: str) -> None:
        key, owner = b"alias\0" + address_id, id_of(user)
        is_alone = self._table.get_bytes(key, ID_BYTES) in (_UNKNOWN, owner)
        self._table.put_bytes(key, owner if is_alone else _SHARED)

    def users_behind(self, recipient: str) -> list[bytes]:
        """The ids that the recipient may have reported under, the likeliest first."""
        address = fold_user(recipient)
        # A site that names its users without a domain has "alice" for alice@example.org.
        users = [id_of(name) for name in (address, address.rpartition("@")[0]) if name]
        owner = self._table.get_bytes(b"alias\0" + users[0], ID_BYTES) if users else _UNKNOWN
        return users if owner in (_UNKNOWN, _SHARED, *users) else [*users, owner]
