"""A worker's cache of DNS answers, and a message's deadline.

A query runs as a task of its own, which every message that needs the answer waits for. A message
whose deadline passes stops waiting and is told that the lookup failed. Nothing is cancelled, so
the other messages still get the answer, and each check ends with what it has learned by then.
Nothing blocks and nothing queues, so a slow zone holds up only the messages that ask about it.
"""

import asyncio
import resource
import time
from collections import OrderedDict
from collections.abc import Coroutine, Iterable
from typing import Any, NamedTuple, TypeVar

from spamfilter.auth import limits, transport
from spamfilter.auth.codec import Answer
from spamfilter.auth.name_servers import NameServers
from spamfilter.auth.transport import Server
from spamfilter.config.dns import Dns
from spamfilter.metrics import QUERIES

_T = TypeVar("_T")
Question = tuple[str, str]  # the name and the record type
Records = tuple[str, ...] | None  # None after a temporary failure; empty if there are none

# What CPython takes beside the text, rounded up from sys.getsizeof.
_ENTRY_BYTES, _RECORD_BYTES = 400, 64


class _Entry(NamedTuple):
    records: tuple[str, ...]
    expires: float
    size: int


class Cache:
    """Past its size, the answers that were used longest ago are dropped."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Question, _Entry] = OrderedDict()
        self._size = 0

    def get(self, question: Question) -> Records:
        entry = self._entries.get(question)
        if entry is None or entry.expires <= time.monotonic():
            return None
        self._entries.move_to_end(question)
        return entry.records

    def put(self, question: Question, answer: Answer) -> None:
        if old := self._entries.pop(question, None):
            self._size -= old.size
        records = answer.records
        size = _ENTRY_BYTES + len(question[0]) + sum(_RECORD_BYTES + len(text) for text in records)
        expires = time.monotonic() + answer.ttl
        self._entries[question] = _Entry(records, expires, size)
        self._size += size
        while self._size > limits.CACHE_BYTES:
            self._size -= self._entries.popitem(last=False)[1].size


class Resolver:
    def __init__(self, settings: Dns) -> None:
        self.seconds = settings.seconds
        self.servers = NameServers(settings.resolver)
        self._cache = Cache()
        self._most_open = min(
            limits.OPEN_QUERIES, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2
        )
        self._preferred: tuple[Server | None, float] = None, 0.0  # and until when
        self._open: dict[Question, asyncio.Task[Records]] = {}

    @property
    def is_full(self) -> bool:
        """Whether new messages should be deferred. Those already under way finish their lookups."""
        return len(self._open) >= self._most_open

    async def lookup(self, question: Question, seconds: float) -> Records:
        if (records := self._cache.get(question)) is not None:
            QUERIES.add("cached")
            return records
        task = self._open.get(question)
        if task is None:
            if seconds <= 0:
                QUERIES.add("dropped")
                return None
            task = self._open[question] = asyncio.create_task(self._ask(question))
            task.add_done_callback(lambda _: self._open.pop(question))
        await asyncio.wait([task], timeout=max(seconds, 0))
        return task.result() if task.done() else None

    async def _ask(self, question: Question) -> Records:
        servers = await self.servers.current(self.seconds)
        preferred, until = self._preferred
        if preferred in servers and time.monotonic() < until:
            servers = sorted(servers, key=lambda server: server != preferred)

        def note(server: Server) -> None:
            if server != servers[0]:  # so that a dead server does not cost each lookup its wait
                self._preferred = server, time.monotonic() + limits.PREFERRED_SECONDS

        answer = await transport.ask(servers, *question, self.seconds, note)
        QUERIES.add("answered" if answer else "failed")
        if answer is None:
            return None
        self._cache.put(question, answer)
        return answer.records


class Queries:
    """The lookups of one message, which share its deadline."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._deadline = time.monotonic() + resolver.seconds

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    async def lookup(self, name: str, kind: str) -> Records:
        question = (name.lower().removesuffix("."), kind)
        return await self._resolver.lookup(question, self.seconds_left)


async def together(lookups: Iterable[Coroutine[Any, Any, _T]]) -> list[_T]:
    """Like `asyncio.gather`, but cheaper: the first, which is often the only one, has no task."""
    pending = list(lookups)
    tasks = list(map(asyncio.create_task, pending[1:]))
    return [await each for each in (*pending[:1], *tasks)]
