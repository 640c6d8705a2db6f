"""Counts what each account sends, and holds back mail of a stopped or over-limit account."""

import asyncio
import hashlib
import time
from concurrent.futures import ThreadPoolExecutor

from spamfilter import metrics
from spamfilter.checks.antivirus import VIRUS
from spamfilter.classifier.reports import SPAM, fold_user
from spamfilter.config import Config
from spamfilter.config.addresses import is_in
from spamfilter.config.rules import Rule
from spamfilter.ledger.submissions import Event, Submission
from spamfilter.mail.domains import canonical
from spamfilter.mail.envelope import browser_of, network_of
from spamfilter.policy.accounts import OVER_LIMIT, AccountState, Watch, stolen_rule
from spamfilter.policy.case import Action, Case, Match
from spamfilter.policy.copies import Abilities
from spamfilter.policy.decision import decide
from spamfilter.policy.direction import is_internal
from spamfilter.policy.rules import is_postmaster, match_of
from spamfilter.reputation.aliases import id_of
from spamfilter.reputation.networks import network_id
from spamfilter.scan.outbox import Kind, Outbox
from spamfilter.scan.scan import Scan


class Accounts:
    def __init__(self, config: Config, outbox: Outbox) -> None:
        self._config, self._outbox = config, outbox
        self._watch = Watch(config)
        self._thread = ThreadPoolExecutor(1)  # the counts are in files, which all workers share

    async def catch_up(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._watch.catch_up))

    async def admit(self, scan: Scan, abilities: Abilities) -> None:
        """For a message of an account, before the decision."""
        is_counted_by_milter = not abilities.sees_outgoing and "milter" in self._config.listeners
        if any(rule.stops_account for rule in scan.cases[0].rules):
            scan.is_suspect = True
        elif not (is_counted_by_milter or _is_trusted(scan)):
            state = await asyncio.wrap_future(self._thread.submit(count, scan, self._watch))
            if not scan.is_trial:
                self._enforce(scan, state)
            if _scores_as_spam(scan.cases[0]):
                metrics.LOGIN_SPAM.add()
        if Action.HOLD not in abilities.actions:
            scan.cases = [c._replace(rules=tuple(map(_deferring, c.rules))) for c in scan.cases]

    def take_back(self, scan: Scan) -> None:
        """Takes a deferred copy off its account's count, since the client will send it again."""
        if scan.submission:
            self._thread.submit(self._watch.take_back, scan.submission)

    def close(self) -> None:
        self._thread.shutdown()

    def _enforce(self, scan: Scan, state: AccountState) -> None:
        account = scan.envelope.account
        if state.is_over_limit:
            self.take_back(scan)
            scan.submission = None
        if state.reason_to_stop:
            self._outbox.add(Kind.STOLEN_LOGIN, (account, state.reason_to_stop, time.time()))
        if state.is_stopped or state.is_over_limit:
            metrics.LOGIN_DEFERRALS.add("stolen" if state.is_stopped else "limit")
            rule = stolen_rule(account) if state.is_stopped else OVER_LIMIT
            scan.cases = [
                case._replace(rules=(self._stop(rule, to.address), *case.rules))
                for to, case in zip(scan.recipients, scan.cases, strict=True)
            ]

    def _stop(self, rule: Rule, recipient: str) -> Match:
        match = match_of(rule, self._config, is_postmaster(recipient, self._config))
        return match._replace(stops_account=True)


def count(scan: Scan, watch: Watch) -> AccountState:
    """Counts the message in the journal, and records the account's state in `scan`."""
    envelope = scan.envelope
    home = scan.config.hosted.of(envelope.login)
    model = scan.model.seen_by(home.name)
    addresses = [canonical(fold_user(address)) for address in envelope.recipients]
    outside = [a for a in addresses if "@" in a and not is_internal(a, envelope, scan.config)]
    network = _outside_network(scan)
    text = scan.extract.text.encode(errors="replace")
    record = Submission.now(account := id_of(envelope.account))._replace(
        # Cron's reports and fetched mail stay within the site, and there may be any number of them.
        recipients=len(addresses if envelope.login else outside),
        # Without a model, everyone would be a stranger.
        strangers=sum(map(model.correspondents.is_stranger, outside)) * scan.has_model,
        network=network_id(model.key, account, network),
        text=hashlib.blake2b(text, key=model.key, digest_size=8).digest(),
    )
    is_usual = not network or model.networks.is_usual(record.network, record.time)
    if not is_usual and model.networks.takes_first_on_trust(account, record.time):
        is_usual = watch.seems_usual(record)
    scan.submission = record._replace(event=Event.SENT if is_usual else Event.SENT_FROM_NEW)
    # A thief tests an account by writing to its own address, so that makes no network usual.
    is_to_others = any(address != scan.sender.address for address in addresses)
    is_ordinary = not record.strangers or model.networks.is_new_site(record.time)
    if scan.has_model and (is_usual or (is_to_others and is_ordinary)):
        scan.own_network = record.network
    state = watch.count(scan.submission)
    scan.is_suspect = state.is_suspect
    return state


def _outside_network(scan: Scan) -> str:
    """The network from which a login sends. Empty if it is the site's own, or is unknown."""
    client, ours = scan.envelope.client, scan.config.site.networks
    if is_in(client, ours):
        client = browser_of(scan.message)
    return network_of(client) if scan.envelope.login and not is_in(client, ours) else ""


def _scores_as_spam(case: Case) -> bool:
    findings = tuple(
        each for each in case.findings if each.name == VIRUS.name or not each.test.is_payload
    )
    return decide(case._replace(findings=findings, rules=(), is_own=False)).verdict == SPAM


def _deferring(rule: Match) -> Match:
    """Turns a stopped account's hold into a deferral, for a position that cannot hold mail."""
    is_hold = rule.stops_account and rule.action is Action.HOLD
    return rule._replace(action=Action.DEFER, effect="defer") if is_hold else rule


def _is_trusted(scan: Scan) -> bool:
    """Whether a rule that names the account lets in what it sends to all these recipients."""
    return all(
        any(rule.action is Action.DELIVER and rule.names_login for rule in case.rules)
        for case in scan.cases
    )
