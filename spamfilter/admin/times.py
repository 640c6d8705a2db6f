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
_MOMENTS = "a day (2025-03-01, yesterday, monday), a time (9:00, 2025-03-01 14:00) or an age (36h)"


def parse_moment(text: str, is_end: bool = False) -> float:
    """The start of a period, or its end, which includes a day that is named without a time.

    Raises `ValueError`, whose text says what is expected.
    """
    if (age := age_of(text)) is not None:
        return max(time.time() - age, 0.0)
    try:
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
    age = re.fullmatch(r"([0-9]{1,9}) ?([smhdw])", text.strip().lower())
    return int(age[1]) * _UNIT_SECONDS[age[2]] if age else None


def _moment(text: str, is_end: bool, is_ahead: bool = False) -> datetime:
    text, now = " ".join(text.lower().split()), datetime.fromtimestamp(time.time())
    if day := _day(text, now.date(), is_ahead):
        return datetime(day.year, day.month, day.day) + timedelta(days=is_end)
    typed = _DAY_AND_CLOCK.fullmatch(text)
    if not typed or not (day := _day(typed["day"] or "today", now.date(), is_ahead)):
        return datetime.fromisoformat(text.upper())
    hour, minute, second = (int(typed[part] or 0) for part in ("hour", "minute", "second"))
    if typed["half"] and hour <= 12:
        hour = hour % 12 + 12 * (typed["half"] == "pm")
    moment = datetime(day.year, day.month, day.day, hour, minute, second)
    if typed["day"]:
        return moment
    if is_ahead:
        return moment + timedelta(days=moment <= now)
    # In the morning, "since 22:00" means last night.
    return moment - timedelta(days=moment > now and not is_end)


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
    try:
        return date.fromisoformat(text)
    except ValueError:
        return None


def exact_time(moment: float) -> str:
    return datetime.fromtimestamp(moment).astimezone().isoformat(" ", "seconds")


def short_time(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))
