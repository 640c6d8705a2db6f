"""Stops an account that behaves as if it were stolen, and defers one that sends too much.

What a thief writes often looks like good mail, and an honest mailing often looks like spam. So only
behaviour counts. A *stranger* is an outside recipient whom the site has never written to. Owners
write to many strangers from their usual networks, and to people they know from anywhere. Only a
thief writes to many strangers from a new network. `sendmail` and most webmail show no network, so
an account is also stopped if it sends one text to more strangers than an honest mailing would.
"""

import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from spamfilter.config import Config
from spamfilter.config.rules import Rule
from spamfilter.ledger.rules import STOLEN
from spamfilter.ledger.submissions import DAY, Event, Journal, Submission
from spamfilter.policy.conditions import login_name
from spamfilter.reputation.aliases import id_of
from spamfilter.reputation.networks import SETTLING_SECONDS

# Both are counted over the last day.
STRANGERS_FROM_NEW_NETWORKS = 80
STRANGERS_WITH_ONE_TEXT = 1000
# Past this many strangers from new networks, the account's recipients are not learned as
# correspondents.
_SUSPECT_STRANGERS = 50
_MINUTE, _HOUR = 60, 3600
_HANDOVER_SECONDS = 3  # until every worker has a stopped account's new rule
OVER_LIMIT = Rule("outbound.recipients_per_hour", then="defer")


def stolen_rule(account: str) -> Rule:
    name = login_name(account)
    spelled = re.sub(r"[^\w.@+-]", "_", name)[:100]
    suffix = "" if spelled == name else f"-{id_of(account).hex()[:6]}"
    return Rule(f"{STOLEN}{spelled}{suffix}", login=name, then="hold")


class AccountState(NamedTuple):
    """An account's state, with its latest message counted."""

    is_over_limit: bool = False
    reason_to_stop: str = ""
    is_stopped: bool = False  # just now; the rule that stops it may not have reached this worker
    is_suspect: bool = False


class _Window:
    """Counts over a sliding window of time. Records may arrive out of order."""

    def __init__(self, seconds: int, step: int) -> None:
        self._steps, self._step = seconds // step, step
        self._counts = defaultdict[int, Counter[bytes]](Counter)

    def add(self, time: float, count: int, key: bytes = b"") -> None:
        if count:
            self._drop_before(time - self._steps * self._step)  # another host's clock may be ahead
            self._counts[int(time // self._step)][key] += count

    def total(self, now: float, key: bytes = b"") -> int:
        self._drop_before(now)
        return sum(counts[key] for counts in self._counts.values())

    def _drop_before(self, now: float) -> None:
        for old in [at for at in self._counts if at < now // self._step - self._steps]:
            del self._counts[old]


class Activity:
    """What one account has sent lately."""

    def __init__(self) -> None:
        self.networks: dict[bytes, float] = {}  # when each was first seen, in that order
        self._stopped = self._vouched_for = 0.0
        self._start_anew()

    def add(self, record: Submission) -> None:
        if record.event == Event.STOPPED:
            # From here a rule stops the account. Once that is removed, the counts start at zero.
            self._stopped = max(self._stopped, record.time)
            self._start_anew()
        elif record.event == Event.VOUCHED_FOR:
            self._vouched_for = record.time
        elif record.time > self._stopped + _HANDOVER_SECONDS:
            self.networks.setdefault(record.network, record.time)
            self._recipients.add(record.time, record.recipients)
            self._by_text.add(record.time, record.strangers, record.text)
            self._from_new.add(
                record.time, record.strangers * (record.event == Event.SENT_FROM_NEW)
            )

    def state(self, latest: Submission, limit: int | None) -> AccountState:
        now = latest.time
        if now <= self._stopped + _HANDOVER_SECONDS and now > self._vouched_for:
            return AccountState(is_stopped=True, is_suspect=True)
        # A message that is over the limit by itself could otherwise never go.
        if limit and self._recipients.total(now) > max(limit, latest.recipients):
            return AccountState(is_over_limit=True)
        if now < self._vouched_for + DAY:
            return AccountState()
        from_new, with_text = self._from_new.total(now), self._by_text.total(now, latest.text)
        reason = ""
        if from_new > STRANGERS_FROM_NEW_NETWORKS:
            reason = f"it wrote to {from_new:,} strangers from networks that it had not used"
        elif with_text > STRANGERS_WITH_ONE_TEXT:
            reason = f"it sent one text to {with_text:,} strangers"
        return AccountState(
            False, reason, bool(reason), bool(reason) or from_new > _SUSPECT_STRANGERS
        )

    def _start_anew(self) -> None:
        self._recipients = _Window(_HOUR, _MINUTE)
        self._from_new, self._by_text = _Window(DAY, _HOUR), _Window(DAY, _HOUR)


class Watch:
    """One worker's view of all accounts. It uses files, so one thread makes all calls."""

    def __init__(self, config: Config) -> None:
        self._limit = config.outbound.recipients_per_hour
        self._journal = Journal(Path(config.state_dir))
        self._activity = defaultdict[bytes, Activity](Activity)

    def catch_up(self) -> None:
        for record in self._journal.read_new():
            self._activity[record.account].add(record)

    def seems_usual(self, submission: Submission) -> bool:
        """For an account with no known network: whether this is its first, or is an hour old."""
        self.catch_up()
        seen, network = self._activity[submission.account].networks, submission.network
        has_settled = seen.get(network, submission.time) <= submission.time - SETTLING_SECONDS
        return has_settled or next(iter(seen), network) == network

    def count(self, submission: Submission) -> AccountState:
        """Appends the submission, then judges it in journal order, so that workers cannot race."""
        self._journal.append([submission])
        state = AccountState()
        for record in self._journal.read_new():
            (activity := self._activity[record.account]).add(record)
            if record.id == submission.id:
                state = activity.state(record, self._limit)
        return state

    def take_back(self, submission: Submission) -> None:
        self._journal.append([submission.undone()])
