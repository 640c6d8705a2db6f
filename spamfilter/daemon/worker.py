"""A process that takes mail on all listeners."""

import asyncio
import ctypes
import signal
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, cast

import uvloop

from spamfilter.config import Config
from spamfilter.daemon.children import Beat, allow_termination
from spamfilter.errors import StateProblem
from spamfilter.history.queue import HistoryQueue
from spamfilter.protocols.milter import session as milter
from spamfilter.protocols.service import Service
from spamfilter.protocols.smtp.session import Session
from spamfilter.protocols.smtp.setup import ProxySetup
from spamfilter.protocols.spamd import session as spamd

BACKLOG = 2048
_CHORE_SECONDS = 0.5
_M_MMAP_THRESHOLD = -3
_OWN_MAPPING_BYTES = 1 << 19


def run_worker(
    config: Config,
    proxy: ProxySetup,
    listeners: Mapping[str, socket.socket],
    history: socket.socket,
    beat: Beat,
) -> None:
    # By default glibc raises this threshold with each large block that is freed. Messages then come
    # from the heap, where growing one copies it and freeing one returns no memory.
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _OWN_MAPPING_BYTES)
    uvloop.run(_serve(Service(config, beat, HistoryQueue(history)), proxy, listeners, beat))


async def _serve(
    service: Service, proxy: ProxySetup, listeners: Mapping[str, socket.socket], beat: Beat
) -> None:
    loop = asyncio.get_running_loop()
    protocols: dict[str, Callable[[], asyncio.Protocol]] = {
        "smtp": partial(Session, service, proxy),
        "milter": lambda: asyncio.StreamReaderProtocol(
            asyncio.StreamReader(), partial(milter.serve, service)
        ),
        "spamd": lambda: asyncio.StreamReaderProtocol(
            asyncio.StreamReader(), partial(spamd.serve, service)
        ),
    }
    servers = []
    for name, listener in listeners.items():
        create: Callable[..., Awaitable[asyncio.Server]] = loop.create_server
        if listener.family == socket.AF_UNIX:
            # The path must outlast this worker.
            create = partial(cast(Any, loop).create_unix_server, cleanup_socket=False)
        servers.append(await create(protocols[name], sock=listener, backlog=BACKLOG))
    told_to_stop = asyncio.Event()
    loop.add_signal_handler(signal.SIGTERM, told_to_stop.set)
    allow_termination()
    chores = [
        asyncio.create_task(chore)
        for chore in (
            _pulse(service, beat),
            _repeat(service.follow_rules),
            _repeat(service.enforcement.store),
        )
    ]
    await told_to_stop.wait()
    for server in servers:
        server.close()
    await service.stop()
    for chore in chores:
        chore.cancel()


async def _repeat(chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        await chore()
        await asyncio.sleep(_CHORE_SECONDS)


async def _pulse(service: Service, beat: Beat) -> None:
    while True:
        # Also lets an idle worker let go of a model that has been replaced.
        with suppress(StateProblem, OSError):
            _ = service.scanner.model_file
        beat()
        await asyncio.sleep(1)
