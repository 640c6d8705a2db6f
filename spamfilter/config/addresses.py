"""The forms in which sockets and next hops are written."""

import ipaddress
import re
import socket
from functools import lru_cache
from typing import NamedTuple

LOOPBACK = ("127.0.0.0/8", "::1")
OFF = "off"
_HOST_PORT = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]+)):([0-9]{1,5})")


class Address(NamedTuple):
    """A TCP host and port or, if `path` is set, a unix socket."""

    host: str = ""
    port: int = 0
    path: str = ""

    @property
    def is_local(self) -> bool:
        """Whether only this machine can reach it."""
        if self.path or self.host.lower() == "localhost":
            return True
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return False

    def connect(self, seconds: float) -> socket.socket:
        if not self.path:
            return socket.create_connection(self[:2], seconds)
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(seconds)
            connection.connect(self.path)
            return connection.dup()

    def __str__(self) -> str:
        if self.path:
            return f"unix:{self.path}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class NextHop(NamedTuple):
    """`protocol` is smtp, lmtp or maildir. A Maildir's path is `address.path`."""

    protocol: str
    address: Address


def parse_address(text: str) -> Address:
    if text.startswith("unix:") and len(text) > len("unix:"):
        return Address(path=text.removeprefix("unix:"))
    match = _HOST_PORT.fullmatch(text)
    if not match or not 0 < int(match[3]) < 65536:
        raise ValueError(f"expected HOST:PORT or unix:PATH, got {text!r}")
    return Address(match[1] or match[2], int(match[3]))


def parse_next_hop(text: str) -> NextHop:
    protocol, _, rest = text.partition(":")
    protocol = protocol.lower()
    if protocol == "maildir" and rest:
        return NextHop(protocol, Address(path=rest))
    if protocol in ("smtp", "lmtp") and rest.startswith("//"):
        return NextHop(protocol, parse_address(rest[2:].rstrip("/")))
    raise ValueError(
        "expected smtp://HOST:PORT, lmtp://HOST:PORT, either with unix:PATH in place of "
        f"HOST:PORT, or maildir:PATH, got {text!r}"
    )


@lru_cache(maxsize=4096)
def is_network(text: str) -> bool:
    """An address alone is one too."""
    try:
        return bool(ipaddress.ip_network(text, strict=False))
    except ValueError:
        return False


@lru_cache(maxsize=256)  # a scan asks about its client several times
def ip_of(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """None if the text is no IP address. An IPv4-mapped one is given as IPv4."""
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return (isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped) or address


@lru_cache(maxsize=4096)
def is_in(client: str, networks: tuple[str, ...]) -> bool:
    """False for text that is no IP address."""
    address = ip_of(client)
    return address is not None and any(address in network for network in _parsed(networks))


@lru_cache(maxsize=64)
def _parsed(networks: tuple[str, ...]) -> list[ipaddress.IPv4Network | ipaddress.IPv6Network]:
    return [ipaddress.ip_network(network, strict=False) for network in networks]
