"""The model for a command, which does the trainer's work itself unless a daemon does."""

import time
from collections.abc import Callable
from pathlib import Path

from spamfilter.config import Config
from spamfilter.errors import Unavailable
from spamfilter.learning.trainer import Trainer
from spamfilter.model.model import ModelSpec
from spamfilter.store.ledger import Ledger
from spamfilter.store.model_file import ModelFile, UnusableModel
from spamfilter.store.state import DAEMON_LOCK, WRITER_LOCK, is_locked, try_lock

# How long a command waits for a running daemon's trainer: a base, and more for each report. A
# report takes under a millisecond, and the rest is for a rebuild under way and a busy machine.
_PATIENCE_SECONDS = 30
_PATIENCE_SECONDS_PER_REPORT = 0.02

Progress = Callable[[int, int], None]


def bring_up_to_date(config: Config, ledger: Ledger, show: Progress | None = None) -> ModelFile:
    """Returns once the model holds all that the ledger holds now, by our work or the daemon's."""
    state_dir = Path(config.state_dir)
    goal = ledger.position()
    revisions = {goal.revision}
    deadline = time.monotonic() + _PATIENCE_SECONDS + _PATIENCE_SECONDS_PER_REPORT * ledger.size()
    while not (file := _train(config, ledger, show)):
        file = _usable_model(state_dir)
        if file and file.position.revision in revisions and file.position.seq >= goal.seq:
            return file
        if time.monotonic() > deadline:
            raise Unavailable("the daemon has not caught up with the ledger; its log says why")
        time.sleep(0.1)
        revisions.add(ledger.position().revision)
    return file


def _train(config: Config, ledger: Ledger, show: Progress | None) -> ModelFile | None:
    """None if the work is another's.

    A daemon always has the right to it, also one that starts meanwhile: it reads no feedback
    while we hold the writer's lock.
    """
    daemon_lock = Path(config.state_dir, DAEMON_LOCK)
    if is_locked(daemon_lock) or not (lock := try_lock(Path(config.state_dir, WRITER_LOCK))):
        return None
    with lock:
        trainer = Trainer(config, is_serving=False)
        while (has_more := trainer.step(ledger)) and not is_locked(daemon_lock):
            if show:
                show(*trainer.progress)
        trainer.seal()
    return None if has_more else trainer.file


def current_model(config: Config) -> ModelFile:
    """The model for a command that only reads. Mends it first, unless a daemon looks after it."""
    state_dir = Path(config.state_dir)
    file = _usable_model(state_dir)
    if file and is_locked(state_dir / WRITER_LOCK):
        return file
    try:
        with Ledger.open(config) as ledger:
            is_exact = file and file.is_sealed and file.model.spec == ModelSpec.of(config)
            if file and is_exact and file.position == ledger.position():
                return file
            return bring_up_to_date(config, ledger)
    except Unavailable:
        if file:
            return file
        raise


def _usable_model(state_dir: Path) -> ModelFile | None:
    try:
        return ModelFile.open(state_dir)
    except UnusableModel:
        return None
