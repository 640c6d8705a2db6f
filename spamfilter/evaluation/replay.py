"""The ways to try a model on labelled mail: in order, in folds, or on a held-out end."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from msgspec.structs import replace

from spamfilter.checks.base import Test
from spamfilter.classifier.features import Example, Features, packed, unpacked
from spamfilter.classifier.likeness import Fingerprint, Vocabulary
from spamfilter.classifier.reports import Report, Sample
from spamfilter.config import Config
from spamfilter.learning.model import Model, ModelSpec
from spamfilter.learning.review import Candidate
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.extract import Extract
from spamfilter.mail.message import Message
from spamfilter.parallel import parallel_map
from spamfilter.policy.rules import RuleSet
from spamfilter.scan import stages
from spamfilter.scan.scan import Scan

_NO_MESSAGE = Message(b"")


class LabelledMessage(NamedTuple):
    path: str
    report: Report
    example: Example


class Prediction(NamedTuple):
    position: int  # among the messages
    path: str
    label: str
    score: float
    verdict: str  # with other labels than spam and ham, the best category
    tests: tuple[tuple[str, float], ...] = ()  # as a stamp would record them


class Replay:
    """A model that starts empty."""

    def __init__(
        self, messages: Sequence[LabelledMessage], spec: ModelSpec, config: Config
    ) -> None:
        self._messages = messages
        self._config = config
        self._model = Model(spec)
        self._rules = RuleSet(config)
        self.classifier = self._model.classifier

    def learn(self, position: int, report: Report | Sample | None = None) -> None:
        message = self._messages[position]
        if self._model.spec.categories:
            self._model.classifier.categories.learn(
                message.example.features, message.report.label, 1.0
            )
        else:
            self._model.learn(report or message.report, message.example)

    def learn_features(self, report: Report, features: Features) -> None:
        """With only as much of the message as the review keeps."""
        fields = [field for field in report.extract.headers if field[0] in ("from", "subject")]
        self._model.learn(replace(report, extract=Extract(fields), features=packed(features)))

    def candidate(self, prediction: Prediction) -> Candidate:
        _, report, example = self._messages[prediction.position]
        fingerprint = Fingerprint.of(report.extract, example, Vocabulary.of(example), ())
        margin = sum(points for _, points in prediction.tests) - self._config.policy.spam_score
        kept = unpacked(packed(example.features))
        return Candidate(prediction.position, kept, fingerprint, margin)

    def judge(self, position: int, recipients: Sequence[str] = ()) -> Prediction:
        path, report, example = self._messages[position]
        if self._model.spec.categories:
            score, category = self._model.classifier.categories.ranked(example.features)[0]
            return Prediction(position, path, report.label, score, category)
        scan = self.scan(position, recipients)
        decision, tests = scan.decision, tuple(scan.recorded_tests)
        return Prediction(position, path, report.label, decision.score, decision.verdict, tests)

    def scan(
        self, position: int, recipients: Sequence[str], gathered: tuple[Test, ...] = ()
    ) -> Scan:
        """From the score to the decision: the message has been read, and no server is asked."""
        _, report, example = self._messages[position]
        envelope = Envelope(recipients=tuple(recipients))
        scan = Scan(self._config, envelope, _NO_MESSAGE, gathered=gathered, rules=self._rules)
        stages.note_reading(scan, self._model, report.extract)
        stages.score(scan, example)
        stages.check(scan)
        stages.make_copies(scan)
        return scan


def in_order(replay: Replay, order: Sequence[int]) -> Iterator[Prediction]:
    for position in order:
        yield replay.judge(position)
        replay.learn(position)


def held_out(replay: Replay, order: Sequence[int], share: float) -> Iterator[Prediction]:
    """Learns the start, and scores the last `share` without learning it."""
    cut = len(order) - max(1, round(share * len(order)))
    for position in order[:cut]:
        replay.learn(position)
    return map(replay.judge, order[cut:])


def in_folds(
    new_replay: Callable[[], Replay], labels: Sequence[str], folds: int
) -> Iterator[Prediction]:
    """Stratified cross-validation, with a fixed shuffle."""
    order = list(range(len(labels)))
    random.Random(0).shuffle(order)
    dealt = sorted(order, key=labels.__getitem__)

    def judged(fold: int) -> list[Prediction]:
        tested = set(dealt[fold::folds])
        replay = new_replay()
        for position in order:
            if position not in tested:
                replay.learn(position)
        return list(map(replay.judge, sorted(tested)))

    with closing(parallel_map(judged, range(folds))) as results:
        for predictions in results:
            yield from predictions
