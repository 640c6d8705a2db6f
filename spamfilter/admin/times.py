"""Times as people read and type them, in the machine's time zone."""

import re
import time
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_NEAR_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_AND_CLOCK = re.compile(
    r"(?:(?P<day>.+?),? (?:at )?)??"
    r"(?P<hour>\d\d?)(?=:| ?[ap]m)(?::(?P<minute>\d\d))?(?::(?P<second>\d\d))? ?(?P<half>[ap]m)?"
)
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_DAYS = (
    re.compile(r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4}|\d\d)?"),
    re.compile(r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)? (?P<month>[a-z]{3,9})(?:,? (?P<year>\d{4}))?"),
    re.compile(r"(?P<month>[a-z]{3,9}) (?P<day>\d\d?)(?:st|nd|rd|th)?(?:,? (?P<year>\d{4}))?"),
)
_BEFORE_A_DATE = re.compile(
    r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? (?=\d{4}-|\d+\.|\d+ [a-z]{3})"
)
_AGE = re.compile(
    r"(?:(?P<count>[0-9]{1,9}) ?|an? )"
    r"(?P<unit>[smhdw]|(?:sec|second|min|minute|hr|hour|day|week)s?)(?: ago)?"
)
_MOMENTS = "a day (29 Dec, 2025-03-01, yesterday, monday), a time (9:00) or an age (36h, 5 days)"


def parse_moment(text: str, is_end: bool = False, since: float | None = None) -> float:
    """The start of a period, or its end, which includes a day that is named without a time.

    An end that is only a time of day is the first such time after `since`.
    Raises `ValueError`, whose text says what is expected.
    """
    if (age := age_of(text)) is not None:
        return max(time.time() - age, 0.0)
    try:
        typed = _DAY_AND_CLOCK.fullmatch(_tidied(text))
        if since is not None and typed and not typed["day"]:
            return _moment(text, is_end, is_ahead=True, now=since).timestamp()
        return _moment(text, is_end).timestamp()
    except (ValueError, OverflowError):
        raise ValueError(f"takes {_MOMENTS}, not {text!r}.") from None


def parse_deadline(text: str) -> datetime | None:
    """An age counts from now, and a weekday is the next one. None unless it is still to come."""
    with suppress(ValueError, OverflowError):
        age = age_of(text)
        end = time.time() + age if age else _moment(text, is_end=True, is_ahead=True).timestamp()
        if end > time.time():
            return datetime.fromtimestamp(end, UTC)
    return None


def age_of(text: str) -> int | None:
    """In seconds. None if the text is no age."""
    if not (age := _AGE.fullmatch(_tidied(text))):
        return None
    return int(age["count"] or 1) * _UNIT_SECONDS[age["unit"][0]]


def _tidied(text: str) -> str:
    """Also without the weekday and the zone that `short_time` puts around a time."""
    words = text.lower().split()
    if len(words) > 1 and words[-1].upper() in time.tzname:
        words.pop()
    return _BEFORE_A_DATE.sub("", " ".join(words))


def _moment(text: str, is_end: bool, is_ahead: bool = False, now: float | None = None) -> datetime:
    text, start = _tidied(text), datetime.fromtimestamp(time.time() if now is None else now)
    if day := _day(text, start.date(), is_ahead):
        return datetime(day.year, day.month, day.day) + timedelta(days=is_end)
    typed = _DAY_AND_CLOCK.fullmatch(text)
    if not typed or not (day := _day(typed["day"] or "today", start.date(), is_ahead)):
        return datetime.fromisoformat(text.upper())
    hour, minute, second = (int(typed[part] or 0) for part in ("hour", "minute", "second"))
    if typed["half"] and hour <= 12:
        hour = hour % 12 + 12 * (typed["half"] == "pm")
    moment = datetime(day.year, day.month, day.day, hour, minute, second)
    if typed["day"]:
        return moment
    if is_ahead:
        return moment + timedelta(days=moment <= start)
    # In the morning, "since 22:00" means last night.
    return moment - timedelta(days=moment > start and not is_end)


def _day(text: str, today: date, is_ahead: bool) -> date | None:
    """A weekday is the latest one, which may be today unless it is called "last", or the next."""
    if text in _NEAR_DAYS:
        return today + timedelta(days=_NEAR_DAYS[text])
    name = text.removeprefix("next " if is_ahead else "last ")
    for number, weekday in enumerate(_WEEKDAYS):
        if len(name) >= 3 and weekday.startswith(name):
            if is_ahead:
                return today + timedelta(days=(number - today.weekday()) % 7 or 7)
            return today - timedelta(days=(today.weekday() - number) % 7 or 7 * (name != text))
    with suppress(ValueError):
        return _calendar_day(text, today, is_ahead)
    return None


def _calendar_day(text: str, today: date, is_ahead: bool) -> date:
    """With no year, it is the latest such day, or the next. 3/4 is refused: it has two meanings."""
    if not (typed := next(filter(None, (form.fullmatch(text) for form in _DAYS)), None)):
        return date.fromisoformat(text)
    name, day = typed["month"], int(typed["day"])
    months = (n for n, month in enumerate(_MONTHS, 1) if month.startswith(name))
    month = int(name) if name.isdecimal() else next(months, 0)
    if year := typed["year"]:
        return date(int(year) + 2000 * (len(year) == 2), month, day)
    there, here = (month, day), (today.month, today.day)
    return date(today.year + (there < here if is_ahead else -(there > here)), month, day)


def exact_time(moment: float) -> str:
    return datetime.fromtimestamp(moment).astimezone().isoformat(" ", "seconds")


def short_time(moment: float) -> str:
    return time.strftime("%a %Y-%m-%d %H:%M %Z", time.localtime(moment))
