"""Checks the running daemon: that each listener answers, and that it has this config."""

import socket
import struct
from collections.abc import Iterator
from pathlib import Path

from spamfilter.admin.finding import Finding
from spamfilter.config import Address, Config, parse_address
from spamfilter.store.health import read_health, setting_digests

_SECONDS = 5
# What to send to a listener, and what its answer must hold. The console's may be behind TLS.
_GREETINGS = {
    "smtp": (b"", b"220 "),
    "milter": (struct.pack("!IcIII", 13, b"O", 6, 0x1FF, 0x1FFFFF), b"O"),
    "spamd": (b"PING SPAMC/1.5\r\n\r\n", b"PONG"),
    "console": (b"", b""),
}


def examine_daemon(config: Config, is_running: bool) -> Iterator[Finding]:
    console = {"console": config.console.listen} if config.console.is_on else {}
    for name, text in (config.listeners | console).items():
        yield _listener(name, parse_address(text), is_running)
    running = read_health(Path(config.state_dir)).settings if is_running else {}
    ours = setting_digests(config)
    if differing := [key for key, digest in running.items() if ours.get(key) != digest]:
        text = f"runs with other settings for {', '.join(differing)}: reload it, or give its flags"
        yield Finding("warning", "daemon", text)
    elif running:
        yield Finding("ok", "daemon", "runs with this config")


def _listener(name: str, address: Address, is_running: bool) -> Finding:
    try:
        with _connect(address) as probe:
            if not is_running:
                text = f"another program has {address}: stop it, or change {name}.listen"
                return Finding("failed", name, text)
            request, expected = _GREETINGS[name]
            probe.sendall(request)
            if expected and expected not in probe.recv(1024):
                text = f"{address} turns us away: see the log, and check allowed_clients"
                return Finding("warning", name, text)
    except OSError as error:
        if is_running:
            text = f"no answer from {address} ({error.strerror or error}): reload, or see the log"
            return Finding("failed", name, text)
        return Finding("warning", name, f"nothing listens on {address}: start the daemon")
    return Finding("ok", name, f"listening on {address}")


def _connect(address: Address) -> socket.socket:
    if not address.path:
        return socket.create_connection(address[:2], _SECONDS)
    probe = socket.socket(socket.AF_UNIX)
    probe.settimeout(_SECONDS)
    probe.connect(address.path)
    return probe
