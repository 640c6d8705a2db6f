"""A process that serves /metrics, /healthz and /readyz, so that a scrape never delays mail."""

import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from spamfilter.daemon.children import HAS_MODEL, IS_SERVING, Beat, allow_termination
from spamfilter.metrics.exposition import render


class _Handler(BaseHTTPRequestHandler):
    timeout = 10

    def do_GET(self) -> None:
        self.wfile.write(self._send_head())

    def do_HEAD(self) -> None:
        self._send_head()

    def _send_head(self) -> bytes:
        status, body = _page(self.path.partition("?")[0])
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def log_message(self, format: str, *args: object) -> None:
        """A scrape is no event."""


class _Server(ThreadingHTTPServer):
    def handle_error(self, request: object, client_address: object) -> None:
        """A scraper that hangs up is no fault of ours."""


def _page(path: str) -> tuple[int, bytes]:
    if path == "/metrics":
        return 200, render()
    if path == "/healthz":
        return 200, b"ok\n"
    if path != "/readyz":
        return 404, b"try /metrics, /healthz or /readyz\n"
    if not HAS_MODEL.total():
        return 503, b"no model yet\n"
    return (200, b"ready\n") if IS_SERVING.total() else (503, b"starting or stopping\n")


def run_monitor(listener: socket.socket, beat: Beat) -> None:
    server = _Server(("", 0), _Handler, bind_and_activate=False)
    server.socket.close()
    server.socket = listener
    threading.Thread(target=server.serve_forever, daemon=True).start()
    allow_termination()
    while True:
        beat()
        time.sleep(1)
