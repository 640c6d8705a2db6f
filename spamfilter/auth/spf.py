"""SPF (RFC 7208), evaluated by spftrace over our resolver."""

import re
from contextlib import nullcontext
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network
from itertools import takewhile

from spftrace import BaseResolver, Evaluator, Limits, SpfPermError
from spftrace.macros import MacroContext
from spftrace.parser import Term, parse

from spamfilter.auth import limits
from spamfilter.auth.resolver import Queries
from spamfilter.auth.results import Identity
from spamfilter.caching import cached_if_short
from spamfilter.config.addresses import ip_of
from spamfilter.mail.domains import NAME_CHARACTERS, domain_name
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.message import Message
from spamfilter.mail.sender import Result

_RESULTS: dict[str, Result] = {
    "pass": "pass",
    "fail": "fail",
    "softfail": "softfail",
    "temperror": "unknown",
}
_SENDER_FIELDS = ("return-path", "x-envelope-from")
_LONG_TERM = re.compile(rf"(?<![^ ])[^ ]{{{limits.SPF_TERM_CHARACTERS + 1}}}")
_LIBRARY_SECONDS = 60  # above any dns.seconds, since the message's deadline is the one that counts


async def check_spf(queries: Queries, envelope: Envelope, message: Message) -> Identity:
    if envelope.login:  # a login writing to another organisation here: SPF does not apply
        return Identity("", "none")
    sender = _recorded_sender(message) if envelope.mail_from is None else envelope.mail_from
    if sender is None or not envelope.outside_client:
        # The sender of local mail is no evidence against it, whichever domain it names.
        return Identity(None, "unknown")
    domain, result = await evaluate(queries, envelope._replace(mail_from=sender))
    return Identity(domain, _RESULTS.get(result, "none"))


async def evaluate(queries: Queries, envelope: Envelope) -> tuple[str, str]:
    """The domain that was checked, and one of the results in RFC 7208, section 2.6."""
    local_part, _, domain = (envelope.mail_from or envelope.helo).rpartition("@")
    domain = domain_name(domain)
    evaluator = _Evaluator(
        _Source(queries, envelope.client), Limits(time_limit=_LIBRARY_SECONDS, max_queries=None)
    )
    sender, helo = f"{local_part[:NAME_CHARACTERS]}@{domain}", envelope.helo[:NAME_CHARACTERS]
    return domain, (await evaluator.evaluate(envelope.client, sender, helo)).verdict


def _recorded_sender(message: Message) -> str | None:
    """The envelope sender from the header. Only fields above our server's Received are trusted."""
    header = message.strict_header
    if "received" in header.values:
        for name, value in takewhile(lambda field: field[0] != "received", header.fields):
            if name in _SENDER_FIELDS:
                return value.removeprefix("<").removesuffix(">")
    return None


class _Evaluator(Evaluator):
    """A host without an address of the client's family is no void lookup.

    RFC 7208, section 4.6.4, allows two terms that find nothing. The library counts every empty
    answer, so three hosts without AAAA would make a sound record an error for all IPv6 clients.
    """

    async def _eval_mechanism(self, term: Term, ctx: MacroContext) -> bool:
        is_exempt = term.name == "mx" or (term.name in ("a", "ptr") and not ctx.is_v4)
        with self.session.void_exempt() if is_exempt else nullcontext():
            return await super()._eval_mechanism(term, ctx)


class _Source(BaseResolver):
    """The DNS as one evaluation sees it. The library itself takes records of any size."""

    def __init__(self, queries: Queries, client: str) -> None:
        self._queries, self._client = queries, ip_of(client)
        self._asked = self._bytes = self._macros = 0

    async def _lookup(self, name: str, rtype: str) -> tuple[str, list[str]]:
        self._asked += 1
        is_allowed = self._asked <= limits.SPF_QUERIES
        records = await self._queries.lookup(name, rtype) if is_allowed else None
        if records is None:
            return "SERVFAIL", []
        return "NOERROR", list(map(self._policy, records) if rtype == "TXT" else records)

    def _policy(self, record: str) -> str:
        if record[:6].lower() != "v=spf1":
            return ""  # blank, or the library would expand the macros of an unused exp= text
        self._bytes += len(record)
        self._macros += record.count("%")
        is_too_much = self._bytes > limits.SPF_BYTES or self._macros > limits.SPF_MACROS
        if is_too_much or _LONG_TERM.search(record):
            raise SpfPermError("the records are too large")
        return _for_client(record, self._client) if self._client else record


def _for_client(record: str, client: IPv4Address | IPv6Address) -> str:
    """A record with the same result for this client, but with no networks.

    Large senders list dozens, and the library would parse each of them for each message.
    """
    kept = []
    for text, network in _terms(record):
        if network is None:
            kept.append(text)
        elif client in network:
            return " ".join([*kept, text.lower().partition("ip")[0] + "all"])  # with its qualifier
    return " ".join(kept)


@cached_if_short(limits.CACHED_POLICIES, limits.CACHED_POLICY_CHARACTERS)
def _terms(record: str) -> list[tuple[str, IPv4Network | IPv6Network | None]]:
    """Each with the network that it names, if any. A malformed record is left in one piece."""
    try:
        terms = parse(record).terms
    except SpfPermError:
        return [(record, None)]
    return [("v=spf1", None), *[(term.raw, _network(term)) for term in terms]]


def _network(term: Term) -> IPv4Network | IPv6Network | None:
    if not term.is_mechanism or term.name not in ("ip4", "ip6"):
        return None
    return ip_network(f"{term.arg}/{term.cidr4 if term.name == 'ip4' else term.cidr6}", False)
