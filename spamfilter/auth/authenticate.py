"""Runs SPF, DKIM, ARC and DMARC on a message.

They start together and share one deadline. None waits for another, and each has its own share of
queries. One that fails or runs out of time reports that it does not know, and the others count.
"""

import asyncio

from spamfilter.auth.arc import check_arc
from spamfilter.auth.dkim import SignedMessage, check_dkim
from spamfilter.auth.dmarc import find_policy, read_authors
from spamfilter.auth.resolver import Queries, Resolver, together
from spamfilter.auth.results import conclude
from spamfilter.auth.spf import check_spf
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.extract import Extract
from spamfilter.mail.message import Message
from spamfilter.mail.sender import Authentication


async def authenticate(
    resolver: Resolver, envelope: Envelope, message: Message, extract: Extract
) -> Authentication:
    queries = Queries(resolver)
    authors, signed = read_authors(message, extract), SignedMessage(message, queries)
    spf, signatures, arc, policies = await asyncio.gather(
        check_spf(queries, envelope, message),
        check_dkim(signed, authors.domains),
        check_arc(signed),
        together(find_policy(queries, domain) for domain in authors.domains),
    )
    return conclude(spf, signatures, arc, policies, authors.is_sole)
