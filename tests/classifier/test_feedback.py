"""A guess never outvotes a person, and a report covers only the mail that it is about."""

import random

import pytest

from spamfilter.learning.quotas import DAILY_QUOTA
from tests.support.filter import Filter
from tests.support.mail import extract_of, ham, message, spam

PHISH = (
    "Dear {}, the mailbox of your team is almost full and new messages will be held from Thursday. "
    "Please review your account today and confirm your password on the page below, or the helpdesk "
    "will have to close it. This notice was sent by the system administrator. Ticket {}."
)


def phish(number):
    body = PHISH.format(f"user{number}", 1000 + number)
    return ham(number, sender="it@helpdesk.example", subject="Mailbox notice", body=body)


@pytest.mark.parametrize("first", ["junked", "kept"])
def test_three_reports_outweigh_fifteen_users_who_leave_their_copy(first):
    mail_filter = Filter()
    reports = [("spam", n, False) for n in range(3)] + [("ham", n, True) for n in range(3, 18)]
    for label, number, inferred in reports if first == "junked" else reversed(reports):
        mail_filter.teach(label, phish(number), f"user{number}", inferred, verdict="ham")
    assert mail_filter.decide(phish(99), "carol").verdict == "spam"


def test_kept_near_copies_count_as_one():
    once, often = Filter(), Filter()
    for number in range(15):
        often.teach("ham", phish(number), f"user{number}", inferred=True)
    once.teach("ham", phish(0), "user0", inferred=True)
    assert often.decide(phish(99)).score == once.decide(phish(99)).score


def test_another_filters_filing_junks_no_sender():
    mail_filter = Filter()
    mail_filter.teach("spam", ham(98, sender="a@ham.example"), "alice", inferred=True)
    decision = mail_filter.decide(ham(99, sender="a@ham.example"), "alice")
    assert (decision.verdict, decision.test_names) == ("ham", [])


_LIST = "List-Id: <dev.lists.example>\n"
_POSTING = _LIST + "List-Post: <mailto:dev@lists.example>\n"


@pytest.mark.parametrize(
    ("junked", "innocent", "headers"),
    [
        ("Mallory via Dev <dev@lists.example>", "Carol via Dev <dev@lists.example>", _POSTING),
        ("Mallory <dev@lists.example>", "Carol <dev@lists.example>", _LIST),
        ("Dev <dev@lists.example>", "Dev <dev@lists.example>", _POSTING),
        ("MAILER-DAEMON@mx.example.org", "MAILER-DAEMON@mx.example.org", ""),
        ("mx@example.net", "mx@example.net", "Content-Type: multipart/report; boundary=b\n"),
        ("alice@example.org", "alice@example.org", ""),
    ],
)
@pytest.mark.parametrize("user", ["alice", "alice@example.org"])
def test_an_address_that_many_write_under_is_not_junked(user, junked, innocent, headers):
    mail_filter = Filter()
    for number in (97, 98):
        mail_filter.teach("spam", spam(number, sender=junked, headers=headers), user)
    mail = (spam(98, sender=junked, headers=headers), ham(99, sender=innocent, headers=headers))
    found = [mail_filter.decide(content, "alice@example.org").test_names for content in mail]
    assert found == [["REPORTED_SPAM"], []]


def test_a_rescue_does_not_cover_mail_with_another_header():
    mail_filter, bank = Filter(), "service@bank.example"
    route = "".join(f"X-Relay-{n}: statements{n}.bank.example node {n}\n" for n in range(12))
    mail_filter.teach("ham", spam(100, sender=bank, headers=route), "alice", verdict="spam")
    for headers, names in ((route, ["REPORTED_HAM"]), ("", [])):
        assert (
            mail_filter.decide(spam(101, sender=bank, headers=headers), "alice").test_names == names
        )


def test_uncontested_mail_teaches_words_that_no_report_had():
    mail_filter = Filter()
    before = mail_filter.decide(message("birds", 99)).score
    for number in range(100, 130):
        birds = extract_of(message("birds", number)).text
        content = ham(number, sender=f"a@{number}.example") + birds.encode()
        mail_filter.sample(content, "alice", verdict="ham")
    assert mail_filter.decide(message("birds", 99)).score < before - 1
    assert mail_filter.model.classifier.learned == {"ham": 40, "spam": 40}


@pytest.mark.parametrize("varied", ["domain", "network"])
def test_a_flood_teaches_no_more_than_its_quota(varied):
    def flooded(count):
        mail_filter, chance = Filter(), random.Random(0)
        for number in range(count):
            domain = f"{number if varied == 'domain' else 0}.example"
            high, low = divmod(number if varied == "network" else 0, 99)
            client = f"{1 + low}.{high}.0.1"
            content = ham(
                1000 + number, sender=f"a@{domain}", headers=f"Received: from h (h [{client}])\n"
            )
            payload = " ".join(chance.sample(extract_of(spam(0)).text.split(), 5)).encode()
            mail_filter.sample(content + payload, "alice", verdict="ham", time=0)
        return mail_filter.decide(spam(0))

    assert flooded(500) == flooded(DAILY_QUOTA)
    assert flooded(500).verdict == "spam"
