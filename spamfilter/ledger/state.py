"""The state directory: its locks and its private files."""

import fcntl
import os
import secrets
import time
from pathlib import Path
from typing import BinaryIO

from spamfilter.errors import StateProblem

DAEMON_LOCK = "daemon.lock"
WRITER_LOCK = "model.lock"
KEY_FOLDER = "dkim"


def has_state(path: Path) -> bool:
    return any((path / name).exists() for name in (DAEMON_LOCK, WRITER_LOCK, "ledger.db", "model"))


def create_state_dir(path: Path) -> None:
    try:
        path.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StateProblem(
            f"cannot create the state directory {path}: {error.strerror}; "
            "name another with --state-dir"
        ) from None


def try_lock(path: Path) -> BinaryIO | None:
    """The lock lasts until the file is closed or its process ends. None if another holds it."""
    file = open_private(path)
    while not _flock(file, fcntl.LOCK_EX):
        if is_locked(path):
            file.close()
            return None
        time.sleep(0.01)  # only another process's `is_locked` was in the way
    return file


def is_locked(path: Path) -> bool:
    with open_private(path) as file:
        return not _flock(file, fcntl.LOCK_SH)


def _flock(file: BinaryIO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def open_private(path: Path, flags: int = 0) -> BinaryIO:
    """Opens or creates a file of the state, for its directory's owner alone."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | flags, 0o600)
    if os.geteuid() == 0:
        # Otherwise a command run as root would leave files that the service cannot open.
        owner = path.parent.stat()
        os.fchown(descriptor, owner.st_uid, owner.st_gid)
    return os.fdopen(descriptor, "r+b", buffering=0)


def replace_private(path: Path, content: bytes) -> None:
    """A reader sees the old content or the new, also if several processes write."""
    draft = path.with_suffix(f".{secrets.token_hex(4)}")
    try:
        with open_private(draft) as file:
            if file.write(content) < len(content):
                raise StateProblem(f"{path} cannot be written: the disk is full")
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
