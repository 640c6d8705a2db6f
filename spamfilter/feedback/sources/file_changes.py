"""Tells whether a folder or a file has changed, or is still being written."""

import fcntl
import os
import signal
import time
from io import BufferedReader
from typing import Self

from xxhash import xxh3_64

from spamfilter.mailboxes.folders import MailFile, split_maildir_name

SETTLE_SECONDS = 1.5  # that a file outside a Maildir must go unchanged before it is read
_IDENTITY_BYTES = 16
_SWEEP_SHARE = 0.005  # of a core, to recheck files when their directories are unchanged
# A change in the same clock tick as our look would leave the directory's time as it was.
_SETTLE_NANOSECONDS = 2_000_000_000


def change_time(directory: str) -> int:
    """-1 where there is no such directory, or no access."""
    try:
        return os.stat(directory).st_ctime_ns  # unlike mtime, it also shows a change of access
    except OSError:
        return -1


def is_settled(changed_at: int) -> bool:
    return 0 <= changed_at < time.time_ns() - _SETTLE_NANOSECONDS


class Sweep:
    """A check of every file in a folder, which costs too much to repeat in each pass.

    A new file changes its directory's time, and is seen at once. A file that is changed in place
    waits for the next sweep.
    """

    def __init__(self, folder: str) -> None:
        self._started = time.thread_time()
        self._expiry = 0.0
        self._times = {
            path: change_time(path) for path in (folder, f"{folder}/new", f"{folder}/cur")
        }

    def add(self, file: MailFile) -> None:
        if (directory := file.path.rpartition("/")[0]) not in self._times:
            self._times[directory] = change_time(directory)

    def finished(self) -> Self:
        if all(at < 0 or is_settled(at) for at in self._times.values()):
            self._expiry = time.monotonic() + (time.thread_time() - self._started) / _SWEEP_SHARE
        return self

    @property
    def still_holds(self) -> bool:
        times = self._times.items()
        return time.monotonic() < self._expiry and all(change_time(p) == at for p, at in times)


def key_and_version(file: MailFile) -> tuple[str, str]:
    """The key lasts through a rename, and the version changes with the content."""
    if file.is_delivered:
        return split_maildir_name(os.path.basename(file.path))[0], "delivered"
    if file.skipped:
        return file.path, "skipped"
    status = os.stat(file.path)
    return f"inode {status.st_ino}", f"{status.st_size}@{status.st_mtime_ns}"


def is_being_written(path: str, stream: BufferedReader) -> bool:
    age = time.time() - os.fstat(stream.fileno()).st_ctime
    if 0 <= age < SETTLE_SECONDS or os.path.exists(f"{path}.lock"):
        return True
    # Linux grants a read lease only if no process has the file open for writing.
    try:
        fcntl.fcntl(stream, fcntl.F_SETSIG, signal.SIGURG)  # harmless, unlike SIGIO
        fcntl.fcntl(stream, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(stream, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)  # only the file's owner may ask
    return False


def split_identities(identities: bytes) -> list[bytes]:
    starts = range(0, len(identities), _IDENTITY_BYTES)
    return [identities[start : start + _IDENTITY_BYTES] for start in starts]


def start_digest(stream: BufferedReader, size: int) -> bytes:
    """Of the file's first `size` bytes."""
    digest = xxh3_64()
    for start in range(0, size, 1 << 20):
        digest.update(os.pread(stream.fileno(), min(1 << 20, size - start), start))
    return digest.digest()
