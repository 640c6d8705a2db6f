"""Takes a message through the stages before the decision, with a process's model and rules.

A scan never waits for a disk or a database: it reads the mapped model file. It waits only for the
helper that opens documents, and for the servers that checks ask. Other scans go on meanwhile.
"""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from spamfilter.checks import CHECKS, gathered_earlier
from spamfilter.checks.base import Ask, Servers, Test
from spamfilter.config import Config
from spamfilter.config.rules import Rule
from spamfilter.errors import Problem
from spamfilter.learning.model import Model, ModelSpec
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.model_file import ModelFile
from spamfilter.ledger.rules import copied_revision, copied_rules
from spamfilter.logs import RetriedFault
from spamfilter.mail import stamp
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.extract import Extract, MessageReader, extract, kept_fields
from spamfilter.mail.message import Message
from spamfilter.mail.recent import RecentBodies, body_key
from spamfilter.policy.case import Action
from spamfilter.policy.copies import Abilities
from spamfilter.policy.direction import is_own_mail
from spamfilter.policy.list_files import ListFiles
from spamfilter.policy.rules import RuleSet
from spamfilter.scan.scan import Scan
from spamfilter.scan.stages import attempt, check, make_copies, note_reading, score

_OF_A_FILE = Abilities().without(Action.DEFER)  # a saved message cannot be deferred


class Scanner:
    """Make one for a process and keep it: its checks hold caches and connections."""

    def __init__(self, config: Config, model_file: ModelFile | None = None) -> None:
        self.config = config
        self.rules: RuleSet
        self._file = model_file
        self._stand_in = Model(ModelSpec.of(config))  # its pages of zeros take no memory
        self._rules_revision: str | None = None
        self._added: list[Rule] = []
        self._lists = ListFiles(config, keeps_copies=model_file is None)  # only in the daemon
        self._rules_fault = RetriedFault("rules cannot be read")
        self._load_rules()
        self._recent = RecentBodies()
        servers = Servers(config)
        prepared = [(each, each.prepare(servers)) for each in CHECKS if each.prepare]
        self._asks = [ask for _, ask in prepared if ask]
        self._asks_again = [ask for each, ask in prepared if ask and each.asks_again]

    @property
    def asks_servers(self) -> bool:
        """If not, `scan_saved` never waits, and needs no event loop."""
        return bool(self._asks)

    def refresh(self) -> None:
        """Follows the rules and the model on the disk. Call it every so often, in a thread."""
        self._load_rules()
        self._load_model()
        self._recent.expire()
        if not self._file and not self._stand_in.key:
            # With no model, get the stamp key from the ledger: releasing held mail needs a stamp.
            try:
                with Ledger.open(self.config) as ledger:
                    self._stand_in = Model(self._stand_in.spec, key=ledger.stamp_key())
            except (Problem, OSError):
                return  # the learning process reports that

    def _load_rules(self) -> None:
        state_dir = Path(self.config.state_dir)
        try:
            revision = copied_revision(state_dir)
            if is_revised := revision != self._rules_revision:
                self._added = copied_rules(state_dir)
                self._lists.follow((*self._added, *self.config.rules))
            if self._lists.refresh() or is_revised:
                self.rules = RuleSet(self.config, self._added, self._lists)
            self._rules_revision = revision
            self._rules_fault.clear()
        except Exception as error:  # the rules that we have stay
            self._rules_fault.note(error)
            if self._rules_revision is None:
                self.rules = RuleSet(self.config)

    def _load_model(self) -> None:
        try:
            if not self._file or self._file.is_replaced:
                self._file = ModelFile.open(Path(self.config.state_dir))
        except (Problem, OSError):
            self._file = None

    async def scan(self, envelope: Envelope, message: Message, is_own: bool = False) -> Scan:
        """Runs the stages up to each recipient's case. Never raises. `is_own` forces own mail."""
        import asyncio  # slow to load, and `check` may do without

        if not self._file or self._file.is_replaced:
            await asyncio.to_thread(self._load_model)
        started, file = time.perf_counter(), self._file
        scan = self._new_scan(envelope, message)
        scan.has_model = bool(file)
        note_reading(scan, file.model if file else self._stand_in, await self._read(scan))
        if is_own:
            scan.is_own, scan.is_crossing = True, False
        gathering = time.perf_counter()
        await self.gather(scan)
        waited = time.perf_counter() - gathering
        score(scan)
        check(scan)
        scan.seconds = time.perf_counter() - started - waited
        return scan

    async def scan_saved(self, envelope: Envelope, messages: Sequence[Message]) -> list[Scan]:
        """Mail from files, with its decision. For a scanner that was given its model.

        Stamped mail is read as it was when scanned, and with what the servers said then.
        """
        assert self._file
        unstamped = [stamp.unstamp(message, self._file.stamp_key) for message in messages]
        scans = [self._new_scan(envelope, message) for _, message in unstamped]
        # Running one stage over all messages keeps its code in the CPU cache, and saves a fifth.
        for scan in scans:
            note_reading(scan, self._file.model, extract(scan.message))
        for scan, (earlier, _) in zip(scans, unstamped, strict=True):
            if earlier:
                scan.authentication = earlier.authentication
                tests = list(gathered_earlier(earlier.tests))
                for ask in self._asks_again:  # a stamp does not have the name of a virus
                    tests += await _asked(ask, scan)
                scan.gathered = tuple({test.name: test for test in tests}.values())
            else:
                await self.gather(scan)
        for stage in (score, check):
            for scan in scans:
                stage(scan)
        return [make_copies(scan, _OF_A_FILE)[0] for scan in scans]

    async def gather(self, scan: Scan) -> None:
        """Runs the checks that wait, side by side. One that fails does not stop the others."""
        if self._asks:
            import asyncio

            answers = [asyncio.create_task(_asked(ask, scan)) for ask in self._asks[1:]]
            first = await _asked(self._asks[0], scan)  # a task costs more than most lookups
            scan.gathered = (*first, *[test for answer in answers for test in await answer])

    def _new_scan(self, envelope: Envelope, message: Message) -> Scan:
        scan = Scan(self.config, envelope, message, rules=self.rules)
        site = self.config.site
        scan.envelope = attempt(scan, lambda: envelope.completed_from(message, site), envelope)
        scan.is_own = is_own_mail(scan.envelope, self.config)
        return scan

    async def _read(self, scan: Scan) -> Extract:
        """Documents are read here and not in `gather`, since the DNS lists need their links."""
        try:
            key = body_key(scan.message)
            if known := self._recent.extract(key, scan.message):
                return known
            reader = MessageReader(scan.message)
            if reader.attachments and reader.attachments.has_documents:
                from spamfilter.mail.attachments.waiting import read_in_turn  # loads asyncio

                scan.was_busy = not await read_in_turn(reader.attachments, scan.envelope.client)
            read = reader.extract()
            if not scan.was_busy:
                self._recent.keep(key, read, reader.charset)
            return read
        except Exception as error:
            scan.note_fault(error)
            return Extract(attempt(scan, lambda: kept_fields(scan.message.header.fields, ""), []))


async def _asked(ask: Ask, scan: Scan) -> Iterable[Test]:
    try:
        return list(await ask(scan))
    except Exception as error:
        scan.note_fault(error)
        return ()
