"""Brings this host the ledger's rules, and shares what logins have sent with the other hosts."""

import time
from pathlib import Path

from spamfilter.config import Config
from spamfilter.ledger import submissions
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.rules import StoredRules
from spamfilter.logs import RetriedFault

_POLL_SECONDS = 0.25
_RETRY_SECONDS = 1.0
_ROUND_SECONDS = 3600  # between two erasures of what has expired


def keep_sharing(config: Config) -> None:
    """In a thread, since a rule must not wait for a rebuild of the model."""
    fault, state_dir = RetriedFault("rules wait"), Path(config.state_dir)
    while True:
        try:
            with Ledger.open(config) as ledger:
                rules, end = StoredRules(ledger.database), time.monotonic() + _ROUND_SECONDS
                rules.copy_to(state_dir)
                rules.expire()
                submissions.expire(ledger.database, state_dir)
                exchange = submissions.Exchange(ledger.database, state_dir)
                while time.monotonic() < end:
                    rules.copy_to(state_dir)
                    if config.ledger:
                        exchange.step()
                    fault.clear()
                    time.sleep(_POLL_SECONDS)
        except Exception as error:
            fault.note(error)
            time.sleep(_RETRY_SECONDS)
