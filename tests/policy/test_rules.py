"""What rules match, which of them wins, and which are refused."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamfilter.checks.antivirus import VIRUS
from spamfilter.config import load
from spamfilter.errors import ConfigProblem
from spamfilter.mail.envelope import Envelope
from spamfilter.policy.conditions import Values, patterns
from spamfilter.policy.decision import ALL_BUT_REJECT, Action, carried_out
from spamfilter.policy.index import Index
from spamfilter.policy.rules import refuse_unknown_tests
from tests.support.carrying import carrying
from tests.support.filter import PASSED, Filter
from tests.support.mail import gtube, ham, spam

FILTER = Filter()
ALICE, SHOP = "alice@example.org", "sales@shop.example"
SITE = {"model.trusted_servers": ["mx.example.org"], "site.domains": ["example.org"]}
ENVELOPE = Envelope("192.0.2.7", "", "", "b-1@Lists.example", ("Alice+x@mail.example.org",))
SAMPLE = carrying(
    ham(
        1,
        sender="Pat <pat@xn--bcher-kva.example>",
        subject="=?utf-8?q?=D0=9F=D0=9E=D0=A1=D0=AB=D0=9B=D0=9A=D0=90_Caf=C3=A9?=",
        headers="X-Spam-Other: Bulk  Mailer\n",
        body="Buy a GIFT\ncard today, call (202) 555-0143 or see https://www.Parcel.example/%54rack",
    ),
    b"hello",
    "Invoice-7.TXT",
)


def scan(content, *rules, to=ALICE, envelope=None, gathered=(), **settings):
    settings = {f"policy.{key}": value for key, value in settings.items()}
    config = load(None, SITE | settings | {"rules": list(map(dict, rules)), "smtp.listen": "off"})
    envelope = envelope or Envelope("192.0.2.7", recipients=(to,))
    return FILTER.scan(content, config, envelope, gathered=gathered)


def action(*arguments, **options):
    return scan(*arguments, **options).decision.action.name.lower()


@pytest.mark.parametrize(
    ("key", "matching", "others"),
    [
        ("to", ["example.org", "alice@mail.example.org", "al*@*"], ["ample.org", ALICE]),
        ("from", ["Bücher.example", "pat@xn--bcher-kva.example"], ["at@bücher.example"]),
        ("mail_from", ["lists.example", "b-*@lists.example"], ["<>"]),
        ("client", ["192.0.2.7", "192.0.2.0/29"], ["192.0.2.8/29", "::/1"]),
        ("subject", ["посылка", "CAFE", "пос*café"], ["café*пос", "gift"]),
        ("text", ["gift card", "202.555.0143", "посылка", "buy"], ["card gift", "202 555 0144"]),
        ("link", ["parcel.example", "https://parcel.example/track"], ["cel.example", "www.parcel"]),
        ("attachment", ["txt", ".txt", "invoice*.txt"], ["invoice", "*.tx"]),
        ("header", ["x-spam-other", "X-Spam-Other: bulk mailer"], ["List-Id", "To: bulk"]),
        ("login", [], ["*"]),
        ("test", ["virus", "VI*"], ["VIR"]),
    ],
)
def test_conditions(key, matching, others):
    rules = [{"name": f"r{n}", key: e, "points": 1} for n, e in enumerate(matching + others)]
    decision = scan(SAMPLE, *rules, envelope=ENVELOPE, gathered=(VIRUS,)).decision
    assert decision.as_object()["rules"] == [f"r{n}" for n in range(len(matching))]


def test_all_conditions_must_match_and_one_entry_of_a_list():
    rule = {"subject": ["nothing", "cafe"], "then": "hold", "name": "mine"}
    assert scan(SAMPLE, rule).decision.rule == "mine"
    assert action(SAMPLE, rule | {"client": "198.51.100.1"}) == "deliver"
    assert action(SAMPLE, rule | {"until": "2001-01-01"}) == "deliver"
    assert action(SAMPLE, rule | {"until": "2999-01-01"}) == "hold"


@given(
    st.lists(st.text("abé *", min_size=1, max_size=12).filter(str.strip), max_size=8),
    st.text("abé ", max_size=40),
)
def test_the_index_loses_no_match(entries, text):
    compiled = [patterns("subject", entry)[0] for entry in [*entries, text[3:15] + "*"]]
    values = Values(lambda kind: [text])
    candidates = Index((p, n) for n, p in enumerate(compiled)).candidates(values)
    for number, pattern in enumerate(compiled):
        is_match = bool(re.search(".*".join(pattern.pieces), values["subject"][0]))
        assert pattern.matches(values["subject"]) == is_match
        assert number in candidates or not is_match


def test_the_first_rule_wins_but_a_sender_cannot_choose_the_milder():
    deliver, reject = {"to": ALICE, "then": "deliver"}, {"subject": "*", "then": "reject"}
    assert action(spam(99), deliver, reject) == "deliver"
    assert action(spam(99), reject, deliver) == "reject"
    assert action(ham(99), {"subject": "*", "then": "junk"}, reject) == "reject"
    assert action(ham(99), {"to": ALICE, "then": "junk"}, reject) == "junk"
    assert action(gtube(), {"subject": "*", "then": "junk"}, reject_score=20) == "reject"


def test_a_warning_lets_spam_in_only_if_it_rests_on_something():
    rule = {"subject": "*", "then": "warn"}
    assert [action(mail, rule) for mail in (ham(99), spam(99))] == ["warn", "junk"]
    decision = scan(spam(99), rule | {"to": ALICE}).decision
    assert (decision.verdict, bool(decision.warning)) == ("ham", True)


def test_a_rule_lets_a_payload_in_and_an_allow_entry_does_not():
    content = ham(99, sender=SHOP, headers=PASSED)
    assert action(content, gathered=(VIRUS,), allow=[SHOP]) == "junk"
    assert action(content, {"from": SHOP, "then": "deliver"}, gathered=(VIRUS,)) == "deliver"
    assert action(content, {"from": SHOP, "points": -100}, gathered=(VIRUS,)) == "junk"


def test_a_from_lets_mail_in_only_with_proof():
    rule, forged = {"from": "shop.example", "then": "deliver"}, spam(99, sender=SHOP)
    assert action(forged, rule) == action(forged, rule | {"to": ALICE}) == "junk"
    assert action(forged, rule | {"client": "192.0.2.7"}) == "deliver"
    assert action(spam(99, sender=SHOP, headers=PASSED), rule) == "deliver"


def test_points_add_up_and_the_first_threshold_counts():
    before = scan(ham(99)).decision.score
    rules = [{"to": ALICE, "points": 1}, {"subject": "*", "points": 2}]
    assert scan(ham(99), *rules).decision.score == pytest.approx(before + 3)
    rules = [{"to": ALICE, "spam_score": score} for score in (100, 1)]
    decision = scan(spam(99), *rules, reject_score=5).decision
    assert (decision.threshold, decision.action) == (100, Action.DELIVER)


def test_where_rejecting_is_impossible_only_a_rule_holds():
    by_rule, by_score = scan(ham(), {"to": ALICE, "then": "reject"}), scan(gtube(), reject_score=9)
    milder = [carried_out(s, s.decision, ALL_BUT_REJECT).action for s in (by_rule, by_score)]
    assert milder == [Action.HOLD, Action.JUNK]


@pytest.mark.parametrize("to", ["Postmaster@example.org", "abuse+x@example.org", "postmaster"])
def test_the_postmaster_can_always_be_reached(to):
    assert action(gtube(), to=to, reject_score=9) == "junk"
    assert action(ham(99, sender=SHOP), to=to, deny=[SHOP]) == "deliver"
    assert action(ham(99), {"subject": "*", "then": "hold"}, to=to) == "junk"


def test_only_a_rule_that_names_the_postmaster_keeps_mail_from_there():
    to, general = "abuse@example.org", {"to": "example.org", "then": "reject"}
    assert action(ham(99), general, to=to) == "junk"
    assert action(ham(99), general, general | {"to": to}, to=to) == "reject"
    assert action(gtube(), to="abuse@example.net", reject_score=9) == "reject"


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        ({"subject": "hi", "then": "deliver"}, "add to, client, login"),
        ({"mail_from": SHOP, "points": -1}, "add to, client, login"),
        ({"test": "SPF_PASS", "spam_score": 6}, "add to, client, login"),
        ({"from": "shop.*", "then": "deliver"}, "add to, client, login"),
        ({"from": "com", "then": "deliver"}, "add to, client, login"),
        ({"to": "*", "client": "0.0.0.0/0", "then": "deliver"}, "add to, client, login"),
        ({"from": SHOP, "then": "deliver"}, "nothing authenticates"),
        ({"then": "junk"}, "at least one condition"),
        ({"to": ALICE}, "exactly one of"),
        ({"to": ALICE, "then": "junk", "points": 1}, "exactly one of"),
        ({"subject": [], "then": "junk"}, "one line"),
        ({"subject": "\u200b", "then": "junk"}, "one line"),
        ({"client": "mx.example.org", "then": "junk"}, "IP address"),
        ({"test": "VIRSU", "then": "junk"}, "no test named"),
        ({"form": SHOP, "then": "junk"}, "unknown key"),
    ],
    ids=lambda value: json.dumps(value),
)
def test_refused_rules(rule, complaint):
    with pytest.raises(ConfigProblem, match=complaint):
        refuse_unknown_tests(load(None, {"rules": [rule]}))
