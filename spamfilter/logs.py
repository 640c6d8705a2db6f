"""One line an event on standard error: JSON, unless that is a terminal."""

import json
import os
import traceback
from contextlib import suppress
from datetime import UTC, datetime

from spamfilter.errors import Problem

_encode = json.JSONEncoder(default=repr).encode  # its output is ASCII, so safe on a terminal too


class _Log:
    def _write(self, level: str, event: str, fields: dict[str, object]) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if os.isatty(2):
            pairs = (f"{name}={_encode(value)}" for name, value in fields.items())
            line = " ".join((now, f"{level:7}", event, *pairs))
        else:
            line = _encode({**fields, "event": event, "level": level, "timestamp": now})
        # One write, so that processes do not mix their lines. A full disk must not stop mail.
        with suppress(OSError):
            os.write(2, f"{line}\n".encode())

    def info(self, event: str, **fields: object) -> None:
        self._write("info", event, fields)

    def warning(self, event: str, **fields: object) -> None:
        self._write("warning", event, fields)

    def error(self, event: str, **fields: object) -> None:
        self._write("error", event, fields)


log = _Log()


class RetriedFault:
    """Logs the fault of a loop that tries again, once for as long as it lasts."""

    def __init__(self, event: str, **fields: object) -> None:
        self._event, self._fields = event, fields
        self.text = ""

    def note(self, error: Exception) -> None:
        text = str(error) if isinstance(error, Problem | OSError) else where(error)
        if text != self.text:
            log.error(self._event, **self._fields, fault=text)
        self.text = text

    def clear(self) -> None:
        self.text = ""


def where(error: BaseException) -> str:
    """The kind and place of an unexpected fault. Its text is left out: it may quote a message."""
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    places = (f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in reversed(frames))
    return f"{type(error).__name__} at {' < '.join(places)}"
