"""The console's process. No fault of it, not even a port that is taken, touches the mail."""

import os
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

from spamfilter.config import Config, parse_address
from spamfilter.config.console import ConsoleOptions
from spamfilter.console.app import create_app
from spamfilter.logs import RetriedFault

CONNECTIONS = 100  # each has a thread, which a client that stalls can hold
REQUESTS = 8  # of those that have arrived, so many are worked on at a time
HEADER_BYTES = 64 * 1024
FINISH_SECONDS = 10  # for the requests under way, at a reload or a stop
BACKLOG = 64
SILENT_SECONDS = 600  # until the kernel hands us a connection that has sent nothing
_NICENESS = 10  # mail comes first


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
        self._listener = listener

    def bind(self, family: int, type: int, proto: int = 0) -> socket.socket:
        self.socket = self._listener
        return self._listener

    @property
    def is_busy(self) -> bool:
        return bool(self.requests.qsize or self.requests.idle < CONNECTIONS)

    def finish(self) -> None:
        """Accepts no more, and waits for the requests under way."""
        self.ready = False
        self._connections.stop()  # type: ignore[attr-defined]
        deadline = time.monotonic() + FINISH_SECONDS
        while self.is_busy and time.monotonic() < deadline:
            time.sleep(0.02)

    def error_log(self, msg: str = "", level: int = 20, traceback: bool = False) -> None:
        """Logs nothing: hang-ups and failed handshakes are routine. The app logs its faults."""


def run_console(config: Config, flags: str, wait: Callable[[float], bool]) -> None:
    """Returns when `wait` says that it was told to stop. `flags` go behind the commands shown."""
    os.nice(_NICENESS)
    fault = RetriedFault("console waits", listen=config.console.listen)
    while True:
        try:
            tls, listener = _tls_context(config.console), _listen(config.console)
            break
        except OSError as error:
            fault.note(error)
        if wait(1):
            return
    server = _Server(listener, _in_turns(create_app(config, flags)))
    server.ssl_adapter = _Tls(tls) if tls else None
    server.prepare()
    threading.Thread(target=server.serve, daemon=True).start()
    seconds = 0  # the first heartbeat says that the console is ready
    while not wait(seconds):
        seconds = 1
    server.finish()


def _in_turns(app: WSGIApplication) -> WSGIApplication:
    turns = threading.Semaphore(REQUESTS)

    def answer(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        with turns:
            return app(environ, start_response)

    return answer


def _tls_context(options: ConsoleOptions) -> ssl.SSLContext | None:
    if not options.tls_certificate:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(options.tls_certificate, options.tls_key or None, "")
    except OSError as error:
        raise OSError(f"cannot use {options.tls_certificate} with its key: {error}") from None
    return context


def _listen(options: ConsoleOptions) -> socket.socket:
    host, port = parse_address(options.listen)[:2]
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server(
        (host, port), family=family, backlog=BACKLOG, dualstack_ipv6=host == "::"
    )
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Browsers open connections ahead of need, and each would hold one of the server's threads.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, SILENT_SECONDS)
    return listener
