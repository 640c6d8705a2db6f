"""A message's identity, and the signed header that tells us later what we decided about it."""

import hashlib
import hmac
import re
from itertools import islice
from typing import NamedTuple

from spamfilter.mail.headers import Fields, first_values, header_end, parse_fields
from spamfilter.mail.splicing import without_subject_tag

# What delivery changes: line ends, folds of long lines, the quoting of "From " in an mbox,
# and NUL, which IMAP servers send as 0x80.
_CHANGED_IN_DELIVERY = b" \t\r\n>\0\x80"
_HEADING_FIELDS = ("message-id", "date", "from", "to")
DIGESTED_BYTES = 1 << 16  # of the body; changing this would change stored identities
_STAMP = re.compile(
    rb"^X-Spam-Stamp: (v=1 verdict=([a-z]+) score=(-?\d{1,4}\.\d) time=(\d{1,12})"
    rb" category=([\w.-]{0,64}) tag=(\d\d?) pass=(\d\d?) id=([0-9a-f]{32}))"
    rb" sig=([0-9a-f]{32})\.([0-9a-f]{32})\r\n",
    re.M,
)
_STAMPS_TRIED = 5


class Stamp(NamedTuple):
    verdict: str
    score: float
    time: int
    category: str
    tag_length: int
    passes: int  # through the filter in quick succession; more than a few mean a loop
    identity: bytes


def body_digest(message: bytes) -> bytes:
    kept = b""
    for start in range(header_end(message), len(message), DIGESTED_BYTES):
        kept += message[start : start + DIGESTED_BYTES].translate(None, _CHANGED_IN_DELIVERY)
        if len(kept) >= DIGESTED_BYTES:
            break
    return hashlib.sha256(kept[:DIGESTED_BYTES]).digest()


def identity(message: bytes, fields: Fields, body: bytes) -> bytes:
    """The same for a message as sent and as delivered. `body` is its `body_digest`."""
    if fields:
        head = _joined(first_values(fields), (*_HEADING_FIELDS, "subject"))
    else:
        head = message[: header_end(message)].translate(None, _CHANGED_IN_DELIVERY)
    return hashlib.sha256(body + head).digest()[:16]


def sign(stamp: Stamp, fields: Fields, body: bytes, key: bytes) -> str:
    """The header's value, bound to the body and, apart from that, to the heading.

    Either is enough: a later server may add a footer, or add and rewrite fields.
    """
    text = (
        f"v=1 verdict={stamp.verdict} score={stamp.score:.1f} time={stamp.time}"
        f" category={stamp.category} tag={stamp.tag_length} pass={stamp.passes}"
        f" id={stamp.identity.hex()}"
    )
    return f"{text} sig={'.'.join(_signatures(text.encode(), fields, body, key))}"


def unstamp(message: bytes, key: bytes) -> tuple[Stamp | None, bytes]:
    """Our stamp, if one verifies, and the message as it was scanned."""
    end = header_end(message)
    if message.find(b"X-Spam-Stamp: ", 0, end) < 0:
        return None, message
    fields, body = parse_fields(message[:end])[0], body_digest(message)
    for found in islice(_STAMP.finditer(message, 0, end), _STAMPS_TRIED):
        text, verdict, score, time, category, tag, passes, known_as, *given = found.groups()
        expected = map(str.encode, _signatures(text, fields, body, key))
        if any(map(hmac.compare_digest, given, expected)):
            stamp = Stamp(
                verdict.decode(),
                float(score),
                int(time),
                category.decode(),
                int(tag),
                int(passes),
                bytes.fromhex(known_as.decode()),
            )
            return stamp, without_subject_tag(message[found.end() :], stamp.tag_length)
    return None, message


def _signatures(text: bytes, fields: Fields, body: bytes, key: bytes) -> list[str]:
    values = first_values(fields)
    heading = _joined(values, _HEADING_FIELDS) if values.get("message-id") else body
    return [
        hashlib.blake2b(b"%b\0%b" % (text, bound), key=key, digest_size=16).hexdigest()
        for bound in (body, heading)
    ]


def _joined(values: dict[str, str], names: tuple[str, ...]) -> bytes:
    text = "\1".join([values.get(name, "") for name in names])
    return text.encode().translate(None, _CHANGED_IN_DELIVERY)
