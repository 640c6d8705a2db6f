"""The one scan that every protocol calls: read the message, run the checks, score, decide, stamp.

It reads the mapped model file and nothing else, so it never waits for a disk or a database.
It waits only for DNS and for the helper that reads PDF and TNEF files, and other scans go on
meanwhile.
"""

import time
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from spamfilter.config import Config
from spamfilter.errors import StateProblem
from spamfilter.logs import log, where
from spamfilter.mail import stamp
from spamfilter.mail.attachments.waiting import read_in_turn
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.extract import Extract, MessageReader, extract
from spamfilter.mail.message import Message
from spamfilter.model.aliases import id_of
from spamfilter.model.example import prepare, prepare_all
from spamfilter.model.report import SPAM
from spamfilter.scan.checks.base import Context, Findings
from spamfilter.scan.checks.dns_findings import recorded_findings
from spamfilter.scan.draft_row import scanned_row, unscanned_row
from spamfilter.scan.lessons import learns_from_scans, lesson
from spamfilter.scan.other_filter import other_verdict
from spamfilter.scan.policy import UNSCANNED, Decision, decide
from spamfilter.scan.result import Result
from spamfilter.store.model_file import ModelFile

_LOOP_SECONDS = 60  # less than any server waits before a retry, so a deferral ends the count
_MOST_PASSES = 99  # the stamp has two digits for them


class Scanner:
    def __init__(self, config: Config, model_file: ModelFile | None = None) -> None:
        self.config = config
        self._file = model_file
        self._lookups = None
        if config.dns.resolver:
            from spamfilter.scan.dns.lookups import Lookups  # its libraries take time and memory

            self._lookups = Lookups(config.dns)

    @property
    def model_file(self) -> ModelFile:
        """The newest model. Raises `StateProblem` if there is none to use."""
        if self._file is None or self._file.is_replaced:
            self._file = None
            self._file = ModelFile.open(Path(self.config.state_dir))
        return self._file

    async def scan(self, envelope: Envelope, message: Message) -> Result:
        """Never raises: after a fault of ours, the message goes on unscanned."""
        try:
            return await self._scan(envelope.completed_from(message, self.config.site), message)
        except StateProblem:
            return self.skip(envelope, message, "no-model")
        except Exception as error:
            log.error("scan failed", fault=where(error))
            return self.skip(envelope, message, "scan-error")

    def skip(self, envelope: Envelope, message: Message, reason: str) -> Result:
        decision = Decision(UNSCANNED, 0.0, reason)
        is_readable = reason != "scan-error"  # reading the header may be what failed
        if is_readable:
            envelope = envelope.completed_from(message, self.config.site)
        policy = self.config.policy
        result = Result(envelope, message, decision, policy.spam_score, is_shadow=policy.shadow)
        if not self.config.history.days:
            return result
        fields = message.header.fields if is_readable else []
        identity = stamp.identity(message) if is_readable else b""
        draft = unscanned_row(envelope, fields, decision, identity, len(message.data))
        return result._replace(draft=draft)

    async def read_stored(self, envelope: Envelope, messages: Sequence[Message]) -> list[Context]:
        """Mail from files, ready for `decide`.

        Stamped mail is read as it was when scanned, and with what DNS said then.
        """
        file = self.model_file
        model = file.model
        unstamped = [stamp.unstamp(message, file.stamp_key) for message in messages]
        # Stage by stage: that keeps each one's code in the processor's cache, and saves a fifth.
        extracts = [extract(message) for _, message in unstamped]
        envelopes = [envelope.completed_from(m, self.config.site) for _, m in unstamped]
        findings = [
            recorded_findings(said.tests) if said else await self._look_up(each, message, found)
            for (said, message), each, found in zip(unstamped, envelopes, extracts, strict=True)
        ]
        extracts = list(map(_with_findings, extracts, findings))
        examples = prepare_all(extracts, model.spec.options)
        return [
            Context.of(each, found, example, model, self.config, said)
            for each, found, example, said in zip(
                envelopes, extracts, examples, findings, strict=True
            )
        ]

    async def _look_up(self, envelope: Envelope, message: Message, found: Extract) -> Findings:
        if not self._lookups or envelope.login:
            return Findings()
        client = envelope.client if envelope.is_from_outside else ""
        return await self._lookups.run(envelope._replace(client=client), message, found)

    async def _extract(self, envelope: Envelope, message: Message) -> Extract:
        reader = MessageReader(message)
        await read_in_turn(reader.attachments, envelope.client)
        return reader.extract()

    async def _scan(self, envelope: Envelope, message: Message) -> Result:
        started, file, policy = time.perf_counter(), self.model_file, self.config.policy
        found = await self._extract(envelope, message)
        findings = await self._look_up(envelope, message, found)
        found = _with_findings(found, findings)
        example = prepare(found, file.model.spec.options)
        context = Context.of(envelope, found, example, file.model, self.config, findings)
        decision = decide(context)
        tag = policy.subject_tag if decision.verdict == SPAM and not policy.shadow else ""
        now, passes = int(time.time()), 1
        earlier = stamp.read_stamp(message, file.stamp_key)
        if earlier and now - earlier.time < _LOOP_SECONDS:
            passes = min(earlier.passes + 1, _MOST_PASSES)
        facts = stamp.Stamp(
            decision.verdict,
            decision.shown_score,
            now,
            decision.category,
            len(tag),
            passes,
            stamp.identity(message),
            id_of(envelope.recipients[0]) if len(envelope.recipients) == 1 else b"",
            decision.recorded_tests,
            policy.shadow,
        )
        signed = stamp.sign(facts, message, file.stamp_key)
        taught = draft = None
        if learns_from_scans(self.config):
            taught = lesson(context, decision, facts.identity, file.stamp_key)
        if self.config.history.days:
            draft = scanned_row(context, decision, facts.identity, len(message.data))
            draft.row.other_verdict = other_verdict(message.header.fields) if policy.shadow else ""
        return Result(
            envelope,
            message,
            decision,
            threshold=policy.spam_score,
            stamp=signed,
            subject_tag=tag,
            passes=passes,
            seconds=time.perf_counter() - started,
            lesson=taught,
            is_shadow=policy.shadow,
            draft=draft,
        )


def _with_findings(found: Extract, findings: Findings) -> Extract:
    """So that a sender whom DNS has verified counts as authenticated."""
    tests = [(test.name, test.points) for test in findings.tests]
    return replace(found, tests=tests) if tests else found
