"""Whatever fails, mail flows on or is deferred."""

import asyncio
import select
import shutil
import smtplib
import subprocess

import pytest

from spamfilter.config import Config
from spamfilter.config.settings import Smtp
from spamfilter.mail.envelope import Envelope
from spamfilter.protocols.smtp import setup
from spamfilter.protocols.smtp.codec import EnvelopePath
from spamfilter.protocols.smtp.hop import HopFailure
from tests.support.filter import Filter
from tests.support.mail import ham, verdict, write_folder
from tests.support.smtp import HANG_UP, STALL, Client
from tests.support.system import eventually, free_port, run


def deferral(site):
    with pytest.raises(smtplib.SMTPException) as caught:
        site.send(ham())
    refused = getattr(caught.value, "recipients", None)
    return refused["alice@example.org"][0] if refused else caught.value.smtp_code


@pytest.mark.parametrize(
    ("fault", "reason"),
    [(HANG_UP, "disconnect"), (STALL, "timeout"), ("421 Closing", None), ("nonsense", "protocol")],
)
def test_a_next_hop_that_fails_at_any_step_defers_the_mail(site, hop, fault, reason):
    site.start({"smtp.next_hop": hop.url, "limits.next_hop_seconds": 0.5})
    steps = ("greeting", "EHLO", "MAIL", "RCPT", "DATA", ".")
    for step in steps:
        hop.script = {step: fault}
        assert deferral(site) == 451, step
    assert site.metric("relay_errors_total", **{"reason": reason} if reason else {}) == len(steps)
    assert len(site.events("next hop failed")) == len(steps)
    hop.script = {}
    assert site.send(ham()) == {}


def test_a_next_hop_that_is_down_or_turns_us_away_defers_the_mail(site, hop):
    site.start({"smtp.next_hop": f"smtp://127.0.0.1:{free_port()}"})
    assert deferral(site) == 451
    assert site.metric("relay_errors_total", reason="connect") == 1
    site.stop()
    site.start({"smtp.next_hop": hop.url})
    for hop.script in (
        {"greeting": "554 No"},
        {"EHLO": "550 No", "HELO": "550 No"},
        {"EHLO": "451 Later"},
        {"DATA": "250 Eh"},
    ):
        assert deferral(site) == 451


def test_an_extension_that_we_offered_and_the_next_hop_has_lost_defers_the_mail(site, hop):
    site.start({"smtp.next_hop": hop.url}).send(ham())
    hop.extensions = ()
    assert Client(site.port).ask(b"MAIL FROM:<a@x> BODY=8BITMIME").startswith("451 4.6.0")
    assert "8BITMIME" not in Client(site.port).offers


def test_a_dropped_idle_connection_is_opened_again(site, hop):
    hop.script = {".": "250 Takenhang up"}
    client = Client(site.start({"smtp.next_hop": hop.url}).port)
    assert [client.send(ham(number))[:3] for number in range(3)] == ["250"] * 3


def test_250_waits_for_the_next_hop_and_the_clients_clock_does_not_run_meanwhile(site, hop):
    hop.script = {".": STALL}
    site.start({"smtp.next_hop": hop.url, "limits.client_seconds": 1})
    client = Client(site.port).begin()
    client.socket.sendall(ham() + b".\r\n")
    assert not select.select([client.socket], [], [], 2)[0]
    hop.go_on.set()
    assert client.reply().startswith("250")


def test_a_client_that_stalls_or_leaves_delivers_nothing(site, hop):
    site.start({"smtp.next_hop": hop.url, "limits.client_seconds": 1})
    leaving = Client(site.port).begin()
    leaving.socket.sendall(ham())
    leaving.close()
    stalling = Client(site.port).begin()
    stalling.socket.sendall(ham())
    assert stalling.reply().startswith("421 4.4.2")
    eventually(lambda: site.metric("open_connections") == 0)
    assert [event["reason"] for event in site.events("refused")] == [
        "client-left",
        "client-timeout",
    ]
    assert b"DATA" not in hop.commands


def test_a_relay_is_seen_to_its_end_when_the_client_leaves(site, hop):
    hop.script = {".": STALL}
    client = Client(site.start({"smtp.next_hop": hop.url}).port).begin()
    client.socket.sendall(ham() + b".\r\n")
    eventually(lambda: hop.messages)
    client.close()
    hop.go_on.set()
    eventually(lambda: site.metric("messages_total", action="accepted") == 1)


def test_a_full_disk_defers_delivery_and_holds_up_only_learning(need, trained, scratch):
    need("mount")
    disk = scratch / "disk"
    disk.mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=100m", "none", disk)
    try:
        shutil.copytree(trained.state, disk / "state")
        trained.maildir = disk / "mail"
        settings = {"state_dir": disk / "state", "smtp.next_hop": f"maildir:{disk}/mail"}
        folder = write_folder(scratch / "teach", [])
        trained.start(settings | {"feedback.ham_folders": [folder]})
        subprocess.run(["cp", "/dev/zero", disk / "filler"], capture_output=True)
        write_folder(folder, [ham(99)])
        assert deferral(trained) == 451
        assert trained.metric("relay_errors_total", reason="disk") == 1
        eventually(lambda: trained.events("feedback waits"))
        (disk / "filler").unlink()
        assert verdict(trained.deliver(ham())) == "ham"
        eventually(lambda: trained.metric("learned_messages", label="ham") == 41)
    finally:
        trained.stop()
        run("umount", "--lazy", disk)


@pytest.mark.parametrize(("position", "code"), [("before-queue", 451), ("after-queue", 250)])
def test_only_before_the_queue_is_the_wait_for_the_final_reply_short(
    hop, monkeypatch, position, code
):
    monkeypatch.setattr(setup, "STEP_SECONDS", 0.5)
    relay = setup.ProxySetup(Config(smtp=Smtp(next_hop=hop.url, position=position))).new_hop()
    hop.script = {".": STALL}

    async def send():
        await relay.mail(EnvelopePath("a@example.com", []), {}, [])
        await relay.rcpt(EnvelopePath("b@example.org", []))
        asyncio.get_running_loop().call_later(1.5, hop.go_on.set)
        try:
            return (await relay.data(Filter(0).scan(ham(), Config(), Envelope())))[0]
        except HopFailure as failure:
            return failure.report()

    assert asyncio.run(send()).code == code
