"""The public keys that DKIM records publish (RFC 6376, section 3.6.1, and RFC 8463)."""

import base64
import hashlib
from functools import lru_cache

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ed25519, padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256
from dkim.crypto import parse_public_key

from spamfilter.scan.dns import limits

Key = rsa.RSAPublicKey | ed25519.Ed25519PublicKey


@lru_cache(maxsize=limits.CACHED_KEYS)
def public_key(kind: bytes, text: bytes) -> Key | None:
    """From the k= and p= tags. None if the key is revoked, malformed, weak or too dear to use."""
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


def has_signed(key: Key, text: bytes, signature: bytes) -> bool:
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
