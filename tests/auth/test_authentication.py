import pytest

from spamfilter.checks.authentication import DMARC_FAIL, DMARC_REJECT
from spamfilter.mail.sender import leaves_author_unproven
from tests.auth.zone import (
    FRIEND,
    FRIEND_6,
    STRANGER,
    forged_signature,
    letter,
    sealed,
    sealed_by_ed25519,
    signed,
)

PASSED = {"SENDER_VERIFIED", "DMARC_PASS"}
REJECTED = {"DMARC_FAIL", "DMARC_REJECT"}
UNKNOWN = {"SENDER_UNKNOWN"}
RECEIVED = b"Received: from mx.example (mx.example [192.0.2.1]) by mx.example.org\r\n"


@pytest.mark.parametrize(
    ("client", "mail_from", "expected"),
    [
        (FRIEND, "a@bank.example", {"SPF_PASS"}),
        (FRIEND_6, "a@BANK.example", {"SPF_PASS"}),
        (FRIEND, "", {"SPF_PASS"}),
        (STRANGER, "", {"SPF_FAIL"}),
        (STRANGER, "a@bank.example", {"SPF_FAIL"}),
        (FRIEND_6, "a@old.example", {"SPF_PASS"}),
        ("2001:db8::2", "a@old.example", {"SPF_FAIL"}),
        (FRIEND, "a@new.example", {"SPF_PASS"}),
        (FRIEND_6, "a@named.example", {"SPF_PASS"}),
        ("192.0.2.10", "a@large.example", {"SPF_PASS"}),
        ("::ffff:192.0.2.10", "a@large.example", {"SPF_PASS"}),
        ("2001:db8:5::1", "a@large.example", {"SPF_PASS"}),
        (FRIEND, "a@large.example", {"SPF_PASS"}),
        ("192.0.2.9", "a@large.example", {"SPF_FAIL"}),
        ("192.0.2.12", "a@large.example", {"SPF_SOFTFAIL"}),
        ("192.0.2.10", "a@typo.example", set()),
        (FRIEND, "a@void.example", set()),
        (STRANGER, "a@soft.example", {"SPF_SOFTFAIL"}),
        (STRANGER, "a@alias.example", {"SPF_PASS"}),
        (STRANGER, "a@long.example", {"SPF_PASS"}),
        (STRANGER, "a@plain.example", set()),
        (STRANGER, "a@bomb.example", set()),
        (STRANGER, "\udcff\0@\udcff\0", set()),
        (STRANGER, None, UNKNOWN),
        ("", "a@bank.example", UNKNOWN),
    ],
)
def test_spf(names, client, mail_from, expected):
    assert names(client=client, mail_from=mail_from, helo="mx.bank.example") == expected


@pytest.mark.parametrize(
    ("author", "expected"),
    [
        ("a@bank.example", REJECTED),
        ("a@BANK.example.", REJECTED),
        ("Bank <a@deep.news.bank.example>", REJECTED),
        ("a @ bank.example", REJECTED),
        ("a@bücher.example", REJECTED),
        ("a@untidy.example", REJECTED),
        ("a@spaced.example", REJECTED),
        ("a@plain.example, a@bank.example", REJECTED),
        ("a@shop.example\r\nFrom: a@bank.example", REJECTED),
        ("a@bank.example\r\nno field", REJECTED),
        (f"{'x' * 50_000} <a@bank.example>", {*REJECTED, "UNREADABLE_FROM"}),
        ("a@bank.example (<>)", REJECTED),
        ('a@bank.example"x"y', REJECTED),
        ("a@bank.example(x)y", REJECTED),
        ('a@"bank.example"', REJECTED),
        ('"a@bank.example" <>', REJECTED),
        ("a@1.example, a@2.example, a@3.example, a@bank.example", {"UNREADABLE_FROM"}),
        ("".join(f"{n}@a.example, " for n in range(20)) + "a@bank.example", {"UNREADABLE_FROM"}),
        ("a@shop.example", {"DMARC_FAIL", "DMARC_QUARANTINE"}),
        ("a@news.shop.example", {"DMARC_FAIL"}),
        ("a@watch.example", {"DMARC_FAIL"}),
        ("a@news.watch.example", REJECTED),
        ("a@sample.example", {"DMARC_FAIL", "DMARC_QUARANTINE"}),
        ("a@twice.example", set()),
        ("a@broken.example", set()),
        ('"a@bank.example via list" <a@plain.example>', set()),
        ("nobody", set()),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_policy_for_mail_that_nothing_confirms(names, author, expected):
    assert names(letter(author)) == expected


def test_reject_marks_spam_by_itself():
    assert DMARC_FAIL.points + DMARC_REJECT.points >= 6


@pytest.mark.parametrize(
    ("author", "signer", "expected"),
    [
        ("a@bank.example", "bank.example", PASSED),
        ("a@bank.example", "news.bank.example", PASSED),
        ("a@cards.bank.example", "news.bank.example", PASSED),
        ("a@bücher.example", "xn--bcher-kva.example", PASSED),
        ("a@bank.example", "other.example", REJECTED),
        ("a@strict.example", "strict.example", PASSED),
        ("a@strict.example", "news.strict.example", REJECTED),
        ("a@plain.example", "plain.example", {"SENDER_VERIFIED"}),
        ("a@bank.co.uk", "co.uk", set()),
        ("a@two.github.io", "one.github.io", set()),
    ],
)
def test_alignment_of_dkim(new_filter, server, author, signer, expected):
    tests, signers = new_filter(server).findings(signed(letter(author), signer))
    assert {test.name for test in tests} == {"DKIM_VALID", *expected}
    assert signers == (signer,)


def test_alignment_of_spf(names):
    assert names(letter(), FRIEND, "b@mx.bank.example") == {"SPF_PASS", *PASSED}
    assert names(letter(), FRIEND, "b@other.example") == {"SPF_PASS", *REJECTED}
    strict = letter("a@strict.example")
    assert names(strict, FRIEND, "b@news.strict.example") == {"SPF_PASS", *REJECTED}


@pytest.mark.parametrize(
    ("author", "is_verified"),
    [
        ('"Doe, Jane (sales)" <a@other.example>', True),
        ("a@other.example (Jane)", True),
        ("a@other.example <a@other.example>", True),
        ("=?utf-8?q?J=C3=BCrgen?= <A@Other.example>", True),
        ("b@other.example, a@other.example", False),
        ("a@plain.example <a@other.example>", False),
        ("<a@plain.example> <a@other.example>", False),
        ("a@plain.example (<a@other.example>)", False),
        ("a@other.example (<a@plain.example>)", False),
        ('"x <a@plain.example> <a@other.example>', False),
        ('"<a@plain.example>" a@other.example', False),
        (f"{'a' * 242}@plain.example.other.example", False),  # which is cut behind plain.example
        ("<a@plain.example@other.example>", False),
        ("a@other.example\r\nFrom : a@plain.example", False),
        ("a@other.example\r\nno field\r\nFrom: a@plain.example", False),
    ],
)
def test_only_a_sole_author_is_verified(names, author, is_verified):
    found = names(letter(author), mail_from="a@other.example")
    assert found == {"SPF_PASS"} | ({"SENDER_VERIFIED"} if is_verified else set())


def test_a_missing_envelope_is_no_dmarc_failure(names):
    assert names(letter(), mail_from=None) == UNKNOWN
    assert names(letter(), client="") == UNKNOWN
    assert names(signed(letter()), client="", mail_from=None) == {"DKIM_VALID", *PASSED}


@pytest.mark.parametrize("name", [b"Return-Path", b"X-Envelope-From"])
def test_a_recorded_sender_counts_only_above_our_received_field(names, name):
    field = name + b": <a@bank.example>\r\n"
    assert names(field + RECEIVED + letter(), FRIEND, None) == {"SPF_PASS", *PASSED}
    assert names(RECEIVED + field + letter(), FRIEND, None) == UNKNOWN
    assert names(field + letter(), FRIEND, None) == UNKNOWN


def test_an_arc_chain_may_be_sealed_with_ed25519(names):
    content = sealed_by_ed25519(letter("a@plain.example"))
    assert names(content) == {"ARC_SEALED"}
    assert names(content.replace(b"arc=none", b"arc=pass")) == set()


def test_a_strangers_valid_arc_chain_does_not_soften_the_policy(names):
    once = sealed(letter())
    assert names(once) == {"ARC_SEALED", *REJECTED}
    thrice = sealed(sealed(once, "plain.example"), "co.uk")
    assert names(thrice) == {"ARC_SEALED", *REJECTED}
    assert names(thrice + b"More.\r\n") == REJECTED
    assert names(thrice.replace(b"arc=none", b"arc=pass")) == REJECTED
    assert names(thrice.replace(b"ARC-Seal: i=2", b"Other: i=2")) == REJECTED
    assert names(b"ARC-Seal: i=1; cv=none\r\n" + letter()) == REJECTED


@pytest.mark.parametrize(
    ("results", "is_unproven"),
    [
        ("arc=none", False),
        ("dmarc=pass", False),
        ("dkim=pass header.d=news.bank.example; spf=fail", False),
        ("spf=pass smtp.mailfrom=a@other.example", True),
        ("dmarc=pass header.from=other.example", True),
        (f"arc=none ({'x' * 1000}); dmarc=fail", True),
    ],
    ids=range(6),
)
def test_a_sealer_vouches_for_no_author_that_it_could_not_prove(results, is_unproven):
    assert leaves_author_unproven(f"i=1; mx; {results}", "bank.example") == is_unproven


def test_a_selector_too_long_to_look_up_is_no_dns_failure(names):
    signature = forged_signature(selector=".".join(["s" * 61] * 4))
    assert names(signature + letter()) == {"DKIM_INVALID", *REJECTED}


@pytest.mark.parametrize("fault", ["silent", "failing"])
@pytest.mark.parametrize(
    ("name", "content", "mail_from", "expected"),
    [
        ("", signed(letter()), "a@bank.example", UNKNOWN),
        ("mx.bank.example", letter(), "a@bank.example", UNKNOWN),
        ("", letter(), "a@bounces.bank.example", UNKNOWN),
        ("bounces.bank.example", letter(), "a@bounces.bank.example", REJECTED),
        # The reverse zone is the client's own.
        ("in-addr.arpa", letter("a@plain.example"), "a@reverse.example", {"SPF_FAIL"}),
        ("_domainkey.bank.example", signed(letter()), "a@bank.example", {"SPF_FAIL", *UNKNOWN}),
        ("_dmarc.news.bank.example", letter("a@news.bank.example"), "a@plain.example", REJECTED),
        (
            "_dmarc.bank.example",
            signed(letter(), "news.bank.example"),
            "",
            {"DKIM_VALID", *UNKNOWN},
        ),
        ("_dmarc.bank.example", signed(letter()), "", {"DKIM_VALID", "SENDER_VERIFIED"}),
        ("other.example", sealed(letter()), "", REJECTED),
        ("slow.example", forged_signature("slow.example") + letter(), "a@slow.example", REJECTED),
    ],
    ids=range(11),
)
def test_a_dns_failure_withholds_only_what_it_could_change(
    new_filter, relay, run_to_deadline, fault, name, content, mail_from, expected
):
    setattr(relay, fault, (name,))
    findings = run_to_deadline(new_filter(relay).run(content, mail_from=mail_from))
    assert {test.name for test in findings.tests} == expected
