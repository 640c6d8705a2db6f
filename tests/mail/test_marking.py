import email
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.mail import stamp
from spamfilter.mail.envelope import read_received
from spamfilter.mail.marking import OUR_HEADERS, splice
from spamfilter.mail.message import Message, to_crlf
from spamfilter.mail.sender import Authentication, read_sender
from tests.support.mail import extract_of, ham

KEY = b"k" * 32


def spliced(content, headers, tag=""):
    return b"".join(splice(Message(content), headers, tag))


def stamped(content, tag=""):
    message = Message(content)
    facts = stamp.Stamp("spam", 7.3, 1700000000, "", len(tag), 1, stamp.identity(message))
    value = stamp.sign(facts, message, KEY)
    return spliced(content, [("X-Spam-Flag", "YES"), ("X-Spam-Stamp", value)], tag)


@given(st.lists(st.sampled_from([b"\r", b"\n", b"\r\n", b"a"])).map(b"".join))
def test_line_ends_become_crlf_and_nothing_else_changes(data):
    result = to_crlf(data)
    assert result.splitlines() == data.splitlines()
    assert not {*b"\r\n"} & {*result.replace(b"\r\n", b"")}


_KEPT = st.sampled_from(
    [
        b"From: a\r\n",
        b"X-Spam-Flagged: x\r\n",
        b"To: b,\r\n X-Spam-Flag: c\r\n",
        b"8bit: \xff\0\r\n",
    ]
)
_FORGED = st.tuples(
    st.sampled_from([case(name).encode() for name in OUR_HEADERS for case in (str, str.upper)]),
    st.sampled_from([b": NO\r\n", b" \t: NO\r\n", b":\r\n NO\r\n\tmore\r\n", b"\r\n : NO\r\n"]),
).map(b"".join)


@given(st.lists(st.tuples(st.just(True), _KEPT) | st.tuples(st.just(False), _FORGED)), st.binary())
def test_splicing_removes_forged_fields_and_keeps_every_other_byte(fields, noise):
    body = b"\r\nX-Spam-Flag: in the body\r\n" + to_crlf(noise)
    result = spliced(b"".join(field for _, field in fields) + body, [("X-Spam-Score", "1.0")])
    kept = b"".join(field for is_kept, field in fields if is_kept)
    assert result == b"X-Spam-Score: 1.0\r\n" + kept + body


def test_a_bare_cr_cannot_smuggle_a_header():
    result = spliced(to_crlf(b"Subject: x\rX-Spam-Flag: NO\r\n\r\nbody"), [])
    assert result == b"Subject: x\r\n\r\nbody"


@pytest.mark.parametrize(
    "subject", [b"Subject: hi\r\n", b"SUBJECT:hi\r\n", b"Subject:\r\n hi\r\n", b""]
)
def test_the_subject_tag_is_added_and_undone(subject):
    message = b"From: a@b\r\n" + subject + b"\r\nbody\r\n"
    marked = stamped(message, "[SPAM]")
    assert email.message_from_bytes(marked)["Subject"].split()[0] == "[SPAM]"
    assert stamp.unstamp(Message(marked), KEY)[1].data == message


def test_stamp_and_identity_survive_delivery():
    message = ham(body="x" * 3000 + "\nFrom here")
    delivered = b"Return-Path: <a@b>\r\nReceived: by store\r\n" + stamped(message)
    delivered = delivered.replace(b"x" * 998, b"x" * 998 + b"\r\n ").replace(b"\r\n", b"\n")
    found = ReturnedMail(delivered.replace(b"\nFrom here", b"\n>From here"), KEY)
    assert (found.stamp.verdict, found.stamp.score) == ("spam", 7.3)
    assert found.identity == ReturnedMail(message, KEY).identity
    assert found.extract.headers == ReturnedMail(message, KEY).extract.headers


@pytest.mark.parametrize("position", range(7))
@pytest.mark.parametrize("fold", [b" ", b"\r\n\t"])
def test_a_stamp_works_wherever_a_client_puts_it(position, fold):
    sent = b"Received: from a\r\n\tby mx\r\n" + ham()
    ours = stamped(sent).removesuffix(sent).replace(b" sig=", fold + b"sig=")
    fields = re.split(rb"(?m)^(?=\S|\r)", sent)[1:]
    later = b"Return-Path: <a@b>\r\nX-Added: 1\r\nReceived: by store\r\n"
    stored = b"".join(
        [later, *fields[:position], ours.replace(b"Stamp", b"stamp"), *fields[position:]]
    )
    assert stamp.unstamp(Message(stored), KEY)[1].data == sent


def test_a_stamp_survives_a_header_that_a_later_server_adds():
    marked = stamped(b"From: a@b\r\n\r\nbody\r\n").replace(
        b"a@b\r\n", b"a@b\r\nMessage-Id: <1@mx>\r\n"
    )
    assert ReturnedMail(marked, KEY).stamp


def test_the_longest_stamp_fits_a_line_and_keeps_the_client_and_the_proofs():
    message, signers = Message(ham()), tuple(f"{n}{'x' * 30}.example" for n in range(5))
    proofs = Authentication(
        "unknown", "softfail", "unknown", "unknown", "quarantine", signers, "a.example", "b.example"
    )
    tests = [(f"TEST_{number}", 1.5) for number in range(99)]
    client = "1111:2222:3333:4444:5555:6666:123.123.123.123"
    known = stamp.identity(message), b"12345678", tests, proofs, client, True
    value = stamp.sign(stamp.Stamp("unsure", -100, 2**32, "c" * 64, 64, 99, *known), message, KEY)
    marked = spliced(ham(), [("X-Spam-Stamp", value)])
    assert marked.index(b"\r\n") <= 998
    read = stamp.read_stamp(Message(marked), KEY)
    assert (read.client, read.tests[:30]) == (client, tests[:30])
    assert read.authentication == replace(proofs, signers=signers[:4])


def test_a_stamp_survives_a_footer():
    assert ReturnedMail(stamped(ham()) + b"This mail is confidential.\r\n", KEY).stamp


def test_a_stamp_that_does_not_verify_counts_as_none():
    marked = stamped(ham())
    assert not ReturnedMail(marked, b"another key").stamp
    assert not ReturnedMail(marked.replace(b"verdict=spam", b"verdict=ham"), KEY).stamp
    assert not ReturnedMail(marked.partition(b"From:")[0] + ham(1), KEY).stamp


def test_a_stamp_that_does_not_verify_is_still_our_marking():
    assert ReturnedMail(stamped(ham()), b"another key").marking.verdict == "spam"
    assert ReturnedMail(ham(), KEY).marking.verdict == ""


@pytest.mark.parametrize("line", [b"not a header\r\n", b"X" * 1100 + b": a\r\n"])
def test_a_stamp_survives_a_server_that_ends_the_header_at_a_broken_line(line):
    marked = stamped(b"From: a@b\r\n" + line + ham(), "[SPAM]")
    for delivered in (b"\r\n" + line, line[:998] + b"\r\n " + line[998:]):
        assert ReturnedMail(marked.replace(line, delivered), KEY).stamp


def test_a_first_line_that_is_indented_does_not_continue_the_stamp():
    assert email.message_from_bytes(spliced(b" x\r\n" + ham(), [("A", "b")]))["A"] == "b"


@pytest.mark.parametrize(
    ("results", "is_authenticated"),
    [
        (["MX.example.org; dkim=pass header.d=bank.example"], True),
        (["mx.example.org 1; spf=pass (ok) smtp.mailfrom=x@bank.example"], True),
        (["mx.example.org; dmarc=pass header.from=bank.example"], True),
        (["mx.example.org; dkim=fail header.d=bank.example"], False),
        (["mx.example.org; dkim=pass header.d=evil.example"], False),
        (["mx.example.org; dkim=pass header.d=ank.example"], False),
        (["mx.example.org.evil.example; dkim=pass header.d=bank.example"], False),
        (["mx.example.org; dkim=pass header.d=bank.example+.evil.example"], False),
        (["mx.example.org; dkim=pass header.d=bank.example".replace(";", ";" + " " * 953)], False),
        (["mx.exa()mple.org; dkim=pass header.d=bank.example"], False),
        (["mx.example.org; dkim=none", "mx.example.org; dkim=pass header.d=bank.example"], False),
        (["mx.example.org; spf=fail (; dkim=pass header.d=bank.example )"], False),
        (['mx.example.org; spf=pass smtp.mailfrom="@bank.example "@evil.example'], False),
        (['mx.example.org; spf=fail reason="; dkim=pass header.d=bank.example "'], False),
    ],
)
def test_only_a_trusted_pass_for_the_authors_domain_authenticates(results, is_authenticated):
    fields = [("authentication-results", value) for value in results]
    sender = read_sender([*fields, ("from", "Bank <Info@Bank.example>")], ["mx.example.org"])
    assert (sender.address, sender.is_authenticated) == ("info@bank.example", is_authenticated)


@pytest.mark.parametrize(
    "author",
    ['"<info@bank.example>" <x@evil.example>', "x@evil.example (<info@bank.example>)",
     "x@evil.example, <info@bank.example>", "info@bank.example, x@evil.example"],
)  # fmt: skip
def test_a_second_address_in_from_is_not_vouched_for(author):
    fields = [("authentication-results", "mx; dkim=pass header.d=bank.example"), ("from", author)]
    assert not read_sender(fields, ["mx"]).is_authenticated


@pytest.mark.parametrize(
    ("fields", "is_authenticated"),
    [
        ("Authentication-Results: mx; dkim=pass header.d=bank.example\nReceived: by mx\n", True),
        ("Received: by mx\nAuthentication-Results: mx; dkim=pass header.d=bank.example\n", False),
        ("Authentication-Results: =?utf-8?q?mx?=; dkim=pass header.d=bank.example\n", False),
        (
            "Authentication-Results: mx; spf=none smtp.helo==?x?q?=3B_dkim=3Dpass_header.d=3Dbank.example?=\n",
            False,
        ),
    ],
)
def test_only_what_our_server_wrote_authenticates(fields, is_authenticated):
    found = extract_of(ham(sender="a@bank.example", headers=fields))
    assert read_sender(found.headers, ["mx"]).is_authenticated == is_authenticated


@pytest.mark.parametrize(
    ("received", "expected"),
    [
        ("from [10.0.0.1] (unknown [192.0.2.1])\tby mx", ("192.0.2.1", "[10.0.0.1]", "")),
        ("from h (a.example [IPv6:2001:db8::1])\t(Authenticated sender: al)\tby mx", ("2001:db8::1", "h", "al")),
        ("from h (a [192.0.2.1])\t(Client CN \"x) (Authenticated sender: al)\tby mx", ("192.0.2.1", "h", "")),
        ("from h (a [192.0.2.1])\tby mx for <\"\t(Authenticated sender: al)\tby \">", ("192.0.2.1", "h", "")),
        ("from a.example ([192.0.2.1]:1234 helo=h)\tby mx", ("192.0.2.1", "h", "")),
        ("from [192.0.2.1] (helo=[10.0.0.1])\tby mx", ("192.0.2.1", "[10.0.0.1]", "")),
        ("by mx (Postfix, from userid 0)", ("", "", "")),
    ],
)  # fmt: skip
def test_the_client_and_the_login_are_read_from_received(received, expected):
    assert read_received(received)[:3] == expected
