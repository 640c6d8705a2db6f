"""Recognises a private address that hides the real client: that of a port proxy or a NAT.

Such a client is not the site's own, and SPF cannot judge it either.
"""

import socket
import sys
from functools import cache
from pathlib import Path

from spamfilter.config.addresses import is_in
from spamfilter.config.settings import Site

PRIVATE = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7")
_ROUTES = Path("/proc/self/net")  # the service's sandbox hides /proc/net


def is_masked(client: str, site: Site) -> bool:
    """Whether it is a private address that is this host's gateway, or is not in `site.networks`."""
    is_private = may_be_mask(client, site)
    return is_private and (not is_in(client, site.networks) or is_in(client, gateways()))


def may_be_mask(client: str, site: Site) -> bool:
    """Whether the address is private, and is neither a relay nor listed by itself in the config."""
    is_named = client in site.networks or is_in(client, site.relays)
    return is_in(client, PRIVATE) and not is_named


@cache
def gateways() -> tuple[str, ...]:
    """In a container, published ports often show the gateway as the client."""
    packed = [int(row[2], 16).to_bytes(4, sys.byteorder) for row in _rows("route")[1:]]
    packed += [bytes.fromhex(row[4]) for row in _rows("ipv6_route")]
    families = {4: socket.AF_INET, 16: socket.AF_INET6}
    return tuple({socket.inet_ntop(families[len(each)], each) for each in packed if any(each)})


def _rows(table: str) -> list[list[str]]:
    try:
        return [line.split() for line in (_ROUTES / table).read_text().splitlines()]
    except OSError:
        return []
