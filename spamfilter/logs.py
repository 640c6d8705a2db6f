"""One line an event on standard error: JSON, unless that is a terminal."""

import os
import sys
import traceback
from contextlib import suppress

import structlog

log: structlog.typing.FilteringBoundLogger = structlog.get_logger()


class _StandardError:
    def msg(self, line: str) -> None:
        # One write, so that processes do not mix their lines. A full disk must not stop mail.
        with suppress(OSError):
            os.write(2, line.encode(errors="backslashreplace") + b"\n")

    debug = info = warning = error = msg


def configure_logs() -> None:
    renderer: structlog.typing.Processor = structlog.processors.JSONRenderer()
    if sys.stderr.isatty():
        renderer = structlog.dev.ConsoleRenderer(repr_native_str=True)
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            renderer,
        ],
        logger_factory=_StandardError,
        cache_logger_on_first_use=True,
    )


def where(error: BaseException) -> str:
    """The kind and place of an unexpected fault. Its text is left out: it may quote a message."""
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    places = (f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in reversed(frames))
    return f"{type(error).__name__} at {' < '.join(places)}"
