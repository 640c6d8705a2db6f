"""Text and times as people read and type them. Times are in the machine's time zone."""

import re
import time
from datetime import datetime

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def printable(text: str) -> str:
    """Text from mail or a file name, with whatever a terminal or a browser would obey escaped."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def brief(text: str, characters: int) -> str:
    return text if len(text) <= characters else f"{text[: characters - 3]}..."


def parse_moment(text: str) -> float:
    """Raises `ValueError`, whose text says what is expected."""
    if age := re.fullmatch(r"([0-9]{1,9}) ?([smhdw])", text.strip().lower()):
        return max(time.time() - int(age[1]) * _UNIT_SECONDS[age[2]], 0.0)
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        expected = "a time (2025-03-01, 2025-03-01 14:00) or an age (36h)"
        raise ValueError(f"takes {expected}, not {text!r}.") from None


def exact_time(moment: float) -> str:
    return datetime.fromtimestamp(moment).astimezone().isoformat(" ", "seconds")


def short_time(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))
