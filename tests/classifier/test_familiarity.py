"""What the classifier says of mail unlike any that it has seen, and what it takes for a label."""

import pytest

from spamfilter.admin.sentences import sentences
from spamfilter.classifier.familiarity import LEAST_SAY
from spamfilter.config import Config
from spamfilter.mail.envelope import Envelope
from spamfilter.scan.recording import draft_row
from tests.support.filter import Filter
from tests.support.mail import extract_of, ham, spam

NEW_ROUTE = "".join(f"X-Campaign-{n}: batch{n} segment{n} wave{n}\n" for n in range(12))
NEW_WORDS = " ".join(f"garden{n} seedling{n}" for n in range(8))
PHISH = (
    b"From: PayPal <service@qzxkvwjhfd.top>\nTo: alice@example.org\nSubject: Account suspended\n"
    b"Message-ID: <1@qzxkvwjhfd.top>\nContent-Type: text/html\n\n"
    b'<a href="https://login.qzxkvwjhfd.top/">Sign in</a> to keep your account.\n'
)


@pytest.fixture(scope="module")
def trained():
    return Filter()


def scanned(mail_filter, content):
    return mail_filter.scan(content, Config(), Envelope(recipients=("alice@example.org",)))


def say(scan):
    return scan.points / scan.model.classifier.points_of(scan.weighing.unpadded)


def newsletter():
    return spam(99, headers=NEW_ROUTE, body=f"{extract_of(spam(99)).text} {NEW_WORDS}")


@pytest.mark.parametrize("make", [ham, spam])
def test_the_classifier_has_its_full_say_on_familiar_mail(trained, make):
    scan = scanned(trained, make(99))
    assert say(scan) == 1
    assert "little mail like this" not in " ".join(sentences(draft_row(scan).finished(), None))


def test_unfamiliar_mail_is_left_to_the_tests_and_the_explanation_says_so(trained):
    scan = scanned(trained, newsletter())
    assert trained.model.classifier.points_of(scan.weighing.unpadded) > 5
    assert (say(scan), scan.decision.verdict) == (pytest.approx(LEAST_SAY, abs=0.05), "ham")
    row = draft_row(scan).finished()
    assert "has seen little mail like this" in " ".join(sentences(row, None))
    assert sum(row.reasons.parts) == pytest.approx(scan.points)


def test_a_strange_header_does_not_hide_a_campaign_that_was_learned(trained):
    assert scanned(trained, spam(7, headers=NEW_ROUTE)).decision.verdict == "spam"


def test_signs_mark_a_phish_before_anything_is_learned():
    scan = scanned(Filter(0), PHISH)
    assert (scan.decision.verdict, scan.decision.reason) == ("spam", "tests")


@pytest.mark.parametrize(("reported", "rises"), [(0, True), (12, False)])
def test_where_much_spam_is_missed_the_unreported_does_not_raise_the_threshold(reported, rises):
    mail_filter = Filter()
    for number in range(reported):
        mail_filter.teach("spam", spam(50 + number), verdict="ham")
    points_of = mail_filter.model.classifier.points_of
    before = points_of(0.5)
    for number in range(100, 300):
        half_good = spam(number, body=extract_of(ham(number)).text[:60] + " cheap offer")
        if 0 < mail_filter.decide(half_good).score < 5:
            mail_filter.sample(half_good, "alice", verdict="ham", time=number * 86400)
    assert (points_of(0.5) < before - 0.5) == rises
