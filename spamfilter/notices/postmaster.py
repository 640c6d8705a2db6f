"""Tells the postmaster of stopped accounts, mail that is held for days, and lasting faults."""

import socket
import textwrap
import time
from collections.abc import Iterator

from spamfilter.admin.accounts import stop_in_words
from spamfilter.admin.assistant import Request, ask, is_assisted
from spamfilter.admin.doctor.antivirus import examine_antivirus
from spamfilter.admin.doctor.dns import examine_dns
from spamfilter.admin.hold import OLD_DAYS
from spamfilter.admin.wording import counted, printable
from spamfilter.config import Config
from spamfilter.history.held import still_held
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.rules import StoredRules
from spamfilter.notices.sending import Postbox
from spamfilter.scan.health import read_health

CHECK_SECONDS = 120  # a fault is reported once two checks in a row have found it
QUIET_SECONDS = 86400  # a fault is reported again only after it was gone this long


class Reporter:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._told: set[str] = set()
        self._failing: set[str] = set()
        self._next_check = 0.0

    def step(self, ledger: Ledger) -> None:
        postbox, host = Postbox(self._config, ledger), socket.gethostname()
        is_time = time.monotonic() >= self._next_check
        for stop in StoredRules(ledger.database).stops():
            if (name := f"{stop.rule} {stop.time}") not in self._told or is_time:
                self._tell(postbox, name, "An account was stopped", stop_in_words(stop))
                self._told.add(name)
        if not is_time:
            return
        self._next_check = time.monotonic() + CHECK_SECONDS
        faults, earlier = dict(self._faults()), self._failing
        self._failing = set(faults)
        for what in sorted(self._failing & earlier):
            text = f"On {host}, {what} is failing: {faults[what]}. See spamfilter doctor"
            self._tell(postbox, f"{host} {what}", f"{what} is failing", text)
        if count := self._old_held_mail(ledger):
            text = f"{counted(count, 'message')} held for over {OLD_DAYS} days: see spamfilter held"
            self._tell(postbox, "held", "Held mail is waiting", text)

    def _tell(self, postbox: Postbox, name: str, subject: str, text: str) -> None:
        lines = textwrap.fill(f"{printable(text)}.", break_long_words=False, break_on_hyphens=False)
        body = f"{lines}\n\nYou will not be told of this again while it lasts.\n"
        since, to = time.time() - QUIET_SECONDS, self._config.notices.to
        postbox.send_once(name, since, to, f"spamfilter: {printable(subject)}", body)

    def _faults(self) -> Iterator[tuple[str, str]]:
        """What fails, and how."""
        health = read_health(self._config)
        if health.fault:
            yield "learning", health.fault
        for name, cause in list(health.unreadable.items())[:1]:
            yield "a feedback source", f"the daemon cannot read {name} ({cause})"
        of_lists = examine_dns(self._config.dns) if self._config.dns.lists else ()
        for level, subject, text in (*examine_antivirus(self._config), *of_lists):
            if level == "failed":
                yield subject, text

    def _old_held_mail(self, ledger: Ledger) -> int:
        if is_assisted(self._config):
            return len(ask(self._config, Request("list-old")).held)
        return sum(row.time < time.time() - OLD_DAYS * 86400 for _, row in still_held(ledger))
