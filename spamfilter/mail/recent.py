"""Caches the extracts of recent bodies, since bulk mail comes as one copy for each recipient."""

import hashlib
import time
from collections import OrderedDict

from msgspec.structs import replace

from spamfilter.mail import budgets
from spamfilter.mail.extract import Extract, kept_fields, raw_header
from spamfilter.mail.message import Message

BODIES, SECONDS = 32, 60
_LEAST_BYTES = 4096  # a smaller message is read about as fast as it is looked up


def body_key(message: Message) -> bytes:
    """A digest of all that a body's reading depends on. Empty if the reading is not to be kept."""
    header = message.header
    if (
        len(message.data) < _LEAST_BYTES
        or header.end > budgets.HEADER_BYTES
        or not message.is_well_formed
    ):
        return b""
    fields = [field for field in raw_header(message, header)[0] if field[0].startswith("content-")]
    # A weaker hash would let a sender pass one body off as another.
    digest = hashlib.sha256(ascii(fields).encode())
    digest.update(memoryview(message.data)[header.body_start :])
    return digest.digest()


class RecentBodies:
    def __init__(self) -> None:
        self._kept: OrderedDict[bytes, tuple[float, Extract, str]] = OrderedDict()

    def extract(self, key: bytes, message: Message) -> Extract | None:
        """With this message's own header."""
        if not (kept := self._kept.get(key)):
            return None
        _, read, charset = kept
        return replace(read, headers=kept_fields(raw_header(message, message.header)[0], charset))

    def keep(self, key: bytes, read: Extract, charset: str) -> None:
        # An unread file may be due to a passing fault of the helper, so do not cache that result.
        if key and not any(file.is_unread for file in read.files):
            self._kept[key] = time.monotonic() + SECONDS, read, charset
            if len(self._kept) > BODIES:
                self._kept.popitem(last=False)

    def expire(self) -> None:
        for key, (end, *_) in list(self._kept.items()):
            if end < time.monotonic():
                self._kept.pop(key, None)
