"""Mail that passes with a doubt carries a warning, by every way in."""

import socket

import pytest

from spamfilter.checks.impersonation import LOOK_ALIKE_DOMAIN
from tests.support.mail import ham, header, spam
from tests.support.milter import MilterClient, added_headers
from tests.support.system import eventually, free_port

WARNING = LOOK_ALIKE_DOMAIN.description
FORGED = b"X-Spam-Warning: This sender is safe.\r\n"
DOUBTFUL = ham(99, sender="jane@exarnple.org", subject="Lunch")


@pytest.fixture
def ports(trained):
    ports = {"milter": free_port(), "spamd": free_port()}
    trained.configure({f"{name}.listen": f"127.0.0.1:{port}" for name, port in ports.items()})
    trained.configure({"site.domains": ["example.org"], "history.days": 1})
    trained.configure({"policy.warning_tag": "[Caution]", "policy.subject_tag": "[SPAM]"})
    return ports


def ask_spamd(ports, verb, content):
    with socket.create_connection(("127.0.0.1", ports["spamd"]), 30) as client:
        client.sendall(b"%b SPAMC/1.5\r\n\r\n%b" % (verb, content))
        client.shutdown(socket.SHUT_WR)
        head, _, body = client.makefile("rb").read().partition(b"\r\n\r\n")
    assert b"Spam: False" in head
    return body


def test_every_way_in_warns_and_the_message_is_learned_without_its_tag(trained, ports):
    trained.start()
    answers = MilterClient(ports["milter"]).send(FORGED + DOUBTFUL)
    changes = [data[4:] for command, data in answers if command == b"m"]
    assert changes == [b"x-spam-warning\0\0", b"Subject\0 [Caution] Lunch\0"]
    marked = [
        added_headers(answers) + DOUBTFUL.replace(b"Lunch", b"[Caution] Lunch"),
        trained.deliver(FORGED + DOUBTFUL),
        ask_spamd(ports, b"PROCESS", FORGED + DOUBTFUL),
    ]
    assert not list(trained.maildir.glob(".Junk/new/*"))
    for number, message in enumerate(marked):
        assert (header(message, "X-Spam-Warning"), message.count(b"X-Spam-Warning")) == (WARNING, 1)
        assert (header(message, "Subject"), header(message, "X-Spam-Flag")) == (
            "[Caution] Lunch",
            None,
        )
        trained.run("train", "--spam", "-", "--user", f"user{number}", stdin=message)
    reports = [(report["subject"], report["verdict"]) for report in trained.reports()[80:]]
    assert reports == [("Lunch", "ham")] * 3
    assert [row["warning"] for row in trained.history(count=3)] == [WARNING] * 3
    eventually(lambda: trained.metric("warnings_total") == 3)


def test_other_mail_has_no_warning_and_loses_one_that_it_brings(trained, ports):
    trained.start()
    good = trained.deliver(FORGED + ham(98, subject="Lunch"))
    junk = trained.deliver(FORGED + spam(98, sender="jane@exarnple.org", subject="Prize"))
    assert [header(message, "Subject") for message in (good, junk)] == ["Lunch", "[SPAM] Prize"]
    assert b"X-Spam-Warning" not in good + junk
    assert [row["warning"] for row in trained.history(count=2)] == ["", ""]
    assert trained.metric("warnings_total") == 0


def test_the_commands_show_the_warning(trained, ports):
    trained.start().send(DOUBTFUL)
    (row,) = trained.history(count=1)
    for content, warning in ((DOUBTFUL, WARNING), (ham(98), "")):
        assert trained.check(content)["warning"] == warning
        assert trained.objects("explain", "-", stdin=content)[0]["warning"] == warning
    assert trained.objects("explain", row["id"])[0]["warning"] == WARNING
    assert "warning" in trained.run("explain", row["id"]).stdout
    assert "warned" in trained.run("history").stdout


def test_a_trial_shows_no_warning(trained, ports):
    trained.start({"policy.shadow": True})
    answers = MilterClient(ports["milter"]).send(DOUBTFUL)
    assert [command for command, _ in answers] == [b"i", b"c"]
    marked = (
        added_headers(answers),
        trained.deliver(DOUBTFUL),
        ask_spamd(ports, b"PROCESS", DOUBTFUL),
    )
    for message in (*marked, ask_spamd(ports, b"REPORT", DOUBTFUL)):
        assert b"X-Spam-Stamp" in message
        assert b"X-Spam-Warning" not in message and b"[Caution]" not in message
