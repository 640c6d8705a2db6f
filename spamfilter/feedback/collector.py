"""Collects what a feedback source finds, and stores it in batches.

Entries reach the ledger before the sync state says that their messages were seen. So a crash, or a
ledger that is down, can repeat an entry, which changes nothing, but never lose one.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial

from msgspec.structs import replace

from spamfilter import metrics
from spamfilter.classifier.reports import CLASSES, EVERYONE, HAM, IMPORT, SPAM, Report
from spamfilter.config import Config
from spamfilter.feedback.folders import Role
from spamfilter.feedback.meaning import (
    RECALL_UNDONE,
    RECALLED,
    Change,
    DeliveryState,
    Label,
    MailboxEvent,
    interpret,
    standing_labels,
)
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.feedback.sync_state import SyncState
from spamfilter.learning.model import Entry
from spamfilter.ledger import recalls
from spamfilter.ledger.database import BATCH
from spamfilter.ledger.intake import Tally, submit
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.precedence import StoredEntry
from spamfilter.mail.stamp import Marking
from spamfilter.parallel import parallel_map_in_batches
from spamfilter.reputation.aliases import Alias, mailbox_id, stray_domain
from spamfilter.reputation.correspondents import sent_mail

SAMPLES_PER_DAY = 200  # of unlabelled mail, from one source
_CHANGES_PER_COMMIT = 10 * BATCH  # of the sync state, which are much smaller than reports
_UNREAD_BYTES = 1 << 24  # of messages that an import holds before it reads them

_Key = tuple[str, bytes]  # a mailbox and a delivery


class Collector:
    def __init__(self, config: Config, ledger: Ledger, sync_state: SyncState, source: str) -> None:
        self.config = config
        self.sync_state = sync_state
        self.ledger = ledger
        self.source = source
        self.outcomes: Tally = Counter()
        self._entries: list[Entry] = []
        # Reports that still lack their extract, each with its index in `_entries`.
        self._bare: list[tuple[int, Report, ReturnedMail]] = []
        self._bare_bytes = 0
        self._changes: list[Callable[[], None]] = []
        self._states: dict[_Key, DeliveryState] = {}
        self._seen_outside_junk: set[_Key] = set()
        # Ham reports for messages that have appeared outside Junk while a copy is still in Junk.
        # Each is stored only if that copy then leaves Junk.
        self._rescues: dict[_Key, Report] = {}
        self._aliases: dict[tuple[bytes, str], Alias] = {}
        self._knows_all_mailboxes = False
        self._sample_times: deque[float] = deque(maxlen=SAMPLES_PER_DAY)
        self.start_pass()

    def start_pass(self) -> None:
        """Notices a restore, which may have changed the stamp key and taken reports away."""
        self._key = self.ledger.stamp_key()
        with self.sync_state.database.writing():
            self._follow_ledger()

    @property
    def wants_samples(self) -> bool:
        times = self._sample_times
        return sum(taken > time.monotonic() - 86400 for taken in times) < SAMPLES_PER_DAY

    def read(self, content: bytes) -> ReturnedMail:
        return ReturnedMail(content, self._key)

    def skip(self, reason: str) -> None:
        metrics.SKIPS.add(reason)
        self.outcomes["skipped", reason] += 1

    def teach(self, mail: ReturnedMail, label: str, as_of: float | None) -> None:
        """A label for everyone. See `Report.as_of`."""
        if not mail.is_notice:
            self._entries.append(replace(mail.report(label, self.source), as_of=as_of))
            self._commit_if_full()

    def observe(
        self,
        mailbox: str,
        user: str,
        mail: ReturnedMail,
        event: MailboxEvent,
        as_of: float | None = None,
    ) -> MailboxEvent:
        """Reports what an event means. Returns it with our marking and any recall filled in."""
        if mail.is_notice:
            return event
        if event.folder.role is Role.SENT and event.change is Change.ARRIVED:
            self._note_sent(user, mail)
        key, event = (mailbox, mail.delivery), self._with_marking_and_recall(event, mail, user)
        past = self._state(key)
        if event.is_put_back and past.label == SPAM and not self._has_reported_spam(user, mail):
            # That label came from the recall's move, and undoing the recall has erased it.
            past = past._replace(label="")
        labels, state = interpret(event, past)
        self._remember(key, state)
        for name, inferred in labels:
            report = mail.bare_report(name, self.source, user, inferred)
            self._add(report if name in CLASSES else replace(report, as_of=as_of), mail)
        self._note_recipient(user, mail)
        if event.is_uncontested and not labels and not state.was_acted_on:
            self._sample(user, mail, event.folder.role is Role.JUNK)
        if event.change is not Change.ARRIVED:
            return event
        if event.folder.role is Role.JUNK and not labels:
            self.skip("own-verdict")
        elif event.folder.role is not Role.JUNK:
            self._seen_outside_junk.add(key)
            if state.in_junk:
                self._rescues[key] = mail.report(HAM, self.source, user)
        return event

    def observe_late(
        self, mailbox: str, delivery: bytes, event: MailboxEvent, report: Report
    ) -> None:
        """Handles a move that shows only once all folders are read.

        `report` is stored if the move gives its label.
        """
        key = (mailbox, delivery)
        labels, state = interpret(event, self._state(key))
        self._remember(key, state)
        if Label(report.label) in labels:
            self._entries.append(replace(report, time=time.time()))

    def observe_departure(self, mailbox: str, delivery: bytes, event: MailboxEvent) -> None:
        """For a message that can no longer be read where it was."""
        key = (mailbox, delivery)
        labels, state = interpret(event, self._state(key))
        self._remember(key, state)
        if labels and key in self._rescues:
            self._entries.append(self._rescues.pop(key))
        elif labels:
            self.after_commit(self.sync_state.review, *key)

    def review(self, mailbox: str, user: str, mail: ReturnedMail, event: MailboxEvent) -> None:
        """Reports again the labels that earlier events gave a message, as after a restore."""
        if mail.is_notice:
            return
        if event.folder.role is Role.SENT:
            self._note_sent(user, mail)
        state, changed_at = self.sync_state.delivery_state(mailbox, mail.delivery)
        for name, inferred in standing_labels(
            self._with_marking_and_recall(event, mail, user), state
        ):
            report = mail.report(name, self.source, user, inferred)
            self._entries.append(replace(report, as_of=changed_at))

    def note_mailboxes(self, users: Iterable[str]) -> None:
        """Records which mailboxes exist, so that catch-all addresses can be recognised.

        Only for a source that finds every mailbox of the site.
        """
        self._knows_all_mailboxes = True
        for user in users:
            self._note_alias(mailbox_id(user), EVERYONE)

    def was_elsewhere(self, mailbox: str, folder: str, delivery: bytes) -> bool:
        if (mailbox, delivery) in self._seen_outside_junk:
            return True
        return bool(self.sync_state.folders_with(mailbox, delivery) - {folder})

    def remembers(self, mailbox: str, delivery: bytes) -> bool:
        return self._state((mailbox, delivery)) != DeliveryState()

    def is_in_junk(self, mailbox: str, delivery: bytes) -> bool:
        return bool(self._state((mailbox, delivery)).in_junk)

    def after_commit(self, change: Callable[..., None], *arguments: object) -> None:
        """A change to the sync state, made once the entries so far are in the ledger."""
        self._changes.append(partial(change, *arguments))
        self._commit_if_full()

    def commit(self) -> None:
        self._fill_in_extracts()
        aliases = list(self._aliases.values())
        # If this fails, the entries stay, so that no later commit marks their messages as seen.
        self.outcomes += submit(self.ledger, [*self._entries, *aliases], _is_sorted_by_label)
        self._entries, self._aliases = [], {}
        if self._changes or self._states:
            with self.sync_state.database.writing():
                for key, state in self._states.items():
                    self.sync_state.put_delivery_state(*key, state, time.time())
                for change in self._changes:
                    change()
                self._follow_ledger()
        self._changes, self._states, self._rescues = [], {}, {}
        self._seen_outside_junk = set()

    def _add(self, bare: Report, mail: ReturnedMail) -> None:
        """Queues a report. An import extracts the messages later, in batches and on all cores."""
        if self.source != IMPORT:
            self._entries.append(replace(bare, extract=mail.extract))
            return
        self._bare.append((len(self._entries), bare, mail))
        self._entries.append(bare)
        self._bare_bytes += len(mail.content)
        if self._bare_bytes > _UNREAD_BYTES:
            self._fill_in_extracts()

    def _fill_in_extracts(self) -> None:
        mails = [mail for _, _, mail in self._bare]  # the workers inherit these
        extracts = parallel_map_in_batches(
            lambda n: mails[n].extract, range(len(mails)), lambda n: len(mails[n].content)
        )
        with closing(extracts):
            for (place, bare, _), extract in zip(self._bare, extracts, strict=True):
                self._entries[place] = replace(bare, extract=extract)
        self._bare, self._bare_bytes = [], 0

    def _with_marking_and_recall(
        self, event: MailboxEvent, mail: ReturnedMail, user: str
    ) -> MailboxEvent:
        marking = Marking() if mail.marking.is_trial else mail.marking
        recall = recalls.state_of(self.ledger, mail.identity, user)
        return event._replace(
            is_marked=marking.verdict == SPAM or recall.is_recalled or RECALLED in event.flags,
            our_category=marking.category,
            is_put_back=recall.is_put_back or RECALL_UNDONE in event.flags,
        )

    def _has_reported_spam(self, user: str, mail: ReturnedMail) -> bool:
        stored = self.ledger.about([mail.identity])[mail.identity]
        waiting = [entry for entry in self._entries if entry.message == mail.identity]
        entries: list[StoredEntry | Entry] = [*stored, *waiting]
        return any((entry.user, entry.label) == (user, SPAM) for entry in entries)

    def _note_recipient(self, user: str, mail: ReturnedMail) -> None:
        """See `reputation.aliases`. An address that reaches two users is an alias of neither."""
        if mail.stamp and (address := mail.stamp.recipient):
            is_evidence = self._knows_all_mailboxes and not mail.is_shared
            stray_in = stray_domain(mail.envelope_recipient, user) if is_evidence else b""
            self._note_alias(address, user, mail.stamp.time, stray_in)
            if mail.is_shared:
                self._note_alias(address, EVERYONE, mail.stamp.time)

    def _note_alias(self, id: bytes, user: str, scanned: int = 0, stray_in: bytes = b"") -> None:
        self._aliases[id, user] = Alias(
            id, stray_in, user=user, source=self.source, time=time.time(), scanned=scanned
        )

    def _note_sent(self, user: str, mail: ReturnedMail) -> None:
        """Records whom the user wrote to.

        Some clients also file received replies in Sent. Those carry our headers, and are skipped.
        """
        is_own = not mail.marking.verdict
        if is_own and (sent := sent_mail(mail.identity, mail.extract, user, self._key)):
            self._entries.append(replace(sent, source=self.source, time=time.time()))

    def _sample(self, user: str, mail: ReturnedMail, is_in_junk: bool) -> None:
        if not mail.stamp or mail.stamp.verdict not in CLASSES or mail.stamp.held_by:
            return
        # In a trial, silence confirms our verdict only where the other filter gave the same.
        is_confirmed = not mail.stamp.is_trial or is_in_junk == (mail.stamp.verdict == SPAM)
        if is_confirmed and self.wants_samples:
            self._sample_times.append(time.monotonic())
            self._entries.append(mail.sample(self.source, user))

    def _follow_ledger(self) -> None:
        """To be called inside a transaction, so that no other source stores a later position."""
        with self.ledger.database.reading():
            epoch, last_seq = self.ledger.epoch(), self.ledger.position().seq
        self.restores = self.sync_state.follow(epoch, last_seq)

    def _commit_if_full(self) -> None:
        waiting = len(self._entries) + len(self._rescues)
        if waiting >= BATCH or len(self._changes) >= _CHANGES_PER_COMMIT:
            self.commit()

    def _state(self, key: _Key) -> DeliveryState:
        return self._states[key] if key in self._states else self.sync_state.delivery_state(*key)[0]

    def _remember(self, key: _Key, state: DeliveryState) -> None:
        if state != self._state(key):
            self._states[key] = state


def _is_sorted_by_label(report: Report) -> bool:
    """Whether the report may be part of a batch that is sorted by label.

    Much unstamped or categorised mail at once comes from an archive, or from a user tidying up.
    """
    return not report.verdict or report.label not in CLASSES
