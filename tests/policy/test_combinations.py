"""Where rules, holds, logins, the virus scanner and the copies for recipients meet."""

import pytest

from spamfilter.checks import CHECKS, attachments
from spamfilter.checks.antivirus import VIRUS, VIRUS_SCAN_FAILED
from spamfilter.classifier.classifier import Classifier
from spamfilter.config import load
from spamfilter.mail import stamp
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.extract import MessageReader
from spamfilter.mail.message import Message, to_crlf
from spamfilter.mail.sender import Authentication
from spamfilter.policy.case import Action
from spamfilter.policy.copies import Abilities
from spamfilter.policy.rules import RuleSet
from spamfilter.scan import stages
from spamfilter.scan.stages import act, make_copies
from tests.support.carrying import carrying
from tests.support.filter import Filter
from tests.support.mail import gtube, ham, spam
from tests.support.service import Worker

FILTER, KEY = Filter(), b"k" * 32
ALICE, BOB, CAROL = (f"{name}@example.org" for name in ("alice", "bob", "carol"))
POSTMASTER = "postmaster@example.org"
LMTP = Abilities(can_split=True, can_defer_some=True).without(Action.REJECT, Action.HOLD)


@pytest.fixture
def scan(tmp_path):
    def scan(content, to, *rules, login="", gathered=(), settings=None):
        values = {"state_dir": str(tmp_path), "smtp.listen": "off", "rules": list(rules)}
        envelope = Envelope("192.0.2.7", login=login, recipients=tuple(to))
        config = load(None, values | (settings or {}))
        return FILTER.scan(content, config, envelope, gathered=gathered)

    return scan


@pytest.fixture
def worker(trained):
    return lambda settings=None: Worker(load(trained.configure(settings or {}).config))


def actions(copies):
    return {to: each.decision.action.name for each in copies for to in each.envelope.recipients}


def test_no_rule_and_no_recipient_unlocks_a_stopped_login(scan):
    rules = {"to": POSTMASTER, "then": "deliver"}, {"login": "eve", "then": "defer"}
    for to in ([POSTMASTER], [POSTMASTER, "x@example.com"]):
        assert scan(ham(1), to, *rules, login="eve").decision.action is Action.DEFER


def test_own_mail_meets_the_rules_and_the_payload_checks_but_no_score_or_list(worker):
    def sent(content, **settings):
        (copy,) = worker(settings).copies(content, Envelope(login="eve", recipients=(BOB,)))
        return copy.decision.action.name, bool(copy.stamp)

    assert sent(gtube()) == ("DELIVER", False)
    assert sent(ham(sender=ALICE), **{"policy.deny": ["example.org"]}) == ("DELIVER", False)
    assert sent(carrying(ham(), b"x", "a.exe")) == ("JUNK", True)
    assert sent(gtube(), **{"milter.scan_authenticated": True}) == ("JUNK", True)
    assert sent(ham(), rules=[{"login": "eve", "then": "hold"}]) == ("HOLD", True)


def test_a_deferral_for_one_recipient_is_never_a_delivery(scan):
    def planned(abilities):
        return actions(
            make_copies(scan(ham(1), [ALICE, BOB], {"to": BOB, "then": "defer"}), abilities)
        )

    assert planned(LMTP) == {ALICE: "DELIVER", BOB: "DEFER"}
    assert planned(Abilities(can_split=True)) == {ALICE: "DELIVER", BOB: "HOLD"}
    # Each retry would deliver Alice's copy again.
    assert planned(LMTP._replace(can_defer_some=False)) == {ALICE: "DEFER", BOB: "DEFER"}


def test_a_deferred_copy_takes_only_its_own_recipients_off_a_logins_count(worker):
    service = worker({"rules": [{"to": ALICE, "then": "defer"}], "outbound.recipients_per_hour": 3})

    def send(*to):
        return service.copies(ham(1), Envelope(login="eve", recipients=to), LMTP)

    for copy, fate in zip(send(ALICE, BOB, CAROL), ("deferred", "accepted"), strict=True):
        service.record(copy, "smtp", fate, "")
    assert [actions(send(*to))[BOB] for to in ((BOB, CAROL), (BOB,))] == ["DEFER", "DELIVER"]


def test_a_stopped_account_is_held_unmarked_or_else_deferred_and_can_ask_for_help(worker):
    service = worker({"rules": [{"login": "eve", "then": "hold"}]})

    def sent(to, *abilities):
        (copy,) = service.copies(ham(1), Envelope(login="eve", recipients=(to,)), *abilities)
        return copy.decision.action.name, copy.decision.verdict

    assert sent(BOB) == ("HOLD", "unscanned")
    assert sent(BOB, LMTP) == ("DEFER", "unscanned")
    assert sent(POSTMASTER) == ("DELIVER", "unscanned")


def test_a_file_that_clamd_did_not_see_is_held_only_by_a_rule_that_says_so(scan):
    for then, action in ("deliver", "WARN"), ("junk", "JUNK"), ("hold", "HOLD"):
        scanned = scan(ham(1), [BOB], {"to": BOB, "then": then}, gathered=(VIRUS_SCAN_FAILED,))
        assert actions(make_copies(scanned, Abilities().without(Action.DEFER))) == {BOB: action}


def broken(*_):
    raise ZeroDivisionError


@pytest.mark.parametrize(
    ("stage", "lost"),
    [
        ((MessageReader, "extract"), {"program"}),
        ((stages, "read_authors"), set()),
        ((stages, "prepare"), {"text"}),
        ((Classifier, "opinion"), {"text"}),
        ((stages, "CHECKS"), {"program"}),
        ((RuleSet, "for_message"), {"rule"}),
    ],
)
def test_a_fault_in_one_stage_loses_only_its_findings(worker, monkeypatch, stage, lost):
    service = worker({"rules": [{"name": "mine", "subject": "tombola", "then": "hold"}]})
    checks = [c._replace(find_for=broken) if c is attachments.CHECK else c for c in CHECKS]
    monkeypatch.setattr(*stage, checks if stage[1] == "CHECKS" else broken)
    content = carrying(spam(99, subject="tombola"), b"x", "a.exe")
    (copy,) = service.copies(content, Envelope(recipients=(BOB,)))
    kept = {
        "program": "DANGEROUS_ATTACHMENT" in copy.decision.test_names,
        "text": copy.weighing,
        "rule": copy.decision.rule_name,
    }
    assert {name for name, is_kept in kept.items() if not is_kept} == lost
    (plain,) = service.copies(b"X-Spam-Flag: YES\r\n" + ham(98), Envelope(recipients=(BOB,)))
    assert (plain.decision.action, plain.decision.test_names) == (Action.WARN, ["SCAN_FAILED"])
    assert (plain.decision.reason == "scan-error") == ("text" in lost)
    marked = b"".join(plain.marked_message())
    assert marked.endswith(ham(98)) and b"X-Spam-Flag" not in marked


@pytest.mark.parametrize("domain", ["a+b.example", "bücher.example", "bank.example,x.example"])
def test_no_domain_spoils_the_stamp_that_releases_held_mail(scan, domain):
    scanned = scan(ham(1), [BOB], {"name": "mine", "to": BOB, "then": "hold"})
    scanned.authentication = Authentication(spf="pass", spf_domain=domain, signers=("b.example",))
    act(scanned, KEY)
    read = stamp.read_stamp(Message(b"".join(scanned.marked_message())), KEY)
    assert read.held_by == "mine"
    assert read.authentication == Authentication(spf="pass", signers=("b.example",))


def test_the_stamp_hides_where_a_login_without_a_name_is(scan):
    scanned = scan(ham(1), [BOB])
    scanned.envelope = scanned.envelope._replace(has_login=True)
    act(scanned, KEY)
    assert "192.0.2.7" not in scanned.stamp


@pytest.mark.parametrize(("rule", "is_trial"), [("é" * 128, False), ("", True)])
def test_the_longest_stamp_fits_on_a_line(rule, is_trial):
    results = Authentication("unknown", *["permerror"] * 3, "quarantine", ("ab",) * 99)
    tests, message = [("A", 1.0)] * 99, Message(to_crlf(b"Received: x\n" * 100 + ham(1)))
    known = "unsure", -100.0, 2**32, "c" * 64, 99, 99, bytes(16), bytes(8)
    longest = stamp.Stamp(*known, tests, results, "f" * 45, is_trial, held_by=rule)
    line = f"X-Spam-Stamp: {stamp.sign(longest, message, KEY)}"
    assert len(line) <= 998
    assert stamp.read_stamp(Message(line.encode() + b"\r\n" + message.data), KEY)


def test_a_virus_that_is_rejected_for_some_recipients_only_is_held(scan):
    def action(*to):
        rule, site = {"test": "VIRUS", "then": "reject"}, {"site.domains": ["example.org"]}
        return scan(ham(1), to, rule, gathered=(VIRUS,), settings=site).decision.action

    assert (action(BOB), action(BOB, POSTMASTER)) == (Action.REJECT, Action.HOLD)
