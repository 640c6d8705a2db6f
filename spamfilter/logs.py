"""One line an event on standard error: JSON, unless that is a terminal."""

import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, NoReturn, cast

from spamfilter.errors import Problem

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger


class _StandardError:
    def msg(self, line: str) -> None:
        # One write, so that processes do not mix their lines. A full disk must not stop mail.
        with suppress(OSError):
            os.write(2, f"{line}\n".encode(errors="backslashreplace"))

    debug = info = warning = error = critical = msg


@cache
def _logger() -> Any:
    import structlog

    # One encoder for all events: `json.dumps` would make a new one for each call.
    encode = json.JSONEncoder(default=repr, check_circular=False).encode
    as_json = structlog.processors.JSONRenderer(lambda event, **_: encode(event))
    # repr escapes the control characters that a sender may have put into a value.
    for_people = structlog.dev.ConsoleRenderer(colors=False, repr_native_str=True, sort_keys=False)
    return structlog.wrap_logger(
        _StandardError(),
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            lambda *entry: (for_people if os.isatty(2) else as_json)(*entry),
        ],
    ).bind()


class _LoadedOnUse:
    """structlog imports rich, which would slow the start of commands that log nothing."""

    def __getattr__(self, name: str) -> Any:
        return getattr(_logger(), name)


log = cast("FilteringBoundLogger", _LoadedOnUse())


def load_logger() -> None:
    """Before the daemon forks: its processes share one copy, and need open no file to log."""
    import logging

    _logger()

    class Handler(logging.Handler):
        """What libraries log, asyncio above all, would otherwise be a raw traceback."""

        def emit(self, record: logging.LogRecord) -> None:
            error = record.exc_info and record.exc_info[1]
            place = where(error) if error else f"{record.filename}:{record.lineno}"
            log.error("library fault", library=record.name, fault=place)

    logging.lastResort = Handler(logging.WARNING)
    logging.captureWarnings(True)
    threading.excepthook = sys.unraisablehook = _log_uncaught


def _log_uncaught(details: Any) -> None:
    log.error("uncaught fault", fault=where(details.exc_value or details.exc_type()))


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


def repeat(event: str, seconds: float, step: Callable[[], object]) -> NoReturn:
    """For a thread's chore, which no fault may end. Each fault is logged once, as this event."""
    fault = RetriedFault(event)
    while True:
        try:
            step()
            fault.clear()
        except Exception as error:
            fault.note(error)
        time.sleep(seconds)


def where(error: BaseException) -> str:
    """The kind and place of an unexpected fault. Its text is left out: it may quote a message."""
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    places = (f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in reversed(frames))
    return f"{type(error).__name__} at {' < '.join(places)}"
