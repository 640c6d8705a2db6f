"""Splits a scanned message into a copy for each group of recipients with the same verdict.

The copies go to the next hop one after the other, and the client keeps its own until all are
answered. An LMTP client then gets each recipient's own reply. An SMTP client gets one reply, which
is success only if every copy was taken. So a failure half-way loses nothing, but the retry gives
the recipients of the earlier copies a second one.
"""

import copy
from collections import defaultdict
from typing import NamedTuple

from spamfilter.policy.decision import Action, Actions, Decision
from spamfilter.scan.stages import Scan, Scanner, act, decide


class Copy(NamedTuple):
    scan: Scan
    places: list[int]  # of its recipients in the envelope


def whole(scan: Scan) -> list[Copy]:
    return [Copy(scan, list(range(len(scan.envelope.recipients))))]


def split(scan: Scan, scanner: Scanner, actions: Actions, can_defer_some: bool) -> list[Copy]:
    """Unless `can_defer_some`, a deferral is for all recipients or for none."""
    if len(scan.decisions) < 2 or scan.decision.is_trial or scan.decision.action is Action.DEFER:
        return whole(scan)
    groups = defaultdict(list)
    mildest = min(scan.decisions, key=lambda decision: decision.action)
    for place, decision in enumerate(scan.decisions):
        goes_along = decision.action is Action.DEFER and not can_defer_some
        groups[_marking(mildest if goes_along else decision)].append(place)
    if len(groups) == 1:
        return whole(scan)
    key = scanner.model_file.stamp_key
    copies = [Copy(_narrowed(scan, places, actions, key), places) for places in groups.values()]
    # An SMTP client sends it all again after a deferral, so no copy may go out ahead of one.
    return sorted(copies, key=lambda each: each.scan.decision.action is not Action.DEFER)


def _marking(decision: Decision) -> tuple[Action, str, str]:
    return decision.action, decision.verdict, decision.warning


def _narrowed(scan: Scan, places: list[int], actions: Actions, key: bytes) -> Scan:
    part = copy.copy(scan)
    addresses = tuple(scan.envelope.recipients[place] for place in places)
    part.envelope = scan.envelope._replace(recipients=addresses)
    part.recipients = [scan.recipients[place] for place in places]
    part.rulings = [scan.rulings[place] for place in places]
    if scan.submission:  # a deferral takes only this copy's share off the login's count
        part.submission = scan.submission._replace(recipients=len(places))
    decide(part, actions)
    act(part, key)
    return part
