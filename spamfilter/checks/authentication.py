"""The tests of SPF, DKIM, DMARC and ARC, and forgeries of the site's own domains."""

from collections.abc import Iterator

from spamfilter.checks.base import DOUBT_POINTS, Ask, Check, Evidence, Kind, Servers, Test

# Spammers pass these with domains of their own, so a pass earns no points.
SENDER_VERIFIED = Test("SENDER_VERIFIED", "SPF or DKIM confirms the domain of the From address.")
SENDER_UNKNOWN = Test("SENDER_UNKNOWN", "The sender could not be checked, as when DNS is down.")
SPF_PASS = Test("SPF_PASS", "The envelope sender's domain allows the host that sent the message.")
DKIM_VALID = Test("DKIM_VALID", "The message has a valid DKIM signature.")
DMARC_PASS = Test("DMARC_PASS", "The message meets the DMARC policy of its From domain.")
ARC_SEALED = Test("ARC_SEALED", "The message has a valid chain of ARC seals from its forwarders.")
# Forwarders and mailing lists cause these in good mail, so together they stay under spam_score.
SPF_FAIL = Test("SPF_FAIL", "The envelope sender's domain forbids the host that sent this.", 1.0)
SPF_SOFTFAIL = Test("SPF_SOFTFAIL", "The envelope sender's domain doubts the sending host.", 0.5)
DKIM_INVALID = Test("DKIM_INVALID", "The message has DKIM signatures, and none is valid.", 0.5)
DMARC_FAIL = Test("DMARC_FAIL", "The From domain uses DMARC, and nothing confirms it.", 1.0)
# These come on top of DMARC_FAIL.
DMARC_QUARANTINE = Test(
    "DMARC_QUARANTINE",
    "The sender's address may be forged: its domain asks that such mail be treated with suspicion.",
    2.0,
    Kind.DOUBT,
)
DMARC_REJECT = Test("DMARC_REJECT", "The From domain asks to reject such mail.", 5.0, Kind.DANGER)
UNREADABLE_FROM = Test(
    "UNREADABLE_FROM",
    "From has more addresses, or is longer, than can be checked for forgery.",
    5.0,
    Kind.DANGER,
)
FORGED_DOMAIN = Test(
    "FORGED_DOMAIN",
    "It comes from outside in the name of our own domain, and nothing authenticates it.",
    7.0,
    Kind.DANGER,
)
FORWARDED_OWN_DOMAIN = Test(
    "FORWARDED_OWN_DOMAIN",
    "It has our own domain, but came through a list or a forwarder, so the sender is not proven.",
    1.0,
    Kind.DOUBT,
)
UNCHECKED_OWN_DOMAIN = Test(
    "UNCHECKED_OWN_DOMAIN",
    "It comes from outside with our own domain, and the sender could not be checked.",
    DOUBT_POINTS,
    Kind.DOUBT,
)

# For each field of `Authentication`, the tests of each result.
_TESTS_OF = {
    "spf": {"pass": [SPF_PASS], "fail": [SPF_FAIL], "softfail": [SPF_SOFTFAIL]},
    "dkim": {"pass": [DKIM_VALID], "fail": [DKIM_INVALID]},
    "arc": {"pass": [ARC_SEALED]},
    "author": {"pass": [SENDER_VERIFIED], "unknown": [SENDER_UNKNOWN]},
    "dmarc": {
        "pass": [DMARC_PASS],
        "fail": [DMARC_FAIL],
        "quarantine": [DMARC_FAIL, DMARC_QUARANTINE],
        "reject": [DMARC_FAIL, DMARC_REJECT],
    },
}


def _prepare(servers: Servers) -> Ask | None:
    if not servers.config.dns.resolver:
        return None
    from spamfilter.auth.authenticate import authenticate

    async def ask(mail: Evidence) -> list[Test]:
        """Other checks need the result too, so it goes into the record."""
        if not mail.is_from_user and servers.has_room_for(mail):
            asked = mail.envelope, mail.message, mail.authors
            mail.authentication = await authenticate(servers.resolver, *asked)
        return []

    return ask


def _find(mail: Evidence) -> Iterator[Test]:
    if not mail.authors.is_complete:
        yield UNREADABLE_FROM
    # A trusted server may have verified one From field while a second hides in a long header.
    is_proven = mail.sender.is_authenticated and set(mail.authors.domains) <= {mail.sender.domain}
    if mail.is_from_outside and not is_proven and mail.claims_our_domain:
        yield from _own_domain_unproven(mail)
    for name, by_result in _TESTS_OF.items():
        for test in by_result.get(getattr(mail.authentication, name), ()):
            # A list or a forwarder breaks signatures, so behind one a failure is only a sign.
            if test.kind is Kind.SIGN or not mail.has_known_carrier:
                yield test


def _own_domain_unproven(mail: Evidence) -> Iterator[Test]:
    if not mail.has_known_carrier:
        is_unchecked = mail.authentication.author == "unknown" or mail.envelope.is_masked
        yield UNCHECKED_OWN_DOMAIN if is_unchecked else FORGED_DOMAIN
    elif not mail.is_ours:
        yield FORWARDED_OWN_DOMAIN


_OWN_DOMAIN = (FORGED_DOMAIN, FORWARDED_OWN_DOMAIN, UNCHECKED_OWN_DOMAIN)
_TESTS = (test for by_result in _TESTS_OF.values() for some in by_result.values() for test in some)
CHECK = Check(
    "Authentication",
    (*dict.fromkeys(_TESTS), UNREADABLE_FROM, *_OWN_DOMAIN),
    _find,
    prepare=_prepare,
)
