"""What the filter knows, and how it is doing."""

import time
from pathlib import Path

from msgspec import Struct

from spamfilter.admin.wording import verdict_word
from spamfilter.config import Config
from spamfilter.learning.model import ModelSpec
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.live_accuracy import WINDOW_DAYS, live_accuracy
from spamfilter.ledger.rules import Stop, StoredRules
from spamfilter.ledger.state import DAEMON_LOCK, is_locked
from spamfilter.ledger.trainer import current_model
from spamfilter.scan.health import MailFlow, read_health
from spamfilter.scan.stages import ham_missing_to_reject


class Status(Struct):
    daemon_running: bool
    mail: MailFlow | None  # None without a daemon
    ledger: str
    learned: dict[str, int]
    learner: str
    ready: bool
    missing: dict[str, int]  # messages to learn before any mail is marked
    model_is_current: bool
    rejecting: str  # off, waiting or on
    ham_missing_to_reject: int
    live: dict[str, float | None]
    fault: str
    unreadable: dict[str, str]
    stopped: list[Stop]


def in_words(missing: dict[str, int]) -> str:
    return " and ".join(f"{count} more {verdict_word(label)}" for label, count in missing.items())


def read_status(config: Config) -> Status:
    state_dir = Path(config.state_dir)
    file = current_model(config)
    is_running = is_locked(state_dir / DAEMON_LOCK)
    health = read_health(config)
    with Ledger.open(config) as ledger:
        name, position, counts = ledger.name, ledger.position(), ledger.counts()
        live = live_accuracy(ledger, time.time())
        stopped = StoredRules(ledger.database).stops()
    missing_ham = ham_missing_to_reject(file.model)
    rejecting = "waiting" if missing_ham else "on"
    return Status(
        daemon_running=is_running,
        mail=health.mail,
        ledger=name,
        learned=counts | {name: counts.get(name, 0) for name in config.categories},
        learner=file.model.spec.options.learner,
        ready=not file.model.classifier.missing,
        missing=file.model.classifier.missing,
        model_is_current=file.position == position and file.model.spec == ModelSpec.of(config),
        rejecting="off" if config.policy.reject_score is None else rejecting,
        ham_missing_to_reject=missing_ham,
        live={"days": WINDOW_DAYS, **live._asdict(), **live.ratios},
        fault=health.fault,
        unreadable=health.unreadable,
        stopped=stopped,
    )
