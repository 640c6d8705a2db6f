"""The web server, which runs while the console is in use. `standby` starts it."""

import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from cheroot import wsgi
from cheroot.server import HTTPConnection
from cheroot.ssl.builtin import BuiltinSSLAdapter

from spamfilter.config import Config
from spamfilter.console.app import create_app
from spamfilter.console.standby import BACKLOG
from spamfilter.console.trying import keeps_messages

CONNECTIONS = 100  # each has a thread, which a client that stalls can hold
REQUESTS = 8  # of those that have arrived, so many are worked on at a time
HEADER_BYTES = 64 * 1024
FINISH_SECONDS = 10  # for the requests under way, at a reload or a stop
IDLE_SECONDS = 300  # without a request, until the server ends
KEEPING_SECONDS = 3600  # the same, while it keeps a message that was tried and may yet be taught


class _Tls(BuiltinSSLAdapter):
    """Leaves the handshake to `_Connection`. cheroot would do it in the one thread that accepts."""

    def __init__(self, context: ssl.SSLContext) -> None:
        self.context = context

    def wrap(self, sock: socket.socket) -> tuple[ssl.SSLSocket, dict[str, Any]]:
        secure = self.context.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
        return secure, {"wsgi.url_scheme": "https", "HTTPS": "on"}


class _Connection(HTTPConnection):
    def communicate(self) -> bool:
        if isinstance(self.socket, ssl.SSLSocket):
            try:
                self.socket.do_handshake()
            except OSError:
                return False
        return bool(super().communicate())  # type: ignore[no-untyped-call]


class _Server(wsgi.Server):
    ConnectionClass = _Connection
    max_request_header_size = HEADER_BYTES
    # To keep a connection open, the server would read a refused request's body into memory.
    keep_alive_conn_limit = 0
    expiration_interval = 0.2  # also how soon it stops accepting

    def __init__(self, listener: socket.socket, app: WSGIApplication) -> None:
        address = listener.getsockname()[:2]
        super().__init__(
            address, app, CONNECTIONS, server_name="spamfilter", request_queue_size=BACKLOG
        )
        self._listener, self._last_used = listener, time.monotonic()

    def bind(self, family: int, type: int, proto: int = 0) -> socket.socket:
        self.socket = self._listener
        return self._listener

    def process_conn(self, conn: HTTPConnection) -> None:
        self._last_used = time.monotonic()
        super().process_conn(conn)

    @property
    def is_busy(self) -> bool:
        return bool(self.requests.qsize or self.requests.idle < CONNECTIONS)

    def idle_seconds(self) -> float:
        if self.is_busy:
            self._last_used = time.monotonic()
        return time.monotonic() - self._last_used

    def finish(self) -> None:
        """Accepts no more, and waits for the requests under way.

        cheroot's `stop` would connect to the port, which starts the next server.
        """
        self.ready = False
        self._connections.stop()  # type: ignore[attr-defined]
        deadline = time.monotonic() + FINISH_SECONDS
        while self.is_busy and time.monotonic() < deadline:
            time.sleep(0.02)

    def error_log(self, msg: str = "", level: int = 20, traceback: bool = False) -> None:
        """A client that hangs up or speaks no TLS is no event, and the app logs its own faults."""


def serve(
    config: Config,
    flags: str,
    listener: socket.socket,
    tls: ssl.SSLContext | None,
    wait: Callable[[float], bool],
) -> None:
    """Returns when it has long been idle, or when `wait` says that it was told to stop."""
    server = _Server(listener, _in_turns(create_app(config, flags)))
    server.ssl_adapter = _Tls(tls) if tls else None
    server.prepare()
    threading.Thread(target=server.serve, daemon=True).start()
    while not wait(1):
        if server.idle_seconds() > (KEEPING_SECONDS if keeps_messages() else IDLE_SECONDS):
            break
    server.finish()


def _in_turns(app: WSGIApplication) -> WSGIApplication:
    turns = threading.Semaphore(REQUESTS)

    def answer(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        with turns:
            return app(environ, start_response)

    return answer
