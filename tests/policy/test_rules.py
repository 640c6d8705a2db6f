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
from spamfilter.policy.case import Action
from spamfilter.policy.conditions import Values, patterns
from spamfilter.policy.copies import Abilities
from spamfilter.policy.index import Index
from spamfilter.policy.rules import RuleSet, refuse_unknown_tests
from spamfilter.scan.stages import make_copies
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
    assert [rule.name for rule in decision.rules] == [f"r{n}" for n in range(len(matching))]


def test_all_conditions_must_match_and_one_entry_of_a_list():
    rule = {"subject": ["nothing", "cafe"], "then": "hold", "name": "mine"}
    assert scan(SAMPLE, rule).decision.rule_name == "mine"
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


def test_the_harshest_rule_wins_of_those_above_the_first_that_delivers():
    deliver, reject = {"to": ALICE, "then": "deliver"}, {"client": "192.0.2.7", "then": "reject"}
    assert action(spam(99), deliver, reject) == "deliver"
    assert action(spam(99), reject, deliver) == "reject"
    envelope = Envelope("192.0.2.7", mail_from=SHOP, recipients=(ALICE,))
    for condition in ({"subject": "*"}, {"to": ALICE}, {"mail_from": SHOP}):
        assert action(ham(99), condition | {"then": "junk"}, reject, envelope=envelope) == "reject"
    assert action(gtube(), {"subject": "*", "then": "junk"}, reject_score=20) == "reject"


@pytest.mark.parametrize("condition", [{"subject": "*"}, {"to": ALICE}, {"client": "192.0.2.7"}])
def test_a_warn_rule_only_adds_a_warning(condition):
    rule = condition | {"then": "warn"}
    assert [action(mail, rule) for mail in (ham(99), spam(99))] == ["warn", "junk"]
    assert scan(ham(99), rule).decision.score == scan(ham(99)).decision.score


def test_only_a_rule_that_names_its_test_lets_a_payload_in():
    content, found = ham(99, sender=SHOP, headers=PASSED), {"gathered": (VIRUS,)}
    deliver = {"from": SHOP, "then": "deliver"}
    assert action(content, **found, allow=[SHOP]) == "junk"
    for rule in (deliver, deliver | {"test": "VI*"}, {"from": SHOP, "points": -100}):
        assert action(content, rule, **found) == "junk"
    assert action(content, deliver | {"test": "virus"}, **found) == "deliver"
    program = carrying(content, b"text", "a.exe")
    assert action(program, deliver | {"test": "DANGEROUS_ATTACHMENT"}, **found) == "junk"


def test_recipients_are_treated_alike_if_the_same_rules_name_them():
    def rules(*rules, **more):
        return RuleSet(load(None, SITE | more | {"rules": list(rules), "smtp.listen": "off"}))

    some = rules({"to": "sales.example.org", "then": "hold"}, {"subject": "a", "then": "junk"})
    assert some.treat_alike(ALICE, "bob@example.org")
    assert some.treat_alike("a@sales.example.org", "B+x@Sales.example.org")
    assert not some.treat_alike(ALICE, "a@sales.example.org")
    assert not rules(**{"policy.deny": [SHOP]}).treat_alike(ALICE, "abuse@example.org")
    assert rules().treat_alike(ALICE, "abuse@example.org")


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
    milder = [
        make_copies(s, Abilities().without(Action.REJECT))[0].decision.action
        for s in (by_rule, by_score)
    ]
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
        ({"mail_from": SHOP, "then": "deliver"}, "add to, client, login"),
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
