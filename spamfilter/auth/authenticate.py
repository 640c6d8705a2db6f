"""Runs SPF, DKIM, ARC and DMARC on a message.

They start together and share one deadline. None waits for another, and each has its own share of
queries. One that fails or runs out of time reports that it does not know, and the others count.
"""

import asyncio
import re

from msgspec.structs import replace

from spamfilter.auth.arc import check_arc
from spamfilter.auth.dkim import SignedMessage, check_dkim
from spamfilter.auth.dmarc import find_policy
from spamfilter.auth.resolver import Queries, Resolver, together
from spamfilter.auth.results import conclude
from spamfilter.auth.spf import check_spf
from spamfilter.mail import budgets
from spamfilter.mail.authors import Authors
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.message import Message
from spamfilter.mail.sender import Authentication

_REWRITTEN_SENDER = re.compile(r"srs[01][=+-]", re.I)  # as a forwarder writes it, by SRS


async def authenticate(
    resolver: Resolver, envelope: Envelope, message: Message, authors: Authors
) -> Authentication:
    queries, domains = Queries(resolver), authors.domains[: budgets.AUTHORS]
    signed = SignedMessage(message, queries)
    others = (
        asyncio.create_task(check_dkim(signed, domains)),
        asyncio.create_task(check_arc(signed, domains)),
        asyncio.create_task(together(find_policy(queries, domain) for domain in domains)),
    )
    spf = await check_spf(queries, envelope, message)
    signatures, arc, policies = await others[0], await others[1], await others[2]
    results = conclude(spf, signatures, arc.result, policies, authors.is_sole)
    by_srs = results.spf_domain if _REWRITTEN_SENDER.match(envelope.mail_from or "") else ""
    return replace(results, forwarder=(arc.domain if arc.result == "pass" else by_srs) or "")
