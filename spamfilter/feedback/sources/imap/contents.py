"""The flags of all messages in one IMAP folder, kept current with as little traffic as it takes.

With CONDSTORE (RFC 7162) the server says which messages came or changed, but not which left. If
some did, the UID at the end of each page shows in which pages, and only those are listed again.
All of this goes by sequence numbers, which stay put while only FETCH and SEARCH are sent.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from spamfilter.feedback.meaning import FLAGS
from spamfilter.ledger.database import batches

PAGE = 500  # messages in one command; Exchange takes lines of up to 10 KB
_SEARCH_PAGE = 50_000  # imaplib refuses a line of over 1 MB
_LABELS = b"X-GM-LABELS"


class Contents:
    def __init__(self, validity: int, is_shown: Callable[[set[str]], bool] | None) -> None:
        """`is_shown` judges a message by its Gmail labels."""
        self.validity = validity
        self.flags: dict[str, frozenset[str]] = {}  # by key; deleted messages are left out
        self._is_shown = is_shown
        self._uids: set[int] = set()
        self._modseq = 0
        self._changed: set[str] = set()

    def update(self, client: Any, selected: dict[bytes, Any]) -> set[str]:
        """From the folder that has just been selected. Returns the keys that changed."""
        count, self._changed = selected[b"EXISTS"], set()
        client.use_uid = False
        try:
            if self._modseq and selected.get(b"HIGHESTMODSEQ"):
                for start in range(1, count + 1, _SEARCH_PAGE):
                    span = f"{start}:{min(start + _SEARCH_PAGE - 1, count)}"
                    self._list(client, client.search([span, "MODSEQ", self._modseq + 1]))
                if len(self._uids) != count:
                    self._find_expunged(client, count)
            else:
                self._drop(self._uids - self._list(client, range(1, count + 1)))
        finally:
            client.use_uid = True
        self._modseq = selected.get(b"HIGHESTMODSEQ", 0)
        return self._changed

    def _list(self, client: Any, numbers: Iterable[int]) -> set[int]:
        """Returns their UIDs."""
        items, uids = ["UID", "FLAGS", *[_LABELS] * bool(self._is_shown)], set()
        for page in batches(numbers, PAGE):
            for response in client.fetch(page, items).values():
                if b"UID" in response:  # without a UID, it is an unsolicited flag update
                    uids.add(response[b"UID"])
                    self._set(response[b"UID"], self._flags_of(response))
        self._uids |= uids
        return uids

    def _find_expunged(self, client: Any, count: int) -> None:
        known = sorted(self._uids)
        ends: dict[int, int] = {}
        for page in batches(sorted({*range(PAGE, count, PAGE), count} - {0}), PAGE):
            ends |= {n: f[b"UID"] for n, f in client.fetch(page, ["UID"]).items() if b"UID" in f}
        number = index = 0
        for end, uid in sorted(ends.items()):
            expected = known[index : bisect_right(known, uid)]
            if len(expected) != end - number:
                self._drop(set(expected) - self._list(client, range(number + 1, end + 1)))
            number, index = end, index + len(expected)
        self._drop(set(known[index:]) - self._list(client, range(number + 1, count + 1)))

    def _flags_of(self, response: dict[bytes, Any]) -> frozenset[str] | None:
        names = frozenset(_text(flag).lower() for flag in response.get(b"FLAGS", ()))
        labels = set(map(_text, response.get(_LABELS) or ()))
        if "\\deleted" in names or (self._is_shown and not self._is_shown(labels)):
            return None
        return _shared(names & FLAGS)

    def _drop(self, uids: set[int]) -> None:
        self._uids -= uids
        for uid in uids:
            self._set(uid, None)

    def _set(self, uid: int, flags: frozenset[str] | None) -> None:
        key = f"{self.validity}.{uid}"
        if self.flags.get(key) != flags:
            self._changed.add(key)
            if flags is None:
                del self.flags[key]
            else:
                self.flags[key] = flags


def uid_of(key: str) -> int:
    return int(key.partition(".")[2])


@cache
def _shared(flags: frozenset[str]) -> frozenset[str]:
    """One object for all messages with these flags."""
    return flags


def _text(atom: bytes | int) -> str:
    """The library gives a name of digits as a number."""
    return atom.decode(errors="replace") if isinstance(atom, bytes) else str(atom)
