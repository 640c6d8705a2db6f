"""The daemon's thread that sends notices and digests when they are due."""

import time

from spamfilter.config import Config
from spamfilter.ledger.ledger import Ledger
from spamfilter.logs import RetriedFault
from spamfilter.notices.digest import period, send_digests
from spamfilter.notices.postmaster import Reporter

_POLL_SECONDS, _RETRY_SECONDS = 2, 30


def keep_notifying(config: Config) -> None:
    fault, reporter, digested = RetriedFault("notices wait"), Reporter(config), 0.0
    while True:
        time.sleep(_POLL_SECONDS)  # at the start too, since our mail may come through our listeners
        try:
            with Ledger.open(config) as ledger:
                if config.notices.to:
                    reporter.step(ledger)
                start, _ = period(config)
                if config.notices.digest and start != digested:
                    send_digests(config, ledger)
                    digested = start
            fault.clear()
        except Exception as error:
            fault.note(error)
            time.sleep(_RETRY_SECONDS)
