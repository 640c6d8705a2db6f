"""The settings of the DNS checks."""

import ipaddress
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Annotated, Literal

from msgspec import Meta

from spamfilter.config.addresses import ip_of, parse_address
from spamfilter.config.section import Section, Strings, about

SYSTEM = "system"
MAX_LISTS = 10
CLIENT_POINTS = 6.0  # above the default policy.spam_score, so a listed client is spam by itself
LINK_POINTS = 4.0  # below it: good mail also quotes bad links, as in a warning or a reply

# An IPv6 address takes 64 of a name's 253 characters.
_ZONE = re.compile(r"(?=.{1,189}\Z)[\w-]{1,63}(\.[\w-]{1,63})*", re.ASCII)
_NAME = re.compile(r"[A-Za-z0-9_]{0,26}")  # with CLIENT_LISTED_, the 40 characters of a test's name
_HOST_NAME = re.compile(r"(?=.{1,253}\Z)([\w-]{1,63}\.)*(?!\d+\.?\Z)[\w-]{1,63}\.?", re.ASCII)
_SCOPE = re.compile(r"%[\w.-]+(?=\]:)", re.ASCII)  # the interface of a link-local address
_MASK = re.compile(r"&([0-9]{1,3})")
RETURN_CODES = ipaddress.IPv4Network("127.0.0.0/8")  # RFC 5782, section 2.3


class DnsList(Section, frozen=True):
    """A DNS block list. Each has terms of use: read them first. Repeat the table for each."""

    zone: Annotated[str, about("The list's domain.", "bl.example")]
    of: Annotated[
        Literal["client", "link"],
        about("What it lists: addresses of clients, or domains in links.", "client"),
    ]
    codes: Annotated[
        Strings,
        about(
            'The answers that count: addresses, networks, or bit masks. "&24" is any answer with '
            "bit 8 or 16 in its last number. Unset: all but refusal codes.",
            ["127.0.0.2", "127.0.0.4/30", "&24"],
        ),
    ] = ()
    points: Annotated[
        Annotated[float, Meta(ge=0, le=100)] | None,
        about(
            f"The starting weight. Unset: {CLIENT_POINTS:g} for clients, "
            f"{LINK_POINTS:g} for links.",
            3.0,
        ),
    ] = None
    name: Annotated[
        str,
        about(
            "Gives the list a test of its own, such as CLIENT_LISTED_DIALUP, which is weighed "
            "apart. Metrics and doctor show it in place of the zone.",
            "dialup",
        ),
    ] = ""
    whole_hosts: Annotated[
        bool, about("Ask a link list for the whole host name, not for its registered domain.")
    ] = False
    test_entry: Annotated[
        str,
        about(
            "A domain or an IP address that the list always holds. Unset: those of RFC 5782.",
            "127.0.0.2",
        ),
    ] = ""

    @property
    def label(self) -> str:
        """What operators see. The zone of a paid list holds the account's key."""
        return self.name or self.zone

    @property
    def test_name(self) -> str:
        return f"{self.of}_listed_{self.name}".removesuffix("_").upper()

    @property
    def weight(self) -> float:
        if self.points is not None:
            return self.points
        return CLIENT_POINTS if self.of == "client" else LINK_POINTS


class Dns(Section, frozen=True):
    """SPF, DKIM, DMARC and DNS block lists."""

    resolver: Annotated[
        str,
        about(
            '"system" for those in /etc/resolv.conf, or HOST:PORT. Unset: no query is made.',
            "127.0.0.1:53",
        ),
    ] = ""
    seconds: Annotated[
        float,
        Meta(gt=0, le=30),
        about("How long a message waits for all its answers. What is late does not count."),
    ] = 5.0
    lists: tuple[DnsList, ...] = ()


def parse_resolver(text: str) -> tuple[str, int]:
    """The IP address or the host name, and the port."""
    with suppress(ValueError):
        host, port, _ = parse_address(_SCOPE.sub("", text))
        host += "".join(_SCOPE.findall(text))
        if ip_of(host) or _HOST_NAME.fullmatch(host):
            return "127.0.0.1" if host == "localhost" else host, port
    raise ValueError(f'expected "{SYSTEM}", or HOST:PORT such as 127.0.0.1:53, got {text!r}')


def dns_faults(dns: Dns) -> Iterator[tuple[str, str]]:
    """The key and the complaint, for each value that its type alone does not rule out."""
    if dns.resolver not in ("", SYSTEM):
        try:
            parse_resolver(dns.resolver)
        except ValueError as error:
            yield "dns.resolver", str(error)
    if dns.lists and not dns.resolver:
        yield "dns.lists", "needs dns.resolver"
    if len(dns.lists) > MAX_LISTS:
        yield "dns.lists", f"expected at most {MAX_LISTS}, got {len(dns.lists)}"
    weights: dict[str, float] = {}
    for entry in dns.lists:
        yield from _list_faults(entry)
        if weights.setdefault(entry.test_name, entry.weight) != entry.weight:
            text = f"lists that share {entry.test_name} need the same points, or each its own name"
            yield "dns.lists.points", text


def _list_faults(entry: DnsList) -> Iterator[tuple[str, str]]:
    if not _ZONE.fullmatch(entry.zone):
        yield "dns.lists.zone", f"expected a domain such as bl.example, got {entry.zone!r}"
    # Mail rules look for "yes" anywhere in X-Spam-Status.
    if not _NAME.fullmatch(entry.name) or "yes" in entry.name.lower():
        yield "dns.lists.name", f'expected up to 26 of A-Z a-z 0-9 _, no "yes", got {entry.name!r}'
    if entry.whole_hosts and entry.of != "link":
        yield "dns.lists.whole_hosts", 'needs of = "link"'
    is_domain = entry.of == "link" and _HOST_NAME.fullmatch(entry.test_entry)
    if entry.test_entry and not (is_domain or ip_of(entry.test_entry)):
        text = f"expected an IP address or, in a link list, a domain, got {entry.test_entry!r}"
        yield "dns.lists.test_entry", text
    for code in entry.codes:
        try:
            parse_code(code)
        except ValueError:
            expected = "an address or network in 127.0.0.0/8, or a mask from &1 to &255"
            yield "dns.lists.codes", f"expected {expected}, got {code!r}"


def parse_code(text: str) -> Callable[[ipaddress.IPv4Address], bool]:
    """One of a list's `codes`, as a test of an answer."""
    if (mask := _MASK.fullmatch(text)) and 0 < (bits := int(mask[1])) < 256:
        return lambda answer: bool(int(answer) & bits)
    network = ipaddress.IPv4Network(text)
    if not network.subnet_of(RETURN_CODES):
        raise ValueError(text)
    return lambda answer: answer in network
