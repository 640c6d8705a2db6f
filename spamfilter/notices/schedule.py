"""The daemon's threads that send notices and digests when they are due."""

import time

from spamfilter.config import Config
from spamfilter.ledger.ledger import Ledger
from spamfilter.logs import repeat
from spamfilter.notices.digest import period, send_digests
from spamfilter.notices.postmaster import Reporter

_START_SECONDS = 2  # our mail may come through our own listeners, which must be up
_NOTICE_SECONDS, _DIGEST_SECONDS = 5, 60


def keep_notifying(config: Config) -> None:
    reporter = Reporter(config)

    def step() -> None:
        with Ledger.open(config) as ledger:
            reporter.step(ledger)

    time.sleep(_START_SECONDS)
    repeat("notices wait", _NOTICE_SECONDS, step)


def keep_sending_digests(config: Config) -> None:
    done = 0.0

    def step() -> None:
        nonlocal done
        if (start := period(config)[0]) != done:
            with Ledger.open(config) as ledger:
                send_digests(config, ledger)
            done = start

    time.sleep(_START_SECONDS)
    repeat("digests wait", _DIGEST_SECONDS, step)
