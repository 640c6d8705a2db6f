"""Simulated users, and the machines that share their mailboxes.

The users correct some mistakes, late and at times wrongly, and read and keep some mail. What they
and the machines do is turned into mailbox events, and the daemon's own table says what those mean.
"""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from spamfilter.classifier.reports import CONSOLE, HAM, SPAM, Sample
from spamfilter.evaluation.replay import LabelledMessage, Prediction, Replay
from spamfilter.feedback.folders import Folder, Role
from spamfilter.feedback.meaning import SEEN, Change, DeliveryState, Label, MailboxEvent, interpret
from spamfilter.learning.review import most_telling
from spamfilter.ledger.live_accuracy import LiveAccuracy

USERS = 20
CORRECTION_DELAY = 50  # messages
HAM_KEPT = 0.5  # share of the ham that reached the inbox
SPAM_KEPT = 0.1  # share of the missed spam that was not corrected
KEEPING_DELAY = 200
ANSWERING_DELAY = 20
REVIEW_EVERY = 100
SECONDS_PER_MESSAGE = 864  # a hundred messages a day

THUNDERBIRD_USERS = 5  # whose client sets NonJunk on all that reaches the inbox
MISFILED = 0.002  # share of the passed ham that another filter or a rule files into Junk
PUT_BACK = 0.02  # share of Junk that a sync tool copies to the inbox
UNKNOWN_TRASH = 0.1  # share of Junk that is deleted into a folder whose name says nothing
DELETED_EARLY = 0.2  # share of the other mail that is gone before it could count as uncontested
CAMPAIGNS = 0.1  # share of the spam that five more users get, each as likely to keep it
CAMPAIGN_COPIES = 5

_OPPOSITE = {HAM: SPAM, SPAM: HAM}
_INBOX, _JUNK, _UNKNOWN = Folder(Role.INBOX), Folder(Role.JUNK), Folder(Role.UNKNOWN)
_KEPT = MailboxEvent(_INBOX, Change.STAYED, flags=frozenset([SEEN]), is_kept=True)
_ANSWER_FLAGS = frozenset([SEEN, "\\answered"])
_ANSWERED = MailboxEvent(_INBOX, Change.STAYED, flags=_ANSWER_FLAGS, new_flags=_ANSWER_FLAGS)
_NOT_JUNK = frozenset(["nonjunk"])

Story = list[tuple[int, MailboxEvent]]  # each event, with its delay in messages


class Behaviour(NamedTuple):
    labelled: int = 1000  # messages at the start whose true label is taught
    wrong_share: float = 0.0  # of the reports, which then say the opposite
    contrary_users: int = 0  # who report everything the wrong way round
    seed: int = 0
    only_corrections: bool = False  # nobody is seen to read or keep mail
    corrected: float = 0.5  # share of the mistakes
    answered: float = 0.0  # share of the ham that reached the inbox; it is among the kept
    reviewed: int = 0  # of each hundred messages, by a postmaster who makes no mistake


class Simulation:
    def __init__(self, messages: Sequence[LabelledMessage], behaviour: Behaviour) -> None:
        self._messages = messages
        self._behaviour = behaviour
        self._chance = random.Random(behaviour.seed)
        self._corrections: list[tuple[str, str]] = []  # the verdict, and the stated label
        self._verdicts: list[str] = []
        self._stated: set[int] = set()  # the positions of the messages that users have labelled

    def live_accuracy(self) -> LiveAccuracy:
        """What the daemon would make of the run, knowing only its verdicts and the reports."""
        marked = self._verdicts.count(SPAM)
        return LiveAccuracy.of(marked, len(self._verdicts) - marked, self._corrections)

    def run(self, replay: Replay, order: Sequence[int]) -> Iterator[Prediction]:
        """Yields the predictions after the labelled start, except for contrary users' mail."""
        behaviour = self._behaviour
        due: defaultdict[int, list[tuple[Prediction, str, Label]]] = defaultdict(list)
        recent: list[Prediction] = []
        for position in order[: behaviour.labelled]:
            replay.learn(position)
        for step, position in enumerate(order[behaviour.labelled :]):
            for prediction, user, label in due.pop(step, []):
                self._teach(replay, prediction, user, label, step * SECONDS_PER_MESSAGE)
            if len(recent) == REVIEW_EVERY:
                self._review(replay, recent, step * SECONDS_PER_MESSAGE)
                recent = []
            # The same draws for every message, so that runs with one seed can be compared.
            number, *draws = self._chance.randrange(USERS), *(self._chance.random() for _ in "123")
            prediction = replay.judge(position, [f"user{number}"])
            self._verdicts.append(prediction.verdict)
            recent += [prediction] * bool(behaviour.reviewed)
            if number >= behaviour.contrary_users:
                yield prediction
            for recipient, delay, label in self._reactions(prediction, number, *draws):
                due[step + delay].append((prediction, f"user{recipient}", label))

    def _review(self, replay: Replay, recent: list[Prediction], time: int) -> None:
        """As in the console, each label is learned from the features, and changes the list."""
        by_position = {each.position: each for each in recent}
        candidates = [replay.candidate(each) for each in recent]
        settled = [each.fingerprint for each in candidates if each.id in self._stated]
        for _ in range(self._behaviour.reviewed):
            if (
                position := next(most_telling(candidates, settled, replay.classifier), None)
            ) is None:
                return
            chosen, prediction = (
                next(c for c in candidates if c.id == position),
                by_position[position],
            )
            settled.append(chosen.fingerprint)
            given = {"time": time, "verdict": prediction.verdict, "tests": prediction.tests}
            report = replace(self._messages[position].report, source=CONSOLE, **given)
            replay.learn_features(report, chosen.features)

    def _teach(
        self, replay: Replay, prediction: Prediction, user: str, label: Label, time: int
    ) -> None:
        if not label.inferred:
            self._corrections.append((prediction.verdict, label.name))
            self._stated.add(prediction.position)
        origin: dict[str, Any] = {
            "user": user,
            "source": "simulation",
            "time": time,
            "verdict": prediction.verdict,
            "tests": prediction.tests,
        }
        report = self._messages[prediction.position].report
        if label.name == Sample.label:
            replay.learn(prediction.position, Sample(report.message, report.extract, **origin))
        else:
            given = replace(report, label=label.name, inferred=label.inferred, **origin)
            replay.learn(prediction.position, given)

    def _reactions(
        self, prediction: Prediction, user: int, correcting: float, keeping: float, erring: float
    ) -> Iterator[tuple[int, int, Label]]:
        """The recipient, the delay and the label of each report on a message."""
        behaviour, truth, is_marked = self._behaviour, prediction.label, prediction.verdict == SPAM
        if user < behaviour.contrary_users:
            yield user, CORRECTION_DELAY, Label(_OPPOSITE[truth])
            return
        chance = random.Random(behaviour.seed << 32 | prediction.position)
        is_filed = is_marked or (truth == HAM and chance.random() < MISFILED)
        story = _delivery(is_filed, has_thunderbird=user >= USERS - THUNDERBIRD_USERS)
        if is_filed != (truth == SPAM) and correcting < behaviour.corrected:
            story += _move(_JUNK, _INBOX) if is_filed else _move(_INBOX, _JUNK)
        elif is_filed:
            story += _machines_in_junk(chance.random())
        elif truth == HAM and keeping < behaviour.answered:
            story.append((ANSWERING_DELAY, _ANSWERED))
        elif keeping < (HAM_KEPT if truth == HAM else SPAM_KEPT) and not behaviour.only_corrections:
            story.append((KEEPING_DELAY, _KEPT))
        labels = list(_labels(story, is_marked))
        for delay, label in labels:
            is_wrong = delay > 1 and erring < behaviour.wrong_share
            yield user, delay, Label(_OPPOSITE[label.name]) if is_wrong else label
        has_left = any(event.change is Change.LEFT for _, event in story)
        if not labels and not has_left and chance.random() >= DELETED_EARLY:
            yield user, KEEPING_DELAY, Label(Sample.label, inferred=True)
        is_campaign = truth == SPAM and not is_marked and chance.random() < CAMPAIGNS
        if is_campaign and not behaviour.only_corrections:
            for other in chance.choices(range(behaviour.contrary_users, USERS), k=CAMPAIGN_COPIES):
                if chance.random() < SPAM_KEPT:
                    yield other, KEEPING_DELAY, Label(HAM, inferred=True)


def _delivery(is_filed: bool, has_thunderbird: bool) -> Story:
    story = [(1, MailboxEvent(_JUNK if is_filed else _INBOX, Change.ARRIVED))]
    if has_thunderbird and not is_filed:
        story.append((1, MailboxEvent(_INBOX, Change.STAYED, flags=_NOT_JUNK, new_flags=_NOT_JUNK)))
    return story


def _move(source: Folder, target: Folder) -> Story:
    arrival = MailboxEvent(target, Change.ARRIVED, was_elsewhere=True)
    return [(CORRECTION_DELAY, arrival), (CORRECTION_DELAY, MailboxEvent(source, Change.LEFT))]


def _machines_in_junk(draw: float) -> Story:
    if draw < PUT_BACK:
        return [(CORRECTION_DELAY, MailboxEvent(_INBOX, Change.ARRIVED))]
    return _move(_JUNK, _UNKNOWN) if draw < PUT_BACK + UNKNOWN_TRASH else []


def _labels(story: Story, is_marked: bool) -> Iterator[tuple[int, Label]]:
    state = DeliveryState()
    for delay, event in story:
        timed = event._replace(time=delay * SECONDS_PER_MESSAGE, is_marked=is_marked)
        labels, state = interpret(timed, state)
        yield from ((delay, label) for label in labels)
