"""One spamd request: a scan, or with TELL a report."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from spamfilter.classifier.reports import CLASSES, fold_user
from spamfilter.config import Config
from spamfilter.errors import Problem
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.ledger.intake import submit
from spamfilter.ledger.ledger import Ledger
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.message import Message
from spamfilter.mailboxes import ENVELOPE_LINE_BYTES, split_envelope_line
from spamfilter.policy.case import Action
from spamfilter.policy.copies import Abilities
from spamfilter.protocols.admission import ClientConnection, Refusal, serve_stream
from spamfilter.protocols.service import Service
from spamfilter.protocols.spamd import codec
from spamfilter.protocols.spamd.codec import Request, response_head
from spamfilter.scan.scan import Scan

_READ_BYTES = 1 << 16
_ABILITIES = Abilities(sees_outgoing=False).without(Action.REJECT, Action.HOLD)
_NO_USER = "nobody"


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
            (scan,) = await service.scan(envelope, message, _ABILITIES)
            is_deferred = scan.decision.action is Action.DEFER
            fate = "deferred" if is_deferred else "accepted"
            service.record(scan, "spamd", fate, client.peer, verb=request.verb)
            reply = [codec.DEFERRAL] if is_deferred else _reply(request, scan, upload)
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
            wanted = min(_READ_BYTES, length - size) if length else _READ_BYTES
            async with asyncio.timeout(deadline.remaining):
                chunk = await reader.read(wanted)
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


def _reply(request: Request, scan: Scan, upload: _Upload) -> Iterable[bytes]:
    decision = scan.decision
    # Clients file and reject by the score too, so a trial shows them none.
    score = 0.0 if scan.is_trial else decision.shown_score
    status = [f"Spam: {decision.action is Action.JUNK} ; {score:.1f} / {decision.threshold:.1f}"]
    if request.verb == "CHECK":
        return [response_head(request, status)]
    body = _body_maker(request.verb, scan, upload)
    # Made twice, first for its length, since keeping it would be a second copy of the message.
    return chain([response_head(request, status, sum(map(len, body())))], body())


def _body_maker(verb: str, scan: Scan, upload: _Upload) -> Callable[[], Iterable[bytes]]:
    decision = scan.decision
    if verb in ("PROCESS", "HEADERS"):
        return lambda: _marked_message(scan, upload, is_header_only=verb == "HEADERS")
    if verb == "SYMBOLS":
        symbols = "shadow" if scan.is_trial else f"{decision.verdict},{decision.reason}"
        text = symbols.upper().replace("-", "_")
    elif verb == "REPORT" or decision.action is Action.JUNK:
        # The report holds our headers, so a client that adds it to the message also adds the stamp.
        text = "".join(f"{name}: {value}\n" for name, value in scan.headers)
    else:
        text = ""
    return lambda: [text.encode()]


def _marked_message(scan: Scan, upload: _Upload, is_header_only: bool) -> Iterator[bytes]:
    message = scan.message
    if is_header_only:
        scan.message = Message(message.data[: message.header.end + 2])
    yield upload.envelope_line
    for block in scan.marked_message():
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


def tell(config: Config, request: Request, message: Message) -> bytes:
    """Teaches a message, or takes a report back, in a user's name. Returns the reply.

    Waits for the ledger, so it must run in a thread.
    """
    if not config.spamd.allow_tell:
        raise Refusal("not-permitted", "TELL needs spamd.allow_tell")
    headers = request.headers
    sets, removes = ("local" in headers.get(name, "").lower() for name in ("set", "remove"))
    label = headers.get("message-class", "").lower()
    # An empty name would speak for the whole site, and could erase the postmaster's reports.
    user = fold_user(headers.get("user", "")) or _NO_USER
    if sets == removes or (sets and label not in CLASSES):
        raise Refusal("malformed", "TELL needs Set: local with a Message-class, or Remove: local")
    try:
        with Ledger.open(config) as ledger:
            mail = ReturnedMail(message.data, ledger.stamp_key())
            if removes:
                changed = ledger.forget_messages([mail.identity], user) > 0
            else:
                changed = not submit(ledger, [mail.report(label, "spamd", user)])[label, "known"]
    except (Problem, OSError) as problem:
        raise Refusal("internal-error", str(problem)) from None
    return response_head(request, [f"Did{'Set' if sets else 'Remove'}: local"] if changed else [])
