import time
from datetime import datetime

import pytest

from spamfilter.admin.times import parse_deadline, parse_moment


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
        ("2 minutes", "03-31 11:58", "03-31 11:58"),
        ("an hour ago", "03-31 11:00", "03-31 11:00"),
        ("1 day ago", "03-30 12:00", "03-30 12:00"),
        *((text, "03-29", "03-30") for text in ("29 Mar", "March 29th", "29.3.2025", "Sat 29.03.")),
        ("29 mar 2025, 9:00", "03-29 09:00", "03-29 09:00"),
        ("Sat 2025-03-29 09:00 CET", "03-29 09:00", "03-29 09:00"),
    ],
)
def test_a_period_starts_and_ends_where_people_mean(monday_noon, text, start, end):
    expected = [datetime.fromisoformat(f"2025-{each}").timestamp() for each in (start, end)]
    assert [parse_moment(text), parse_moment(text, is_end=True)] == expected


def test_an_end_with_no_day_follows_its_start_and_a_day_with_no_year_has_passed(monday_noon):
    since = parse_moment("tuesday 10:00")
    assert parse_moment("11:00", is_end=True, since=since) == since + 3600
    assert parse_moment("29 Dec") == datetime(2024, 12, 29).timestamp()


@pytest.mark.parametrize(
    "text", ["", "9", "25:00", "9:", "soon 9:00", "mo", "9999-12-31", "3/4", "31 Feb", "2 months"]
)
def test_what_is_no_time_is_refused_with_examples(text):
    with pytest.raises(ValueError, match="yesterday"):
        parse_moment(text, is_end=True)


@pytest.mark.parametrize(
    ("text", "end"),
    [
        ("2d", "04-02 12:00"),
        ("today", "04-01"),
        ("Tomorrow", "04-02"),
        ("friday", "04-05"),
        ("monday 8:00", "04-07 08:00"),
        ("next tue", "04-02"),
        ("18:00", "03-31 18:00"),
        ("9:00", "04-01 09:00"),
        ("2025-05-01", "05-02"),
        *((text, None) for text in ("yesterday", "0h", "last monday", "999999999w", "soon")),
    ],
)
def test_a_deadline_lies_ahead(monday_noon, text, end):
    assert parse_deadline(text) == (end and datetime.fromisoformat(f"2025-{end}").astimezone())
