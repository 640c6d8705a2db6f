"""What all protocols share: who may connect, the limits on time and memory, and the refusals."""

import asyncio
import io
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from spamfilter import metrics
from spamfilter.config import Config
from spamfilter.config.addresses import LOOPBACK, is_in
from spamfilter.config.settings import Limits
from spamfilter.logs import log, where
from spamfilter.mail.message import to_crlf
from spamfilter.policy.case import Action
from spamfilter.scan.health import note_failure
from spamfilter.shared_memory import HeldCell

# The SMTP reply for each refusal, for the protocols that pass one on.
SMTP_REPLIES = {
    "client-not-allowed": "554 5.7.1 This client is not in allowed_clients",
    "too-many-connections": "421 4.3.2 Too many connections, try again later",
    "too-many-recipients": "452 4.5.3 Too many recipients",
    "other-rules": "452 4.5.3 Send to this recipient in a separate transaction",
    "too-big": "552 5.3.4 Message too big",
    "bytes-in-flight": "452 4.3.1 Too much mail in flight, try again later",
    "mail-loop": "554 5.4.6 Mail loop: too many hops",
    "forged-headers": "554 5.6.0 Too many X-Spam headers",
    "client-timeout": "421 4.4.2 Timeout",
    "ledger-unavailable": "451 4.3.0 The report cannot be stored now, try again later",
    "internal-error": "451 4.3.0 Error in the mail filter, try again later",
}
# For the actions that keep a scanned message out: a label of `metrics.MESSAGES`, and the reply.
TURNED_AWAY = {
    Action.DEFER: ("deferred", "451 4.7.1 The message cannot be taken now, try again later"),
    Action.REJECT: ("rejected", "550 5.7.1 Message rejected as spam"),
}

# Below what a dial-up modem manages. Postfix's smtpd_min_data_rate works in the same way.
MIN_BYTES_PER_SECOND = 1024
MOST_ORGANISATIONS = 50  # of one message; Postfix's queue hands over 50 recipients at a time
_UNIX_PEER = "unix"
_GRACE_SECONDS = 0.5  # at a stop, for a client that has just connected to begin its message
_LINGER_SECONDS = 2  # for the client to take our last reply

_BYTES_IN_FLIGHT = HeldCell()
metrics.BYTES_IN_FLIGHT.show(_BYTES_IN_FLIGHT)
_OPEN_CONNECTIONS = HeldCell()
metrics.CONNECTIONS.show(_OPEN_CONNECTIONS)


class Refusal(Exception):
    """Something is turned away before a scan. `reason` is a label of `metrics.REFUSALS`."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(detail or reason)
        self.reason = reason

    def record(self, protocol: str, peer: str) -> None:
        """Logs and counts the refusal."""
        metrics.REFUSALS.add(self.reason)
        if self.reason in ("too-many-connections", "bytes-in-flight", "internal-error"):
            note_failure(SMTP_REPLIES[self.reason])
        details = {} if str(self) == self.reason else {"detail": str(self)}
        log.warning("refused", protocol=protocol, client=peer, reason=self.reason, **details)


def as_refusal(error: Exception) -> Refusal:
    match error:
        case Refusal():
            return Refusal(error.reason, str(error))  # its traceback would keep the message alive
        case TimeoutError():
            return Refusal("client-timeout")
        case asyncio.IncompleteReadError() | ConnectionError():
            return Refusal("client-left")
    return Refusal("internal-error", where(error))


def has_room_for(recipient: str, earlier: Sequence[str], config: Config) -> bool:
    """Whether the transaction may have another recipient.

    The number of organisations is limited too, since the checks run again for each.
    """
    if len(earlier) >= config.limits.recipients:
        return False
    if min(len(earlier), len(config.organisations)) < MOST_ORGANISATIONS:
        return True
    return len(set(map(config.hosted.of, (*earlier, recipient)))) <= MOST_ORGANISATIONS


class Deadline:
    """Keeps a client from holding its share of the limits by trickling bytes.

    The client starts with `seconds`. Each byte extends the deadline, to at most `seconds` from now.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.restart()

    def restart(self) -> None:
        self._due = time.monotonic() + self._seconds

    def extend(self, size: int) -> None:
        latest = time.monotonic() + self._seconds
        self._due = min(self._due + size / MIN_BYTES_PER_SECOND, latest)

    @property
    def remaining(self) -> float:
        return self._due - time.monotonic()


class MessageBuffer:
    """A worker's one copy of a message. Takes it in pieces, and makes its line ends CRLF."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._content = io.BytesIO()
        self._received = 0
        self._ends_in_cr = False
        self.held = 0  # bytes, which count until `release`

    def write(self, piece: bytes) -> None:
        """Raises a `Refusal`, and lets go of the message, if the piece would pass a limit."""
        if not piece:
            return
        self._received += len(piece)
        # A CR that ended the last piece was already completed.
        lines = to_crlf(piece.removeprefix(b"\n") if self._ends_in_cr else piece)
        self._ends_in_cr = piece.endswith(b"\r")
        self.held += len(lines)
        _BYTES_IN_FLIGHT.add(len(lines))
        is_too_big = self._received > self._limits.message_bytes
        if is_too_big or _BYTES_IN_FLIGHT.total() > self._limits.bytes_in_flight:
            self.release()
            raise Refusal("too-big" if is_too_big else "bytes-in-flight")
        self._content.write(lines)

    def rotate_start(self, first: int, second: int) -> None:
        """Swaps the first `first` bytes with the `second` bytes that follow them."""
        with self._content.getbuffer() as view:
            view[: first + second] = bytes(view[first : first + second]) + bytes(view[:first])

    def content(self) -> bytes:
        """Shares its memory with the buffer. The caller must drop it by `release`."""
        return self._content.getvalue()

    def release(self) -> None:
        _BYTES_IN_FLIGHT.add(-self.held)
        self._content, self._received, self._ends_in_cr, self.held = io.BytesIO(), 0, False, 0


class Connections:
    """The client connections of one worker."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.is_stopping = False
        self.open: set[ClientConnection] = set()

    async def close(self, is_reload: Callable[[], bool]) -> None:
        """Closes the idle ones, and waits for the others to finish their message.

        At a reload, one that `lasts_a_session` stays until its client ends it.
        """
        self.is_stopping = True
        grace_ends = time.monotonic() + _GRACE_SECONDS
        while self.open:
            for connection in list(self.open):
                is_needed = connection.is_busy or (connection.lasts_a_session and is_reload())
                if not is_needed and time.monotonic() > grace_ends:
                    connection.hang_up()
            await asyncio.sleep(0.02)


class ClientConnection:
    """Counts as open from its creation until `leave`, which must be called."""

    def __init__(self, connections: Connections, peer: object, hang_up: Callable[[], None]) -> None:
        self._connections = connections
        self.peer = peer[0] if isinstance(peer, tuple) else _UNIX_PEER
        self.hang_up = hang_up
        self.is_busy = False  # with a message
        self.lasts_a_session = False  # if closed, its client would refuse mail, not reconnect
        self.buffer = MessageBuffer(connections.config.limits)
        self.deadline = Deadline(connections.config.limits.client_seconds)
        connections.open.add(self)
        _OPEN_CONNECTIONS.add(1)

    def admit(self) -> None:
        config = self._connections.config
        # A unix socket is guarded by its permissions.
        if self.peer != _UNIX_PEER and not is_in(self.peer, config.allowed_clients or LOOPBACK):
            raise Refusal("client-not-allowed")
        if _OPEN_CONNECTIONS.total() > config.limits.connections:
            raise Refusal("too-many-connections")

    def end_message(self) -> None:
        self.is_busy = False
        self.buffer.release()

    def leave(self) -> None:
        self.end_message()
        self._connections.open.discard(self)
        _OPEN_CONNECTIONS.add(-1)


async def serve_stream(
    connections: Connections,
    protocol: str,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    converse: Callable[[ClientConnection], Awaitable[None]],
    error_reply: Callable[[Refusal], bytes],
) -> None:
    """Runs one connection of a protocol. A refusal or a fault ends this connection alone."""
    client = ClientConnection(connections, writer.get_extra_info("peername"), writer.close)
    refusal = None
    try:
        try:
            client.admit()
            await converse(client)
        except Exception as error:
            refusal = as_refusal(error)
        client.end_message()
        with suppress(OSError, RuntimeError):  # uvloop raises the latter for a closed connection
            async with asyncio.timeout(_LINGER_SECONDS):
                if refusal:
                    refusal.record(protocol, client.peer)
                    await _send_last(reader, writer, error_reply(refusal))
                writer.close()
                await writer.wait_closed()
    finally:
        client.leave()
        writer.transport.abort()  # close() would keep unsent bytes until the client reads them


async def _send_last(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, reply: bytes
) -> None:
    """Closing with input unread resets the connection, and the client would lose the reply."""
    if not writer.is_closing():
        writer.write(reply)
        writer.write_eof()
        while await reader.read(1 << 18):
            pass
