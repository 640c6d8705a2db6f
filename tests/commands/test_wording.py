"""Text as it is shown."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamfilter.admin.wording import printable

SCOTLAND = "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"


@pytest.mark.parametrize(
    "text",
    [
        "Prix\xa0: 5\u202f€, 会議\u3000資料",
        "می\u200cخواهم PDF\u200cها",
        "क्\u200dष ශ්\u200dරී שלום\u200f! \u0600١٢",
        f"👩\u200d💻 ❤\ufe0f\u200d🔥 1\ufe0f\u20e3 ™\ufe0f {SCOTLAND} 葛\U000e0100",
        "\U0001fae9 \uf8ff",  # an emoji newer than Python, and one for private use
    ],
)
def test_honest_text_is_shown_as_it_is(text):
    assert printable(text) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("one\ttwo", "one two"),
        ("\ufeffHi \u2068Ann\u2069, see \u200bthis\u200e.", "Hi Ann, see this."),
        ("photo \u202egpj.exe", r"photo \u202egpj.exe"),
        ("שלום\u202d", r"שלום\u202d"),
        ("a\x1b[2J\x9b\r\n\u2028\udcff", r"a\x1b[2J\x9b\r\n\u2028\udcff"),
        ("pay\u200b\u200cpal pay\xadpal", r"pay\u200b\u200cpal pay\xadpal"),
        ("bank\u2060.example in\u2067voice", r"bank\u2060.example in\u2067voice"),
        ("\u200bceo@example.org", r"\u200bceo@example.org"),
        ("a\ufe0f\u3164\U000e0041", r"a\ufe0f\u3164\U000e0041"),
        ("👍\ufe0f\ufe01\ufe02", "👍\ufe0f\ufe01\\ufe02"),
    ],
)
def test_only_what_deceives_is_escaped(text, expected):
    assert printable(text) == expected


@given(st.text("a@. \tא👍\u200b\u200d\u202a\u202d\u202e\u2067\x1b\x85\n\U000e0041"))
def test_no_neighbour_lets_a_control_through(text):
    assert not set(printable(text)) & set("\t\u202a\u202d\u202e\u2067\x1b\x85\n\U000e0041")
