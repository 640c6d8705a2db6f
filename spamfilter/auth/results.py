"""What SPF, DKIM, ARC and DMARC each found, and what that shows about a message's author.

Every result has three states: it holds, it does not, or it is unknown, as when DNS did not answer
or the protocol did not carry the envelope. A pass needs a result that holds. A failure needs every
result that could have prevented it to be known. An unknown result about some other domain prevents
nothing, so a forger gains nothing by adding a signature from a slow zone of their own.

Alignment is checked here, since the dmarc package treats any parent domain as aligned.
"""

from collections.abc import Sequence
from typing import NamedTuple

from spamfilter.mail.domains import is_aligned, registered_domain
from spamfilter.mail.sender import Authentication, DmarcResult, Result

_STRICTEST_FIRST: dict[str, DmarcResult] = {
    "reject": "reject",
    "quarantine": "quarantine",
    "none": "fail",
}


class Identity(NamedTuple):
    """A domain that SPF or a DKIM signature speaks for."""

    domain: str | None  # None if not even that is known
    result: Result


class DmarcPolicy(NamedTuple):
    """What DMARC says for one From domain."""

    domain: str
    action: str = ""  # "none", "quarantine" or "reject"; empty if no policy is known
    strict_spf: bool = False
    strict_dkim: bool = False
    is_unknown: bool = False  # its lookup failed


def conclude(
    spf: Identity,
    signatures: Sequence[Identity],
    arc: Result,
    policies: Sequence[DmarcPolicy],
    has_sole_author: bool,
) -> Authentication:
    """With several authors none is verified, and the strictest policy that fails applies."""
    author: Result = "none"
    dmarc: DmarcResult = "none"
    failed = set()
    for policy in policies:
        results = _aligned_results(policy, spf, signatures)
        if "pass" in results and has_sole_author:
            author, dmarc = "pass", "pass" if policy.action else "none"
        elif "unknown" in results and has_sole_author:
            author = "unknown"
        elif results.isdisjoint(("pass", "unknown")):
            failed.add(policy.action)
    dmarc = next((result for name, result in _STRICTEST_FIRST.items() if name in failed), dmarc)
    signers = [domain for domain, result in signatures if domain and result == "pass"]
    has_only_failures = {result for _, result in signatures} == {"fail"}
    dkim: Result = "pass" if signers else "fail" if has_only_failures else "none"
    spf_domain = (spf.domain or "") if spf.result == "pass" else ""
    distinct = tuple(dict.fromkeys(signers))
    return Authentication(author, spf.result, dkim, arc, dmarc, distinct, spf_domain)


def _aligned_results(
    policy: DmarcPolicy, spf: Identity, signatures: Sequence[Identity]
) -> set[Result]:
    identities = [(spf, policy.strict_spf), *((each, policy.strict_dkim) for each in signatures)]
    return {
        _result_for(policy, identity)
        for identity, is_strict in identities
        if identity.domain is None or is_aligned(identity.domain, policy.domain, is_strict)
    }


def _result_for(policy: DmarcPolicy, identity: Identity) -> Result:
    domain, result = identity
    if domain in (None, policy.domain):
        return result
    if policy.is_unknown:  # it might ask for strict alignment
        return "unknown" if result == "pass" else result
    # A forger can pick a subdomain whose zone is broken, so a failed lookup there excuses nothing.
    is_subdomain = domain != registered_domain(policy.domain)
    return "none" if result == "unknown" and is_subdomain else result
