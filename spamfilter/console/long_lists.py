"""What keeps a page quick, however much there is to read or to list."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar
from urllib.parse import urlencode

from spamfilter.console.request_state import number

READING_SECONDS = 0.5  # then a search or a preview says how far it got
PART_ROWS = 500

T = TypeVar("T")


class Part(NamedTuple, Generic[T]):
    rows: Sequence[T]
    start: int
    total: int
    previous: str  # the address of that part; empty if there is none
    next: str


def part_of(rows: Sequence[T], path: str, size: int = 0, /, **arguments: object) -> Part[T]:
    """The part that the request asks for. Other parts are at this path, with these arguments."""
    size = size or PART_ROWS
    last_start = max(len(rows) - 1, 0) // size * size
    start = min(number("start") or 0, last_start)

    def link(to: int) -> str:
        page, mark, anchor = path.partition("#")
        return f"{page}?{urlencode(arguments | {'start': to}, doseq=True)}{mark}{anchor}"

    previous = link(max(start - size, 0)) if start else ""
    following = link(start + size) if start + size < len(rows) else ""
    return Part(rows[start : start + size], start, len(rows), previous, following)
