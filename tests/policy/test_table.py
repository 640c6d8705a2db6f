"""The decision table's promises, over all combinations of a few findings and rules of each kind."""

import random
from itertools import combinations, product

import pytest

from spamfilter.checks import TESTS
from spamfilter.config import Config
from spamfilter.config.rules import Rule
from spamfilter.policy.case import Action, Case, Finding
from spamfilter.policy.copies import Abilities, copies
from spamfilter.policy.decision import Row, decide, is_deciding
from spamfilter.policy.rules import match_of


def finding(name):
    return Finding(name, TESTS[name].points)


def rule(**parts):
    return match_of(Rule("rule", **parts), Config())


PAYLOADS = ("VIRUS", "DANGEROUS_ATTACHMENT")
AGAINST = [
    *map(finding, (*PAYLOADS, "VIRUS_SCAN_FAILED", "FORGED_NAME", "MACROS", "IP_LINK")),
    *map(finding, ("GTUBE", "REPORTED_SPAM")),
]
IN_FAVOUR = [(), (finding("REPORTED_HAM"),), (finding("REPLY"),)]
STOP = rule(login="eve", then="defer")
BLOCKING = [*(rule(then=t) for t in ("warn", "junk", "hold", "defer", "reject")), STOP]
BLOCKING.append(rule(points=10))
LETTING_IN = [rule(then="deliver"), rule(points=-100), rule(spam_score=50)]
LETTING_IN += [rule(then="deliver", test=name) for name in PAYLOADS]
MODELS = [{"text_points": points, "is_model_proven": True} for points in (-12, 4, 20)]
MODELS += [{"text_points": 20, "missing": "ham:1"}, {"fault": "no-model"}]
PROXY = Abilities(can_split=True)
POSITIONS = [
    Abilities(),
    Abilities().without(Action.REJECT, Action.HOLD),
    Abilities().without(Action.DEFER),
    PROXY,
    PROXY.without(Action.REJECT),
    PROXY.without(Action.REJECT, Action.HOLD),
    PROXY.without(Action.REJECT, Action.HOLD)._replace(can_defer_some=True),
]


def cases(most):
    """With up to so many findings against the message, and as many rules in any order."""
    against = [some for count in range(most + 1) for some in combinations(AGAINST, count)]
    rules = [some for n in range(most + 1) for some in product(BLOCKING + LETTING_IN, repeat=n)]
    for *parts, model, is_own in product(against, IN_FAVOUR, rules, MODELS, (False, True)):
        yield Case(parts[0] + parts[1], parts[2], reject_score=12, is_own=is_own, **model)


def some_cases(count):
    """Larger than those that are all tried."""
    chance = random.Random(0)
    for _ in range(count):
        findings = (*chance.sample(AGAINST, chance.randrange(4)), *chance.choice(IN_FAVOUR))
        rules = tuple(chance.choices(BLOCKING + LETTING_IN, k=chance.randrange(5)))
        is_own, model = chance.random() < 0.2, chance.choice(MODELS)
        yield Case(findings, rules, reject_score=12, is_own=is_own, **model)


def outcomes(case):
    """In each position."""
    called_for = decide(case).actions
    return [max(called_for & position.actions) for position in POSITIONS[:5]]


def with_more_against(case):
    for more in AGAINST:
        yield case._replace(findings=(*case.findings, more))
    for more, at in product(BLOCKING, range(len(case.rules) + 1)):
        yield case._replace(rules=(*case.rules[:at], more, *case.rules[at:]))


@pytest.mark.parametrize(
    "tried", [lambda: cases(1), lambda: some_cases(1500)], ids=["all", "large"]
)
def test_more_against_a_message_never_helps_it(tried):
    for case in tried():
        before = outcomes(case)
        for worse in with_more_against(case):
            assert all(map(Action.__le__, before, outcomes(worse))), (case, worse)


def test_a_payload_gets_the_harshest_rule_and_junk_at_least_unless_a_rule_names_its_test():
    checked = 0
    for case in cases(2):
        named = {name for each in case.rules for name in each.tests}
        if {each.name for each in case.findings}.intersection(PAYLOADS) - named:
            decision, checked = decide(case), checked + 1
            assert decision.actions >= {
                Action.JUNK,
                *(r.action for r in case.rules if r.action),
            } - {Action.WARN}, case
            assert (decision.verdict, decision.row <= Row.PAYLOAD) == ("spam", True)
    assert checked > 50_000


@pytest.mark.parametrize("position", POSITIONS)
def test_a_further_recipient_gets_no_message_past_a_rule_or_a_danger(position):
    decisions, chance = list(map(decide, some_cases(1500))), random.Random(1)
    for alone in decisions:
        together = [alone, *chance.sample(decisions, chance.randint(1, 2))]
        (single,), planned = copies([alone], position), copies(together, position)
        assert sorted(place for each in planned for place in each.places) == [*range(len(together))]
        assert position.can_split or len(planned) == 1
        (action,) = (each.decision.action for each in planned if 0 in each.places)
        assert action in position.actions
        if alone.row <= Row.DANGER and single.decision.action >= Action.JUNK:
            # What cannot be done for one recipient alone becomes a hold, if a rule asked for it.
            least = max(alone.actions & position.actions - {Action.REJECT})
            assert action >= min(least, Action.HOLD), together
        if action is Action.REJECT:
            assert all(each.action is Action.REJECT for each in together)


def test_each_row_decides_in_its_turn():
    case = Case(text_points=20, is_own=True)
    names = "VIRUS_SCAN_FAILED", "VIRUS", "FORGED_NAME", "REPORTED_HAM", "MACROS"
    case = case._replace(findings=tuple(map(finding, names)), rules=(STOP, rule(then="deliver")))
    seen = []
    for field in [
        "findings",
        "findings",
        "rules",
        "is_own",
        "rules",
        "findings",
        "findings",
        "text_points",
        "findings",
    ]:
        seen.append(((decision := decide(case)).row, decision.action.name))
        value = getattr(case, field)
        case = case._replace(**{field: value[1:] if isinstance(value, tuple) else 0})
    assert [*seen, (decide(case).row, decide(case).action.name)] == [
        *((1, "DEFER"), (2, "DEFER"), (3, "DEFER"), (5, "DELIVER"), (4, "DELIVER")),
        *((6, "JUNK"), (7, "WARN"), (8, "JUNK"), (9, "WARN"), (10, "DELIVER")),
    ]


@pytest.mark.parametrize("model", MODELS[3:])
def test_without_a_model_only_the_texts_points_are_missing(model):
    for case in some_cases(500):
        ready = case._replace(text_points=0, missing="", fault="")
        assert decide(ready._replace(**model)).actions == decide(ready).actions


def test_a_finding_is_deciding_just_if_the_verdict_changes_without_it():
    chance, known = random.Random(0), list(map(finding, TESTS))
    for case in some_cases(2000):
        findings = tuple(chance.sample(known, 4))
        case = case._replace(findings=findings, text_points=chance.uniform(-15, 15))
        decision = decide(case)
        for each in findings:
            without = decide(case._replace(findings=tuple(f for f in findings if f != each)))
            changes = (without.verdict == "spam") != (decision.verdict == "spam")
            assert is_deciding(each, decision) == changes
