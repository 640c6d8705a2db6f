"""Text and times as people read and type them. Times are in the machine's time zone."""

import re
import time
import unicodedata
from datetime import date, datetime, timedelta

from spamfilter.mail.decoding import without_invisible

_LATIN_LIKE = "[.0-9A-Za-z\xc0-\u058f\u1e00-\u1fff]"  # also Greek and Cyrillic
# Emoji, and the scripts from Hebrew on, which are spelled with joiners and selectors.
_JOINED = "[\u0590-\u1cff\u2190-\u2bff\u2e80-\ud7ff\uf900-\ufdff\ufe70-\ufefc\U0001f000-\U0003ffff]"
_SPELLING = (
    f"(?<={_JOINED})[\u061c\u180b-\u180f\u200c-\u200f\ufe00-\ufe0f\U000e0100-\U000e01ef]{{1,2}}"
    f"|[\u061c\u200c-\u200f](?={_JOINED})"
    "|(?<=[#*0-9\xa9\xae\u203c\u2049\u2122\u2139])[\ufe0e\ufe0f]"  # these as emoji
    "|(?<=\U0001f3f4)[\U000e0030-\U000e007a]{3,7}\U000e007f"  # the flag of a region
    "|[\u0600-\u0605\u06dd\u070f]"  # format characters that can be seen
)
# Mail programs and templates leave these hints on direction and line breaks around names.
_HINT = "[\u061c\u200b-\u200f\u202a-\u202c\u2060\u2066-\u2069\ufeff]"
_UNUSUAL = re.compile(f"(?P<spelling>{_SPELLING})|(?P<hints>{_HINT}+)|[^ -~]")
_INSIDE_A_WORD = re.compile(rf"(?<={_LATIN_LIKE})(?>{_HINT}+)\.?(?!\.){_LATIN_LIKE}")
_OBEYED = {"Cc", "Cf", "Cs", "Zl", "Zp"}  # controls, formats, surrogates and line breaks

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_AND_CLOCK = re.compile(
    r"(?:(?P<day>.+?),? (?:at )?)??"
    r"(?P<hour>\d\d?)(?=:| ?[ap]m)(?::(?P<minute>\d\d))?(?::(?P<second>\d\d))? ?(?P<half>[ap]m)?"
)
_MOMENTS = "a day (2025-03-01, yesterday, monday), a time (9:00, 2025-03-01 14:00) or an age (36h)"


def printable(text: str) -> str:
    """Text from mail or a file name, with whatever could deceive its reader escaped.

    That is what a terminal or a browser would obey, and what hides in a word or an address.
    """
    if text.isascii() and text.isprintable():
        return text
    return " ".join(map(_printable_word, re.split("[ \t]", text)))


def _printable_word(word: str) -> str:
    is_address = "@" in word

    def shown(found: re.Match[str]) -> str:
        if found["spelling"] and not is_address:
            return found[0]
        if found["hints"] and not is_address and not _INSIDE_A_WORD.match(word, found.start()):
            return ""
        is_plain = without_invisible(found[0]) and unicodedata.category(found[0][0]) not in _OBEYED
        return found[0] if is_plain else ascii(found[0])[1:-1]

    return _UNUSUAL.sub(shown, word)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def brief(text: str, characters: int) -> str:
    return text if len(text) <= characters else f"{text[: characters - 3]}..."


def parse_moment(text: str, is_end: bool = False) -> float:
    """The start of a period, or its end, which includes a day that is named without a time.

    Raises `ValueError`, whose text says what is expected.
    """
    if age := re.fullmatch(r"([0-9]{1,9}) ?([smhdw])", text.strip().lower()):
        return max(time.time() - int(age[1]) * _UNIT_SECONDS[age[2]], 0.0)
    try:
        return _moment(" ".join(text.lower().split()), is_end).timestamp()
    except (ValueError, OverflowError):
        raise ValueError(f"takes {_MOMENTS}, not {text!r}.") from None


def _moment(text: str, is_end: bool) -> datetime:
    now = datetime.fromtimestamp(time.time())
    if day := _day(text, now.date()):
        return datetime(day.year, day.month, day.day) + timedelta(days=is_end)
    typed = _DAY_AND_CLOCK.fullmatch(text)
    if not typed or not (day := _day(typed["day"] or "today", now.date())):
        return datetime.fromisoformat(text.upper())
    hour, minute, second = (int(typed[part] or 0) for part in ("hour", "minute", "second"))
    if typed["half"] and hour <= 12:
        hour = hour % 12 + 12 * (typed["half"] == "pm")
    moment = datetime(day.year, day.month, day.day, hour, minute, second)
    # In the morning, "since 22:00" means last night.
    return moment - timedelta(days=moment > now and not typed["day"] and not is_end)


def _day(text: str, today: date) -> date | None:
    """A weekday is the latest one, which may be today unless it is called "last"."""
    if text in ("today", "yesterday"):
        return today - timedelta(days=text == "yesterday")
    name = text.removeprefix("last ")
    for number, weekday in enumerate(_WEEKDAYS):
        if len(name) >= 3 and weekday.startswith(name):
            return today - timedelta(days=(today.weekday() - number) % 7 or 7 * (name != text))
    try:
        return date.fromisoformat(text)
    except ValueError:
        return None


def exact_time(moment: float) -> str:
    return datetime.fromtimestamp(moment).astimezone().isoformat(" ", "seconds")


def short_time(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))
