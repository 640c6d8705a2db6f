"""The client for an SMTP or LMTP next hop.

It never converts a message, so what the next hop cannot take unconverted is refused.

aiosmtplib is not used, since it reparses addresses and cannot read LMTP's replies.
"""

import asyncio
import re
import secrets
import socket
import ssl
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Self, cast

from spamfilter.config import Address, NextHop
from spamfilter.mail.message import Message
from spamfilter.protocols.smtp.codec import EnvelopePath, ProtocolError, Reply, ReplyParser, framed
from spamfilter.protocols.smtp.hop import Extensions, HopFailure
from spamfilter.scan.scan import Scan

HOSTNAME = socket.gethostname()
# The same in all workers of one daemon. Seen in a next hop's greeting, it means a loop.
IDENT = f"spamfilter {secrets.token_hex(4)}"
# Our EHLO name for mail that the next hop is to hold. Unlike a header, no sender can write it.
HOLD_NAME = "spamfilter-hold.invalid"

# A parameter is dropped if the next hop lacks its extension. Unknown ones are for it to judge.
_EXTENSION_OF = {
    "SIZE": "SIZE",
    "BODY": "8BITMIME",
    "SMTPUTF8": "SMTPUTF8",
    "AUTH": "AUTH",
    **dict.fromkeys(("RET", "ENVID", "NOTIFY", "ORCPT"), "DSN"),
}
_NOT_ASCII = re.compile(rb"[\x80-\xff]")
_XFORWARD_LINE = 500
_UNREAD_REPLIES = 100_000
_NO_UTF8_ADDRESS = Reply.of("553 5.6.7 The next hop takes no non-ASCII addresses")
_NO_UTF8_HEADER = Reply.of("554 5.6.9 The next hop takes no UTF-8 headers")
_NO_8BIT = Reply.of("554 5.6.3 The next hop takes no 8-bit mail")


class Relay:
    def __init__(
        self,
        target: NextHop,
        tls: ssl.SSLContext | None,
        seconds: float,
        final_seconds: float,
        name: str = HOSTNAME,
    ) -> None:
        self._name = name
        self._target = target
        self._tls = tls
        self._seconds = seconds
        self._final_seconds = final_seconds
        self._channel: _Channel | None = None
        self.extensions: Extensions = {}
        self._sender: EnvelopePath | None = None  # of the open transaction
        self._accepted = 0
        self._early: deque[EnvelopePath] = deque()  # sent with MAIL; their replies are unread
        self.greeting = ""

    async def connect(self) -> None:
        if self._channel and self._channel.is_idle:
            return
        self.close()
        channel = self._channel = await _Channel.open(self._target.address, self._seconds)
        greeting = await channel.reply()
        self.greeting = greeting.lines[0]
        if IDENT in self.greeting:
            raise channel.fail("loop", "mail loop: the next hop is this filter itself")
        if greeting.code != 220:
            raise channel.fail("connect", f"the next hop greeted with {greeting}")
        await self._hello()
        if self._tls:
            if "STARTTLS" not in self.extensions:
                raise channel.fail("tls", "the next hop does not offer STARTTLS")
            await self._insist("STARTTLS")
            await channel.start_tls(self._tls, self._target.address.host or "localhost")
            await self._hello()

    async def mail(
        self, sender: EnvelopePath, forwarded: dict[str, str], upcoming: Sequence[EnvelopePath]
    ) -> Reply:
        if self._early:  # unread RCPT replies would be mistaken for replies to new commands
            self.close()
        if self._channel and self._channel.is_idle:
            try:
                return await self._begin(sender, forwarded, upcoming)
            except HopFailure as failure:
                # A server may drop an idle connection at any moment, and nothing is at stake yet.
                if failure.reason != "disconnect":
                    raise
        return await self._begin(sender, forwarded, upcoming)

    async def rcpt(self, recipient: EnvelopePath) -> Reply:
        assert self._sender and self._channel
        if self._early:
            sent = self._early.popleft()
            assert sent == recipient
            reply = self._final(await self._channel.reply())
        elif self._cannot_take(recipient, self._sender):
            return _NO_UTF8_ADDRESS
        else:
            reply = await self._ask(self._command("RCPT TO", recipient))
        self._accepted += reply.is_ok
        return reply

    async def data(self, scan: Scan) -> Sequence[Reply]:
        assert self._channel and not self._early
        if refusal := self._unfit(scan.message):
            return [refusal] * self._accepted
        reply = await self._channel.ask("DATA")
        if reply.code >= 400:
            return [self._final(reply)] * self._accepted
        if reply.code != 354:
            raise self._channel.fail("protocol", f"the next hop answered DATA with {reply.code}")
        await self._channel.stream(framed(scan.marked_message()))
        self._sender = None
        replies = [self._final(await self._channel.reply(self._final_seconds))]
        if self._target.protocol == "smtp":
            return replies * self._accepted
        try:
            while len(replies) < self._accepted:
                replies.append(self._final(await self._channel.reply(self._final_seconds)))
        except HopFailure as failure:
            # What LMTP has said of the first recipients stands, even if it then breaks off.
            replies += [failure.report()] * (self._accepted - len(replies))
        return replies

    def close(self) -> None:
        if self._channel:
            self._channel.send(b"QUIT\r\n")
            self._channel.close()
        self._channel = self._sender = None
        self._early.clear()

    async def _begin(
        self, sender: EnvelopePath, forwarded: dict[str, str], upcoming: Sequence[EnvelopePath]
    ) -> Reply:
        await self.connect()
        if self._cannot_take(sender, sender):
            return _NO_UTF8_ADDRESS
        ours = ["RSET"] * bool(self._sender) + self._xforward_commands(forwarded)
        mail = self._command("MAIL FROM", sender)
        # Even after a refusal the next transaction needs RSET, which drops what was forwarded.
        self._sender, self._accepted = sender, 0
        if "PIPELINING" not in self.extensions:
            for command in ours:
                await self._insist(command)
            return await self._ask(mail)
        # RFC 2920. `rcpt` reads the replies to RCPT, so that each gets to the client in time.
        assert self._channel
        self._early += takewhile(lambda path: not self._cannot_take(path, sender), upcoming)
        reply = await self._ask(*ours, mail, *[self._command("RCPT TO", to) for to in self._early])
        for command in ours:
            self._require_ok(command, reply)
            reply = self._final(await self._channel.reply())
        return reply

    async def _hello(self) -> None:
        verb = "LHLO" if self._target.protocol == "lmtp" else "EHLO"
        reply = await self._ask(f"{verb} {self._name}")
        if verb == "EHLO" and reply.code >= 500:
            verb, reply = "HELO", await self._ask(f"HELO {self._name}")
        self._require_ok(verb, reply)
        self.extensions = dict(line.upper().partition(" ")[::2] for line in reply.lines[1:])

    async def _ask(self, *commands: str) -> Reply:
        assert self._channel
        return self._final(await self._channel.ask(*commands))

    async def _insist(self, command: str) -> None:
        self._require_ok(command, await self._ask(command))

    def _require_ok(self, command: str, reply: Reply) -> None:
        """For commands of our own, whose refusal is no verdict on the client's mail."""
        assert self._channel
        if not reply.is_ok:
            verb = command.partition(" ")[0]
            raise self._channel.fail("protocol", f"the next hop answered {verb} with {reply}")

    def _final(self, reply: Reply) -> Reply:
        assert self._channel
        if reply.code == 421:
            raise self._channel.fail("disconnect", f"the next hop is closing: {reply}")
        if reply.code // 100 == 3:
            raise self._channel.fail("protocol", f"the next hop said {reply.code} out of place")
        return reply

    def _command(self, verb: str, path: EnvelopePath) -> str:
        kept = [
            parameter
            for parameter in path.parameters
            if (needs := _EXTENSION_OF.get(parameter.partition("=")[0].upper())) is None
            or needs in self.extensions
        ]
        return " ".join([f"{verb}:<{path.address}>", *kept])

    def _xforward_commands(self, forwarded: dict[str, str]) -> list[str]:
        known = self.extensions.get("XFORWARD", "").split()
        commands: list[str] = []
        for item in (f" {name}={value}" for name, value in forwarded.items() if name in known):
            if not commands or len(commands[-1]) + len(item) > _XFORWARD_LINE:
                commands.append("XFORWARD")
            commands[-1] += item
        return commands

    def _cannot_take(self, path: EnvelopePath, sender: EnvelopePath) -> bool:
        """RFC 6531 section 3.2. An address that was not declared as UTF-8 is passed as it came."""
        declared = sender.value("SMTPUTF8") is not None
        return declared and "SMTPUTF8" not in self.extensions and not path.address.isascii()

    def _unfit(self, message: Message) -> Reply | None:
        """RFC 6152 section 3 and RFC 6531 section 3.2."""
        assert self._sender
        if "8BITMIME" not in self.extensions:
            body = self._sender.value("BODY") or ""
            if body.upper() == "8BITMIME" and not message.data.isascii():
                return _NO_8BIT
        is_utf8 = "SMTPUTF8" not in self.extensions and self._sender.value("SMTPUTF8") is not None
        is_unfit = is_utf8 and _NOT_ASCII.search(message.data, 0, message.header.end)
        return _NO_UTF8_HEADER if is_unfit else None


class _Channel(asyncio.Protocol):
    """A connection that sends bytes and awaits replies, each step under a time limit."""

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
