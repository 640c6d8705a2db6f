"""The DNS that these tests see, and mail that is signed with its keys."""

import base64
import hashlib

import dkim
import nacl.signing
from dkim.asn1 import INTEGER, SEQUENCE

from tests.support.dns import block_list, listing
from tests.support.servers import DkimKey

FRIEND, FRIEND_6 = "192.0.2.1", "2001:db8::1"
STRANGER, SPAMMER, SPAMMER_6 = "198.51.100.1", "203.0.113.9", "2001:db8:bad::9"
FORWARDER = "192.0.2.77"
PATIENCE = 30  # seconds; a deadline that even a busy machine keeps
_RSA, _ED25519 = DkimKey(), nacl.signing.SigningKey.generate()


def _der(*numbers):
    def item(tag, content):
        return bytes([tag, 0x82]) + len(content).to_bytes(2) + content

    integers = (item(INTEGER, n.to_bytes(n.bit_length() // 8 + 1)) for n in numbers)
    return base64.b64encode(item(SEQUENCE, b"".join(integers)))


def rsa_record(modulus, exponent):
    return "p=" + _der(modulus, exponent).decode()


def _short_key():
    """Of 648 bits, from two Mersenne primes: libraries refuse to make one so short."""
    p, q, e = 2**521 - 1, 2**127 - 1, 65537
    d = pow(e, -1, (p - 1) * (q - 1))
    numbers = (0, p * q, e, d, p, q, d % (p - 1), d % (q - 1), pow(q, -1, p))
    return b"--\n" + _der(*numbers) + b"\n--", rsa_record(p * q, e)


SHORT_KEY, _SHORT_RECORD = _short_key()
_KEYS = {
    "s": _RSA.record,
    "ed": "v=DKIM1; k=ed25519; p=" + base64.b64encode(bytes(_ED25519.verify_key)).decode(),
    "short": _SHORT_RECORD,
    "revoked": "v=DKIM1; p=",
    "garbled": "v=DKIM1; p=MIIBIjAN",
    "huge": rsa_record(2**40_000 - 1, 2**40_000 - 3),
    "steep": rsa_record(2**4096 - 1, 2**4096 - 3),
    "sha1": _RSA.record + "; h=sha1",
    "web": _RSA.record + "; s=web",
    "exact": _RSA.record + "; t=s",
}
_NETWORKS = "ip4:10.1.0.0/16 ip4:192.0.2.8/30 ip6:2001:db8:5::/48"
_POLICIES = {
    "bank.example": "p=reject",
    "strict.example": "p=reject; adkim=s; aspf=s",
    "shop.example": "p=quarantine; sp=none",
    "watch.example": "p=none; sp=reject",
    "sample.example": "p=reject; pct=50",
    "untidy.example": "p=Reject;; stray; pct=many;",
    "spaced.example": "p=reject; ru a=mailto:a@b.example; =; x y=1; fo=1\n1",
    "broken.example": "p=perhaps",
    "xn--bcher-kva.example": "p=reject",
}
_SIGNERS = (
    "bank.example", "news.bank.example", "strict.example", "news.strict.example", "plain.example",
    "other.example", "co.uk", "one.github.io", "xn--bcher-kva.example", "partner.example",
    "lists.example", "alumni.example",
)  # fmt: skip
RECORDS = [
    *((f"{s}._domainkey.bank.example", "TXT", key) for s, key in _KEYS.items() if s != "s"),
    *((f"s._domainkey.{domain}", "TXT", _KEYS["s"]) for domain in _SIGNERS),
    *((f"_dmarc.{domain}", "TXT", f"v=DMARC1; {text}") for domain, text in _POLICIES.items()),
    ("_dmarc.twice.example", "TXT", "v=DMARC1; p=reject"),
    ("_dmarc.twice.example", "TXT", "v=DMARC1; p=none"),
    ("bank.example", "TXT", "v=spf1 mx -all"),
    ("bank.example", "MX", "mx.bank.example"),
    ("mx.bank.example", "A", FRIEND),
    ("mx.bank.example", "AAAA", FRIEND_6),
    ("mx.bank.example", "TXT", "v=spf1 a -all"),
    ("news.strict.example", "TXT", "v=spf1 include:bank.example -all"),
    ("large.example", "TXT", f"v=spf1 -ip4:192.0.2.9 {_NETWORKS} include:bank.example ~all"),
    ("typo.example", "TXT", f"v=spf1 {_NETWORKS} ip4:10.0.0.300 -all"),
    ("other.example", "TXT", "v=spf1 +all"),
    ("lists.example", "TXT", f"v=spf1 ip4:{FORWARDER} -all"),
    ("alumni.example", "TXT", f"v=spf1 ip4:{FORWARDER} -all"),
    ("old.example", "TXT", f"v=spf1 mx ip6:{FRIEND_6} -all"),
    *(("old.example", "MX", f"{n}.hosts.example") for n in range(3)),
    ("new.example", "TXT", f"v=spf1 mx ip4:{FRIEND} -all"),
    *(("new.example", "MX", f"{n}.hosts6.example") for n in range(3)),
    ("*.hosts6.example", "AAAA", FRIEND_6),
    ("named.example", "TXT", "v=spf1 a:1.hosts.example a:2.hosts.example a:3.hosts.example +all"),
    ("void.example", "TXT", "v=spf1 a:1.no.example a:2.no.example exists:3.no.example +all"),
    ("soft.example", "TXT", "v=spf1 ~all"),
    ("alias.example", "CNAME", "other.example"),
    ("reverse.example", "TXT", "v=spf1 ptr -all"),
    ("macro.example", "TXT", "v=spf1 exists:%{l}.macro.example -all"),
    ("bomb.example", "TXT", f"v=spf1 exists:{'%{s}' * 60} -all"),
    ("greedy.example", "TXT", "v=spf1 " + "mx " * 10 + "-all"),
    *(("greedy.example", "MX", f"{n}.hosts.example") for n in range(10)),
    ("wide.example", "TXT", " ".join(["v=spf1", *(f"mx:{n}.wide.example" for n in range(10))])),
    *((f"{n}.wide.example", "MX", f"{n}.{m}.hosts.example") for n in range(10) for m in range(10)),
    ("*.hosts.example", "A", FRIEND),
    ("long.example", "TXT", "v=spf1 +all"),
    *(("long.example", "TXT", f"service-{n}={'x' * 100}") for n in range(30)),
    *(("crowd.example", "A", f"10.0.{n // 256}.{n % 256}") for n in range(500)),
    *block_list("bl.example", SPAMMER, SPAMMER_6, "pills.example", "pills.co.uk"),
    listing("bl.example", "203.0.113.4", "127.0.0.4"),
    listing("bl.example", "203.0.113.20", "127.255.255.254"),
    listing("bl.example", "203.0.113.21", "127.0.0.1"),
    listing("bl.example", "203.0.113.22", "192.0.2.80"),
    *block_list("second.example", SPAMMER),
    ("*.everything.example", "A", "127.0.0.2"),
    ("*.refusing.example", "A", "127.255.255.254"),
    listing("untested.example", SPAMMER),
    listing("six.example", "::ffff:7f00:2"),
    listing("six.example", SPAMMER_6),
    listing("four.example", "127.0.0.2"),
    # A list of hosts that answers with bit masks, and has a test entry of its own.
    *(listing("multi.example", name, "127.0.0.254") for name in ("127.0.0.2", "test.own.example")),
    listing("multi.example", "shop.free.example", "127.0.0.80"),
    listing("multi.example", "pills.example", "127.0.0.8"),
    listing("multi.example", "*.pills.example", "127.0.0.8"),
    listing("multi.example", "tracker.example", "127.0.0.32"),
    # A list of domains that answers every question about an address with an error code.
    listing("domains.example", "test"),
    listing("domains.example", "pills.example"),
    *((f"*.{n}.domains.example", "A", "127.0.1.255") for n in (127, 203)),
]


def letter(author="a@bank.example", body="Your statement is ready.\r\n"):
    return f"From: {author}\r\nTo: b@example.org\r\nSubject: News\r\n\r\n{body}".encode()


def signed(content, domain="bank.example", selector="s", key=_RSA._private, **options):
    if selector == "ed":
        key, options["signature_algorithm"] = base64.b64encode(bytes(_ED25519)), b"ed25519-sha256"
    return dkim.sign(content, selector.encode(), domain.encode(), key, **options) + content


def forged_signature(domain="bank.example", selector="s", names="from", value="AAAA"):
    tags = f"v=1; a=rsa-sha256; d={domain}; s={selector}; h={names}; bh=AAAA; b={value}"
    return f"DKIM-Signature: {tags}\r\n".encode()


def junk_seal(domain):
    """A set of ARC fields that is complete, and signs nothing."""
    tags = f"i=1; a=rsa-sha256; d={domain}; s=s; b=AAAA"
    return (
        f"ARC-Seal: {tags}; cv=none\r\nARC-Message-Signature: {tags}; h=from; bh=AAAA\r\n"
        f"ARC-Authentication-Results: i=1; {domain}; dmarc=pass\r\n"
    ).encode()


def sealed_by_ed25519(content):
    """By hand, since dkimpy seals only with RSA. The fields are written in their relaxed form."""
    tags = b"i=1; a=ed25519-sha256; d=bank.example; s=ed"
    header, _, body = content.partition(b"\r\n\r\n")
    author = header.split(b"\r\n")[0].replace(b"From: ", b"from:")

    def with_signature(*fields):
        digest = hashlib.sha256(b"\r\n".join(fields)).digest()
        return fields[-1] + base64.b64encode(_ED25519.sign(digest).signature)

    results = b"arc-authentication-results:i=1; bank.example; arc=none"
    body_hash = base64.b64encode(hashlib.sha256(body).digest())
    signature = with_signature(
        author, b"arc-message-signature:%b; h=from; bh=%b; b=" % (tags, body_hash)
    )
    seal = with_signature(results, signature, b"arc-seal:%b; cv=none; b=" % tags)
    return b"\r\n".join((seal, signature, results, content))


def sealed(content, domain="other.example", results=""):
    """`results` is what the sealer says that it found."""
    chain = "pass" if b"ARC-Seal" in content else "none"
    content = f"Authentication-Results: {domain}; arc={chain}{results}\r\n".encode() + content
    name = domain.encode()
    return b"".join(dkim.arc_sign(content, b"s", name, _RSA._private, name)) + content
