"""Each sign, with the nearest good mail that must not get it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spamfilter.checks import signs
from spamfilter.config import Config
from spamfilter.config.settings import Feedback
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.sender import UNCHECKED, Authentication
from spamfilter.reputation.correspondents import sent_mail
from spamfilter.scan.witnesses import lesson
from tests.support.filter import Filter
from tests.support.mail import extract_of, ham, phish, spam

ALICE = "alice@example.org"
OUTSIDE = Envelope(recipients=(ALICE,), is_from_outside=True)
EMPTY = Filter(0)
PROSE = "We have put together a few things that you may like to read this week. " * 3
ODD = "Garden Offers <hello@velmora.example>"
NAMED = "Velmora Garden <hello@velmora.example>"
PERSON = "Pat Smith <pat.smith@gmail.com>"
STORY = (
    "Dear friend, I am Mrs Ada, a widow. My late husband left the sum of $4.5 million. God bless"
)
PICTURE = '<a href="https://t.example/a"><img src="https://t.example/a.png"></a>'
UNSIGNED = "mx.example.org; spf=none smtp.mailfrom=velmora.example; dkim=none"


def mail(sender="Pat <pat@smith.example>", body=PROSE, **fields):
    defaults = {
        "from": sender,
        "to": ALICE,
        "subject": "This week",
        "date": "Mon, 3 Mar 2025 10:00:00 +0000",
        "message_id": "<1@mail.example>",
        "content_type": f"text/{'html' if body.startswith('<') else 'plain'}; charset=utf-8",
    }
    lines = (f"{name.replace('_', '-')}: {value}\n" for name, value in (defaults | fields).items())
    return f"{''.join(lines)}\n{body}\n".encode()


def page(url="https://track.example/a", more=""):
    return f'<p>{PROSE}</p><a href="{url}">Open</a>{more}'


def hiding(text):
    return page(more=f'<div style="display:none">{text}</div>')


def odd(sender=ODD, **fields):
    """Suspicious enough for the minor signs to count."""
    return mail(sender, page(), **fields)


def found(content, envelope=OUTSIDE, authentication=UNCHECKED, mail_filter=EMPTY):
    scan = mail_filter.scan(content, Config(), envelope, authentication)
    return {test.name for test in scan.tests if test in signs.CHECK.tests}


# For each sign, mail that gets it, and mail that is nearly the same and does not.
CASES = {
    "TENANT_DOMAIN": (
        [mail("Billing <a@kelvo12.onmicrosoft.com>")],
        [mail("Kelvo Plumbing <a@kelvo.onmicrosoft.com>")],
    ),
    "RANDOM_DOMAIN": (
        [mail("Offers <a@qbknktkfxwpky.example>")],
        [
            mail(f"Info <a@{label}.example>")
            for label in (
                "przedszkole",
                "hochschwarzwald",
                "rijksoverheid",
                "szxhdz",
                "xn--80akhbyk",
            )
        ],
    ),
    "CHEAP_DOMAIN": (
        [odd("Garden Offers <a@velmora.shop>")],
        [
            odd("Velmora <a@velmora.shop>"),
            odd("Garden Offers <a@velmora.ru>"),
            mail("Garden Offers <a@velmora.shop>"),
        ],
    ),
    "DISPOSABLE_DOMAIN": (
        [odd("Velmora <a@velmora.shop>"), odd("Ромашка <a@velmora.shop>")],
        [odd(NAMED), odd("Garden Offers <a@velmora.shop>")],
    ),
    "BRAND_NAME": (
        [
            mail("PayPal Service <a@velmora.example>"),
            mail("Chase Alerts <a@gmail.com>"),
            mail("Gmail Team <gmail.team1@gmail.com>"),
            mail("三井住友カード株式会社 <a@velmora.example>"),
            mail("Netflix <a@netflix-billing.top>"),
        ],
        [
            mail("PayPal <service@paypal.co.uk>"),
            mail("Instagram <a@mail.facebookmail.com>"),
            mail("Chase Miller <a@gmail.com>"),
            mail("Pat (Gmail) <pat.gmail@gmail.com>"),
            mail("info@outlook.com <info@outlook.com>"),
            mail("Chase <chase@velmora.example>"),
            mail("Friends of Adobe Creek <a@gmail.com>"),
            mail("Costco Card <a@velmora.example>", "Your card is issued by Velmora Bank."),
            mail("Lidl <a@velmora.example>", page("https://www.lidl.de/a")),
        ],
    ),
    "HOST_AS_NAME": (
        [mail("example.org Admin <a@velmora.example>", page())],
        [
            mail("bob@example.org via Files <a@velmora.example>", page()),
            mail("example.org <www@velmora.example>", page("https://example.org/admin")),
        ],
    ),
    "ODD_DOMAIN": (
        [odd()],
        [
            odd(NAMED),
            mail(ODD),
            mail(ODD, page(more="© Vélmora Ltd")),
            mail("Offers <a@velmora-mail.example>", page(more="Velmora Ltd")),
            odd("Bäckerei Müller <info@mueller.example>"),
            mail(
                ODD, f'<p>{PROSE}</p><a href="https://t.example/"><img src="https://t.example/a">'
            ),
            odd(reply_to="shop@garden.example"),
            odd(PERSON),
            odd("Pat Smith <psmith@velmora.example>"),
            odd("Garden Offers <store+1@t.shopifyemail.com>"),
            odd("Free Garden Society <a@fgs.example>"),
            odd("Pat Smith <office@mail.house.gov>"),
            odd("Садовый центр <a@velmora.example>"),
            odd("山田商店 <a@velmora.example>"),
        ],
    ),
    "BAD_FROM": (
        [mail("Offers <a@velmora.example> <>"), mail("Offers"), mail("a@b.example, c@d.example")],
        [
            mail("Smith, Pat <pat@smith.example>"),
            mail("pat@smith.example <pat@smith.example>"),
            mail("pat@smith.example (Pat <home>)"),
            mail("Пётр <пётр@пример.example>"),
            mail("Cron Daemon <root@backup-1>"),
            mail("MAILER-DAEMON <>"),
        ],
    ),
    "PADDED_FROM": (
        [
            mail(f'"Offers{" " * 30}." <a@velmora.example>'),
            odd(f"Hi <{'ab' * 30}@velmora.example>"),
        ],
        [mail('"Pat  Smith" <a@velmora.example>'), odd(f"Hi <re+{'ab' * 30}@velmora.example>")],
    ),
    "FREE_REPLY_TO": (
        [mail(ODD, reply_to="agent7@gmail.com"), mail(PERSON, reply_to="agent7@gmail.com")],
        [
            mail(PERSON, reply_to="pat.smith@yahoo.com"),
            mail(NAMED, reply_to="velmora@gmail.com"),
            mail("Form <www@example.org>", reply_to="visitor@gmail.com"),
            mail("Pat via Club <l@l.example>", reply_to=PERSON, list_post="<mailto:l@l.example>"),
        ],
    ),
    "DISGUISED_TEXT": (
        [mail(subject=text) for text in ("Your аccount", "Pay\u200bment", "𝐖𝐢𝐧 now", "DeIivery")],
        [
            mail(subject=text)
            for text in ("Новый iPhone", "PDF-файл", "50 μm", "LinkedIn McIntyre", "می\u200cخواهم")
        ],
    ),
    "TO_IN_SUBJECT": (
        [odd(subject=f"Notice for {ALICE}"), odd(NAMED, subject="example.org mail")],
        [mail(ODD, subject="Report domain: example.org Submitter: velmora.example")],
    ),
    "HIDDEN_TO": (
        [mail(to="undisclosed-recipients:;"), mail(to="Destinataires inconnus: ;")],
        [mail(to="club@lists.example"), b"Subject: notes\n\nSee you."],
    ),
    "OLD_MAILER": (
        [mail(x_mailer="Microsoft Outlook Express 6.00.2600.0000")],
        [
            mail(x_mailer="Microsoft Outlook 16.0"),
            mail(x_mailer="Microsoft Outlook Express 6.00", date="3 Mar 2003 10:00:00 +0000"),
        ],
    ),
    "BAD_HEADER": (
        [mail(date="03-03-2025"), b"Sender: qwerty\n" + mail()],
        [mail(date="3 Mar 25 10:00 GMT"), b"Sender: Pat <a@b.example>\n" + mail()],
    ),
    "IP_LINK": (
        [mail(body=page("http://93.184.216.34/a"))],
        [mail(body=page("http://192.168.1.1/a"))],
    ),
    "HOSTED_LINK": (
        [mail(sender, page("https://a1.pages.dev/")) for sender in (ODD, NAMED)],
        [
            mail(ODD, page("https://files.s3.amazonaws.com/invoice.pdf")),
            mail(ODD, f"{PROSE * 10} https://a1.pages.dev/"),
        ],
    ),
    "SHORT_LINK": (
        [mail(PERSON, "Look: https://bit.ly/a")],
        [
            mail(PERSON, "Look: https://maps.app.goo.gl/a"),
            mail(PERSON, "https://bit.ly/a https://a.example https://b.example https://c.example"),
        ],
    ),
    "CHEAP_LINK": (
        [mail(ODD, page("https://kelvo.top/a"))],
        [mail("Offers <a@kelvo.top>", page("https://kelvo.top/a"))],
    ),
    "TO_IN_LINK": (
        [mail(ODD, page(f"https://t.example/login#{ALICE}"))],
        [
            mail(ODD, page(f"https://t.example/unsubscribe?e={ALICE}")),
            mail(ODD, page(f"https://velmora.example/confirm?e={ALICE}")),
        ],
    ),
    "PICTURE_ONLY": (
        [mail(ODD, PICTURE), mail(NAMED, PICTURE)],
        [
            mail(ODD, PICTURE + "Your parcel 40093312 is on its way."),
            mail(ODD, PICTURE + "今週のおすすめ商品をご紹介いたします。" * 2),
        ],
    ),
    "HIDDEN_TEXT": (
        [mail(ODD, hiding("Welcome aboard, dear member! " * 40))],
        [mail(ODD, hiding(PROSE * 5)), mail(ODD, hiding("Our spring range is here"))],
    ),
    "FRAUD_STORY": (
        [mail(PERSON, STORY)],
        [
            mail(PERSON, "Good day, dear friend. I am Mrs Ada. Kindly reply. God bless you."),
        ],
    ),
    "FRAUD_WORDS": (
        [mail(PERSON, "Dear friend, I have a business proposal.")],
        [mail(NAMED, "The sum of $20 is due."), mail(PERSON, STORY)],
    ),
    "UNPROVEN": (
        [odd(authentication_results=UNSIGNED)],
        [
            odd(),
            odd(NAMED, authentication_results=UNSIGNED),
            odd(authentication_results=UNSIGNED.replace("spf=none", "spf=pass")),
        ],
    ),
    "RANDOM_ADDRESS": (
        [odd("Offers <jkxqcwx@velmora.example>")],
        [odd("Offers <bounce-jkxqcwx1@velmora.example>"), mail("jkxqcwx@velmora.example")],
    ),
    "ODD_NAME": (
        [odd("Cloud_Notice <a@velmora.example>"), odd("O f f e r s <a@velmora.example>")],
        [odd("J. R. Hartley <a@velmora.example>"), mail("Pat_Smith <a@velmora.example>")],
    ),
    "FREE_CONTACT": (
        [mail(PERSON, f"{STORY}. Write to agent7@yahoo.com.")],
        [mail(PERSON, f"{STORY}. pat.smith@gmail.com"), mail(PERSON, "Ask bob@yahoo.com.")],
    ),
    "FAKE_REPLY": ([odd(subject="Re: your order")], [mail(subject="Re: your order")]),
    "ALARM_SUBJECT": (
        [odd(subject="Account suspended"), odd(subject="Compte bloqué")],
        [odd(NAMED, subject="Account suspended")],
    ),
    "LOUD_SUBJECT": (
        [odd(subject="READ THIS TODAY"), odd(subject="")],
        [odd(subject="PDF 資料のご案内について"), mail(subject="")],
    ),
}


@pytest.mark.parametrize("name", [test.name for test in signs.CHECK.tests])
def test_a_sign_is_given_to_spam_and_not_to_the_nearest_good_mail(name):
    bad, good = CASES[name]
    assert [content for content in bad if name not in found(content)] == []
    assert [content for content in good if name in found(content)] == []


def test_no_sign_marks_mail_alone_or_speaks_for_it():
    assert all(0 < test.points < Config().policy.spam_score for test in signs.CHECK.tests)


def test_signs_mark_spam_before_anything_is_learned():
    decision = EMPTY.decide(mail("Netflix <a@velmora.example>", page("https://a1.pages.dev/")))
    assert (decision.verdict, decision.reason) == ("spam", "tests")


def test_signs_of_one_cause_do_not_add_up():
    links = "https://bit.ly/a https://a1.pages.dev/ https://kelvo.top/"
    assert found(mail("Offers <a@qbknktkfxwpky.top>", links)) == {"RANDOM_DOMAIN", "HOSTED_LINK"}


PHISHING = {"sender": "Netflix <a@velmora.example>", "body": page("https://a1.pages.dev/")}


@pytest.mark.parametrize(
    "fields",
    [
        {"in_reply_to": "<0@example.org>", "references": "<0@example.org>"},
        {
            "in_reply_to": "<0@l.example>",
            "list_id": "<l.example>",
            "list_post": "<mailto:l@l.example>",
        },
        {"return_path": "<>", "auto_submitted": "auto-replied"},
    ],
    ids=["a reply", "a list", "a bounce"],
)
def test_no_header_switches_the_signs_off(fields):
    assert found(mail(**PHISHING, **fields)) == {"BRAND_NAME", "HOSTED_LINK"}


def test_an_answer_to_our_users_mail_gets_no_signs():
    site, sent = Filter(0), extract_of(ham(1, sender=ALICE))
    site.model.learn(sent_mail(b"id", sent, ALICE, b"", ["desk@shop.example"]))
    assert not found(mail(**PHISHING, in_reply_to="<ham.1@mail.example>"), mail_filter=site)
    assert found(mail(**PHISHING, in_reply_to="<ham.2@mail.example>"), mail_filter=site)


def test_a_suspect_stranger_gets_a_warning_that_says_why_and_a_known_sender_none():
    site, content = Filter(0), mail(NAMED, page("https://a1.pages.dev/"))
    decision = site.scan(content, Config(), OUTSIDE).decision
    assert (decision.action.name, "free hosting" in decision.warning) == ("WARN", True)
    sent = extract_of(ham(1, sender=ALICE))
    site.model.learn(sent_mail(b"id", sent, ALICE, b"", ["hello@velmora.example"]))
    decision = site.scan(content, Config(), OUTSIDE).decision
    assert (decision.action.name, "HOSTED_LINK" in decision.test_names) == ("DELIVER", True)


def test_signs_give_no_label_however_many():
    content = mail(**PHISHING, x_mailer="Microsoft Outlook Express 6.00.2600.0000")
    scan = EMPTY.scan(content, Config(feedback=Feedback(traps=("trap@example.org",))), OUTSIDE)
    assert scan.decision.score > 10
    assert lesson([scan], b"") is None


def test_silence_in_junk_confirms_no_verdict_that_rested_on_signs():
    site, enquiry = Filter(), ham(900)
    before = site.decide(enquiry).score
    for number in range(100, 140):
        site.sample(ham(number), ALICE, verdict="spam", tests=(("ODD_DOMAIN", 3.0),), time=number)
    assert site.decide(enquiry).score == before


def test_plain_mail_gets_no_signs():
    assert not any(found(make(number)) for make in (ham, spam, phish) for number in range(20))


def test_our_users_and_known_senders_get_no_signs_about_who_they_are():
    content = mail(ODD, page("https://bit.ly/a"))
    assert found(content) == {"ODD_DOMAIN", "SHORT_LINK"}
    assert found(content, Envelope(login="bob")) == {"SHORT_LINK"}
    assert found(content, Envelope(client="10.0.0.1")) == {"SHORT_LINK"}
    site = Filter(0)
    sent = extract_of(ham(1, sender=ALICE))
    site.model.learn(sent_mail(b"id", sent, ALICE, b"", ["hello@velmora.example"]))
    assert found(content, mail_filter=site) == {"SHORT_LINK"}


@pytest.mark.parametrize(
    ("authentication", "is_unproven"),
    [
        (Authentication(spf="pass", spf_domain="other.example"), True),
        (Authentication(author="pass"), False),
        (Authentication(author="unknown"), False),
        (Authentication(dmarc="fail"), False),  # which has a test of its own
    ],
)
def test_our_own_checks_come_before_what_the_header_says(authentication, is_unproven):
    content = odd(authentication_results=UNSIGNED)
    assert ("UNPROVEN" in found(content, authentication=authentication)) == is_unproven


_PIECES = [*"<>@.,:;\"'()[] _-\\/\u200b\u0301é中", "xn--", "a", "Re:", "3 Mar 25", "10:", "chase"]
_FIELD = st.lists(st.sampled_from(_PIECES), max_size=12).map("".join)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.tuples(*[_FIELD] * 6))
def test_odd_fields_cause_no_fault(values):
    names = ("from", "to", "reply_to", "subject", "date", "list_post")
    content = mail(body=page("http://93.184.216.34/a"), **dict(zip(names, values, strict=True)))
    assert "IP_LINK" in found(content)
