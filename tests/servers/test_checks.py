"""Each check, through a real Postfix with the filter as a proxy and as a milter, and a real DNS."""

import io
import re
import zipfile
from email.message import EmailMessage

import pytest

from tests.auth import zone
from tests.auth.zone import FRIEND, SPAMMER, SPAMMER_6, STRANGER, sealed, signed
from tests.support.dns import DnsServer
from tests.support.mail import ham, spam, verdict
from tests.support.mail_site import ALICE, MailSite, postfix_with_xclient
from tests.support.postfix import POSITIONS, SETTINGS
from tests.support.system import eventually

CHIEF, BANK = "Jane Doe <jane@example.org>", "service@bank.example"


@pytest.fixture(params=["after-queue", "milter"])
def mail(request, need, site, dovecot, scratch, running):
    need("nsd")
    postfix = postfix_with_xclient(scratch / "postfix", request.param)
    dns = running(DnsServer(scratch / "dns", zone.RECORDS)).start()
    return MailSite(site.configure(SETTINGS[request.param]), dovecot, dns, running(postfix).start)


def attaching(name, content, kind="octet-stream"):
    message = EmailMessage()
    message["From"], message["Subject"] = "bob@plain.example", "meeting agenda"
    message.set_content(ham(7).partition(b"\r\n\r\n")[2].decode())
    message.add_attachment(content, "application", kind, filename=name)
    return message.as_bytes().replace(b"\n", b"\r\n")


def zipped(name):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name, "content")
    return file.getvalue()


def addressed(content, to):
    return content.replace(b"To: alice@example.org", f"To: {to}".encode())


def test_checks_mark_spam_before_the_model_is_ready(mail):
    mail.start({"site.people": [CHIEF, "Jane Doe <jd@plain.example>"]})
    page = b'<form action="https://x.example/"><input type="password"></form>'
    program = b"MZ" + bytes(58) + (64).to_bytes(4, "little") + b"PE\0\0" + bytes(300)
    marked = {
        "CLIENT_LISTED": [(ham(1), SPAMMER), (ham(2), SPAMMER_6)],
        "DMARC_REJECT": [(ham(3, sender=BANK), STRANGER, BANK)],
        "FORGED_NAME": [(ham(4, sender='"DOE, Jane" <boss@plain.example>'),)],
        "FORGED_DOMAIN": [(ham(5, sender=CHIEF),)],
        "DANGEROUS_ATTACHMENT": [
            (attaching("invoice.pdf.exe", b"text"),),
            (attaching("invoice.pdf", program, "pdf"),),
            (attaching("scans.zip", zipped("scans/one.LNK")),),
        ],
        "PASSWORD_PAGE": [(attaching("voicemail.html", page),)],
    }
    for name, deliveries in marked.items():
        for arguments in deliveries:
            given, tests = mail.deliver(*arguments)
            assert (given, name in tests) == ("spam", True), (name, tests)
    for arguments in (
        (ham(10),),
        (attaching("scans.zip", zipped("scans/one.txt")),),
        (attaching("report.html", b"<p>Your password was changed.</p>"),),
    ):
        assert mail.deliver(*arguments) == ("unsure", set())
    private = signed(ham(11, sender="Jane Doe <jd@plain.example>"), "plain.example")
    assert mail.deliver(private) == ("unsure", {"DKIM_VALID", "SENDER_VERIFIED"})
    assert mail.deliver(ham(6, sender="jane@exarnple.org")) == ("unsure", {"LOOK_ALIKE_DOMAIN"})
    assert mail.deliver(ham(12, sender=CHIEF), "192.168.1.9")[0] == "unsure"
    assert mail.deliver(ham(13, body="See https://www.pills.example/")) == (
        "unsure",
        {"LINK_LISTED"},
    )


def test_dns_authenticates_senders_for_the_allow_list(trained, mail):
    allowed = ["bank.example", "plain.example", "203.0.113.128/25"]
    mail.start({"policy.allow": allowed, "site.relays": ["192.0.2.25"]})
    offer, verified = spam(99, sender=BANK), {"SENDER_VERIFIED", "DMARC_PASS", "ALLOW_LIST"}
    assert mail.deliver(offer, FRIEND, BANK) == ("ham", verified | {"SPF_PASS"})
    assert mail.deliver(signed(offer, "news.bank.example")) == ("ham", verified | {"DKIM_VALID"})
    assert mail.deliver(signed(spam(98), "plain.example")) == ("ham", {"DKIM_VALID", "ALLOW_LIST"})
    assert mail.deliver(spam(97), "203.0.113.200") == ("ham", {"ALLOW_LIST"})

    failed = {"SPF_FAIL", "DMARC_FAIL", "ALLOW_UNPROVEN"}
    news = ham(99, sender=BANK)
    assert mail.deliver(news, STRANGER, BANK) == ("spam", failed | {"DMARC_REJECT"})
    resealed = failed | {"DMARC_REJECT", "ARC_SEALED"}
    assert mail.deliver(sealed(news), STRANGER, BANK) == ("spam", resealed)

    # A Received field is believed from a relay of the site, and from nobody else.
    via = f"Received: from mx.bank.example (mx.bank.example [{FRIEND}])\r\n\tby relay\r\n".encode()
    assert mail.deliver(via + offer, "192.0.2.25", BANK)[0] == "ham"
    assert mail.deliver(via + offer, STRANGER, BANK)[0] == "spam"
    login = via.replace(b"\tby", b"\t(Authenticated sender: jane)\r\n\tby")
    assert mail.deliver(login + ham(98, sender=CHIEF)) == ("spam", {"FORGED_DOMAIN"})


def test_only_what_a_user_wrote_earns_trust(trained, mail):
    mail.start()
    author, partner = f"Alice Moreau <{ALICE}>", "pat@partner.example"
    mail.write(ham(100, sender=author), partner)
    with mail.dovecot.login() as client:
        client.create_folder("Sent")
        client.append("Sent", addressed(ham(101, sender=author), BANK))
        away = ham(102, sender=author, headers="Auto-Submitted: auto-replied\n")
        client.append("Sent", addressed(away, "away@other.example"))
    eventually(lambda: mail.ledger_rows() == 82)
    mail.catch_up()

    def answer(number, sender):
        body = "review the discount offer and credit notes thursday"
        return spam(
            number, sender=sender, body=body, headers=f"In-Reply-To: <ham.{number}@mail.example>\n"
        )

    reply, verified = (
        signed(answer(100, partner), "partner.example"),
        {"DKIM_VALID", "SENDER_VERIFIED"},
    )
    assert mail.deliver(reply) == ("ham", verified | {"REPLY"})
    assert "REPLY" not in mail.deliver(signed(answer(55, partner), "partner.example"))[1]
    assert "CORRESPONDENT" in mail.deliver(ham(103, sender=BANK), FRIEND, BANK)[1]
    for invented in (answer(100, partner), answer(100, "thief@spam.example")):
        assert mail.deliver(invented)[1] == set()
    assert mail.deliver(signed(answer(102, "away@other.example"), "other.example"))[1] == verified
    assert "REPLY" not in mail.deliver(answer(101, BANK), STRANGER, BANK)[1]

    assert mail.deliver(ham(104, sender="Alice Moreau <a@x.example>")) == ("ham", set())  # her own
    assert mail.deliver(ham(105, sender="pat@partrier.example")) == ("ham", set())
    assert mail.deliver(
        ham(106, sender="pat@" + "p\u0430rtner.example".encode("idna").decode())
    ) == (
        "ham",
        {"LOOK_ALIKE_DOMAIN"},
    )

    mail.write(spam(107, sender=author), "victim@bank.example")
    assert mail.filter.metric("login_spam_total") == 1

    stored = b"".join(file.read_bytes() for file in mail.filter.state.iterdir() if file.is_file())
    assert [word for word in (b"victim", b"away@", b"Moreau") if word in stored] == []
    mail.filter.run("forget", "--user", ALICE)
    eventually(lambda: "REPLY" not in mail.deliver(reply)[1])


def test_findings_survive_feedback_and_a_rebuild_with_dns_down(trained, mail):
    mail.start({"feedback.traps": ["bob@example.org"], "dns.seconds": 0.5})
    site = mail.filter
    mail.send(spam(200), to="bob@example.org")
    eventually(lambda: site.metric("learned_messages", label="spam") == 41)

    def weights():
        explained = site.run("explain", marked, "--user", "bob@example.org").stdout
        return [
            float(re.search(rf"(\S+) +DMARC_{name}", explained)[1]) for name in ("FAIL", "REJECT")
        ]

    assert mail.deliver(ham(201, sender=BANK), STRANGER, BANK)[0] == "spam"
    marked = site.directory / "marked.eml"
    marked.write_bytes(mail.dovecot.messages("Junk")[0])
    mail.dns.stop()
    assert weights() == [1, 5]
    eventually(lambda: site.metric("feedback_skipped_total", reason="own-verdict"))
    with mail.dovecot.login() as client:
        client.select_folder("Junk")
        client.move(client.search(), "INBOX")
    eventually(lambda: site.metric("learned_messages", label="ham") == 41)
    assert weights() == [0.5, 5]  # a rescue weakens a sign, and never a danger

    shop = "news@shop.example"
    assert mail.deliver(ham(202, sender=shop), SPAMMER, shop) == ("ham", {"SENDER_UNKNOWN"})
    site.stop()
    learned = site.model_bytes()
    site.run("rebuild")
    assert site.model_bytes() == learned


def test_a_config_without_the_new_settings_stores_nothing_of_scanned_mail(start, trained, dovecot):
    start("milter", main=POSITIONS["milter"]["main"] + "smtpd_authorized_xclient_hosts = 127.0.0.1")
    site = MailSite(trained, dovecot, None, None)
    site.send(ham(100), login=ALICE)
    assert verdict(eventually(dovecot.messages)[0]) == "unscanned"
    assert trained.events("message")[0]["login"] == ALICE
    trained.stop()
    assert site.ledger_rows() == 80
