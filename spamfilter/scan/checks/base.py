"""What a check is given, and what it gives."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from spamfilter.config import Config
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.extract import Extract
from spamfilter.model.correspondents import Correspondents
from spamfilter.model.example import Example
from spamfilter.model.learner import Weighing
from spamfilter.model.model import Model

CERTAIN_POINTS = 100.0  # the highest score, and the lowest is its negative


class Test(NamedTuple):
    """Something that a check can find in a message."""

    name: str  # shown in X-Spam-Status, where mail rules look for "yes", so it must not hold that
    description: str  # one sentence for people
    points: float = 0.0  # its starting weight, which the site's labels adjust; positive is spam
    # A test with a reason settles the verdict alone, and its points are the whole score.
    reason: str = ""
    # With a strong test, nothing in the message's favour counts: the sender wrote that too.
    is_strong: bool = False


class Findings(NamedTuple):
    """What the DNS checks found, before the others run."""

    tests: tuple[Test, ...] = ()
    signers: tuple[str, ...] = ()  # the domains of the valid DKIM signatures


class Context(NamedTuple):
    envelope: Envelope
    extract: Extract  # the header fields, text, links and attachments
    example: Example  # the sender, and the model's view of the message
    model: Model
    config: Config
    points: float  # what the model gave the message
    findings: Findings
    weighing: Weighing  # how the model came to its points

    @classmethod
    def of(
        cls,
        envelope: Envelope,
        extract: Extract,
        example: Example,
        model: Model,
        config: Config,
        findings: Findings = Findings(),  # noqa: B008 (it is immutable)
    ) -> "Context":
        weighing = model.learner.weigh(example.features)
        points = model.points_of(weighing.unpadded)
        return cls(envelope, extract, example, model, config, points, findings, weighing)

    @property
    def correspondents(self) -> Correspondents:
        return self.model.correspondents

    @property
    def users(self) -> list[bytes]:
        """The ids of the users whom the recipients may stand for."""
        behind = self.model.overrides.aliases.users_behind
        return [user for recipient in self.envelope.recipients for user in behind(recipient)]

    @property
    def is_on_a_read_list(self) -> bool:
        """Whether it claims to come through a mailing list whose mail a recipient keeps."""
        return self.correspondents.reads_list(self.users, self.field("list-id"))

    def field(self, name: str) -> str:
        """The first header field of that name, which must be in lower case. Empty if none."""
        return next((value for found, value in self.extract.headers if found == name), "")

    def found(self, *tests: Test) -> bool:
        """Whether the DNS checks gave any of these."""
        return any(test in self.findings.tests for test in tests)


Check = Callable[[Context], Iterable[Test]]
