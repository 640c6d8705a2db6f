"""Whether mail flows, from what became of the last messages."""

import time

import pytest

from spamfilter.admin.doctor.flow import RECENT_SECONDS, diagnose_flow, is_flowing
from spamfilter.checks.antivirus import VIRUS_SCAN_FAILED
from spamfilter.config import Config
from spamfilter.ledger.state import DAEMON_LOCK, try_lock
from spamfilter.policy.case import Action, Case, Finding
from spamfilter.policy.decision import decide
from spamfilter.protocols.admission import Refusal
from spamfilter.scan import health
from spamfilter.scan.health import HealthWriter, MailFlow, note_message, note_refusal, read_health
from tests.support.mail import ham
from tests.support.smtp import Client
from tests.support.system import eventually

GOOD, JUNK = decide(Case()), decide(Case(text_points=9.0))
USERS = ["alice@example.org", "bob@example.org", "carol@example.org"]
OK = "250 2.0.0 Ok"


@pytest.fixture
def told(tmp_path, monkeypatch):
    """What a command would read, at a site whose users have just got mail."""
    monkeypatch.setattr(health, "_record", health._Record())
    writer = HealthWriter(config := Config(str(tmp_path)))
    note(GOOD, USERS, [OK] * 3)

    def told():
        writer.update()
        return read_health(config).mail

    with try_lock(tmp_path / DAEMON_LOCK):
        yield told


def note(decision, recipients, replies):
    fate = {"2": "accepted", "5": "refused"}.get(replies[0][0] if replies else "", "deferred")
    note_message(decision, fate, recipients, replies)


def level(mail):
    return diagnose_flow(mail).level


@pytest.mark.parametrize(
    "mishap",
    [
        lambda: note_refusal("451 4.4.0 The next hop failed (connect), try again later"),
        lambda: note_refusal("530 Authentication required"),
        lambda: note_refusal("554 5.7.1 Relay access denied", "new@example.org"),
        lambda: note_refusal("451 4.3.0 Temporary lookup failure", "new@example.org"),
        lambda: note(GOOD, USERS[:1], ["451 4.2.0 Internal error occurred"]),
        lambda: note(GOOD, USERS[:1], ["550 No"]),
        lambda: note(JUNK, USERS[:1], ["452 4.3.1 Insufficient system storage"]),
        lambda: note(decide(Case((Finding(VIRUS_SCAN_FAILED.name, 0),))), USERS, []),
        lambda: Refusal("internal-error").record("milter", "127.0.0.1"),
    ],
)
def test_a_run_of_failures_is_a_fault_until_a_message_passes(told, mishap):
    assert is_flowing(told())
    for expected in ("warning", "warning", "failed"):
        mishap()
        assert (level(told()), is_flowing(told())) == (expected, False)
    note(GOOD, USERS[:2], ["552 5.2.2 Mailbox full", OK])
    assert (level(told()), is_flowing(told())) == ("ok", True)


@pytest.mark.parametrize(
    "nuisance",
    [
        lambda n: note_refusal("550 5.1.1 User unknown", f"guess{n}@example.org"),
        lambda n: note_refusal("450 4.1.1 Unverified address", f"guess{n}@example.org"),
        lambda n: note_refusal("550 Unrouteable address", f"guess{n}@example.org"),
        lambda n: note_refusal("550 5.4.1 Access denied", f"guess{n}@example.org"),
        lambda n: note_refusal("450 4.1.8 Sender's domain not found", USERS[n % 3]),
        lambda n: note(GOOD, [f"alice+{n}@example.org"], ["452 4.2.2 Mailbox full"]),
        lambda n: note(GOOD, [USERS[n % 3]], ["552 5.3.4 Too big"]),
        lambda n: note(JUNK, [USERS[n % 3]], ["550 5.7.1 Content rejected"]),
        lambda n: note(JUNK._replace(actions={Action.REJECT}), USERS, []),
        lambda n: note(JUNK._replace(actions={Action.HOLD}), USERS[:1], [OK]),
        lambda n: note(GOOD._replace(actions={Action.DEFER}), USERS, []),
    ],
)
def test_what_a_sender_can_bring_about_is_no_fault_and_no_proof_of_flow(told, nuisance):
    for number in range(50):
        nuisance(number)
    assert (level(told()), is_flowing(told())) == ("ok", False)
    assert "50 messages were kept back" in diagnose_flow(told()).text


def test_with_no_reply_only_an_accepted_message_has_passed(told):
    note_refusal("451 4.3.0 Try again")
    note_message(GOOD, "deferred", USERS, [])  # a copy that was never sent
    assert told().failed == 1
    note_message(GOOD, "accepted", USERS, [])  # by the milter
    assert is_flowing(told())


def test_one_unknown_recipient_changes_nothing(told):
    note_refusal("550 5.1.1 User unknown", "typo@example.org")
    assert is_flowing(told())


def test_a_next_hop_that_has_lost_its_users_is_a_fault_and_no_address_is_stored(told):
    for user, expected in zip(USERS, ("ok", "ok", "failed"), strict=True):
        note_refusal(f"550 5.1.1 <{user}> User doesn't exist", user)
        assert (level(told()), is_flowing(told())) == (expected, False)
    assert told().last_failure == "550 5.1.1 ... User doesn't exist"


@pytest.mark.parametrize("last_passed", [0.0, time.time() - RECENT_SECONDS - 1], ids=["no", "old"])
def test_a_quiet_site_has_no_fault_and_does_not_claim_that_mail_flows(last_passed):
    mail = MailFlow(last_passed)
    assert (level(mail), is_flowing(mail)) == ("ok", False)
    assert diagnose_flow(mail).text.startswith("nothing has been passed on since")


def test_workers_count_each_message_once_and_a_new_daemon_starts_afresh(trained, hop):
    trained.start({"smtp.next_hop": hop.url, "workers": 2})
    assert Client(trained.port).send(ham(99)).startswith("250")
    hop.script = {"MAIL": "451 4.3.5 Server configuration error"}
    Client(trained.port).ask(b"MAIL FROM:<a@example.com>")
    hop.script = {"RCPT": "554 5.7.1 Relay access denied"}
    client = Client(trained.port)
    for command in ("MAIL FROM:<a@example.com>", *(f"RCPT TO:<{user}>" for user in USERS)) * 2:
        client.ask(command.encode())
    client.close()
    eventually(lambda: "Relay access denied" in trained.run("status").stdout)
    assert trained.status()["mail"]["failed"] == 2
    trained.stop()
    assert trained.status()["mail"] is None
    assert "nothing has been passed on since the daemon" in trained.start().run("status").stdout
