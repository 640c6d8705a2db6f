"""Which users were forgotten and when, and what that means for a stored message.

The ledger keeps a hash of each name and address of a forgotten user, with the time. Whatever dates
from before that time is erased if it is the user's own, and otherwise loses their address. The same
rules then hold for what turns up later: a restored backup, or an entry that was on its way.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import Any, Self, TypeVar

import msgspec
from msgspec.structs import replace

from spamfilter.classifier.reports import EVERYONE, Report, Sample
from spamfilter.learning.model import Entry
from spamfilter.ledger.database import Database
from spamfilter.ledger.mentions import mentions
from spamfilter.mail.message import first_values
from spamfilter.mail.sender import addresses_in, split_mailbox
from spamfilter.reputation.aliases import id_of, recipient_ids

S = TypeVar("S", bound=msgspec.Struct)

ERASED = "erased@invalid"  # stands where a forgotten address stood
_JSON_ESCAPE = re.compile(r"\\(?:u....|.)")
_NAME_OF_ERASED = re.compile(rf'(?:"[^"]*"|(?<![^,])[^,<>"]*)\s*<{ERASED}>')
_ADDRESSEE_FIELDS = ("to", "cc")
_ENVELOPE_RECIPIENT = re.compile(r"\bfor <?([^\s<>;]+@[^\s<>;]+)")  # in a Received field


class Forgotten:
    def __init__(self, times: dict[bytes, float], names: Collection[str] = ()) -> None:
        """When each name was forgotten, keyed by `id_of` the name.

        If all of the `names` are at hand too, most records can be passed over unread.
        """
        self._times = times
        is_complete = names and set(map(id_of, names)) >= times.keys()
        self._clues = set(map(_clue, names)) if is_complete else {b""}
        self.latest = max(times.values(), default=0.0)
        self._time_of = lru_cache(1 << 16)(lambda name: times.get(id_of(name), -1.0))

    @classmethod
    def load(cls, database: Database) -> Self:
        return cls({bytes(id): time for id, time in database.run("SELECT id, time FROM forgotten")})

    def store(self, database: Database) -> None:
        """To be called inside a transaction."""
        database.run_many(
            "INSERT INTO forgotten VALUES (?, ?) ON CONFLICT (id)"
            " DO UPDATE SET time = excluded.time WHERE excluded.time > forgotten.time",
            list(self._times.items()),
        )

    def is_user(self, name: str, time: float) -> bool:
        """Whether this login or address was forgotten at or after `time`."""
        return time <= self._time_of(name)

    def may_be_in(self, encoded: bytes) -> bool:
        """False only if a record, in JSON or MessagePack, names no forgotten user."""
        return any(map(encoded.lower().__contains__, self._clues))

    def is_recipient(self, address: str, time: float) -> bool:
        """Like `is_user`, but also matches a forgotten user name that equals the local part."""
        return self.has_any(recipient_ids([address]), time)

    def remainder(self, entry: Entry) -> Entry | None:
        """What may be kept of an entry. None if the message is a forgotten user's own."""
        time = entry.scanned or (isinstance(entry, Report) and entry.as_of) or entry.time
        if time > self.latest:
            return entry
        if not isinstance(entry, Report | Sample):
            return None if self.is_user(entry.user, time) else entry
        if self._is_users_own(entry, time):
            return None
        extract = self.redacted(entry.extract, time)
        if extract is entry.extract:
            return entry
        headers = [
            (name, _NAME_OF_ERASED.sub(ERASED, value) if name in _ADDRESSEE_FIELDS else value)
            for name, value in extract.headers
        ]
        return replace(entry, extract=replace(extract, headers=headers))

    def redacted(self, record: S, time: float) -> S:
        """Without forgotten addresses, in whichever field. The same object if it has none."""
        # One search of all fields together is much faster, and most records have nothing to find.
        encoded = msgspec.json.encode(record)
        text = _JSON_ESCAPE.sub(" ", encoded.decode()) if self.may_be_in(encoded) else ""
        if not any(self._places(text, time)):
            return record

        def walk(value: Any) -> Any:
            if isinstance(value, str):
                for start, end in reversed(list(self._places(value, time))):
                    value = value[:start] + ERASED + value[end:]
            elif isinstance(value, dict):
                return {key: walk(item) for key, item in value.items()}
            elif isinstance(value, list | tuple):
                return list(map(walk, value))
            return value

        fields = msgspec.to_builtins(record, builtin_types=[bytes])
        return msgspec.convert(walk(fields), type(record))

    def _is_users_own(self, entry: Report | Sample, time: float) -> bool:
        """Their report, mail that they wrote, or the site's report on mail that they received."""
        headers = entry.extract.headers
        author = split_mailbox(first_values(headers).get("from", ""))[1]
        if self.is_user(entry.user, time) or self.is_user(author, time):
            return True
        if entry.user != EVERYONE:
            return False
        if self.has_any(entry.recipients, time):
            return True
        named = addresses_in(" ".join(v for name, v in headers if name in _ADDRESSEE_FIELDS))
        if named and all(self.is_user(address, time) for address in named):
            return True
        # Old reports store no recipients, so the header must show who received the message. If To
        # or Cc also names other people, it counts only for mail that was scanned here, since
        # `train` may be given anyone's mail.
        was_scanned_here = entry.inferred or bool(entry.verdict)
        for name, value in headers:
            if name == "received":
                addresses = _ENVELOPE_RECIPIENT.findall(value)
            elif name in _ADDRESSEE_FIELDS and was_scanned_here:
                addresses = addresses_in(value)
            else:
                continue
            if any(self.is_recipient(address, time) for address in addresses):
                return True
        return False

    def has_any(self, ids: Iterable[bytes], time: float) -> bool:
        return any(time <= self._times.get(id, -1.0) for id in ids)

    def _places(self, text: str, time: float) -> Iterator[tuple[int, int]]:
        """The spans of forgotten addresses in the text, in order and without overlap."""
        reached = 0
        for start, end in sorted(m[:2] for m in mentions(text) if self.is_user(m[2], time)):
            if start >= reached:
                yield start, (reached := end)


def _clue(name: str) -> bytes:
    """The longest piece of a name that is the same however a link or a bounce address writes it."""
    pieces: list[str] = re.findall("[a-z0-9]*", name.rsplit("@", 1)[0].lower())
    return max(pieces, key=len).encode()
