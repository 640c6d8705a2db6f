"""One question to a recursive resolver: over UDP, and over TCP if the answer does not fit.

Each query has its own connected socket, which gives it a random port, and fails at once if nothing
listens.
"""

import asyncio
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from spamfilter.auth import limits
from spamfilter.auth.codec import Answer, Query, is_truncated

Server = tuple[str, int]


async def ask(
    servers: Sequence[Server],
    name: str,
    kind: str,
    seconds: float,
    note_answerer: Callable[[Server], None] = lambda _: None,
) -> Answer | None:
    """None if no server answers in time. A silent one is asked again, a failing one is not."""
    try:
        query = Query(name, kind)
    except ValueError:
        return Answer((), 0)
    loop = asyncio.get_running_loop()
    asked, untried = _AskedServers(loop, query), list(servers)
    deadline, pause = loop.time() + seconds, limits.RESEND_SECONDS
    try:
        while (untried or asked.sockets) and (left := deadline - loop.time()) > 0:
            if untried:
                asked.add(untried.pop(0))
            else:
                asked.send_again()
                pause *= 2
            # The next server gets its turn in time, and the earlier ones may still answer.
            for server, reply in await asked.replies(min(pause, left / 2 if untried else left)):
                if is_truncated(reply):
                    share = (deadline - loop.time()) / (2 if untried or asked.sockets else 1)
                    reply = await _over_tcp(server, query.packet, share)
                if answer := query.read(reply):
                    note_answerer(server)
                    return answer
        return None
    finally:
        for server in list(asked.sockets):
            asked.drop(server)


class _AskedServers:
    """Those that have the query over UDP, and have neither replied nor failed."""

    def __init__(self, loop: asyncio.AbstractEventLoop, query: Query) -> None:
        self._loop, self._query = loop, query
        self._replies: list[tuple[Server, bytes]] = []
        self._news: asyncio.Future[None] | None = None
        self.sockets: dict[Server, socket.socket] = {}

    def add(self, server: Server) -> None:
        family = socket.AF_INET6 if ":" in server[0] else socket.AF_INET
        try:
            if server not in self.sockets:
                udp = socket.socket(family, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
                self.sockets[server] = udp
                udp.connect(_with_scope(server) if "%" in server[0] else server)
                self._loop.add_reader(udp.fileno(), self._receive, server)
            self.sockets[server].send(self._query.packet)
        except OSError:
            self._end(server, b"")

    def send_again(self) -> None:
        for server in list(self.sockets):
            self.add(server)

    def drop(self, server: Server) -> None:
        if udp := self.sockets.pop(server, None):
            self._loop.remove_reader(udp.fileno())
            udp.close()

    async def replies(self, seconds: float) -> list[tuple[Server, bytes]]:
        """Waits up to `seconds` for a reply. An unreachable server gives an empty reply."""
        if not self._replies:
            self._news = self._loop.create_future()
            timer = self._loop.call_later(seconds, self._wake)
            await self._news
            timer.cancel()
        replies, self._replies = self._replies, []
        return replies

    def _receive(self, server: Server) -> None:
        try:
            if self._query.is_answered_by(reply := self.sockets[server].recv(4096)):
                self._end(server, reply)
        except BlockingIOError:
            pass
        except OSError:
            self._end(server, b"")

    def _end(self, server: Server, reply: bytes) -> None:
        self.drop(server)
        self._replies.append((server, reply))
        self._wake()

    def _wake(self) -> None:
        if self._news and not self._news.done():
            self._news.set_result(None)


def _with_scope(server: Server) -> tuple[Any, ...]:
    """`connect` drops the interface of a link-local address, as in fe80::1%eth0, given as text."""
    return socket.getaddrinfo(*server, flags=socket.AI_NUMERICHOST)[0][4]


async def _over_tcp(server: Server, packet: bytes, seconds: float) -> bytes:
    """Empty if the server fails."""
    with suppress(OSError, EOFError):  # a timeout is an OSError too
        async with asyncio.timeout(seconds):
            reader, writer = await asyncio.open_connection(*server)
            try:
                writer.write(len(packet).to_bytes(2) + packet)
                return await reader.readexactly(int.from_bytes(await reader.readexactly(2)))
            finally:
                writer.close()
    return b""
