"""Erases a user, or some messages, from every file of the state."""

import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from spamfilter.config import Config
from spamfilter.errors import InputProblem, Unavailable
from spamfilter.feedback import sync_state
from spamfilter.feedback.upkeep import forget_in_sources
from spamfilter.feedback.watcher import open_sync_state
from spamfilter.history.table import History
from spamfilter.ledger import submissions
from spamfilter.ledger.backup import damaged_files
from spamfilter.ledger.erasure import forget_users
from spamfilter.ledger.forgotten import Forgotten
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.rules import StoredRules
from spamfilter.ledger.state import DAEMON_LOCK, is_locked
from spamfilter.mail.domains import in_unicode
from spamfilter.reputation.aliases import Alias, id_of, in_any_domain
from spamfilter.scan.health import HEALTH_FILE


class Erased(NamedTuple):
    reports: int
    rows: int  # of the history
    still_watched: list[str]  # the user's mailboxes, whose names the running daemon needs


def forget_user(config: Config, ledger: Ledger, user: str) -> Erased:
    """Each step can be repeated, so running it again finishes a run that was cut short."""
    names = _names_of(user, config, ledger)
    forgotten = Forgotten(dict.fromkeys(_ids_of(names, ledger), time.time()), names)
    with ledger.database.writing():
        forgotten.store(ledger.database)
    history, state_dir = History(ledger), Path(config.state_dir)
    rows = history.rows_of(forgotten)
    # Reports without a user may name no recipient. The history shows who got that mail.
    reports = forget_users(ledger, forgotten, received=set(rows.values()))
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


def _names_of(user: str, config: Config, ledger: Ledger) -> set[str]:
    """A user may be named with a domain and without. Raises if it is not certain who is meant."""
    (local, at, _), hosted = user.partition("@"), config.hosted
    if at and hosted.domains and hosted.owner_of(user.rpartition("@")[2]) is not hosted.unnamed:
        return {user}  # a stranger or a customer; a login of ours may have the same local part
    known = {name for name in ledger.users() if name.partition("@")[0] == local}
    known = {name for name in known if hosted.of(name) is hosted.unnamed}
    addresses, domains = known - {local}, hosted.unnamed.domains
    if at and hosted.domains and addresses <= {user}:
        return {user, local}
    if not at and (len(domains) == 1 or not addresses or (len(addresses) == 1 and user in known)):
        if user in known or len(domains) <= 1 or Forgotten.load(ledger.database).is_user(user, 0):
            at_home = [f"{user}@{name}" for each in domains for name in (each, in_unicode(each))]
            return {user, *(at_home if hosted.domains else [in_any_domain(user)])}
    elif user in known or (at and local not in known):
        return {user}
    others = " or ".join(sorted(known) or [f"{user}@{name}" for name in domains[:2]])
    advice = "give that name" if hosted.domains else "give that name, or set site.domains"
    raise InputProblem(f"nothing was erased, since {user} may or may not be {others}: {advice}")


def _ids_of(names: set[str], ledger: Ledger) -> set[bytes]:
    """Of the user's names, and of each alias that is theirs alone."""
    owners = defaultdict(set)
    for alias in ledger.with_label(Alias.label):
        owners[alias.message].add(alias.user)
    return {*map(id_of, names), *(alias for alias, users in owners.items() if users <= names)}
