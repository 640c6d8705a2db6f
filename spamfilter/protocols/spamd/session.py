"""One spamd request: a scan, or with TELL a report."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from spamfilter.mail.envelope import Envelope
from spamfilter.mail.files import ENVELOPE_LINE_BYTES, split_envelope_line
from spamfilter.mail.message import Message
from spamfilter.protocols.admission import ClientConnection, Refusal, serve_stream
from spamfilter.protocols.service import Service
from spamfilter.protocols.spamd import codec
from spamfilter.protocols.spamd.codec import Request
from spamfilter.protocols.spamd.tell import tell
from spamfilter.scan.result import Result

_READ_BYTES = 1 << 16


async def serve(
    service: Service, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    async def converse(client: ClientConnection) -> None:
        async with asyncio.timeout(client.deadline.remaining):
            request = await _read_request(reader)
        if request is None or request.verb == "SKIP":
            return
        if request.verb == "PING":
            writer.write(codec.PONG)
            return
        client.is_busy = True
        upload = _Upload(client)
        await upload.read(reader, request)
        message = Message(client.buffer.content())
        if request.verb == "TELL":
            reply: Iterable[bytes] = [
                await asyncio.to_thread(tell, service.config, request, message)
            ]
        else:
            envelope = Envelope(recipients=(request.headers.get("user", ""),))
            result = await service.scan(envelope, message)
            service.record(result, "spamd", "accepted", client.peer, verb=request.verb)
            reply = _reply(request, result, upload)
        await _send(writer, client, reply)

    await serve_stream(service.connections, "spamd", reader, writer, converse, codec.error_response)


class _Upload:
    """Reads a request's message into the buffer, and notes what the reply must give back."""

    def __init__(self, client: ClientConnection) -> None:
        self._client = client
        self._start: bytes | None = b""  # until it is long enough to show an envelope line
        self.envelope_line = b""
        self.has_crlf = True

    async def read(self, reader: asyncio.StreamReader, request: Request) -> None:
        deadline, length, size = self._client.deadline, request.length, 0
        inflater = codec.Inflater() if "compress" in request.headers else None
        deadline.restart()
        while length is None or size < length:
            async with asyncio.timeout(deadline.remaining):
                chunk = await reader.read(
                    min(_READ_BYTES, length - size if length else _READ_BYTES)
                )
            if not chunk:
                if length is None:
                    break
                raise Refusal("malformed", "Content-length mismatch")
            deadline.extend(len(chunk))
            size += len(chunk)
            for piece in inflater.feed(chunk) if inflater else (chunk,):
                self._take(piece)
        if inflater:
            inflater.finish()
        self._take(b"")

    def _take(self, piece: bytes) -> None:
        """An empty piece ends the message."""
        if self._start is not None:
            self._start += piece
            if piece and len(self._start) < 2 * ENVELOPE_LINE_BYTES:
                return
            self.envelope_line, piece = split_envelope_line(self._start)
            first_line, line_end, _ = piece.partition(b"\n")
            self.has_crlf, self._start = first_line.endswith(b"\r") or not line_end, None
        self._client.buffer.write(piece)


async def _read_request(reader: asyncio.StreamReader) -> Request | None:
    """None if the client left without a word, as a health check does."""
    lines, size = [], 0
    try:
        while (line := await reader.readline()).strip():
            lines.append(line)
            size += len(line)
            if size > codec.HEAD_BYTES:
                raise ValueError
            if len(lines) == 1 and codec.parse_request(lines).verb in ("PING", "SKIP"):
                break
    except ValueError:
        raise Refusal("malformed", "Request header too long") from None
    if not line and lines:
        raise Refusal("malformed", "Request cut short")
    return codec.parse_request(lines) if line else None


def _reply(request: Request, result: Result, upload: _Upload) -> Iterable[bytes]:
    # Clients file and reject by the score too, so a trial shows them none.
    score = 0.0 if result.is_shadow else result.decision.shown_score
    status = [f"Spam: {result.is_marked} ; {score:.1f} / {result.threshold:.1f}"]
    if request.verb == "CHECK":
        return [codec.response_head(request, status)]
    body = _body_maker(request.verb, result, upload)
    # Made twice, first for its length, since keeping it would be a second copy of the message.
    return chain([codec.response_head(request, status, sum(map(len, body())))], body())


def _body_maker(verb: str, result: Result, upload: _Upload) -> Callable[[], Iterable[bytes]]:
    decision = result.decision
    if verb in ("PROCESS", "HEADERS"):
        return lambda: _marked_message(result, upload, is_header_only=verb == "HEADERS")
    if verb == "SYMBOLS":
        symbols = "shadow" if result.is_shadow else f"{decision.verdict},{decision.reason}"
        text = symbols.upper().replace("-", "_")
    elif verb == "REPORT" or result.is_marked:
        # The report is our headers, so that a client that adds it to the message also stamps it.
        text = "".join(f"{name}: {value}\n" for name, value in result.headers)
    else:
        text = ""
    return lambda: [text.encode()]


def _marked_message(result: Result, upload: _Upload, is_header_only: bool) -> Iterator[bytes]:
    message = result.message
    if is_header_only:
        result = result._replace(message=Message(message.data[: message.header.end + 2]))
    yield upload.envelope_line
    for block in result.marked_message():
        yield block if upload.has_crlf else block.replace(b"\r", b"")


async def _send(
    writer: asyncio.StreamWriter, client: ClientConnection, reply: Iterable[bytes]
) -> None:
    writer.transport.set_write_buffer_limits(0)  # so that draining waits for the last byte
    client.deadline.restart()
    for block in reply:
        writer.write(block)
        async with asyncio.timeout(client.deadline.remaining):
            await writer.drain()
        client.deadline.extend(len(block))
