"""Keeps a message that kills the native HTML parser from doing so each time it is tried again.

While a process parses HTML, a hash of the message's body lies in memory that the daemon's processes
share. If the process crashes, or hangs and is killed, this note stays. Before a new process takes
the dead one's row, the supervisor moves the note to a list of suspects. When the mail server or
the mailbox offers that message again, its tags are stripped without the parser, and it is scored.
The list lasts until the daemon is restarted.
"""

import mmap
import re
import threading
from functools import cached_property
from itertools import count

from xxhash import xxh3_64_digest

from spamfilter.mail.html import Page, read_html
from spamfilter.mail.links import split_text
from spamfilter.mail.message import Message
from spamfilter.shared_memory import ROWS

_SUSPECTS = 256  # past that, the oldest is forgotten
_NO_NOTE = bytes(8)  # as long as a hash
_TAG = re.compile(r"<[^<>]*>")

_notes = mmap.mmap(-1, ROWS * len(_NO_NOTE))
_suspects = mmap.mmap(-1, _SUSPECTS * len(_NO_NOTE))
_deaths = count()
_own_row = 0
_reading = threading.Lock()  # a process has one note, so its threads take turns


def use_row(row: int) -> None:
    """Called by each process right after its fork."""
    global _own_row
    _own_row = row


def collect_note(row: int) -> None:
    """Called by the supervisor before it gives this row to a new process."""
    if (note := _notes[_slot(row)]) != _NO_NOTE:
        _suspects[_slot(next(_deaths) % _SUSPECTS)] = note
        _notes[_slot(row)] = _NO_NOTE


class GuardedHtml:
    """Reads the HTML documents of one message."""

    def __init__(self, message: Message) -> None:
        self._message = message

    @cached_property
    def _note(self) -> bytes:
        # Not of the header: each attempt at delivery may add other fields.
        return xxh3_64_digest(memoryview(self._message.data)[self._message.header.body_start :])

    def read(self, source: str, share: float) -> Page:
        if _suspects.find(self._note, 0) >= 0:
            return Page(_TAG.sub(" ", source), "", [], split_text(source)[1], [], is_unstyled=True)
        with _reading:
            _notes[_slot(_own_row)] = self._note
            try:
                return read_html(source, share)
            finally:
                _notes[_slot(_own_row)] = _NO_NOTE


def _slot(index: int) -> slice:
    return slice(index * len(_NO_NOTE), (index + 1) * len(_NO_NOTE))
