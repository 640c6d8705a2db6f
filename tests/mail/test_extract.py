import base64
import email
import email.policy
from email.message import EmailMessage

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamfilter.classifier.features import prepare
from spamfilter.config.settings import ModelOptions
from spamfilter.mail import budgets
from tests.support.hostile import SHAPES
from tests.support.mail import extract_of

WORD = "pineapple"


def read(text):
    return extract_of(text if isinstance(text, bytes) else text.encode())


def multipart(*parts, kind="mixed"):
    body = "".join(f"--b\n{part}\n" for part in parts)
    return f"Content-Type: multipart/{kind}; boundary=b\n\npreamble\n{body}--b--\nepilogue\n"


def html(source):
    return read(f"Content-Type: text/html\n\n{source}")


def test_attachments_give_their_names_and_types_but_not_their_bodies():
    attachment = 'Content-Type: application/zip; name="=?utf-8?q?r=C3=A9sum=C3=A9.zip?="\n\nSECRET'
    found = read(multipart(attachment, "\nhello"))
    assert (found.text, found.attachments) == ("hello", ["résumé.zip"])
    assert any(part.startswith("application/zip") for part in found.parts)
    assert b"SECRET" not in msgspec.json.encode(found)


def test_attached_messages_are_read():
    inner = "Subject: inner\nContent-Transfer-Encoding: base64\n\naGVsbG8="
    encoded = base64.b64encode(inner.encode()).decode()
    for message in (
        multipart(f"Content-Type: message/rfc822\n\n{inner}"),
        multipart(f"Content-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n{encoded}"),
        multipart(f"\n{inner}", kind="digest"),
    ):
        assert read(message).text.split() == ["inner", "hello"]


def test_broken_structure_hides_no_text():
    assert read("Content-Type: multipart/mixed; boundary=b\n\nno parts").text == "no parts"
    assert read(multipart("no header here", "\nsecond")).text.split("\n") == [
        "no header here",
        "second",
    ]
    assert read("Subject: x\nno empty line").text == "no empty line"


def test_text_without_a_mail_header_is_all_body():
    found = read("synopsis: a film\n\nabout birds")
    assert (found.headers, found.text) == ([], "synopsis: a film about birds")


@pytest.mark.parametrize(
    "name",
    [
        "X-Spam-Flag",
        "x-rspamd-score",
        "X-Bogosity",
        "X-Spam",
        "Delivered-To",
        "Return-Path",
        "Status",
    ],
)
def test_verdict_and_delivery_headers_are_left_out(name):
    assert read(f"{name}: yes\nSubject: x\n\nbody") == read("Subject: x\n\nbody")


def test_html_is_split_into_shown_hidden_links_and_markup():
    found = html(
        "<style>p {color: red}</style><p class=big>Bu<!-- x -->y vi<b></b>agra&nbsp;n&#111;w</p>"
        '<div style="DISPLAY: none"><div>quiet</div>words</div>'
        '<a title="a > b" href="http://x.example/?a=1&amp;b=2">my <b>bank</b></a><img src=http://i.example/p>'
    )
    assert (found.text, found.hidden) == ("Buy viagra now my bank", "quiet words")
    assert found.links == [("http://x.example/?a=1&b=2", "my bank")]
    assert found.images == ["http://i.example/p"]
    assert "p class=big" in found.markup


@pytest.mark.parametrize(
    "attribute",
    [
        "hidden",
        *(
            f'style="{s}"'
            for s in ("visibility:hidden", "opacity: 0", "font-size:1px", "font-size:0")
        ),
    ],
)
def test_ways_of_hiding(attribute):
    found = html(f"a <span {attribute}>b</span> c")
    assert (found.text, found.hidden) == ("a c", "b")


@pytest.mark.parametrize(
    "source",
    [
        '<td style="font-size:0"><div style="font-size:14px">seen</div></td>',
        '<p style="opacity:0.9; overflow:hidden; background-color:transparent">seen</p>',
        '<p aria-hidden="true" class="a hidden b">seen</p>',
        '<img style="display:none">seen',
        '<p style="font-size:0.9em">seen</p>',
    ],
)
def test_ordinary_layout_hides_nothing(source):
    assert html(source).text == "seen"


MEGABYTE = 1 << 20


@pytest.mark.parametrize(
    "message",
    [
        lambda: multipart("Content-Type: image/png\n\n" + "A" * 3 * MEGABYTE, f"\n{WORD}"),
        lambda: multipart("\n" + "filler " * MEGABYTE, f"\n{WORD}", "\n" + "filler " * MEGABYTE),
        lambda: multipart(*["\n"] * 2 * budgets.PARTS, f"\n{WORD}"),
        lambda: "Subject: x\n\n" + " " * 2 * MEGABYTE + WORD + "\n" * 2 * MEGABYTE,
        lambda: "Subject: x\n\n" + "\u200b" * 50_000 + WORD + "\u200c" * 50_000,
        lambda: "Subject: x\n\n" + WORD.join(["filler " * MEGABYTE] * 2),
        lambda: "Subject: x\n\n" + " ".join(map(str, range(MEGABYTE))) + WORD,
        lambda: f"Content-Type: text/html\n\n<!--{'x' * 2 * MEGABYTE}-->{WORD}",
        lambda: "Content-Type: text/html\n\n" + WORD.join([f"<!--{'x ' * MEGABYTE}-->"] * 2),
        lambda: "Content-Type: text/html\n\n" + WORD.join(["<b></b>" * MEGABYTE] * 2),
        lambda: f"Content-Type: text/html\n\n<div hidden>{'x ' * 50_000}</div>{WORD}",
        lambda: "X-A: b\n" * 50_000 + "Content-Transfer-Encoding: base64\n" + "X-A: b\n" * 50_000
        + f"\n{base64.b64encode(WORD.encode()).decode()}",
    ],
)  # fmt: skip
def test_padding_does_not_hide_the_text(message):
    assert WORD in read(message()).text


@pytest.mark.parametrize("name", SHAPES)
def test_a_hostile_shape_gives_a_bounded_extract(name):
    assert len(msgspec.msgpack.encode(read(SHAPES[name]()))) < 400_000


_WORDS = st.text("abc-=é中. \n", min_size=1, max_size=100)
_LEAVES = st.tuples(_WORDS, st.sampled_from(["8bit", "base64", "quoted-printable"]))


def _build(tree):
    message = EmailMessage()
    if isinstance(tree, tuple):
        message.set_content(tree[0], cte=tree[1])
    else:
        message.make_mixed()
        for child in tree:
            message.attach(_build(child))
    return message


@given(st.recursive(_LEAVES, lambda trees: st.lists(trees, min_size=1, max_size=3), max_leaves=8))
def test_the_text_agrees_with_the_standard_library(tree):
    data = _build(tree).as_bytes()
    parsed = email.message_from_bytes(data, policy=email.policy.default)
    expected = " ".join(part.get_content() for part in parsed.walk() if not part.is_multipart())
    assert read(data).text.split() == expected.split()


_PIECES = [
    b"Content-Type: multipart/mixed; boundary=b\n", b"Content-Type: message/rfc822\n",
    b"Content-Type: text/html; charset=utf-16\n", b"Content-Transfer-Encoding: base64\n",
    b"--b\n", b"--b--\n", b"\n", b"<a href=", b"&#", b"=?utf-8?b?", b"?=", b"\xff", b'"', b">",
    b"Content-Type: multipart/alternative; boundary=b\n", b"Content-Type: text/calendar; name=",
    b"Content-Type: a/b; charset=", b"; name*0*=", b"From: ", b"(", b"<", b"@", b"http://", b"xn--",
]  # fmt: skip


@given(st.lists(st.sampled_from(_PIECES) | st.binary(max_size=5), max_size=30))
def test_any_bytes_give_an_extract_that_can_be_stored(pieces):
    found = read(b"".join(pieces))
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(found), type=type(found)) == found
    prepare(found, ModelOptions())
