"""A forgery stays in Junk, whatever its header holds and whatever else was rescued."""

import email
import json
import tomllib
from contextlib import suppress
from email.utils import getaddresses
from pathlib import Path

import pytest
import uvloop
from dkim import DKIMException
from hypothesis import HealthCheck, assume, example, given, settings
from hypothesis import strategies as st

from spamfilter.config import Config
from spamfilter.config.dns import Dns
from spamfilter.config.settings import Site
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.extract import extract
from spamfilter.mail.message import Message, to_crlf
from spamfilter.mail.stamp import identity
from spamfilter.policy.case import Action
from spamfilter.reputation.correspondents import sent_mail
from spamfilter.scan import stages
from spamfilter.scan.scan import Scan
from spamfilter.scan.scanner import Scanner
from tests.auth import zone
from tests.auth.zone import FRIEND, STRANGER, forged_signature, junk_seal, sealed, signed
from tests.support.dns import DnsServer, Relay
from tests.support.filter import PASSED, Filter
from tests.support.mail import ham

CASES = Path(__file__).with_name("forgeries")
ALICE, FORGER = "alice@example.org", "x@other.example"
VICTIMS = ("bob@example.org", "service@bank.example")
KNOWN = ("talk@lists.example", "pat@partner.example", *VICTIMS)


@pytest.fixture(scope="module")
def scanner(need, tmp_path_factory):
    need("nsd")
    server = DnsServer(tmp_path_factory.mktemp("dns"), zone.RECORDS).start()
    relay = Relay(server)
    relay.failing = ("servfail.example",)
    yield Scanner(Config(dns=Dns(relay.address), site=Site(domains=("example.org",))))
    relay.stop()
    server.stop()


def site_that_wrote_to_all():
    site, sent = Filter(20), Message(ham(100, sender=ALICE))
    site.model.learn(sent_mail(identity(sent), extract(sent), ALICE, b"", KNOWN))
    return site


@pytest.fixture(scope="module")
def known():
    return site_that_wrote_to_all()


def scanned(scanner, site, content, client=STRANGER, mail_from=FORGER, user=ALICE):
    received = f"Received: from mx.example (unknown [{client}])\r\n\tby mx.example.org\r\n"
    message = Message(to_crlf(received.encode() + content))
    envelope = Envelope(mail_from=mail_from, recipients=(user,))
    scan = Scan(scanner.config, envelope.completed_from(message, scanner.config.site), message)
    stages.note_reading(scan, site.model, extract(message))
    uvloop.run(scanner.gather(scan))
    for stage in (stages.score, stages.check, stages.make_copies):
        stage(scan)
    return scan


def shown_authors(content):
    """By a parser that is not ours."""
    fields = map(str, email.message_from_bytes(content).get_all("From", ()))
    return {address.lower().rstrip(".") for field in fields for _, address in getaddresses([field])}


_SYNTAX = [*'<>()"\\,;:@.[] \t\0', "\r\n ", "\r\n", "(<>)", "<>", "=?utf-8?q?", "?=", "é", "\u200b"]
_PIECES = st.sampled_from([*_SYNTAX, FORGER, f"<{FORGER}>", *KNOWN, "x" * 1100, " " * 9000])
_VALUES = st.lists(_PIECES | st.text(max_size=5), max_size=5).map("".join)
_NAMES = st.sampled_from(
    ["From", "FROM ", "Sender", "Resent-From", "Reply-To", "To", "List-Id", "Received", "ARC-Seal",
     "Return-Path", "Content-Type", "Message-ID", "References", "DKIM-Signature", "X-Spam-Stamp"]
)  # fmt: skip
_EXCUSES = st.sampled_from(
    [
        b"List-Id: <talk.lists.example>\r\nList-Post: <mailto:talk@lists.example>\r\n",
        b"List-Id: <talk.other.example>\r\n",
        b"In-Reply-To: <ham.100@mail.example>\r\n",
        b"Message-ID: <ham.100@mail.example>\r\n",
        b"Authentication-Results: mx.example.org; dmarc=pass header.from=example.org\r\n",
        b"Authentication-Results: mx.example.org; dkim=pass header.d=bank.example\r\n",
        b"Received: from a (a [10.0.0.1])\r\n\t(Authenticated sender: bob)\r\n\tby mx\r\n",
        f"Received: from mx.bank.example (mx.bank.example [{FRIEND}])\r\n\tby mx\r\n".encode(),
        b"Return-Path: <service@bank.example>\r\n",
        b"Content-Type: multipart/report; report-type=delivery-status\r\n",
        b"X-Spam-Status: No, verdict=ham\r\n",
        b"From: a@1.example, a@2.example, a@3.example\r\n",
        b"Padding: x\r\n" * 300,
        b"Padding: %b\r\n" % (b"x" * 900) * 160,
        *map(junk_seal, ("servfail.example", "lists.example")),
        *map(forged_signature, ("servfail.example", "bank.example", "example.org")),
    ]
)
_FIELDS = st.lists(
    _EXCUSES | st.builds("{}: {}\r\n".format, _NAMES, _VALUES).map(str.encode), max_size=4
)


@st.composite
def forgeries(draw):
    victim = draw(st.sampled_from(VICTIMS))
    author = draw(st.sampled_from(["{}", "<{}>", "Bob <{}>"])).format(victim)
    before, after = (draw(st.just("") | _VALUES) for _ in range(2))
    head, _, body = ham(1, sender="AUTHOR").partition(b"\r\n\r\n")
    head = head.replace(b"AUTHOR", f"{before}{author}{after}".encode())
    for at, piece in draw(st.lists(st.tuples(st.integers(0, len(head)), _PIECES), max_size=2)):
        head = head[:at] + piece.encode() + head[at:]
    content = to_crlf(b"".join([*draw(_FIELDS), head, b"\r\n", *draw(_FIELDS), b"\r\n", body]))
    assume(victim in shown_authors(content))
    proof = draw(st.sampled_from([None, signed, sealed]))
    if proof and Message(content).is_well_formed and len(content) < 2000:
        with suppress(DKIMException, IndexError):  # the signer refuses some headers
            content = proof(content, "other.example")
    return content


@settings(max_examples=400, suppress_health_check=list(HealthCheck))
@given(forgeries(), st.sampled_from([FORGER, "", "SRS0=a@other.example", "x@servfail.example"]))
@example(ham(1, sender=f'"<{VICTIMS[0]}>" {FORGER}'), FORGER)
@example(ham(1, sender="bob@example.o rg"), FORGER)
def test_no_header_takes_a_forgery_out_of_junk(scanner, known, content, mail_from):
    decision = scanned(scanner, known, content, mail_from=mail_from).decision
    assert decision.action is Action.JUNK, decision.test_names


def test_the_same_mail_passes_if_it_is_real(scanner, known):
    for victim, client in zip(VICTIMS, ("10.0.0.1", FRIEND), strict=True):
        decision = scanned(scanner, known, ham(1, sender=victim), client, victim).decision
        assert decision.action is Action.DELIVER


def test_a_trusted_server_vouches_for_no_from_field_behind_padding():
    config = Config(site=Site(domains=("example.org",)))
    fields = f"{PASSED}From: news@shop.example\n" + "Padding: x\n" * 300
    content = ham(1, sender=VICTIMS[0], headers=fields)
    scan = Filter(0).scan(content, config, Envelope(STRANGER, is_from_outside=True))
    assert "FORGED_DOMAIN" in scan.decision.test_names


_RESCUES = st.tuples(
    st.sampled_from(["survey@example.org", "news@bank.example", FORGER, *VICTIMS]),
    st.sampled_from(["203.0.113.77", STRANGER]),
    st.integers(1, 20),  # users, of whom Alice is the first
).filter(lambda rescue: rescue[0] not in VICTIMS or rescue[1] != STRANGER)


@settings(max_examples=15)
@given(st.lists(_RESCUES, max_size=5))
@example([(victim, "203.0.113.77", 20) for victim in VICTIMS])
def test_no_rescues_of_other_senders_take_a_forgery_out_of_junk(scanner, rescues):
    """Another sender has another address, or the same one from another network."""
    site = site_that_wrote_to_all()
    for number, (sender, client, users) in enumerate(rescues):
        content = ham(number + 2, sender=sender)
        scan = scanned(scanner, site, content, client)
        stamped = {"verdict": scan.decision.verdict, "tests": tuple(scan.recorded_tests)}
        stamped |= {"authentication": scan.authentication, "client": client}
        for user in [ALICE, *(f"user{n}@example.org" for n in range(1, users))]:
            site.teach("ham", content, user, **stamped)
        assert scanned(scanner, site, content, client).decision.verdict == "ham"
    for victim in VICTIMS:
        assert scanned(scanner, site, ham(1, sender=victim)).decision.action is Action.JUNK


def test_the_cases(need, site, scratch, running):
    need("nsd")
    records = json.loads((CASES / "txt-records.json").read_text())
    dns = running(DnsServer(scratch / "dns", [(n, "TXT", text) for n, text in records.items()]))
    own = tomllib.loads((CASES / "site.toml").read_text())["site"]
    site.configure({"site": own, "dns.resolver": dns.start().address})
    site.run("train", "--ham", "-", stdin=ham())

    def result(name):
        found = site.check((CASES / f"{name}.eml").read_bytes())
        return found["verdict"], found["warning"], set(found["tests"])

    verdict, _, tests = result("second-from")
    assert (verdict, "FORGED_DOMAIN" in tests) == ("spam", True)
    assert result("relay-inner-hop") == ("spam", "", {"FORGED_DOMAIN", "SPF_FAIL", "DMARC_FAIL"})
    verdict, warning, tests = result("idn-own-domain")
    assert (verdict, warning, "DMARC_PASS" in tests) == ("unsure", "", True)
