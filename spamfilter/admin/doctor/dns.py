"""What `doctor` says of the resolver and the DNS lists.

The DNS libraries are slow to load, so they are imported only if there is a resolver.
"""

import asyncio
import secrets
from collections.abc import Iterator
from typing import TYPE_CHECKING

from spamfilter.admin.doctor.diagnosis import Diagnosis, failed, ok, warning
from spamfilter.config import Address
from spamfilter.config.dns import Dns

if TYPE_CHECKING:
    from spamfilter.auth.lists import BlockList
    from spamfilter.auth.transport import Server

_MEANWHILE = "(mail flows, without the DNS checks)"


def examine_dns(settings: Dns) -> Iterator[Diagnosis]:
    """Checks each resolver, and the test entries of each DNS list."""
    if settings.resolver:
        yield from asyncio.run(_resolvers_and_lists(settings))
    else:
        yield ok("dns", "off, so SPF, DKIM and DMARC are not checked: see dns.resolver")


async def _resolvers_and_lists(settings: Dns) -> list[Diagnosis]:
    from spamfilter.auth.lists import BlockList
    from spamfilter.auth.resolver import Resolver

    resolver = Resolver(settings)
    servers = await resolver.servers.current(settings.seconds)
    if not servers:
        text = f"found no address for {settings.resolver}: correct dns.resolver {_MEANWHILE}"
        return [failed("dns", text)]
    faults = await asyncio.gather(*(_fault_of(server, settings.seconds) for server in servers))
    working = [str(Address(*s)) for s, fault in zip(servers, faults, strict=True) if not fault]
    if not working:
        return [failed("dns", f"{fault} {_MEANWHILE}") for fault in faults]
    return [
        ok("dns", f"{', '.join(working)} answers"),
        *(warning("dns", f"{fault} (another resolver stands in)") for fault in faults if fault),
        *await asyncio.gather(*(_list(BlockList(entry, resolver)) for entry in settings.lists)),
    ]


async def _fault_of(server: "Server", seconds: float) -> str:
    from spamfilter.auth.transport import ask

    # A resolver may answer for "invalid" by itself (RFC 6761, section 6.4). Only the servers of
    # com can say that a new name under it does not exist.
    names = ("invalid", f"_{secrets.token_hex(8)}.com")
    local, remote = await asyncio.gather(*(ask([server], name, "A", seconds) for name in names))
    if remote:
        return ""
    if local:
        advice = "check its forwarders, its clock, and the firewall for port 53"
        return f"{Address(*server)} answers, but cannot look up names on the internet: {advice}"
    return f"no answer from {Address(*server)}: start it, or correct dns.resolver"


async def _list(block_list: "BlockList") -> Diagnosis:
    subject, kinds = f"dns list {block_list.settings.label}", block_list.kinds
    faults = dict(zip(kinds, await asyncio.gather(*map(block_list.check, kinds)), strict=True))
    asked = " and ".join(kind for kind in kinds if not faults[kind])
    if not all(faults[kind] for kind in block_list.main_kinds):
        unasked = " or ".join(kind for kind in kinds if faults[kind])
        return ok(subject, f"is asked about {asked}{unasked and ', but not '}{unasked}")
    main = block_list.main_kinds[0]
    if asked:
        advice = "set its test_entry to an entry that it always holds"
        return failed(
            subject, f"asked about {asked}, but not {main}, since {faults[main]}: {advice}"
        )
    advice = "check its zone, its test_entry and its terms of use, and use a resolver of your own"
    return failed(subject, f"left out, since {faults[main]}: {advice}")
