"""The queue in which a process's scans wait for its one helper.

A hostile document takes all the time that it is allowed, and most good ones take a small part of
that. So while others wait, a message first gets a short turn, and a full one only after everyone's
short turn. Within each round, a client's first message goes before any client's second.
"""

import asyncio
import threading
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from spamfilter.mail import budgets
from spamfilter.mail.attachments.reading import Attachments


class _Turn(NamedTuple):
    is_second: bool
    rank: int  # how many messages of its client were there when it joined
    joined: float
    attachments: Attachments


# Not the shared executor: a queue of hostile documents would hold up its other users.
_thread = ThreadPoolExecutor(1)
_lock = threading.Lock()
_waiting: dict[Future[bool], _Turn] = {}
_messages_of: Counter[str] = Counter()


async def read_in_turn(attachments: Attachments, client: str) -> bool:
    """Returns within `DOCUMENT_WAIT_SECONDS`, and says whether that was enough."""
    turn = _Turn(False, _messages_of[client], time.monotonic(), attachments)
    _messages_of[client] += 1
    try:
        if await _needs_more_after(turn):
            await _needs_more_after(turn._replace(is_second=True))
        return not attachments.is_late
    except TimeoutError:
        return False
    finally:
        _messages_of[client] -= 1
        if not _messages_of[client]:
            del _messages_of[client]


async def _needs_more_after(turn: _Turn) -> bool:
    seconds = turn.joined + budgets.DOCUMENT_QUEUE_SECONDS - time.monotonic()
    if seconds <= 0:
        raise TimeoutError
    result: Future[bool] = Future()
    with _lock:
        _waiting[result] = turn
    _thread.submit(_take_next_turn)
    needs_more = asyncio.wrap_future(result)
    try:
        await asyncio.wait([needs_more], timeout=seconds)
    finally:
        with _lock:
            has_begun = _waiting.pop(result, None) is None
    if not has_begun:
        raise TimeoutError
    return await needs_more


def _take_next_turn() -> None:
    with _lock:
        if not _waiting:
            return
        result = min(_waiting, key=lambda result: _waiting[result][:3])
        turn = _waiting.pop(result)
        is_short = bool(_waiting) and not turn.is_second
        result.set_running_or_notify_cancel()
    seconds = budgets.DOCUMENT_SHORT_TURN_SECONDS if is_short else budgets.DOCUMENT_CPU_SECONDS
    try:
        has_run_out = turn.attachments.read_documents(seconds, turn.joined)
        result.set_result(is_short and has_run_out)
    except Exception as error:
        result.set_exception(error)
