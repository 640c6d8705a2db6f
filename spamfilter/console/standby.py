"""The console's process. No fault of it, not even a port that is taken, touches the mail.

Most of the time nobody looks at the console, so this process only holds the port. When a client
connects, a fork of it loads the web server and the pages, and serves until it has been idle for a
while. Sessions are files, so they outlast that fork.
"""

import os
import select
import signal
import socket
import ssl
from functools import partial

from spamfilter.config import Config, parse_address
from spamfilter.config.console import ConsoleOptions
from spamfilter.daemon.children import Beat, allow_termination, beat_and_wait, fork
from spamfilter.logs import RetriedFault

BACKLOG = 64
SILENT_SECONDS = 600  # until the kernel hands us a connection that has sent nothing
_NICENESS = 10  # mail comes first


def run_console(config: Config, beat: Beat, flags: str) -> None:
    """`flags` go behind the commands that the pages show."""
    os.nice(_NICENESS)
    fault = RetriedFault("console waits", listen=config.console.listen)
    while True:
        try:
            tls, listener = _tls_context(config.console), _listen(config.console)
            break
        except OSError as error:
            fault.note(error)
        if beat_and_wait(beat, 1):
            return

    def serve() -> None:
        from spamfilter.console import server

        server.serve(config, flags, listener, tls, partial(beat_and_wait, beat))

    while True:
        _wait_for_client(listener, beat)
        if not _ends_by_itself(fork("console", serve)):
            return


def _wait_for_client(listener: socket.socket, beat: Beat) -> None:
    """SIGTERM ends the process meanwhile."""
    allow_termination()
    beat()
    while not select.select([listener], [], [], 1)[0]:
        beat()
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})


def _ends_by_itself(pid: int) -> bool:
    """Waits for the fork, which beats for us. False if we were told to stop."""
    while signal.sigwait({signal.SIGTERM, signal.SIGCHLD}) == signal.SIGCHLD:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended and status:
            raise ChildProcessError
        if ended:
            return True
    os.kill(pid, signal.SIGTERM)
    os.waitpid(pid, 0)  # so that the port is free for the next console
    return False


def _tls_context(options: ConsoleOptions) -> ssl.SSLContext | None:
    if not options.tls_certificate:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(options.tls_certificate, options.tls_key or None)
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
