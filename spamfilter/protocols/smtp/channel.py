"""A client connection that sends bytes and awaits replies, each step under a time limit."""

import asyncio
import ssl
from collections import deque
from collections.abc import Iterable
from typing import Self, cast

from spamfilter.config import Address
from spamfilter.protocols.smtp.codec import ProtocolError, Reply, ReplyParser
from spamfilter.protocols.smtp.hop import HopFailure

_UNREAD_REPLIES = 100_000


class Channel(asyncio.Protocol):
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._loop = asyncio.get_running_loop()
        self._parser = ReplyParser()
        self._replies: deque[Reply] = deque()
        self._news: asyncio.Future[None] | None = None
        self._failure: HopFailure | None = None
        self._is_congested = False
        self._transport: asyncio.Transport

    @classmethod
    async def open(cls, address: Address, seconds: float) -> Self:
        loop = asyncio.get_running_loop()
        channel = cls(seconds)
        try:
            async with asyncio.timeout(seconds):
                if address.path:
                    await loop.create_unix_connection(lambda: channel, address.path)
                else:
                    await loop.create_connection(lambda: channel, address.host, address.port)
        except OSError as error:
            cause = error.strerror or "no answer"
            raise HopFailure("connect", f"cannot connect to {address}: {cause}") from None
        return channel

    @property
    def is_idle(self) -> bool:
        """Open, and with no stray reply that the next command would take for its own."""
        return not self._failure and not self._replies

    def send(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    async def ask(self, *commands: str) -> Reply:
        """Sends the commands in one write. Returns the first reply, and `reply` gives the rest."""
        if self._replies:
            raise self.fail("protocol", "the next hop spoke out of turn")
        self.send("\r\n".join(commands).encode(errors="surrogateescape") + b"\r\n")
        return await self.reply()

    async def stream(self, blocks: Iterable[bytes]) -> None:
        """Sends no faster than the next hop reads, so that unsent blocks take no memory.

        A next hop that replies before the end has given up on the message.
        """
        for block in blocks:
            while self._is_congested and self.is_idle:
                await self._wait()
            if not self.is_idle:
                self.fail("protocol", "the next hop spoke out of turn")
                if self._replies and self._replies[0].is_ok:
                    self._replies.clear()  # it cannot have accepted what was not sent
                return
            self.send(block)

    async def reply(self, seconds: float | None = None) -> Reply:
        while self.is_idle:
            await self._wait(seconds)
        if self._replies:
            return self._replies.popleft()
        assert self._failure
        raise self._failure

    async def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        try:
            secured = await self._loop.start_tls(
                self._transport,
                self,
                context,
                server_hostname=host,
                ssl_handshake_timeout=self._seconds,
            )
        except OSError as error:
            raise self.fail("tls", f"TLS with the next hop failed: {error}") from None
        self._transport = cast(asyncio.Transport, secured)
        # Nothing that came in the clear may pass for a reply under TLS.
        self._parser = ReplyParser()
        self._replies.clear()

    def fail(self, reason: str, detail: str) -> HopFailure:
        """Drops the connection, unsent bytes and all."""
        self._failure = self._failure or HopFailure(reason, detail)
        self._transport.abort()
        self._wake()
        return self._failure

    def close(self) -> None:
        self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._replies += self._parser.feed(data)
            if len(self._replies) > _UNREAD_REPLIES:
                raise ProtocolError("too many replies")
        except ProtocolError as error:
            self.fail("protocol", f"the next hop does not speak SMTP: {error}")
        if self._replies:
            self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        self._failure = self._failure or HopFailure("disconnect", "the next hop hung up")
        self._wake()

    def pause_writing(self) -> None:
        self._is_congested = True

    def resume_writing(self) -> None:
        self._is_congested = False
        self._wake()

    async def _wait(self, seconds: float | None = None) -> None:
        """Until a reply, a failure, or room to write."""
        self._news = self._loop.create_future()
        text = "the next hop did not answer in time"
        timer = self._loop.call_later(seconds or self._seconds, self.fail, "timeout", text)
        try:
            await self._news
        finally:
            timer.cancel()

    def _wake(self) -> None:
        if self._news and not self._news.done():
            self._news.set_result(None)
