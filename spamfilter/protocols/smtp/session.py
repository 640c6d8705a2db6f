"""The commands of one SMTP or LMTP client. The envelope goes to the next hop as it comes."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from typing import TypeVar

from spamfilter import metrics
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.message import Message
from spamfilter.protocols.admission import REJECTION, Refusal
from spamfilter.protocols.service import Service
from spamfilter.protocols.smtp.codec import (
    EnvelopePath,
    Reply,
    has_control_characters,
    parse_path,
    parse_recipient,
    xforward_value,
)
from spamfilter.protocols.smtp.connection import Connection
from spamfilter.protocols.smtp.hop import LOOP, Extensions, HopFailure
from spamfilter.protocols.smtp.setup import ProxySetup
from spamfilter.scan.result import Result

T = TypeVar("T")

MOST_PASSES = 5  # through this filter, each within a minute of the last
MOST_HOPS = 100  # Received headers; RFC 5321 section 6.3
_PROBE_SECONDS = 5
# Offered only if the next hop offers them: we can neither convert mail nor send a notice. Each
# has the parameter of MAIL that asks for it.
_MIRRORED = {"8BITMIME": "BODY", "SMTPUTF8": "SMTPUTF8", "DSN": "RET"}
_XFORWARD = ("NAME", "ADDR", "PORT", "PROTO", "HELO", "IDENT", "SOURCE")
_ACTIONS = {2: "accepted", 4: "deferred", 5: "refused"}
_OK = "250 2.0.0 Ok"


class Session(Connection):
    verbs = (
        *("HELO", "EHLO", "LHLO", "STARTTLS", "XFORWARD", "MAIL", "RCPT", "DATA"),
        *("RSET", "NOOP", "VRFY", "QUIT"),
    )

    def __init__(self, service: Service, proxy: ProxySetup) -> None:
        super().__init__(service)
        self._proxy = proxy
        self._hop = proxy.new_hop()
        self._greeting = ""  # the verb that the client used
        self._is_secure = False
        self._promised: list[str] = []  # of the next hop's extensions
        self._forwarded: dict[str, str] = {}
        self._sender: EnvelopePath | None = None
        self._recipients: list[str] = []
        self._failure: Reply | None = None  # of the next hop, in this transaction

    def end_transaction(self) -> None:
        super().end_transaction()
        self._forwarded, self._sender, self._recipients, self._failure = {}, None, [], None

    def finish(self) -> None:
        super().finish()
        self._hop.close()

    async def smtp_HELO(self, hostname: str | None) -> None:
        await self._greet("HELO", hostname)

    async def smtp_EHLO(self, hostname: str | None) -> None:
        await self._greet("EHLO", hostname)

    async def smtp_LHLO(self, hostname: str | None) -> None:
        await self._greet("LHLO", hostname)

    async def smtp_STARTTLS(self, arg: str | None) -> None:
        if not self._proxy.server_tls or self._is_secure:
            return await self.push("502 5.5.1 STARTTLS is not available")
        await self.start_tls(self._proxy.server_tls)
        self._is_secure, self._greeting = True, ""
        return self.end_transaction()

    async def smtp_XFORWARD(self, arg: str | None) -> None:
        items = [item.partition("=") for item in (arg or "").split(" ") if item]
        is_known = all(name.upper() in _XFORWARD and sign for name, sign, _ in items)
        if self._sender:
            await self.push("503 5.5.1 A transaction is in progress")
        elif not items or not is_known or has_control_characters(arg or ""):
            await self.push("501 5.5.4 Syntax: XFORWARD attribute=value ...")
        else:
            self._forwarded |= {name.upper(): value for name, _, value in items}
            await self.push_in_group(_OK)

    async def smtp_MAIL(self, arg: str | None) -> None:
        if not self._greeting:
            await self.push("503 5.5.1 Say EHLO first")
        elif self._sender:
            await self.push("503 5.5.1 A transaction is in progress")
        elif not (sender := parse_path(arg or "", "FROM")):
            await self.push("501 5.1.7 Syntax: MAIL FROM:<address>")
        elif _declared_size(sender) > self.service.config.limits.message_bytes:
            await self.push(self.refuse(Refusal("too-big")))
        else:
            self.client.is_busy = True
            reply = await self._of_hop(self._begin(sender))
            if reply.is_ok:
                self._sender = sender
            else:
                self.end_transaction()
            await self.push_in_group(str(reply))

    async def smtp_RCPT(self, arg: str | None) -> None:
        recipient = parse_recipient(arg or "")
        if not self._sender:
            await self.push("503 5.5.1 Say MAIL first")
        elif not recipient:
            await self.push("501 5.1.3 Syntax: RCPT TO:<address>")
        elif len(self._recipients) >= self.service.config.limits.recipients:
            await self.push(self.refuse(Refusal("too-many-recipients")))
        else:
            reply = self._failure or await self._of_hop(self._hop.rcpt(recipient))
            if reply.is_ok:
                self._recipients.append(recipient.address)
            await self.push_in_group(str(reply))

    async def smtp_DATA(self, arg: str | None) -> None:
        if not self._recipients:
            return await self.push(str(self._failure or "503 5.5.1 No valid recipients"))
        await self.push("354 End data with <CR><LF>.<CR><LF>")
        try:
            replies = await self._pass_on(await self.read_message())
        except Refusal as refusal:
            replies = [Reply.of(self.refuse(refusal))]
        if self._greeting != "LHLO":
            replies = [_for_all(replies)]
        elif len(replies) == 1:
            replies = [*replies] * len(self._recipients)
        self.end_transaction()
        await self.push("\r\n".join(map(str, replies)))
        if self.service.connections.is_stopping:
            self.client.hang_up()
        return None

    async def smtp_RSET(self, arg: str | None) -> None:
        self.end_transaction()
        await self.push(_OK)

    async def smtp_NOOP(self, arg: str | None) -> None:
        await self.push(_OK)

    async def smtp_VRFY(self, arg: str | None) -> None:
        await self.push("252 2.5.0 Cannot verify; send the message")

    async def smtp_QUIT(self, arg: str | None) -> None:
        self.close("221 2.0.0 Bye")

    async def _greet(self, verb: str, client_name: str | None) -> None:
        if not client_name:
            return await self.push(f"501 5.5.4 Syntax: {verb} hostname")
        self.end_transaction()
        self._greeting = verb
        *lines, last = [self.hostname, *([] if verb == "HELO" else await self._offers())]
        return await self.push("".join(f"250-{line}\r\n" for line in lines) + f"250 {last}")

    async def _offers(self) -> list[str]:
        known = self._proxy.hop_extensions or await self._probe()
        offers = ["PIPELINING", "ENHANCEDSTATUSCODES", "XFORWARD " + " ".join(_XFORWARD)]
        offers.append(f"SIZE {self.service.config.limits.message_bytes}")
        self._promised = [name for name in _MIRRORED if name in known]
        offers += self._promised
        return offers + ["STARTTLS"] * bool(self._proxy.server_tls and not self._is_secure)

    async def _probe(self) -> Extensions:
        with suppress(HopFailure, TimeoutError):
            async with asyncio.timeout(_PROBE_SECONDS):
                await self._hop.connect()
                self._proxy.hop_extensions = self._hop.extensions
                return self._hop.extensions
        self._hop.close()
        # MAIL will be deferred. Offering less would make the client convert or bounce its mail.
        return dict.fromkeys(_MIRRORED, "")

    async def _begin(self, sender: EnvelopePath) -> Reply:
        reply = await self._hop.mail(sender, self._forwarded, self.pipelined_recipient())
        self._proxy.hop_extensions = self._hop.extensions
        lost = [name for name in self._promised if name not in self._hop.extensions]
        if any(sender.value(_MIRRORED[name]) is not None for name in lost):
            # Knowing that, the client would have converted the mail. It must not bounce instead.
            return Reply.of(f"451 4.6.0 The next hop no longer offers {lost[0]}, try again later")
        return reply

    def _envelope(self) -> Envelope:
        assert self._sender
        client, helo, queue_id = (
            xforward_value(self._forwarded.get(name, "")) for name in ("ADDR", "HELO", "IDENT")
        )
        client = client.lower().removeprefix("ipv6:")
        return Envelope(client, helo, "", self._sender.address, tuple(self._recipients), queue_id)

    async def _pass_on(self, message: Message) -> Sequence[Reply]:
        """One reply for all recipients, or one for each."""
        if message.data.count(b"\nReceived:", 0, message.header.end) > MOST_HOPS:
            raise Refusal("mail-loop", f"more than {MOST_HOPS} Received headers")
        with self.waiting_for_us():
            result = await self.service.scan(self._envelope(), message)
        if result.passes > MOST_PASSES:
            self.refuse(Refusal("mail-loop", "the next hop sends mail back to the filter"))
            return [LOOP]
        if result.decision.reject:
            replies: Sequence[Reply] = [Reply.of(REJECTION)]
        else:
            replies = [self._failure] if self._failure else await self._relay(result)
        summary = _for_all(replies)
        action = "rejected" if result.decision.reject else _ACTIONS[summary.code // 100]
        said = [_in_one_line(reply) for reply in replies]
        self.service.record(
            result, "smtp", action, self.client.peer, said, reply=_in_one_line(summary)
        )
        return replies

    async def _relay(self, result: Result) -> Sequence[Reply]:
        started = time.perf_counter()
        replies = await self._of_hop(self._hop.data(result))
        metrics.RELAY_SECONDS.observe(time.perf_counter() - started)
        return [replies] if isinstance(replies, Reply) else replies

    async def _of_hop(self, step: Awaitable[T]) -> T | Reply:
        """Awaits the next hop. Its failure becomes the reply to the rest of the transaction."""
        try:
            with self.waiting_for_us():
                return await step
        except HopFailure as failure:
            self._failure = failure.report()
            return self._failure


def _declared_size(sender: EnvelopePath) -> int:
    size = sender.value("SIZE") or ""
    return int(size) if size.isascii() and size.isdigit() else 0


def _in_one_line(reply: Reply) -> str:
    return f"{reply.code} {reply.lines[-1]}"


def _for_all(replies: Sequence[Reply]) -> Reply:
    """SMTP has one reply for all recipients. It is success only if every one was delivered."""
    return min(replies, key=lambda reply: (reply.is_ok, reply.code))
