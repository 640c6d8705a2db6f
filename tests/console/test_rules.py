import pytest

from spamfilter.admin.rules import cautions
from spamfilter.admin.sender_rules import suggest_allow, suggest_block
from spamfilter.config import Config, load
from spamfilter.config.rules import Rule
from spamfilter.history import row as rows
from spamfilter.ledger.rules import StoredRules
from tests.support.console import hidden, words
from tests.support.history import add_rows, row

ANN, HOST = "ann@shop.example", "198.51.100.7"


ALONE, WITH_HOST = {"from": (ANN,)}, {"from": (ANN,), "client": (HOST,)}
NO_ADDRESSES = ("*@gmail.com", "<@gmail.com>", "<gmail.com>", "a@*.com", "<a b@x.example>", "")


@pytest.mark.parametrize(
    ("fields", "allow", "block"),
    [
        ({"is_authenticated": True}, ALONE, ALONE),
        ({"is_authenticated": True, "virus": "Eicar"}, None, ALONE),
        (
            {"is_authenticated": True, "tests": [rows.TestResult("DANGEROUS_ATTACHMENT", 7, True)]},
            None,
            ALONE,
        ),
        ({}, WITH_HOST, WITH_HOST),
        ({"client": f"::ffff:{HOST}"}, WITH_HOST, WITH_HOST),
        ({"tests": [rows.TestResult("ARC_SEALED", 0, False)]}, WITH_HOST, None),
        ({"client": "10.0.0.5"}, ALONE | {"client": ("10.0.0.5",)}, None),
        ({"login": "Bob*"}, None, {"login": ("bob?",)}),
        ({"client": "10.0.0.6"}, ALONE | {"client": ("10.0.0.6",)}, None),
        ({"author": "ann@gmail.com"}, None, WITH_HOST | {"from": ("ann@gmail.com",)}),
        *(({"client": each}, None, None) for each in ("", "127.0.0.1", "192.0.2.25")),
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
    entries = ("gmail.com", "*@gmail.com", "ann@gmail.com", "shop.example")
    assert [len(list(cautions(Rule(from_=e, then="junk"), Config()))) for e in entries] == [
        1,
        1,
        0,
        0,
    ]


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
    assert [client.post("/rules/new", data=form | tried).status_code for _ in "12"] == [303, 303]
    assert [rule.points for rule in StoredRules(ledger.database).in_force()] == [2.5]
    for _ in range(2):
        removed = client.post("/rules/remove", data={"name": "mine"}, follow_redirects=True)
        assert "Removed mine" in words(removed) and not StoredRules(ledger.database).in_force()


def test_a_trial_that_runs_out_of_time_says_what_it_covered(client, ledger, monkeypatch):
    add_rows(ledger, *(row(subject="parcel") for _ in range(5)))
    monkeypatch.setattr("spamfilter.console.rules.READING_SECONDS", 0)
    text = words(client.get("/rules/new?subject=parcel&then=junk"))
    assert "1 message of 1 " in text and "about 4 older messages" in text and "older mail" in text
    text = words(client.get("/rules/new?subject=parcel&then=junk&longer=1"))
    assert "5 messages of 5 " in text and "covers only" not in text
