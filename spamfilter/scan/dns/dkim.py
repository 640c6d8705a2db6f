"""Chooses which DKIM signatures to verify (RFC 6376), and verifies them side by side."""

from collections.abc import Sequence

from spamfilter.scan.checks.authentication import Identity, is_aligned
from spamfilter.scan.dns import limits
from spamfilter.scan.dns.signatures import Signature, SignedMessage
from spamfilter.scan.dns.together import together

_REQUIRED_TAGS = (b"v", b"a", b"b", b"bh", b"d", b"h", b"s")


async def check_dkim(message: SignedMessage, author_domains: Sequence[str]) -> list[Identity]:
    """Signatures past the limit count as absent, or a forger could escape DMARC by adding some."""
    signatures = list(
        map(Signature.of, message.fields(b"dkim-signature")[: limits.SIGNATURES_READ])
    )
    if len(signatures) > limits.SIGNATURES:
        signatures.sort(key=lambda signature: not _is_of_author(signature.domain, author_domains))
        del signatures[limits.SIGNATURES :]
    outcomes = await together(message.verify(s, _REQUIRED_TAGS) for s in signatures)
    return [Identity(s.domain, outcome) for s, outcome in zip(signatures, outcomes, strict=True)]


def _is_of_author(domain: str, author_domains: Sequence[str]) -> bool:
    return any(is_aligned(domain, author) for author in author_domains)
