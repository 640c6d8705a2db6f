"""From each recipient's decision to the copies that a protocol can deliver. Pure.

The proxy gives a copy to each group of recipients with the same outcome. The milter has only one
copy, so it defers at RCPT whoever has other rules than the first recipient. Where decisions still
differ, the one copy follows the harshest rule or danger, and otherwise the mildest decision.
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
    sees_outgoing: bool = True  # mail that leaves the site comes by, and can be signed

    def without(self, *actions: Action) -> "Abilities":
        return self._replace(actions=self.actions.difference(actions))


class Copy(NamedTuple):
    places: list[int]  # of its recipients in the envelope
    leader: int  # the place of the recipient whose decision it follows
    decision: Decision  # that one, with the action that is carried out


def copies(decisions: Sequence[Decision], abilities: Abilities) -> list[Copy]:
    actions = [max(each.actions & abilities.actions) for each in decisions]
    if Action.REJECT in actions and min(actions) < Action.REJECT:  # one reply answers for all
        return copies(decisions, abilities.without(Action.REJECT))
    must_share_a_deferral = min(actions) < Action.DEFER and not abilities.can_defer_some
    if must_share_a_deferral and abilities.can_split and Action.HOLD in abilities.actions:
        actions = [min(action, Action.HOLD) for action in actions]  # the others need not wait
    groups = defaultdict(list)
    is_whole = not abilities.can_split or (must_share_a_deferral and Action.DEFER in actions)
    for place, (decision, action) in enumerate(zip(decisions, actions, strict=True)):
        marking = action, decision.verdict, decision.warning if action is Action.WARN else ""
        groups[is_whole or marking].append(place)

    def precedence(place: int) -> tuple[int, bool, bool, float, Row]:
        decision, action = decisions[place], actions[place]
        is_stopped = action >= Action.JUNK
        binding = action if is_stopped and decision.row <= Row.DANGER else 0
        # Of those that pass, a warning comes first: one user's rescue takes none from the others.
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
