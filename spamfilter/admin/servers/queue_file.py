"""Changes a held message in its queue file, before it is released.

Postfix has no command for this, and handing the message in again would give `always_bcc` a second
copy. So a few bytes are overwritten where they lie. `postcat` says where, no record changes its
length, and nothing else touches a file in the hold queue.
"""

import os
import re
import time
from pathlib import Path

from spamfilter.admin.servers.postfix import run_postfix

_MARK = re.compile(rb"^ *(\d+) (X-Spam-(?:Flag|Status|Score|Level):)", re.M)
_BIRTH = re.compile(rb"^ *(\d+) create_time: ", re.M)
_POINTER = re.compile(rb"p\x0f([ \d]{15})")  # a pointer to 0 leads to the next record
_RECORD_START_BYTES = 40


def prepare_release(queue_id: str) -> None:
    """Renames the fields by which mail is filed into Junk, and resets its queue lifetime.

    Otherwise Postfix would bounce long-held mail at its first delivery delay.
    """
    queue = os.fsdecode(run_postfix("postconf", "-xh", "queue_directory")).strip()
    header, envelope = (run_postfix("postcat", f"-o{part}q", queue_id) for part in "he")
    changes = [
        (at, re.escape(name), name.replace(b"Spam", b"Held")) for at, name in _MARK.findall(header)
    ]
    changes += [
        (at, rb"(?<=create_time=)\d{10}", b"%d" % time.time()) for at in _BIRTH.findall(envelope)
    ]
    for path in Path(queue, "hold").rglob(queue_id):
        with os.fdopen(os.open(path, os.O_RDWR | os.O_NOFOLLOW), "r+b", buffering=0) as file:
            for at, old, new in changes:
                _overwrite(file.fileno(), int(at), old, new)
            os.fsync(file.fileno())


def _overwrite(file: int, at: int, old: bytes, new: bytes) -> None:
    """Overwrites the start of the record at `at`, following any pointers from a milter's edit."""
    start = os.pread(file, _RECORD_START_BYTES, at)
    if pointer := _POINTER.match(start):  # postcat has followed these, so they are no loop
        _overwrite(file, int(pointer[1]) or at + pointer.end(), old, new)
    elif found := re.search(old, start):
        os.pwrite(file, new, at + found.start())
