"""Signs a message with DKIM (RFC 6376 and RFC 8463), in the relaxed forms."""

import base64
import hashlib
import re
import time
from collections import defaultdict
from collections.abc import Sequence

from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256

from spamfilter.auth.body_hash import canonical_body
from spamfilter.auth.dkim import FIELD
from spamfilter.auth.keys import Key
from spamfilter.mail.message import Message

# Each is named once more than it occurs, so that nobody can add one.
_OVERSIGNED = (
    *(b"from", b"reply-to", b"to", b"cc", b"subject", b"in-reply-to", b"references"),
    *(b"mime-version", b"content-type", b"content-transfer-encoding"),
)
# The same, but only if the message has one. A server or a list may add those that are missing.
_IF_PRESENT = (b"date", b"message-id", b"sender", b"list-unsubscribe", b"list-unsubscribe-post")
_MOST_OF_A_NAME = 5  # from the bottom; with more, the signature would only fail
_SPACE = re.compile(rb"[ \t]+")
_LINE = re.compile(r".{1,72}")
_NAMES_PER_LINE = 4


def sign(message: Message, keys: Sequence[Key]) -> list[str]:
    """The value of a DKIM-Signature field for each key."""
    header, body = message.strict_header, hashlib.sha256()  # as the next server will read it
    for block in canonical_body(message.data, header.body_start, is_relaxed=True):
        body.update(block)
    values = defaultdict(list)
    for name, value in FIELD.findall(message.data, 0, header.end):
        values[name.rstrip().lower()].append(value)
    names, text = [], b""
    for name in (*_OVERSIGNED, *filter(values.get, _IF_PRESENT)):
        signed = values[name][::-1][:_MOST_OF_A_NAME]
        names += [name.decode()] * (len(signed) + 1)
        text += b"".join(_relaxed(name, value) + b"\r\n" for value in signed)
    return [_signature(key, names, text, body.digest()) for key in keys]


def _signature(key: Key, names: list[str], fields: bytes, body_hash: bytes) -> str:
    lines = (names[at : at + _NAMES_PER_LINE] for at in range(0, len(names), _NAMES_PER_LINE))
    tags = (
        f"v=1; a={key.algorithm}-sha256; c=relaxed/relaxed; t={int(time.time())}",
        f"d={key.domain}; s={key.selector}",
        "h=" + ":\r\n\t".join(map(":".join, lines)),
        f"bh={base64.b64encode(body_hash).decode()}",
        "b=",
    )
    value = ";\r\n\t".join(tags)
    text = fields + _relaxed(b"dkim-signature", value.encode())
    if isinstance(key.private, rsa.RSAPrivateKey):
        signature = key.private.sign(text, padding.PKCS1v15(), SHA256())
    else:
        signature = key.private.sign(hashlib.sha256(text).digest())
    return value + "\r\n\t".join(_LINE.findall(base64.b64encode(signature).decode()))


def _relaxed(name: bytes, value: bytes) -> bytes:
    return name + b":" + _SPACE.sub(b" ", value.replace(b"\r\n", b"")).strip(b" ")
