"""What became of each recipient's copy of a message, from its arrival until now.

A row says how the message was passed on. The ledger says what recalls and users did to it later.
Nothing looks into a mailbox, so a move that taught the filter nothing is not known.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from itertools import chain
from typing import NamedTuple

from spamfilter.classifier.reports import HAM, IMPORT, SPAM, fold_user, is_same_user
from spamfilter.history.entries import HistoryEntry
from spamfilter.history.row import HistoryRow
from spamfilter.history.table import History
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.precedence import StoredEntry
from spamfilter.ledger.recalls import NotedMove, moves_of
from spamfilter.reputation.aliases import id_of

RETRIES_READ = 500  # Postfix tries about 120 times in the five days that it keeps a message
_MAILBOX_SOURCES = ("maildir", "imap", "spool", IMPORT)  # other reports move no mail


class Outcome(StrEnum):
    """In the words that lists show."""

    INBOX = "inbox"
    WARNED = "inbox with a warning"
    SENT = "sent"  # the site's own mail, to wherever
    FORWARDED = "forwarded"  # to another site, which files it as it likes
    JUNK = "Junk"
    HELD = "held"
    DEFERRED = "deferred"
    REFUSED = "refused"  # by the next hop
    REJECTED = "rejected"  # by us
    RELEASED = "released"
    DISCARDED = "discarded"
    MOVED_TO_JUNK = "moved to Junk"
    RESCUED = "moved out of Junk"
    RECALLED = "recalled"
    PUT_BACK = "recall undone"
    MAYBE_RECALLED = "perhaps recalled"  # from a mailbox that this address may be an alias of

    @property
    def is_delivered(self) -> bool:
        return self not in (self.HELD, self.DISCARDED, self.DEFERRED, self.REFUSED, self.REJECTED)


_FILED = (Outcome.INBOX, Outcome.WARNED, Outcome.JUNK)


class Event(NamedTuple):
    time: float
    outcome: Outcome


class Delivery(NamedTuple):
    recipient: str  # empty if the protocol named none
    users: set[str]  # whose mailboxes mail to that address has been seen in
    reply: str  # of the next hop
    events: list[Event]  # the arrival, and then all that changed it

    @property
    def outcome(self) -> Outcome:
        return self.events[-1].outcome


def deliveries(
    ledger: Ledger,
    entries: Sequence[HistoryEntry],
    forwarded: Callable[[set[str]], set[str]] = lambda _: set(),
) -> dict[int, list[Delivery]]:
    """The outcome for each recipient, by row id.

    `forwarded` returns those of the given addresses whose mail is forwarded to another site.
    """
    by_row = {entry.id: as_recorded(entry.row) for entry in entries}
    filed = [each for each in chain(*by_row.values()) if each.outcome in _FILED]
    elsewhere = forwarded({each.recipient for each in filed})
    for each in (each for each in filed if each.recipient in elsewhere):
        each.events[0] = each.events[0]._replace(outcome=Outcome.FORWARDED)
    aliases = ledger.stored_about(id_of(each.recipient) for each in chain(*by_row.values()))
    for each in chain(*by_row.values()):
        each.users.update(alias.user for alias in aliases[id_of(each.recipient)] if alias.user)
    reports = {entry.row.message: entry.reports for entry in entries}
    recalled = moves_of(ledger, reports)
    moves = {message: _Moves(recalled[message], reports[message]) for message in reports}
    for entry in entries:
        moves[entry.row.message].add_to(by_row[entry.id], entry.row.time)
    return by_row


def as_recorded(row: HistoryRow) -> list[Delivery]:
    """As far as the row alone tells."""
    recipients = row.recipients or [""]
    has_own_replies = len(row.replies) == len(recipients)
    replies = row.replies if has_own_replies else [*row.replies, ""][:1] * len(recipients)
    ends = []
    if end := row.hold_end:
        ends.append(Event(end.time, Outcome.RELEASED if end.is_released else Outcome.DISCARDED))
    return [
        Delivery(recipient, set(), reply, [Event(row.time, _on_arrival(row, reply)), *ends])
        for recipient, reply in zip(recipients, replies, strict=True)
    ]


def retries(ledger: Ledger, entry: HistoryEntry) -> dict[str, int]:
    """For each recipient, the first later row of the message that was not deferred for them."""
    select = f"SELECT id FROM history WHERE message = ? AND id > ? ORDER BY id LIMIT {RETRIES_READ}"
    later = ledger.database.run(select, (entry.row.message, entry.id)) if entry.row.message else []
    return {
        each.recipient: number
        for number, row in History(ledger).rows(number for (number,) in later[::-1]).items()
        for each in as_recorded(row)
        if each.outcome is not Outcome.DEFERRED
    }


def _on_arrival(row: HistoryRow, reply: str) -> Outcome:
    if row.action in (Outcome.HELD, Outcome.REJECTED):
        return Outcome(row.action)
    # LMTP answers for each recipient, and the row's action is the worst of those answers.
    if row.action in (Outcome.DEFERRED, Outcome.REFUSED) and not reply.startswith("2"):
        return {"4": Outcome.DEFERRED, "5": Outcome.REFUSED}.get(reply[:1], Outcome(row.action))
    if (row.other_verdict or row.verdict) == SPAM and not row.is_exempt:
        return Outcome.JUNK  # in a trial, the other filter files the mail
    if row.login or row.is_exempt:
        return Outcome.SENT
    return Outcome.WARNED if row.warning and not row.other_verdict else Outcome.INBOX


class _Moves:
    """What recalls and users have done to all the copies of one message."""

    def __init__(self, by_recalls: list[NotedMove], reports: list[StoredEntry]) -> None:
        moves = [
            (owner, Event(time, Outcome.PUT_BACK if is_back else Outcome.RECALLED))
            for owner, time, is_back in by_recalls
        ]
        self._recalled = [move for move in moves if move[1].outcome is Outcome.RECALLED]
        for report in reports:
            is_move = report.label == SPAM or (report.label == HAM and not report.inferred)
            if is_move and report.user and report.source in _MAILBOX_SOURCES:
                outcome = Outcome.MOVED_TO_JUNK if report.label == SPAM else Outcome.RESCUED
                moves.append((report.user, Event(report.time, outcome)))
        # By local part, since a message may have thousands of recipients and as many moves.
        self._by_name = defaultdict(list)
        for user, event in moves:
            self._by_name[_local_part(user)].append((user, event))

    def add_to(self, copies: list[Delivery], arrived: float) -> None:
        known = {user for copy in copies for user, _ in self._behind(copy)}
        # The latest recall from a mailbox that none of these addresses is known to lead to.
        stray = next((e.time for user, e in reversed(self._recalled) if user not in known), 0.0)
        for copy in copies:
            if copy.outcome.is_delivered:
                copy.events.extend(sorted({e for e in self._own(copy) if e.time >= arrived}))
            is_in_inbox = copy.outcome in (Outcome.INBOX, Outcome.WARNED)
            if is_in_inbox and stray >= arrived and not copy.users:
                copy.events.append(Event(stray, Outcome.MAYBE_RECALLED))

    def _own(self, copy: Delivery) -> Iterator[Event]:
        """The moves of this copy. At a shared address, one user's move does not count for all."""
        for user, event in self._behind(copy):
            is_postmasters = event.outcome in (Outcome.RECALLED, Outcome.PUT_BACK)
            if is_postmasters or len(copy.users) == 1 or is_same_user(user, copy.recipient):
                yield event

    def _behind(self, copy: Delivery) -> Iterator[tuple[str, Event]]:
        for name in (copy.recipient, *copy.users):
            moves = self._by_name.get(_local_part(name), [])
            yield from (move for move in moves if is_same_user(move[0], name))


def _local_part(name: str) -> str:
    return fold_user(name).partition("@")[0]
