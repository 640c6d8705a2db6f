"""Stops a login that sends too much, or whose mail keeps scoring as spam.

Each spam adds to the suspicion of a login, in messages and in recipients, and each good message
takes a little away. So an honest user's stray false positives never add up, and a thief gains
little by mixing in good mail.
"""

import re
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field
from pathlib import Path

from spamfilter.checks.antivirus import VIRUS
from spamfilter.checks.content import GTUBE
from spamfilter.classifier.reports import HAM, UNSURE
from spamfilter.config import Config
from spamfilter.config.rules import Rule
from spamfilter.ledger.rules import STOLEN
from spamfilter.ledger.submissions import DAY, MESSAGE_BYTES, Event, Journal, Submission
from spamfilter.policy.case import Case
from spamfilter.policy.conditions import login_name
from spamfilter.policy.decision import decide
from spamfilter.reputation.aliases import id_of

SPAM_MESSAGES, SPAM_RECIPIENTS = 3, 50  # with both, a login is taken for stolen
MOST_SPAM_RECIPIENTS = 150  # or with more than these, in however few messages
HAM_WEIGHT = 0.2
_HOUR = 3600
_HANDOVER_SECONDS = 3  # until every worker has a stolen login's new rule
OVER_LIMIT = Rule("outbound.recipients_per_hour", then="defer")


def stolen_rule(login: str) -> Rule:
    name = login_name(login)
    spelled = re.sub(r"[^\w.@+-]", "_", name)[:100]
    suffix = "" if spelled == name else f"-{id_of(login).hex()[:6]}"
    return Rule(f"{STOLEN}{spelled}{suffix}", login=name, then="defer")


def verdict_on_login(case: Case) -> str:
    """What a message says of the login that sent it.

    Honest users mail scripts and the test string too, and a thief is on the user's own lists.
    """
    kept = [f for f in case.findings if f.test is VIRUS or not (f.test.is_payload or f.test.reason)]
    verdict = decide(case._replace(findings=tuple(kept), rules=(), is_own=False)).verdict
    is_test = any(finding.name == GTUBE.name for finding in case.findings)
    return UNSURE if verdict == HAM and is_test else verdict


def _message(queue_id: str) -> bytes:
    """A mail server hands a queued message over in many copies, which count as one message."""
    return id_of(queue_id)[:MESSAGE_BYTES] if queue_id else b""


@dataclass(slots=True)
class Activity:
    """Of one login."""

    last_hour: deque[Submission] = field(default_factory=deque)
    recipients: int = 0  # in those
    spam_messages: float = 0.0
    spam_recipients: float = 0.0
    last_spam: float = 0.0
    recent_spam: deque[bytes] = field(default_factory=lambda: deque(maxlen=SPAM_MESSAGES))
    stopped: float = 0.0
    awaits_rule: bool = False  # it was taken for stolen, and its rule is not stored yet

    def add(self, submission: Submission) -> None:
        count = submission.recipients
        self.advance(submission.time)
        self.last_hour.append(submission)
        self.recipients += count
        if submission.event == Event.STOPPED:
            # Its rule takes over, and whoever removes that gives the login a new start.
            self.stopped, self.spam_messages, self.spam_recipients = submission.time, 0.0, 0.0
            self.awaits_rule = False
        elif submission.event == Event.SPAM and submission.time > self.stopped:
            is_copy = submission.message in self.recent_spam
            if count > 0 and not is_copy:
                self.recent_spam.append(submission.message)
                self._suspect(1, count)
            elif count < 0 and is_copy:
                self.recent_spam.remove(submission.message)  # so that its retry counts
                self._suspect(-1, count)
            else:
                self._suspect(0, count)
            self.last_spam = submission.time
        elif submission.event == Event.HAM and count > 0:
            self._suspect(-HAM_WEIGHT, -HAM_WEIGHT * count)

    def advance(self, now: float) -> None:
        while self.last_hour and self.last_hour[0].time <= now - _HOUR:
            self.recipients -= self.last_hour.popleft().recipients
        if self.last_spam < now - DAY:
            self.spam_messages = self.spam_recipients = 0.0

    def is_stolen_with(self, spam_recipients: int, message: bytes = b"") -> bool:
        """If it now sent spam to so many."""
        recipients = self.spam_recipients + spam_recipients
        messages = self.spam_messages + (message not in self.recent_spam)
        keeps_on = messages >= SPAM_MESSAGES and recipients >= SPAM_RECIPIENTS
        return keeps_on or recipients > MOST_SPAM_RECIPIENTS

    def _suspect(self, messages: float, recipients: float) -> None:
        self.spam_messages = max(self.spam_messages + messages, 0.0)
        self.spam_recipients = max(self.spam_recipients + recipients, 0.0)


class Logins:
    """One worker's view of all logins. It reads and writes files, so one thread makes all calls."""

    def __init__(self, config: Config) -> None:
        self._limit = config.outbound.recipients_per_hour
        self._journal = Journal(Path(config.state_dir))
        self._activity: defaultdict[bytes, Activity] = defaultdict(Activity)

    def catch_up(self) -> None:
        for submission in self._journal.read_new():
            self._activity[submission.login].add(submission)

    def stopping_rule(
        self, login: str, recipients: int, is_spam: bool, queue_id: str = ""
    ) -> Rule | None:
        """None if the message may go."""
        self.catch_up()
        activity, now = self._activity[id_of(login)], time.time()
        activity.advance(now)
        if activity.awaits_rule or 0 <= now - activity.stopped < _HANDOVER_SECONDS:
            return stolen_rule(login)
        if is_spam and activity.is_stolen_with(recipients, _message(queue_id)):
            activity.awaits_rule = True
            return stolen_rule(login)
        # A message that is over the limit by itself could otherwise never go.
        if self._limit and activity.recipients > max(self._limit - recipients, 0):
            return OVER_LIMIT
        return None

    def count(self, login: str, recipients: int, verdict: str, queue_id: str = "") -> Submission:
        submission = Submission.now(id_of(login), recipients, Event.of(verdict), _message(queue_id))
        self._journal.append([submission])
        return submission

    def take_back(self, counted: Submission) -> None:
        undone = Submission.now(counted.login, -counted.recipients, counted.event, counted.message)
        self._journal.append([undone])

    def awaits_rule(self, login: str) -> bool:
        return self._activity[id_of(login)].awaits_rule
