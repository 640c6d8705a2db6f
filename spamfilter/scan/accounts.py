"""Counts what each login sends, and adds to a message's cases that its login must wait."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from spamfilter import metrics
from spamfilter.classifier.reports import HAM, SPAM, UNSURE
from spamfilter.config import Config
from spamfilter.config.rules import Rule
from spamfilter.logs import log
from spamfilter.policy.case import Action
from spamfilter.policy.logins import OVER_LIMIT, Logins, verdict_on_login
from spamfilter.policy.rules import is_postmaster, match_of
from spamfilter.scan.outbox import Kind, Outbox
from spamfilter.scan.scan import Scan


class Accounts:
    def __init__(self, config: Config, outbox: Outbox) -> None:
        self._config, self._outbox = config, outbox
        self._logins = Logins(config)
        self._thread = ThreadPoolExecutor(1)  # the counts are in files, which all workers share

    async def catch_up(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._logins.catch_up))

    async def admit(self, scan: Scan, can_defer: bool) -> None:
        """For a message that a login sent, before the decision."""
        login, is_stopped = scan.envelope.login, any(r.stops_account for r in scan.cases[0].rules)
        if is_stopped or _is_trusted(scan):
            return
        if (verdict := login_verdict(scan)) == SPAM:  # which usually means a stolen password
            metrics.LOGIN_SPAM.add()
            log.warning("spam from a login", login=login, client=scan.envelope.client)
        counting = self._thread.submit(self._count, scan, verdict, can_defer)
        if rule := await asyncio.wrap_future(counting):
            metrics.LOGIN_DEFERRALS.add("limit" if rule is OVER_LIMIT else "stolen")
            stop = match_of(rule, self._config)._replace(stops_account=True)
            scan.cases = [case._replace(rules=(stop, *case.rules)) for case in scan.cases]
            if self._logins.awaits_rule(login):
                self._outbox.add(Kind.STOLEN_LOGIN, login)

    def take_back(self, scan: Scan) -> None:
        """For a copy that was deferred, and so will come again."""
        if scan.submission:
            self._thread.submit(self._logins.take_back, scan.submission)

    def close(self) -> None:
        self._thread.shutdown()

    def _count(self, scan: Scan, verdict: str, can_defer: bool) -> Rule | None:
        """Counts the message, or returns the rule that defers it."""
        login, queue_id = scan.envelope.login, scan.envelope.queue_id
        recipients, logins = len(scan.recipients), self._logins
        if can_defer and (
            rule := logins.stopping_rule(login, recipients, verdict == SPAM, queue_id)
        ):
            return rule
        scan.submission = logins.count(login, recipients, verdict, queue_id)
        return None


def login_verdict(scan: Scan) -> str:
    """Users forward spam to our report addresses and postmasters, to complain of it."""
    config, feedback = scan.config, scan.config.feedback
    ours = {each.lower() for each in (feedback.spam_address, feedback.ham_address) if each}
    is_complaint = all(
        to.address.lower() in ours or (config.site.domains and is_postmaster(to.address, config))
        for to in scan.recipients
    )
    return HAM if _is_trusted(scan) else UNSURE if is_complaint else verdict_on_login(scan.cases[0])


def _is_trusted(scan: Scan) -> bool:
    """Whether a rule that names the login lets in what it sends to all these recipients."""
    return all(
        any(rule.action is Action.DELIVER and rule.names_login for rule in case.rules)
        for case in scan.cases
    )
