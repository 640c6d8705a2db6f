"""Asks a DNS block list about addresses and domains (RFC 5782).

A list that has shut down may answer "listed" to everything, and one that refuses our resolver
answers with a refusal code or not at all. So a list is used only while its test entries are right:
one that it must hold, and one that it must not. IPv4 addresses, IPv6 addresses and domains each
have their own pair, and a list is asked only about the kinds whose pair is right. The first
message that needs a pair waits for it. Later checks of it run in the background.
"""

import asyncio
import time
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address
from typing import Literal, NamedTuple

from spamfilter.auth import limits
from spamfilter.auth.resolver import Queries, Resolver, together
from spamfilter.config.addresses import ip_of, is_in
from spamfilter.config.dns import RETURN_CODES, DnsList, parse_code
from spamfilter.logs import log
from spamfilter.mail.domains import NAME_CHARACTERS, domain_name, is_ip_address, registered_domain
from spamfilter.metrics import LIST_UNUSABLE

Kind = Literal["IPv4 addresses", "IPv6 addresses", "domains"]
_NO_ANSWER = "it does not answer"

# Spamhaus refuses a query with the first, and URIBL and SURBL with the second.
_REFUSALS = (IPv4Network("127.255.255.0/24"), IPv4Network("127.0.0.1/32"))
# Links to these say nothing of the sender, and 127.0.0.2 is on every list as a test.
_LOCAL = (
    *("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"),
    *("169.254.0.0/16", "::1", "fc00::/7", "fe80::/10"),
)
# Endings that exist only in intranets (RFC 6762, appendix G, and RFC 8375).
_PRIVATE = (
    *(".local", ".localhost", ".localdomain", ".internal", ".intranet", ".intra", ".private"),
    *(".corp", ".home", ".lan", ".home.arpa"),
)


class Entry(NamedTuple):
    """Something that a list may hold."""

    kind: Kind
    name: str  # as it stands in front of the zone

    @classmethod
    def of(cls, address: IPv4Address | IPv6Address) -> "Entry":
        if isinstance(address, IPv4Address):
            return cls("IPv4 addresses", ".".join(map(str, reversed(address.packed))))
        return cls("IPv6 addresses", ".".join(reversed(address.packed.hex())))


# RFC 5782, section 5: the entry that a list must hold, and the one that it must not.
_TEST_ENTRIES: dict[Kind, list[str]] = {
    "IPv4 addresses": [Entry.of(IPv4Address(f"127.0.0.{n}")).name for n in (2, 1)],
    "IPv6 addresses": [Entry.of(IPv6Address(f"::ffff:7f00:{n}")).name for n in (2, 1)],
    "domains": ["test", "invalid"],
}


def _named_entry(text: str) -> Entry:
    address = ip_of(text)
    return Entry.of(address) if address else Entry("domains", text.removesuffix("."))


def _link_entries(hosts: Iterable[str], room: int) -> list[Entry]:
    """Past the limit, keeps the first and last links, so that padding one end hides nothing."""
    entries = list(dict.fromkeys(filter(None, (_link_entry(host, room) for host in hosts))))
    half = limits.LINK_DOMAINS // 2
    return entries[:half] + entries[half:][-half:]


def _link_entry(host: str, room: int) -> Entry | None:
    """A host name is given whole if it has at most `room` characters, or else its domain."""
    if host.removesuffix(".").endswith(_PRIVATE):
        return None
    if not is_ip_address(host):
        domain = domain_name(registered_domain(host))
        # A subdomain that no query can hold must not hide its domain.
        whole = domain_name(host) if len(host) <= room else ""
        return (
            Entry("domains", whole if 0 < len(whole) <= room else domain) if "." in domain else None
        )
    address = ip_of(host.strip("[]"))
    if address is None or is_in(str(address), _LOCAL):
        return None
    return Entry.of(address)


def _listings(records: Iterable[str]) -> list[IPv4Address]:
    return [
        code
        for code in map(IPv4Address, records)
        if code in RETURN_CODES and not any(code in refusal for refusal in _REFUSALS)
    ]


class BlockList:
    def __init__(self, settings: DnsList, resolver: Resolver) -> None:
        self.settings = settings
        addresses: list[Kind] = ["IPv4 addresses", "IPv6 addresses"]
        self.kinds: list[Kind] = addresses if settings.of == "client" else ["domains", *addresses]
        # The list does its job if it is right for one of these.
        self.main_kinds: list[Kind] = addresses if settings.of == "client" else ["domains"]
        self._test_entries = dict(_TEST_ENTRIES)
        if settings.test_entry:
            kind, name = _named_entry(settings.test_entry)
            self._test_entries[kind] = [name, _TEST_ENTRIES[kind][1]]
            self.main_kinds = [kind]
        # What the zone leaves of a query's name for a whole host.
        self.room = NAME_CHARACTERS - len(settings.zone) - 1 if settings.whole_hosts else 0
        self._resolver = resolver
        self._codes = list(map(parse_code, settings.codes or [str(RETURN_CODES)]))
        self._faults: dict[Kind, str] = {}  # of the kinds whose test entries have been answered
        self._logged_fault = ""
        self._due: dict[Kind, float] = {}
        self._checks: dict[Kind, asyncio.Task[None]] = {}

    async def holds_any(self, entries: Iterable[Entry]) -> bool:
        queries = Queries(self._resolver)
        return any(await together(self._holds(queries, entry) for entry in entries))

    async def check(self, kind: Kind) -> str:
        """What is wrong with the test entries of this kind. Empty if nothing is."""
        fault = await self._find_fault(kind)
        # A timeout says nothing about the list, so keep the last result and check again.
        if fault != _NO_ANSWER:
            self._due[kind] = time.monotonic() + limits.LIST_TEST_SECONDS
            self._faults[kind] = fault
        return fault

    async def _check_and_report(self, kind: Kind) -> None:
        fault = await self.check(kind)
        if kind not in self.main_kinds:
            return
        if fault:  # a list may hold only IPv6 addresses, or only IPv4 addresses
            await together(self.check(other) for other in self.main_kinds if other != kind)
        faults = [self._faults.get(main) for main in self.main_kinds]
        is_unusable = "" not in faults
        cause = next(filter(None, faults), "") if is_unusable else ""
        if cause and cause != self._logged_fault:
            log.warning("dns list left out", list=self.settings.label, cause=cause)
        self._logged_fault = cause
        if LIST_UNUSABLE.is_declared(self.settings.label):
            LIST_UNUSABLE.set(self.settings.label, to=is_unusable)

    async def _holds(self, queries: Queries, entry: Entry) -> bool:
        if not await self._is_usable(queries, entry.kind):
            return False
        codes = _listings(await self._lookup(queries, entry.name) or ())
        return any(counts(code) for code in codes for counts in self._codes)

    async def _is_usable(self, queries: Queries, kind: Kind) -> bool:
        check = self._checks.get(kind)
        if check is None or (check.done() and time.monotonic() >= self._due.get(kind, 0)):
            check = self._checks[kind] = asyncio.create_task(self._check_and_report(kind))
        if kind not in self._faults:
            await asyncio.wait([check], timeout=max(queries.seconds_left, 0))
        return self._faults.get(kind) == ""

    async def _find_fault(self, kind: Kind) -> str:
        queries = Queries(self._resolver)
        present, absent = await asyncio.gather(
            *(self._lookup(queries, name) for name in self._test_entries[kind])
        )
        if present is None or absent is None:
            return _NO_ANSWER
        if not _listings(present):
            if present:
                return f"it refuses this resolver, with the answer {present[0]}"
            return "it lacks the test entry that it must hold"
        return "it holds the test entry that no list may hold" if _listings(absent) else ""

    async def _lookup(self, queries: Queries, name: str) -> tuple[str, ...] | None:
        return await queries.lookup(f"{name}.{self.settings.zone}", "A")


async def lists_that_hold(
    lists: list[BlockList], client: str, hosts: Iterable[str]
) -> list[DnsList]:
    """The settings of each list that has the client, or the host of a link."""
    clients = [Entry.of(address)] if (address := ip_of(client)) else []
    rooms = {dnsbl.room for dnsbl in lists if dnsbl.settings.of == "link"}
    named = list(hosts) if rooms else []
    links = {room: _link_entries(named, room) for room in rooms}
    hits = await together(
        dnsbl.holds_any(links[dnsbl.room] if dnsbl.settings.of == "link" else clients)
        for dnsbl in lists
    )
    return [dnsbl.settings for dnsbl, is_hit in zip(lists, hits, strict=True) if is_hit]
