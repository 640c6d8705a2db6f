"""Verifies the signature fields of DKIM and ARC (RFC 6376, section 6.1).

dkimpy's own verifier copies a whole message several times for each signature, and takes keys and
fields of any size. So only its parts are used here, after the sizes have been checked. The body is
hashed by `body_hash`, at most once in each form, and only for a signature that has verified: a
forged one costs no more on a large message than on a small one.
"""

import asyncio
import base64
import hashlib
import re
from collections.abc import Sequence
from typing import NamedTuple

import dkim
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ed25519, padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256
from dkim.canonicalization import CanonicalizationPolicy, InvalidCanonicalizationPolicyError
from dkim.crypto import parse_public_key
from dkim.util import InvalidTagValueList, parse_tag_value

from spamfilter.auth import limits
from spamfilter.auth.body_hash import BodyHash, hash_body
from spamfilter.auth.resolver import Queries, together
from spamfilter.auth.results import Identity
from spamfilter.caching import cached_if_short
from spamfilter.mail.domains import domain_name, is_aligned
from spamfilter.mail.message import Message
from spamfilter.mail.sender import Result

Field = tuple[bytes, bytes]  # the name, and all that follows the colon, as they were sent
Key = rsa.RSAPublicKey | ed25519.Ed25519PublicKey  # RFC 6376, section 3.6.1, and RFC 8463

FIELD = re.compile(rb"([^:]*+):(.*+\n?(?>[ \t].*+\n?)*+)")
_VALUE_OF_B = re.compile(rb"((?:\A|;)\s*+b\s*+=)[^;]*+")
# dkimpy's patterns take quadratic time over white space. No signer indents this far.
_LONG_SPACE = re.compile(rb"(?<!\s)\s{80}")
_KEY_TYPES = {b"rsa-sha256": b"rsa", b"ed25519-sha256": b"ed25519"}  # no rsa-sha1: RFC 8301
_REQUIRED_TAGS = (b"v", b"a", b"b", b"bh", b"d", b"h", b"s")


class Signature(NamedTuple):
    field: Field
    tags: dict[bytes, bytes]  # none if the field is malformed or too large
    domain: str
    key_name: str  # empty if the signature names no key that we could verify it with

    @classmethod
    def of(cls, field: Field) -> "Signature":
        tags = _tags(field[1], limits.SIGNATURE_BYTES)
        domain, selector = [
            domain_name(tags.get(tag, b"").decode(errors="replace")) for tag in (b"d", b"s")
        ]
        is_usable = domain and selector and tags.get(b"a") in _KEY_TYPES
        return cls(field, tags, domain, f"{selector}._domainkey.{domain}" if is_usable else "")

    @property
    def signed_names(self) -> list[bytes]:
        return _items(self.tags.get(b"h", b"").lower())


class SignedMessage:
    def __init__(self, message: Message, queries: Queries) -> None:
        self._message = message
        self._queries = queries
        self._body_hashes: dict[bool, asyncio.Task[BodyHash | None]] = {}
        self._signed_bytes = 0
        self._fields: dict[bytes, list[Field]] = {}
        end = message.header.end
        is_signed = "dkim-signature" in message.header.values or "arc-seal" in message.header.values
        if is_signed and message.is_well_formed and end <= limits.HEADER_BYTES:
            fields = FIELD.findall(message.data, 0, end)
            for name, value in fields if len(fields) <= limits.HEADER_FIELDS else ():
                self._fields.setdefault(name.rstrip().lower(), []).append((name, value))

    def fields(self, name: bytes) -> list[Field]:
        """From the top down."""
        return self._fields.get(name, [])

    async def verify(self, signature: Signature, required_tags: Sequence[bytes]) -> Result:
        """Of a DKIM-Signature or an ARC-Message-Signature: the fields in h=, and the body."""
        names = signature.signed_names
        if b"from" not in names or len(names) > limits.SIGNED_NAMES:
            return "fail"
        # Fields are signed from the bottom up. Taking one extra From makes an added From fail.
        unused = {name: reversed(self.fields(name)) for name in names}
        covered = [field for name in (*names, b"from") if (field := next(unused[name], None))]
        result = await self.verify_fields(signature, required_tags, covered)
        return await self._verify_body(signature) if result == "pass" else result

    async def verify_fields(
        self, signature: Signature, required_tags: Sequence[bytes], covered: list[Field]
    ) -> Result:
        """`covered` is in the order of signing."""
        self._signed_bytes += sum(len(name) + len(value) for name, value in covered)
        is_too_large = self._signed_bytes > limits.SIGNED_BYTES
        if is_too_large or not signature.key_name or not _is_sound(signature, required_tags):
            return "fail"
        records = await self._queries.lookup(signature.key_name, "TXT")
        if records is None:
            return "unknown"
        # A wildcard may put other TXT records beside the key.
        key = next((record for record in records if "p=" in record.replace(" ", "")), "")
        return "pass" if _verifies(signature, key, covered) else "fail"

    async def _verify_body(self, signature: Signature) -> Result:
        is_relaxed = signature.tags.get(b"c", b"").endswith(b"/relaxed")
        if is_relaxed not in self._body_hashes:
            data, start = self._message.data, self._message.header.body_start
            hashing = hash_body(self._queries, data, start, is_relaxed)
            self._body_hashes[is_relaxed] = asyncio.create_task(hashing)
        body = await self._body_hashes[is_relaxed]
        # Text after l= is unsigned. A forger or a mailing list may have added it.
        if body is None or int(signature.tags.get(b"l") or body.length) < body.length:
            return "unknown"
        signed_digest = b"".join(signature.tags[b"bh"].split())
        return "pass" if signed_digest == base64.b64encode(body.digest) else "fail"


async def check_dkim(message: SignedMessage, author_domains: Sequence[str]) -> list[Identity]:
    """Signatures past the limit count as absent, or a forger could escape DMARC by adding some."""
    fields = message.fields(b"dkim-signature")[: limits.SIGNATURES_READ]
    signatures = list(map(Signature.of, fields))
    if len(signatures) > limits.SIGNATURES:
        signatures.sort(key=lambda signature: not _is_of_author(signature.domain, author_domains))
        del signatures[limits.SIGNATURES :]
    results = await together(message.verify(s, _REQUIRED_TAGS) for s in signatures)
    return [Identity(s.domain, result) for s, result in zip(signatures, results, strict=True)]


def _is_of_author(domain: str, author_domains: Sequence[str]) -> bool:
    return any(is_aligned(domain, author) for author in author_domains)


def _tags(text: bytes, most_bytes: int) -> dict[bytes, bytes]:
    if len(text) > most_bytes or text.count(b";") > limits.TAGS:
        return {}
    try:
        return dict(parse_tag_value(text))
    except InvalidTagValueList:
        return {}


def _items(value: bytes) -> list[bytes]:
    return [item.strip() for item in value.split(b":")]


def _is_sound(signature: Signature, required_tags: Sequence[bytes]) -> bool:
    if _LONG_SPACE.search(signature.field[1]):
        return False
    is_arc = signature.field[0].lower().startswith(b"arc-")
    # dkimpy knows only RSA for ARC. `key_name` checks the algorithm for both kinds of field.
    tags = signature.tags | {b"a": b"rsa-sha256"}
    try:
        dkim.validate_signature_fields(tags, required_tags, is_arc)
    except (dkim.DKIMException, ValueError, IndexError):
        return False
    return len(b"".join(signature.tags[b"b"].split())) <= limits.RSA_BITS[-1] // 6 + 4  # base64


def _verifies(signature: Signature, record: str, covered: list[Field]) -> bool:
    tags, key = read_key(record)
    if key is None or not _allows(tags, signature):
        return False
    try:
        form = CanonicalizationPolicy.from_c_value(signature.tags.get(b"c"))
    except InvalidCanonicalizationPolicyError:
        return False
    name, value = signature.field
    fields = form.canonicalize_headers([*covered, (name, _VALUE_OF_B.sub(rb"\1", value))])
    text = b"".join(map(b":".join, fields)).removesuffix(b"\r\n")
    return _has_signed(key, text, signature.tags[b"b"])


def _allows(key: dict[bytes, bytes], signature: Signature) -> bool:
    """Whether a key's tags permit this use (RFC 6376, section 3.6.1)."""
    identity = signature.tags.get(b"i", b"").lower()
    is_for_subdomain = b"@" in identity and not identity.endswith(b"@" + signature.domain.encode())
    return (
        key.get(b"v", b"DKIM1") == b"DKIM1"
        and key.get(b"k", b"rsa") == _KEY_TYPES[signature.tags[b"a"]]
        and b"sha256" in _items(key.get(b"h", b"sha256"))
        and not {b"*", b"email"}.isdisjoint(_items(key.get(b"s", b"*")))
        and not (is_for_subdomain and b"s" in _items(key.get(b"t", b"")))
    )


@cached_if_short(limits.CACHED_KEYS, limits.KEY_BYTES)
def read_key(record: str) -> tuple[dict[bytes, bytes], Key | None]:
    tags = _tags(record.encode("latin-1"), limits.KEY_BYTES)
    return tags, public_key(tags.get(b"k", b"rsa"), tags[b"p"]) if b"p" in tags else None


def public_key(kind: bytes, text: bytes) -> Key | None:
    """From the k= and p= tags. None if the key is revoked, malformed, too short or too costly."""
    try:
        data = base64.b64decode(text)
        if kind == b"ed25519":
            return ed25519.Ed25519PublicKey.from_public_bytes(data)
        numbers = parse_public_key(data)
        modulus, exponent = numbers["modulus"], numbers["publicExponent"]
        if modulus.bit_length() in limits.RSA_BITS and exponent in limits.RSA_EXPONENTS:
            return rsa.RSAPublicNumbers(exponent, modulus).public_key()
    except Exception:  # for a malformed key, dkimpy's ASN.1 reader raises errors of many kinds
        pass
    return None


def _has_signed(key: Key, text: bytes, signature: bytes) -> bool:
    """`signature` is the value of the b= tag."""
    try:
        value = base64.b64decode(signature)
        if isinstance(key, rsa.RSAPublicKey):
            key.verify(value, text, padding.PKCS1v15(), SHA256())
        else:
            key.verify(value, hashlib.sha256(text).digest())
    except (InvalidSignature, ValueError):
        return False
    return True
