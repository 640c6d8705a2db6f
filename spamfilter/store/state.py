"""The state directory and its locks."""

import fcntl
import os
from pathlib import Path
from typing import BinaryIO

from spamfilter.errors import StateProblem

DAEMON_LOCK = "daemon.lock"
WRITER_LOCK = "model.lock"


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
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def is_locked(path: Path) -> bool:
    with open_private(path) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        return False


def open_private(path: Path) -> BinaryIO:
    """Opens or creates a file of the state, for its directory's owner alone."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    if os.geteuid() == 0:
        # Or a command run as root would leave files that the service cannot open.
        owner = path.parent.stat()
        os.fchown(descriptor, owner.st_uid, owner.st_gid)
    return os.fdopen(descriptor, "r+b", buffering=0)


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
