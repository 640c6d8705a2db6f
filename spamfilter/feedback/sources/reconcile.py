"""Follows one folder of a user's mailbox, be it a Maildir or IMAP: what came, changed and left."""

import math
import time
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from spamfilter.classifier.reports import HAM, IMPORT, SPAM
from spamfilter.feedback.collector import Collector
from spamfilter.feedback.folders import Folder, Role
from spamfilter.feedback.meaning import ANSWERED, FLAGGED, KEYWORDS, SEEN, Change, MailboxEvent
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.feedback.sources.quick_moves import Arrival, QuickMoves
from spamfilter.feedback.sync_state import FolderVersion, Item

# Mail older than this that is in an ordinary folder when we first look is left to the import.
FIRST_LOOK_DAYS = 30
UNCONTESTED_DAYS = 2  # that users have to correct a verdict before the message may be sampled
_DAY = 86400
# Mail that is left to the import is never read, so it has no delivery id. Its arrival time, which a
# move preserves, is used instead.
_UNREAD = b"arrived at "


class Listing(NamedTuple):
    """A folder as it is now. Messages flagged as deleted are left out."""

    id: str  # begins with `mailbox`
    mailbox: str
    user: str
    folder: Folder
    version: FolderVersion
    flags: Mapping[str, frozenset[str]]  # by each message's key
    arrival: Callable[[str], float]
    fetch: Callable[[str], bytes | None]  # empty if unfit to learn; None to try again later
    # If set, only these keys came, left, changed or are due, and `flags` need hold no others.
    changed: Collection[str] | None = None
    most_reads: float = math.inf  # the rest is left to a later pass
    next_uid: int = 0  # IMAP's UIDNEXT
    saved: Callable[[str], float] = lambda _: 0.0  # when a message was put into this folder


def reconcile(collector: Collector, listing: Listing, quick_moves: QuickMoves) -> bool:
    """Reports how the folder differs from the sync state. Returns whether all could be read."""
    return _Reconciliation(collector, listing, quick_moves).run()


class _Reconciliation:
    def __init__(self, collector: Collector, listing: Listing, quick_moves: QuickMoves) -> None:
        self._quick_moves = quick_moves
        self._collector = collector
        self._listing = listing
        self._now = time.time()
        self._known = collector.sync_state.items(listing.id, listing.changed)
        self._reads = 0
        self._last_version = collector.sync_state.version(listing.id)
        # The stored identity ends in the folder's UIDNEXT at that time, if that was known.
        stored = self._last_version.identity if self._last_version else " 1"
        self._last_identity, _, next_uid = stored.partition(" ")
        self._last_next_uid = int(next_uid or 0)
        self._kept_seconds = collector.config.feedback.kept_days * _DAY
        self._is_junk = listing.folder.role is Role.JUNK

    def run(self) -> bool:
        collector, listing, sync_state = self._collector, self._listing, self._collector.sync_state
        is_complete, present, added = True, set(), 0
        self._quick_moves.is_first_look &= not self._last_version
        for key in listing.flags if listing.changed is None else listing.changed:
            if self._reads >= listing.most_reads:
                return self._break_off()
            if (flags := listing.flags.get(key)) is None:
                continue
            item = old = self._known.get(key)
            if not old or old.flags != flags or old.to_review or 0 < old.due <= self._now:
                if item := self._update(key, flags, old):
                    collector.after_commit(sync_state.put_item, listing.id, key, item)
                    added += not old
                is_complete &= item is not None
            present.add((item or old or Item()).delivery)
        if gone := {key for key in self._known if key not in listing.flags}:
            self._report_departures({self._known[key].delivery for key in gone} - present, gone)
            collector.after_commit(sync_state.drop_items, listing.id, gone, self._now)
        self._count_unseen(added)
        contents, identity = listing.version
        version = FolderVersion(contents if is_complete else "", f"{identity} {listing.next_uid}")
        collector.after_commit(sync_state.set_version, listing.id, version)
        return is_complete

    def _break_off(self) -> bool:
        """Ends a partial read, so that the next pass reads the folder again.

        A folder that was never read in full gets no version, so the next pass is still its first
        look.
        """
        if self._last_version:
            store = self._collector.sync_state.set_version
            self._collector.after_commit(
                store, self._listing.id, FolderVersion("", self._last_identity)
            )
        return False

    @property
    def _is_same_folder(self) -> bool:
        return self._last_identity in ("", self._listing.version.identity)

    def _count_unseen(self, added: int) -> None:
        if self._last_next_uid and self._is_same_folder:
            unseen = self._listing.next_uid - self._last_next_uid - added
            self._quick_moves.unseen[self._listing.folder.role] += max(unseen, 0)

    def _report_departures(self, deliveries: set[bytes], gone: set[str]) -> None:
        listing = self._listing
        # If Junk was renamed and made anew, its mail has not left it.
        if self._is_junk and self._last_version and self._is_same_folder:
            event = MailboxEvent(listing.folder, Change.LEFT, self._now)
            for delivery in filter(None, deliveries):
                if self._copies(delivery).keys() <= gone:
                    self._collector.observe_departure(listing.mailbox, delivery, event)

    def _update(self, key: str, flags: frozenset[str], old: Item | None) -> Item | None:
        """None if the message cannot be read now."""
        listing = self._listing
        if not old and self._is_left_to_import(key):
            return Item(flags, self._by_arrival(key))
        new_flags = flags - old.flags if old else flags
        due = self._due(key, flags, old)
        is_review = bool(old and old.to_review and not old.delivery.startswith(_UNREAD))
        is_due = 0 < due <= self._now
        is_kept = SEEN in flags and not self._is_junk and (is_due or (is_review and not due))
        is_news = new_flags & (KEYWORDS | {ANSWERED, FLAGGED})
        if old and not (
            is_kept or is_review or is_news or (is_due and self._collector.wants_samples)
        ):
            return Item(flags, old.delivery, 0.0 if is_due else due)
        content = listing.fetch(key)
        self._reads += content is not None
        if not content:
            return None if content is None else Item(flags)
        mail = self._collector.read(content)
        # A message may get a new key without moving, as when UIDVALIDITY changes.
        twin = old or next(iter(self._copies(mail.delivery).values()), None)
        is_first_look = not twin and not self._last_version
        event = MailboxEvent(
            listing.folder,
            Change.STAYED if twin else Change.ARRIVED,
            self._now,
            flags,
            # At the first look, nobody knows who set the flags, or when.
            frozenset() if is_first_look else flags - (twin or Item()).flags,
            was_elsewhere=not twin and self._is_junk and self._was_elsewhere(key, mail.delivery),
            is_kept=is_kept,
            is_uncontested=bool(old) and is_due and not is_kept,
        )
        if is_review:
            self._collector.review(listing.mailbox, listing.user, mail, event)
        as_of = listing.arrival(key) if is_first_look else None
        is_first_sight = not twin and self._is_first_sight(key, mail.delivery)
        event = self._collector.observe(listing.mailbox, listing.user, mail, event, as_of)
        if is_first_sight:
            self._note_arrival(key, mail, event)
        return Item(flags, mail.delivery, 0.0 if is_due else due)

    def _is_first_sight(self, key: str, delivery: bytes) -> bool:
        return self._collector.source != IMPORT and not (
            self._listing.folder.is_silent
            or self._collector.remembers(self._listing.mailbox, delivery)
            or self._was_elsewhere(key, delivery)
        )

    def _note_arrival(self, key: str, mail: ReturnedMail, event: MailboxEvent) -> None:
        listing, report = self._listing, None
        if event.is_marked != self._is_junk:  # it is not where our verdict files it
            report = mail.report(
                SPAM if self._is_junk else HAM, self._collector.source, listing.user
            )
        # For a Maildir folder, Dovecot's SAVEDATE is the time of the last flag change until a
        # client has first asked for it. So it is used only if an earlier pass saw mail here.
        was_asked = self._last_next_uid > 1
        times = listing.arrival(key), listing.saved(key) * was_asked
        arrival = Arrival(key, mail.delivery, event, bool(mail.marking.verdict), *times, report)
        self._quick_moves.arrivals.append(arrival)

    def _due(self, key: str, flags: frozenset[str], old: Item | None) -> float:
        """When read mail will count as kept, and other mail as uncontested."""
        if self._listing.folder.is_silent:
            return 0.0
        is_read, was_read = SEEN in flags, bool(old and SEEN in old.flags)
        if is_read and not was_read and not self._is_junk:
            return max((self._now if old else self._listing.arrival(key)) + self._kept_seconds, 1.0)
        if old:
            return 0.0 if was_read and not is_read else old.due
        return self._now + UNCONTESTED_DAYS * _DAY

    def _copies(self, delivery: bytes) -> dict[str, Item]:
        """In this folder, when it was last read."""
        return self._collector.sync_state.copies(self._listing.id, delivery)

    def _by_arrival(self, key: str) -> bytes:
        return b"%b%d" % (_UNREAD, self._listing.arrival(key))

    def _was_elsewhere(self, key: str, delivery: bytes) -> bool:
        listing = self._listing
        return self._collector.source != IMPORT and any(
            self._collector.was_elsewhere(listing.mailbox, listing.id, known_as)
            for known_as in (delivery, self._by_arrival(key))
        )

    def _is_left_to_import(self, key: str) -> bool:
        listing = self._listing
        if self._last_version or self._collector.source == IMPORT:
            return False
        if self._is_junk or listing.folder.category:
            return False
        return listing.arrival(key) < self._now - FIRST_LOOK_DAYS * _DAY
