"""Who a message is from and for, as a real Postfix and a real Dovecot tell it."""

import smtplib

import pytest

from tests.support.mail import forwarding, gtube, ham, message, spam, verdict
from tests.support.postfix import POSITIONS, behind_opendkim
from tests.support.servers import DkimKey, OpenDkim
from tests.support.system import eventually

ALICE, BOB = "alice@example.org", "bob@example.org"
ADDRESSES = {"feedback.spam_address": "spam@example.org", "feedback.ham_address": "ham@example.org"}


def main_cf(position, dovecot):
    """With logins, as the manual asks, and with aliases."""
    aliases = f"al@example.org={ALICE}, {{team@example.org={ALICE},{BOB}}}"
    return POSITIONS[position].get("main", "") + (
        "smtpd_sasl_auth_enable = yes\nsmtpd_sasl_type = dovecot\n"
        f"smtpd_sasl_path = {dovecot.directory}/sasl\n"
        f"virtual_alias_maps = inline:{{{aliases}}}\n"
    )


def send(content, to=ALICE, login=None):
    with smtplib.SMTP("127.0.0.1", 25, "client.example", source_address=("127.0.0.9", 0)) as client:
        if login:
            client.login(login, "secret")
        client.sendmail(login or "sender@example.com", to, content)


@pytest.mark.parametrize("position", POSITIONS)
def test_the_log_names_the_client_and_only_a_login_can_report(start, dovecot, trained, position):
    start(position, ADDRESSES | {"feedback.spam_address": BOB}, main=main_cf(position, dovecot))
    claim = f"Received: from x (y [192.0.2.1])\n\t(Authenticated sender: {ALICE})\n\tby mx\n"
    send(forwarding(ham(98), to=BOB, headers=claim), BOB)
    eventually(lambda: trained.events("message"))
    send(forwarding(gtube(), ham(99, subject="reported"), to=BOB), BOB, login=ALICE)
    eventually(lambda: len(trained.events("message")) == 2)
    logged = [(event["client"], event.get("login")) for event in trained.events("message")]
    assert logged == [("127.0.0.9", None), ("127.0.0.9", ALICE)]
    reports = trained.reports()[80:]
    assert [(r["user"], r["label"], r["weak"]) for r in reports] == [(ALICE, "spam", False)] * 2
    assert reports[-1]["subject"] == "reported"
    assert trained.metric("feedback_skipped_total", reason="unproven-user") == 1
    assert trained.events("message")[-1]["verdict"] == "unscanned"


def test_a_signature_of_our_own_domain_proves_a_user(need, start, trained, scratch, running):
    need("opendkim")
    key = DkimKey()
    running(OpenDkim(scratch / "opendkim", key, "example.org")).start()
    settings = {"site.domains": ["example.org"], "model.trusted_servers": ["mx.example.org"]}
    start("milter", ADDRESSES | settings, main=behind_opendkim("milter"))
    send(
        key.sign(forwarding(spam(97), to="stranger@example.net"), "example.org"), "ham@example.org"
    )
    send(forwarding(spam(98), to="ham@example.org"), "ham@example.org")
    send(key.sign(forwarding(spam(99), to="ham@example.org"), "example.org"), "ham@example.org")
    assert [(r["user"], r["label"]) for r in trained.reports()[80:]] == [(ALICE, "ham")]


@pytest.mark.parametrize("position", ["after-queue", "milter"])
def test_a_junked_sender_is_junked_at_an_alias_that_is_the_users_alone(
    start, dovecot, trained, position
):
    watching = {"feedback.maildirs": [f"{dovecot.homes}/*/*/Maildir"]}
    start(position, watching, main=main_cf(position, dovecot))

    def letter(number):
        return message("newsletter", number, sender="news@paper.example")

    trained.run("train", "--ham", "-", stdin=letter(0))
    trained.run("train", "--ham", "-", stdin=letter(9))
    for number, to in enumerate(("al@example.org", "team@example.org"), 1):
        send(letter(number), to)
    eventually(lambda: len(dovecot.messages()) == 2)
    with dovecot.login() as client:
        client.select_folder("INBOX")
        client.add_flags(client.search(), ["$Junk"])
    eventually(lambda: trained.check(letter(3), "--user", "al@example.org")["verdict"] == "spam")
    for number, to in enumerate(("al@example.org", "team@example.org"), 3):
        send(letter(number), to)
    assert len(eventually(lambda: dovecot.messages("Junk"))) == 1
    eventually(lambda: len(dovecot.messages(user=BOB)) == 2)
    assert {verdict(content) for content in dovecot.messages(user=BOB)} == {"ham"}
