"""A message that is split among its recipients, and a next hop that fails half-way."""

import subprocess

import pytest

from tests.support.mail import ham, verdict
from tests.support.smtp import HANG_UP, Client
from tests.support.system import free_port

ALICE, BOB, CAROL, DAVE = (b"%b@example.org" % name for name in (b"a", b"b", b"c", b"d"))
RULES = [
    {"to": BOB.decode(), "then": "hold"},
    {"to": CAROL.decode(), "then": "junk"},
    {"to": DAVE.decode(), "then": "defer"},
]


@pytest.fixture
def send(trained, hop):
    trained.start({"smtp.next_hop": hop.url, "rules": RULES})

    def send(*recipients, greeting=b"EHLO"):
        """The code of each reply, and the verdict of each copy that the next hop got."""
        hop.messages.clear()
        client = Client(trained.port, greeting + b" client.example")
        replies = [client.send(ham(1), recipients=recipients)]
        replies += [client.reply() for _ in recipients[1:] if greeting == b"LHLO"]
        client.close()
        return [int(reply[:3]) for reply in replies], list(map(verdict, hop.messages))

    return send


def test_a_failure_half_way_is_never_success(send, hop):
    assert send(ALICE, BOB, CAROL) == ([250], ["ham", "spam", "spam"])
    assert send(DAVE, ALICE) == ([250], ["ham", "ham"])
    assert sum(line.startswith(b"EHLO spamfilter-hold") for line in hop.commands) == 2
    assert send(DAVE, ALICE, greeting=b"LHLO") == ([451, 250], ["ham"])
    hop.script = {"EHLO spamfilter-hold": HANG_UP}
    assert send(ALICE, BOB, CAROL) == ([451], ["ham"])
    assert send(ALICE, BOB, CAROL, greeting=b"LHLO") == ([250, 451, 451], ["ham"])
    hop.script = {".": "452 4.3.1 Disk full"}
    assert send(ALICE, CAROL) == ([452], ["ham"])
    hop.script = {".": "552 5.3.4 Too big"}
    assert send(ALICE, CAROL) == ([552], ["ham", "spam"])


def test_an_address_that_the_next_hop_takes_back_defers_the_message(send, hop, trained):
    client = Client(trained.port).begin([ALICE, CAROL])
    hop.script = {f"RCPT TO:<{CAROL.decode()}": "550 5.1.1 No such user"}
    assert client.ask(ham(1) + b".").startswith("451")
    client.close()


def test_a_position_that_cannot_hold_marks(need, trained):
    need("spamc")
    port = free_port()
    trained.start({"rules": RULES, "spamd.listen": f"127.0.0.1:{port}"})
    trained.send(ham(1), [BOB.decode()])
    assert [file.parts[-3] for file in trained.delivered()] == [".Junk"]
    spamc = ["spamc", "-d", "127.0.0.1", "-p", str(port), "-c", "-u", BOB.decode()]
    assert subprocess.run(spamc, input=ham(1), capture_output=True).returncode == 1


def test_a_copy_that_was_not_sent_has_no_reply_that_is_about_another(send, hop, trained):
    trained.reload({"history.days": 30})
    hop.script = {".": "452 4.2.2 Mailbox full"}
    send(ALICE, CAROL)
    rows = [(row["action"], row["replies"]) for row in trained.history(count=2)]
    assert rows == [("deferred", ["452 4.2.2 Mailbox full"]), ("deferred", [])]
