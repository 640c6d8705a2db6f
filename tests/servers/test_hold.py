"""The recipe for holding mail, and a verdict for each recipient, with Postfix and Dovecot."""

import os
import re
import signal
import subprocess
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from spamfilter.admin import hold
from spamfilter.admin.doctor.hold import examine_hold
from spamfilter.config import load
from tests.servers.test_setup import init
from tests.support.carrying import carrying
from tests.support.mail import forwarding, ham, header, verdict
from tests.support.postfix import POSITIONS, SETTINGS
from tests.support.product import COMMAND
from tests.support.smtp import Client
from tests.support.system import ROOT, eventually, open_directory, run

ALICE, BOB = "alice@example.org", "bob@example.org"
GUIDE = (ROOT / "docs/daily-work.md").read_text().partition("## Held mail")[2]
RECIPE = tomllib.loads(re.search(r"```toml\n(.*?)```", GUIDE, re.S)[1])


def program(number):
    return carrying(ham(number, subject=f"tool {number}"), b"text", "setup.exe")


def send(content, *recipients, helo=b"client.example"):
    client = Client(25, b"EHLO " + helo)
    reply = client.send(content, recipients=[to.encode() for to in recipients or (ALICE,)])
    client.close()
    return reply.startswith("250")


@pytest.fixture
def holding(start, monkeypatch):
    def holding(position, settings=RECIPE, main=""):
        postfix = start(position, settings, main=POSITIONS[position].get("main", "") + main)
        monkeypatch.setenv("MAIL_CONFIG", str(postfix.config))
        return postfix

    return holding


def queued(count):
    eventually(lambda: len(hold.hold_queue()) >= count)
    return hold.hold_queue()


def findings(site):
    return "\n".join(" ".join(each) for each in examine_hold(load(site.config)))


@pytest.mark.parametrize("position", ["milter", "after-queue", "before-queue"])
def test_a_program_is_kept_from_the_user_and_not_lost(
    holding, trained, dovecot, scratch, monkeypatch, position
):
    by_postfix = "header_checks = regexp:{{/^Subject:.wait/ HOLD}}\n"
    holding(position, RECIPE | {"history.days": 30}, by_postfix)
    assert send(program(1))
    assert send(program(2), ALICE, "postmaster@example.org")
    queued(2)
    first, second = sorted(trained.objects("held"), key=lambda held: held["subject"])
    assert (first["subject"], first["rule"], first["recipients"]) == ("tool 1", "programs", [ALICE])
    assert re.search("tool 2 +programs +DANGEROUS_ATTACHMENT", trained.run("held").stdout)
    logged = {
        (line["action"], line["hold_id"]) for line in trained.events("message") if "hold_id" in line
    }
    assert logged == {("held", first["id"]), ("held", second["id"])}
    assert trained.metric("messages_total", action="held") == 2
    assert findings(trained).startswith("ok hold")
    monkeypatch.setattr("spamfilter.admin.doctor.hold.OLD_DAYS", -1)
    assert findings(trained).startswith("warning hold 2 messages held")

    # A sender has the hold's name and a real stamp, and gets no hold for them.
    stamp = re.search("X-Spam-Stamp: .* held=programs .*", run("postcat", "-hq", first["id"]))[0]
    claims = f"{stamp}\r\n".encode()
    assert send(claims + forwarding(claims + ham(3), to=ALICE), helo=b"spamfilter-hold.invalid")
    eventually(dovecot.messages)
    assert send(claims + ham(4, subject="wait"))
    (other,) = {each.id for each in queued(3)} - {first["id"], second["id"]}
    for command, wrong in (("release", other), ("discard", "ALL")):
        assert wrong in trained.run(command, first["id"], wrong, codes=(66,)).stderr
    assert (len(hold.hold_queue()), dovecot.messages("Junk")) == (3, [])

    trained.run("discard", second["id"])
    trained.run("release", first["id"])
    (released,) = eventually(lambda: dovecot.messages()[1:])
    assert (header(released, "Subject"), b"setup.exe" in released) == ("tool 1", True)
    assert [each.id for each in hold.hold_queue()] == [other]
    ended = {
        row["hold_id"]: row["stories"][0]["outcome"] for row in trained.history() if row["hold_id"]
    }
    assert ended == {first["id"]: "released", second["id"]: "discarded"}
    if position != "milter":
        run("postconf", "-P", "127.0.0.1:10025/inet/smtpd_helo_restrictions=")
        assert "failed hold 127.0.0.1:10025 delivers what it should hold" in findings(trained)


@pytest.mark.parametrize("position", ["milter", "after-queue"])
def test_a_kill_during_a_hold_or_a_release_loses_nothing(
    holding, trained, dovecot, scratch, position
):
    postfix = holding(position)

    def insist(number):
        def is_taken():
            try:
                return send(program(number))
            except (AssertionError, OSError):  # deferred before DATA
                return False

        eventually(is_taken)

    with ThreadPoolExecutor(2) as senders:
        sent = senders.map(insist, range(8))
        eventually(lambda: trained.events("message"))
        trained.stop(signal.SIGKILL)
        trained.start()
        list(sent)
    eventually(lambda: postfix.flush() or not postfix.queued())
    held = trained.objects("held")
    assert {each["subject"] for each in held} == {f"tool {number}" for number in range(8)}
    assert dovecot.messages() + dovecot.messages("Junk") == []

    # The command dies between the move out of the hold queue and the wake-up.
    killer = open_directory(scratch / "bin") / "postsuper"
    killer.write_text(f'#!/bin/sh\n{run("which", "postsuper").strip()} "$@"\nkill -9 $PPID\n')
    killer.chmod(0o755)
    command = [*COMMAND, "release", "--config", trained.config, held[0]["id"], held[1]["id"]]
    path = {"PATH": f"{killer.parent}:{os.environ['PATH']}"}
    assert subprocess.run(command, env=os.environ | path).returncode == -signal.SIGKILL
    (released,) = eventually(lambda: postfix.flush() or dovecot.messages())
    assert header(released, "Subject") == held[0]["subject"]
    assert len(hold.hold_queue()) == len(held) - 1


@pytest.mark.parametrize("position", ["milter", "after-queue"])
def test_held_mail_is_listed_however_it_is_written(holding, trained, position):
    holding(position, {"rules": [{"name": "für-alle", "to": ALICE, "then": "hold"}]})
    long_lines = b"x" * 5000 + b"\r\n" + b"y " * 3000 + b"\r\n"
    contents = [
        b"no header\r\n",
        b" indented\r\nSubject: a\r\n\r\nb\r\n",
        b"Subject: \xff\x1b[2J\r\nBcc: a@b\r\n\r\n\0\xfe\rFrom x\r\n" + long_lines,
        b"Subject: a\r\nno field\r\nFrom: a@b\r\n\r\n.\r\n",
        b"From x\r\nFrom : a\r\nTo: b\r\nX-Spam-Stamp: v=1\r\n\r\n" + long_lines,
    ]
    assert all(map(send, contents))
    queued(len(contents))
    assert [held["rule"] for held in trained.objects("held")] == ["für-alle"] * len(contents)
    assert "\x1b" not in trained.run("held").stdout


def test_each_recipient_has_their_own_verdict(holding, trained, dovecot):
    rules = [{"to": ALICE, "then": "hold"}, {"to": "bob@example.org", "then": "junk"}]
    aliases = f"virtual_alias_maps = inline:{{robert@example.org={BOB}}}\n"
    holding("after-queue", {"rules": rules}, aliases)
    assert send(ham(1), ALICE, BOB, "robert@example.org")
    (held,) = queued(1)
    assert held.recipients == [ALICE]
    assert verdict(eventually(lambda: dovecot.messages("Junk", BOB))[0]) == "spam"
    assert verdict(eventually(lambda: dovecot.messages("INBOX", BOB))[0]) == "ham"
    assert len(trained.events("message")) == 3


@pytest.mark.parametrize("position", ["milter", "after-queue"])
def test_old_mail_gets_a_new_life_and_always_bcc_one_copy(holding, trained, dovecot, position):
    postfix = holding(position, main=f"always_bcc = {BOB}\n")
    assert send(carrying(ham(1, body="X-Spam-Flag: YES"), b"text", "setup.exe"))
    (held,) = queued(1)
    (file,) = (postfix.directory / "queue/hold").rglob(held.id)
    with file.open("r+b") as queue_file:
        queue_file.seek(file.read_bytes().index(b"create_time="))
        queue_file.write(b"create_time=1000000000")
    dovecot.stop()
    trained.run("release", held.id)
    eventually(lambda: "status=deferred" in postfix.log_file.read_text())
    dovecot.start()
    (released,) = eventually(lambda: postfix.flush() or dovecot.messages())
    eventually(lambda: not postfix.queued())
    assert released.count(b"X-Spam-Flag") == 1  # in its text
    assert len(dovecot.messages(user=BOB)) == 1


def test_init_holds_viruses_where_the_position_can(site, scratch):
    for position in ("milter", "delivery"):
        init(scratch / position, "--position", position)
        rules = [(rule.test, rule.then) for rule in load(scratch / position).rules]
        assert rules == [("VIRUS", "hold")] * (position == "milter")
    assert "rule programs only marks" in findings(site.configure(SETTINGS["delivery"] | RECIPE))


@pytest.mark.parametrize("position", ["after-queue", "before-queue"])
def test_mail_is_held_whatever_main_cf_says_of_delaying_rejections(holding, trained, position):
    postfix = holding(position, main="smtpd_delay_reject = no\n")
    assert send(program(1))
    queued(1)
    assert "should hold" not in findings(trained)
    master = postfix.config / "master.cf"
    master.write_text(master.read_text().replace("  -o smtpd_delay_reject=yes\n", ""))
    os.utime(master, (1e9, 1e9))
    assert re.search("failed .* give it -o smtpd_delay_reject=yes", findings(trained))
