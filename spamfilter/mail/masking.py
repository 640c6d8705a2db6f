"""Notices a private address that stands for the whole internet: a port proxy's, or a NAT's.

Such a client is not the site's own, and SPF cannot judge it either. An address is taken for a mask
if it is this host's gateway, or once hosts of several foreign domains have greeted from it. A
sender can bring that about, but can never undo it, and it only ever takes trust away.
"""

import socket
import sys
from collections.abc import Collection
from functools import cache
from pathlib import Path

from spamfilter.config.addresses import is_in
from spamfilter.config.settings import Site
from spamfilter.logs import log
from spamfilter.mail.domains import is_own_domain, registered_domain

PRIVATE = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7")
MASK_DOMAINS = 3  # a host of the site's own greets with one name
_MOST_CLIENTS = 10_000
_ROUTES = Path("/proc/self/net")  # the service's sandbox hides /proc/net
_greetings: dict[str, set[str]] = {}  # what this process has heard from each private client


def is_masked(client: str, helo: str, mail_from: str | None, site: Site) -> bool:
    if not may_be_mask(client, site):
        return False
    if not is_in(client, site.networks) or is_in(client, gateways()):
        return True
    domain, heard = foreign_greeting(helo, mail_from, site), _greetings.get(client, set())
    if domain and not is_crowd(heard) and (heard or len(_greetings) < _MOST_CLIENTS):
        heard = _greetings[client] = heard | {domain}
        if is_crowd(heard):
            log.warning("client addresses are hidden", client=client)
    return is_crowd(heard)


def may_be_mask(client: str, site: Site) -> bool:
    """The operator has the last word on an address that the config names by itself."""
    is_named = client in site.networks or is_in(client, site.relays)
    return is_in(client, PRIVATE) and not is_named


def foreign_greeting(helo: str, mail_from: str | None, site: Site) -> str:
    """The domain of the HELO name. Empty if it or the sender may be the site's own."""
    names = helo.lower(), (mail_from or "").rpartition("@")[2].lower()
    is_own = any(is_own_domain(name, site.domains) for name in names)
    is_domain = "." in helo and not helo.startswith("[")
    return registered_domain(names[0]) if is_domain and not is_own else ""


def is_crowd(domains: Collection[str]) -> bool:
    return len(domains) >= MASK_DOMAINS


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
