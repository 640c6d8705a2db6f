"""What a worker does for the rules around a scan: it limits logins, and counts hits.

What must go into the ledger waits in memory, so that no scan waits for it.
"""

import asyncio
import time
from pathlib import Path

from spamfilter import metrics
from spamfilter.classifier.reports import SPAM
from spamfilter.config import Config
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.rules import Hits, StoredRules
from spamfilter.logs import RetriedFault, log
from spamfilter.policy.conditions import login_name
from spamfilter.policy.decision import Action, Actions
from spamfilter.policy.logins import OVER_LIMIT, Logins, stolen_rule
from spamfilter.scan.stages import Scan


class Enforcement:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.logins = Logins(config)
        self._hits: dict[str, Hits] = {}
        self._storing = asyncio.Lock()
        self._fault = RetriedFault("hits and stolen logins wait")

    def limit_login(self, scan: Scan, actions: Actions) -> None:
        """Defers the message, or counts it."""
        login, decision = scan.envelope.login, scan.decision
        if not login or decision.action is Action.DEFER or scan.is_login_trusted:
            return
        recipients, verdict = len(scan.envelope.recipients) or 1, scan.login_verdict
        can_defer = Action.DEFER in actions and not decision.is_trial
        is_spam, queue_id = verdict == SPAM, scan.envelope.queue_id
        if can_defer and (rule := self.logins.stopping_rule(login, recipients, is_spam, queue_id)):
            metrics.LOGIN_DEFERRALS.add("limit" if rule is OVER_LIMIT else "stolen")
            scan.decision = decision.deferred_by(rule)
            scan.decisions = [scan.decision] * len(scan.decisions)
        else:
            scan.submission = self.logins.count(login, recipients, verdict, queue_id)

    def note_fate(self, scan: Scan, fate: str) -> None:
        if scan.submission and fate == "deferred":  # it will come again
            self.logins.take_back(scan.submission)
        for name in {name for each in scan.decisions for name, _ in each.ruling.effects}:
            self._add_hits(name, Hits(1, time.time()))

    async def store(self) -> None:
        """After a fault, it all waits for the next call."""
        async with self._storing:
            hits, self._hits = self._hits, {}
            if not (stolen := list(self.logins.stolen)) and not hits:
                return
            try:
                await asyncio.to_thread(self._store, hits, stolen)
                hits = {}
                for login in stolen:
                    self.logins.note_rule(login)
                self._fault.clear()
            except Exception as error:
                self._fault.note(error)
                for name, each in hits.items():
                    self._add_hits(name, each)

    def _add_hits(self, name: str, hits: Hits) -> None:
        before = self._hits.get(name, Hits())
        self._hits[name] = Hits(before.messages + hits.messages, max(before.last, hits.last))

    def _store(self, hits: dict[str, Hits], stolen: list[str]) -> None:
        with Ledger.open(self._config) as ledger:
            rules = StoredRules(ledger.database)
            for login in stolen:
                if rules.add(rule := stolen_rule(login), login_name(login)):
                    metrics.STOLEN_LOGINS.add()
                    log.warning("login stopped", login=login, rule=rule.name)
                rules.copy_to(Path(self._config.state_dir))
            rules.count(hits)
