"""What a worker does with a message, whichever protocol brought it."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from spamfilter.classifier.features import packed
from spamfilter.classifier.reports import Report
from spamfilter.config import Config
from spamfilter.errors import Problem
from spamfilter.feedback.report_addresses import reported_label, take_report
from spamfilter.history.row import hold_id
from spamfilter.logs import log, where
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.message import Message
from spamfilter.mail.stamp import is_notice
from spamfilter.policy.case import Action, Case
from spamfilter.policy.copies import Abilities
from spamfilter.protocols.admission import Connections, Refusal
from spamfilter.scan import stages
from spamfilter.scan.accounts import Accounts
from spamfilter.scan.health import note_message
from spamfilter.scan.outbox import Kind, Outbox
from spamfilter.scan.recording import draft_row, record
from spamfilter.scan.scan import Scan
from spamfilter.scan.scanner import Scanner
from spamfilter.scan.shortlist import Shortlist
from spamfilter.scan.signer import Signer
from spamfilter.scan.witnesses import learns_from_scans, lesson


class Service:
    """What a worker's listeners share: the config, the scanner and the open connections."""

    def __init__(
        self, config: Config, outbox: Outbox, heartbeat: Callable[[], None] = lambda: None
    ) -> None:
        self.config = config
        self.scanner = Scanner(config)
        self.connections = Connections(config)
        self._heartbeat, self._outbox = heartbeat, outbox
        self._accounts = Accounts(config, outbox)
        self._signer = Signer(config)
        self._shortlist = Shortlist()

    async def scan(self, envelope: Envelope, message: Message, abilities: Abilities) -> list[Scan]:
        """Returns each copy of the message, decided and stamped. May raise a `Refusal`."""
        # No timer fires while many scans run back to back, so send the heartbeat here. Otherwise a
        # busy worker would be killed as stuck.
        self._heartbeat()
        scan = await self.scanner.scan(envelope, message, await self._is_report(envelope, message))
        if is_notice(message, scan.model.key):  # the spam that it quotes must not count
            scan.is_own, scan.found = True, [() for _ in scan.cases]
            scan.cases = [Case(is_own=True) for _ in scan.cases]
        elif scan.envelope.account:
            with _only_logged("counting a login failed"):
                await self._accounts.admit(scan, abilities)
        if abilities.sees_outgoing:
            with _only_logged("signing failed"):
                scan.signatures = await self._signer.signatures(scan)
        copies = stages.make_copies(scan, abilities)
        for copy in copies:
            with _only_logged("stamping failed"):
                stages.act(copy, scan.model.key)
        if scan.model.key and learns_from_scans(self.config):
            with _only_logged("lesson failed"):
                if taught := lesson(copies, scan.model.key):
                    self._outbox.add(
                        Kind.LABEL if isinstance(taught, Report) else Kind.SENT, taught
                    )
        return copies

    async def _is_report(self, envelope: Envelope, message: Message) -> bool:
        """Stores a user's forwarded report. Returns whether to treat the message as own mail.

        As own mail, a report is not stopped by the spam that it carries.
        """
        if not (label := reported_label(self.config, envelope)):
            return False
        try:
            is_taken = await asyncio.to_thread(take_report, self.config, envelope, message, label)
        except (Problem, OSError) as problem:
            raise Refusal("ledger-unavailable", str(problem)) from None
        return is_taken and len(envelope.recipients) == 1

    async def refresh(self) -> None:
        """To be called every so often."""
        await asyncio.to_thread(self._signer.refresh)
        await asyncio.to_thread(self.scanner.refresh)
        with _only_logged("counting a login failed"):
            await self._accounts.catch_up()

    def record(
        self,
        scan: Scan,
        protocol: str,
        fate: str,
        peer: str,
        replies: Sequence[str] = (),
        **details: object,
    ) -> None:
        """Leaves a copy's log line, counts and row. `replies` are those of the next hop."""
        if fate == "accepted" and scan.decision.action is Action.HOLD:
            fate, details["hold_id"] = "held", hold_id(scan.envelope.queue_id, replies)
        record(scan, protocol, fate, peer, **details)
        if fate == "deferred":
            self._accounts.take_back(scan)
        if names := {rule.name for decision in scan.decisions for rule in decision.rules}:
            self._outbox.add(Kind.HITS, list(names))
        with _only_logged("noting the flow failed"):
            note_message(scan.decision, fate, scan.envelope.recipients, replies)
        if self.config.history.days:
            with _only_logged("history failed"):
                self._outbox.add(Kind.ROW, draft := draft_row(scan, fate, replies))
                if fate != "deferred" and self._shortlist.takes(scan):
                    features = packed(scan.example.features)
                    self._outbox.add(Kind.FEATURES, (scan.identity, draft.row.time, features))

    async def stop(self, is_reload: Callable[[], bool]) -> None:
        """Waits for the messages under way, and hands over what they leave to be stored."""
        await self.connections.close(is_reload)
        self._outbox.flush()
        self._accounts.close()


@contextmanager
def _only_logged(event: str) -> Iterator[None]:
    """For work beside the mail, whose faults must not reach a client."""
    try:
        yield
    except Exception as error:
        log.error(event, fault=where(error))
