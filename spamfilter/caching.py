"""A cache for texts that senders write, which they cannot use to fill memory."""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

T = TypeVar("T")
Reader = Callable[[str], T]


def cached_if_short(entries: int, characters: int) -> Callable[[Reader[T]], Reader[T]]:
    """Remembers this many results, for texts up to this length."""

    def decorate(read: Reader[T]) -> Reader[T]:
        remembered = lru_cache(entries)(read)
        return lambda text: remembered(text) if len(text) <= characters else read(text)

    return decorate
