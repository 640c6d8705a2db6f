"""Two organisations on one real Postfix and Dovecot."""

import pytest

from tests.auth import zone
from tests.support.carrying import carrying
from tests.support.console import Console, words
from tests.support.dns import DnsServer
from tests.support.mail import ham, header, spam
from tests.support.mail_site import ALICE, MailSite
from tests.support.postfix import POSITIONS, SETTINGS
from tests.support.servers import Postfix
from tests.support.smtp import Client
from tests.support.system import eventually, free_port

LEE, FRIEND = "lee@law.example", "pat@other.example"
ORGANISATIONS = [
    {"name": "bakers", "domains": ["example.org"], "people": ["Jane Doe"]},
    {"name": "lawyers", "domains": ["law.example"]},
]
MAIN = """smtpd_authorized_xclient_hosts = 127.0.0.1
virtual_mailbox_domains = example.org law.example
"""


@pytest.fixture(params=["after-queue", "milter"])
def mail(request, need, trained, dovecot, scratch, running):
    need("nsd")
    position = POSITIONS[request.param]
    postfix = Postfix(scratch / "postfix", **position | {"main": position.get("main", "") + MAIN})
    dns = running(DnsServer(scratch / "dns", zone.RECORDS)).start()
    site = MailSite(
        trained.configure(SETTINGS[request.param]), dovecot, dns, running(postfix).start
    )
    console = {"history.days": 1, "console.listen": f"127.0.0.1:{free_port()}"}
    site.start({"site.domains": [], "organisations": ORGANISATIONS} | console)
    site.catch_up()
    site.position = request.param
    return site


def status(mail, content, to, **envelope):
    """What the recipient finds on the message."""
    local, domain = to.split("@")
    maildir = mail.dovecot.homes / domain / local / "Maildir"

    def stored():
        return {*maildir.glob("new/*"), *maildir.glob(".Junk/new/*")}

    before = stored()
    mail.send(content, to=to, **envelope)
    (file,) = eventually(lambda: stored() - before)
    return " ".join(header(file.read_bytes(), "X-Spam-Status").split())


def test_names_domains_and_trust_are_those_of_the_recipients_organisation(mail):
    def only_for_alice(test, content, **envelope):
        found = [test in status(mail, content, to, **envelope) for to in (ALICE, LEE)]
        assert found == [True, False], test

    mail.write(ham(100, sender=f"Alice Baker <{ALICE}>"), FRIEND)
    only_for_alice("FORGED_NAME", ham(101, sender="Jane Doe <jane@gmail.com>"))
    only_for_alice("LOOK_ALIKE_DOMAIN", ham(102, sender="sales@examp1e.org"))
    only_for_alice("FORGED_DOMAIN", ham(103, sender="news@example.org"))
    client = ham(104, sender="Alice Baker <a.baker@gmail.com>")
    assert "BORROWED_NAME" in status(mail, client, "bob@example.org")
    assert "BORROWED_NAME" not in status(mail, client, LEE)

    # Alice has written to that sender, who is now known at her company alone.
    page = carrying(ham(105, sender=FRIEND), b"<input type=password>", "message.html")
    envelope = {"client": zone.FRIEND, "sender": FRIEND}
    assert "SIGN_IN_PAGE" in status(mail, page, "bob@example.org", **envelope)
    assert "PASSWORD_PAGE" in status(mail, page, LEE, **envelope)


def test_a_logins_mail_is_judged_in_the_other_organisation(mail):
    own = {"login": ALICE, "sender": ALICE}
    assert "reason=authenticated" in status(mail, spam(1, sender=ALICE), "bob@example.org", **own)
    assert "verdict=spam" in status(mail, spam(102, sender=ALICE), LEE, **own)
    good = status(mail, ham(103, sender=ALICE), LEE, **own)
    assert "verdict=ham" in good and "SENDER_VERIFIED" in good
    assert "FORGED_DOMAIN" in status(mail, ham(104, sender="boss@law.example"), LEE, **own)
    assert "DMARC_REJECT" in status(mail, ham(105, sender="service@bank.example"), LEE, **own)


def test_one_message_to_both_gets_each_its_own_verdict_and_its_own_history(mail):
    content, both = ham(101, sender="Jane Doe <jane@gmail.com>"), [LEE.encode(), ALICE.encode()]
    if mail.position == "milter":  # which has one copy, so the sender must bring the second
        client = Client(25)
        client.ask(b"MAIL FROM:<a@plain.example>")
        assert [client.ask(b"RCPT TO:<%b>" % to)[:3] for to in both] == ["250", "452"]
    for recipients in [both] if mail.position != "milter" else [both[:1], both[1:]]:
        assert Client(25).send(content, recipients=recipients).startswith("250")
    mail.send(ham(102, sender=LEE), sender=LEE, login=LEE, to=FRIEND)
    site = mail.filter
    site.history(count=3)
    rows = {name: site.history("--organisation", name) for name in ("Bakers", "lawyers")}
    assert [(row["recipients"], row["verdict"]) for row in rows["Bakers"]] == [([ALICE], "spam")]
    assert sorted(row["recipients"] for row in rows["lawyers"]) == [[LEE], [FRIEND]]
    assert site.objects("summary", "--organisation", "lawyers")[0]["totals"]["messages"] == 2
    eventually(lambda: site.objects("review", "--organisation", "lawyers"))
    assert site.objects("review", "--organisation", "bakers") == []
    assert "has lawyers" in site.run("summary", "--organisation", "lawyer", codes=(65,)).stderr

    console = Console(site).sign_in()
    assert "1 message" in words(console.get("/?organisation=bakers"))
    assert ALICE not in words(console.get("/messages?organisation=lawyers"))
    assert "No message waits" in words(console.get("/review?organisation=bakers"))
    assert console.get("/review?organisation=nobody").status == 404
