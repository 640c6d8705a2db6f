"""The snippets in config/, between a real Postfix and a real Dovecot."""

import re
import smtplib
import time

import psutil
import pytest

from tests.support.mail import gtube, ham, header, spam, verdict
from tests.support.postfix import POSITIONS, behind_opendkim, swaks
from tests.support.servers import DkimKey, OpenDkim
from tests.support.smtp import Client
from tests.support.system import eventually


@pytest.mark.parametrize("position", POSITIONS)
def test_mail_arrives_signed_and_sorted_and_comes_back_as_feedback(
    start, dovecot, trained, position
):
    start(position)
    key = DkimKey()
    signed = b"X-Spam-Flag: YES\r\n" * 2 + key.sign(ham(99, body=".dot\ncafé  \n"), "ham.example")
    swaks(signed, "alice@example.org,bob@example.org")
    swaks(spam(99) + b"x" * 5000 + b"\r\n", sender="<>")
    (good,) = eventually(dovecot.messages)
    (bad,) = eventually(lambda: dovecot.messages("Junk"))
    assert (verdict(good), header(good, "X-Spam-Flag"), key.verifies(good)) == ("ham", None, True)
    assert eventually(lambda: dovecot.messages(user="bob@example.org"))
    assert trained.check(good)["score"] == pytest.approx(
        float(header(good, "X-Spam-Score")) + 0.05, abs=0.051
    )
    trained.run("train", "--ham", "-", stdin=bad)
    assert trained.reports()[-1]["verdict"] == "spam"


@pytest.mark.parametrize("position", ["before-queue", "milter"])
def test_rejection_and_downtime_reach_the_sender_before_the_queue(
    start, dovecot, trained, position
):
    postfix = start(position, {"policy.reject_score": 50, "policy.subject_tag": "[SPAM]"})
    assert "550 5.7.1 Message rejected as spam" in swaks(gtube())
    swaks(spam(99, subject="cash"))
    (tagged,) = eventually(lambda: dovecot.messages("Junk"))
    assert b"\r\nSubject: [SPAM] cash\r\n" in tagged
    trained.stop()
    assert "<** 451" in swaks(ham())
    assert "status=bounced" not in postfix.log_file.read_text()


@pytest.mark.parametrize("position", ["after-queue", "delivery"])
def test_mail_waits_in_the_queue_while_the_filter_is_down(start, dovecot, trained, position):
    postfix = start(position)
    trained.stop()
    assert "250 2.0.0 Ok: queued" in swaks(ham(99))
    eventually(lambda: "status=deferred" in postfix.log_file.read_text())
    trained.start()
    assert len(eventually(lambda: postfix.flush() or dovecot.messages())) == 1


def test_xforward_and_dsn_reach_the_second_postfix(start, dovecot, trained):
    postfix = start("after-queue")
    with smtplib.SMTP("127.0.0.1", 25, "client.example", source_address=("127.0.0.9", 0)) as client:
        options = ["BODY=8BITMIME", "RET=HDRS", "ENVID=e1"]
        client.sendmail(
            "a@example.com", "alice@example.org", ham(body="é"), options, ["NOTIFY=SUCCESS"]
        )
    (message,) = eventually(dovecot.messages)
    assert "é".encode() in message
    queue_id = trained.events("message")[0]["queue_id"]
    assert (
        f"orig_queue_id={queue_id}, orig_client=unknown[127.0.0.9]" in postfix.log_file.read_text()
    )
    notices = eventually(
        lambda: re.findall(r"(\w+): sender delivery status", postfix.log_file.read_text())
    )
    assert queue_id not in notices


def test_a_return_path_that_filters_again_is_a_deferred_loop(start, trained):
    postfix = start("after-queue", {"smtp.next_hop": "smtp://127.0.0.1:25"})
    swaks(ham())
    eventually(lambda: "451 4.4.6 Mail loop" in postfix.log_file.read_text())
    assert "status=bounced" not in postfix.log_file.read_text()


def test_at_delivery_each_recipient_has_dovecots_own_answer(start, dovecot):
    postfix = start(
        "delivery", main=POSITIONS["delivery"]["main"].replace("limit = 1", "limit = 50")
    )
    swaks(ham(99), "alice@example.org,full@example.org,nobody@example.org,bob@example.org")

    def outcomes():
        return dict(
            re.findall(r"to=<(\w+)@example.org>.* dsn=(\S+),", postfix.log_file.read_text())
        )

    eventually(lambda: len(outcomes()) == 4)
    assert outcomes() == {"alice": "2.0.0", "full": "5.2.2", "nobody": "5.1.1", "bob": "2.0.0"}


def test_the_milter_after_opendkim_sees_the_verified_result(
    need, start, dovecot, trained, scratch, running
):
    need("opendkim")
    key = DkimKey()
    running(OpenDkim(scratch / "opendkim", key, "shop.example")).start()
    settings = {"model.trusted_servers": ["mx.example.org"], "policy.allow": ["shop.example"]}
    settings |= {"policy.reject_score": 50, "policy.subject_tag": "[SPAM]"}
    start(
        "milter",
        settings,
        main=behind_opendkim("milter"),
    )
    eventually(lambda: trained.metric("model_rebuilds_total"))  # for the trusted server
    offer = spam(99, sender="sales@shop.example")
    swaks(key.sign(offer, "shop.example"))
    swaks(b"Authentication-Results: mx.example.org; dkim=pass header.d=shop.example\r\n" + offer)
    assert "550 5.7.1" in swaks(gtube())
    (allowed,) = eventually(dovecot.messages)
    (forged,) = eventually(lambda: dovecot.messages("Junk"))
    assert "reason=allow-list" in header(allowed, "X-Spam-Status")
    assert header(forged, "Subject").startswith("[SPAM]")
    trained.run("train", "--ham", "-", stdin=allowed)
    assert (
        "sender: dkim=pass"
        in trained.run("explain", "--verbose", "-", stdin=key_only(allowed)).stdout
    )


def key_only(delivered):
    """A message with nothing but the verified result and the author, so that they weigh most."""
    results = " ".join(header(delivered, "Authentication-Results").split())
    return f"Authentication-Results: {results}\r\nFrom: other@shop.example\r\n\r\n".encode()


def test_a_reload_refuses_no_session_of_the_milter(start, trained):
    start("milter")
    greeted, between = Client(25), Client(25)
    assert between.send(ham(1)).startswith("250")
    old = trained.events("ready")[0]["workers"]
    trained.reload({"policy.spam_score": 6})
    time.sleep(1)  # past the time for which an idle connection of another protocol is kept
    assert [client.send(ham(2))[:3] for client in (greeted, between, Client(25))] == ["250"] * 3
    greeted.close()
    between.close()
    eventually(lambda: not any(map(psutil.pid_exists, old)))
    assert trained.events("library fault") == []
