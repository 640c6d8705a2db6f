"""A client of ClamAV's daemon, with its INSTREAM command."""

import asyncio
import re
from typing import Literal, NamedTuple

from spamfilter.config import Address

CONNECTIONS = 4  # of one process, at once
# Together these stay below the 100 seconds that Postfix waits for a filter before the queue.
QUEUE_SECONDS = 20.0  # until a connection is free
SCAN_SECONDS = 45.0  # for one message; above the MaxScanTime in config/clamav/clamd.conf
PROBE_SECONDS = 5.0  # for an empty message
NAME_CHARACTERS = 100  # of a virus
_CHUNK_BYTES = 1 << 17
# clamd tells a file's type by its first bytes. A sender who began the header with "GIF89a:" would
# have the message scanned as a picture, with its attachments still encoded.
_MAIL_START = b"Received: by spamfilter\r\n"
_FOUND = re.compile(r"stream: (.+) FOUND", re.S)
# These find good mail too: heuristics, programs that may be unwanted, and the signatures for spam
# and phishing that third parties publish.
_NO_VIRUS = re.compile(
    r"^(?:Heuristics|PUA)\."
    r"|(?:^|[._])(?:spam|junk|scam|phish|jurlbl|blurl|spear|lott)[a-z0-9]*[._].*UNOFFICIAL$",
    re.I,
)
_FAULTS = (OSError, EOFError, UnicodeError, asyncio.LimitOverrunError)  # a timeout is an OSError

Outcome = Literal["clean", "virus", "suspect", "incomplete", "failed"]


class Result(NamedTuple):
    outcome: Outcome
    text: str = ""  # the name of what was found, or the fault


class Clamd:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._connections = asyncio.Semaphore(CONNECTIONS)

    async def scan(self, message: bytes) -> Result:
        try:
            async with asyncio.timeout(QUEUE_SECONDS):
                await self._connections.acquire()
        except TimeoutError:
            return Result("failed", "all connections stayed busy")
        try:
            return await self._scan(message)
        finally:
            self._connections.release()

    async def _scan(self, message: bytes) -> Result:
        result, was_connected = await self._ask(message, SCAN_SECONDS)
        if result.outcome == "failed" and was_connected:
            # clamd also hangs up on a message that is too big, and is late with one that is too
            # slow. If it can scan another, a retry of this one would only fail again, for ever.
            probe, _ = await self._ask(b"", PROBE_SECONDS)
            if probe.outcome == "clean":
                return Result("incomplete", result.text)
        return result

    async def _ask(self, message: bytes, seconds: float) -> tuple[Result, bool]:
        """Also says whether a connection was made."""
        writer = None
        try:
            async with asyncio.timeout(seconds):
                reader, writer = await self._connect()
                await _stream(writer, message)
                return _result((await reader.readuntil(b"\0"))[:-1]), True
        except _FAULTS as fault:
            text = "no answer in time" if isinstance(fault, TimeoutError) else str(fault)
            return Result("failed", text), writer is not None
        finally:
            if writer:
                writer.transport.abort()  # a close would keep unsent bytes while nobody reads

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        if self._address.path:
            return await asyncio.open_unix_connection(self._address.path)
        return await asyncio.open_connection(self._address.host, self._address.port)


async def _stream(writer: asyncio.StreamWriter, message: bytes) -> None:
    """In chunks, so that no second copy of the message is made."""
    writer.write(b"zINSTREAM\0" + _chunk(_MAIL_START))
    for start in range(0, len(message), _CHUNK_BYTES):
        writer.write(_chunk(message[start : start + _CHUNK_BYTES]))
        await writer.drain()
    writer.write(_chunk(b""))


def _chunk(data: bytes) -> bytes:
    return len(data).to_bytes(4) + data


def _result(reply: bytes) -> Result:
    text = re.sub(rb"[^ -~]", b"?", reply).decode()
    if text == "stream: OK":
        return Result("clean")
    if not (found := _FOUND.fullmatch(text)):
        return Result("failed", text[:NAME_CHARACTERS])
    name = found[1][:NAME_CHARACTERS]
    if name.startswith("Heuristics.Limits.Exceeded"):
        return Result("incomplete", name)
    return Result("suspect" if _NO_VIRUS.search(name) else "virus", name)
