"""A process that takes mail on all listeners."""

import asyncio
import ctypes
import signal
import socket
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, cast

import uvloop

from spamfilter.config import Config
from spamfilter.daemon.children import IS_SERVING, Beat, allow_termination
from spamfilter.protocols.milter import session as milter
from spamfilter.protocols.service import Service
from spamfilter.protocols.smtp.session import Session
from spamfilter.protocols.smtp.setup import ProxySetup
from spamfilter.protocols.spamd import session as spamd
from spamfilter.scan.outbox import Outbox

BACKLOG = 2048
_REFRESH_SECONDS = 0.5
_FIRST_SECONDS = 2
_ACCEPTED_SECONDS = 0.05  # for a connection that was just accepted to be counted as open
_M_MMAP_THRESHOLD = -3
_OWN_MAPPING_BYTES = 1 << 19


def run_worker(
    config: Config,
    proxy: ProxySetup,
    listeners: Mapping[str, socket.socket],
    channel: socket.socket,
    beat: Beat,
) -> None:
    # By default glibc raises this threshold with each large block that is freed. Messages then come
    # from the heap, where growing one copies it and freeing one returns no memory.
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _OWN_MAPPING_BYTES)
    uvloop.run(_serve(Service(config, Outbox(channel), beat), proxy, listeners, beat))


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
    # The first refresh may ask the ledger, and mail must not wait for one that is down.
    await asyncio.wait([first := asyncio.create_task(service.refresh())], timeout=_FIRST_SECONDS)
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
    chores = [asyncio.create_task(each) for each in (_pulse(beat), _refresh(service, first))]
    await told_to_stop.wait()
    for server in servers:
        server.close()
    await asyncio.sleep(_ACCEPTED_SECONDS)
    await service.stop(lambda: bool(IS_SERVING.total()))
    for chore in chores:
        chore.cancel()


async def _refresh(service: Service, first: Awaitable[None]) -> None:
    await first
    while True:
        await asyncio.sleep(_REFRESH_SECONDS)
        await service.refresh()


async def _pulse(beat: Beat) -> None:
    while True:
        beat()
        await asyncio.sleep(1)
