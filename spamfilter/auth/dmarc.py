"""Finds the DMARC policy of a From domain (RFC 7489, section 6.6.3)."""

import re
from typing import Any

from dmarc import DMARC, DMARCAlignment, RecordSyntaxError

from spamfilter.auth import limits
from spamfilter.auth.resolver import Queries, together
from spamfilter.auth.results import DmarcPolicy
from spamfilter.caching import cached_if_short
from spamfilter.mail.domains import registered_domain

_VERSION = re.compile(r"[vV][ \t]*=[ \t]*DMARC1[ \t]*(;|\Z)")
# Every tag that we use has this form.
_PLAIN_TAG = re.compile(r"\s*+[a-z]++\s*+=\s*+\w++\s*+", re.I | re.A)
_MILDER = {"reject": "quarantine", "quarantine": "none", "none": "none"}


async def find_policy(queries: Queries, domain: str) -> DmarcPolicy:
    """A forger chooses the subdomain, so if its lookup fails, the parent's record still counts."""
    owners = dict.fromkeys([domain, registered_domain(domain)])
    answers = await together(queries.lookup(f"_dmarc.{owner}", "TXT") for owner in owners)
    for owner, texts in zip(owners, answers, strict=True):
        if records := list(filter(_VERSION.match, texts or ())):
            return _read(records[0], domain, owner) if len(records) == 1 else DmarcPolicy(domain)
    return DmarcPolicy(domain, is_unknown=None in answers)


@cached_if_short(limits.CACHED_POLICIES, limits.CACHED_POLICY_CHARACTERS)
def _parsed(text: str) -> Any:
    # The library refuses a whole record for one malformed tag, which the RFC ignores.
    tags = ";".join(filter(_PLAIN_TAG.fullmatch, text.split(";")))
    try:
        return DMARC().parse_record(tags, "", strict=False)
    except RecordSyntaxError:
        return None


def _read(text: str, domain: str, owner: str) -> DmarcPolicy:
    if not (record := _parsed(text)):
        return DmarcPolicy(domain)
    action = (owner != domain and record.sp.value) or record.p.value
    # Mail outside a pct= sample gets the next milder action (section 6.6.4). Below 100 we treat all
    # mail as outside it, so that verdicts are repeatable. The library reads t=y as pct=0.
    return DmarcPolicy(
        domain,
        _MILDER[action] if record.pct < 100 else action,
        record.aspf is DMARCAlignment.STRICT,
        record.adkim is DMARCAlignment.STRICT,
    )
