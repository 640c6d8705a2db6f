"""What Dovecot's own files in a Maildir folder tell of messages that are no longer there."""

import hashlib
import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass

from spamfilter.learning.sources.safe_paths import SafePaths

_LINE_BYTES = 4096
_LOG_BYTES = 1 << 22  # Dovecot begins a new log at 1 MB
_LOGS = ("dovecot.index.log", "dovecot.index.log.2")  # in this order, a rotation hides nothing
_NEXT_UID = re.compile(rb" N(\d{1,10})\b")
_UID = re.compile(rb"\n(\d{1,10}) ")


@dataclass(frozen=True)
class Departed:
    """The keys of the messages that have left some folders."""

    logs: bytes
    deleted: Collection[str]  # flagged so, and not yet expunged

    def __contains__(self, key: object) -> bool:
        """The log has the GUID of each expunged message. That is made from the file's name."""
        guid = hashlib.sha1(os.fsencode(str(key)), usedforsecurity=False).digest()[-16:]
        return key in self.deleted or guid in self.logs


def departed(safe: SafePaths, folders: Iterable[str], deleted: Collection[str]) -> Departed | None:
    """None if Dovecot keeps its indexes elsewhere."""
    logs = []
    for path in (f"{folder}/{name}" for folder in folders for name in _LOGS):
        with suppress(OSError), safe.open(path) as file:
            logs.append(file.read(_LOG_BYTES))
    return Departed(b"".join(logs), deleted) if logs else None


def next_uid(safe: SafePaths, folder: str) -> int:
    """0 if unknown. Dovecot appends a line for a message without updating the first line."""
    with suppress(OSError), safe.open(f"{folder}/dovecot-uidlist") as file:
        declared = _NEXT_UID.findall(file.readline(_LINE_BYTES))
        file.seek(max(os.fstat(file.fileno()).st_size - _LINE_BYTES, 0))
        used = _UID.findall(file.read(_LINE_BYTES))
        return max([0, *map(int, declared), *(int(uid) + 1 for uid in used[-1:])])
    return 0
