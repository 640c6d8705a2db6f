"""The site's own mail, through a real Postfix with real logins and the lines that `init` prints."""

import re
import smtplib
import subprocess
from email import message_from_bytes, policy
from pathlib import Path

import pytest

from spamfilter.admin.hold import hold_queue
from spamfilter.config import load
from tests.auth.test_signing import keys, verifies
from tests.servers.test_setup import init, paste
from tests.support.dovecot import Dovecot
from tests.support.mail import gtube, ham, header, spam, verdict
from tests.support.outgoing import strangers
from tests.support.postfix import SETTINGS, swaks
from tests.support.servers import DkimKey, Postfix
from tests.support.system import eventually

CASES = Path(__file__).with_name("own_mail")
ALICE, BOB, PAT = "alice@example.org", "bob@example.org", "pat@example.net"
HOME, THIEF = "127.20.0.1", "127.30.0.1"
MASTER = """smtp inet n - n - - smtpd
submission inet n - n - - smtpd
  -o smtpd_sasl_auth_enable=yes
"""


@pytest.fixture
def wired(need, dovecot, trained, scratch, running, hop, monkeypatch):
    """Mail for other sites goes to `hop`, and so does that for away@example.org."""
    need("postconf")

    def wired(position):
        main = f"smtpd_sasl_type = dovecot\nsmtpd_sasl_path = {dovecot.directory}/sasl\n"
        main += f"default_transport = smtp:[127.0.0.1]:{hop.server_address[1]}\n"
        main += f"virtual_alias_maps = inline:{{away@example.org={PAT}}}\n"
        postfix = running(Postfix(scratch / "postfix", MASTER, main))
        monkeypatch.setenv("MAIL_CONFIG", str(postfix.config))
        steps = init(scratch / "new.toml", "--position", position)
        written = {"milter.listen": load(scratch / "new.toml").milter.listen, "history.days": 1}
        trained.configure(SETTINGS[position] | written | {"site.domains": ["example.org"]})
        trained.configure({"feedback.dovecot_config": dovecot.config})
        trained.run("dkim", "add", "example.org")
        incoming = {title: text for title, text in steps.items() if "smtp inet" in title}
        if incoming:
            paste(postfix, incoming)
            failures = re.findall(
                r"failed  postfix: its (\w+)", trained.run("doctor", codes=(69,)).stdout
            )
            assert failures == ["submission", "pickup"]
        paste(postfix, {title: text for title, text in steps.items() if title not in incoming})
        trained.start()
        return postfix.start()

    return wired


def submit(content, to, client=HOME, login=ALICE):
    with smtplib.SMTP("127.0.0.1", 587, "laptop", source_address=(client, 0)) as connection:
        connection.login(login, "secret")
        assert connection.sendmail(login, to, content) == {}


def sendmail(content, *to):
    subprocess.run(["sendmail", "-f", ALICE, *to], input=content.replace(b"\r", b""), check=True)


def arrived(hop, subject):
    return eventually(lambda: [m for m in hop.messages if header(m, "Subject") == subject])


@pytest.mark.parametrize("position", ["after-queue", "before-queue", "milter", "delivery"])
def test_own_mail_is_seen_signed_and_watched(wired, trained, hop, position):
    wired(position)
    assert re.findall("warning postfix.*", trained.run("doctor").stdout) == []
    submit(spam(1, sender=ALICE, subject="by login"), [PAT])
    sendmail(spam(2, sender=ALICE, subject="by sendmail"), PAT)
    for subject in ("by login", "by sendmail"):
        (content,) = arrived(hop, subject)
        assert verifies(content, keys(trained)) and b"X-Spam-Flag" not in content
    local_user = "root" if position.endswith("queue") else "sendmail"
    assert {row["login"] for row in trained.history(count=2)} == {ALICE, local_user}

    submit((CASES / "own-mailing.eml").read_bytes(), strangers(1000, 160))
    submit(ham(3, sender=ALICE, subject="next"), [PAT])
    arrived(hop, "next")
    assert hold_queue() == []

    for first in range(0, 200, 40):
        submit(ham(4, sender=ALICE, subject="a document"), strangers(first, 40), THIEF)
    eventually(lambda: len(hold_queue()) == 3 and len(arrived(hop, "a document")) == 2)
    eventually(lambda: trained.events("login stopped"))
    for command in ("status", "doctor"):
        assert re.search(f"{ALICE} was stopped on .*strangers from", trained.run(command).stdout)
    assert "3 held messages" in trained.run("unlock", ALICE, codes=(64,)).stderr
    is_innocent = position in ("after-queue", "milter")
    trained.run("unlock", ALICE, "--release" if is_innocent else "--discard")
    assert hold_queue() == [] and trained.status()["stopped"] == []
    eventually(lambda: len(arrived(hop, "a document")) == (5 if is_innocent else 2))
    for content in arrived(hop, "a document"):
        assert verifies(content, keys(trained)) and b"X-Spam-Flag" not in content


@pytest.mark.parametrize("position", ["after-queue", "milter"])
def test_mail_that_leaves_keeps_its_signed_parts(wired, trained, dovecot, hop, position):
    wired(position)
    key, workbook = DkimKey(), (CASES / "outgoing-tag.eml").read_bytes()
    submit(workbook, [PAT])
    assert verifies(arrived(hop, header(workbook, "Subject"))[0], keys(trained))

    borrowed = ham(1, sender='"it@example.org" <a@shop.example>', subject="doubtful")
    swaks(key.sign(borrowed, "shop.example"), f"away@example.org,{BOB}")
    (forwarded,) = arrived(hop, "doubtful")
    assert key.verifies(forwarded) and header(forwarded, "X-Spam-Warning")
    (stored,) = eventually(lambda: dovecot.messages(user=BOB))
    assert header(stored, "Subject") == "[Caution] doubtful"

    swaks(spam(5, subject="jackpot"), f"away@example.org,{BOB}")
    rows = eventually(lambda: trained.history("--subject", "jackpot"))
    outcomes = {s["recipients"][0]: s["outcome"] for row in rows for s in row["stories"]}
    assert outcomes == {"away@example.org": "forwarded", BOB: "Junk"}

    # As a mail fetcher would hand it in, with our own domain forged.
    received = b"Received: from a.example (a.example [192.0.2.9])\r\n\tby mx.example.net\r\n"
    sendmail(received + re.sub(rb"From: .*\r", f"From: {BOB}\r".encode(), gtube()), ALICE)
    (stored,) = eventually(lambda: dovecot.messages("Junk"))
    assert verdict(stored) == "spam" and b"DKIM-Signature" not in stored


@pytest.mark.parametrize("version", ["2.3", "2.4"])
def test_sieve_tags_a_warning_once_and_the_tag_is_not_learned(
    need, trained, scratch, running, request, version
):
    need("dovecot")
    kind = Dovecot if version == "2.3" else request.getfixturevalue("dovecot_2_4")
    dovecot = running(kind(scratch / "dovecot", imapsieve=True)).start()
    rules = [{"name": "care", "to": ALICE, "then": "warn"}]
    trained.start({"smtp.next_hop": "lmtp://127.0.0.1:10026", "rules": rules})
    subjects = [
        "=?utf-8?q?Gr=C3=BC=C3=9Fe?= ${1} *",
        "Re: [Caution] Lunch",
        "a" * 60 + "[Caution]",
    ]
    for number, subject in enumerate(subjects):
        trained.send(ham(number + 90, subject=subject))
    stored = dovecot.messages()
    shown = [
        " ".join(message_from_bytes(each, policy=policy.default)["Subject"].split())
        for each in stored
    ]
    assert shown == ["[Caution] Grüße ${1} *", subjects[1], f"[Caution] {subjects[2]}"]
    trained.run("train", "--spam", "-", stdin=stored[0])
    report = trained.reports()[-1]
    assert (report["subject"], report["verdict"]) == ("Grüße ${1} *", "ham")
