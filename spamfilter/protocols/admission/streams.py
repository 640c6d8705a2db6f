"""Runs one connection of a protocol on a plain stream."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from spamfilter.protocols.admission.connection import ClientConnection, Connections
from spamfilter.protocols.admission.refusals import Refusal, as_refusal

_LINGER_SECONDS = 2  # for the client to take our last reply


async def serve_stream(
    connections: Connections,
    protocol: str,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    converse: Callable[[ClientConnection], Awaitable[None]],
    error_reply: Callable[[Refusal], bytes],
) -> None:
    """A refusal or a fault ends this connection alone."""
    client = ClientConnection(connections, writer.get_extra_info("peername"), writer.close)
    refusal = None
    try:
        try:
            client.admit()
            await converse(client)
        except Exception as error:
            refusal = as_refusal(error)
        client.end_message()
        with suppress(OSError):
            async with asyncio.timeout(_LINGER_SECONDS):
                if refusal:
                    refusal.record(protocol, client.peer)
                    await _send_last(reader, writer, error_reply(refusal))
                writer.close()
                await writer.wait_closed()
    finally:
        client.leave()
        writer.transport.abort()  # a close would keep unsent bytes for as long as nobody reads


async def _send_last(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, reply: bytes
) -> None:
    """Closing with input unread resets the connection, and the client would lose the reply."""
    if not writer.is_closing():
        writer.write(reply)
        writer.write_eof()
        while await reader.read(1 << 18):
            pass
