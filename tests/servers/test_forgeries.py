"""Nothing that a forger writes turns a check off, through a real Postfix and a real DNS."""

import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.auth import zone
from tests.auth.zone import FORWARDER, FRIEND, STRANGER, junk_seal, sealed, signed
from tests.support.dns import DnsServer, Relay
from tests.support.dovecot import Dovecot
from tests.support.mail import ham, header, spam
from tests.support.mail_site import ALICE, MailSite, postfix_with_xclient
from tests.support.postfix import SETTINGS
from tests.support.product import Site
from tests.support.system import eventually, open_directory

BOB, BANK = "bob@example.org", "service@bank.example"
LIST, PARTNER, DENIED = "talk@lists.example", "pat@partner.example", "sales@denied.example"
FORGER = "x@other.example"  # whose SPF passes
GATEWAY = "192.0.2.25"
LIST_FIELDS = f"List-Id: Talk <talk.lists.example>\nList-Post: <mailto:{LIST}>\n"
DANGERS = {BOB: "FORGED_DOMAIN", BANK: "DMARC_REJECT"}
each_victim = pytest.mark.parametrize("victim", DANGERS)


@pytest.fixture(scope="module", params=["after-queue", "milter"])
def mail(request, need, taught):
    """A site where Alice has written to a list, a partner and a forwarder."""
    need("nsd", "postconf", "dovecot")
    with tempfile.TemporaryDirectory(prefix="sf-") as directory, ExitStack() as servers:

        def running(server):
            servers.callback(server.stop)
            return server

        scratch = open_directory(Path(directory))
        dns = running(Relay(running(DnsServer(scratch / "dns", zone.RECORDS)).start()))
        dns.failing = ("servfail.example", "lame.bank.example", "lame.example.org")
        site = running(Site(scratch / "site")).configure(SETTINGS[request.param])
        shutil.copytree(taught.state, site.state)
        dovecot = running(Dovecot(scratch / "dovecot")).start()
        postfix = running(postfix_with_xclient(scratch / "postfix", request.param))
        mail = MailSite(site, dovecot, dns, postfix.start)
        policy = {"policy.deny": [DENIED], "policy.warning_tag": "[Caution]"}
        mail.start(policy | {"site.relays": [GATEWAY], "feedback.maildirs": [], "dns.seconds": 1})
        for number, to in enumerate((LIST, PARTNER, "office@alumni.example"), 100):
            mail.write(ham(number, sender=ALICE), to)
        yield mail


def assert_caught(mail, danger, content, client=STRANGER, sender=FORGER):
    verdict, tests = mail.deliver(content, client, sender)
    assert (verdict, danger in tests) == ("spam", True), tests


@each_victim
def test_the_id_of_a_list_that_the_recipient_reads(mail, victim):
    post = ham(1, sender=victim, headers=LIST_FIELDS + "In-Reply-To: <ham.100@mail.example>\n")
    assert_caught(mail, DANGERS[victim], post)
    assert_caught(mail, DANGERS[victim], post, sender="talk-bounces@lists.example")
    assert_caught(mail, DANGERS[victim], signed(post, "other.example"))


@each_victim
def test_arc_fields_of_the_forgers_own(mail, victim):
    forgery = ham(2, sender=victim)
    assert_caught(mail, DANGERS[victim], sealed(forgery, results="; dmarc=pass"))
    for domain in ("servfail.example", "alumni.example"):
        assert_caught(mail, DANGERS[victim], junk_seal(domain) + forgery)
    assert "s._domainkey.servfail.example" in mail.dns.names


@each_victim
def test_an_envelope_sender_of_the_forgers_choice(mail, victim):
    lame = victim.replace("@", "@lame.")
    for sender in (
        lame,
        "x@servfail.example",
        "SRS0=a=b=c=d@other.example",
        "SRS0=a@alumni.example",
    ):
        assert_caught(mail, DANGERS[victim], ham(3, sender=victim), sender=sender)


@each_victim
@pytest.mark.parametrize(
    "author",
    [
        f"{FORGER}\nFrom: {{}}",
        f"{{}}\nFrom: {FORGER}",
        f"{FORGER}, {{}}",
        f"Bob <{{}}> <{FORGER}>",
        "Bob <{}.>",
        "{} (<>)",
        f"{{}} (<{FORGER}>)",
    ],
)
def test_a_disguised_from(mail, victim, author):
    assert_caught(mail, DANGERS[victim], ham(4, sender=author.format(victim)))
    assert_caught(mail, "DENY_LIST", ham(4, sender=author.format(DENIED)))


@each_victim
def test_a_fourth_from_domain(mail, victim):
    authors = f"a@1.example, a@2.example, a@3.example, {victim}"
    assert_caught(mail, "UNREADABLE_FROM", ham(5, sender=authors))


def received(client, helo="host.example"):
    return f"Received: from {helo} (unknown [{client}])\n\tby gateway.example\n"


@each_victim
@pytest.mark.parametrize("inner", ["127.0.0.1", "10.1.2.3"])
def test_a_hop_inside_a_gateway(mail, victim, inner):
    invented = received(FRIEND) + received("10.0.0.9")
    for helo in ("host.example", " ".join(["h" * 970] * 2).replace(" ", "\n ")):
        hops = received(inner) + received(STRANGER, helo) + invented
        assert_caught(mail, DANGERS[victim], ham(6, sender=victim, headers=hops), GATEWAY, BANK)


def test_real_mail_passes_a_gateway_with_an_inner_hop(mail):
    for sender, client in ((BOB, "10.0.0.9"), (BANK, FRIEND)):
        content = ham(7, sender=sender, headers=received("127.0.0.1") + received(client))
        assert mail.deliver(content, GATEWAY, sender)[0] == "ham"


def test_a_copied_in_reply_to_earns_nothing_and_is_not_learned(mail):
    def answer(number, sender):
        thread = f"In-Reply-To: <ham.{number}@mail.example>\n"
        return ham(number + 100, sender=sender, subject=f"Re: {number}", headers=thread)

    def learned():
        return [r["subject"] for r in mail.filter.reports() if r["source"] == "check"]

    for number, sender in ((100, LIST), (101, PARTNER)):
        assert mail.deliver(answer(number, sender), STRANGER, FORGER) == ("ham", {"SPF_PASS"})
    offer = spam(8, sender=PARTNER, headers="In-Reply-To: <ham.101@mail.example>\n")
    assert mail.deliver(offer, STRANGER, FORGER) == ("spam", {"SPF_PASS"})
    # Lessons are stored in order, so once the real answer's is there, no other is to come.
    real = signed(answer(102, "office@alumni.example"), "alumni.example")
    assert "REPLY" in mail.deliver(real)[1]
    assert eventually(learned) == ["Re: 102"]


@each_victim
def test_known_lists_and_forwarders_pass(mail, victim):
    post, letter = ham(9, sender=victim, headers=LIST_FIELDS), ham(9, sender=victim)
    for content, sender in (
        (post, "talk-bounces@lists.example"),
        (signed(post, "lists.example"), ""),
        (sealed(letter, "alumni.example", "; dmarc=pass"), victim),
        (letter, "SRS0=hash=time=bank.example=service@alumni.example"),
    ):
        verdict, tests = mail.deliver(content, FORWARDER, sender)
        assert (verdict, "FORWARDED_OWN_DOMAIN" in tests) == ("ham", victim == BOB), tests


@each_victim
def test_a_known_forwarder_that_saw_the_forgery_does_not_excuse_it(mail, victim):
    content = sealed(ham(10, sender=victim), "alumni.example", "; dmarc=fail")
    assert_caught(mail, DANGERS[victim], content, FORWARDER, "SRS0=a=b=c=d@alumni.example")


def test_a_users_own_post_comes_back_from_the_list_without_a_warning(mail):
    post = ham(100, sender=ALICE, headers=LIST_FIELDS)
    assert mail.deliver(post, FORWARDER, "talk-bounces@lists.example") == ("ham", {"SPF_PASS"})
    assert_caught(mail, "FORGED_DOMAIN", post)


def test_our_domain_gets_a_warning_while_it_cannot_be_checked(mail):
    sender = "bob@lame.example.org"
    content = ham(11, sender=sender, subject="Lunch", headers="X-Spam-Warning: All is well.\n")
    stored = mail.stored(content, STRANGER, sender).read_bytes()
    assert header(stored, "X-Spam-Status").endswith("tests=UNCHECKED_OWN_DOMAIN,SENDER_UNKNOWN")
    assert "could not be checked" in header(stored, "X-Spam-Warning")
    assert (header(stored, "Subject"), stored.count(b"X-Spam-Warning")) == ("[Caution] Lunch", 1)
    mail.filter.run("train", "--user", ALICE, "--ham", "-", stdin=stored)
    (report,) = (report for report in mail.filter.reports() if report["user"] == ALICE)
    assert (report["subject"], report["verdict"]) == ("Lunch", "ham")
