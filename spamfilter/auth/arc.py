"""Validates a chain of ARC seals (RFC 8617, section 5.2).

Each forwarder adds a numbered set of three fields: what it found, a signature of the message, and
a seal over all sets so far. The chain is valid if every seal verifies, and so does the newest
signature of the message. That says nothing of who sealed it: any domain can.
"""

import asyncio
import re
from collections.abc import Sequence

from spamfilter.auth import limits
from spamfilter.auth.dkim import Field, Signature, SignedMessage
from spamfilter.auth.results import Identity
from spamfilter.mail.sender import Result, leaves_author_unproven

# In the order in which a seal covers them.
_NAMES = [b"arc-authentication-results", b"arc-message-signature", b"arc-seal"]
_SIGNATURE_TAGS = (b"i", b"a", b"b", b"bh", b"d", b"h", b"s")
_SEAL_TAGS = (b"i", b"a", b"b", b"cv", b"d", b"s")
_INSTANCE = re.compile(rb"(?:\A|;)\s*+i\s*+=\s*+(\d{1,2})\s*+(?:;|\Z)")
_RELAXED = {b"c": b"relaxed/relaxed"}


async def check_arc(message: SignedMessage, author_domains: Sequence[str]) -> Identity:
    """Validates the chain. The result names the last sealer's domain.

    The domain is empty if that sealer's own results show that From was not authenticated.
    """
    if (result := await _validate(message)) != "pass":
        return Identity("", result)
    (_, results), _, seal = _sets(message)[-1]
    text = results.decode(errors="replace")
    is_doubted = any(leaves_author_unproven(text, domain) for domain in author_domains)
    return Identity("" if is_doubted else Signature.of(seal).domain, result)


async def _validate(message: SignedMessage) -> Result:
    if not message.fields(b"arc-seal"):
        return "none"
    sets = _sets(message)
    if not sets:
        return "fail"
    newest = Signature.of(sets[-1][1])
    if b"arc-seal" in newest.signed_names:
        return "fail"
    results = await asyncio.gather(
        message.verify(newest._replace(tags=_RELAXED | newest.tags), _SIGNATURE_TAGS),
        *(_verify_seal(message, sets[:count]) for count in range(1, len(sets) + 1)),
    )
    return "fail" if "fail" in results else "unknown" if "unknown" in results else "pass"


def _sets(message: SignedMessage) -> list[tuple[Field, ...]]:
    """The ARC sets, oldest first. Empty unless complete and numbered from 1 with no gap."""
    count = len(message.fields(b"arc-seal"))
    if count > limits.ARC_SETS or any(len(message.fields(name)) != count for name in _NAMES):
        return []
    columns = [sorted(message.fields(name), key=_instance) for name in _NAMES]
    if any(list(map(_instance, column)) != list(range(1, count + 1)) for column in columns):
        return []
    return list(zip(*columns, strict=True))


def _instance(field: Field) -> int:
    found = _INSTANCE.search(field[1])
    return int(found[1]) if found else 0


async def _verify_seal(message: SignedMessage, sets: list[tuple[Field, ...]]) -> Result:
    """Verifies the seal of the last of these sets."""
    *covered, field = [field for fields in sets for field in fields]
    seal = Signature.of(field)
    if b"h" in seal.tags or seal.tags.get(b"cv") != (b"pass" if len(sets) > 1 else b"none"):
        return "fail"
    seal = seal._replace(tags=seal.tags | _RELAXED)
    return await message.verify_fields(seal, _SEAL_TAGS, covered)
