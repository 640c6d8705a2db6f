"""Chores on this host's state: erasing what has expired or was forgotten, and changing keys."""

import time
from contextlib import closing
from pathlib import Path

from spamfilter.config import Config
from spamfilter.feedback import sync_state
from spamfilter.feedback.upkeep import drop_removed_mailboxes, forget_in_sources
from spamfilter.feedback.watcher import open_sync_state
from spamfilter.history.table import History
from spamfilter.ledger.backup import damaged_files
from spamfilter.ledger.forgotten import Forgotten
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.retention import apply_retention, seconds_between_runs, trusted_time
from spamfilter.ledger.state import KEY_FOLDER
from spamfilter.ledger.submissions import Journal
from spamfilter.logs import log, repeat

# Days to keep a damaged ledger for the postmaster to salvage. Retention cannot erase inside it.
DAMAGED_LEDGER_DAYS = 7
_POLL_SECONDS = 10


def keep_tidy(config: Config) -> None:
    """In a thread, since going through a large ledger takes seconds, and reports must not wait."""
    next_run, last_seen, must_wipe = 0.0, None, False

    def tidy() -> None:
        nonlocal next_run, last_seen, must_wipe
        with Ledger.open(config) as ledger:
            forgotten = Forgotten.load(ledger.database)
            seen = ledger.epoch(), forgotten.latest  # a restore may bring back what had expired
            if time.monotonic() >= next_run or seen != last_seen:
                started = time.monotonic()
                if erased := apply_retention(ledger, config, time.time()):
                    log.info("retention", erased=erased)
                    must_wipe = True
                now = trusted_time(ledger, time.time())
                while History(ledger).trim(now):  # also after the history is turned off
                    pass
                _tidy_files(config, forgotten, now)
                next_run, last_seen = started + seconds_between_runs(config.retention), seen
            # If a reader was active during an erasure, the erased text is still in the write-ahead
            # log.
            ledger.database.scrub()
            if must_wipe:
                must_wipe = False  # too costly to retry; the next scrub can finish it
                ledger.database.wipe()

    repeat("retention waits", _POLL_SECONDS, tidy)


def keep_keys_current(config: Config) -> None:
    """In a thread. Lets a new DKIM key take over once DNS shows it."""
    folder = Path(config.state_dir, KEY_FOLDER)

    def promote() -> None:
        if any(folder.glob("*.waiting")):
            from spamfilter.auth.keys import promote_published  # slow to load

            for key in promote_published(folder, config.dns):
                log.info("new DKIM key signs", name=key.name)

    repeat("a new DKIM key waits", _POLL_SECONDS, promote)


def _tidy_files(config: Config, forgotten: Forgotten, now: float) -> None:
    state_dir = Path(config.state_dir)
    Journal(state_dir).forget(forgotten)
    for file in damaged_files(state_dir):
        if file.stat().st_ctime < now - min(DAMAGED_LEDGER_DAYS, config.retention.days) * 86400:
            file.unlink()
    if (state_dir / sync_state.FILE_NAME).exists():
        with closing(open_sync_state(state_dir)) as state:
            state.expire(now, config.retention.days * 86400)
            drop_removed_mailboxes(config, state, now)
            forget_in_sources(config, state, forgotten, is_watching=True)
            state.database.scrub()
