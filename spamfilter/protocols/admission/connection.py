"""The client connections of one worker, and who may have one."""

import asyncio
import time
from collections.abc import Callable

from spamfilter import metrics
from spamfilter.config import Config
from spamfilter.config.addresses import is_in
from spamfilter.protocols.admission.buffer import MessageBuffer
from spamfilter.protocols.admission.deadline import Deadline
from spamfilter.protocols.admission.refusals import Refusal
from spamfilter.shared_memory import HeldCell

_UNIX_PEER = "unix"
_LOOPBACK = ("127.0.0.0/8", "::1")
_GRACE_SECONDS = 0.5  # at a stop, for a client that has just connected to begin its message

_OPEN_CONNECTIONS = HeldCell()
metrics.CONNECTIONS.show(_OPEN_CONNECTIONS)


class Connections:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.is_stopping = False
        self.open: set[ClientConnection] = set()

    async def close(self) -> None:
        """Closes the idle ones, and waits for the others to finish their message."""
        self.is_stopping = True
        grace_ends = time.monotonic() + _GRACE_SECONDS
        while self.open:
            for connection in list(self.open):
                if not connection.is_busy and time.monotonic() > grace_ends:
                    connection.hang_up()
            await asyncio.sleep(0.02)


class ClientConnection:
    """Counts as open from its creation until `leave`, which must be called."""

    def __init__(self, connections: Connections, peer: object, hang_up: Callable[[], None]) -> None:
        self._connections = connections
        self.peer = peer[0] if isinstance(peer, tuple) else _UNIX_PEER
        self.hang_up = hang_up
        self.is_busy = False  # with a message
        self.buffer = MessageBuffer(connections.config.limits)
        self.deadline = Deadline(connections.config.limits.client_seconds)
        connections.open.add(self)
        _OPEN_CONNECTIONS.add(1)

    def admit(self) -> None:
        config = self._connections.config
        # A unix socket is guarded by its permissions.
        if self.peer != _UNIX_PEER and not is_in(self.peer, config.allowed_clients or _LOOPBACK):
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
