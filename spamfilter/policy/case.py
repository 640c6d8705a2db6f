"""All that the decision goes by, for one recipient.

The history stores these, so a field may be appended, with a default, but never moved or dropped.
"""

from enum import IntEnum
from typing import NamedTuple

from spamfilter.checks import named_test
from spamfilter.checks.base import Test


class Action(IntEnum):
    """What is done with a message, from the mildest up."""

    DELIVER = 0
    WARN = 1  # deliver it with a warning
    JUNK = 2  # deliver it marked as spam
    HOLD = 3  # have the mail server keep it in its hold queue
    DEFER = 4  # have it sent again later
    REJECT = 5


class Finding(NamedTuple):
    name: str  # of its test
    points: float  # as the site's labels have adjusted them
    is_excused: bool = False  # by this recipient's rescue of the same proven sender

    @property
    def test(self) -> Test:
        """A test that this version does not know is treated as a sign."""
        return named_test(self.name) or Test(self.name, f"It has the test {self.name}.")


class Match(NamedTuple):
    """A rule whose conditions hold."""

    name: str
    effect: str  # in words, as `Rule.effect` has it
    action: Action | None = None
    points: float = 0.0
    spam_score: float = 0.0
    tests: tuple[str, ...] = ()  # that it names
    names_login: bool = False
    stops_account: bool = False
    is_unproven: bool = False  # it would let the message in, if From were authenticated

    @classmethod
    def of_effect(cls, name: str, effect: str) -> "Match":
        """Rebuilds a match from an old history row, which has only the rule's name and effect."""
        first, _, last = effect.partition(" ")
        if not last:
            return cls(name, effect, Action[effect.upper()])
        return cls(name, effect, points=float(first) if last == "points" else 0.0)


class Case(NamedTuple):
    findings: tuple[Finding, ...] = ()
    rules: tuple[Match, ...] = ()  # in the order in which they are tried
    text_points: float = 0.0
    spam_score: float = 5.0
    reject_score: float | None = None
    is_model_proven: bool = False  # it has learned enough good mail for its score to reject
    missing: str = ""  # while the model is not ready, such as "ham:20,spam:3"
    fault: str = ""  # why the text has no score at all: "no-model" or "scan-error"
    is_own: bool = False
    is_stranger: bool = False  # the message is neither from inside, nor from a known sender or list

    @property
    def counted(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.is_excused]
