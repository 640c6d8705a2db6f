"""The ways to try a model on labelled mail: in order, in folds, or on a held-out end."""

import random
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from spamfilter.config import Config
from spamfilter.mail.envelope import Envelope
from spamfilter.model.example import Example
from spamfilter.model.model import Model, ModelSpec
from spamfilter.model.report import Report
from spamfilter.scan.checks.base import Context
from spamfilter.scan.policy import decide


class LabelledMessage(NamedTuple):
    path: str
    report: Report
    example: Example


class Outcome(NamedTuple):
    position: int  # among the messages
    path: str
    label: str
    score: float
    verdict: str  # with other labels than spam and ham, the best category


class Replay:
    """A model that starts empty."""

    def __init__(
        self, messages: Sequence[LabelledMessage], spec: ModelSpec, config: Config
    ) -> None:
        self._messages = messages
        self._config = config
        self._model = Model(spec)

    def learn(self, position: int, report: Report | None = None) -> None:
        message = self._messages[position]
        if self._model.spec.categories:
            self._model.categories.learn(message.example.features, message.report.label, 1.0)
        else:
            self._model.learn(report or message.report, message.example)

    def judge(self, position: int, recipients: Sequence[str] = ()) -> Outcome:
        path, report, example = self._messages[position]
        if self._model.spec.categories:
            score, verdict = self._model.categories.ranked(example.features)[0]
        else:
            verdict, score, *_ = decide(self.context(position, recipients))
        return Outcome(position, path, report.label, score, verdict)

    def context(self, position: int, recipients: Sequence[str]) -> Context:
        _, report, example = self._messages[position]
        envelope = Envelope(recipients=tuple(recipients))
        return Context.of(envelope, report.extract, example, self._model, self._config)


NewReplay = Callable[[], Replay]


def in_order(replay: Replay, order: Sequence[int]) -> Iterator[Outcome]:
    for position in order:
        yield replay.judge(position)
        replay.learn(position)


def held_out(replay: Replay, order: Sequence[int], share: float) -> Iterator[Outcome]:
    """Learns the start, and scores the last `share` without learning it."""
    cut = len(order) - max(1, round(share * len(order)))
    for position in order[:cut]:
        replay.learn(position)
    return map(replay.judge, order[cut:])


def in_folds(new_replay: NewReplay, labels: Sequence[str], folds: int) -> Iterator[Outcome]:
    """Stratified cross-validation, with a fixed shuffle."""
    order = list(range(len(labels)))
    random.Random(0).shuffle(order)
    dealt = sorted(order, key=labels.__getitem__)
    for fold in range(folds):
        tested = set(dealt[fold::folds])
        replay = new_replay()
        for position in order:
            if position not in tested:
                replay.learn(position)
        yield from map(replay.judge, sorted(tested))
