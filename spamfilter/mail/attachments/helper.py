"""Has documents read by a helper process, so that their parsers cannot harm the caller.

A process starts its helper when it meets its first document, and keeps it while more come, since
a start costs more than most documents do. The two talk over a socket pair. A request is a `Request`
as a line of JSON, and then the file in blocks, each behind a line with its size. The reply is a
line of JSON for each piece that was read, and a last one with the CPU time that is left.

The helper parses each file in a fork of itself, which the kernel kills if it runs out of CPU time.
So a hostile file costs no new start. We kill a helper that is silent past the deadline, and the
next message starts a new one. Either way, the pieces that came before still count.

The helper runs as the same user. It contains crashes and hangs, but is not a sandbox.
"""

import atexit
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from spamfilter.mail.attachments.marks import Mark

IDLE_SECONDS = 300  # without a document, until the daemon ends a helper
_PROGRAM = "spamfilter.mail.attachments.helper_main"
_INHERITED = ("LD_LIBRARY_PATH", "PYTHONHOME")  # Python may need them to start
_LINE_BYTES = 1 << 20  # of a reply; more than the text or the links of a page can fill


class Request(msgspec.Struct):
    name: str
    ways: list[str]  # the formats to open the file as
    reads_qr_codes: bool = False


class Piece(msgspec.Struct):
    text: str = ""
    html: str = ""
    links: list[str] = []
    names: list[str] = []  # of the files inside
    kinds: list[str] = []  # see `File.inner_kinds`
    qr_codes: list[str] = []
    marks: list[Mark] = []
    seconds_left: float | None = None  # only in the last piece
    has_failed: bool = False


class Reply(NamedTuple):
    pieces: list[Piece]
    seconds_left: float
    is_complete: bool
    is_late: bool = False  # the deadline passed, which says nothing of the file


class _Helper:
    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        # Our own environment may hold the ledger's password.
        environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        environment["PYTHONPATH"] = os.pathsep.join(sys.path)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-S", "-m", _PROGRAM],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,
                env=environment,
            )
        self._replies = self._socket.makefile("rb")
        self._deadline = 0.0
        self.last_used = time.monotonic()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send(
        self, request: Request, blocks: Iterable[bytes], seconds: float, deadline: float
    ) -> None:
        self._deadline, self.last_used = deadline, time.monotonic()
        self._timed_socket().sendall(msgspec.json.encode((seconds, request)) + b"\n")
        for block in filter(None, blocks):
            self._timed_socket().sendall(b"%d\n%b" % (len(block), block))
        self._timed_socket().sendall(b"0\n")

    def receive(self) -> Piece:
        self._timed_socket()
        return msgspec.json.decode(self._replies.readline(_LINE_BYTES), type=Piece)

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._replies.close()
        self._socket.close()

    def _timed_socket(self) -> socket.socket:
        if (seconds := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self._socket.settimeout(seconds)
        return self._socket


_helper: _Helper | None = None
_turn = threading.Lock()


def read_document(
    request: Request, blocks: Iterable[bytes], seconds: float, deadline: float
) -> Reply:
    """Waits for the helper, which may use this much CPU time. Raises nothing, whatever it does."""
    global _helper
    pieces: list[Piece] = []
    if (wait := deadline - time.monotonic()) <= 0 or not _turn.acquire(timeout=wait):
        return Reply(pieces, 0.0, False, is_late=True)
    try:
        if _helper and not _helper.is_alive:
            _stop()
        _helper = _helper or _Helper()
        _helper.send(request, blocks, seconds, deadline)
        while (piece := _helper.receive()).seconds_left is None:
            pieces.append(piece)
        return Reply(pieces, piece.seconds_left, not piece.has_failed)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        _stop()
        return Reply(pieces, 0.0, False, isinstance(error, TimeoutError))
    finally:
        _turn.release()


def stop_if_idle() -> None:
    if _turn.acquire(blocking=False):
        try:
            if _helper and time.monotonic() - _helper.last_used > IDLE_SECONDS:
                _stop()
        finally:
            _turn.release()


@atexit.register
def _stop() -> None:
    global _helper
    if _helper:
        _helper.stop()
        _helper = None
