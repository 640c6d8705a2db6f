"""Opens what lies in directories that users can write to.

The daemon may be allowed to read every file. A user's symbolic link must not lead it into another's
mail, and a pipe must not block it. So a path is opened one step at a time, which leaves no moment
between a check and its use. A link is followed only if the operator made it: root or the daemon's
own user owns it, and it lies no deeper than the first wildcard of the configured pattern.
"""

import errno
import os
import re
import stat
from io import BufferedReader

WILDCARD = re.compile(r"[*?[]")


class UnsafePath(OSError):
    """A link that a user may have made, or something other than a regular file."""


class SafePaths:
    """For the absolute paths at and below those that one configured pattern matches."""

    def __init__(self, pattern: str) -> None:
        fixed = WILDCARD.split(os.path.abspath(pattern))[0]
        self._operators_steps = fixed.count("/")

    def open(self, path: str) -> BufferedReader:
        handle = self._locate(path)
        try:
            if not stat.S_ISREG(os.fstat(handle).st_mode):
                raise UnsafePath(errno.EINVAL, "Is not a regular file", path)
            # Without O_NONBLOCK, another process's lease on the file would hold us up.
            descriptor = os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK)
            return open(descriptor, "rb")
        except OSError as error:
            error.filename = path
            raise
        finally:
            os.close(handle)

    def listdir(self, path: str) -> list[str]:
        handle = self._locate(path)
        try:
            return os.listdir(f"/proc/self/fd/{handle}")
        except OSError as error:
            error.filename = path
            raise
        finally:
            os.close(handle)

    def check(self, path: str) -> None:
        os.close(self._locate(path))

    def _locate(self, path: str) -> int:
        """A descriptor that only names the file: getting it has no effect on a pipe or a device."""
        handle = os.open("/", os.O_PATH)
        try:
            for depth, name in enumerate(filter(None, path.split("/"))):
                parent, handle = handle, self._step(handle, name, depth)
                os.close(parent)
        except OSError as error:
            os.close(handle)
            error.filename = path
            raise
        return handle

    def _step(self, parent: int, name: str, depth: int) -> int:
        handle = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
        status = os.fstat(handle)
        if not stat.S_ISLNK(status.st_mode):
            return handle
        os.close(handle)
        if depth >= self._operators_steps or status.st_uid not in (0, os.geteuid()):
            raise UnsafePath(errno.ELOOP, "Leads through a symbolic link that a user could make")
        return os.open(name, os.O_PATH, dir_fd=parent)
