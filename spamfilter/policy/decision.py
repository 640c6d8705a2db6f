"""What happens to a message, for one recipient. Pure, and the only place where that is decided.

The first `Row` that applies decides. But a further finding or blocking rule must never make the
outcome milder, so a row that stops a message keeps any harsher action of a later row. For example,
spam whose score would reject it is still rejected if it also matches a `junk` rule.
"""

import math
from enum import IntEnum
from typing import NamedTuple

from spamfilter.checks.base import CERTAIN_POINTS, Kind, Test
from spamfilter.checks.senders import REPORTED_HAM, REPORTED_SPAM
from spamfilter.classifier.reports import HAM, SPAM, UNSURE
from spamfilter.policy.case import Action, Case, Finding, Match
from spamfilter.policy.rules import list_entry

UNSCANNED = "unscanned"  # the verdict on mail that passes with no score
BY_RULE, OWN_MAIL = "rule", "authenticated"  # reasons
SCORED_REASONS = ("model", "tests", "reported")  # those for which the classifier's points count
RULE_WARNING = "The postmaster asks you to take care with this message."
SUSPECT_SHARE = 0.6  # of the threshold; from there, a stranger's mail gets a warning
_SUSPECT = "This may be spam, from a sender whom we do not know."
_ROUNDING = 1e-6  # more than a sum of points can be off
_REPORTS = (REPORTED_HAM.name, REPORTED_SPAM.name)


class Row(IntEnum):
    """Of the table in docs/decision.md."""

    OUTAGE = 1  # it needs a server of ours that is down
    PAYLOAD = 2  # it carries a virus or a dangerous file
    ACCOUNT = 3  # its account is stopped, or over its limit
    RULE = 4
    OWN = 5
    DANGER = 6
    REPORT = 7  # the recipient has reported it, or its sender
    SCORE = 8
    DOUBT = 9  # or it is from a stranger, and suspect
    CLEAN = 10


# Each set includes fallbacks, for a position in the mail flow that cannot do the harshest action.
_PASS = frozenset([Action.DELIVER])
_JUNK = _PASS | {Action.JUNK}
_OF_RULE = {
    Action.WARN: _PASS | {Action.WARN},
    Action.JUNK: _JUNK,
    Action.HOLD: _JUNK | {Action.HOLD},
    Action.DEFER: _PASS | {Action.DEFER},
    Action.REJECT: _JUNK | {Action.HOLD, Action.REJECT},
}


class Decision(NamedTuple):
    row: Row
    verdict: str
    score: float
    reason: str
    actions: frozenset[Action] = _PASS  # that are called for; the harshest possible one is taken
    warning: str = ""  # one sentence, for mail that passes with a doubt
    rule: Match | None = None  # the one whose action counted
    case: Case = Case()

    @property
    def action(self) -> Action:
        return max(self.actions)

    @property
    def threshold(self) -> float:
        return _threshold(self.case)

    @property
    def shown_score(self) -> float:
        """Rounded down, so that 4.96 is not shown as a 5.0 that is no spam."""
        return math.floor(self.score * 10 + 1e-9) / 10

    @property
    def missing(self) -> str:
        return self.case.missing if self.reason in ("not-ready", "tests") else ""

    @property
    def test_names(self) -> list[str]:
        return [] if self.reason == OWN_MAIL else [each.name for each in self.case.counted]

    @property
    def rule_name(self) -> str:
        """Empty for an allow or deny entry, which shows as the reason."""
        return self.rule.name if self.rule and not list_entry(self.rule.name) else ""

    @property
    def rules(self) -> list[Match]:
        """All that had a say, the one with the action first."""
        proven = [rule for rule in self.case.rules if not rule.is_unproven]
        thresholds = [rule for rule in proven if rule.spam_score]
        return [*filter(None, [self.rule]), *(r for r in proven if r.points), *thresholds[:1]]


def decide(case: Case) -> Decision:
    found = [(finding.test, finding.points) for finding in case.counted]
    rules = [rule for rule in case.rules if rule.action is not None and not rule.is_unproven]
    permits = [rule for rule in rules if rule.action is Action.DELIVER]
    named = [name for rule in permits for name in rule.tests]
    has_payload = any(test.is_payload and test.name not in named for test, _ in found)
    permit = permits[0] if permits and not has_payload else None
    if has_payload:
        decision = _by_content(case, found)._replace(row=Row.PAYLOAD)
    elif case.is_own:
        decision = Decision(Row.OWN, UNSCANNED, 0.0, OWN_MAIL, rule=permit)
    elif permit:
        decision = Decision(Row.RULE, HAM, -CERTAIN_POINTS, _reason(permit), rule=permit)
    else:
        decision = _by_content(case, found)
    # A `deliver` rule overrides the rules after it, except those that stop an account.
    end = rules.index(permit) if permit else len(rules)
    blocks = [r for at, r in enumerate(rules) if r.action and (at < end or r.stops_account)]
    blocks.reverse()  # the decision names the last rule applied, so a tie goes to the first rule
    for rule in sorted(blocks, key=lambda rule: rule.action or 0):
        decision = _with_rule(decision, rule)
    if outage := next((test for test, _ in found if test.defers), None):
        actions = decision.actions | {Action.WARN, Action.DEFER}
        decision = decision._replace(row=Row.OUTAGE, actions=actions, warning=outage.description)
    return decision._replace(case=case)


def _with_rule(decision: Decision, rule: Match) -> Decision:
    """For a rule that warns, or that stops the message."""
    assert rule.action
    is_harshest = rule.action >= decision.action
    if rule.action is Action.WARN and not is_harshest:
        return decision
    # A stopped account may be innocent, so its mail waits unmarked.
    actions = _PASS | {rule.action} if rule.stops_account else _OF_RULE[rule.action]
    if is_harshest and Action.JUNK in actions:
        decision = decision._replace(verdict=SPAM, score=CERTAIN_POINTS, reason=_reason(rule))
    return decision._replace(
        row=min(decision.row, Row.ACCOUNT if rule.stops_account else Row.RULE),
        actions=decision.actions | actions,
        warning=decision.warning or RULE_WARNING * (rule.action is Action.WARN),
        rule=rule,
    )


def _reason(rule: Match) -> str:
    return f"{entry.setting}-list" if (entry := list_entry(rule.name)) else BY_RULE


def _by_content(case: Case, found: list[tuple[Test, float]]) -> Decision:
    """Decides by the rows from DANGER on. Here rules only add points or set the threshold."""
    threshold, names = _threshold(case), [test.name for test, _ in found]
    weights = [points for _, points in found]
    weights.append(sum(rule.points for rule in case.rules if not rule.is_unproven))
    is_ready = not (case.missing or case.fault)
    total = sum(weights) + case.text_points * is_ready
    score, is_by_model = _clamped(total), is_ready and min(total, case.text_points) >= threshold
    reason, may_reject = "model" if is_by_model else "tests", is_by_model and case.is_model_proven
    if certain := next((test for test, points in found if test.reason and points > 0), None):
        row, score, reason, may_reject = Row.DANGER, CERTAIN_POINTS, certain.reason, True
    elif any(test.kind is Kind.DANGER for test, _ in found):
        # Whoever forges a sender can also write friendly text, so nothing in its favour counts.
        against = sum(weight for weight in weights if weight > 0)
        row, score = Row.DANGER, _clamped(max(score, against, threshold))
    elif REPORTED_HAM.name in names:
        reason = "model" if is_ready and score <= 0 else "reported"
        return _passed(Decision(Row.REPORT, HAM, min(score, 0.0), reason), found)
    elif REPORTED_SPAM.name in names:
        row, score = Row.REPORT, max(score, threshold)
        reason = "reported" if total < threshold else reason
    elif score >= threshold:
        row = Row.SCORE
    else:
        return _passed(_below_threshold(case, total), found, _suspicion(case, found, total))
    is_rejected = may_reject and case.reject_score and score >= max(case.reject_score, threshold)
    return Decision(row, SPAM, score, reason, _JUNK | {Action.REJECT} if is_rejected else _JUNK)


def _below_threshold(case: Case, total: float) -> Decision:
    if case.missing:
        score = _held_below(_clamped(total + case.text_points), _threshold(case))
        return Decision(Row.CLEAN, UNSURE, score, "not-ready")
    return Decision(
        Row.CLEAN, UNSCANNED if case.fault else HAM, _clamped(total), case.fault or "model"
    )


def _suspicion(case: Case, found: list[tuple[Test, float]], total: float) -> str:
    """The warning, with its main cause, for a stranger's mail that scores near the threshold."""
    if not case.is_stranger or total < SUSPECT_SHARE * _threshold(case):
        return ""
    reasons = [(points, test.description) for test, points in found]
    reasons += [(rule.points, RULE_WARNING) for rule in case.rules if not rule.is_unproven]
    if not (case.missing or case.fault):
        reasons.append((case.text_points, "It resembles mail that was reported as spam."))
    return f"{_SUSPECT} {max(reasons)[1]}"


def _passed(decision: Decision, found: list[tuple[Test, float]], warning: str = "") -> Decision:
    """Adds the warning of the doubt with the most points or, if there is no doubt, `warning`."""
    if doubts := [test for test, _ in found if test.kind is Kind.DOUBT]:
        warning = max(doubts, key=lambda test: test.points).description
    if not warning:
        return decision
    row = min(decision.row, Row.DOUBT)
    return decision._replace(row=row, actions=_OF_RULE[Action.WARN], warning=warning)


def is_deciding(finding: Finding, decision: Decision) -> bool:
    """Whether the message would be on the other side of the threshold without this finding."""
    if not finding.points and finding.name not in _REPORTS:
        return False
    case = decision.case
    is_far = abs(decision.score - decision.threshold) > abs(finding.points) + _ROUNDING
    if is_far and decision.row >= Row.SCORE and decision.verdict != UNSURE:
        return False  # most scores are too far from the threshold for one finding to matter
    others = tuple(other for other in case.findings if other is not finding)
    # An allow or deny entry is both a finding and a rule.
    rules = tuple(rule for rule in case.rules if _reason(rule) != finding.test.reason)
    without = decide(case._replace(findings=others, rules=rules))
    return (without.verdict == SPAM) != (decision.verdict == SPAM)


def _threshold(case: Case) -> float:
    of_rules = (rule.spam_score for rule in case.rules if not rule.is_unproven)
    return next(filter(None, of_rules), case.spam_score) if case.rules else case.spam_score


def _clamped(points: float) -> float:
    return min(max(points, -CERTAIN_POINTS), CERTAIN_POINTS)


def _held_below(points: float, threshold: float) -> float:
    """Squeezes the score below the threshold, since some mail rules read only the score.

    Scores above threshold - 1 keep their order, and approach threshold - 0.1.
    """
    knee = threshold - 1
    return points if points <= knee else knee + 0.9 * math.tanh((points - knee) / 10)
