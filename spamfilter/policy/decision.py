"""From the classifier's score and the tests to a verdict and an action, for one recipient."""

import math
from collections.abc import Collection, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from spamfilter.checks.antivirus import is_virus, virus_name
from spamfilter.checks.base import CERTAIN_POINTS, Evidence, Kind, Recipient, Test
from spamfilter.checks.content import GTUBE
from spamfilter.checks.senders import REPORTED_HAM, REPORTED_SPAM
from spamfilter.classifier.reports import HAM, SPAM, UNSURE
from spamfilter.config import Config
from spamfilter.config.rules import Rule
from spamfilter.ledger.model import Model
from spamfilter.policy.rules import NO_RULING, Ruling, is_final

UNSCANNED = "unscanned"
BY_RULE = "rule"  # the reason of a verdict that a rule settled
SCORED_REASONS = ("model", "tests", "reported")  # with the others, the classifier has no say
RULE_WARNING = "The postmaster asks you to take care with this message."
# Fewer good messages than this cannot show that under one in several hundred would be rejected.
HAM_TO_REJECT = 1000
_ROUNDING = 1e-6  # more than a sum of points can be off


class Action(IntEnum):
    """What is done with a message, from the mildest up."""

    DELIVER = 0
    WARN = 1  # deliver it with a warning
    JUNK = 2  # deliver it marked as spam
    HOLD = 3  # have the mail server keep it in its hold queue
    DEFER = 4  # have it sent again later
    REJECT = 5


Actions = Collection[Action]  # those that a protocol can carry out
ALL_ACTIONS = frozenset(Action)
ALL_BUT_REJECT = ALL_ACTIONS - {Action.REJECT}
ALL_BUT_DEFER = ALL_ACTIONS - {Action.DEFER}


class Decision(NamedTuple):
    verdict: str
    score: float
    reason: str
    action: Action = Action.DELIVER
    missing: str = ""  # while the model is not ready, such as "ham:20,spam:3"
    tests: tuple[Test, ...] = ()
    threshold: float = 0.0
    category: str = ""
    warning: str = ""  # one sentence, for mail that passes with a doubt
    subject_tag: str = ""
    is_trial: bool = False  # so nothing that files mail may show the verdict
    rule: str = ""  # the name of the rule that chose the action
    ruling: Ruling = NO_RULING  # all that the rules said

    @property
    def shown_score(self) -> float:
        """Rounded down, so that 4.96 is not shown as a 5.0 that is no spam."""
        return math.floor(self.score * 10 + 1e-9) / 10

    @property
    def recorded_tests(self) -> list[tuple[str, float]]:
        """As the stamp and a report keep them. Tests that settle a verdict are never weighed."""
        return [(test.name, 0.0 if test.reason else test.points) for test in self.tests]

    @property
    def test_names(self) -> list[str]:
        return [test.name for test in self.tests]

    @property
    def virus(self) -> str:
        return virus_name(self.tests)

    def calls_for(self, action: Action) -> bool:
        """Whether the action may stand in for a harsher one.

        Good mail that cannot be deferred must not be junked, and spam that cannot be rejected
        must not be deferred for ever.
        """
        if action is Action.HOLD:
            rule = self.ruling.winner
            is_kept_out = rule is not None and rule.then in ("hold", "reject")
            return is_kept_out and not self.ruling.spares_postmaster
        if action is Action.DEFER:
            return any(test.defers for test in self.tests)
        return action is not Action.JUNK or self.verdict == SPAM

    @property
    def stops_login(self) -> bool:
        """Whether a rule defers the login's mail, whoever it is for."""
        rule = self.ruling.winner
        return bool(rule and rule.then == "defer" and rule.login and not rule.to)

    def deferred_by(self, rule: Rule) -> "Decision":
        ruling = self.ruling._replace(winner=rule)
        return self._replace(action=Action.DEFER, warning="", rule=rule.name, ruling=ruling)

    def as_object(self) -> dict[str, Any]:
        """For the commands' JSON."""
        return {
            **{name: getattr(self, name) for name in ("verdict", "score", "reason")},
            "reject": self.action is Action.REJECT,
            "category": self.category,
            "missing": self.missing,
            "tests": self.test_names,
            "warning": self.warning,
            "virus": self.virus,
            "action": self.action.name.lower(),
            "rules": [name for name, _ in self.ruling.effects],
        }


def decide(mail: Evidence, tests: tuple[Test, ...], ruling: Ruling = NO_RULING) -> Decision:
    """`tests` are all that were found for the recipient."""
    decision = _with_rule(_without_rule(mail, tests, ruling))
    if decision.action in (Action.HOLD, Action.REJECT) and ruling.spares_postmaster:
        decision = decision._replace(action=Action.JUNK)
    if any(test.defers for test in tests):
        decision = decision._replace(action=max(decision.action, Action.DEFER))
    return decision


def _with_rule(decision: Decision) -> Decision:
    rule = decision.ruling.winner
    if not rule or not rule.then:
        return decision
    action = Action[rule.then.upper()]
    if action < Action.HOLD and action < decision.action and not is_final(rule):
        return decision._replace(ruling=decision.ruling._replace(winner=None))
    decision = decision._replace(action=action, rule=rule.name)
    if action is Action.DEFER:  # that says nothing of the message
        return decision
    if action is Action.WARN:
        decision = decision._replace(warning=decision.warning or RULE_WARNING)
        if decision.verdict != SPAM:
            return decision
    else:
        decision = decision._replace(warning="")
    verdict, score = (SPAM, CERTAIN_POINTS) if action > Action.WARN else (HAM, -CERTAIN_POINTS)
    return decision._replace(verdict=verdict, score=score, reason=BY_RULE, missing="")


def _without_rule(mail: Evidence, tests: tuple[Test, ...], ruling: Ruling) -> Decision:
    """The rules have a say here only by their points and their threshold."""
    policy = mail.config.policy
    threshold = ruling.threshold(policy.spam_score)
    if settling := _settling(tests):
        decision = Decision(SPAM if settling.points > 0 else HAM, settling.points, settling.reason)
        may_reject = True
    else:
        decision = _by_score(mail, tests, ruling.points, threshold)
        may_reject = decision.reason == "model" and not ham_missing_to_reject(mail.model)
    action = Action.JUNK if decision.verdict == SPAM else Action.DELIVER
    doubts = [test for test in tests if test.kind is Kind.DOUBT and (test.defers or not settling)]
    if doubts and action is Action.DELIVER:
        warning = max(doubts, key=lambda test: test.points).description
        action, decision = Action.WARN, decision._replace(warning=warning)
    if may_reject and policy.reject_score and decision.score >= max(policy.reject_score, threshold):
        action = Action.REJECT
    return decision._replace(action=action, tests=tests, threshold=threshold, ruling=ruling)


def _settling(tests: tuple[Test, ...]) -> Test | None:
    """The test that settles the verdict alone. None lets a payload in."""
    if GTUBE in tests:
        return GTUBE
    has_payload = any(test.is_payload for test in tests)
    return next((t for t in tests if t.reason and (t.points > 0 or not has_payload)), None)


def carried_out(mail: Evidence, decision: Decision, actions: Actions) -> Decision:
    """With the nearest milder action that is possible, and with all that marks the message."""
    policy, category = mail.config.policy, ""
    possible = [Action.DELIVER] if policy.shadow else actions
    milder = (each for each in possible if each < decision.action and decision.calls_for(each))
    action = decision.action if decision.action in possible else max(milder)
    if action is Action.DEFER:  # nobody gets this copy, so nothing marks it
        return decision._replace(action=action, warning="")
    if mail.model.spec.categories and decision.verdict != SPAM:
        category = mail.model.classifier.categories.confident_choice(mail.example.features)
    tag = {Action.DELIVER: "", Action.WARN: policy.warning_tag}.get(action, policy.subject_tag)
    return decision._replace(
        action=action, category=category, subject_tag=tag, is_trial=policy.shadow
    )


def for_exempt_login(decision: Decision) -> Decision | None:
    """What remains of it for a login's mail. None passes that, unless a rule or clamd objects."""
    if decision.action is Action.DEFER or (decision.rule and decision.action > Action.DELIVER):
        return decision
    if decision.action is Action.REJECT and decision.calls_for(Action.DEFER):
        return decision._replace(action=Action.DEFER)  # the score must not hide that clamd failed
    if any(map(is_virus, decision.tests)):
        return decision._replace(action=min(decision.action, Action.JUNK))
    return None


def without_excused(
    mail: Evidence, recipient: Recipient, tests: tuple[Test, ...]
) -> tuple[Test, ...]:
    """Leaves out the doubts and dangers that the recipient's own rescues have answered."""
    override = recipient.override
    is_same_message = bool(override and override.label == HAM and not override.is_of_sender)
    is_excused = mail.model.overrides.is_excused
    return tuple(
        test
        for test in tests
        if test.kind is Kind.SIGN
        or test.is_payload
        or test.defers
        or not (is_same_message or is_excused(recipient.users, mail.sender, test.name))
    )


def with_payloads_held(decisions: list[Decision]) -> list[Decision]:
    """One copy cannot be rejected for some recipients only, and a payload must not reach them."""
    if all(decision.action is Action.REJECT for decision in decisions):
        return decisions
    return [
        each._replace(action=Action.HOLD)
        if each.action is Action.REJECT and each.rule and any(t.is_payload for t in each.tests)
        else each
        for each in decisions
    ]


def for_all(decisions: Sequence[Decision]) -> int:
    """One copy goes to all recipients, so it follows one of their decisions. Returns its index.

    That is the mildest, except that nobody's rescue takes a warning or a danger from the others,
    and that a sender cannot escape a hold, or the stop of their login, by adding a recipient.
    """

    def rank(decision: Decision) -> tuple[bool, bool, Action, bool, float, bool]:
        is_danger = decision.verdict == SPAM and _has_danger(decision.tests)
        action = max(decision.action, Action.WARN)
        is_rescued = REPORTED_HAM in decision.tests
        is_free = action is not Action.HOLD
        return is_free, not is_danger, action, not decision.warning, decision.score, not is_rescued

    stopped = [index for index, decision in enumerate(decisions) if decision.stops_login]
    return min(stopped or range(len(decisions)), key=lambda index: rank(decisions[index]))


def _has_danger(tests: tuple[Test, ...]) -> bool:
    return any(test.kind is Kind.DANGER for test in tests)


def unscanned(config: Config, reason: str) -> Decision:
    policy = config.policy
    return Decision(UNSCANNED, 0.0, reason, threshold=policy.spam_score, is_trial=policy.shadow)


def is_deciding(test: Test, mail: Evidence, decision: Decision) -> bool:
    """Whether the message would be on the other side of the threshold without this test."""
    is_by_score = decision.reason in ("model", "tests") and not decision.ruling.winner
    if is_by_score and _has_only_points(test):
        # Most scores are too far from the threshold for one test to matter.
        weight = weight_of(test, mail.model) * decision.tests.count(test)
        if abs(decision.score - decision.threshold) > abs(weight) + _ROUNDING:
            return False
    others = tuple(other for other in decision.tests if other != test)
    return (decide(mail, others, decision.ruling).verdict == SPAM) != (decision.verdict == SPAM)


def _has_only_points(test: Test) -> bool:
    has_say = test.reason or test.is_payload or test in (REPORTED_HAM, REPORTED_SPAM)
    return test.kind is not Kind.DANGER and not has_say


def weight_of(test: Test, model: Model) -> float:
    return (
        test.points
        if test.reason or test.kind is not Kind.SIGN
        else model.weights.of(test.name, test.points)
    )


def ham_missing_to_reject(model: Model) -> int:
    return max(HAM_TO_REJECT - model.classifier.learned[HAM], 0)


def _by_score(
    mail: Evidence, tests: tuple[Test, ...], of_rules: float, threshold: float
) -> Decision:
    weights = [of_rules, *(weight_of(test, mail.model) for test in tests)]
    missing = ",".join(f"{label}:{n}" for label, n in mail.model.classifier.missing.items())
    # A classifier that is not ready has no say, but the tests can mark spam by themselves.
    points = total = sum(weights) + (0.0 if missing else mail.points)
    if is_danger := _has_danger(tests):
        # Whoever forges a sender can also write friendly text, so nothing in its favour counts.
        points = max(points, sum(weight for weight in weights if weight > 0), threshold)
    points = _clamped(points)
    is_by_tests = bool(missing) or min(total, mail.points) < threshold
    is_rescued = REPORTED_HAM in tests and not is_danger
    if points >= threshold and is_by_tests and not is_rescued:
        return Decision(SPAM, points, "tests", missing=missing)
    if missing:
        held = _held_below(_clamped(total + mail.points), threshold)
        return Decision(UNSURE, held, "not-ready", missing=missing)
    if is_rescued and points > 0:
        return Decision(HAM, 0.0, "reported")
    if REPORTED_SPAM in tests and points < threshold:
        return Decision(SPAM, threshold, "reported")
    return Decision(HAM if points < threshold else SPAM, points, "model")


def _clamped(points: float) -> float:
    return min(max(points, -CERTAIN_POINTS), CERTAIN_POINTS)


def _held_below(points: float, threshold: float) -> float:
    """Keeps the order of scores, but under the threshold: some mail rules read only the score.

    The last point below the threshold takes all higher scores, and ends a tenth short of it.
    """
    knee = threshold - 1
    return points if points <= knee else knee + 0.9 * math.tanh((points - knee) / 10)
