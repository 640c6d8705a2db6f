"""What a worker does with a message, whichever protocol brought it."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from spamfilter.config import Config
from spamfilter.errors import Problem
from spamfilter.feedback.background_writer import BackgroundWriter
from spamfilter.feedback.report_addresses import reported_label, take_report
from spamfilter.history.queue import HistoryQueue
from spamfilter.history.row import hold_id
from spamfilter.logs import log, where
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.message import Message
from spamfilter.policy.decision import Action, Actions, for_exempt_login, unscanned
from spamfilter.protocols.admission import Connections, Refusal
from spamfilter.scan.enforcement import Enforcement
from spamfilter.scan.flow import note_message
from spamfilter.scan.lessons import learns_from_scans, lesson
from spamfilter.scan.recording import draft_row, record, record_login
from spamfilter.scan.stages import Scan, Scanner


class Service:
    """What a worker's listeners share: the config, the scanner and the open connections."""

    def __init__(
        self,
        config: Config,
        heartbeat: Callable[[], None] = lambda: None,
        history: HistoryQueue | None = None,
    ) -> None:
        self.config = config
        self.scanner = Scanner(config)
        self.connections = Connections(config)
        self._heartbeat = heartbeat
        self._writer = BackgroundWriter(config)
        self._history = history
        self.enforcement = Enforcement(config)

    async def scan(
        self, envelope: Envelope, message: Message, actions: Actions, is_exempt: bool = False
    ) -> Scan:
        """May raise a `Refusal`.

        `is_exempt` passes the mail of a user who logged in, unless a rule or clamd objects.
        """
        # Many scans may be ready at once, and no timer runs between them. A worker that is
        # working through them is not stuck.
        self._heartbeat()
        if label := reported_label(self.config, envelope):
            try:
                is_report = await asyncio.to_thread(
                    take_report, self.config, envelope, message, label
                )
            except (Problem, OSError) as problem:
                raise Refusal("ledger-unavailable", str(problem)) from None
            # The spam inside a report must not get the report rejected.
            if is_report and len(envelope.recipients) == 1:
                return self.scanner.skip(envelope, message, "authenticated")
        # Exempt mail is still scored, to tell when its login has been stolen.
        scan = await self.scanner.scan(envelope, message, actions)
        with _only_logged("counting a login failed"):
            self.enforcement.limit_login(scan, actions)
        if scan.is_scanned and learns_from_scans(self.config):
            with _only_logged("lesson failed"):
                if taught := lesson(scan, scan.model.key):
                    self._writer.add(taught)
        record_login(scan)
        return self._exempted(scan) if is_exempt else scan

    def _exempted(self, scan: Scan) -> Scan:
        if objection := for_exempt_login(scan.decision):
            scan.decision = objection
            return scan
        passed = Scan(self.config, scan.envelope, scan.message, scored=scan)
        passed.decision = unscanned(self.config, "authenticated")
        return passed

    async def follow_rules(self) -> None:
        """To be called every so often."""
        await asyncio.to_thread(self.scanner.load_rules)
        with _only_logged("counting a login failed"):
            self.enforcement.logins.catch_up()

    def record(
        self,
        scan: Scan,
        protocol: str,
        fate: str,
        peer: str,
        replies: Sequence[str] = (),
        **details: object,
    ) -> None:
        """Leaves the message's log line, counts and row. `replies` are those of the next hop."""
        if fate == "accepted" and scan.decision.action is Action.HOLD:
            fate, details["hold_id"] = "held", hold_id(scan.envelope.queue_id, replies)
        record(scan, protocol, fate, peer, **details)
        with _only_logged("counting a login failed"):
            self.enforcement.note_fate(scan.scored or scan, fate)
        with _only_logged("noting the flow failed"):
            note_message(scan.decision, fate, scan.envelope.recipients, replies)
        if self._history and self.config.history.days:
            with _only_logged("history failed"):
                self._history.add(draft_row(scan), fate, replies)

    async def stop(self) -> None:
        """Waits for the messages under way, and for what they leave to be stored."""
        await self.connections.close()
        if self._history:
            self._history.flush()
        await self.enforcement.store()
        await asyncio.to_thread(self._writer.flush)


@contextmanager
def _only_logged(event: str) -> Iterator[None]:
    """For work beside the mail, whose faults must not reach a client."""
    try:
        yield
    except Exception as error:
        log.error(event, fault=where(error))
