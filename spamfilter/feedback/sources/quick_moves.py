"""Finds the moves that were made before a pass could see the message where it was delivered.

A marked message that is first seen in the inbox was rescued, or was filed there by the user's own
rule. An unmarked one that is first seen in Junk was moved there, or was filed by another filter.
Each counts as moved only if the folder that it would have left shows that it was there:

- In a Maildir, Dovecot's index log names each message that left. That settles it.
- Over IMAP, the message must have been saved later than it was delivered, and the folder's UIDNEXT
  must show that enough messages came and went there unseen.
"""

import time
from collections import Counter
from collections.abc import Callable, Container
from typing import NamedTuple

from spamfilter.classifier.reports import Report
from spamfilter.feedback.collector import Collector
from spamfilter.feedback.folders import Folder, Role
from spamfilter.feedback.meaning import Change, MailboxEvent

NEW_SECONDS = 120  # since delivery; a few times the longest pause between two passes
_SAVING_SECONDS = 2  # a delivery may begin in one second and end in the next


class Arrival(NamedTuple):
    """A message that is seen for the first time, in any folder."""

    key: str
    delivery: bytes
    event: MailboxEvent
    is_scanned: bool  # so it was delivered, and not uploaded
    delivered_at: float
    saved_at: float  # in this folder; 0 if the server does not say
    report: Report | None  # stored if the message turns out to have been moved here

    @property
    def is_new(self) -> bool:
        return self.delivered_at > time.time() - NEW_SECONDS

    @property
    def was_moved(self) -> bool:
        return self.saved_at >= self.delivered_at + _SAVING_SECONDS


class QuickMoves:
    """For one pass over one mailbox."""

    def __init__(
        self,
        collector: Collector,
        mailbox: str,
        keys_that_left: Callable[[Role], Container[str] | None] = lambda _: None,
    ) -> None:
        """`keys_that_left` gives None if the folders of that role keep no such record."""
        self.arrivals: list[Arrival] = []
        self.unseen: Counter[Role] = Counter()  # messages that came and went since the last pass
        self.is_first_look = True  # at this mailbox
        self._collector = collector
        self._mailbox = mailbox
        self._keys_that_left = keys_that_left

    def follow(self, read_folders: Callable[[], None]) -> None:
        """Calls `read_folders`, then reports the moves that were made before we saw the message."""
        read_folders()
        # Junk is read last, so a message may have left it for a folder that was already read.
        if self.unseen[Role.JUNK]:
            self._collector.commit()
            read_folders()
        # At the first look, nobody knows when older mail was moved, or by whom.
        arrivals = [a for a in self.arrivals if a.is_new or not self.is_first_look]
        for arrival in self._rescued(arrivals):
            self._report(arrival, MailboxEvent(Folder(Role.JUNK), Change.LEFT, arrival.event.time))
        outside_inbox = [a for a in arrivals if a.event.folder.role is not Role.INBOX]
        for arrival in self._that_left(Role.INBOX, outside_inbox):
            if arrival.event.folder.role is Role.JUNK:
                self._report(arrival, arrival.event._replace(was_elsewhere=True))

    def _rescued(self, arrivals: list[Arrival]) -> list[Arrival]:
        marked = [
            arrival
            for arrival in arrivals
            if arrival.event.is_marked
            and not self._collector.is_in_junk(self._mailbox, arrival.delivery)
        ]
        return self._that_left(Role.JUNK, marked)

    def _that_left(self, role: Role, arrivals: list[Arrival]) -> list[Arrival]:
        if not any(arrival.report for arrival in arrivals):
            return []
        if (keys := self._keys_that_left(role)) is not None:
            return [arrival for arrival in arrivals if arrival.key in keys]
        moved = [arrival for arrival in arrivals if arrival.is_scanned and arrival.was_moved]
        if role is Role.JUNK and self.unseen[Role.INBOX]:
            # Marked mail in any other folder may have come from the inbox.
            moved = [arrival for arrival in moved if arrival.event.folder.role is Role.INBOX]
        return moved if len(moved) <= self.unseen[role] else []

    def _report(self, arrival: Arrival, event: MailboxEvent) -> None:
        if arrival.report:
            self._collector.observe_late(self._mailbox, arrival.delivery, event, arrival.report)
