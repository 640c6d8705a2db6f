"""Borrowed names and domains, bounces, how a sender becomes known, and what a rescue excuses."""

from pathlib import Path
from unittest import mock

import pytest

from spamfilter.checks import TESTS, bounces, impersonation
from spamfilter.checks.base import Kind
from spamfilter.config.settings import Site
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.sender import UNCHECKED, Authentication
from spamfilter.reputation.senders import SENDER_WARNINGS
from tests.support.mail import ham
from tests.support.office import Office

ALICE, BOB = "alice@example.org", "bob@example.org"
SITE = Site(
    domains=("example.org", "barker.example", "xn--bcher-kva.example", "müller.example"),
    people=(
        *("Jane Doe", "Jane Doe <jane@example.net>", "Jane Doe <jane.doe@gmx.de>"),
        *("Dr. Jörg Peter Weiß", "Иван Петров", "山田 太郎", "王伟", "김민수", "Li Na"),
    ),
)
GOOD, WARNED, JUNK = "DELIVER", "WARN", "JUNK"
HTML = "Content-Type: text/html; charset=utf-8\n"


@pytest.fixture
def office():
    return Office(SITE)


def case(name):
    return (Path(__file__).parent / "senders" / f"{name}.eml").read_bytes()


def fate(office, content, to=ALICE, *how, **more):
    content = ham(7, sender=content) if isinstance(content, str) else content
    return office.receive(content, to, *how, **more).decision.action.name


def writes(office, to, author=ALICE, **how):
    office.send(ham(1, sender=author), author.split("<")[-1].strip(">"), to, **how)


def daily(office, days, act, sender, to=ALICE, **parts):
    for _ in range(days):
        office.day += 1
        act(office.receive(ham(office.day, sender=sender, **parts), to))


@pytest.mark.parametrize("count", [0, 40], ids=["not ready", "ready"])
def test_the_saved_cases(count):
    office = Office(SITE, count)
    writes(office, "buyer@customer.example", "David Smith <david@example.org>")
    writes(office, "pat@acme-steel.example", "Accounts Payable <accounts@example.org>")
    writes(office, "pat@acme-steel.example", BOB)
    expected = {
        **dict.fromkeys(["namesake", "role-name"], GOOD),
        **dict.fromkeys(["colleague-notice", "one-letter-neighbour", "second-domain"], WARNED),
        **dict.fromkeys(["name-decorated", "address-as-name", "link-shows-our-domain"], WARNED),
        "backscatter": JUNK,
    }
    assert {name: fate(office, case(name), BOB) for name in expected} == expected


# Rescues


def test_rescues_of_a_survey_leave_other_forgeries_of_our_domain_as_they_were():
    office, forgery = Office(SITE, 40), ham(99, sender="chief@example.org")
    before = office.receive(forgery, BOB, UNCHECKED).decision
    survey = ham(50, sender="hr@example.org")
    for user in [BOB, *(f"user{number}@example.org" for number in range(20))]:
        office.day += 1
        office.rescue(office.receive(survey, user, UNCHECKED, "198.51.100.7"))
    after = office.receive(forgery, BOB, UNCHECKED).decision
    assert (after.action.name, after.score) == (JUNK, before.score)
    again = ham(51, sender="hr@example.org")
    assert fate(office, again, BOB, UNCHECKED, "198.51.100.8") == GOOD
    assert fate(office, again, BOB, UNCHECKED, "203.0.113.5") == JUNK
    assert fate(office, again, ALICE, UNCHECKED, "198.51.100.8") == JUNK


def test_rescues_of_namesakes_leave_the_name_protected(office):
    for number in range(10):
        daily(office, 2, office.rescue, f"Jane Doe <jane{number}@gmail.com>")
    assert fate(office, "Jane Doe <ceo@gmail.com>") == JUNK
    assert fate(office, "Jane Doe <jane1@gmail.com>") == GOOD
    assert fate(office, "Jane Doe <jane1@gmail.com>", BOB) == WARNED
    assert fate(office, "Jane Doe <jane1@gmail.com>", ALICE, UNCHECKED) == JUNK


def test_weights_that_earlier_rescues_wore_away_do_not_count(office):
    worn = (("FORGED_DOMAIN", 7.0), ("FORGED_NAME", 7.0))
    for number in range(30):
        office.filter.teach("ham", ham(number), f"u{number}", verdict="spam", tests=worn)
    assert office.filter.model.weights.of("FORGED_NAME", 7.0) < 5
    for sender in ("chief@example.org", "Jane Doe <ceo@gmail.com>"):
        decision = office.receive(ham(99, sender=sender), BOB, UNCHECKED).decision
        assert (decision.action.name, decision.score) == (JUNK, 7.0)


def test_a_rescue_excuses_only_its_finding_until_the_user_junks_that_sender(office):
    sender, signed = "Jane Doe <jd@club.example>", Authentication(signers=("mailer.example",))
    office.rescue(office.receive(ham(1, sender=sender), ALICE, signed))
    assert fate(office, sender, ALICE, signed, "192.0.2.1") == GOOD
    assert fate(office, sender, ALICE, Authentication(signers=("evil.example",))) == JUNK
    rejected = Authentication(dmarc="reject", signers=signed.signers)
    assert fate(office, sender, ALICE, rejected) == JUNK
    office.junk(office.receive(ham(2, sender=sender), ALICE, signed))
    assert "FORGED_NAME" in office.receive(ham(3, sender=sender), ALICE, signed).decision.test_names


# Names


@pytest.mark.parametrize(
    "name",
    [
        *("Jane Doe", '"DOE, Jane"', "Dr. Jane Doe", "Jane A. Doe", "Jane Marie Doe"),
        *("Jane Doe Jr.", '"Jane Doe, CEO"', "Jane Doe | Example Ltd", "Office of Jane Doe"),
        *("CEO (Jane Doe)", "Jane.Doe", "Jane_Doe", '"Jane Doe@Example"', "Jane D0e"),
        *("Jаne Dое", "Ja\u200bne Doe", "Ｊａｎｅ Ｄｏｅ", "𝐉𝐚𝐧𝐞 𝐃𝐨𝐞", "Jane ★ ★ Doe"),
        *("\u202eeoD enaJ\u202c", "=?utf-8?q?Jane_Doe?=", "Jörg Weiß", "Joerg Weiss"),
        *("Петров Иван Сергеевич", "Ивaн Пeтров", "山田太郎", "代表取締役山田太郎"),
        *("山田太郎（本社）", "CEO山田 太郎", "王伟 总经理", "김민수 대표", "김민수대표"),
    ],
)
def test_a_protected_name_is_junk_on_free_mail_and_a_warning_from_a_company(office, name):
    assert fate(office, f"{name} <x@gmail.com>") == JUNK
    assert fate(office, f"{name} <x@stranger.example>", ALICE, UNCHECKED) == JUNK
    assert fate(office, f"{name} <x@stranger.example>") == WARNED


@pytest.mark.parametrize(
    ("sender", "expected"),
    [
        *((s, JUNK) for s in ("x@gmail.com (Jane Doe)", "Jane Doe <>", "Jane Doe", "Jane Doe:;")),
        *((f"{s} <x@gmail.com>", WARNED) for s in ("J. Doe", "J. Doe (CEO)", "Jane D.", "JaneDoe")),
        *((f"{s} <x@gmail.com>", WARNED) for s in ("J a n e D o e", "И. Петров", "김 민수")),
        *((f"{s} <x@gmail.com>", GOOD) for s in ("Jane Smith", "John Doe", "Janet Doerr", "Jane")),
        *((f"{s} <x@gmail.com>", GOOD) for s in ("王伟明", "山田花子", "Иван Сидоров", "김민수진")),
        ("Lina Berg <x@gmail.com>", GOOD),
        ("jane.doe@gmail.com", WARNED),
        ("jane.doe@gmx.de", GOOD),
        ("Jane Doe <jane@example.net>", GOOD),
        *(
            (f'"{name}" <x@stranger.example>', WARNED)
            for name in (
                *("bob@example.org", "Example.org IT", "mail.EXAMPLE.org", "exаmple.org"),
                *("bücher.example", "xn--mller-kva.example", "ｅｘａｍｐｌｅ．ｏｒｇ"),
            )
        ),
        ("x@example.org.stranger.example", WARNED),
        ('"counterexample.org" <x@stranger.example>', GOOD),
    ],
)
def test_other_forms_of_from(office, sender, expected):
    assert fate(office, sender) == expected


def test_a_listed_address_needs_proof(office):
    assert fate(office, "Jane Doe <jane@example.net>", ALICE, UNCHECKED) == JUNK


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("Tom Reed", "Tom Reed"), ('"Tom Reed | Example"', '"Reed, Tom"'), ("李 小龙", "李小龙")],
)
def test_a_users_private_address_has_a_warning_until_someone_writes_to_it(office, ours, theirs):
    writes(office, BOB, f"{ours} <tom@example.org>")
    assert fate(office, f"{theirs} <tom@gmail.com>") == WARNED
    writes(office, "tom@gmail.com", BOB)
    assert fate(office, f"{theirs} <tom@gmail.com>") == GOOD
    assert fate(office, f"{theirs} <tom2@gmail.com>") == WARNED
    assert fate(office, f"{theirs} <tom@gmail.com>", ALICE, UNCHECKED) == WARNED


def test_a_note_to_oneself_has_no_warning(office):
    writes(office, BOB, "Tom Reed <tom@example.org>")
    assert fate(office, "Tom Reed <tom@gmail.com>", "tom@example.org") == GOOD


@pytest.mark.parametrize(
    ("subject", "expected"), [("Jane Doe", WARNED), ("My application to Jane Doe", GOOD)]
)
def test_a_protected_name_as_the_subject_of_free_mail(office, subject, expected):
    assert fate(office, ham(sender="Office <x@gmail.com>", subject=subject)) == expected


def test_one_users_answer_does_not_let_a_free_address_take_a_protected_name(office):
    writes(office, "asker@gmail.com")
    assert fate(office, "Jane Doe <asker@gmail.com>", BOB) == WARNED
    assert fate(office, "Jane Doe <asker@gmail.com>", ALICE) == GOOD


@pytest.mark.parametrize(
    "shared",
    [
        *("Customer Support <cs@", "Accounts Payable <kreditoren@", "Service Client <sc@"),
        *("Служба поддержки <sp@", "客户服务 <kefu@", "고객센터 <cs@", "Asiakas Palvelu <info@"),
    ],
)
def test_the_name_of_a_shared_mailbox_is_nobodys(office, shared):
    writes(office, BOB, f"{shared}example.org>")
    assert fate(office, f"{shared}stranger.example>") == GOOD


# Domains and links


@pytest.mark.parametrize("written", ["bäckerei.example", "xn--bckerei-5wa.example"])
@pytest.mark.parametrize("sending", ["bäckerei.example", "xn--bckerei-5wa.example"])
def test_both_spellings_are_one_domain(office, written, sending):
    writes(office, f"pat@{written}")
    assert fate(office, f"kim@{sending}", BOB) == GOOD
    assert fate(office, "kim@backerei.example", BOB) == WARNED


@pytest.mark.parametrize("domain", ["bücher.example", "xn--mller-kva.example"])
def test_our_domain_in_its_other_spelling_is_ours(office, domain):
    assert fate(office, f"Jane Doe <jane@{domain}>") == GOOD


def test_writing_to_a_look_alike_does_not_touch_a_company_that_is_known(office):
    daily(office, 3, office.keep, "orders@northwind.example")
    writes(office, "orders@northwlnd.example")
    assert fate(office, "orders@northwind.example", BOB) == GOOD


def test_writing_to_a_look_alike_never_junks_the_real_company(office):
    writes(office, "orders@northwlnd.example")
    assert fate(office, "orders@northwind.example", BOB) == WARNED
    writes(office, "orders@northwind.example")
    assert fate(office, "orders@northwind.example", BOB) == GOOD


@pytest.mark.parametrize(
    ("target", "text", "expected"),
    [
        *(
            ("https://evil.example/x", text, WARNED)
            for text in (
                *("example.org", "Sign in to mail.example.org", "https://example.org/?u=a@b.co"),
                *("exa<b>mple</b>.org", "exаmple.org/pay", "example&#8203;.org", "bücher.example"),
            )
        ),
        ("https://example.org@evil.example/", "https://example.org", WARNED),
        ("https://evil.example/?u=https://example.org", "https://example.org", WARNED),
        ("https://example.org.evil.example/", "https://example.org.evil.example/", WARNED),
        ("mailto:x@evil.example", "jane@example.org", WARNED),
        ("https://www.example.org/a", "example.org", GOOD),
        ("https://barker.example/", "example.org", GOOD),
        ("https://news.example/", "alice@example.org", GOOD),
        ("https://example.org.uk/", "example.org.uk", GOOD),
        ("https://reviews.example/example.org", "reviews.example/example.org", GOOD),
    ],
)
def test_links_that_show_our_domain(office, target, text, expected):
    assert fate(office, ham(headers=HTML, body=f'<a href="{target}">{text}</a>')) == expected


# Becoming known

LINK = {"body": '<a href="https://click.example/1">www.example.org</a>'}
BULK = "List-Unsubscribe: <https://news.example/u>\n"


@pytest.mark.parametrize(
    ("sender", "parts"),
    [
        ("Jane Doe <notifications@tracker.example>", {}),
        ('"bob@example.org via Files" <noreply@files.example>', {}),
        ("Jane Doe via Sign <dse@sign.example>", {}),
        ("Jane Doe <jira@tracker.example>", {"headers": "Auto-Submitted: auto-generated\n"}),
        ("news@news.example", {"headers": HTML + BULK, **LINK}),
    ],
)
def test_a_service_is_known_once_its_mail_was_kept_on_three_days(office, sender, parts):
    daily(office, 2, office.keep, sender, **parts)
    assert fate(office, ham(99, sender=sender, **parts), BOB) == WARNED
    daily(office, 1, office.keep, sender, **parts)
    assert fate(office, ham(99, sender=sender, **parts), BOB) == GOOD
    assert fate(office, ham(99, sender=sender, **parts), BOB, UNCHECKED) != GOOD


@pytest.mark.parametrize(
    ("sender", "parts"),
    [
        ("Jane Doe <ceo@stranger.example>", {}),
        ("J. Doe <noreply1@gmail.com>", {"headers": BULK}),
        ("billing@examp1e.org", {"headers": BULK}),
        ("noreply@stranger.example", {"headers": HTML, **LINK}),
    ],
)
def test_fraud_that_lies_in_inboxes_for_a_month_keeps_its_warning(office, sender, parts):
    daily(office, 31, office.keep, sender, **parts)
    assert fate(office, ham(99, sender=sender, **parts)) == WARNED


def test_a_neighbour_whose_mail_is_kept_for_long_is_known_in_the_end(office):
    daily(office, 45, office.keep, "tom@parker.example")
    assert fate(office, "tom@parker.example") == GOOD


def test_a_forger_is_no_known_forwarder_because_his_warned_mail_was_kept(office):
    sealed = Authentication(arc="pass", dmarc="quarantine", forwarder="evil.example")
    for office.day in range(10):
        office.keep(office.receive(ham(office.day, sender="x@bank.example"), ALICE, sealed))
    assert fate(office, "chief@example.org", ALICE, sealed) == JUNK


def test_days_count_once_in_whatever_order_users_read(office):
    for number in range(12):
        office.day = number % 2
        office.keep(office.receive(ham(number, sender="x@stranger.example"), ALICE))
    assert fate(office, "Jane Doe <x@stranger.example>") == WARNED


def test_four_users_who_junk_the_same_three_days_count_as_one(office):
    sender = "Jane Doe <x@stranger.example>"
    daily(office, 15, office.rescue, "x@stranger.example")
    for user in range(4):
        office.day = 20
        daily(office, 3, office.junk, "x@stranger.example", f"user{user}@example.org")
    assert fate(office, sender, BOB) == GOOD
    daily(office, 7, office.junk, "x@stranger.example")
    assert fate(office, sender, BOB) == WARNED


def test_junking_a_forgery_does_not_lower_the_real_senders_standing(office):
    writes(office, "x@stranger.example")
    for office.day in range(3):
        office.junk(office.receive(ham(office.day, sender="x@stranger.example"), ALICE, UNCHECKED))
    assert fate(office, "Jane Doe <x@stranger.example>", BOB) == GOOD


def test_each_users_keeping_of_one_newsletter_guards_them_against_a_slip(office):
    for user in (ALICE, BOB):
        office.keep(office.receive(ham(1, sender="news@paper.example"), user))
    for user in (ALICE, BOB):
        office.junk(office.receive(ham(2, sender="news@paper.example"), user))
        assert fate(office, "news@paper.example", user) == GOOD


def test_a_users_word_counts_before_the_model_is_ready(office):
    office.junk(office.receive(ham(1, sender="ads@shop.example"), ALICE))
    assert [fate(office, "ads@shop.example", to) for to in (ALICE, BOB)] == [JUNK, GOOD]


def test_junking_brings_the_warning_back_after_someone_has_answered(office):
    writes(office, "x@examp1e.org")
    daily(office, 1, office.junk, "x@examp1e.org")
    assert fate(office, "x@examp1e.org", BOB) == WARNED


def test_the_record_of_senders_has_the_right_names_of_tests():
    assert {test.name for test in impersonation.CHECK.tests} <= SENDER_WARNINGS
    assert all(TESTS[name].kind is not Kind.SIGN for name in SENDER_WARNINGS)


# Bounces

BACKSCATTER = case("backscatter")


def test_a_bounce_is_junk_only_if_we_see_all_that_the_user_sends(office):
    assert fate(office, BACKSCATTER, BOB) == GOOD
    writes(office, "pat@northwind.example", BOB)
    assert fate(office, BACKSCATTER, BOB) == JUNK
    writes(office, "kim@northwind.example", BOB, source="maildir")
    assert fate(office, BACKSCATTER, BOB) == WARNED


def test_real_bounces_are_not_junk(office):
    writes(office, "pat@northwind.example", BOB)
    of_sent = BACKSCATTER.replace(b"neversent@203.0.113.9", b"ham.1@mail.example")
    assert fate(office, of_sent, BOB) == GOOD
    with_new_id = BACKSCATTER.replace(b"x@shop50", b"pat@northwind")
    assert fate(office, with_new_id, BOB) == WARNED
    own = BACKSCATTER.replace(b"DAEMON@shop50.example", b"DAEMON@mx.example.org")
    assert not office.filter.scan(own, office.config, Envelope(recipients=(BOB,))).tests
    postmaster = "postmaster@stranger.example"
    assert fate(office, postmaster, BOB, mail_from=postmaster) == GOOD
    assert fate(office, postmaster, BOB, mail_from="") == WARNED


def test_a_rescued_bounce_turns_junk_into_a_warning_for_a_month(office):
    writes(office, "pat@northwind.example", BOB)
    office.rescue(office.receive(BACKSCATTER, BOB))
    another = BACKSCATTER.replace(b"shop50", b"shop51")
    assert fate(office, another, BOB) == WARNED
    office.day += 31
    writes(office, "pat@northwind.example", BOB)
    assert fate(office, another, BOB) == JUNK


def test_a_bounce_is_read_once_for_all_its_recipients(office, monkeypatch):
    office.send(ham(1, sender=ALICE), ALICE, "pat@partner.example")
    reads = mock.Mock(wraps=bounces.addresses_in)
    monkeypatch.setattr(bounces, "addresses_in", reads)
    recipients = tuple(f"alice+{n}@example.org" for n in range(1000))
    envelope = Envelope("192.0.2.1", mail_from="", recipients=recipients, is_from_outside=True)
    scan = office.filter.scan(ham(2, sender="MAILER-DAEMON@x.example"), office.config, envelope)
    assert all("UNMATCHED_BOUNCE" in each.test_names for each in scan.decisions)
    assert reads.call_count == 1
