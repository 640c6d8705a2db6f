"""Folders whose mail all has one label, for the whole site. Their files are left alone."""

import fcntl
import glob
import os
import signal
import time
from itertools import islice

from xxhash import xxh3_64

from spamfilter.classify.report import HAM, SITE, SPAM
from spamfilter.config import Config
from spamfilter.feedback.desk import Desk
from spamfilter.feedback.files import MailFile, mail_files, read_file
from spamfilter.feedback.notebook import Item

SETTLE_SECONDS = 1.5  # that a file outside a Maildir must go unchanged before it is read
_PASS_SECONDS = (0.5, 2.0)
_IDLE_SHARE = 0.03
_IDENTITY_BYTES = 16


class TeachingFolders:
    kind = "folder"

    def __init__(self, config: Config) -> None:
        self.unreadable: dict[str, str] = {}
        self._limit = config.limits.message_bytes
        self._known: dict[str, dict[str, Item]] = {}  # a copy of the notebook
        self._desk: Desk | None = None
        self.patterns = [(SPAM, pattern) for pattern in config.feedback.spam_folders]
        self.patterns += [(HAM, pattern) for pattern in config.feedback.ham_folders]
        for category, folders in config.categories.items():
            self.patterns += [(category, path) for path in folders if path.startswith("/")]

    def poll(self, desk: Desk) -> float:
        if desk is not self._desk:  # the last one failed, with notes that were never made
            self._desk, self._known = desk, {}
        started = time.thread_time()
        unreadable: dict[str, str] = {}
        for label, path in self._paths():
            try:
                self._read_folder(desk, label, path, unreadable)
            except OSError as error:
                unreadable[path] = str(error.strerror)
        self.unreadable = unreadable
        seconds = (time.thread_time() - started) / _IDLE_SHARE
        return min(max(seconds, _PASS_SECONDS[0]), _PASS_SECONDS[1])

    def probe(self) -> list[str]:
        faults = []
        for _, path in self._paths():
            try:
                for file in islice((f for f in mail_files(path) if not f.skipped), 1):
                    open(file.path, "rb").close()
            except OSError as error:
                faults.append(f"{error.filename}: {error.strerror}")
        return faults

    def _paths(self) -> list[tuple[str, str]]:
        """A plain path that is missing stays in the list, so that its absence is reported."""
        return [
            (label, os.path.abspath(path))
            for label, pattern in self.patterns
            for path in (
                [pattern]
                if os.path.exists(pattern) or glob.escape(pattern) == pattern
                else sorted(glob.glob(pattern))
            )
        ]

    def _read_folder(self, desk: Desk, label: str, path: str, unreadable: dict[str, str]) -> None:
        os.stat(path)
        folder = f"{label}:{path}"
        if folder not in self._known:
            self._known[folder] = desk.notebook.items(folder)
        known, present = self._known[folder], set()
        for file in mail_files(path):
            try:
                key, version = _key_and_version(file)
                present.add(key)
                old = known.get(key)
                if old and version in old.flags:
                    continue
                if not (file.is_delivered or file.skipped) and _is_being_written(file.path):
                    continue
                known[key] = self._read_file(desk, label, file, version, old)
                desk.note(desk.notebook.put_items, folder, {key: known[key]})
            except FileNotFoundError:
                continue  # renamed under us
            except OSError as error:
                unreadable[file.path] = str(error.strerror)
        if gone := known.keys() - present:
            self._known[folder] = {key: known[key] for key in known.keys() - gone}
            desk.note(desk.notebook.drop_items, folder, gone)

    def _read_file(
        self, desk: Desk, label: str, file: MailFile, version: str, old: Item | None
    ) -> Item:
        """The item's delivery lists the identities in the file, of which an mbox has many."""
        if not file.skipped:
            open(file.path, "rb").close()  # an unreadable file is tried again, not skipped
        listed = old.delivery if old else b""
        earlier = {
            listed[at : at + _IDENTITY_BYTES] for at in range(0, len(listed), _IDENTITY_BYTES)
        }
        identities = []
        for found in read_file(file, self._limit):
            message = None if found.skipped else desk.read(found.content)
            if not message or not message.has_header:
                desk.skip(found.skipped or "not-mail")
                continue
            identities.append(message.identity)
            if message.identity not in earlier:
                desk.teach(message, label)
        last = listed[-_IDENTITY_BYTES:]
        if old and last and last not in identities and _has_only_grown(file.path, old):
            # The writer had only paused: what we learned was the first half of a message.
            desk.ledger.forget_messages([last], SITE)
            desk.skip("half-written")
        marks = {version} if file.is_delivered or file.skipped else {version, _digest(file.path)}
        return Item(frozenset(marks), b"".join(identities))


def _key_and_version(file: MailFile) -> tuple[str, str]:
    """The key lasts through a rename, and the version changes with the content."""
    if file.is_delivered:
        return os.path.basename(file.path).partition(":2,")[0], "delivered"
    if file.skipped:
        return file.path, "skipped"
    status = os.stat(file.path)
    return f"inode {status.st_ino}", f"{status.st_size}@{status.st_mtime_ns}"


def _is_being_written(path: str) -> bool:
    if 0 <= time.time() - os.stat(path).st_ctime < SETTLE_SECONDS or os.path.exists(f"{path}.lock"):
        return True
    # Linux grants a read lease only if no process has the file open for writing.
    with open(path, "rb") as file:
        try:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # harmless, unlike SIGIO
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:
            return isinstance(error, BlockingIOError)  # only the file's owner may ask
    return False


def _digest(path: str, size: int | None = None) -> str:
    """Of the file's first `size` bytes, with that size."""
    size = os.stat(path).st_size if size is None else size
    digest = xxh3_64()
    with open(path, "rb") as file:
        for start in range(0, size, 1 << 20):
            digest.update(file.read(min(1 << 20, size - start)))
    return f"{size}={digest.hexdigest()}"


def _has_only_grown(path: str, old: Item) -> bool:
    return any(
        mark == _digest(path, int(mark.partition("=")[0])) for mark in old.flags if "=" in mark
    )
