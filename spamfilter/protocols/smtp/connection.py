"""aiosmtpd's command loop, mended where it would lose mail or time.

Stock aiosmtpd answers 500 to a fault of ours, cancels a relay when the client half-closes or the
clock runs out, and shares its line limits among connections. This module leans on its private
names, so pyproject.toml holds it to one minor version.
"""

import asyncio
import logging
import re
import ssl
from collections import defaultdict
from collections.abc import Awaitable
from typing import Any, AnyStr, TypeVar

from aiosmtpd.smtp import SMTP

from spamfilter.mail.message import Message
from spamfilter.protocols.admission import SMTP_REPLIES, ClientConnection, Refusal, as_refusal
from spamfilter.protocols.service import Service
from spamfilter.protocols.smtp.codec import DataReader, EnvelopePath, parse_recipient
from spamfilter.protocols.smtp.relay import HOSTNAME, IDENT

T = TypeVar("T")

COMMAND_BYTES = 4096  # RFC 3461 and RFC 4954 need about 1,100
_GROUPED = (b"MAIL ", b"RCPT ", b"DATA\r\n")
_RCPT_LINE = re.compile(rb"RCPT ([^\r\n]*+)\r\n")
_UNSENT_BYTES = 200  # so that a slow next hop does not keep a client waiting for many replies
_READ_BYTES = 1 << 17

logging.getLogger("mail.log").setLevel(logging.CRITICAL)  # it would log commands as they came


class Connection(SMTP):
    """Reads from one client and replies. A subclass has a method `smtp_VERB` for each verb."""

    verbs: tuple[str, ...] = ()
    line_length_limit = 1 << 16  # the stream's buffer; lines of a message have no limit
    command_size_limit = COMMAND_BYTES

    def __init__(self, service: Service) -> None:
        self.service = service
        self.client: ClientConnection
        self._is_clients_turn = True
        self._unsent = ""
        self.command_size_limits = defaultdict(lambda: COMMAND_BYTES)
        loop = asyncio.get_running_loop()
        super().__init__(
            None, hostname=HOSTNAME, ident=f"ESMTP {IDENT}", enable_SMTPUTF8=True, loop=loop
        )

    def __dir__(self) -> list[str]:
        # aiosmtpd finds the commands by inspecting every attribute, anew for each connection.
        return [f"smtp_{verb}" for verb in self.verbs]

    def end_transaction(self) -> None:
        self.client.end_message()

    def finish(self) -> None:
        """Called once, when the conversation is over."""
        self.client.leave()

    def refuse(self, refusal: Refusal) -> str:
        """Records the refusal, and returns its reply."""
        refusal.record("smtp", self.client.peer)
        return SMTP_REPLIES.get(refusal.reason, "")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        peer = transport.get_extra_info("peername")
        self.client = ClientConnection(self.service.connections, peer, self._hang_up_to_stop)
        super().connection_made(transport)

    async def _handle_client(self) -> None:
        try:
            self.client.admit()
            await super()._handle_client()
        except Refusal as refusal:
            self.close(self.refuse(refusal))
        except ConnectionError:
            self._client_left()
        finally:
            self.close()
            self.finish()

    async def handle_exception(self, error: Exception) -> str:
        refusal = as_refusal(error)
        if refusal.reason == "client-left" or isinstance(error, OSError):
            self._client_left()
            return ""
        self.refuse(refusal)
        # After a fault we cannot know how many replies the client awaits.
        self.close("421 4.3.0 Error in the mail filter, try again later")
        return ""

    def pipelined_recipients(self) -> list[EnvelopePath]:
        """The recipients of the valid RCPT commands that already wait in the input buffer."""
        recipients: list[EnvelopePath] = []
        unread, start = self._unread(), 0
        while line := _RCPT_LINE.match(unread, start, COMMAND_BYTES):
            if not (path := parse_recipient(line[1].strip().decode(errors="surrogateescape"))):
                break
            recipients.append(path)
            start = line.end()
        return recipients[: self.service.config.limits.recipients]

    async def push_in_group(self, line: str) -> None:
        """For envelope commands, whose replies may go out together (RFC 2920 section 3.2)."""
        unread = self._unread()
        if unread.startswith(_GROUPED) and b"\n" in unread and len(self._unsent) < _UNSENT_BYTES:
            self._unsent += line + "\r\n"
        else:
            await self.push(line)

    async def push(self, status: AnyStr) -> None:
        line = status if isinstance(status, str) else status.decode()
        if self.transport is None or self.transport.is_closing():
            return
        if line.startswith("500 "):  # the loop's own errors; they would quote the client
            line = "500 5.5.2 " + ("Line too long" if "too long" in line else "Unknown command")
        self._write(line)
        await self._writer.drain()

    def _write(self, line: str) -> None:
        self._writer.write(f"{self._unsent}{line}\r\n".encode(errors="replace"))
        self._unsent = ""

    def close(self, last_reply: str = "") -> None:
        if self.transport is not None:
            if last_reply and not self.transport.is_closing():
                self._write(last_reply)
            self._writer.close()
            self.transport = None

    async def read_message(self) -> Message:
        """Reads DATA to its end, even if it then raises a `Refusal`."""
        reader, refused, rest = DataReader(), "", None
        while rest is None:
            chunk = await self._reader.read(_READ_BYTES)
            if not chunk:
                raise ConnectionAbortedError
            self.client.deadline.extend(len(chunk))
            content, rest = reader.feed(chunk)
            try:
                if not refused:
                    self.client.buffer.write(content)
            except Refusal as refusal:
                refused = refusal.reason
        self._unread()[:0] = rest  # pipelined commands
        if refused:
            raise Refusal(refused)
        return Message(self.client.buffer.content())

    def _unread(self) -> bytearray:
        reader: Any = self._reader
        unread: bytearray = reader._buffer
        return unread

    async def start_tls(self, context: ssl.SSLContext) -> None:
        self._unread().clear()  # commands sent in the clear must not pass for secured ones
        self._writer.write(b"220 2.0.0 Ready to start TLS\r\n")
        await self._writer.start_tls(context)
        self.transport = self._writer.transport

    def _client_left(self) -> None:
        if self.client.is_busy and self.transport is not None:
            self.refuse(Refusal("client-left"))
        self.close()

    def _hang_up_to_stop(self) -> None:
        self.close("421 4.3.2 Shutting down, try again later")

    # A client that leaves is noticed at the next read, so a relay under way is seen to its end.

    def eof_received(self) -> bool | None:
        return asyncio.StreamReaderProtocol.eof_received(self)

    def connection_lost(self, error: Exception | None) -> None:
        if self._timeout_handle:
            self._timeout_handle.cancel()
        asyncio.StreamReaderProtocol.connection_lost(self, error)

    # The deadline counts only while we wait for the client, and starts afresh with each command.

    async def in_our_turn(self, step: Awaitable[T]) -> T:
        self._is_clients_turn = False
        try:
            return await step
        finally:
            self._is_clients_turn = True
            self._reset_timeout()

    def _reset_timeout(self, duration: float | None = None) -> None:
        self.client.deadline.restart()
        if self._timeout_handle is None:
            self._check_deadline_later()

    def _check_deadline_later(self) -> None:
        seconds = self.client.deadline.remaining + 0.01
        self._timeout_handle = self.loop.call_later(seconds, self._timeout_cb)

    def _timeout_cb(self) -> None:
        if not self._is_clients_turn:
            self.client.deadline.restart()
        if self.client.deadline.remaining > 0:
            self._check_deadline_later()
            return
        self.close(self.refuse(Refusal("client-timeout")))
        self._writer.transport.abort()  # a client that does not read would hold up the close
