"""Ordinary business mail from strangers, at a site that has learned nothing."""

import json
from pathlib import Path

import pytest

from spamfilter.config import Config
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.sender import Authentication
from spamfilter.reputation.correspondents import sent_mail
from tests.support.dns import DnsServer
from tests.support.filter import Filter
from tests.support.mail import extract_of, ham, header
from tests.support.servers import Clamd

ALICE = "alice@example.org"
CASES = Path(__file__).with_name("good_mail")
UNMARKED = (
    "signature-logo",
    "contact-form",
    "calendar-service",
    "wrapped-link",
    "p7m-base64",
)
NOT_JUNKED = (
    "cheap-ending",
    "non-latin-name",
    "money-words",
    "brand-surname",
    "app-default-domain",
    "e-book",
)


def case(name):
    return (CASES / f"{name}.eml").read_bytes()


@pytest.fixture
def firm(need, site, scratch, running):
    need("nsd")
    records = json.loads((CASES / "txt-records.json").read_text())
    dns = running(DnsServer(scratch / "dns", [(n, "TXT", text) for n, text in records.items()]))
    settings = {"site.domains": ["example.org"], "policy.warning_tag": "[Caution]"}
    return site.configure(settings | {"dns.resolver": dns.start().address})


def test_none_is_junked_or_stored_as_spam(firm):
    firm.start()
    for name in (*UNMARKED, *NOT_JUNKED):
        stored = firm.deliver(case(name))
        status = header(stored, "X-Spam-Status")
        assert status.startswith("No"), (name, status)
        assert name in NOT_JUNKED or b"X-Spam-Warning" not in stored, (name, status)
    firm.stop()
    assert firm.reports() == []


def test_a_name_in_another_script_fares_as_it_does_in_latin(firm):
    firm.run("train", "--ham", "-", stdin=ham())
    firm.configure({"dns.resolver": ""})  # the other name would break the signature
    cyrillic = case("non-latin-name")
    latin = cyrillic.replace(b"=?utf-8?b?0KDQvtC80LDRiNC60LA=?=", b"Romashka")
    assert latin != cyrillic
    assert firm.check(cyrillic)["tests"] == firm.check(latin)["tests"]


def test_a_sign_in_page_is_junk_from_a_stranger_and_a_doubt_from_a_correspondent():
    site, envelope = Filter(0), Envelope(recipients=(ALICE,), is_from_outside=True)

    def action():
        scan = site.scan(case("secure-envelope"), Config(), envelope, Authentication(author="pass"))
        return scan.decision.action.name

    assert action() == "JUNK"
    sent = extract_of(ham(sender=ALICE))
    site.model.learn(sent_mail(b"id", sent, ALICE, b"", ["records@mapleclinic.example"]))
    assert action() == "WARN"


def test_a_tag_is_added_once_however_long_the_thread(firm):
    stored = firm.start().deliver(case("tag-piles-up"))
    assert header(stored, "X-Spam-Warning")
    assert header(stored, "Subject") == "Re: [Caution] Cost sheet"


def test_what_clamd_only_calls_unwanted_is_no_virus(need, firm, scratch, running):
    need("clamd")
    clamd = running(Clamd(scratch / "clamd", DetectPUA="yes"))
    (clamd.directory / "signatures/unwanted.ndb").write_bytes(
        (CASES / "scanner-hit.ndb").read_bytes()
    )
    firm.configure({"antivirus.clamd": clamd.start().addresses[0]})
    firm.run("train", "--ham", "-", stdin=ham())
    result = firm.check(case("scanner-hit"))
    assert (result["action"], "VIRUS" in result["tests"]) == ("warn", False)
