"""Erases a user, or some messages, from every file of the state."""

import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from spamfilter.config import Config
from spamfilter.errors import Unavailable
from spamfilter.feedback import sync_state
from spamfilter.feedback.upkeep import forget_in_sources
from spamfilter.feedback.watcher import open_sync_state
from spamfilter.history.table import History
from spamfilter.ledger import submissions
from spamfilter.ledger.backup import damaged_files
from spamfilter.ledger.forgotten import Forgotten
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.rules import StoredRules
from spamfilter.ledger.state import DAEMON_LOCK, HEALTH_FILE, is_locked
from spamfilter.reputation.aliases import Alias, id_of, in_any_domain


class Erased(NamedTuple):
    reports: int
    rows: int  # of the history
    still_watched: list[str]  # the user's mailboxes, whose names the running daemon needs


def forget_user(config: Config, ledger: Ledger, user: str) -> Erased:
    """Each step can be repeated, so running it again finishes a run that was cut short."""
    forgotten = Forgotten(dict.fromkeys(_ids_of_user(config, ledger, user), time.time()))
    with ledger.database.writing():
        forgotten.store(ledger.database)
    history, state_dir = History(ledger), Path(config.state_dir)
    rows = history.rows_of(forgotten)
    # The history shows who got mail that the site's reports name no recipient of.
    reports = ledger.forget(forgotten, received=set(rows.values()))
    row_count = history.forget(rows, forgotten)
    submissions.forget(ledger.database, state_dir, forgotten)
    StoredRules(ledger.database).copy_to(state_dir)
    is_running, watched = is_locked(state_dir / DAEMON_LOCK), []
    if not is_running:
        (state_dir / HEALTH_FILE).unlink(missing_ok=True)
    if (state_dir / sync_state.FILE_NAME).exists():
        with closing(open_sync_state(state_dir)) as state:
            watched = forget_in_sources(config, state, forgotten, is_running)
    return Erased(reports, row_count, watched)


def wipe_copies(config: Config, ledger: Ledger) -> list[Path]:
    """Removes what is left of erased rows in the files. Returns the damaged ledgers it deleted."""
    state_dir = Path(config.state_dir)
    damaged = damaged_files(state_dir)  # nothing can be erased from inside these
    for file in damaged:
        file.unlink()
    try:
        ledger.database.wipe()
        if (state_dir / sync_state.FILE_NAME).exists():
            with closing(open_sync_state(state_dir)) as state:
                state.database.wipe()
    except Unavailable as problem:
        raise Unavailable(
            f"the erased text is still on the disk ({problem}); run this command again"
        ) from None
    return damaged


def _ids_of_user(config: Config, ledger: Ledger, user: str) -> set[bytes]:
    """Of the user's name with and without a domain, and of each alias that is theirs alone."""
    local, at, domain = user.partition("@")
    domains = [name.lower() for name in config.site.domains]
    if not at:
        names = {user, in_any_domain(user), *(f"{user}@{name}" for name in domains)}
    elif domain in domains or not domains:
        names = {user, local}
    else:
        names = {user}  # an outsider's address, whose local part may be a user's login
    owners = defaultdict(set)
    for alias in ledger.with_label(Alias.label):
        owners[alias.message].add(alias.user)
    return {*map(id_of, names), *(alias for alias, users in owners.items() if users <= names)}
