"""A client of ClamAV's daemon, with its INSTREAM command.

If a scan does not finish, either clamd or the message is at fault. A fault of clamd defers the
message. A fault of the message would recur at each retry, so the scan counts as incomplete instead.
The message is at fault if it exceeds one of clamd's limits, if clamd still answers a probe, or if
clamd has died on it twice.
"""

import asyncio
import mmap
import re
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, repeat
from typing import Literal, NamedTuple

import numpy as np
from xxhash import xxh3_128_digest

from spamfilter.classifier.hash_table import HashTable
from spamfilter.config import Address
from spamfilter.mail.decoding import Body
from spamfilter.mail.message import header_end

CONNECTIONS = 4  # of one process, at once
# Together these stay below the 100 seconds that Postfix waits for a filter before the queue.
QUEUE_SECONDS = 20.0  # until a connection is free
SCAN_SECONDS = 45.0  # for one message; above the MaxScanTime in config/clamav/clamd.conf
FILES_SECONDS = 20.0  # for its files one by one, if clamd stopped early
PROBE_SECONDS = 5.0  # for an empty message
NAME_CHARACTERS = 100  # of a virus
_REPLY_BYTES = 4096
_FILLER, _ROOM_SECONDS = b"\1" * (1 << 16), 60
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
_OUT_OF_ROOM = re.compile(r"writ|temporary|memory|create|open", re.I)  # in an error of clamd's
_HUNG_UP = "it hung up"
# How often clamd has died on each body. The daemon loads this before it forks, so workers share it.
_deaths = HashTable(np.frombuffer(mmap.mmap(-1, 1 << 16), np.uint32))

Outcome = Literal["clean", "virus", "suspect", "incomplete", "failed"]


class Result(NamedTuple):
    outcome: Outcome
    text: str = ""  # the name of what was found, or the fault

    @property
    def is_out_of_room(self) -> bool:
        return self.outcome == "failed" and bool(_OUT_OF_ROOM.search(self.text))


class Clamd:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._connections = asyncio.Semaphore(CONNECTIONS)
        # How many filler blocks clamd last stored, and until when we rely on that.
        self._room_shown = 0, 0.0

    async def scan(self, message: bytes, files: Iterable[Body] = ()) -> Result:
        """Scans a message. After a mere suspicion or an incomplete scan, also scans each file.

        clamd stops at its first finding, which could otherwise hide a real virus.
        """
        try:
            async with asyncio.timeout(QUEUE_SECONDS):
                await self._connections.acquire()
        except TimeoutError:
            return Result("failed", "all connections stayed busy")
        try:
            result = await self._scan(message)
            if result.outcome in ("suspect", "incomplete") and result.text != _HUNG_UP:
                return await self._virus_in(files) or result
            return result
        finally:
            self._connections.release()

    async def _scan(self, message: bytes) -> Result:
        key = xxh3_128_digest(memoryview(message)[header_end(message) :])  # a retry has new fields
        if (deaths := _deaths.get(key)) > 1:
            return Result("incomplete", _HUNG_UP)
        # The first crash may have had another cause. Probe first, so that a second one is proof.
        if deaths and (probe := await self._probe()).outcome == "failed":
            return probe
        if (room := await self._room_for(message)).is_out_of_room:
            return room
        result, was_connected = await self._ask(chain([_MAIL_START], Body.of(message).blocks()))
        if result.outcome != "failed" or not was_connected or result.is_out_of_room:
            return result
        if result.text == _HUNG_UP:
            _deaths.put(key, deaths + 1)
        is_guilty = deaths and result.text == _HUNG_UP
        if is_guilty or (await self._probe()).outcome == "clean":
            return Result("incomplete", result.text)
        return result

    async def _room_for(self, message: bytes) -> Result:
        """Checks that clamd has disk space for the message and its decoded files.

        If it can store the message but not the files, clamd wrongly reports "clean". So we send it
        filler of twice the message's size, once a minute or when a larger message comes.
        """
        count, (shown, until) = 2 * len(message) // len(_FILLER), self._room_shown
        if not count or (count <= shown and time.monotonic() < until):
            return Result("clean")
        result, _ = await self._ask(repeat(_FILLER, count + 1), PROBE_SECONDS)
        if result.outcome != "failed":
            self._room_shown = count, time.monotonic() + _ROOM_SECONDS
        return result

    async def _virus_in(self, files: Iterable[Body]) -> Result | None:
        """Scans the files one by one, the smallest first, so a large one cannot use up the time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(FILES_SECONDS):
                for file in sorted(files, key=lambda body: body.end - body.start):
                    result, _ = await self._ask(file.blocks())
                    if result.outcome == "virus" or result.is_out_of_room:
                        return result
        return None

    async def _probe(self) -> Result:
        return (await self._ask(iter([_MAIL_START]), PROBE_SECONDS))[0]

    async def _ask(self, blocks: Iterator[bytes], seconds: float = 0) -> tuple[Result, bool]:
        """Also says whether a connection was made."""
        connection = None
        try:
            async with asyncio.timeout(seconds or SCAN_SECONDS):
                connection = await asyncio.to_thread(self._address.connect, PROBE_SECONDS)
                with connection:
                    return await _converse(connection, blocks), True
        except (OSError, UnicodeError) as fault:
            text = "no answer in time" if isinstance(fault, TimeoutError) else str(fault)
            return Result("failed", text), connection is not None


async def _converse(connection: socket.socket, blocks: Iterator[bytes]) -> Result:
    """Uses the bare socket: asyncio's streams would lose the error that clamd sends on closing."""
    loop, reply = asyncio.get_running_loop(), b""
    connection.setblocking(False)
    with suppress(ConnectionError):
        for data in chain([b"zINSTREAM\0"], map(_chunk, filter(None, blocks)), [_chunk(b"")]):
            await loop.sock_sendall(connection, data)
    with suppress(ConnectionError):
        while b"\0" not in reply and (more := await loop.sock_recv(connection, _REPLY_BYTES)):
            reply = (reply + more)[-_REPLY_BYTES:]
    return _result(reply.partition(b"\0")[0]) if b"\0" in reply else Result("failed", _HUNG_UP)


def _chunk(data: bytes) -> bytes:
    return len(data).to_bytes(4) + data


def _result(reply: bytes) -> Result:
    text = re.sub(rb"[^ -~]", b"?", reply).decode()
    if text == "stream: OK":
        return Result("clean")
    if "size limit exceeded" in text:
        return Result("incomplete", text[:NAME_CHARACTERS])
    if not (found := _FOUND.fullmatch(text)):
        return Result("failed", text[:NAME_CHARACTERS])
    name = found[1][:NAME_CHARACTERS]
    if name.startswith("Heuristics.Limits.Exceeded"):
        return Result("incomplete", name)
    return Result("suspect" if _NO_VIRUS.search(name) else "virus", name)
