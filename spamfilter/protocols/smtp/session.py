"""The commands of one SMTP or LMTP client. The envelope goes to the next hop as it comes.

Only aiosmtpd's command loop is used. Its own commands reparse addresses, and refuse DSN and long
lines.
"""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from contextlib import closing, suppress
from typing import TypeVar

from spamfilter import metrics
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.message import Message
from spamfilter.policy.case import Action
from spamfilter.protocols.admission import TURNED_AWAY, Refusal, has_room_for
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
from spamfilter.protocols.smtp.hop import LOOP, Extensions, Hop, HopFailure
from spamfilter.protocols.smtp.setup import ProxySetup
from spamfilter.scan.health import note_refusal
from spamfilter.scan.scan import Scan

T = TypeVar("T")

MOST_PASSES = 5  # through this filter, each within a minute of the last
MOST_HOPS = 100  # Received headers; RFC 5321 section 6.3
_PROBE_SECONDS = 5
# Offered only if the next hop offers them, since we can neither convert mail nor send a DSN. Each
# maps to the parameter of MAIL that uses it.
_MIRRORED = {"8BITMIME": "BODY", "SMTPUTF8": "SMTPUTF8", "DSN": "RET"}
_XFORWARD = ("NAME", "ADDR", "PORT", "PROTO", "HELO", "IDENT", "SOURCE")
_FATES = {2: "accepted", 4: "deferred", 5: "refused"}
_OK = "250 2.0.0 Ok"
_CHANGED_ITS_MIND = Reply.of("451 4.4.0 The next hop took back an address, try again later")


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
        self._recipients: list[EnvelopePath] = []
        self._failure: Reply | None = None  # of the next hop, in this transaction
        self._has_refusal = False  # of a recipient; a message counts once, however many it has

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
                self._sender, self._has_refusal = sender, False
            else:
                note_refusal(_in_one_line(reply))
                self.end_transaction()
            await self.push_in_group(str(reply))

    async def smtp_RCPT(self, arg: str | None) -> None:
        recipient = parse_recipient(arg or "")
        if not self._sender:
            await self.push("503 5.5.1 Say MAIL first")
        elif not recipient:
            await self.push("501 5.1.3 Syntax: RCPT TO:<address>")
        elif not has_room_for(
            recipient.address, [r.address for r in self._recipients], self.service.config
        ):
            await self.push(self.refuse(Refusal("too-many-recipients")))
        else:
            reply = self._failure or await self._of_hop(self._hop.rcpt(recipient))
            if reply.is_ok:
                self._recipients.append(recipient)
            elif not self._has_refusal:
                self._has_refusal = True
                note_refusal(_in_one_line(reply), recipient.address)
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
        reply = await self._hop.mail(sender, self._forwarded, self.pipelined_recipients())
        self._proxy.hop_extensions = self._hop.extensions
        lost = [name for name in self._promised if name not in self._hop.extensions]
        if any(sender.value(_MIRRORED[name]) is not None for name in lost):
            # The client relied on our offer. Defer, so that it converts the mail and does not
            # bounce.
            return Reply.of(f"451 4.6.0 The next hop no longer offers {lost[0]}, try again later")
        return reply

    def _envelope(self) -> Envelope:
        assert self._sender
        client, helo, queue_id = (
            xforward_value(self._forwarded.get(name, "")) for name in ("ADDR", "HELO", "IDENT")
        )
        client = client.lower().removeprefix("ipv6:")
        addresses = tuple(recipient.address for recipient in self._recipients)
        return Envelope(client, helo, "", self._sender.address, addresses, queue_id)

    async def _pass_on(self, message: Message) -> Sequence[Reply]:
        """One reply for all recipients, or one for each.

        The copies go to the next hop one after the other, and the client keeps its own until all
        are answered. An SMTP client gets success only if every copy was taken. So a failure
        half-way loses nothing, but the retry gives the earlier copies' recipients a second one.
        """
        if message.data.count(b"\nReceived:", 0, message.header.end) > MOST_HOPS:
            raise Refusal("mail-loop", f"more than {MOST_HOPS} Received headers")
        is_lmtp = self._greeting == "LHLO"
        abilities = self._proxy.abilities._replace(can_defer_some=is_lmtp)
        copies = await self.in_our_turn(self.service.scan(self._envelope(), message, abilities))
        if copies[0].passes > MOST_PASSES:
            self.refuse(Refusal("mail-loop", "the next hop sends mail back to the filter"))
            return [LOOP]
        replies: dict[int, Reply] = {}
        deferral = None
        for copy in copies:
            replies |= zip(copy.places, await self._pass_on_copy(copy, deferral), strict=True)
            if not is_lmtp and (summary := _for_all([*replies.values()])).code // 100 == 4:
                # The client will retry all recipients, so further copies would be duplicates.
                deferral = summary
        return [replies[place] for place in sorted(replies)]

    async def _pass_on_copy(self, copy: Scan, deferral: Reply | None) -> Sequence[Reply]:
        """One reply for each recipient. It is not sent after an earlier copy's `deferral`."""
        fate, own_reply = TURNED_AWAY.get(copy.decision.action, ("", ""))
        given = Reply.of(own_reply) if own_reply else deferral or self._failure
        outcome = given or await self._relay(copy)
        replies = [outcome] * len(copy.places) if isinstance(outcome, Reply) else outcome
        summary = _for_all(replies)
        fate = fate or _FATES[summary.code // 100]
        # An earlier copy's reply is about other recipients, so this copy's row does not get it.
        lines = [] if outcome is deferral else [_in_one_line(reply) for reply in replies]
        self.service.record(
            copy, "smtp", fate, self.client.peer, lines, reply=_in_one_line(summary)
        )
        return replies

    async def _relay(self, copy: Scan) -> Sequence[Reply] | Reply:
        started = time.perf_counter()
        if copy.decision.action is Action.HOLD:
            self._hop.close()  # the next hop may have no process to spare for a second connection
            with closing(self._proxy.new_hop(is_for_holding=True)) as hop:
                replies = await self._of_hop(self._send_anew(hop, copy))
        elif len(copy.places) < len(self._recipients):
            replies = await self._of_hop(self._send_anew(self._hop, copy))
        else:
            replies = await self._of_hop(self._hop.data(copy))
        metrics.RELAY_SECONDS.observe(time.perf_counter() - started)
        return replies

    async def _send_anew(self, hop: Hop, copy: Scan) -> Sequence[Reply] | Reply:
        """In a transaction of its own. The next hop has accepted these addresses once already."""
        assert self._sender
        recipients = [self._recipients[place] for place in copy.places]
        if not (await hop.mail(self._sender, self._forwarded, recipients)).is_ok:
            return _CHANGED_ITS_MIND
        for recipient in recipients:
            if not (await hop.rcpt(recipient)).is_ok:
                return _CHANGED_ITS_MIND
        return await hop.data(copy)

    async def _of_hop(self, step: Awaitable[T]) -> T | Reply:
        """Awaits the next hop. Its failure becomes the reply to the rest of the transaction."""
        try:
            return await self.in_our_turn(step)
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
