"""The console's process. No fault of it, not even a port that is taken, touches the mail."""

import os
import socket
import ssl
import threading
from collections.abc import Callable, Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from cheroot import wsgi
from cheroot.server import HTTPConnection
from cheroot.ssl.builtin import BuiltinSSLAdapter

from spamfilter.config import Config, parse_address
from spamfilter.console.app import create_app
from spamfilter.daemon.children import is_told_to_stop
from spamfilter.logs import log

CONNECTIONS = 100  # each has a thread, which a client that stalls can hold
REQUESTS = 8  # of those that have arrived, so many are worked on at a time
HEADER_BYTES = 64 * 1024
SILENT_SECONDS = 600  # until the kernel hands us a connection that has sent nothing
_NICENESS = 10  # mail comes first


class _Tls(BuiltinSSLAdapter):
    """Leaves the handshake to `_Connection`. cheroot would do it in the one thread that accepts."""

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

    def error_log(self, msg: str = "", level: int = 20, traceback: bool = False) -> None:
        """A client that hangs up or speaks no TLS is no event, and the app logs its own faults."""


def serve(config: Config, beat: Callable[[], None], flags: str) -> None:
    """`flags` go behind the commands that the pages show."""
    os.nice(_NICENESS)
    server, last_fault = None, ""
    while True:
        try:
            server = server or _start(config, flags)
        except OSError as error:
            if str(error) != last_fault:
                log.error("console waits", listen=config.console.listen, fault=str(error))
            last_fault = str(error)
        beat()
        if is_told_to_stop(1):
            return


def _in_turns(app: WSGIApplication) -> WSGIApplication:
    turns = threading.Semaphore(REQUESTS)

    def answer(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        with turns:
            return app(environ, start_response)

    return answer


def _start(config: Config, flags: str) -> _Server:
    options = config.console
    server = _Server(
        parse_address(options.listen)[:2],
        _in_turns(create_app(config, flags)),
        CONNECTIONS,
        server_name="spamfilter",
        request_queue_size=64,
    )
    if options.tls_certificate:
        key = options.tls_key or options.tls_certificate
        try:
            server.ssl_adapter = _Tls(options.tls_certificate, key)
        except OSError as error:
            raise OSError(f"cannot use {options.tls_certificate} with its key: {error}") from None
    server.prepare()
    # Browsers open connections ahead of need, and each would hold one of the threads.
    server.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, SILENT_SECONDS)
    threading.Thread(target=server.serve, daemon=True).start()
    return server
