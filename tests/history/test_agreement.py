"""`explain`, a rule's trial and the prediction say what the daemon does, on generated cases."""

import random

import pytest
from msgspec.structs import replace

from spamfilter.admin.inspection import Inspector
from spamfilter.admin.prediction import prediction_of_row
from spamfilter.admin.sentences import stories
from spamfilter.config import load
from spamfilter.config.rules import Rule
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.history.entries import entry
from spamfilter.history.rule_preview import try_rule
from spamfilter.ledger.intake import submit
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.trainer import bring_up_to_date
from spamfilter.mail.envelope import Envelope
from spamfilter.policy.case import Action
from spamfilter.policy.copies import Abilities
from spamfilter.policy.decision import decide
from spamfilter.policy.rules import RuleSet
from spamfilter.scan.recording import draft_row
from tests.support.carrying import carrying
from tests.support.filter import PASSED
from tests.support.history import add_rows
from tests.support.mail import gtube, ham, spam
from tests.support.service import Worker

USERS = [f"{name}@example.org" for name in ("alice", "bob", "postmaster")]
SHOP = "sales@shop.example"
MAKERS = [
    *(ham, spam, gtube),
    lambda n: ham(n, subject="tombola"),
    lambda n: spam(n, sender=SHOP),
    lambda n: spam(n, sender=SHOP, headers=PASSED),
    lambda n: ham(n, sender="x@denied.example"),
    lambda n: ham(n, sender="Dana Whitfield <d@gmail.com>"),
    lambda n: ham(n, sender="e@examp1e.org"),
    lambda n: carrying(ham(n), b"x", "a.exe"),
]
CONDITIONS = [{"to": USERS[0]}, {"to": "example.org", "subject": "tombola"}, {"from_": SHOP}]
CONDITIONS.append({"to": "example.org", "test": "DANGEROUS_ATTACHMENT"})
EFFECTS = [{"then": then} for then in ("deliver", "warn", "junk", "hold", "reject")]
EFFECTS += [{"points": 10}, {"points": -30}, {"spam_score": 40}]
RULES = [Rule("tried", **condition, **effect) for condition in CONDITIONS for effect in EFFECTS]
POSITIONS = [Abilities(), Abilities().without(Action.REJECT, Action.HOLD)]
FATES = "pass", "carry a warning", "be marked as spam", "be held", "be deferred", "be rejected"


@pytest.fixture(params=[(model, seed) for model in ("site", "trained") for seed in (0, 1)], ids=str)
def generated(request):
    """A config with some rules, its ledger, and mail whose rows are in its history."""
    site, chance = request.getfixturevalue(request.param[0]), random.Random(request.param[1])
    site.state.mkdir(exist_ok=True)
    site.configure({"site.domains": ["example.org"], "site.people": ["Dana Whitfield"]})
    site.configure({"policy.deny": ["denied.example"], "model.trusted_servers": ["mx.example.org"]})
    rules = (replace(rule, name=f"r{n}") for n, rule in enumerate(chance.sample(RULES, 3)))
    config = replace(load(site.config), rules=tuple(rules))
    mail = [(make, chance.choice(USERS), chance.choice(POSITIONS)) for make in MAKERS * 2]
    with Ledger.open(config) as ledger:
        bring_up_to_date(config, ledger)
        scans = scanned(Worker(config), mail)
        add_rows(ledger, *(draft_row(scan, "accepted").finished() for scan in scans))
        yield config, ledger, mail, scans


def scanned(worker, mail, first=100):
    return [
        worker.copies(make(number), Envelope(recipients=(to,)), position)[0]
        for number, (make, to, position) in enumerate(mail, first)
    ]


def test_explain_agrees(generated):
    config, ledger, mail, scans = generated
    with Inspector(config) as inspector:
        for number, (scan, (_, to, position)) in enumerate(zip(scans, mail, strict=True), 1):
            row = entry(ledger, number).row
            assert (decide(row.case_for(0)), row.table_row) == (*scan.decisions, scan.decision.row)
            again = inspector.inspect(b"".join(scan.marked_message()), to).scan.decision
            assert max(again.actions & position.actions) == scan.decision.action
            assert (again.row, again.score) == (scan.decision.row, scan.decision.score)


def test_a_trial_agrees(generated):
    config, ledger, mail, scans = generated
    counts, worker = [], Worker(config)
    for rule in RULES:
        worker.scanner.rules = RuleSet(config, [rule])
        after = scanned(worker, mail)
        changed = sum(
            a.decision.action != b.decision.action for a, b in zip(scans, after, strict=True)
        )
        counts.append(changed)
        assert try_rule(rule, config, ledger).changed == changed, rule
    assert sum(map(bool, counts)) > len(RULES) / 3


def test_the_prediction_agrees(generated):
    config, ledger, mail, scans = generated
    for number, (scan, (make, to, position)) in enumerate(zip(scans[:10], mail, strict=False), 1):
        returned = ReturnedMail(b"".join(scan.marked_message()), ledger.stamp_key())
        submit(ledger, [returned.report("spam" if make is spam else "ham", "console")])
        bring_up_to_date(config, ledger)
        # A full stop makes it another message, with the same score.
        (following,) = scanned(
            Worker(config), [(lambda n, m=make: m(n) + b".", to, position)], 99 + number
        )
        answer = prediction_of_row(config, ledger, number).answer
        assert answer.endswith(f" {FATES[following.decision.action]}."), number


def test_a_rule_that_needs_proof_says_so_when_it_is_added_tried_and_explained(trained):
    trained.start({"model.trusted_servers": ["mx.example.org"], "history.days": 1})
    add = "rules", "add", "--name", "shop", "--from", SHOP, "--then", "deliver"
    assert "only where SPF or DKIM authenticates" in trained.run(*add).stderr
    trained.reload({})
    trained.send(spam(99, sender=SHOP))
    trained.history(count=1)
    with Ledger.open(load(trained.config)) as ledger:
        (story,) = stories(entry(ledger, 1), ledger)
    assert 'The rule "shop" names this sender, but does not count' in story.text
    assert "Row 8 of the decision table applies" in trained.run("explain", 1).stdout
    trained.run("rules", "remove", "shop")
    assert "missed 1 message with that From" in trained.run(*add, "--try").stdout
