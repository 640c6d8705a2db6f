"""How Maildirs lie on disk: whose they are, their folders, and the flags in their files' names.

Dovecot's own files in a folder tell which messages have left it. What changed in a large folder is
found by comparing its file names with a snapshot from when it was last read.
"""

import hashlib
import os
import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from string import ascii_lowercase
from typing import NamedTuple

from imapclient import imap_utf7

from spamfilter.classifier.reports import fold_user
from spamfilter.config import Config
from spamfilter.feedback import meaning
from spamfilter.feedback.sources.file_changes import change_time, is_settled
from spamfilter.feedback.sources.safe_paths import WILDCARD, SafePaths, UnsafePath
from spamfilter.mailboxes import read_stream
from spamfilter.mailboxes.folders import split_maildir_name
from spamfilter.mailboxes.messages import SavedMessage

FOLDER_DEPTH = 10
_MAIL_DIRECTORIES = ("cur", "new", "tmp")
_SYSTEM_FLAGS = {"S": meaning.SEEN, "R": meaning.ANSWERED, "F": meaning.FLAGGED}
_KEYWORD_LINE = re.compile(r"^(1?\d|2[0-5]) (\S+)", re.M)
_KEYWORDS_BYTES = 1 << 16
_LISTED = ("new", "cur")  # in this order, a message that moves to cur meanwhile is still seen
_LOG_BYTES = 1 << 22  # Dovecot begins a new log at 1 MB
_LOGS = ("dovecot.index.log", "dovecot.index.log.2")  # in this order, a rotation hides nothing
LEAST_FILES = 1000  # a smaller folder is compared with the sync state in a few milliseconds
MOST_CHARACTERS = 1 << 25  # of names in memory, which is about 600,000 files

# The flags and the path of each message that is not deleted, by its lasting name.
Messages = tuple[dict[str, frozenset[str]], dict[str, str]]


def find_maildirs(pattern: str, unreadable: dict[str, str]) -> list[tuple[str, str]]:
    """Each matching path with its user. Directories that cannot be listed go into `unreadable`."""
    steps = os.path.abspath(pattern).split("/")[1:]
    matches: list[tuple[str, tuple[str, ...]]] = [("", ())]
    for step in steps:
        if not WILDCARD.search(step):
            matches = [(f"{path}/{step}", matched) for path, matched in matches]
            continue
        matches = [
            (f"{path}/{name}", (*matched, name))
            for path, matched in matches
            for name in _names(path or "/", unreadable)
            if fnmatchcase(name, step) and not name.startswith(".")
        ]
    return [(path, _user(path, matched)) for path, matched in matches if _may_be_directory(path)]


def _names(directory: str, unreadable: dict[str, str]) -> list[str]:
    try:
        return os.listdir(directory)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        unreadable[directory] = str(error.strerror)
        return []


def _may_be_directory(path: str) -> bool:
    try:
        os.stat(f"{path}/")
    except OSError as error:
        return isinstance(error, PermissionError)  # the error is reported when it is read
    return True


def _user(path: str, matched: tuple[str, ...]) -> str:
    """vmail/example.org/alice is alice@example.org, and home/alice is alice."""
    names = [n for n in matched or path.split("/") if n.lower() not in ("maildir", ".maildir")]
    name = names[-1] if names else path
    if len(matched) > 1 and "@" not in name:
        name += next((f"@{domain}" for domain in reversed(names[:-1]) if "." in domain), "")
    return fold_user(os.fsencode(name).decode(errors="replace"))


def find_folders(root: str) -> Iterator[tuple[str, str]]:
    """The path and name of each folder, in the Maildir++ layout (.A.B) and the plain one (A/B)."""
    pending = [(root, "", 0)]
    while pending:
        path, name, depth = pending.pop()
        with os.scandir(path) as entries:
            children = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
        if "cur" in children or "new" in children:
            yield path, _decoded(name)
        if depth < FOLDER_DEPTH:
            pending += [
                (f"{path}/{child}", f"{name}/{child}", depth + 1)
                for child in children
                if child not in _MAIL_DIRECTORIES
            ]


def _decoded(name: str) -> str:
    if "&" in name:
        with suppress(UnicodeError):  # then it is not modified UTF-7, and stands as it is
            return str(imap_utf7.decode(name.encode("ascii")))
    return name


def list_messages(safe: SafePaths, folder: str) -> Messages:
    return parse_names(safe, folder, {name: _file_names(safe, folder, name) for name in _LISTED})


def _file_names(safe: SafePaths, folder: str, directory: str) -> list[str]:
    try:
        return safe.listdir(f"{folder}/{directory}")
    except FileNotFoundError:
        return []


def parse_names(safe: SafePaths, folder: str, listed: Mapping[str, Iterable[str]]) -> Messages:
    """From the names of the files in each directory."""
    paths, letters = {}, {}
    for directory, files in listed.items():
        for name in files:
            key, info = split_maildir_name(name)
            if "T" not in info and not name.startswith("."):
                paths[key], letters[key] = f"{folder}/{directory}/{name}", info
    names = _SYSTEM_FLAGS | _keywords(safe, folder)

    @cache
    def flags(info: str) -> frozenset[str]:
        return meaning.FLAGS.intersection(names.get(letter) for letter in info)

    return {key: flags(info) for key, info in letters.items()}, paths


def deleted_keys(listed: Mapping[str, Collection[str]], kept: Collection[str]) -> frozenset[str]:
    """The keys of the listed files that `parse_names` left out, such as those flagged deleted."""
    if sum(map(len, listed.values())) == len(kept):
        return frozenset()
    keys = (split_maildir_name(name)[0] for files in listed.values() for name in files)
    return frozenset(keys).difference(kept)


def awaits_keywords(safe: SafePaths, folder: str, listed: Mapping[str, Iterable[str]]) -> bool:
    """Whether a file has a keyword letter that `dovecot-keywords` does not define yet.

    Dovecot renames the file first, and defines the letter before it releases the uidlist lock.
    """
    if not os.path.lexists(f"{folder}/dovecot-uidlist.lock"):
        return False
    infos = {split_maildir_name(name)[1] for files in listed.values() for name in files}
    return bool(set(ascii_lowercase).intersection("".join(infos)) - _keywords(safe, folder).keys())


def _keywords(safe: SafePaths, folder: str) -> dict[str, str]:
    """Each folder has its own letters for keywords."""
    try:
        with safe.open(f"{folder}/dovecot-keywords") as file:
            lines = _KEYWORD_LINE.findall(file.read(_KEYWORDS_BYTES).decode(errors="replace"))
    except FileNotFoundError:
        return {}
    return {chr(ord("a") + int(number)): name.lower() for number, name in lines}


def arrival(path: str) -> float:
    try:
        return os.lstat(path).st_mtime
    except FileNotFoundError:
        return time.time()


def read_message(safe: SafePaths, path: str, config: Config) -> SavedMessage:
    try:
        with safe.open(path) as stream:
            return next(read_stream(stream, path, config.limits.message_bytes, True))
    except UnsafePath:
        return SavedMessage(path, skipped="not-mail")


@dataclass(frozen=True)
class Departed:
    """The keys of the messages that have left some folders."""

    logs: bytes
    deleted: Collection[str]  # flagged so, and not yet expunged

    def __contains__(self, key: object) -> bool:
        """Dovecot's log has each expunged message's GUID, which is a hash of the file's name."""
        guid = hashlib.sha1(os.fsencode(str(key)), usedforsecurity=False).digest()[-16:]
        return key in self.deleted or guid in self.logs


def departed(safe: SafePaths, folders: Iterable[str], deleted: Collection[str]) -> Departed | None:
    """None if Dovecot keeps its indexes elsewhere."""
    logs = []
    for path in (f"{folder}/{name}" for folder in folders for name in _LOGS):
        with suppress(OSError), safe.open(path) as file:
            logs.append(file.read(_LOG_BYTES))
    return Departed(b"".join(logs), deleted) if logs else None


class Directory(NamedTuple):
    changed_at: int | None  # None if that was too recent to tell it from a later change
    names: str  # joined by slashes, which takes a third of a list's memory

    def files(self) -> list[str]:
        return self.names.split("/") if self.names else []


Snapshot = dict[str, Directory]


def take_snapshot(safe: SafePaths, folder: str, before: Snapshot | None) -> Snapshot:
    snapshot = {}
    for name in _LISTED:
        changed_at = change_time(f"{folder}/{name}")
        if before and before[name].changed_at == changed_at:
            snapshot[name] = before[name]
        else:
            known_time = changed_at if is_settled(changed_at) else None
            snapshot[name] = Directory(known_time, "/".join(_file_names(safe, folder, name)))
    return snapshot


def changed_keys(before: Snapshot, after: Snapshot) -> set[str]:
    names: set[str] = set()
    for name in _LISTED:
        if before[name].names != after[name].names:
            names |= set(before[name].files()).symmetric_difference(after[name].files())
    return {split_maildir_name(name)[0] for name in names}


def names_in(snapshot: Snapshot, keys: set[str] | None) -> dict[str, list[str]]:
    """The file names in each directory: all of them, or those with these keys."""
    if keys is None:
        return {name: directory.files() for name, directory in snapshot.items()}
    if not keys:  # spares a look at every name
        return {}
    return {
        name: [file for file in directory.files() if split_maildir_name(file)[0] in keys]
        for name, directory in snapshot.items()
    }


class Snapshots:
    """Snapshots of the large folders that changed most recently. Each matches the sync state."""

    def __init__(self) -> None:
        self._by_folder: dict[str, Snapshot] = {}

    def take(self, folder: str) -> Snapshot | None:
        return self._by_folder.pop(folder, None)

    def keep(self, folder: str, snapshot: Snapshot) -> None:
        if sum(names.count("/") for _, names in snapshot.values()) >= LEAST_FILES:
            self._by_folder[folder] = snapshot
            while self._characters() > MOST_CHARACTERS:
                self.take(next(iter(self._by_folder)))

    def _characters(self) -> int:
        return sum(len(names) for kept in self._by_folder.values() for _, names in kept.values())
