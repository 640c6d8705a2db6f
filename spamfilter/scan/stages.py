"""The one scan that every protocol and command runs.

    read -> gather -> score -> check -> decide -> act      and, once its fate is known, record

Each stage fills in its fields of the one `Scan`. A scan reads the mapped model file and nothing
else, so it never waits for a disk or a database. It waits only for the helper that opens
documents, and for the servers that checks ask. Other scans go on meanwhile.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from spamfilter.checks import CHECKS, gathered_earlier
from spamfilter.checks.antivirus import is_virus
from spamfilter.checks.base import Ask, Evidence, Recipient, Servers, Test
from spamfilter.checks.content import GTUBE
from spamfilter.checks.senders import ALLOW_LIST, DENY_LIST
from spamfilter.classifier.features import Example, prepare
from spamfilter.classifier.reports import EVERYONE, HAM, SPAM, UNSURE
from spamfilter.config import Config
from spamfilter.errors import StateProblem
from spamfilter.ledger.model import Model
from spamfilter.ledger.model_file import ModelFile
from spamfilter.ledger.rules import copied_revision, copied_rules
from spamfilter.ledger.submissions import Submission
from spamfilter.logs import RetriedFault, log, where
from spamfilter.mail import stamp
from spamfilter.mail.authors import read_authors
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.extract import Extract, MessageReader, extract
from spamfilter.mail.message import Message
from spamfilter.policy import decision as policy
from spamfilter.policy.decision import ALL_ACTIONS, ALL_BUT_DEFER, UNSCANNED, Actions, Decision
from spamfilter.policy.rules import RuleSet, Ruling
from spamfilter.reputation.aliases import id_of

_LOOP_SECONDS = 60  # less than any server waits before a retry, so a deferral ends the count
_MOST_PASSES = 99  # the stamp has two digits for them
_MOST_STARS = 50


@dataclass(slots=True)
class Scan(Evidence):
    """All that is known of one message. An unscanned one has only its decision."""

    rules: RuleSet | None = None  # if not those of the config alone
    # Check
    recipients: list[tuple[Recipient, tuple[Test, ...]]] = field(init=False)
    rulings: list[Ruling] = field(init=False)  # one for each recipient
    # Decide
    decisions: list[Decision] = field(default_factory=list)  # one for each recipient
    decision: Decision = field(init=False)  # the one that is carried out
    recipient: Recipient = field(init=False)  # whose decision that is
    # Act
    identity: bytes = b""
    stamp: str = ""  # the value of X-Spam-Stamp
    passes: int = 1  # through this filter in quick succession
    seconds: float = 0.0  # that the scan took, without the wait for servers
    submission: Submission | None = None  # as it was counted for its login
    scored: "Scan | None" = None  # for the history, of a login's mail that passes unmarked
    _login_verdict: str = field(default="", init=False)

    @property
    def is_scanned(self) -> bool:
        return self.decision.verdict != UNSCANNED

    @property
    def is_login_trusted(self) -> bool:
        """Whether a rule lets in all that this login sends to these recipients."""
        winners = [decision.ruling.winner for decision in self.decisions]
        return bool(winners) and all(w and w.then == "deliver" and w.login for w in winners)

    @property
    def login_verdict(self) -> str:
        """What the message says of the login that sent it.

        Honest users mail scripts and the test string too, and forward spam to complain of it.
        A thief is on the same lists as the user.
        """
        self._login_verdict = self._login_verdict or self._judge_login()
        return self._login_verdict

    def _judge_login(self) -> str:
        if not self.is_scanned:
            return UNSCANNED
        if self.is_login_trusted:
            return HAM
        if self._is_complaint:
            return UNSURE
        tests = tuple(
            test
            for test in self.decision.tests
            if is_virus(test) or not (test.is_payload or test in (ALLOW_LIST, DENY_LIST, GTUBE))
        )
        verdict = policy.decide(self, tests).verdict
        return UNSURE if verdict == HAM and GTUBE in self.decision.tests else verdict

    @property
    def _is_complaint(self) -> bool:
        """Whether it goes only to our report addresses and postmasters."""
        feedback, has_domains = self.config.feedback, bool(self.config.site.domains)
        ours = {each.lower() for each in (feedback.spam_address, feedback.ham_address) if each}
        return all(
            recipient.address.lower() in ours or (has_domains and ruling.is_postmaster)
            for (recipient, _), ruling in zip(self.recipients, self.rulings, strict=True)
        )

    @property
    def headers(self) -> list[tuple[str, str]]:
        """From the top down."""
        # The stamp is last, so that all of ours is above it when the message comes back.
        last = [(stamp.STAMP, self.stamp)] if self.stamp else []
        return last if self.decision.is_trial else self._verdict_headers() + last

    def marked_message(self) -> Iterator[bytes]:
        """The message as it is passed on, in blocks."""
        removed = stamp.removed_headers(self.decision.is_trial)
        return stamp.splice(self.message, self.headers, self.decision.subject_tag, removed)

    def _verdict_headers(self) -> list[tuple[str, str]]:
        decision, score = self.decision, self.decision.shown_score
        is_spam = decision.verdict == SPAM
        status = (
            f"{'Yes' if is_spam else 'No'}, score={score:.1f} required={decision.threshold:.1f}"
            f" verdict={decision.verdict} reason={decision.reason}"
        )
        if decision.missing:
            status += f" missing={decision.missing}"
        if decision.tests:
            status += f" tests={','.join(decision.test_names)}"
        headers = [("X-Spam-Flag", "YES")] if is_spam else []
        headers += [
            ("X-Spam-Status", status),
            ("X-Spam-Score", f"{score:.1f}"),
            ("X-Spam-Level", "*" * min(int(score), _MOST_STARS)),
        ]
        if decision.category:
            headers.append(("X-Spam-Category", decision.category))
        if decision.warning:
            headers.append(("X-Spam-Warning", decision.warning))
        return headers


class Scanner:
    """Make one for a process and keep it: its checks hold caches and connections."""

    def __init__(self, config: Config, model_file: ModelFile | None = None) -> None:
        self.config = config
        self._file = model_file
        self._rules: RuleSet | None = None
        self._rules_revision: str | None = None
        self._rules_fault = RetriedFault("rules cannot be read")
        self.load_rules()
        servers = Servers(config)
        prepared = [(each, each.prepare(servers)) for each in CHECKS if each.prepare]
        self._asks = [ask for _, ask in prepared if ask]
        self._asks_again = [ask for each, ask in prepared if ask and each.asks_again]

    @property
    def model_file(self) -> ModelFile:
        """The newest model. Raises `StateProblem` if there is none to use."""
        if self._file is None or self._file.is_replaced:
            self._file = None
            self._file = ModelFile.open(Path(self.config.state_dir))
        return self._file

    @property
    def asks_servers(self) -> bool:
        """If not, `scan_saved` never waits, and needs no event loop."""
        return bool(self._asks)

    def load_rules(self) -> None:
        """Follows this host's copy of the ledger's rules. May run in a thread beside scans."""
        state_dir = Path(self.config.state_dir)
        try:
            if (revision := copied_revision(state_dir)) != self._rules_revision:
                self._rules = RuleSet(self.config, copied_rules(state_dir))
                self._rules_revision = revision
            self._rules_fault.clear()
        except Exception as error:  # the rules that we have stay
            self._rules_fault.note(error)
            self._rules = self._rules or RuleSet(self.config)

    async def scan(
        self, envelope: Envelope, message: Message, actions: Actions = ALL_ACTIONS
    ) -> Scan:
        """Never raises: after a fault of ours, the message goes on unscanned."""
        try:
            started, file = time.perf_counter(), self.model_file
            scan = self._new_scan(envelope, message)
            await _read(scan, file.model)
            gathering = time.perf_counter()
            await self.gather(scan)
            waited = time.perf_counter() - gathering
            score(scan)
            check(scan)
            decide(scan, actions)
            act(scan, file.stamp_key)
            scan.seconds = time.perf_counter() - started - waited
            return scan
        except StateProblem:
            return self.skip(envelope, message, "no-model")
        except Exception as error:
            log.error("scan failed", fault=where(error))
            return self.skip(envelope, message, "scan-error")

    def skip(self, envelope: Envelope, message: Message, reason: str) -> Scan:
        if reason == "scan-error":  # reading the header may be what failed
            scan = Scan(self.config, envelope, message)
        else:
            scan = self._new_scan(envelope, message)
            scan.identity = stamp.identity(message) if self.config.history.days else b""
        scan.decision = policy.unscanned(self.config, reason)
        return scan

    async def scan_saved(self, envelope: Envelope, messages: Sequence[Message]) -> list[Scan]:
        """Mail from files, up to the decision.

        Stamped mail is read as it was when scanned, and with what the servers said then.
        """
        file = self.model_file
        unstamped = [stamp.unstamp(message, file.stamp_key) for message in messages]
        scans = [self._new_scan(envelope, message) for _, message in unstamped]
        # Stage by stage: that keeps each one's code in the processor's cache, and saves a fifth.
        for scan in scans:
            note_reading(scan, file.model, extract(scan.message))
        for scan, (earlier, _) in zip(scans, unstamped, strict=True):
            if earlier:
                scan.authentication = earlier.authentication
                tests = list(gathered_earlier(earlier.tests))
                for ask in self._asks_again:  # a stamp does not have the name of a virus
                    tests += await _guarded(ask, scan)
                scan.gathered = tuple({test.name: test for test in tests}.values())
            else:
                await self.gather(scan)
        for stage in (score, check):
            for scan in scans:
                stage(scan)
        for scan in scans:
            decide(scan, ALL_BUT_DEFER)  # nobody would send a file again
        return scans

    async def gather(self, scan: Scan) -> None:
        """Runs the checks that wait, side by side. One that fails does not stop the others."""
        if self._asks:
            import asyncio  # slow to load, and `check` may do without

            answers = [asyncio.create_task(_guarded(ask, scan)) for ask in self._asks[1:]]
            first = await _guarded(self._asks[0], scan)  # a task costs more than most lookups
            scan.gathered = (*first, *[test for answer in answers for test in await answer])

    def _new_scan(self, envelope: Envelope, message: Message) -> Scan:
        envelope = envelope.completed_from(message, self.config.site)
        return Scan(self.config, envelope, message, rules=self._rules)


async def _read(scan: Scan, model: Model) -> None:
    """Documents are read here and not in `gather`, since the DNS lists need their links."""
    reader = MessageReader(scan.message)
    if reader.attachments and reader.attachments.has_documents:
        from spamfilter.mail.attachments.waiting import read_in_turn  # loads asyncio

        await read_in_turn(reader.attachments, scan.envelope.client)
    note_reading(scan, model, reader.extract())


def note_reading(scan: Scan, model: Model, extract: Extract) -> None:
    scan.model, scan.extract, scan.fields = model, extract, dict(reversed(extract.headers))
    scan.authors = read_authors(scan.message)


async def _guarded(ask: Ask, scan: Scan) -> Iterable[Test]:
    try:
        return list(await ask(scan))
    except Exception as error:
        log.error("check failed", fault=where(error))
        return ()


def score(scan: Scan, prepared: Example | None = None) -> None:
    known = scan.authentication, scan.envelope.client
    scan.example = prepared or prepare(scan.extract, scan.model.spec.options, *known)
    scan.sender = scan.example.sender
    scan.points, scan.weighing = scan.model.classifier.opinion(scan.example.features)


def check(scan: Scan) -> None:
    addresses = scan.envelope.recipients or (EVERYONE,)
    users = list(map(scan.model.aliases.users_behind, addresses))
    overrides = scan.model.overrides.for_users(users, scan.extract, scan.example, scan.points)
    for_all = [test for each in CHECKS if each.find for test in each.find(scan)]
    rules = (scan.rules or RuleSet(scan.config)).for_message(scan)
    scan.recipients, scan.rulings = [], []
    for recipient in map(Recipient, addresses, users, overrides):
        own = [test for each in CHECKS if each.find_for for test in each.find_for(scan, recipient)]
        tests, ruling = rules.for_recipient(recipient.address, (*for_all, *own, *scan.gathered))
        scan.recipients.append((recipient, tests))
        scan.rulings.append(ruling)


def decide(scan: Scan, actions: Actions = ALL_ACTIONS) -> None:
    tests = [policy.without_excused(scan, *each) for each in scan.recipients]
    scan.decisions = []
    for case, alike in groupby(zip(tests, scan.rulings, strict=True)):  # most are alike
        scan.decisions += [policy.decide(scan, *case)] * len(list(alike))
    decisions = policy.with_payloads_held(scan.decisions)
    chosen = policy.for_all(decisions)
    scan.recipient = scan.recipients[chosen][0]
    scan.decision = policy.carried_out(scan, decisions[chosen], actions)


def act(scan: Scan, key: bytes) -> None:
    """Makes the stamp. The protocol then passes the marked message on, or refuses it."""
    decision, recipients, now = scan.decision, scan.envelope.recipients, int(time.time())
    earlier = stamp.read_stamp(scan.message, key)
    if earlier and now - earlier.time < _LOOP_SECONDS:
        scan.passes = min(earlier.passes + 1, _MOST_PASSES)
    scan.identity = stamp.identity(scan.message)
    is_of_user = scan.envelope.login or scan.envelope.has_login
    unsigned = stamp.Stamp(
        decision.verdict,
        decision.shown_score,
        now,
        decision.category,
        len(decision.subject_tag),
        scan.passes,
        scan.identity,
        id_of(recipients[0]) if len(recipients) == 1 else b"",
        decision.recorded_tests,
        scan.authentication,
        "" if is_of_user else scan.envelope.client,  # a user's whereabouts stay here
        decision.is_trial,
        held_by=decision.rule if decision.action is policy.Action.HOLD else "",
    )
    scan.stamp = stamp.sign(unsigned, scan.message, key)
