"""What a command needs in order to scan saved mail without the daemon."""

from contextlib import suppress
from pathlib import Path

from spamfilter.config import Config
from spamfilter.errors import Problem
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.rules import StoredRules
from spamfilter.ledger.state import DAEMON_LOCK, is_locked


def fetch_rules(config: Config) -> None:
    """Refreshes this host's copy of the added rules, unless a running daemon does that."""
    state_dir = Path(config.state_dir)
    with suppress(Problem, OSError):  # the copy that is there serves
        if not is_locked(state_dir / DAEMON_LOCK):
            with Ledger.open(config) as ledger:
                StoredRules(ledger.database).copy_to(state_dir)
