"""Binds the listening sockets, before any process is forked."""

import os
import socket
from contextlib import suppress
from pathlib import Path

from spamfilter.config import Address
from spamfilter.errors import Unavailable

BACKLOG = 2048


def listen(address: Address) -> socket.socket:
    try:
        if address.path:
            return _listen_unix(Path(address.path))
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        return socket.create_server(address[:2], family=family, backlog=BACKLOG)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise Unavailable(f"cannot listen on {address}: {cause}") from None


def _listen_unix(path: Path) -> socket.socket:
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe, suppress(BlockingIOError):
            probe.setblocking(False)
            try:
                probe.connect(str(path))
            except ConnectionRefusedError:
                path.unlink()  # left by a run that is over
    server = socket.socket(socket.AF_UNIX)
    server.bind(str(path))
    path.chmod(0o660)  # whoever connects may relay, so that is for our group alone
    server.listen(BACKLOG)
    return server
