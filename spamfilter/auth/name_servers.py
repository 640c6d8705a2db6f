"""The addresses that the setting `dns.resolver` stands for.

They can change while we run: DHCP rewrites resolv.conf, and a container that is made anew gets
another address. So they are found again from time to time.
"""

import asyncio
import re
import socket
import time
from contextlib import suppress
from pathlib import Path

from spamfilter.auth import limits
from spamfilter.auth.transport import Server
from spamfilter.config.addresses import ip_of
from spamfilter.config.dns import SYSTEM, parse_resolver

RESOLV_CONF = Path("/etc/resolv.conf")
_NAMESERVER = re.compile(r"^nameserver[ \t]+([^\s#;]+)", re.M)


class NameServers:
    def __init__(self, setting: str) -> None:
        self._named = None if setting == SYSTEM else parse_resolver(setting)
        self._is_fixed = bool(self._named and ip_of(self._named[0]))
        self._servers: list[Server] = []
        self._search: asyncio.Task[None] | None = None
        self._searched = 0.0

    async def current(self, seconds: float) -> list[Server]:
        """Empty if the resolver's name has never been found, and is not within `seconds`."""
        if self._named is None:
            if self._take_turn():
                self._servers = _system_servers()
            return self._servers
        if self._is_fixed:
            return [self._named]
        if (self._search is None or self._search.done()) and self._take_turn():
            self._search = asyncio.create_task(self._look_up(*self._named))
        if self._servers:  # wait only briefly for a slow lookup: the old addresses may still work
            seconds = min(seconds, self._searched + limits.RESEND_SECONDS - time.monotonic())
        if self._search and not self._search.done() and seconds > 0:
            await asyncio.wait([self._search], timeout=seconds)
        return self._servers

    def _take_turn(self) -> bool:
        """Whether it is time to find the addresses again."""
        now = time.monotonic()
        if self._servers and now < self._searched + limits.RESOLVER_SECONDS:
            return False
        self._searched = now
        return True

    async def _look_up(self, host: str, port: int) -> None:
        """By the C library, so /etc/hosts counts. After a failure, the old addresses stay."""
        with suppress(OSError):
            loop = asyncio.get_running_loop()
            found = await loop.getaddrinfo(host, port, type=socket.SOCK_DGRAM)
            self._servers = list(dict.fromkeys((str(row[4][0]), port) for row in found))


def _system_servers() -> list[Server]:
    """Like the C library, this skips what is no address, and falls back on this host."""
    try:
        hosts = _NAMESERVER.findall(RESOLV_CONF.read_text(errors="replace"))
    except OSError:
        hosts = []
    return [(host, 53) for host in hosts if ip_of(host)] or [("127.0.0.1", 53)]
