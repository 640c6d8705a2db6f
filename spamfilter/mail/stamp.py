"""A message's identity, and the signed header that tells us later what we decided about it.

When a message comes back as feedback, our headers and those of later servers are cut off, so
learning sees what scoring saw and no record of the scan is needed. We put the stamp on top, but a
spamd client may put it anywhere. So it also counts the Received fields that were there at the scan.

Two signatures bind the stamp to its message: one covers the body, and one the Message-ID, Date,
From and To. Either is enough, because a later server may add a footer, or add and rewrite fields.
A sender can still write a message that later servers change in both places. So a stamp that fails
proves nothing, but what it claims is still a reason not to learn: see `read_marking`.
"""

import hashlib
import hmac
import re
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from spamfilter.mail.marking import as_scanned, without_subject_tag
from spamfilter.mail.message import CHANGED_IN_DELIVERY, Header, Message, lasting_bytes
from spamfilter.mail.sender import UNCHECKED, Authentication

NOTICE = "X-Spam-Notice"
_HEADING_FIELDS = ("message-id", "date", "from", "to")
_STAMP_FIELD = re.compile(rb"^X-Spam-Stamp:((?:.*+\n)(?>[ \t].*+\n)*+)", re.I | re.M)
_STAMP = re.compile(
    rb"(v=1 verdict=([a-z]+) score=(-?\d{1,4}\.\d) time=(\d{1,12})"
    rb" category=([\w.-]{0,64}) tag=(\d\d?) pass=(\d\d?) id=([0-9a-f]{32})(?: to=([0-9a-f]{16}))?"
    rb"(?: hops=(\d{1,9}))?(?: client=([0-9a-fA-F:.]{2,45}))?"
    rb"(?: auth=([a-z.]{1,60}) by=([\w.,-]{1,200}))?(?: tests=([\w:,.-]{1,700}))?( shadow=1)?"
    rb"(?: held=([\w.@+%-]{1,128}))?)"
    rb" sig=([0-9a-f]{32})\.([0-9a-f]{32})"
)
_STAMP_BYTES = 2000
# With these the line stays under 998 characters, where servers would fold it inside a word.
_DOMAINS_CHARACTERS = 200
_TESTS_CHARACTERS = 380
_RULE_CHARACTERS = 128  # taken out of _TESTS_CHARACTERS
_STAMPS_TRIED = 5
_CLIENT = re.compile(r"[0-9a-fA-F:.]{2,45}")
_DOMAIN = re.compile(r"[\w.-]+", re.ASCII)
_RESULTS = ("author", "spf", "dkim", "arc", "dmarc")  # of `Authentication`
_TAG = re.compile(r"\[[ -\\^-~]{1,30}\]")
_TRIAL = " shadow=1"
_TEST = re.compile(r"(\w+):(-?\d+\.\d)")
_CLAIM = re.compile(r"\b(verdict|time|category)=([\w.-]{1,64})")


class Stamp(NamedTuple):
    verdict: str
    score: float
    time: int
    category: str
    tag_length: int
    passes: int  # through the filter in quick succession; more than a few mean a loop
    identity: bytes
    recipient: bytes = b""  # a hash of the envelope recipient, if there was only one
    tests: Sequence[tuple[str, float]] = ()  # what the checks found, with the starting weights
    authentication: Authentication = UNCHECKED
    client: str = ""
    is_trial: bool = False  # the verdict was given in a trial, and nothing was filed by it
    hops: int | None = None  # Received fields at the scan; None in stamps from version 0.1.0
    held_by: str = ""  # the rule that put the message into the hold queue


class Marking(NamedTuple):
    """What our headers on a message say, whether or not the stamp verifies."""

    verdict: str = ""
    time: str = ""
    category: str = ""
    is_trial: bool = False


def identity(message: Message) -> bytes:
    """The same for a message as sent and as delivered. Ledgers store it, so it must not change."""
    header = message.header
    digest = hashlib.sha256(header.body_digest)
    if header.fields:
        digest.update(_joined(header, (*_HEADING_FIELDS, "subject")))
    else:
        for block in lasting_bytes(message.data, 0, header.end):
            digest.update(block)
    return digest.digest()[:16]


def sign(stamp: Stamp, message: Message, key: bytes) -> str:
    """The value of the X-Spam-Stamp header."""
    text = (
        f"v=1 verdict={stamp.verdict} score={stamp.score:.1f} time={stamp.time}"
        f" category={stamp.category} tag={stamp.tag_length} pass={stamp.passes}"
        f" id={stamp.identity.hex()}"
    )
    if stamp.recipient:
        text += f" to={stamp.recipient.hex()}"
    text += f" hops={sum(name == 'received' for name, _ in message.strict_header.fields)}"
    if _CLIENT.fullmatch(stamp.client):
        text += f" client={stamp.client}"
    if (results := stamp.authentication) != UNCHECKED:
        names = (results.spf_domain, results.forwarder, *results.signers)
        # A sender chooses these, and any other character would leave the stamp unreadable.
        domains = _listed([n if _DOMAIN.fullmatch(n) else "" for n in names], _DOMAINS_CHARACTERS)
        text += f" auth={'.'.join(getattr(results, name) for name in _RESULTS)} by={domains or ','}"
    rule = quote(stamp.held_by, "@+")[:_RULE_CHARACTERS]
    held = f" held={rule}" if rule else ""
    if tests := [f"{name}:{points:.1f}" for name, points in stamp.tests]:
        text += f" tests={_listed(tests, _TESTS_CHARACTERS - len(held))}"
    if stamp.is_trial:
        text += _TRIAL
    text += held
    # The strict header stays the same when Postfix puts an empty line behind it.
    return f"{text} sig={'.'.join(_signatures(text.encode(), message.strict_header, key))}"


def _listed(items: list[str], characters: int) -> str:
    """As many of the first as fit."""
    while len(text := ",".join(items)) > characters:
        items = items[:-1]
    return text


def notice_signature(message: Message, key: bytes) -> str:
    """The value of `NOTICE`, by which we know a short message as one that we wrote."""
    return hashlib.blake2b(b"notice" + identity(message), key=key, digest_size=16).hexdigest()


def is_notice(message: Message, key: bytes | None) -> bool:
    claim = message.header.values.get(NOTICE.lower(), "").strip().encode(errors="replace")
    return bool(
        claim and key and hmac.compare_digest(claim, notice_signature(message, key).encode())
    )


def read_stamp(message: Message, key: bytes) -> Stamp | None:
    """Our stamp, if one verifies."""
    verified = _verified(message, key)
    return verified[0] if verified else None


def unstamp(message: Message, key: bytes | None) -> tuple[Stamp | None, Message]:
    """Our stamp, if one verifies, and the message as it was scanned.

    With no key, any stamp is believed. That is for measuring, where nothing is at stake.
    """
    if not (verified := _verified(message, key)):
        return None, message
    stamp, field, header = verified
    scanned = Message(as_scanned(message, field.span(), stamp.hops))
    # A spamd client may have taken our headers, but not the tagged subject.
    length = stamp.tag_length or _length_of_sieves_tag(message)
    if not length or identity(scanned) == stamp.identity:
        return stamp, scanned
    header = scanned.strict_header if header is message.strict_header else scanned.header
    return stamp, Message(without_subject_tag(scanned, header, length))


def _length_of_sieves_tag(message: Message) -> int:
    """The shipped Sieve rule puts a word in brackets before the subject of mail with a warning."""
    values = message.header.values
    tag = _TAG.match(values.get("subject", "")) if "x-spam-warning" in values else None
    return tag.end() if tag else 0


def read_marking(message: Message) -> Marking:
    """What our headers claim, without verifying the stamp.

    Mail rules file by these headers without verifying them, so such filing is no user's action.
    """
    fields = message.header.fields
    stamps = [value for name, value in fields if name == "x-spam-stamp"]
    is_trial = bool(stamps) and all(_TRIAL in value for value in stamps)
    # In a trial the status is not removed, so it is the other filter's, or the sender's.
    statuses = [] if is_trial else [value for name, value in fields if name == "x-spam-status"]
    if "x-held-flag" in message.header.values and "x-spam-flag" not in message.header.values:
        return Marking()  # it was released into the inbox
    claims: dict[str, str] = {}
    for item, claim in _CLAIM.findall(" ".join(stamps + statuses)):
        if item not in claims or (item, claim) == ("verdict", "spam"):
            claims[item] = claim
    return Marking(**claims, is_trial=is_trial)


def _verified(message: Message, key: bytes | None) -> tuple[Stamp, re.Match[bytes], Header] | None:
    """The stamp, its field, and the reading of the header under which it verifies."""
    if message.header.fields and "x-spam-stamp" not in message.header.values:
        return None
    for field in islice(_STAMP_FIELD.finditer(message.data, 0, message.header.end), _STAMPS_TRIED):
        if not (line := _STAMP.fullmatch(b" ".join(field[1][:_STAMP_BYTES].split()))):
            continue
        # Version 0.1.0 signed the header up to the empty line.
        for header in (message.strict_header, message.header):
            expected = map(str.encode, _signatures(line[1], header, key or b""))
            if key is None or any(map(hmac.compare_digest, line.groups()[-2:], expected)):
                return _stamp_of(line), field, header
    return None


def _stamp_of(line: re.Match[bytes]) -> Stamp:
    items = [item.decode() for item in line.groups(b"")[1:-2]]
    verdict, score, time, category, tag, passes, *hashes = items[:8]
    hops, client, results, by, tests, trial, held_by = items[8:]
    known_as, recipient = map(bytes.fromhex, hashes)
    weighed = [(name, float(points)) for name, points in _TEST.findall(tests)]
    return Stamp(
        verdict,
        float(score),
        int(time),
        category,
        int(tag),
        int(passes),
        known_as,
        recipient,
        weighed,
        _authentication(results, by)
        if results
        else Authentication.from_older_format(dict(weighed)),
        client,
        bool(trial),
        int(hops) if hops else None,
        unquote(held_by),
    )


def _authentication(results: str, domains: str) -> Authentication:
    spf_domain, forwarder, *signers = f"{domains},".split(",")
    fields: dict[str, Any] = dict(zip(_RESULTS, results.split("."), strict=False))
    return Authentication(
        **fields, signers=tuple(filter(None, signers)), spf_domain=spf_domain, forwarder=forwarder
    )


def _signatures(text: bytes, header: Header, key: bytes) -> list[str]:
    body = header.body_digest
    heading = _joined(header, _HEADING_FIELDS) if header.values.get("message-id") else body
    return [
        hashlib.blake2b(b"%b\0%b" % (text, bound), key=key, digest_size=16).hexdigest()
        for bound in (body, heading)
    ]


def _joined(header: Header, names: tuple[str, ...]) -> bytes:
    text = "\1".join([header.values.get(name, "") for name in names])
    return text.encode().translate(None, CHANGED_IN_DELIVERY)
