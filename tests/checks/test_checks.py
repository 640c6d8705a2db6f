"""How the checks are weighed, and what they teach. `tests/servers` has them end to end."""

import pytest

from spamfilter.checks.dns_lists import CLIENT_LISTED
from spamfilter.classifier.reports import Report
from spamfilter.config import Config
from spamfilter.config.settings import Feedback, Policy, Site
from spamfilter.learning import weights
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.sender import UNCHECKED, Authentication
from spamfilter.reputation.correspondents import sent_mail
from spamfilter.scan.witnesses import lesson
from tests.support.filter import Filter
from tests.support.mail import extract_of, ham, message, spam

ALICE, TRAP = "alice@example.org", "old@example.org"
CONFIG = Config(
    site=Site(domains=("example.org",)),
    feedback=Feedback(traps=(TRAP,)),
    policy=Policy(reject_score=5),
)
REJECTED = Authentication(dmarc="reject")


def scanned(mail_filter, content, authentication=UNCHECKED, to=ALICE, gathered=()):
    """The decision, and what the scan would store."""
    envelope = Envelope(recipients=(to,), is_from_outside=True)
    scan = mail_filter.scan(content, CONFIG, envelope, authentication, gathered)
    return scan.decision, lesson([scan], b"")


def writes(mail_filter, to):
    mail_filter.model.learn(sent_mail(b"id", extract_of(ham(1, sender=ALICE)), ALICE, b"", [to]))


@pytest.mark.parametrize(
    ("domain", "is_look_alike"),
    [
        *((name, True) for name in ("examp1e.org", "exmaple.org", "ex-ample.org", "exampel.org")),
        *(
            (name, True)
            for name in ("example.com", "exmaple.com", "example-hr.net", "examplehr.io")
        ),
        *((name, True) for name in ("northwind.com", "northwinds.example", "nortwhind.example")),
        ("northwimd.example", True),
        *((name, True) for name in ("mail.northwlnd.example", "north-wind.example")),
        *((name, False) for name in ("northwind.example", "a.northwind.example")),
        *((name, False) for name in ("sample.org", "southwind.example", "counterexample.org")),
    ],
)
def test_look_alikes_of_our_domain_and_of_a_correspondents(domain, is_look_alike):
    mail_filter = Filter(0)
    writes(mail_filter, "pat@northwind.example")
    decision, _ = scanned(mail_filter, ham(2, sender=f"x@{domain}"))
    assert decision.test_names == ["LOOK_ALIKE_DOMAIN"] * is_look_alike


def test_good_text_does_not_outweigh_a_forgery_which_is_tagged_and_gives_no_label():
    decision, taught = scanned(Filter(), ham(99), REJECTED)
    assert (decision.verdict, decision.reason, decision.action.name) == ("spam", "tests", "JUNK")
    assert taught is None


@pytest.mark.parametrize("count", [0, 40], ids=["not ready", "ready"])
def test_a_rescue_beats_the_tests_for_that_user(count):
    mail_filter, content = Filter(count), ham(99)
    mail_filter.teach("ham", content, ALICE, verdict="spam")
    rescued, _ = scanned(mail_filter, content, REJECTED)
    assert rescued.test_names == ["DMARC_FAIL", "REPORTED_HAM"]
    assert (rescued.verdict, rescued.action.name) == ("ham", "DELIVER")
    other, _ = scanned(mail_filter, content, REJECTED, "bob@example.org")
    assert (other.verdict, other.reason) == ("spam", "tests")


def test_our_own_domain_is_not_called_forged_while_dns_is_down():
    mail_filter, content = Filter(), ham(99, sender="chief@example.org")
    assert scanned(mail_filter, content)[0].test_names == ["FORGED_DOMAIN"]
    decision, _ = scanned(mail_filter, content, Authentication(author="unknown"))
    assert (decision.verdict, decision.action.name) == ("ham", "WARN")
    assert decision.test_names == ["UNCHECKED_OWN_DOMAIN", "SENDER_UNKNOWN"]


@pytest.mark.parametrize("host", ["lists.example", "googlegroups.com"])
def test_a_dmarc_failure_is_only_weighed_on_a_known_list_that_proves_itself(host):
    mail_filter, on_list = Filter(), f"List-Id: Birds <birds.{host}>\n"
    signed = Authentication(dmarc="reject", signers=(host,))
    post = ham(99, headers=on_list)
    for day in range(1, 4):
        assert scanned(mail_filter, post, signed)[0].verdict == "spam"
        kept, found = message("birds", day, headers=on_list), Authentication(signers=(host,))
        mail_filter.teach("ham", kept, ALICE, True, scanned=day * 86400, authentication=found)
    assert scanned(mail_filter, post, signed)[0].test_names == ["DMARC_FAIL"]
    assert scanned(mail_filter, post, REJECTED)[0].verdict == "spam"
    other_list = ham(99, headers=f"List-Id: <other.{host}>\n")
    is_free_host = host == "googlegroups.com"
    assert (scanned(mail_filter, other_list, signed)[0].verdict == "spam") == is_free_host


def test_a_trap_labels_the_mail_of_strangers_only():
    mail_filter = Filter(0)
    writes(mail_filter, "pat@northwind.example")
    _, taught = scanned(mail_filter, spam(1), to=TRAP.upper())
    assert (taught.label, taught.inferred) == ("spam", True)
    assert scanned(mail_filter, spam(1, sender="pat@northwind.example"), to=TRAP)[1] is None


def test_a_listing_teaches_the_text_and_not_the_client():
    route = "Received: from mx.spam.example (host.spam.example [203.0.113.9]) by mx.example.org\n"
    _, taught = scanned(Filter(0), spam(1, headers=route), gathered=(CLIENT_LISTED,))
    assert (taught.label, taught.extract.text) == ("spam", extract_of(spam(1)).text)
    assert "203.0.113" not in str(taught.extract)
    assert taught.tests == ()


def test_a_weight_fades_with_corrections_and_recovers_with_verdicts_that_stand():
    table = Filter(0).model.weights
    marked = Report(
        b"id", "ham", extract_of(spam(1)), verdict="spam", tests=[("CLIENT_LISTED", 6.0)]
    )
    table.learn(marked, False, 1.0)
    assert table.of("CLIENT_LISTED", 6.0) == 6 - weights.STEP
    for _ in range(50):
        table.learn(marked, False, 1.0)
    assert table.of("CLIENT_LISTED", 6.0) == 0
    for _ in range(500):
        table.learn(marked, True, 1.0)
    assert table.of("CLIENT_LISTED", 6.0) == 6


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("<div>" * 1000 + "hello", [("HTML_TOO_COMPLEX", 3)]),
        ("<p>hello</p>", []),
        ('<p is_unstyled title="too complex">hello</p>', []),
    ],
    ids=["deep", "ordinary", "word"],
)
def test_html_past_the_work_budget_counts_against_a_message(body, expected):
    decision = Filter(0).decide(ham(headers="Content-Type: text/html\n", body=body))
    assert [(found.name, found.points) for found in decision.case.findings] == expected
