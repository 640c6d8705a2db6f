"""Runs each configured source, pass after pass, whatever fails."""

import threading
import time
from contextlib import closing
from pathlib import Path

from spamfilter.config import Config
from spamfilter.errors import Problem, StateProblem
from spamfilter.feedback import notebook
from spamfilter.feedback.desk import Desk
from spamfilter.feedback.notebook import Notebook
from spamfilter.feedback.source import Source
from spamfilter.feedback.spool import Spool
from spamfilter.feedback.teaching_folders import TeachingFolders
from spamfilter.logs import log, where
from spamfilter.store.ledger import Ledger

RETRY_SECONDS = 2.0
_EXPIRY_SECONDS = 86400


def mailbox_sources(config: Config) -> list[Source]:
    # Imported here: IMAPClient takes memory that a site without these sources need not spend.
    sources: list[Source] = []
    if config.feedback.maildirs:
        from spamfilter.feedback.maildirs import Maildirs

        sources.append(Maildirs(config))
    if config.feedback.imap:
        from spamfilter.feedback.imap import Imap

        sources += [Imap(config, account) for account in config.feedback.imap]
    return sources


def all_sources(config: Config) -> list[Source]:
    sources = mailbox_sources(config)
    if (folders := TeachingFolders(config)).patterns:
        sources.append(folders)
    if config.feedback.spool:
        sources.append(Spool(config))
    return sources


class Watcher(threading.Thread):
    """May be killed at any moment: see `Desk`."""

    def __init__(self, config: Config, source: Source) -> None:
        super().__init__(daemon=True)
        self.source = source
        self.last_pass = time.monotonic()
        self._config = config
        self._logged: set[str] = set()

    def run(self) -> None:
        last_fault = ""
        while True:
            try:
                self._watch()
            except Exception as error:
                fault = str(error) if isinstance(error, Problem) else where(error)
                if fault != last_fault:
                    log.error("feedback waits", source=self.source.kind, fault=fault)
                last_fault = fault
                time.sleep(RETRY_SECONDS)

    def _watch(self) -> None:
        state_dir = Path(self._config.state_dir)
        with Ledger.open(self._config) as ledger, closing(open_notebook(state_dir)) as notes:
            desk = Desk(self._config, ledger, notes, self.source.kind)
            next_expiry = 0.0
            while True:
                desk.refresh()
                seconds = self.source.poll(desk)
                desk.commit()
                self.last_pass = time.monotonic()
                self._log(desk)
                if time.monotonic() >= next_expiry:
                    notes.expire(time.time() - self._config.retention.days * 86400)
                    next_expiry = time.monotonic() + _EXPIRY_SECONDS
                time.sleep(seconds)

    def _log(self, desk: Desk) -> None:
        if desk.outcomes:
            counts = {f"{first}_{second}": n for (first, second), n in desk.outcomes.items()}
            log.info("feedback", source=self.source.kind, **counts)
            desk.outcomes.clear()
        unreadable = dict(self.source.unreadable)
        for name in unreadable.keys() - self._logged:
            log.warning("unreadable", source=self.source.kind, name=name, cause=unreadable[name])
        self._logged = set(unreadable)


def open_notebook(state_dir: Path) -> Notebook:
    try:
        return Notebook(state_dir)
    except StateProblem:
        log.warning("the feedback notebook is damaged; reading all folders again")
        for file in state_dir.glob(f"{notebook.FILE_NAME}*"):
            file.unlink(missing_ok=True)
        return Notebook(state_dir)
