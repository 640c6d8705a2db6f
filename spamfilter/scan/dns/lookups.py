"""Runs all the DNS checks of a message.

The checks start together and share one deadline. None waits for another, and each has its own
share of queries. So nothing that a sender puts into a message, or into a zone of their own, can
delay the answer of a client list or take its place. A check that fails or runs out of time
reports that it does not know, and the others still count.
"""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from spamfilter.config.dns import Dns
from spamfilter.logs import log, where
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.extract import Extract
from spamfilter.mail.message import Message
from spamfilter.scan.checks.authentication import Evidence, authentication_tests
from spamfilter.scan.checks.base import Findings, Test
from spamfilter.scan.checks.dns_lists import list_tests
from spamfilter.scan.dns.arc import check_arc
from spamfilter.scan.dns.authors import read_authors
from spamfilter.scan.dns.dkim import check_dkim
from spamfilter.scan.dns.dmarc import find_policy
from spamfilter.scan.dns.lists import BlockList, client_entries, link_entries
from spamfilter.scan.dns.resolver import Queries, Resolver
from spamfilter.scan.dns.signatures import SignedMessage
from spamfilter.scan.dns.spf import check_spf
from spamfilter.scan.dns.together import together

_T = TypeVar("_T")


class Lookups:
    """Make one for a process and keep it: it holds the cache. It opens no socket until it runs."""

    def __init__(self, settings: Dns) -> None:
        self._resolver = Resolver(settings)
        self._lists = [BlockList(entry, self._resolver) for entry in settings.lists]

    async def run(self, envelope: Envelope, message: Message, extract: Extract) -> Findings:
        """Never raises. `envelope.client` is the outside client, or empty if there is none."""
        queries = Queries(self._resolver)
        listed = asyncio.create_task(_guarded(self._ask_lists(queries, envelope, extract), ()))
        found = await _guarded(_authenticate(queries, envelope, message, extract), Findings())
        return Findings(found.tests + await listed, found.signers)

    async def _ask_lists(
        self, queries: Queries, envelope: Envelope, extract: Extract
    ) -> tuple[Test, ...]:
        entries = {"client": client_entries(envelope.client)}
        if any(each.settings.of == "link" for each in self._lists):
            entries["link"] = link_entries(extract.link_hosts)
        asking = (each.holds_any(queries, entries[each.settings.of]) for each in self._lists)
        hits = await together(_guarded(answer, False) for answer in asking)
        return list_tests(each.settings for each, hit in zip(self._lists, hits, strict=True) if hit)


async def _authenticate(
    queries: Queries, envelope: Envelope, message: Message, extract: Extract
) -> Findings:
    authors, signed = read_authors(message, extract), SignedMessage(message, queries)
    spf, signatures, arc, policies = await asyncio.gather(
        check_spf(queries, envelope, message),
        check_dkim(signed, authors.domains),
        check_arc(signed),
        together(find_policy(queries, domain) for domain in authors.domains),
    )
    tests = authentication_tests(Evidence(spf, signatures, arc, policies, authors.is_sole))
    signers = [domain for domain, outcome in signatures if domain and outcome == "pass"]
    return Findings(tuple(tests), tuple(dict.fromkeys(signers)))


async def _guarded(check: Awaitable[_T], nothing: _T) -> _T:
    try:
        return await check
    except Exception as error:
        log.error("dns check failed", fault=where(error))
        return nothing
