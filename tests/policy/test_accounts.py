"""Stolen accounts, the limit on recipients, and rules in the ledger."""

import socket
import time

import pytest

from spamfilter.config import Config
from spamfilter.config.settings import Outbound
from spamfilter.ledger import submissions
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.rules import ENDED_DAYS, StoredRules
from spamfilter.ledger.submissions import Event, Journal, Submission
from spamfilter.policy.accounts import Watch, stolen_rule
from spamfilter.reputation.aliases import id_of
from tests.support.mail import ham
from tests.support.milter import MilterClient
from tests.support.outgoing import DAY, HOUR, WEBMAIL, Outgoing, strangers
from tests.support.product import Site
from tests.support.system import eventually

ALICE, BOB = "alice@example.org", "bob@example.org"
HOME, HOTEL, THIEF = "192.0.2.1", "198.51.100.1", "203.0.113.1"


@pytest.fixture
def config(tmp_path):
    return Config(str(tmp_path), outbound=Outbound(500))


@pytest.fixture
def office(tmp_path):
    """Alice has written once, from home."""
    office = Outgoing(tmp_path)
    office.send(ALICE, HOME, [BOB])
    return office


def is_let_through(watch, recipients, account=ALICE):
    submission = Submission.now(id_of(account))._replace(recipients=recipients)
    if is_over := watch.count(submission).is_over_limit:
        watch.take_back(submission)
    return not is_over


def test_the_limit_holds_across_workers_and_ends_after_an_hour(config, monkeypatch):
    workers = [Watch(config), Watch(config)]
    assert [is_let_through(workers[n % 2], 100) for n in range(6)] == [True] * 5 + [False]
    assert not is_let_through(Watch(config), 1)
    assert is_let_through(workers[0], 1, BOB)
    later = time.time() + HOUR + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert [is_let_through(workers[0], 501), is_let_through(workers[1], 1)] == [True, False]


def test_a_record_that_comes_late_from_another_host_counts_in_its_own_hour(config, tmp_path):
    watch = Watch(config)
    assert is_let_through(watch, 1)
    late = Submission.now(id_of(ALICE))._replace(time=time.time() - 2 * HOUR, recipients=499)
    Journal(tmp_path).append([late])
    assert [is_let_through(watch, 499), is_let_through(watch, 1)] == [True, False]


@pytest.mark.parametrize("body", [None, "I shared a document with you."])
@pytest.mark.parametrize("batch", [1, 7, 50, 1000])
def test_a_thief_reaches_under_100_whatever_he_sends(office, batch, body):
    assert office.reached(ALICE, [THIEF], strangers(0, 1000), batch, body) <= 80


def test_a_thief_gains_nothing_by_trying_the_account_out(office):
    office.now += 31 * DAY
    for recipient in (ALICE, "dropbox@gmail.com"):
        office.send(ALICE, THIEF, [recipient])
    office.now += 2 * DAY
    assert office.reached(ALICE, [THIEF], strangers(0, 1000), 10) == 80


@pytest.mark.parametrize("batch", [1, 50, 500])
@pytest.mark.parametrize(("login", "client"), [(ALICE, HOME), (ALICE, WEBMAIL), (BOB, HOTEL)])
def test_a_mailing_to_500_strangers_goes_out_even_on_the_first_day(office, login, client, batch):
    assert office.reached(login, [client], strangers(0, 500), batch, "Best wishes!") == 500


def test_on_holiday_a_mailing_goes_to_people_who_had_the_last_one(office):
    assert office.reached(ALICE, [HOME], strangers(0, 500), 500) == 500
    office.now += 31 * DAY
    assert office.reached(ALICE, [HOTEL], strangers(20, 500), 500) == 500


def test_a_network_is_usual_an_hour_after_mail_from_there_to_a_colleague(office):
    office.send(ALICE, HOTEL, [BOB])
    office.send(ALICE, THIEF, [BOB])
    assert office.reached(ALICE, [THIEF], strangers(0, 500), 500) == 0
    office.now += DAY + 2 * HOUR  # and that suspicion has ended
    assert office.reached(ALICE, [HOTEL], strangers(0, 500), 500) == 500


def test_at_a_new_site_mail_to_anyone_makes_a_network_usual(office):
    office.send(ALICE, HOTEL, strangers(900, 1))
    office.now += 2 * HOUR
    assert office.reached(ALICE, [HOTEL], strangers(0, 500), 500) == 500


def test_at_an_older_site_an_idle_account_has_no_usual_network(office):
    office.now += 31 * DAY
    assert office.reached(BOB, [THIEF], strangers(0, 500), 10) == 80


def test_through_webmail_it_takes_one_text_to_over_1000_strangers(office):
    assert office.reached(ALICE, [WEBMAIL], strangers(0, 1200), 100) == 1200
    assert office.reached(ALICE, [WEBMAIL], strangers(2000, 1200), 100, "Click here") == 1000


def test_only_our_own_webmail_can_name_a_browser(office):
    assert office.reached(ALICE, [f"{WEBMAIL} for {HOME}"], strangers(0, 500), 100) == 500
    for client in (f"{WEBMAIL} for {THIEF}", f"{THIEF} for {HOME}"):
        assert office.reached(ALICE, [client], strangers(1000, 500), 100) == 0
        office.now += 2 * DAY


def test_an_account_whose_mail_was_released_is_left_alone_for_a_day(office, tmp_path):
    Journal(tmp_path).append([Submission.now(id_of(ALICE), Event.VOUCHED_FOR)])
    assert office.reached(ALICE, [HOTEL], strangers(0, 500), 100) == 500
    office.now += DAY + 2 * HOUR
    assert office.reached(ALICE, [THIEF], strangers(1000, 500), 100) == 0


def stealing(milter, count):
    """Whether a message to so many strangers, from a new network, is held."""
    milter.connect_from(THIEF)
    return b"q" in dict(milter.send(ham(), ALICE.encode(), strangers(0, count)))


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_restore_does_not_unlock_a_stolen_login(trained, scratch, is_damaged):
    trained.run("backup", scratch / "backup")
    trained.start({"milter.listen": f"unix:{scratch}/milter"})
    milter = MilterClient(scratch / "milter")
    milter.send(ham(), ALICE.encode())
    assert stealing(milter, 81)
    eventually(lambda: trained.events("login stopped"))
    milter.socket.shutdown(socket.SHUT_RDWR)
    stops = eventually(lambda: trained.status()["stopped"])
    trained.stop()
    if is_damaged:
        (trained.state / "ledger.db").write_bytes(b"x" * 5000)
    trained.run("restore", scratch / "backup")
    assert [stop["account"] for stop in trained.status()["stopped"]] == [ALICE]
    assert is_damaged or trained.status()["stopped"] == stops  # with its time and reason
    trained.start()
    assert stealing(MilterClient(scratch / "milter"), 1)
    trained.run("forget", "--user", ALICE)
    assert trained.run("rules", "list").stdout == ""
    assert not any(THIEF.encode() in file.read_bytes() for file in trained.state.iterdir())


def test_hosts_share_counts_and_count_nothing_twice(config, tmp_path):
    (other := tmp_path / "other").mkdir()
    hosts = [Watch(config), Watch(Config(str(other), outbound=config.outbound))]
    with Ledger.open(config) as ledger:
        for _ in range(2):  # as after a restart
            exchanges = [submissions.Exchange(ledger.database, d) for d in (tmp_path, other)]
            assert [is_let_through(host, 120) for host in hosts] == [True, True]
            for exchange in exchanges * 2:
                exchange.step()
    assert [is_let_through(host, 21) for host in hosts] == [False] * 2
    assert [is_let_through(host, 20) for host in hosts] == [True] * 2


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
        stored, now = StoredRules(ledger.database), time.time()
        for days, ended in ((2, ["a"]), (2 + ENDED_DAYS, [])):
            patch.setattr(time, "time", lambda days=days: now + days * 86400)
            stored.expire()
            assert not stored.in_force() and [rule.name for rule, _ in stored.ended()] == ended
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
    first.send(ham(), ALICE.encode())
    assert not stealing(first, 60)
    journal = submissions.Journal(hosts[1].state)
    eventually(lambda: len(submissions.Journal(hosts[1].state).read_new()) == 2)
    assert stealing(second, 30)
    eventually(lambda: f"stolen-{ALICE}" in hosts[0].run("rules", "list").stdout)
    eventually(lambda: stealing(first, 1))

    for milter in (first, second):
        milter.socket.shutdown(socket.SHUT_RDWR)
    hosts[1].run("forget", "--user", ALICE)
    assert ALICE not in hosts[0].run("rules", "list").stdout
    assert id_of(ALICE) not in {each.account for each in journal.read_new()}
    with Ledger.open(Config(ledger=url)) as ledger:
        assert ledger.database.run("SELECT * FROM submissions") == []
