"""The figures of `summary` and of the overview."""

import time

import pytest
from msgspec.structs import replace

from spamfilter.admin.checks import check_states
from spamfilter.checks import TESTS
from spamfilter.config import Config
from spamfilter.config.dns import DnsList
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.history import counts as history_counts
from spamfilter.history.counts import Correction, Counts
from spamfilter.history.row import TestResult as Weighed
from spamfilter.history.summary import Traffic, summarise, timeline
from spamfilter.ledger.ledger import Ledger
from tests.support.filter import Filter
from tests.support.history import add_rows, row
from tests.support.mail import ham

DAY = 86400


def report(content, label, when, verdict="", user="alice"):
    made = ReturnedMail(content, b"").report(label, "test", user, False)
    return replace(made, time=when, verdict=verdict)


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_figures_agree_and_a_correction_counts_when_it_was_made(site, request, database):
    url = request.getfixturevalue("postgresql").new_database() if database != "sqlite" else ""
    site.configure({"ledger": url}).state.mkdir()
    now, doubt = (
        time.time() - 1,
        {"warning": "Take care.", "tests": [Weighed("MACROS", 1.5, False)]},
    )
    old_tests = [Weighed("SPF_FAIL", 1.0, True), Weighed("DKIM_VALID", 0.0, False)]
    with Ledger.open(Config(state_dir=str(site.state), ledger=url)) as ledger:
        add_rows(
            ledger,
            row(ham(1), time=now - 2 * DAY, verdict="spam", tests=old_tests),
            *(
                row(ham(2), time=now, action=a, **doubt)
                for a in ("deferred", "deferred", "accepted")
            ),
            row(ham(3), time=now, action="refused"),
            row(ham(4), time=now, action="held", verdict="spam"),
            row(ham(5), time=now, action="rejected", verdict="spam"),
        )
        ledger.add(
            [
                *(report(ham(1), "ham", now, user=user) for user in ("alice", "bob")),
                report(ham(6), "spam", now, verdict="ham"),  # older than the history
                report(ham(7), "spam", now),  # never scanned, so no correction
            ]
        )
        today = summarise(Counts(ledger, now - DAY, now + 1))
        earlier = summarise(Counts(ledger, 0, now - DAY))
        hours = range(int(now // 3600) - 48, int(now // 3600) + 1, 24)
        counts = Counts(ledger, hours.start * 3600, now + 1)
        days = timeline(counts.volume(), counts.corrections(), hours)

    totals = today.totals
    assert totals.messages == sum(totals.verdicts.values()) == 3
    assert (totals.actions["held"], totals.actions["deferred"], totals.warned) == (1, 2, 1)
    assert today.domains == {"example.org": Traffic(messages=3, spam=2, deferred=2, rejected=1)}
    assert (totals.rescued, totals.missed, totals.accuracy) == (1, 1, 1.0)
    assert (earlier.totals.rescued, earlier.totals.accuracy) == (0, 0.0)
    assert [(d.rescued, d.missed, d.accuracy) for d in days] == [(0, 0, 0), (0, 0, None), (1, 1, 1)]
    uses = {use.name: (use.hits, use.overturned, use.corrected) for use in today.tests}
    assert uses == {"MACROS": (1, 0, 0), "SPF_FAIL": (0, 0, 1)}
    text = " ".join(site.run("summary", "--since", "1h").stdout.split())
    for part in (
        "messages 3:",
        "1 held",
        "1 passed on with a warning",
        "not passed on 2 deferred, 1",
    ):
        assert part in text


def states_of(config, model=None, hits=(), corrections=()):
    checks = check_states(config, model or Filter(0).model, hits, corrections)
    tests = {state.test.name: state for check in checks for state in check.tests}
    return {check.title: check for check in checks}, tests


def test_each_test_is_listed_with_the_setting_that_it_lacks():
    usual = Config()
    checks, tests = states_of(usual)
    assert tests.keys() == TESTS.keys()
    assert {title: check.needs for title, check in checks.items() if not check.tests_on} == {
        "DNS block lists": ["dns.lists"],
        "Impersonation": ["site.domains"],
        "Bounces": ["site.domains"],
        "Viruses": ["antivirus.clamd"],
    }
    lists = (DnsList("bl.example", "client", name="dialup", points=2.0),)
    config = replace(
        usual,
        site=replace(usual.site, domains=("example.org",)),
        dns=replace(usual.dns, resolver="127.0.0.1", lists=lists),
        policy=replace(usual.policy, dangerous_attachments=(".EXE",), deny=("bad.example",)),
    )
    _, tests = states_of(config, hits=[history_counts.TestHits("LINK_LISTED_GONE", "spam", 4)])
    assert {name: state.needs for name, state in tests.items() if state.needs} == {
        **dict.fromkeys(("ALLOW_LIST", "ALLOW_UNPROVEN", "ALLOW_OVERRULED"), "policy.allow"),
        **dict.fromkeys(("LINK_LISTED", "LINK_LISTED_GONE"), "dns.lists"),
        **dict.fromkeys(
            ("PASSWORD_PAGE", "SIGN_IN_PAGE", "WEB_SHORTCUT"), "policy.dangerous_attachments"
        ),
        **{test: "antivirus.clamd" for test in TESTS if test.startswith("VIRUS")},
        "TRAP": "feedback.traps",
        "FORGED_NAME": "site.people",
    }
    assert (tests["CLIENT_LISTED_DIALUP"].weight, tests["LINK_LISTED_GONE"].use.hits) == (2.0, 4)


def test_a_check_counts_a_message_once_and_shows_the_weight_that_corrections_left():
    learner = Filter(0)
    learner.teach("ham", ham(1), verdict="spam", tests=(("SPF_FAIL", 1.0), ("DMARC_FAIL", 1.0)))
    hits = [
        history_counts.TestHits("SPF_FAIL*,DMARC_FAIL", "spam", 3),
        history_counts.TestHits("SPF_FAIL,REPLY", "ham", 2),
    ]
    corrections = [
        Correction(0, True, 0, "spam", "ham", "SPF_FAIL*,DMARC_FAIL"),
        Correction(0, True, 0, "ham", "spam", "SPF_FAIL,REPLY"),  # SPF_FAIL was right
    ]
    checks, tests = states_of(Config(), learner.model, hits, corrections)
    assert checks["Authentication"][2:] == (5, 1)
    assert [tests[name].use.corrected for name in ("SPF_FAIL", "DMARC_FAIL", "REPLY")] == [1, 1, 1]
    assert (tests["SPF_FAIL"].weight, tests["SPF_FAIL"].test.points) == (0.5, 1.0)
    assert {name for name in tests if tests[name].is_reweighed} == {"SPF_FAIL", "DMARC_FAIL"}
