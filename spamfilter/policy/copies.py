"""Turns the recipients' decisions into the copies that a protocol can deliver. Pure.

The proxy makes a copy for each group of recipients with the same outcome. The milter has only one
copy, so at RCPT it defers any recipient whose rules differ from the first recipient's. If the
decisions still differ, the copy follows the harshest rule or danger, or else the mildest decision.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from spamfilter.policy.case import Action
from spamfilter.policy.decision import Decision, Row

ALL_ACTIONS = frozenset(Action)


class Abilities(NamedTuple):
    """What a protocol can do in its position."""

    actions: frozenset[Action] = ALL_ACTIONS
    can_split: bool = False
    can_defer_some: bool = False  # of the recipients, after the message, as LMTP can
    sees_outgoing: bool = True  # outgoing mail passes through here, and so can be signed

    def without(self, *actions: Action) -> "Abilities":
        return self._replace(actions=self.actions.difference(actions))


class Copy(NamedTuple):
    places: list[int]  # of its recipients in the envelope
    leader: int  # the place of the recipient whose decision it follows
    decision: Decision  # the leader's, with the action that is carried out


def copies(decisions: Sequence[Decision], abilities: Abilities) -> list[Copy]:
    actions = [max(each.actions & abilities.actions) for each in decisions]
    if Action.REJECT in actions and min(actions) < Action.REJECT:  # one reply covers all recipients
        return copies(decisions, abilities.without(Action.REJECT))
    must_share_a_deferral = min(actions) < Action.DEFER and not abilities.can_defer_some
    if must_share_a_deferral and abilities.can_split and Action.HOLD in abilities.actions:
        # Hold in place of deferring, so that the other recipients are not delayed.
        actions = [min(action, Action.HOLD) for action in actions]
    groups = defaultdict(list)
    is_whole = not abilities.can_split or (must_share_a_deferral and Action.DEFER in actions)
    for place, (decision, action) in enumerate(zip(decisions, actions, strict=True)):
        marking = action, decision.verdict, decision.warning if action is Action.WARN else ""
        groups[is_whole or marking].append(place)

    def precedence(place: int) -> tuple[int, bool, bool, float, Row]:
        decision, action = decisions[place], actions[place]
        is_stopped = action >= Action.JUNK
        binding = action if is_stopped and decision.row <= Row.DANGER else 0
        # Among passing decisions a warning wins, so one user's rescue cannot remove it for all.
        return -binding, is_stopped, action is not Action.WARN, decision.score, decision.row

    leaders = [min(places, key=precedence) for places in groups.values()]
    return [
        Copy(places, leader, _carried_out(decisions[leader], actions[leader]))
        for places, leader in zip(groups.values(), leaders, strict=True)
    ]


def _carried_out(decision: Decision, action: Action) -> Decision:
    if action is decision.action and (action is Action.WARN or not decision.warning):
        return decision
    warning = decision.warning if action is Action.WARN else ""
    return decision._replace(actions=frozenset([action]), warning=warning)
