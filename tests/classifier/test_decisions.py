import random

import pytest

from spamfilter.classifier.explanation import explain
from spamfilter.classifier.features import prepare
from spamfilter.config import Config
from spamfilter.ledger.checkpoints import replay_order
from spamfilter.mail.envelope import Envelope
from spamfilter.policy.case import Action, Case
from spamfilter.policy.decision import decide
from spamfilter.scan.scan import Scan
from spamfilter.scan.stages import HAM_TO_REJECT
from tests.support.filter import OPTIONS, PASSED, Filter
from tests.support.mail import extract_of, gtube, ham, message, spam


def news(number):
    return message("newsletter", number, sender="news@paper.example")


def test_nothing_is_marked_until_both_classes_are_known_but_gtube_is():
    young = Filter(19)
    young.teach("spam", spam(19))
    decision = young.decide(spam(99))
    assert (decision.verdict, decision.reason, decision.missing) == ("unsure", "not-ready", "ham:1")
    assert decision.score < 5
    assert Filter(0).decide(gtube()).verdict == "spam"
    young.teach("ham", ham(19))
    assert young.decide(spam(99)).verdict == "spam"


def test_rejecting_is_an_option_and_waits_for_enough_ham():
    mail_filter = Filter()
    assert mail_filter.decide(gtube()).action is not Action.REJECT
    assert mail_filter.decide(spam(99), reject_score=6).action is not Action.REJECT
    for number in range(HAM_TO_REJECT):
        mail_filter.teach("ham", ham(number))
    assert mail_filter.decide(spam(99), reject_score=6).action is Action.REJECT
    assert mail_filter.decide(spam(99), reject_score=90).action is not Action.REJECT


def test_an_allowed_sender_counts_only_when_authenticated():
    mail_filter, allow = Filter(), ("Shop.example",)
    forged, real = (spam(99, sender="a@mail.shop.example", headers=h) for h in ("", PASSED))
    assert mail_filter.decide(forged, allow=allow).verdict == "spam"
    assert mail_filter.decide(real, allow=allow).reason == "allow-list"
    assert (
        mail_filter.decide(real, allow=allow, deny=("a@mail.shop.example",)).reason == "deny-list"
    )
    assert mail_filter.decide(ham(sender="a@myshop.example"), deny=allow).verdict == "ham"


def test_one_users_junk_is_anothers_newsletter():
    mail_filter = Filter()
    mail_filter.teach("spam", news(1), "alice@example.org")
    mail_filter.teach("ham", news(1), "bob")
    assert mail_filter.decide(news(2), "Alice+tag@Example.org").verdict == "spam"
    assert mail_filter.decide(news(2), "bob@example.org").verdict == "ham"
    assert mail_filter.decide(news(2), "alice@example.org", "bob@example.org").verdict == "ham"
    assert mail_filter.decide(news(2), "alice@example.org", "carol@example.org").verdict == "ham"
    assert (
        mail_filter.decide(news(2), "alice@example.org", reject_score=5).action is not Action.REJECT
    )


def test_a_sender_whose_mail_the_user_keeps_takes_two_reports():
    mail_filter = Filter()
    mail_filter.teach("ham", news(1), "alice", inferred=True)
    mail_filter.teach("spam", news(2), "alice")
    assert [mail_filter.decide(news(n), "alice").verdict for n in (2, 9)] == ["spam", "ham"]
    mail_filter.teach("spam", news(3), "alice")
    assert mail_filter.decide(news(9), "alice").verdict == "spam"


def test_reporting_a_forgery_does_not_hide_the_real_sender():
    mail_filter = Filter()
    mail_filter.teach("spam", spam(99, sender="a@shop.example"), "alice")
    assert (
        mail_filter.decide(ham(99, sender="a@shop.example", headers=PASSED), "alice").verdict
        == "ham"
    )


def test_forgeries_of_a_good_sender_do_not_hide_it_even_without_authentication():
    mail_filter = Filter()
    mail_filter.teach("ham", ham(98, sender="boss@example.org"))
    for number in (97, 98):
        mail_filter.teach("spam", spam(number, sender="boss@example.org"), "alice")
    assert mail_filter.decide(ham(99, sender="boss@example.org"), "alice").verdict == "ham"


def test_a_contrary_user_does_not_spoil_it_for_others():
    mail_filter = Filter()
    for number in range(100, 400):
        mail_filter.teach("spam", ham(number), "mallory")
        mail_filter.teach("ham", spam(number), "mallory")
    verdicts = [
        {mail_filter.decide(make(n), "bob").verdict for n in range(500, 550)}
        for make in (ham, spam)
    ]
    assert verdicts == [{"ham"}, {"spam"}]


def test_a_long_run_of_one_label_does_not_claim_all_mail():
    chance = random.Random(0)

    def prose(topic, number):
        common = [f"w{int(chance.paretovariate(0.4))}" for _ in range(60)]
        words = common + [f"{topic}{chance.randrange(300)}" for _ in range(6)]
        return ham(
            number,
            sender=f"a{number}@{topic}{number}.example",
            subject="hello",
            body=" ".join(words),
        )

    mail_filter = Filter(0, categories=("Birds",))
    for number in range(30):
        mail_filter.teach("ham", prose("good", number))
        mail_filter.teach("spam", prose("bad", number))
    for number in range(100, 400):
        mail_filter.teach("spam", prose("bad", number))
        mail_filter.teach("Birds", prose("bird", number))
    good = [prose("good", number) for number in range(500, 600)]
    assert sum(mail_filter.decide(each).verdict == "spam" for each in good) <= 10
    assert sum(mail_filter.category(each) == "Birds" for each in good) <= 10


def test_the_only_user_is_not_held_back():
    mail_filter = Filter(0)
    for number in range(200):
        mail_filter.teach("ham", ham(number), "alice")
        mail_filter.teach("spam", spam(number), "alice")
    for number in range(5):
        mail_filter.teach("spam", message("birds", number), "alice")
    assert mail_filter.decide(message("birds", 99)).verdict == "spam"


@pytest.mark.parametrize("form", ["{}", '<p style="display:none">{}</p>'])
def test_appended_good_words_do_not_rescue_spam(form):
    mail_filter, html = Filter(), "Content-Type: text/html\n"
    good = " ".join(extract_of(ham(number)).text for number in range(4))
    padded = spam(99, headers=html, sender="a@b.example") + form.format(good).encode()
    assert mail_filter.decide(padded).verdict == "spam"


def test_the_parts_of_an_explanation_add_up():
    mail_filter = Filter()
    found = extract_of(spam(99))
    why = explain(mail_filter.model.classifier, found, prepare(found, OPTIONS), 5)
    assert sum(points for _, points in why.parts) == pytest.approx(
        mail_filter.decide(spam(99)).score
    )
    assert why.tokens[0][1] > 0


@pytest.mark.parametrize("examples", [1, 2, 8, 40])
def test_categories_sort_good_mail_and_never_change_a_score(examples):
    plain, sorting = Filter(), Filter(categories=("Birds", "Receipts"))
    for number in range(examples):
        sorting.teach("Birds", message("birds", number))
        sorting.teach("receipts", message("receipt", number))
    mail = [message("birds", 99), message("receipt", 99), ham(99), spam(99), message("newsletter")]
    assert [sorting.category(m) for m in mail] == ["Birds", "Receipts", "", "", ""]
    assert [sorting.decide(m).score for m in mail] == [plain.decide(m).score for m in mail]


def test_the_headers_of_ham_never_read_as_spam():
    scan = Scan(Config(), Envelope(), None)
    scan.decision = decide(Case(text_points=4.96))
    headers = dict(scan.headers)
    assert headers["X-Spam-Status"].startswith("No, score=4.9 required=5.0")
    assert "X-Spam-Flag" not in headers
    assert "yes" not in headers["X-Spam-Status"].lower()


@pytest.mark.parametrize(
    ("ledger", "expected"),
    [("xyzBAw", "xAyBzw"), ("CABDxFE", "AEBCDFx"), ("ACEGxBDFH", "ABCDEFGHx")],
)
def test_a_bulk_import_is_shuffled_into_what_came_before_and_the_rest_keeps_its_order(
    ledger, expected
):
    entries = [(ord(letter), letter.encode(), letter.isupper(), "", 0.0) for letter in ledger]
    assert "".join(map(chr, replay_order(entries))) == expected


def test_a_later_import_leaves_the_start_of_the_order_alone():
    entries = [(n, b"%d" % (n * 7919 % 1000), True, "", 3600.0 * (n >= 990)) for n in range(1000)]
    before, after = replay_order(entries[:990]).tolist(), replay_order(entries).tolist()
    assert before[:790] == after[:790]
    assert [n for n in after if n < 990] == before
    assert 4 <= sum(n >= 990 for n in after[-105:]) <= 6
