"""Text as it is shown and compared, and times as they are typed."""

import time
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamfilter.admin.wording import parse_moment, printable
from spamfilter.mail.folding import folded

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


@pytest.mark.parametrize(
    ("written", "typed"),
    [
        ("ŁÓDŹ Søren Đorđe Ħamrun Ǿ", "lodz soren dorde hamrun o"),
        ("Ærø Œuvre Þórður", "aero oeuvre thordur"),
        ("It\u2019s it\xb4s „so“ \u2013 e\u2011mail", "it's it's \"so\" - e-mail"),
        ("שָׁלוֹם", "שלום"),
        ("مَرْحَبًا أهـــلاً", "مرحبا اهلا"),
        ("می\u200cکنم ۴۲", "ميكنم 42"),
        ("Ver\xadtrag", "vertrag"),
    ],
)
def test_text_is_folded_to_what_people_type(written, typed):
    assert folded(written) == folded(typed) == typed


def test_vowels_that_are_always_written_still_tell_words_apart():
    assert len(set(map(folded, ("कल", "काल", "कील", "กน", "กิน")))) == 5


@pytest.fixture
def monday_noon(monkeypatch):
    """In a zone where the Sunday before had 23 hours."""
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        patch.setattr(time, "time", datetime(2025, 3, 31, 12).timestamp)
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("text", "start", "end"),
    [
        ("2025-03-01", "03-01", "03-02"),
        ("Today", "03-31", "04-01"),
        ("yesterday", "03-30", "03-31"),
        ("monday", "03-31", "04-01"),
        ("last Monday", "03-24", "03-25"),
        ("Fri", "03-28", "03-29"),
        ("9:00", "03-31 09:00", "03-31 09:00"),
        ("22:00", "03-30 22:00", "03-31 22:00"),
        ("12am", "03-31", "03-31"),
        ("friday at 2:30 PM", "03-28 14:30", "03-28 14:30"),
        ("2025-03-01  9:05:30", "03-01 09:05:30", "03-01 09:05:30"),
        ("2025-03-01 00:00", "03-01", "03-01"),
        ("2025-03-01T14:00Z", "03-01 15:00", "03-01 15:00"),
        ("2025-03-01 14:00:00+02:00", "03-01 13:00", "03-01 13:00"),
        ("2h", "03-31 10:00", "03-31 10:00"),
    ],
)
def test_a_period_starts_and_ends_where_people_mean(monday_noon, text, start, end):
    expected = [datetime.fromisoformat(f"2025-{each}").timestamp() for each in (start, end)]
    assert [parse_moment(text), parse_moment(text, is_end=True)] == expected


@pytest.mark.parametrize("text", ["", "9", "25:00", "9:", "soon 9:00", "mo", "9999-12-31"])
def test_what_is_no_time_is_refused_with_examples(text):
    with pytest.raises(ValueError, match="yesterday"):
        parse_moment(text, is_end=True)
