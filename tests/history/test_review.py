"""The list of messages that are most worth a label, and what an answer teaches."""

import time

import pytest

from spamfilter.config import load
from spamfilter.history import review
from spamfilter.history.row import TestResult as Result
from spamfilter.ledger.ledger import Ledger
from tests.support.history import add_rows, row
from tests.support.mail import ham, phish, spam
from tests.support.system import eventually

ALICE = "alice@example.org"


def listed(site, count):
    return eventually(lambda: len(rows := site.objects("review", "--limit", 99)) == count and rows)


@pytest.fixture
def waiting(trained):
    """With a campaign that the model has not seen, beside clear mail."""
    trained.start({"history.days": 30})
    for content in (ham(90, subject="good"), *map(phish, range(3)), spam(90, subject="bad")):
        trained.send(content)
    trained.history(count=5)
    return trained


def test_the_least_sure_come_first_and_a_campaign_comes_once(waiting):
    first, *others = listed(waiting, 3)
    assert {row["subject"] for row in others} == {"good", "bad"}
    assert all(abs(first["score"] - 5) < abs(row["score"] - 5) for row in others)
    waiting.run("train", "--user", ALICE, "--spam", "-", stdin=phish(0))
    assert {row["subject"] for row in listed(waiting, 2)} == {"good", "bad"}


def test_an_answer_teaches_without_the_text_and_can_be_taken_back(waiting):
    first, second, _ = listed(waiting, 3)
    before = waiting.check(phish(9))["score"]
    waiting.run("review", "--spam", first["id"], "--skip", second["id"])
    listed(waiting, 1)
    assert waiting.check(phish(9))["score"] >= 5 > before
    assert waiting.reports()[-1]["subject"] == first["subject"]
    with Ledger.open(load(waiting.config)) as ledger:
        (report,) = ledger.fetch([ledger.position().seq])
    assert (report.extract.text, bool(report.features)) == ("", True)
    waiting.run("review", "--undo", first["id"], "--undo", second["id"])
    listed(waiting, 3)
    assert waiting.check(phish(9))["score"] == before


def test_an_answer_records_the_points_that_the_config_gives_a_dns_list(trained):
    dialup = {"zone": "list.example", "of": "client", "name": "DIALUP", "points": 1.5}
    trained.configure({"history.days": 30, "dns.resolver": "127.0.0.1:53", "dns.lists": [dialup]})
    listed_row = row(tests=[Result("CLIENT_LISTED_DIALUP", 1.0, False)])
    with Ledger.open(config := load(trained.config)) as ledger:
        add_rows(ledger, listed_row)
        review.keep(ledger, [(listed_row.message, listed_row.time, bytes(4))])
        review.answer(config, ledger, 1, "ham")
        (report,) = ledger.fetch([ledger.position().seq])
    assert report.tests == (("CLIENT_LISTED_DIALUP", 1.5),)


def test_features_go_with_their_user_and_after_a_week(waiting):
    waiting.send(ham(91), ["bob@example.org"])
    listed(waiting, 4)
    waiting.run("forget", "--user", ALICE)
    with Ledger.open(load(waiting.config)) as ledger:
        for days, left in ((6, 1), (8, 0)):
            review.trim(ledger, time.time() + days * 86400)
            assert ledger.database.run("SELECT COUNT(*) FROM review") == [(left,)]


@pytest.mark.parametrize("is_shared", [False, True])
def test_with_nothing_learned_the_review_makes_the_model_ready(site, request, is_shared):
    if is_shared:
        site.configure({"ledger": request.getfixturevalue("postgresql").new_database()})
    site.start({"history.days": 30})
    for number in range(30):
        for label, make in (("ham", ham), ("spam", spam)):
            words = " ".join(f"{label}{chr(97 + n)}{'x' * number}" for n in range(26))
            site.send(make(number, subject=f"{label} {make.__name__}", body=words))
    listed(site, 60)
    for _ in range(5):
        rows = site.objects("review", "--limit", 10)
        site.run("review", *(f"--{row['subject'].split()[0]}={row['id']}" for row in rows))
    assert site.status()["ready"]
