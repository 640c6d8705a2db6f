"""The users' Maildirs, read-only.

Directory times are polled, since inotify can drop events. A pass checks every inbox and Junk
folder. It checks a user's other folders when their inbox or Junk has changed, and otherwise in
turn. So a move into or out of Junk is seen in the next pass, however large the site.
"""

import math
import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from itertools import islice

from spamfilter.classifier.reports import IMPORT
from spamfilter.config import Config
from spamfilter.feedback.collector import Collector
from spamfilter.feedback.folders import Folder, Role, folders_to_watch
from spamfilter.feedback.sources import maildir_layout as layout
from spamfilter.feedback.sources.base import MailboxSource
from spamfilter.feedback.sources.doveconf import local_folder_roles
from spamfilter.feedback.sources.file_changes import change_time, is_settled
from spamfilter.feedback.sources.quick_moves import QuickMoves
from spamfilter.feedback.sources.reconcile import Listing, reconcile
from spamfilter.feedback.sources.safe_paths import WILDCARD, SafePaths
from spamfilter.feedback.sync_state import FolderVersion
from spamfilter.mailboxes.messages import SKIP_TEXTS

WHOLE_MAILBOXES_PER_PASS = 500
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 6.0  # seconds between passes
_IDLE_SHARE = 0.025  # of a core, for the passes
_SEARCH_SHARE = 0.005  # of a core, to look for new users
READS_PER_PASS = 500  # in one folder, so that one user's upload does not hold up the others


@dataclass(slots=True)
class _Folder:
    path: str
    kind: Folder
    times: tuple[int, int] | None = None  # of cur and new, when it was last read in full
    deleted: frozenset[str] = frozenset()  # keys flagged as deleted in this pass


@dataclass(slots=True)
class _Mailbox:
    root: str
    user: str
    safe: SafePaths
    folders: list[_Folder] = field(default_factory=list)
    busy: list[_Folder] = field(default_factory=list)  # the inbox and Junk
    is_encrypted: bool = False  # as the last message that was read showed

    def keys_that_left(self, role: Role) -> layout.Departed | None:
        folders = [folder for folder in self.busy if folder.kind.role is role]
        deleted = {key for folder in folders for key in folder.deleted}
        return layout.departed(self.safe, (folder.path for folder in folders), deleted)


class Maildirs(MailboxSource):
    kind = "maildir"

    def __init__(self, config: Config) -> None:
        self.unreadable: dict[str, str] = {}
        self._config = config
        self._patterns = config.feedback.maildirs
        self._mailboxes: dict[str, _Mailbox] = {}
        self._turns: deque[str] = deque()
        self._next_search = 0.0
        self._snapshots = layout.Snapshots()

    def poll(self, collector: Collector) -> float:
        if time.monotonic() >= self._next_search:
            started, known = time.thread_time(), self._mailboxes
            self._search()
            if all(map(WILDCARD.search, self._patterns)):
                mailboxes = self._mailboxes.items()
                collector.note_mailboxes(box.user for root, box in mailboxes if root not in known)
            cost = time.thread_time() - started
            self._next_search = time.monotonic() + cost / _SEARCH_SHARE
        started = time.thread_time()
        due = collector.sync_state.folders_due(time.time())
        self._turns.rotate(-WHOLE_MAILBOXES_PER_PASS)
        in_turn = set(islice(self._turns, WHOLE_MAILBOXES_PER_PASS))
        work = 0.0
        for root, mailbox in self._mailboxes.items():
            is_due = due and any(folder.path in due for folder in mailbox.folders)
            if is_due or root in in_turn or _has_changed(mailbox):
                work += self._read_mailbox(collector, mailbox, due)
        idle_cost = time.thread_time() - started - work
        return min(max(idle_cost / _IDLE_SHARE, _SHORTEST_PAUSE), _LONGEST_PAUSE)

    def probe(self) -> list[str]:
        self._search()
        for mailbox in self._mailboxes.values():
            try:
                self._find_folders(mailbox)
                for folder in mailbox.busy:
                    self._try_newest(mailbox, layout.list_messages(mailbox.safe, folder.path)[1])
                if mailbox.is_encrypted:
                    self.unreadable[mailbox.root] = SKIP_TEXTS["encrypted"]
            except OSError as error:
                self.unreadable[mailbox.root] = _complaint(error)
        empty = [] if self._mailboxes else [f"{', '.join(self._patterns)}: matches no Maildir"]
        return [f"{name}: {cause}" for name, cause in self.unreadable.items()] or empty

    def fetch(self, folder: str, key: str) -> bytes:
        for pattern in self._patterns:
            if fnmatchcase(f"{folder}/", f"{os.path.abspath(pattern)}/*"):
                with suppress(OSError, KeyError):
                    safe = SafePaths(pattern)
                    path = layout.list_messages(safe, folder)[1][key]
                    return layout.read_message(safe, path, self._config).content
        return b""

    def _search(self) -> None:
        mailboxes: dict[str, _Mailbox] = {}
        unreadable: dict[str, str] = {}
        for pattern in self._patterns:
            safe = SafePaths(pattern)
            for root, user in layout.find_maildirs(pattern, unreadable):
                mailboxes[root] = self._mailboxes.get(root) or _Mailbox(root, user, safe)
        self._turns = deque(
            [root for root in self._turns if root in mailboxes]
            + [root for root in mailboxes if root not in self._mailboxes]
        )
        self._mailboxes = mailboxes
        self.unreadable = {k: v for k, v in self.unreadable.items() if k in mailboxes} | unreadable

    def _read_mailbox(self, collector: Collector, mailbox: _Mailbox, due: set[str]) -> float:
        """Returns the CPU time spent on folders that had changed."""
        work, complaint = 0.0, ""
        try:
            for path in self._find_folders(mailbox):
                collector.after_commit(collector.sync_state.drop_folder, path)
        except OSError as error:
            mailbox.folders, mailbox.busy, complaint = [], [], _complaint(error)
        moves = QuickMoves(collector, mailbox.root, mailbox.keys_that_left)

        def read_folders() -> None:
            nonlocal work, complaint
            for folder in mailbox.folders:
                if folder.path in due or _times(folder.path) != folder.times:
                    started = time.thread_time()
                    try:
                        self._read_folder(collector, mailbox, folder, folder.path in due, moves)
                    except OSError as error:
                        complaint = _complaint(error)
                    work += time.thread_time() - started

        moves.follow(read_folders)
        self.unreadable.pop(mailbox.root, None)
        if complaint or mailbox.is_encrypted:
            self.unreadable[mailbox.root] = complaint or SKIP_TEXTS["encrypted"]
        return work

    @cached_property
    def _role_of(self) -> Callable[[str], Folder]:
        return lru_cache(maxsize=4096)(local_folder_roles(self._config).of)

    def _find_folders(self, mailbox: _Mailbox) -> set[str]:
        """Returns the paths of those that are gone."""
        times = {folder.path: folder.times for folder in mailbox.folders}
        folders = {path: self._role_of(name) for path, name in layout.find_folders(mailbox.root)}
        watched = folders_to_watch(folders)
        mailbox.folders = [_Folder(path, kind, times.get(path)) for path, kind in watched.items()]
        mailbox.busy = [f for f in mailbox.folders if f.kind.role in (Role.INBOX, Role.JUNK)]
        return times.keys() - watched.keys()

    def _read_folder(
        self,
        collector: Collector,
        mailbox: _Mailbox,
        folder: _Folder,
        is_due: bool,
        moves: QuickMoves,
    ) -> None:
        times = _times(folder.path)
        version = str(times) if all(map(is_settled, times)) else ""
        last = collector.sync_state.version(folder.path)
        if not is_due and version and last and version == last.contents:
            folder.times = times  # unchanged since the last run
            return
        before = self._snapshots.take(folder.path)
        snapshot = layout.take_snapshot(mailbox.safe, folder.path, before)
        keys = None
        if before and last:
            keys = layout.changed_keys(before, snapshot)
            keys |= collector.sync_state.keys_due(folder.path, time.time())
        names = layout.names_in(snapshot, keys)
        is_import = collector.source == IMPORT  # an import has no later pass to wait for
        if not is_import and layout.awaits_keywords(mailbox.safe, folder.path, names):
            return
        flags, paths = layout.parse_names(mailbox.safe, folder.path, names)
        folder.deleted = layout.deleted_keys(names, flags)
        try:
            # Read after the listing, which is empty if the folder was renamed meanwhile.
            identity = str(os.stat(folder.path).st_ino)
        except FileNotFoundError:
            return
        failures: list[OSError] = []
        try:
            if not last or not last.contents:
                # The first pass skips old mail, so read one message to find out about access
                # faults.
                self._try_newest(mailbox, paths)
        except OSError as error:
            failures, version = [error], ""

        def fetch(key: str) -> bytes | None:
            try:
                saved = layout.read_message(mailbox.safe, paths[key], self._config)
            except FileNotFoundError:
                return None  # renamed under us
            except OSError as error:
                failures.append(error)
                return None
            mailbox.is_encrypted = saved.skipped == "encrypted"
            if saved.skipped:
                collector.skip(saved.skipped)
            return saved.content

        listing = Listing(
            folder.path,
            mailbox.root,
            mailbox.user,
            folder.kind,
            FolderVersion(version, identity),
            flags,
            lambda key: layout.arrival(paths[key]),
            fetch,
            None if keys is None else sorted(keys),
            math.inf if is_import else READS_PER_PASS,
        )
        folder.times = None
        if reconcile(collector, listing, moves):
            folder.times = times if version else None
            self._snapshots.keep(folder.path, snapshot)
        if failures:
            raise failures[0]

    def _try_newest(self, mailbox: _Mailbox, paths: dict[str, str]) -> None:
        with suppress(FileNotFoundError):
            if paths:
                saved = layout.read_message(mailbox.safe, paths[max(paths)], self._config)
                mailbox.is_encrypted |= saved.skipped == "encrypted"


def _has_changed(mailbox: _Mailbox) -> bool:
    for folder in mailbox.busy:
        if _times(folder.path) != folder.times:
            return True
    return not mailbox.busy


def _times(folder: str) -> tuple[int, int]:
    return change_time(f"{folder}/cur"), change_time(f"{folder}/new")


def _complaint(error: OSError) -> str:
    return f"{error.strerror}: {error.filename}"
