"""Folders whose mail all has one label, for everyone. Their files are left alone."""

import glob
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedReader
from itertools import islice
from typing import NamedTuple

from spamfilter.classifier.reports import EVERYONE, HAM, SPAM
from spamfilter.config import Config
from spamfilter.feedback.collector import Collector
from spamfilter.feedback.folders import FolderRoles, Role, as_labelled
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.feedback.sources.base import Source
from spamfilter.feedback.sources.file_changes import (
    Sweep,
    is_being_written,
    key_and_version,
    split_identities,
    start_digest,
)
from spamfilter.feedback.sources.safe_paths import SafePaths, UnsafePath
from spamfilter.feedback.sync_state import FolderVersion, ReadFile
from spamfilter.ledger.precedence import rivals
from spamfilter.mailboxes import read_stream
from spamfilter.mailboxes.folders import MailFile, mail_files

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 2.0  # seconds between passes
_IDLE_SHARE = 0.03  # of a core, for the passes


class _Folder(NamedTuple):
    label: str
    path: str
    safe: SafePaths

    @property
    def id(self) -> str:
        return f"{self.label}:{self.path}"


class TeachingFolders(Source):
    kind = "folder"

    def __init__(self, config: Config) -> None:
        self.unreadable: dict[str, str] = {}
        self._roles = FolderRoles(config)
        self._known: dict[str, dict[str, ReadFile]] = {}  # a copy of the sync state
        self._restores = 0
        self._sweeps: dict[str, Sweep] = {}  # the last of each folder, if it left nothing to do
        self.patterns = [(SPAM, pattern) for pattern in config.feedback.spam_folders]
        self.patterns += [(HAM, pattern) for pattern in config.feedback.ham_folders]
        for category, folders in config.categories.items():
            self.patterns += [(category, path) for path in folders if path.startswith("/")]

    def poll(self, collector: Collector) -> float:
        started = time.thread_time()
        if self._restores != collector.restores:
            self._restores, self._known, self._sweeps = collector.restores, {}, {}
        unreadable: dict[str, str] = {}
        for folder in self._folders():
            if (sweep := self._sweeps.get(folder.id)) and sweep.still_holds:
                continue
            try:
                self._sweeps.pop(folder.id, None)
                self._read_folder(collector, folder, unreadable)
            except OSError as error:
                unreadable[folder.path] = str(error.strerror)
        self.unreadable = unreadable
        seconds = (time.thread_time() - started) / _IDLE_SHARE
        return min(max(seconds, _SHORTEST_PAUSE), _LONGEST_PAUSE)

    def probe(self) -> list[str]:
        faults = []
        for folder in self._folders():
            try:
                for file in islice((f for f in _files(folder) if not f.skipped), 1):
                    with suppress(UnsafePath):  # it will be skipped, and the others read
                        folder.safe.open(file.path).close()
            except OSError as error:
                faults.append(f"{error.filename}: {error.strerror}")
        return faults

    def _folders(self) -> list[_Folder]:
        """A plain path that is missing stays in the list, so that its absence is reported."""
        return [
            _Folder(label, os.path.abspath(path), SafePaths(pattern))
            for label, pattern in self.patterns
            for path in (
                [pattern]
                if os.path.exists(pattern) or glob.escape(pattern) == pattern
                else sorted(glob.glob(pattern))
            )
        ]

    def _read_folder(
        self, collector: Collector, folder: _Folder, unreadable: dict[str, str]
    ) -> None:
        sync_state = collector.sync_state
        if folder.id not in self._known:
            self._known[folder.id] = sync_state.files(folder.id)
        known, present = self._known[folder.id], set()
        is_first_look, is_complete = sync_state.version(folder.id) is None, True
        sweep, is_unchanged = Sweep(folder.path), True
        for file in _files(folder):
            sweep.add(file)
            try:
                key, version = key_and_version(file)
                present.add(key)
                old = known.get(key)
                if old and old.version == version:
                    continue
                is_unchanged = False
                if read := self._read_file(collector, folder, file, old, is_first_look):
                    known[key] = read._replace(version=version)
                    collector.after_commit(sync_state.put_file, folder.id, key, known[key])
                is_complete &= read is not None
            except FileNotFoundError:
                continue  # renamed under us
            except OSError as error:
                unreadable[file.path], is_unchanged = str(error.strerror), False
        if is_unchanged:
            self._sweeps[folder.id] = sweep.finished()
        if gone := known.keys() - present:
            self._known[folder.id] = {key: known[key] for key in known.keys() - gone}
            collector.after_commit(sync_state.drop_files, folder.id, gone)
        if is_first_look and is_complete:
            collector.after_commit(sync_state.set_version, folder.id, FolderVersion())

    def _read_file(
        self,
        collector: Collector,
        folder: _Folder,
        file: MailFile,
        old: ReadFile | None,
        is_first_look: bool,
    ) -> ReadFile | None:
        """None if it is still being written."""
        try:
            stream = None if file.skipped else folder.safe.open(file.path)
        except UnsafePath:
            stream = None
        if not stream:
            collector.skip(file.skipped or "not-mail")
            return ReadFile("")
        with stream:
            status = os.fstat(stream.fileno())
            if not file.is_delivered and is_being_written(file.path, stream):
                return None
            # After a restore the file is read again. Its ctime then shows when it was put here.
            is_review = old and not old.version
            as_of = status.st_ctime if is_review else status.st_mtime if is_first_look else None
            earlier, identities = split_identities(old.identities if old else b""), []
            already_taught = set(earlier)
            for mail in self._mail_to_teach(collector, folder, file, stream):
                identities.append(mail.identity)
                if mail.identity not in already_taught:
                    collector.teach(mail, folder.label, as_of)
            has_lost_last = earlier and earlier[-1] not in identities
            if old and has_lost_last and start_digest(stream, old.size) == old.digest:
                # The file was still being written, and we learned only part of its last message.
                collector.ledger.forget_messages(earlier[-1:], EVERYONE)
                collector.skip("half-written")
            digest = start_digest(stream, status.st_size)
            return ReadFile("", status.st_size, digest, b"".join(identities))

    def _mail_to_teach(
        self, collector: Collector, folder: _Folder, file: MailFile, stream: BufferedReader
    ) -> Iterator[ReturnedMail]:
        limit = collector.config.limits.message_bytes
        for saved in read_stream(stream, file.path, limit, file.is_single):
            saved = saved._replace(mailboxes=file.mailboxes + saved.mailboxes)
            saved = as_labelled(saved, folder.label)
            mail = None if saved.skipped else collector.read(saved.content)
            if not mail or not mail.has_header:
                collector.skip(saved.skipped or "not-mail")
            elif self._is_our_filing(collector, folder.label, file.path, mail):
                collector.skip("own-verdict")
            elif meant := mail.meant(collector.config):
                yield from meant
            else:
                collector.skip("unproven-user")

    def _is_our_filing(
        self, collector: Collector, label: str, path: str, mail: ReturnedMail
    ) -> bool:
        """Whether a mail rule may have put the message there by our own headers."""
        if label == HAM or label not in (mail.marking.verdict, mail.marking.category):
            return False
        # Resolve symbolic links, so that the result does not depend on the configured path.
        parent, name = os.path.split(os.path.realpath(path))
        in_maildir = os.path.basename(parent) in ("cur", "new")
        if label == SPAM:
            mailbox = os.path.basename(os.path.dirname(parent)) if in_maildir else name
            may_be_filed = self._roles.of(mailbox).role is Role.JUNK
        else:
            may_be_filed = in_maildir
        if not may_be_filed:
            return False
        # If the message was taught as something else before, a person must have moved it here.
        # Inferred labels do not count, since they are our own guesses.
        taught = collector.ledger.about([mail.identity])[mail.identity]
        stated = {r.label for r in rivals(label, taught) if r.user == EVERYONE and not r.inferred}
        return stated <= {label}


def _files(folder: _Folder) -> Iterator[MailFile]:
    """Raises if the folder is missing or unsafe."""
    if os.path.isdir(folder.path):
        for name in ("", "cur", "new"):
            with suppress(FileNotFoundError):
                folder.safe.check(f"{folder.path}/{name}")
    else:
        folder.safe.open(folder.path).close()
    return mail_files(folder.path)
