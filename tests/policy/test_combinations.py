"""Where rules, holds, logins, the virus scanner and the copies for recipients meet."""

import random
from types import SimpleNamespace

import pytest

from spamfilter.checks import CHECKS
from spamfilter.checks.antivirus import VIRUS, VIRUS_SCAN_FAILED
from spamfilter.config import load
from spamfilter.config.rules import Rule
from spamfilter.mail import stamp
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.message import Message, to_crlf
from spamfilter.mail.sender import Authentication
from spamfilter.policy.decision import (
    ALL_BUT_DEFER,
    ALL_BUT_REJECT,
    Action,
    carried_out,
    decide,
    is_deciding,
)
from spamfilter.policy.rules import Ruling
from spamfilter.protocols.service import Service
from spamfilter.protocols.smtp.copies import split
from spamfilter.scan.enforcement import Enforcement
from spamfilter.scan.stages import act
from tests.support.filter import Filter
from tests.support.mail import gtube, ham, spam

FILTER, KEY = Filter(), b"k" * 32
SCANNER = SimpleNamespace(model_file=SimpleNamespace(stamp_key=KEY))
ALICE, BOB, CAROL = (f"{name}@example.org" for name in ("alice", "bob", "carol"))
POSTMASTER = "postmaster@example.org"


@pytest.fixture
def scan(tmp_path):
    def scan(content, to, *rules, login="", gathered=(), settings=None):
        values = {"state_dir": str(tmp_path), "smtp.listen": "off", "rules": list(rules)}
        envelope = Envelope("192.0.2.7", login=login, recipients=tuple(to))
        config = load(None, values | (settings or {}))
        return FILTER.scan(content, config, envelope, gathered=gathered)

    return scan


def test_a_stopped_login_cannot_escape_by_adding_a_recipient(scan):
    rules = {"to": POSTMASTER, "then": "deliver"}, {"login": "eve", "then": "defer"}
    stopped = scan(spam(1), [POSTMASTER, "x@example.com"], *rules, login="eve")
    assert stopped.decision.action is Action.DEFER
    assert scan(ham(1), [POSTMASTER], *rules, login="eve").decision.action is Action.DELIVER


def test_a_high_score_takes_no_login_past_a_dead_clamd(scan):
    def action(gathered=()):
        settings = {"policy.reject_score": 20}
        scanned = scan(gtube(), [BOB], login="eve", gathered=gathered, settings=settings)
        assert scanned.decision.action is Action.REJECT
        return Service(scanned.config)._exempted(scanned).decision.action

    assert action() is Action.DELIVER
    assert action(gathered=(VIRUS_SCAN_FAILED,)) is Action.DEFER


def test_a_test_is_deciding_just_if_the_verdict_changes_without_it(scan):
    chance, mail = random.Random(0), scan(ham(1), [BOB])
    known = [test for check in CHECKS for test in check.tests]
    actions = [Rule("rule", then=then) for then in ("deliver", "warn", "hold", "defer")]
    for _ in range(2000):
        mail.points = chance.uniform(-15, 15)
        tests = tuple(chance.choices(known, k=4))
        ruling = Ruling(chance.choice(actions) if chance.random() < 0.2 else None)
        decision = decide(mail, tests, ruling)
        for test in tests:
            without = decide(mail, tuple(t for t in tests if t != test), decision.ruling)
            changes = (without.verdict == "spam") != (decision.verdict == "spam")
            assert is_deciding(test, mail, decision) == changes


def test_no_copy_goes_out_ahead_of_a_deferral_for_all(scan):
    """Each retry would deliver it again."""
    rules = {"to": BOB, "then": "deliver"}, {"to": CAROL, "then": "defer"}
    scanned = scan(ham(1), [ALICE, BOB, CAROL], *rules, gathered=(VIRUS,))
    copies = split(scanned, SCANNER, ALL_BUT_REJECT, can_defer_some=False)
    assert [each.scan.decision.action for each in copies] == [Action.DEFER, Action.JUNK]


def test_a_deferred_copy_takes_only_its_own_recipients_off_a_logins_count(scan):
    rule, limit = {"to": ALICE, "then": "defer"}, {"outbound.recipients_per_hour": 3}
    scanned = scan(ham(1), [ALICE, BOB, CAROL], rule, login="eve", settings=limit)
    enforcement = Enforcement(scanned.config)
    enforcement.limit_login(scanned, ALL_BUT_REJECT)
    copies = split(scanned, SCANNER, ALL_BUT_REJECT, can_defer_some=True)
    for each, fate in zip(copies, ("deferred", "accepted"), strict=True):
        enforcement.note_fate(each.scan, fate)
    assert [bool(enforcement.logins.stopping_rule("eve", n, False)) for n in (1, 2)] == [0, 1]


def test_reports_and_test_messages_do_not_speak_against_a_login(scan):
    settings = {"feedback.spam_address": "spam@example.org", "site.domains": ["example.org"]}

    def verdict(content, *to):
        return scan(content, to, login="eve", settings=settings).login_verdict

    assert verdict(spam(1), "Spam@example.org") == verdict(spam(1), POSTMASTER) == "unsure"
    assert verdict(spam(1), "spam@example.org", BOB) == "spam"
    assert verdict(spam(1), "postmaster@example.com") == "spam"
    string = next(line for line in gtube().splitlines() if b"GTUBE-STANDARD" in line)
    assert [verdict(mail(1) + string + b"\r\n", BOB) for mail in (ham, spam)] == ["unsure", "spam"]


def test_a_file_that_clamd_did_not_see_is_held_only_by_a_rule_that_says_so(scan):
    for then, action in ("deliver", Action.WARN), ("junk", Action.JUNK), ("hold", Action.HOLD):
        scanned = scan(ham(1), [BOB], {"to": BOB, "then": then}, gathered=(VIRUS_SCAN_FAILED,))
        assert carried_out(scanned, scanned.decision, ALL_BUT_DEFER).action is action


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
    line = f"{stamp.STAMP}: {stamp.sign(longest, message, KEY)}"
    assert len(line) <= 998
    assert stamp.read_stamp(Message(line.encode() + b"\r\n" + message.data), KEY)


@pytest.mark.parametrize(("is_one_message", "reached"), [(True, 150), (False, 49)])
def test_the_queues_copies_of_one_false_positive_count_as_one(scan, is_one_message, reached):
    scanned = scan(spam(1), [BOB], login="eve")
    enforcement = Enforcement(scanned.config)
    for number in range(200):
        queue_id = "4A2B" if is_one_message else f"4A2B{number}"
        scanned.envelope = scanned.envelope._replace(queue_id=queue_id)
        enforcement.limit_login(scanned, ALL_BUT_REJECT)
        if scanned.decision.action is Action.DEFER:
            break
    assert number == reached


def test_a_virus_that_is_rejected_for_some_recipients_only_is_held(scan):
    def action(*to):
        rule, site = {"test": "VIRUS", "then": "reject"}, {"site.domains": ["example.org"]}
        return scan(ham(1), to, rule, gathered=(VIRUS,), settings=site).decision.action

    assert (action(BOB), action(BOB, POSTMASTER)) == (Action.REJECT, Action.HOLD)
