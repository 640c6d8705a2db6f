"""Reads the files that Dovecot's imapsieve hook leaves, in the order of their writing.

A file has six lines, then the message: "spamfilter-report 1", the cause (COPY, APPEND or FLAG),
the user, the folder, the kind of folder that it left (junk, or empty), and the flags that changed
and that it has now, with a semicolon between. A file is removed once the ledger has its report.

The hook also reports that a message was read. Its file then waits, under another name, until
`feedback.kept_days` have passed. Unless the message was junked or deleted meanwhile, it is kept.
"""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from spamfilter.classifier.classifier import READY_MESSAGES
from spamfilter.classifier.reports import HAM, fold_user
from spamfilter.config import Config
from spamfilter.feedback.collector import Collector
from spamfilter.feedback.folders import Folder, FolderRoles, Role
from spamfilter.feedback.meaning import FLAGS, SEEN, Change, MailboxEvent
from spamfilter.feedback.sources.base import Source
from spamfilter.feedback.sources.doveconf import local_folder_roles
from spamfilter.feedback.sources.safe_paths import SafePaths, UnsafePath
from spamfilter.ledger.forgotten import Forgotten
from spamfilter.mailboxes import read_stream

POLL_SECONDS = 1.0
MOST_WAITING = 200  # read messages; a sample is enough to learn what good mail looks like
MAILBOX_PREFIX = "spool:"  # and the user's name, in the sync state
_FULL_MARKER = ".enough-read-mail"  # while it exists, the hook does not report reading
_WAITING = ".read"
_ABANDONED_SECONDS = 3600  # after which a draft is taken for one whose hook was killed
_FIRST_LINE = "spamfilter-report 1"
_LINE_BYTES = 4096
_FILES_PER_COMMIT = 100
_DELETED = "\\deleted"


class Spool(Source):
    kind = "spool"

    def __init__(self, config: Config) -> None:
        self.unreadable: dict[str, str] = {}
        self._config = config
        self._directory = Path(config.feedback.spool).absolute()
        self._paths = SafePaths(config.feedback.spool)
        self._roles: FolderRoles | None = None
        self._lacks_ham = True

    def poll(self, collector: Collector) -> float:
        unreadable = self._access_fault()
        try:
            if not unreadable:
                self._take(collector, self._files(".report"), unreadable)
                self._take(collector, self._due(collector), unreadable)
                self._tidy()
        except OSError as error:
            unreadable[str(self._directory)] = str(error.strerror)
        self.unreadable = unreadable
        return POLL_SECONDS

    def probe(self) -> list[str]:
        local_folder_roles(self._config)
        return [f"{name}: {fault}" for name, fault in self._access_fault().items()]

    def _files(self, suffix: str) -> list[Path]:
        files = self._directory.glob(f"*{suffix}")
        return sorted(files, key=lambda file: (file.lstat().st_mtime_ns, file))

    def _access_fault(self) -> dict[str, str]:
        if os.access(self._directory, os.R_OK | os.W_OK | os.X_OK):
            return {}
        return {str(self._directory): "is missing, or is not readable and writable"}

    def _take(self, collector: Collector, files: list[Path], unreadable: dict[str, str]) -> None:
        for start in range(0, len(files), _FILES_PER_COMMIT):
            must_wait = {}
            for file in files[start : start + _FILES_PER_COMMIT]:
                try:
                    must_wait[file] = self._read(collector, file)
                except OSError as error:
                    unreadable[str(file)] = str(error.strerror)
            collector.commit()
            for file, waits in must_wait.items():
                if waits:
                    file.rename(file.with_suffix(_WAITING))
                else:
                    file.unlink(missing_ok=True)

    def _due(self, collector: Collector) -> list[Path]:
        """Until there is enough ham for the model to start, read mail does not wait."""
        waiting = self._files(_WAITING)
        if waiting and self._lacks_ham:
            lacking = READY_MESSAGES - collector.ledger.counts()[HAM]
            self._lacks_ham = lacking > 0
            if self._lacks_ham:
                return waiting[:lacking]
        oldest = time.time() - self._config.feedback.kept_days * 86400
        return [file for file in waiting if file.lstat().st_mtime <= oldest]

    def _tidy(self) -> None:
        waiting, marker = self._files(_WAITING), self._directory / _FULL_MARKER
        for file in waiting[MOST_WAITING:]:
            file.unlink()
        if len(waiting) < MOST_WAITING:
            marker.unlink(missing_ok=True)
        elif not os.path.lexists(marker):
            marker.touch(exist_ok=False)
        for draft in self._directory.glob(".*.draft"):
            with suppress(FileNotFoundError):  # the hook has finished it
                if draft.lstat().st_mtime < time.time() - _ABANDONED_SECONDS:
                    draft.unlink()

    def _read(self, collector: Collector, file: Path) -> bool:
        """Reports the file's event. Returns True if it says the message was read, and must wait."""
        with self._paths.open(str(file)) as stream:
            written = os.fstat(stream.fileno()).st_mtime
            lines = _first_lines(stream)
            (saved,) = read_stream(stream, file.name, self._config.limits.message_bytes, True)
        first, cause, name, folder_name, origin, flag_text = lines
        if first != _FIRST_LINE or not name or saved.skipped:
            collector.skip(saved.skipped or "damaged")
            return False
        self._roles = self._roles or local_folder_roles(self._config)
        folder, user = self._roles.of(folder_name), fold_user(name)
        mail = collector.read(saved.content)
        changed, present = (
            frozenset(text.split()) for text in flag_text.lower().partition(";")[::2]
        )
        event = MailboxEvent(folder, Change.STAYED, written, present & FLAGS)
        if file.suffix == _WAITING:
            events = [event._replace(is_kept=True)]
        elif cause == "FLAG":
            change = Change.LEFT if _DELETED in changed & present else Change.STAYED
            events = [event._replace(change=change, new_flags=changed & event.flags)]
        else:
            # Mail that is appended may come from anywhere. If we stamped it, it was here before.
            was_elsewhere = cause == "COPY" or mail.stamp is not None
            events = [MailboxEvent(Folder(Role.JUNK), Change.LEFT, written)] * (origin == "junk")
            events.append(event._replace(change=Change.ARRIVED, was_elsewhere=was_elsewhere))
        for event in events:
            collector.observe(MAILBOX_PREFIX + user, user, mail, event)
        return SEEN in event.new_flags and folder.role is not Role.JUNK and not folder.is_silent


def erase_spooled(config: Config, forgotten: Forgotten) -> None:
    """Removes the files of forgotten users, which hold whole messages."""
    if not config.feedback.spool:
        return
    directory, paths = Path(config.feedback.spool).absolute(), SafePaths(config.feedback.spool)
    for file in (*directory.glob("*.report"), *directory.glob(f"*{_WAITING}")):
        with suppress(FileNotFoundError, UnsafePath), paths.open(str(file)) as stream:
            if forgotten.is_user(_first_lines(stream)[2], os.fstat(stream.fileno()).st_mtime):
                file.unlink()


def _first_lines(stream: BinaryIO) -> list[str]:
    return [stream.readline(_LINE_BYTES).decode(errors="replace").strip() for _ in range(6)]
