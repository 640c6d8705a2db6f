"""Keeps the model file equal to the ledger. Only the holder of the writer's lock does this.

The model is a function of its spec and of the ledger's entries in their replay order:

    model(spec, [])          = all zeros
    model(spec, entries + e) = learn(model(spec, entries), e)

The model file records the ledger's revision and the number of the last entry in it. While the
revision stays the same, entries have only been appended, so the second equation brings the file up
to date in place. Learning cannot be reversed. So after any other change (a relabel, an erasure, a
bulk import, a restore, or other settings) a new model is built beside the old one. It starts from
the newest checkpoint that lies before the change, or else from the first equation. The old one goes
on scoring meanwhile, and learns all but bulk imports, so a user's report never waits for a rebuild.
A rename then swaps the new one in. All work is cut into short steps, between which the caller can
show that it is alive.
"""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from functools import partial
from itertools import pairwise
from pathlib import Path

from spamfilter import metrics
from spamfilter.classifier.features import Example, example_of
from spamfilter.classifier.reports import HAM, SPAM, UNSURE, Report, Sample
from spamfilter.config import Config
from spamfilter.errors import Unavailable
from spamfilter.learning.model import Entry, Model, ModelSpec
from spamfilter.ledger.checkpoints import LEAST_REPORTS, STRIDE, Checkpoints, Plan
from spamfilter.ledger.database import batches
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.model_file import FILE_NAME, ModelFile, Position, UnusableModel
from spamfilter.ledger.state import DAEMON_LOCK, WRITER_LOCK, is_locked, try_lock
from spamfilter.parallel import parallel_map

STEP = 50  # entries learned before the caller gets its turn
# Short rebuilds may use this share of a core, and so may long ones. They have separate budgets, so
# that an undo does not wait for the pause that follows a long rebuild.
REBUILD_SHARE = 0.25
_SHORT_REBUILD = 10_000  # entries
_SAVED_UP_SECONDS = 30  # of idle time is credited, so a few short rebuilds can run in a row
# How long a command waits for a running daemon's trainer: a base, and more for each report. A
# report takes under a millisecond, and the rest is for a rebuild under way and a busy machine.
_PATIENCE_SECONDS = 30
_PATIENCE_SECONDS_PER_REPORT = 0.02

Progress = Callable[[int, int], None]
_Examples = list[Example | None]


class Trainer:
    def __init__(self, config: Config, is_serving: bool = True) -> None:
        """While a rebuild is pending, the old model keeps learning only if `is_serving`."""
        self.config = config
        self._is_serving = is_serving
        self.file: ModelFile | None = None
        self.rebuild_reason = ""  # why the model must be rebuilt
        self.progress = (0, 0)  # of a rebuild: entries done, and in all
        self.matched_at = time.monotonic()  # when the model last held all that the ledger held
        self._state_dir = Path(config.state_dir)
        self._rebuild: Generator[bool, None, None] | None = None
        self._rest_until = {"short": 0.0, "long": 0.0}
        self._postponed = ""  # the revision that is known to need a long rebuild
        self._checkpoint_seq = 0  # a checkpoint is due once the model is a stride further
        try:
            self.file = ModelFile.open(self._state_dir, writable=True)
            self._checkpoint_seq = self.file.position.seq
            if not self.file.is_sealed:
                self.rebuild_reason = "the last run did not finish writing it"
        except UnusableModel as error:
            self.rebuild_reason = str(error)
            (self._state_dir / FILE_NAME).unlink(missing_ok=True)  # or each scan would check it

    def step(self, ledger: Ledger) -> bool:
        """Does a bounded piece of work. Returns whether more can be done at once."""
        is_behind = self._follow(ledger)
        if self.rebuild_reason and not self._rebuild and self._has_rested(ledger):
            self._rebuild = self._rebuilding(ledger)
        if self._rebuild:
            if not next(self._rebuild, False):
                self._rebuild = None
            return True
        if not is_behind and not self.rebuild_reason:
            self.matched_at = time.monotonic()
            self._save_checkpoint(ledger)
        return is_behind

    def abandon_rebuild(self) -> None:
        """To be called after a failed step. The next one starts afresh."""
        if self._rebuild:
            self._rebuild.close()
        self._rebuild = None

    def seal(self) -> None:
        """Marks the model as exact, if it is."""
        if self.file and not self.rebuild_reason and not self.file.is_replaced:
            self.file.seal()

    def _follow(self, ledger: Ledger) -> bool:
        if self.file and (self.file.is_replaced or not self.file.path.exists()):
            self.file, self.rebuild_reason = None, "its file was changed or removed"
        if not self.file:
            return False
        mine, theirs = self.file.position, ledger.position()
        if self.file.model.spec != ModelSpec.of(self.config):
            self.rebuild_reason = self.rebuild_reason or "the settings changed"
        if mine.revision != theirs.revision:
            self.rebuild_reason = self.rebuild_reason or "reports were replaced, erased or imported"
        elif mine != theirs and (mine.seq >= theirs.seq or ledger.time_of(mine.seq) != mine.time):
            self.rebuild_reason = self.rebuild_reason or "the ledger went back in time"
        if theirs.seq <= mine.seq or (self.rebuild_reason and not self._is_serving):
            return False
        entries = ledger.after(mine.seq, STEP, with_bulk=False)
        self.file.unseal()
        for seq, entry in entries:
            self._learn_and_count(self.file.model, entry)
            self.file.position = Position(mine.revision, seq, entry.time)
        if not entries:  # the newest are of a bulk import, or were superseded from the start
            self.file.position = theirs._replace(revision=mine.revision)
        return bool(entries)

    def _learn_and_count(self, model: Model, entry: Entry) -> None:
        was_ready = not model.classifier.missing
        points = self._learn(model, entry)
        if points is not None:
            predicted = SPAM if points >= self.config.policy.spam_score else HAM
            metrics.PREDICTIONS.add(entry.label, predicted if was_ready else UNSURE)

    def _learn_all(self, model: Model, entries: list[Entry], examples: _Examples) -> None:
        for entry, example in zip(entries, examples, strict=True):
            self._learn(model, entry, example)

    def _learn(self, model: Model, entry: Entry, example: Example | None = None) -> float | None:
        return model.seen_by(self.config.hosted.of(entry.user).name).learn(entry, example)

    def _save_checkpoint(self, ledger: Ledger) -> None:
        """Copies the model in use, which must be exact, once for every `STRIDE` entries."""
        assert self.file
        position = self.file.position
        if (
            position.seq >= LEAST_REPORTS
            and position.seq // STRIDE > self._checkpoint_seq // STRIDE
        ):
            plan = Plan.of(ledger, self.file.model.spec)
            if plan.position == position:
                self._checkpoint_seq = position.seq
                Checkpoints(self._state_dir, ledger, plan).save(self.file, len(plan.order))

    def _has_rested(self, ledger: Ledger) -> bool:
        is_long = self._postponed and self._postponed == ledger.position().revision
        return time.monotonic() >= self._rest_until["long" if is_long else "short"]

    def _rest(self, kind: str, started: float, cpu_before: float) -> None:
        """Sets when the next rebuild of this kind may start, from the CPU time that this one took.

        Time spent waiting for a busy core or disk does not lengthen the pause.
        """
        since = max(self._rest_until[kind], started - _SAVED_UP_SECONDS)
        self._rest_until[kind] = since + (time.thread_time() - cpu_before) / REBUILD_SHARE

    def _rebuilding(self, ledger: Ledger) -> Generator[bool, None, None]:
        started, cpu, spec = time.monotonic(), time.thread_time(), ModelSpec.of(self.config)
        plan = Plan.of(ledger, spec)
        checkpoints = Checkpoints(self._state_dir, ledger, plan)
        kind = "long" if len(plan.order) - checkpoints.newest > _SHORT_REBUILD else "short"
        if self.file and started < self._rest_until[kind]:
            self._postponed = plan.position.revision
            self._rest("short", started, cpu)
            return
        draft = checkpoints.draft(spec)
        first = done = checkpoints.newest
        marks = [mark for mark in plan.marks if mark > first]
        steps = (
            batch
            for start, end in pairwise([first, *marks, len(plan.order)])
            for batch in batches(plan.order[start:end].tolist(), STEP)
        )
        with closing(self._prepared(ledger, steps, spec)) as prepared:
            for count, entries, examples in prepared:
                self.progress = (done - first, len(plan.order) - first)
                self._learn_all(draft.model, entries, examples)
                done += count
                yield True
                if done in marks:
                    checkpoints.save(draft, done)
        draft.position = plan.position
        # What the old model has learned meanwhile must not be unlearned by the swap.
        while self.file and draft.position.seq < self.file.position.seq:
            if not (newer := ledger.after(draft.position.seq, STEP, with_bulk=False)):
                break
            entries = [entry for _, entry in newer]
            self._learn_all(draft.model, entries, _examples(spec, entries))
            draft.position = Position(plan.position.revision, newer[-1][0], newer[-1][1].time)
            yield True
        draft.publish()
        self.file, self.rebuild_reason, self.progress = draft, "", (0, 0)
        self.matched_at, self._postponed, self._checkpoint_seq = started, "", plan.position.seq
        self._rest(kind, started, cpu)
        metrics.REBUILDS.add()

    def _prepared(
        self, ledger: Ledger, steps: Iterable[list[int]], spec: ModelSpec
    ) -> Generator[tuple[int, list[Entry], _Examples], None, None]:
        """For each step: its length, those of its entries that still exist, and their examples.

        Learning is in order, so only tokenising can use other cores. A daemon leaves them to mail.
        """
        fetched = deque[tuple[int, list[Entry]]]()

        def fetch(seqs: list[int]) -> list[Entry]:
            fetched.append((len(seqs), entries := ledger.fetch(seqs)))
            return entries

        tokenise, entries = partial(_examples, spec), map(fetch, steps)
        for examples in (map if self._is_serving else parallel_map)(tokenise, entries):
            yield *fetched.popleft(), examples


def _examples(spec: ModelSpec, entries: list[Entry]) -> _Examples:
    # Tokenising the whole batch before learning it keeps each stage's code in the CPU cache.
    options = spec.options
    return [example_of(e, options) if isinstance(e, Report | Sample) else None for e in entries]


def bring_up_to_date(config: Config, ledger: Ledger, show: Progress | None = None) -> ModelFile:
    """For a command. Trains the model up to the ledger, or waits while a daemon does so."""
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
    """None if another process does the training.

    We give way to a daemon, even one that starts meanwhile, since it can read no feedback while we
    hold the writer's lock.
    """
    daemon_lock = Path(config.state_dir, DAEMON_LOCK)
    if is_locked(daemon_lock) or not (lock := try_lock(Path(config.state_dir, WRITER_LOCK))):
        return None
    with lock:
        trainer = Trainer(config, is_serving=False)
        try:
            while (has_more := trainer.step(ledger)) and not is_locked(daemon_lock):
                if show:
                    show(*trainer.progress)
        finally:
            trainer.abandon_rebuild()  # its workers have inherited the lock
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
