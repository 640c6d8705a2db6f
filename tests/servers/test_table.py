"""No rule, recipient or rebuild lets a virus in, through Postfix and clamd."""

import fcntl
import smtplib

import pytest

from tests.support.carrying import carrying
from tests.support.mail import ham, header
from tests.support.postfix import POSITIONS, SETTINGS
from tests.support.servers import Clamd, Postfix
from tests.support.system import eventually

ALICE, BOB = "alice@example.org", "bob@example.org"
SHOP, INFECTED = "sales@shop.example", Clamd.VIRUS
HOLD_VIRUSES = {"name": "viruses", "test": "VIRUS", "then": "hold"}


@pytest.fixture
def guarded(need, trained, scratch, running):
    need("clamd")
    clamd = running(Clamd(scratch / "clamd")).start()
    return trained.configure({"antivirus.clamd": clamd.addresses[0], "rules": [HOLD_VIRUSES]})


def send(content, *recipients):
    """As a mail server does, which brings those who got 452 again. Returns them."""
    with smtplib.SMTP("127.0.0.1", 25, "client.example") as client:
        later = client.sendmail(SHOP, recipients or [ALICE], content)
        assert {code for code, _ in later.values()} <= {452}
        if later:
            client.sendmail(SHOP, list(later), content)
    return list(later)


def held(postfix):
    return sum(path.is_file() for path in (postfix.directory / "queue/hold").rglob("*"))


def subjects(dovecot, folder, user=ALICE):
    return sorted(header(content, "Subject") for content in dovecot.messages(folder, user))


@pytest.mark.parametrize("position", ["milter", "after-queue"])
def test_no_rule_for_a_recipient_or_a_sender_lets_a_payload_in(guarded, start, dovecot, position):
    postfix = start(position)

    def add(name, *rule):
        guarded.run("rules", "add", "--name", name, *rule)
        guarded.reload({})

    add("warn", "--to", "example.org", "--subject", "invoice", "--then", "warn")
    send(carrying(ham(1, subject="invoice"), b"figures", "invoice.exe"))
    for count, then in enumerate(("deliver", "junk"), 1):
        add(then, "--from", SHOP, "--client", "127.0.0.1", "--then", then)
        send(carrying(ham(2, sender=SHOP), INFECTED))
        eventually(lambda count=count: held(postfix) == count)
        send(ham(3, sender=SHOP, subject=then))
        eventually(lambda: not postfix.queued())
    assert (subjects(dovecot, "INBOX"), subjects(dovecot, "Junk")) == (
        ["deliver"],
        ["invoice", "junk"],
    )


def test_rules_and_clamd_act_while_the_model_is_rebuilt(
    guarded, dovecot, scratch, running, monkeypatch
):
    (guarded.state / "model").unlink()
    with (guarded.state / "model.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # as if the rebuild took long
        guarded.start(SETTINGS["milter"] | {"policy.deny": ["denied.example"]}, wait=False)
        postfix = running(Postfix(scratch / "postfix", **POSITIONS["milter"])).start()
        eventually(lambda: guarded.metric("serving") if guarded.get("/metrics")[0] else 0, 60)
        send(carrying(ham(1), INFECTED))
        send(ham(2, sender="x@denied.example", subject="denied"))
        send(ham(3, subject="plain"))
        eventually(lambda: not postfix.queued())
    (plain,) = dovecot.messages()
    assert "verdict=unscanned reason=no-model" in header(plain, "X-Spam-Status")
    assert (held(postfix), subjects(dovecot, "Junk")) == (1, ["denied"])
    monkeypatch.setenv("MAIL_CONFIG", str(postfix.config))
    assert [each["rule"] for each in guarded.objects("held")] == ["viruses"]


@pytest.mark.parametrize("position", ["milter", "before-queue", "after-queue"])
def test_each_recipient_gets_the_outcome_of_their_own_rules(guarded, start, dovecot, position):
    rules = [{"to": BOB, "subject": "for bob to wait", "then": "hold"}]
    main = POSITIONS[position].get("main", "")
    main += f"virtual_alias_maps = inline:{{postmaster@example.org={BOB}}}\n"
    postfix = start(position, {"rules": rules, "policy.deny": ["denied.example"]}, main=main)
    later = send(
        ham(1, sender="x@denied.example", subject="denied"), ALICE, "postmaster@example.org"
    )
    later += send(ham(2, subject="for bob to wait"), ALICE, BOB)
    assert len(later) == (2 if position == "milter" else 0)
    eventually(lambda: held(postfix) == 1 and dovecot.messages() and not postfix.queued())
    assert (subjects(dovecot, "INBOX"), subjects(dovecot, "Junk")) == (
        ["for bob to wait"],
        ["denied"],
    )
    assert subjects(dovecot, "INBOX", BOB) == ["denied"]
