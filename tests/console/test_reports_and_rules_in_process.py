"""The variations of the pages Reports and Rules, and of the code that they share with commands."""

import html
import re
import time

import pytest
from flask import g

from spamfilter.admin.reports import ReportQuery, find_reports
from spamfilter.admin.rules import cautions
from spamfilter.admin.sender_rules import suggest_allow, suggest_block
from spamfilter.classifier.reports import Report
from spamfilter.config import load
from spamfilter.config.rules import Rule
from spamfilter.console.app import create_app
from spamfilter.history import row as rows
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.rules import StoredRules
from spamfilter.mail.extract import Extract
from spamfilter.reputation.influence import Influence
from tests.support.history import add_rows, row

ANN, HOST = "ann@gmail.com", "198.51.100.7"


@pytest.fixture
def ledger(trained):
    with Ledger.open(load(trained.configure({"history.days": 30}).config)) as opened:
        yield opened


@pytest.fixture
def client(trained, ledger):
    """Without the guard, which has its own tests."""
    app = create_app(load(trained.config), "")
    app.before_request_funcs = {None: [lambda: setattr(g, "form_token", "")]}
    return app.test_client()


def words(reply):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", reply.text)).split())


def link(reply, name):
    found = re.search(rf'href="([^"]*)">{name}<', reply.text)
    return found and html.unescape(found[1])


def hidden(reply):
    return dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', reply.text))


def report(number, subject="", sender="", label="spam", user="bob", **fields):
    extract = Extract([("from", sender), ("subject", subject or f"no{number}x")])
    return Report(b"%16d" % number, label, extract, user=user, **{"time": time.time()} | fields)


def test_any_lost_weight_shows_however_old_or_inferred_the_reports(client, ledger, monkeypatch):
    ledger.add([report(1), report(2, user="old", time=1e9), report(3, user="mute", inferred=True)])
    assert "every user has full weight" in words(client.get("/reports"))
    weights = {"bob": 0.83, "old": 0.99, "mute": 0.6}
    monkeypatch.setattr(Influence, "weight_of", lambda _, user, time: weights[user])
    text = words(client.get("/reports"))
    assert "mute has a weight of 60%. bob has a weight of 83%. old has a weight of 99%." in text
    table = re.findall(r"weight (\d+)% (\w+) (\d) spam", words(client.get("/reports/users")))
    assert table == [("60", "mute", "0"), ("83", "bob", "1"), ("99", "old", "0")]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"subject": "RESUME  your"}, [3, 1]),
        ({"subject": "your", "label": "spam"}, [1]),
        ({"subject": "your", "user": "eve"}, [3]),
        ({"subject": "your", "since": 2.5}, [3]),
        ({"sender": "x.example rené"}, [1]),
        ({"subject": '"your resume"', "sender": "<a@x.example>"}, [1]),
        ({"subject": "rené"}, []),
        ({"subject": "%"}, []),
        ({"label": "\udcff"}, []),
        ({"subject": "replaced"}, [5]),
    ],
)
def test_a_search_of_reports(ledger, query, expected):
    ledger.add(
        [
            report(1, "Your\trésumé", "Rene <a@x.example>", time=1),
            report(2, "Other", time=2),
            report(3, "resume your work", label="ham", user="eve", time=3),
            report(4, "replaced", time=4),
            report(4, "replaced", label="ham", time=5),
        ]
    )
    found = find_reports(ledger, ReportQuery(**{"user": None} | query), 10)
    assert [r.time for _, r in found.reports if r.user] == expected


@pytest.mark.parametrize("user", ["", "bob"])
def test_a_search_that_runs_out_of_time_says_so_and_goes_on(client, ledger, monkeypatch, user):
    ledger.add([report(number) for number in range(10)])
    monkeypatch.setattr("spamfilter.ledger.ledger.BATCH", 4)
    monkeypatch.setattr("spamfilter.console.reports.READING_SECONDS", 0)
    address, texts = f"/reports?subject=no0x&user={user}", []
    while address:
        texts.append(words(reply := client.get(address)))
        address = link(reply, "Search further back")
    assert [page for page, text in enumerate(texts) if "no0x" in text] == [2]
    assert "looked back only to" in texts[0] and "No report matches" not in texts[0]


def test_a_long_preview_lists_all_in_parts_and_an_undo_counts_truly(client, ledger, monkeypatch):
    ledger.add([report(number) for number in range(5)])
    monkeypatch.setattr("spamfilter.console.long_lists.PART_ROWS", 3)
    first = client.get("/reports/undo?user=bob")
    assert "lists 3 of them, but all 5 would be erased" in words(first)
    ledger.add([report(5)])
    second = client.get(link(first, "Next"))
    assert re.findall(r"no(\d)x", first.text + second.text) == list("43210")
    assert hidden(first) == hidden(second)
    ledger.forget_messages([report(2).message])
    done = client.post("/reports/undo", data=hidden(first), follow_redirects=True)
    assert "4 reports erased" in words(done) and len(ledger.by_user("bob", 0)) == 1


def test_a_stale_undo_spares_a_report_that_got_the_same_number(client, ledger):
    ledger.add([report(1, time=1)])
    form = hidden(client.get("/reports/undo?user=bob"))
    with ledger.writing():  # as after a restore
        ledger.database.run("UPDATE reports SET time = 2 WHERE reporter = 'bob'")
    done = client.post("/reports/undo", data=form, follow_redirects=True)
    assert "Nothing was erased" in words(done) and ledger.by_user("bob", 0)


ALONE, WITH_HOST = {"from": (ANN,)}, {"from": (ANN,), "client": (HOST,)}
NO_ADDRESSES = ("*@gmail.com", "<@gmail.com>", "<gmail.com>", "a@*.com", "<a b@x.example>", "")


@pytest.mark.parametrize(
    ("fields", "allow", "block"),
    [
        ({"is_authenticated": True}, ALONE, ALONE),
        ({"is_authenticated": True, "virus": "Eicar"}, None, ALONE),
        ({}, WITH_HOST, WITH_HOST),
        ({"client": f"::ffff:{HOST}"}, WITH_HOST, WITH_HOST),
        ({"tests": [rows.TestResult("ARC_SEALED", 0, False)]}, WITH_HOST, None),
        ({"client": "10.0.0.5"}, ALONE | {"client": ("10.0.0.5",)}, None),
        ({"login": "Bob*"}, None, {"login": ("bob?",)}),
        *(({"client": each}, None, None) for each in ("", "127.0.0.1", "10.0.0.6", "192.0.2.25")),
        *(({"author": each, "is_authenticated": True}, None, None) for each in NO_ADDRESSES),
    ],
)
def test_the_rule_for_a_message(fields, allow, block):
    site = {"site.relays": ["192.0.2.25"], "site.networks": ["10.0.0.0/8", "10.0.0.5"]}
    config = load(None, site | {"model.trusted_servers": ["mx.example.org"]})
    message = row(**{"author": f"Ann <{ANN}>", "client": HOST} | fields)
    suggested = [suggest(config, message).rule for suggest in (suggest_allow, suggest_block)]
    assert [rule and rule.conditions for rule in suggested] == [allow, block]


def test_a_rule_on_a_whole_free_mail_host_gets_a_caution():
    entries = ("gmail.com", "*@gmail.com", ANN, "shop.example")
    assert [len(list(cautions(Rule(from_=e, then="junk")))) for e in entries] == [1, 1, 0, 0]


@pytest.mark.parametrize(
    ("form", "advice"),
    [
        ({"then": "deliver"}, "add to, client, login"),
        ({"then": "deliver", "from": ANN}, "add client or login"),
        ({"then": "points"}, "needs a number"),
        ({"then": "points", "amount": "nan"}, "points"),
        ({"amount": "3"}, "goes only with"),
        ({"until": "yesterday"}, "a time to come"),
        ({"client": "nowhere"}, "an IP address"),
    ],
)
def test_a_refused_rule_keeps_its_form(client, form, advice):
    reply = client.get("/rules/new", query_string={"subject": "my words", "then": "junk"} | form)
    assert reply.status_code == 400 and advice in words(reply)
    assert ">my words</textarea>" in reply.text and "Add this rule" not in reply.text


def test_a_rule_is_added_only_as_tried_and_only_once(client, ledger):
    form = {"subject": "a", "then": "points", "amount": "2.5", "name": "mine"}
    tried = hidden(client.post("/rules/new", data=form))
    assert not StoredRules(ledger.database).in_force()
    assert [client.post("/rules/new", data=form | tried).status_code for _ in "12"] == [303, 400]
    assert [rule.points for rule in StoredRules(ledger.database).in_force()] == [2.5]
    assert client.post("/rules/remove", data={"name": "mine"}).status_code == 303
    assert "Nothing was removed" in words(client.post("/rules/remove", data={"name": "mine"}))


def test_a_trial_that_runs_out_of_time_says_what_it_covered(client, ledger, monkeypatch):
    add_rows(ledger, *(row(subject="parcel") for _ in range(5)))
    monkeypatch.setattr("spamfilter.console.rules.READING_SECONDS", 0)
    text = words(client.get("/rules/new?subject=parcel&then=junk"))
    assert "1 message of 1 " in text and "about 4 older messages" in text and "older mail" in text
    text = words(client.get("/rules/new?subject=parcel&then=junk&longer=1"))
    assert "5 messages of 5 " in text and "covers only" not in text
