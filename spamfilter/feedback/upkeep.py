"""Drops what the feedback sources keep of mailboxes that were removed, and of forgotten users."""

import os
import re
from fnmatch import fnmatchcase

from spamfilter.config import Config
from spamfilter.feedback.sources.spool import MAILBOX_PREFIX, erase_spooled
from spamfilter.feedback.sources.teaching_folders import TeachingFolders
from spamfilter.feedback.sync_state import SyncState
from spamfilter.ledger.forgotten import Forgotten

# A mailbox that is missing for less than this may only be on a disk that is not mounted.
MISSING_DAYS = 7
_IMAP_ACCOUNT = re.compile(r"imap://(.*?)@([^@/]*):(\d+)(?:/|\Z)")


def drop_removed_mailboxes(config: Config, sync_state: SyncState, now: float) -> None:
    """Drops the state of mailboxes that have been missing or unwatched for `MISSING_DAYS`.

    Only the daemon may call this, since only its config is sure to name every source.
    """
    patterns = [*config.feedback.maildirs, *(p for _, p in TeachingFolders(config).patterns)]
    patterns = list(map(os.path.abspath, patterns))

    def is_watched(name: str) -> bool:
        if name.startswith(MAILBOX_PREFIX):
            return bool(config.feedback.spool)
        path = _path(name)
        is_named = not path or any(p == path or fnmatchcase(f"{path}/", f"{p}/*") for p in patterns)
        return is_named and _exists(config, name)

    missing = sync_state.note_missing({n for n in sync_state.names() if not is_watched(n)}, now)
    sync_state.drop(name for name, since in missing.items() if since < now - MISSING_DAYS * 86400)


def forget_in_sources(
    config: Config, sync_state: SyncState, forgotten: Forgotten, is_watching: bool
) -> list[str]:
    """Drops the users' state. Returns the folders kept because the daemon still watches them.

    A folder whose path has the user's name is taken for theirs. If that is wrong, it is read again.
    """
    erase_spooled(config, forgotten)
    left: list[str] = []
    dropped: list[str] = []
    for name in sync_state.names():
        if name.startswith(MAILBOX_PREFIX):
            last_change = sync_state.last_change(name)
            if forgotten.is_user(name.removeprefix(MAILBOX_PREFIX), last_change):
                dropped.append(name)
        elif any(forgotten.is_user(user, 0.0) for user in _possible_users(name)):
            (left if is_watching and _exists(config, name) else dropped).append(name)
    sync_state.drop(dropped)
    return sorted(left)


def _possible_users(name: str) -> list[str]:
    if account := _IMAP_ACCOUNT.match(name):
        return [account[1]]
    steps = _path(name).split("/")
    return steps + [f"{step}@{domain}" for domain in steps if "." in domain for step in steps]


def _exists(config: Config, name: str) -> bool:
    if account := _IMAP_ACCOUNT.match(name):
        return any((a.user, a.host, str(a.port)) == account.groups() for a in config.feedback.imap)
    try:
        os.stat(_path(name))
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
    return True


def _path(name: str) -> str:
    """The path in a folder's name, without a teaching folder's label. Empty for IMAP."""
    return "" if _IMAP_ACCOUNT.match(name) else name[name.find("/") :]
