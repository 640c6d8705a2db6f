"""Copies of the model at earlier points of the replay order, from which a rebuild can start.

A checkpoint's name holds how many entries it has learned, and a digest of their numbers and of all
else that decides a model. So it fits a ledger exactly when that ledger's order begins with the same
entries. One that holds an erased or replaced entry fits no longer, and is removed. Checkpoints are
only a cache: one that is damaged, or cannot be written, costs time and nothing else.
"""

import shutil
from array import array
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

from spamfilter.errors import StateProblem
from spamfilter.learning.model import ModelSpec
from spamfilter.ledger.intake import DILUTION
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.model_file import ModelFile, Position

Order = NDArray[np.int64]
LEAST_REPORTS = 4000  # a smaller ledger is rebuilt within seconds
STRIDE = 500  # entries between the newest checkpoints
MOST = 6
_SPARE_FILES = 10  # a checkpoint is saved only if the disk has room for this many more
_GROWTH = 4  # each gap between checkpoints is up to this many times its distance from the end
_PREFIX = "checkpoint-"
_IMPORT_PAUSE_SECONDS = 60  # after which bulk reports belong to another import
_IDENTITY_BYTES = 16


class Plan(NamedTuple):
    """How to make the model of one state of the ledger."""

    position: Position
    order: Order
    basis: bytes  # all that decides the model, beside the entries

    @classmethod
    def of(cls, ledger: Ledger, spec: ModelSpec) -> "Plan":
        with ledger.database.reading():
            basis = msgspec.json.encode([spec, ledger.generation(), ledger.stamp_key()])
            return cls(ledger.position(), replay_order(ledger.arrivals()), basis)

    @property
    def marks(self) -> list[int]:
        """After how many entries a replay should save a checkpoint."""
        total = len(self.order)
        counts = [total - STRIDE * _GROWTH**step for step in range(MOST - 2)]
        return sorted(count for count in counts if count > 0 and total >= LEAST_REPORTS)


class Checkpoints:
    def __init__(self, state_dir: Path, ledger: Ledger, plan: Plan) -> None:
        """Removes those that do not fit the plan."""
        self._state_dir, self._ledger, self._plan = state_dir, ledger, plan
        self._paths: dict[int, Path] = {}
        for path in state_dir.glob(f"{_PREFIX}*"):
            count = path.name.removeprefix(_PREFIX).partition("-")[0]
            if count.isdecimal() and int(count) and path == self._path(int(count)):
                self._paths[int(count)] = path
            else:
                path.unlink()

    @property
    def newest(self) -> int:
        """How many entries it has learned; 0 if there is none."""
        return max(self._paths, default=0)

    def draft(self, spec: ModelSpec) -> ModelFile:
        """A copy of the newest that is sound, or else an empty model."""
        while self._paths:
            try:
                return ModelFile.draft_from(self._paths[self.newest])
            except StateProblem:
                self._paths.pop(self.newest).unlink(missing_ok=True)
        return ModelFile.draft(self._state_dir, spec, self._ledger.stamp_key())

    def save(self, file: ModelFile, count: int) -> None:
        """`file` has learned exactly the first `count` entries of the plan."""
        has_room = shutil.disk_usage(self._state_dir).free > _SPARE_FILES * file.path.stat().st_size
        if has_room and count >= self.newest + STRIDE // 2:
            with suppress(OSError):
                file.copy_to(path := self._path(count))
                self._paths[count] = path
                self._thin_out()

    def _thin_out(self) -> None:
        total, counts = len(self._plan.order), sorted(self._paths, reverse=True)
        kept = counts[:1]
        for count, older in zip(counts[1:], [*counts[2:], 0], strict=False):
            if kept[-1] - older > (_GROWTH - 1) * max(total - kept[-1], STRIDE):
                kept.append(count)
        for count in self._paths.keys() - kept[:MOST]:
            self._paths.pop(count).unlink()

    def _path(self, count: int) -> Path:
        seqs = self._plan.order[:count]
        digest = xxh3_128(self._plan.basis + seqs.tobytes())
        # A database that was put back by its own tools gives the same numbers to other entries.
        digest.update(repr(self._ledger.time_of(int(seqs.max(initial=0)))).encode())
        return self._state_dir / f"{_PREFIX}{count}-{digest.hexdigest()}"


def replay_order(arrivals: Iterable[tuple[int, bytes, bool, str, float]]) -> Order:
    """The numbers of `Ledger.arrivals`, in the order in which their entries are learned.

    That is the order in which they came, except for bulk imports. An online learner that sees all
    the spam and then all the ham learns little of either. So an import is shuffled, by identity,
    and spread evenly among the entries before it. It reaches back only as far as it must to be
    diluted, so the start of the order, and every checkpoint in that start, stays as it was.

    Nothing else is reordered: a user's report stays behind the mail that should limit its effect.
    """
    seqs, identities, imports = array("q"), bytearray(), []
    last_source, last_time = None, 0.0
    for seq, message, is_bulk, source, time in arrivals:
        if is_bulk:
            if source != last_source or abs(time - last_time) > _IMPORT_PAUSE_SECONDS:
                imports.append([len(seqs), 0])
            imports[-1][1] += 1
        last_source, last_time = source if is_bulk else None, time
        seqs.append(seq)
        identities += message[:_IDENTITY_BYTES].ljust(_IDENTITY_BYTES)
    order, keys = np.array(seqs, np.int64), np.frombuffer(identities, f"S{_IDENTITY_BYTES}")
    for start, count in imports:
        end, reach = start + count, min(start, DILUTION * count)
        order[start:end] = order[start:end][keys[start:end].argsort(kind="stable")]
        places = np.concatenate((np.arange(reach) + 0.5, (np.arange(count) + 0.5) * reach / count))
        order[start - reach : end] = order[start - reach : end][places.argsort(kind="stable")]
    return order
