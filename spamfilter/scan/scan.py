"""The record that goes down the stages of a scan, and the marks that it puts on the message."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from spamfilter.checks.antivirus import virus_name
from spamfilter.checks.base import Evidence, Recipient, Test
from spamfilter.classifier.reports import SPAM
from spamfilter.ledger.submissions import Submission
from spamfilter.logs import log, where
from spamfilter.mail import marking
from spamfilter.policy.case import Action, Case
from spamfilter.policy.copies import ALL_ACTIONS
from spamfilter.policy.decision import Decision
from spamfilter.policy.direction import is_written_here
from spamfilter.policy.rules import RuleSet

_MOST_STARS = 50
_SEEN_CHARACTERS = 60  # of a subject, searched for our tag; a later one could be out of sight


@dataclass(slots=True)
class Scan(Evidence):
    """All that is known of one message, or after the decision, of one copy of it."""

    rules: RuleSet | None = None  # if not those of the config alone
    is_own: bool = False  # the site's own mail, and not incoming mail
    has_model: bool = True  # if not, an empty one stands in
    has_failed: bool = False  # a stage has lost its findings through a fault of ours
    # Check. Each list has one item for each recipient.
    recipients: list[Recipient] = field(init=False)
    found: list[tuple[Test, ...]] = field(init=False)
    cases: list[Case] = field(init=False)
    # Decide
    decisions: list[Decision] = field(init=False)
    possible: frozenset[Action] = ALL_ACTIONS  # what the protocol can do in its position
    places: list[int] = field(init=False)  # of this copy's recipients in the message's envelope
    decision: Decision = field(init=False)  # the one that is carried out
    recipient: Recipient = field(init=False)  # the recipient for whom `decision` was made
    tests: tuple[Test, ...] = ()  # the tests that counted in `decision`
    category: str = ""
    # Act
    identity: bytes = b""
    stamp: str = ""  # the value of X-Spam-Stamp
    passes: int = 1  # through this filter in quick succession
    seconds: float = 0.0  # that the scan took, without the wait for servers
    signatures: Sequence[str] = ()  # the values of DKIM-Signature fields
    # Of the mail of an account
    submission: Submission | None = None  # as it was counted
    own_network: bytes = b""  # its `network_id`, if the message shows that the owner uses it
    is_suspect: bool = False  # the account may be stolen

    def note_fault(self, error: Exception) -> None:
        log.error("scan failed", fault=where(error))
        self.has_failed = True

    @property
    def is_trial(self) -> bool:
        """Whether `policy.shadow` is on. Headers that file mail must then hide the verdict."""
        return self.config.policy.shadow

    @property
    def recorded_tests(self) -> list[tuple[str, float]]:
        """The tests as the stamp and reports store them. A test that settles the verdict gets 0."""
        return [(test.name, 0.0 if test.reason else test.points) for test in self.tests]

    @property
    def virus(self) -> str:
        return virus_name(self.tests)

    @property
    def subject_tag(self) -> str:
        if is_written_here(self.envelope, self.config):
            return ""  # it would break the signatures
        policy = self.config.policy
        tags = {Action.DELIVER: "", Action.WARN: policy.warning_tag}
        tag = tags.get(self.decision.action, policy.subject_tag)
        # A reply in a thread may already have the tag, after its "Re:".
        start = self.fields.get("subject", "")[:_SEEN_CHARACTERS]
        return "" if tag in start else tag

    @property
    def headers(self) -> list[tuple[str, str]]:
        """From the top down."""
        # The stamp is last, so that all of ours is above it when the message comes back.
        last = [(marking.STAMP, self.stamp)] if self.stamp else []
        first = [("DKIM-Signature", value) for value in self.signatures]
        return first + ([] if self.is_trial else self._verdict_headers()) + last

    def marked_message(self) -> Iterator[bytes]:
        """The message as it is passed on, in blocks."""
        removed = marking.removed_headers(self.is_trial)
        return marking.splice(self.message, self.headers, self.subject_tag, removed)

    def as_object(self) -> dict[str, Any]:
        """For the commands' JSON."""
        decision = self.decision
        return {
            **{name: getattr(decision, name) for name in ("verdict", "score", "reason")},
            "reject": decision.action is Action.REJECT,
            "category": self.category,
            "missing": decision.missing,
            "tests": decision.test_names,
            "warning": decision.warning,
            "virus": self.virus,
            "action": decision.action.name.lower(),
            "rules": [rule.name for rule in decision.rules],
            "table_row": decision.row.value,
        }

    def _verdict_headers(self) -> list[tuple[str, str]]:
        decision, score = self.decision, self.decision.shown_score
        is_spam = decision.verdict == SPAM
        status = (
            f"{'Yes' if is_spam else 'No'}, score={score:.1f} required={decision.threshold:.1f}"
            f" verdict={decision.verdict} reason={decision.reason}"
        )
        if decision.missing:
            status += f" missing={decision.missing}"
        if names := decision.test_names:
            status += f" tests={','.join(names)}"
        headers = [("X-Spam-Flag", "YES")] if is_spam else []
        headers += [
            ("X-Spam-Status", status),
            ("X-Spam-Score", f"{score:.1f}"),
            ("X-Spam-Level", "*" * min(int(score), _MOST_STARS)),
        ]
        if self.category:
            headers.append(("X-Spam-Category", self.category))
        if decision.warning:
            headers.append(("X-Spam-Warning", decision.warning))
        return headers
