"""One conversation with a mail server: gathers each message, and answers with the changes."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field

from spamfilter.mail.envelope import Envelope
from spamfilter.mail.marking import removed_headers
from spamfilter.mail.message import Message
from spamfilter.policy.case import Action
from spamfilter.policy.copies import Abilities
from spamfilter.protocols.admission import (
    SMTP_REPLIES,
    TURNED_AWAY,
    ClientConnection,
    Refusal,
    has_room_for,
    serve_stream,
)
from spamfilter.protocols.milter import codec
from spamfilter.protocols.milter.codec import Packet
from spamfilter.protocols.milter.received import Landmark, received_field
from spamfilter.protocols.service import Service
from spamfilter.scan.scan import Scan

# Postfix takes quadratic time to delete fields, and crashes at about 11,000. Mail that has passed
# other filters brings a handful of ours.
MOST_FORGED_FIELDS = 50
ANY_LOCAL_USER = "sendmail"  # Postfix does not tell a milter who called that command
_READ_BYTES = 1 << 17
# Until a message's first field, the server is silent for as long as its own client takes.
_IDLE_SECONDS = 7200
_TEXT_BYTES = 1000  # kept of an address, a name or a macro
_NO_CLIENT = (b"", b"127.0.0.1", b"::1")  # with port 0, as Postfix gives it for local `sendmail`


@dataclass
class _Transaction:
    mail_from: str = ""
    login: str = ""
    queue_id: str = ""
    last_macros: bytes = b""
    recipients: list[str] = field(default_factory=list)
    forged: Counter[bytes] = field(default_factory=Counter)
    subject: bytes | None = None
    received_size: int = 0  # of the Received field that we put first; 0 before the header begins
    landmark: Landmark | None = None
    has_body: bool = False
    refusal: Refusal | None = None


class Session:
    """Packets in, packets out."""

    def __init__(self, service: Service, client: ClientConnection) -> None:
        self._service = service
        self._client = client
        self._removed = {n.lower().encode() for n in removed_headers(service.config.policy.shadow)}
        self._options: int | None = None
        self._abilities = Abilities()
        self._is_sendmail = False
        self._server_name = self._remote_address = self._helo = ""
        self._remote_name = b""
        self._mail = _Transaction()
        self.is_over = False

    async def handle(self, packet: Packet) -> list[Packet]:
        command, mail = packet.command, self._mail
        if command == codec.NEGOTIATE:
            allowed, self._options, answer = codec.negotiate(packet)
            if not allowed & codec.QUARANTINE:
                self._abilities = self._abilities.without(Action.HOLD)
            return [answer]
        if self._options is None:
            raise Refusal("malformed", "a command before the negotiation")
        match command:
            case codec.MACROS:
                self._note_macros(packet)
            case codec.CONNECT:
                self._remote_name, port, address = codec.client_of(packet)
                self._is_sendmail = not port and address in _NO_CLIENT
                self._remote_address, self._helo = _text(address).removeprefix("IPv6:"), ""
            case codec.HELO:
                self._helo = _text(packet.strings(1)[0])
            case codec.MAIL:
                mail.mail_from = _address(packet)
                self._client.is_busy = True
            case codec.RCPT:
                if not has_room_for(
                    recipient := _address(packet), mail.recipients, self._service.config
                ):
                    return self._refuse(Refusal("too-many-recipients"))
                if self._needs_own_copy(recipient):
                    return self._refuse(Refusal("other-rules"))
                mail.recipients.append(recipient)
            case codec.HEADER:
                self._note_field(*packet.strings(2)[:2])
            case codec.BODY:
                self._note_body(packet.data)
            case codec.END_OF_MESSAGE:
                self._note_body(packet.data)
                answers = self._refuse(mail.refusal) if mail.refusal else await self._scan()
                self._end_message()
                return answers
            case codec.ABORT | codec.QUIT_AND_REUSE | codec.QUIT:
                self._end_message()
                self.is_over = command == codec.QUIT
            case _ if command not in codec.NO_REPLY:
                raise Refusal("malformed", f"unknown command {command!r}")
        needs_reply = command in codec.NO_REPLY and not self._options & codec.NO_REPLY[command]
        return [codec.CONTINUE] if needs_reply else []

    @property
    def _space(self) -> bytes:
        """The space after a field's colon. Without LEADING_SPACE, the server handles that."""
        return b" " if (self._options or 0) & codec.LEADING_SPACE else b""

    def _needs_own_copy(self, recipient: str) -> bool:
        """Whether to defer this recipient at RCPT, since its rules differ from the first one's.

        Never for a login or `sendmail`: a mail server retries a deferred recipient, but a user's
        program gives up.
        """
        mail, service = self._mail, self._service
        if not mail.recipients or mail.login or self._is_sendmail or service.config.policy.shadow:
            return False
        first, organisation_of = mail.recipients[0], service.config.hosted.of
        is_colleague = organisation_of(first) is organisation_of(recipient)
        return not (is_colleague and service.scanner.rules.treat_alike(first, recipient))

    def _note_macros(self, packet: Packet) -> None:
        if packet.data == self._mail.last_macros:  # Postfix repeats them for each header field
            return
        self._mail.last_macros = packet.data
        strings = packet.data[1:].split(b"\0")
        macros = dict(zip(strings[::2], map(_text, strings[1::2]), strict=False))
        if packet.data.startswith(codec.MAIL):
            self._mail.login = macros.get(b"{auth_authen}", "")
        self._mail.queue_id = macros.get(b"i") or self._mail.queue_id
        self._server_name = macros.get(b"j") or self._server_name

    def _note_field(self, name: bytes, value: bytes) -> None:
        mail, key = self._mail, name.strip().lower()
        self._gather(b"%b:%b%b\r\n" % (name, b"" if self._space else b" ", value))
        if mail.refusal:
            return
        if key in self._removed:
            mail.forged[key] += 1
            if mail.forged.total() > MOST_FORGED_FIELDS:
                mail.refusal = Refusal("forged-headers")
                self._client.buffer.release()
        elif key == b"subject" and mail.subject is None:
            mail.subject = value
        if not mail.landmark:
            mail.landmark = Landmark(self._service.config.model.trusted_servers, self._server_name)
        mail.landmark.note(key, value, self._client.buffer.held)

    def _note_body(self, data: bytes) -> None:
        mail = self._mail
        if not mail.has_body:
            mail.has_body = True
            self._gather(b"\r\n")
            if mail.landmark and (end := mail.landmark.end) and not mail.refusal:
                self._client.buffer.rotate_start(mail.received_size, end - mail.received_size)
        self._gather(data)

    def _gather(self, data: bytes) -> None:
        """Buffers message data. A refusal is kept until end-of-message, which gets a reply."""
        mail = self._mail
        if not mail.received_size:
            received = received_field(self._remote_name, self._remote_address, self._helo)
            mail.received_size, data = len(received), received + data
        try:
            if not mail.refusal:
                self._client.buffer.write(data)
        except Refusal as refusal:
            mail.refusal = refusal

    def _end_message(self) -> None:
        self._mail = _Transaction()
        self._client.end_message()

    def _refuse(self, refusal: Refusal) -> list[Packet]:
        refusal.record("milter", self._client.peer)
        return [codec.smtp_reply(SMTP_REPLIES[refusal.reason])]

    async def _scan(self) -> list[Packet]:
        mail, service = self._mail, self._service
        envelope = Envelope(
            self._remote_address,
            self._helo,
            mail.login,
            mail.mail_from,
            tuple(mail.recipients),
            mail.queue_id,
            local_user=ANY_LOCAL_USER * self._is_sendmail,
        )
        message = Message(self._client.buffer.content())
        try:
            (scan,) = await service.scan(envelope, message, self._abilities)
        except Refusal as refusal:
            return self._refuse(refusal)
        fate, reply = TURNED_AWAY.get(scan.decision.action, ("accepted", ""))
        service.record(scan, "milter", fate, self._client.peer)
        if reply:
            return [codec.smtp_reply(reply)]
        return [*self._changes(scan), codec.CONTINUE]

    def _changes(self, scan: Scan) -> list[Packet]:
        mail, space = self._mail, self._space
        # From the last, since a deletion renumbers those after it.
        changes = [
            codec.change_header(name, occurrence, b"")
            for name, count in mail.forged.items()
            for occurrence in range(count, 0, -1)
        ]
        headers, tag = scan.headers, scan.subject_tag
        if tag and mail.subject is None:
            headers.insert(0, ("Subject", tag))
        elif tag and mail.subject is not None:
            tagged = b"%b %b" % (tag.encode(), mail.subject.removeprefix(space))
            changes.append(codec.change_header(b"Subject", 1, space + tagged))
        for name, value in reversed(headers):
            lines = value.replace("\r\n", "\n").encode()
            changes.append(codec.insert_header(name.encode(), space + lines))
        if scan.decision.action is Action.HOLD:
            changes.append(codec.quarantine("held by spamfilter"))
        return changes


def _text(data: bytes) -> str:
    return data[:_TEXT_BYTES].decode(errors="replace")


def _address(packet: Packet) -> str:
    return _text(packet.strings(1)[0]).strip("<>")


async def serve(
    service: Service, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    async def converse(client: ClientConnection) -> None:
        session, decoder = Session(service, client), codec.Decoder()
        client.lasts_a_session = True
        while not session.is_over:
            is_idle = decoder.is_between_packets and not client.buffer.held
            async with asyncio.timeout(_IDLE_SECONDS if is_idle else client.deadline.remaining):
                await writer.drain()
                data = await reader.read(_READ_BYTES)
            if not data:
                if not decoder.is_between_packets:
                    raise Refusal("malformed", "a packet was cut short")
                return
            if is_idle:
                client.deadline.restart()
            client.deadline.extend(len(data))
            for packet in decoder.feed(data):
                if answers := await session.handle(packet):
                    writer.write(b"".join(map(bytes, answers)))

    failure = bytes(codec.TEMPORARY_FAILURE)
    await serve_stream(service.connections, "milter", reader, writer, converse, lambda _: failure)
