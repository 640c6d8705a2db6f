"""The limits on logins, and rules in the ledger."""

import socket
import time

import pytest

from spamfilter.config import Config
from spamfilter.config.settings import Outbound
from spamfilter.ledger import submissions
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.rules import StoredRules
from spamfilter.policy.logins import OVER_LIMIT, Logins, stolen_rule
from spamfilter.reputation.aliases import id_of
from tests.support.mail import ham, spam
from tests.support.milter import MilterClient
from tests.support.product import Site
from tests.support.system import eventually

ALICE = "alice@example.org"


@pytest.fixture
def config(tmp_path):
    return Config(str(tmp_path), outbound=Outbound(500))


def send(logins, recipients, verdict="ham"):
    """The rule that stops the message, if any."""
    rule = logins.stopping_rule(ALICE, recipients, verdict == "spam")
    if not rule:
        logins.count(ALICE, recipients, verdict)
    return rule


def test_the_limit_holds_across_workers_and_ends_after_an_hour(config, monkeypatch):
    workers = [Logins(config), Logins(config)]
    assert [send(workers[n % 2], 100) for n in range(6)] == [None] * 5 + [OVER_LIMIT]
    assert send(Logins(config), 1) is OVER_LIMIT
    assert workers[0].stopping_rule("bob", 1, False) is None
    later = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later)
    assert [send(workers[0], 501), send(workers[1], 1)] == [None, OVER_LIMIT]


def test_a_message_that_the_next_hop_defers_counts_once(config):
    logins = Logins(config)
    for _ in range(20):
        assert logins.stopping_rule(ALICE, 100, True) is None
        logins.take_back(logins.count(ALICE, 100, "spam"))


@pytest.mark.parametrize("recipients", [1, 7, 50, 100, 1000])
def test_a_thief_who_mixes_in_good_mail_reaches_under_200(config, recipients):
    logins, reached = Logins(config), 0
    while not (rule := send(logins, recipients, "spam")):
        reached += recipients
        send(logins, 1)
    assert (rule, reached < 200) == (stolen_rule(ALICE), True)


def test_stray_false_positives_do_not_add_up(tmp_path):
    logins = Logins(Config(str(tmp_path)))
    assert not any(send(logins, 30, "ham" if n % 10 else "spam") for n in range(200))


def test_suspicion_ends_after_a_day_without_spam(config, monkeypatch):
    logins, later = Logins(config), time.time() + 86401
    assert [send(logins, 30, "spam") for _ in range(2)] == [None, None]
    monkeypatch.setattr(time, "time", lambda: later)
    assert [send(logins, 30, "spam") for _ in range(3)] == [None, None, stolen_rule(ALICE)]


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_restore_does_not_unlock_a_stolen_login(trained, scratch, is_damaged):
    trained.run("backup", scratch / "backup")
    trained.start({"milter.listen": f"unix:{scratch}/milter"})
    milter = MilterClient(scratch / "milter")
    for number in range(50):
        milter.send(spam(number), ALICE.encode())
    eventually(lambda: trained.events("login stopped"))
    milter.socket.shutdown(socket.SHUT_RDWR)
    trained.stop()
    if is_damaged:
        (trained.state / "ledger.db").write_bytes(b"x" * 5000)
    trained.run("restore", scratch / "backup")
    assert f"stolen-{ALICE}" in trained.run("rules", "list").stdout
    trained.start()
    assert MilterClient(scratch / "milter").send(ham(), ALICE.encode())[0][1].startswith(b"451 ")
    trained.run("forget", "--user", ALICE)
    assert trained.run("rules", "list").stdout == ""


def test_hosts_share_counts_and_count_nothing_twice(config, tmp_path):
    (other := tmp_path / "other").mkdir()
    hosts = [Logins(config), Logins(Config(str(other), outbound=config.outbound))]
    with Ledger.open(config) as ledger:
        for _ in range(2):  # as after a restart
            exchanges = [submissions.Exchange(ledger.database, d) for d in (tmp_path, other)]
            assert [send(host, 120) for host in hosts] == [None, None]
            for exchange in exchanges * 2:
                exchange.step()
    assert [send(host, 21) for host in hosts] == [OVER_LIMIT] * 2
    assert [send(host, 20) for host in hosts] == [None] * 2


def test_a_login_is_text_in_its_rule():
    assert stolen_rule("a*\0'").login == "a??'"
    assert stolen_rule("a b").name != stolen_rule("a_b").name


def test_rules_are_backed_up_and_expire(site, scratch):
    text = "'); DROP TABLE rules; --"
    site.run("rules", "add", "--name", "a", "--subject", text, "--for", "2d")
    assert "named a" in site.run("rules", "add", "--name=a", "--text=x", codes=(65,)).stderr
    assert "add to," in site.run("rules", "add", "--text=x", "--then=deliver", codes=(65,)).stderr
    site.run("backup", scratch / "backup")
    site.run("rules", "remove", "a")
    assert site.check(ham(subject=text))["rules"] == []
    site.run("restore", scratch / "backup")
    assert site.check(ham(subject=text))["rules"] == ["a"]
    with Ledger.open(Config(str(site.state))) as ledger, pytest.MonkeyPatch.context() as patch:
        later = time.time() + 2 * 86400
        patch.setattr(time, "time", lambda: later)
        StoredRules(ledger.database).expire()
    assert site.run("rules", "list").stdout == ""


def test_hosts_share_rules_and_stolen_logins(postgresql, scratch, running, taught):
    taught.run("backup", scratch / "backup")
    url = postgresql.url("postgres")
    hosts = [running(Site(scratch / name)) for name in "ab"]
    for host in hosts:
        host.configure({"ledger": url, "milter.listen": f"unix:{host.directory}/milter"})
    hosts[0].run("restore", scratch / "backup")
    first, second = (MilterClient(host.start().directory / "milter") for host in hosts)

    def is_deferred(milter, content, login=b""):
        return milter.send(content, login)[0][1].startswith(b"451 ")

    hosts[0].run("rules", "add", "--name", "wait", "--subject", "later", "--then", "defer")
    eventually(lambda: is_deferred(second, ham(subject="later")))
    assert not any(is_deferred(first, spam(n), ALICE.encode()) for n in range(49))
    journal = submissions.Journal(hosts[1].state)
    eventually(lambda: len(submissions.Journal(hosts[1].state).read_new()) == 49)
    assert is_deferred(second, spam(50), ALICE.encode())
    eventually(lambda: is_deferred(first, ham(), ALICE.encode()))
    assert f"stolen-{ALICE}" in hosts[0].run("rules", "list").stdout

    for milter in (first, second):
        milter.socket.shutdown(socket.SHUT_RDWR)
    hosts[1].run("forget", "--user", ALICE)
    assert ALICE not in hosts[0].run("rules", "list").stdout
    assert id_of(ALICE) not in {each.login for each in journal.read_new()}
    with Ledger.open(Config(ledger=url)) as ledger:
        assert ledger.database.run("SELECT * FROM submissions") == []
