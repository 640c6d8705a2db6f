"""Runs lookups side by side."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar

_T = TypeVar("_T")


async def together(lookups: Iterable[Awaitable[_T]]) -> list[_T]:
    """Like `asyncio.gather`. Most messages have one of each kind, which needs no task."""
    every = list(lookups)
    return await asyncio.gather(*every) if len(every) > 1 else [await one for one in every]
