"""The whole model: arrays in one buffer, changed only by `learn`.

The same reports in the same order always give the same bytes, and a buffer of zeros is an empty
model. Change `VERSION` with anything here or in the tokens that alters those bytes: stored
models are then rebuilt from their ledgers.
"""

from mmap import mmap
from typing import Any

import numpy as np
from msgspec import Struct

from spamfilter.config import Config
from spamfilter.config.settings import ModelOptions
from spamfilter.mail.sender import Sender
from spamfilter.model import calibration, unlabelled
from spamfilter.model.calibration import POINTS_PER_LOG_ODDS, Calibration
from spamfilter.model.categories import CATEGORY_SLOT_BITS, Categories
from spamfilter.model.correspondents import Correspondents
from spamfilter.model.example import Example
from spamfilter.model.features import SLOT_BITS
from spamfilter.model.hash_table import HashTable
from spamfilter.model.influence import Influence
from spamfilter.model.learner import COLUMNS, TOTALS, Learner, Weighing
from spamfilter.model.likeness import (
    GROUP_BYTES,
    GROUPS,
    Fingerprint,
    Given,
    NearCopies,
    Vocabulary,
)
from spamfilter.model.overrides import Overrides
from spamfilter.model.report import (
    ALIAS,
    CHECK,
    CLASSES,
    EVERYONE,
    HAM,
    NO_CATEGORY,
    SENT,
    SPAM,
    UNLABELLED,
    Report,
)
from spamfilter.model.tuning import SPAM_TUNING
from spamfilter.model.unlabelled import Quotas
from spamfilter.model.weights import Weights

VERSION = 4
READY_MESSAGES = 20  # of each class, before any mail is marked
_CALIBRATE_FROM = 3  # messages of each class; earlier scores mean nothing
_CALIBRATE_ABOVE = 0.25  # importance; a report that counts for less is likely wrong
# A correction also stands for the like mistakes that nobody reported.
CORRECTION_REPEATS = 3.0
# How many reports of missed spam may join the calibration for each sample of marked mail. Without
# such samples they would be all the spam that it sees, and they were chosen for their low scores.
_MISSES_PER_SAMPLE, _MOST_MISSES_OWED = 0.25, 20
_UNSORTED_IMPORTANCE = 0.2  # of good mail as an example of no category
_HASH_TABLE_CELLS = 1 << 20  # two for each entry
_HAS_TEACHERS = b"has teachers"  # the key of a note in the history
_INFERRED, _STATED, _STATED_FOR_ALL = 1, 2, 3  # the strengths of a label


class ModelSpec(Struct, frozen=True):
    """All that decides the model, beside the ledger."""

    options: ModelOptions = ModelOptions()
    categories: tuple[str, ...] = ()
    version: int = VERSION

    @classmethod
    def of(cls, config: Config) -> "ModelSpec":
        return cls(config.model, tuple(sorted(config.categories)))

    def layout(self) -> np.dtype[Any]:
        count = len(self.categories)
        return np.dtype(
            [
                ("table", "<f4", (1 << SLOT_BITS, COLUMNS)),
                ("category_tables", "<f4", (count, 1 << CATEGORY_SLOT_BITS, COLUMNS)),
                ("overrides", "<u4", (_HASH_TABLE_CELLS,)),
                ("history", "<u4", (_HASH_TABLE_CELLS,)),
                ("near_copies", "<u4", (_HASH_TABLE_CELLS,)),
                ("group_sketches", "u1", (GROUPS, GROUP_BYTES)),
                ("correspondents", "<u4", (_HASH_TABLE_CELLS,)),
                ("accounts", "<u4", (_HASH_TABLE_CELLS // 2,)),
                ("totals", "<f8", (1 + count, TOTALS)),
                ("learned", "<f8", (len(CLASSES) + count,)),
                ("taught", "<f8", (1,)),
                ("misses_owed", "<f8", (1,)),
                ("calibration", "<f8", (calibration.SIZE,)),
                ("group_count", "<u8", (1,)),
            ]
        )


class Model:
    def __init__(
        self, spec: ModelSpec, buffer: mmap | None = None, offset: int = 0, key: bytes = b""
    ) -> None:
        """Without a buffer, an empty model in memory. `key` is the ledger's."""
        layout = spec.layout()
        arrays = np.ndarray((), layout, buffer or mmap(-1, layout.itemsize), offset)
        self.spec = spec
        self.learner = Learner(arrays["table"], arrays["totals"][0], spec.options, SPAM_TUNING)
        self.calibration = Calibration(arrays["calibration"])
        self.categories = Categories(
            spec.categories, arrays["category_tables"], arrays["totals"][1:], spec.options
        )
        self._history = HashTable(arrays["history"])
        self.overrides = Overrides(HashTable(arrays["overrides"]), self._history)
        self._near_copies = NearCopies(
            HashTable(arrays["near_copies"]), arrays["group_sketches"], arrays["group_count"]
        )
        self._quotas = Quotas(self._history)
        self._misses_owed = arrays["misses_owed"]
        self.influence = Influence(HashTable(arrays["accounts"]), arrays["taught"])
        self.weights = Weights(HashTable(arrays["accounts"]))
        self.correspondents = Correspondents(HashTable(arrays["correspondents"]), key)
        self._labels = (*CLASSES, *spec.categories)
        self._category_named = {name.lower(): name for name in (*spec.categories, NO_CATEGORY)}
        self._learned = arrays["learned"]

    @property
    def learned(self) -> dict[str, int]:
        return dict(zip(self._labels, map(int, self._learned.tolist()), strict=True))

    @property
    def missing(self) -> dict[str, int]:
        """How many messages of which class the model still needs. Empty once it is ready."""
        learned = self.learned
        return {c: READY_MESSAGES - learned[c] for c in CLASSES if learned[c] < READY_MESSAGES}

    def points(self, example: Example) -> float:
        return self.points_of(self.learner.weigh(example.features).unpadded)

    def points_of(self, score: float) -> float:
        return self.calibration.log_odds(score - self.learner.drift) * POINTS_PER_LOG_ODDS

    def learn(self, report: Report, example: Example) -> float | None:
        """Returns the points that the message had before, if the shared spam model learned it."""
        if report.label in CLASSES:
            return self._learn_class(report, example)
        if report.label == UNLABELLED:
            self._learn_unlabelled(report, example)
        elif report.label == SENT:
            self.correspondents.learn_sent(report)
        elif report.label == ALIAS:
            self.overrides.aliases.learn(report.message, report.user, *report.extract.facts)
        elif category := self._category_named.get(report.label.lower()):
            self._learn_category(report, example, category)
        return None

    def has_quota_for(self, report: Report, sender: Sender) -> bool:
        return not self._needs_quota(report) or self._quotas.has_room(report, sender)

    def _needs_quota(self, report: Report) -> bool:
        """Anyone can cause a scan's label. A model that is not ready still takes all good mail."""
        return report.source == CHECK and (report.label == SPAM or not self.missing)

    def _learn_class(self, report: Report, example: Example) -> float | None:
        if self._needs_quota(report) and not self._quotas.admit(report, example.sender):
            return None
        if not report.inferred:
            self._history.put(_HAS_TEACHERS, 1)
        given = Given.of(report.label, report.inferred)
        earlier = self._note_label(report, example, given)
        if report.inferred and earlier & (given | Given.STATED):
            return None
        weighing = self.learner.weigh(example.features)
        points, is_spam = self.points_of(weighing.unpadded), report.label == SPAM
        self.overrides.learn(report, example, points)
        if not is_spam:
            self.correspondents.learn_good(report, example.sender.address)
        if not self._is_news(report, report.label):
            return None
        is_correction = not report.inferred and report.verdict == (HAM if is_spam else SPAM)
        importance = self._importance(report, example, weighing, given.overturns(earlier))
        if importance > _CALIBRATE_ABOVE and self._is_fair_sample(report):
            self._calibrate(weighing, is_spam)
        self.weights.learn(report, is_spam, importance)
        repeats = CORRECTION_REPEATS if is_correction else 1.0
        self.learner.learn(example.features, weighing, is_spam, importance, repeats)
        if self.spec.categories and not is_spam and not self._is_sorted(report):
            self.categories.learn(example.features, NO_CATEGORY, importance * _UNSORTED_IMPORTANCE)
        return points

    def _note_label(self, report: Report, example: Example, given: Given) -> Given:
        """Returns the labels that the message and its near-copies had before."""
        fingerprint = Fingerprint.of(report.extract, example, Vocabulary.of(example), [report.user])
        return self._near_copies.add(fingerprint, given)

    def _importance(
        self, report: Report, example: Example, weighing: Weighing, overturns_guess: bool
    ) -> float:
        is_spam = report.label == SPAM
        margin = 0.0 if self.missing else weighing.score if is_spam else -weighing.score
        # Where users dispute a sender, the shared model sides with those who want the mail, and
        # the overrides serve the others.
        is_disputed = report.user != EVERYONE and self.overrides.is_disputed(
            report.extract, example
        )
        is_rescue = not is_spam and not report.inferred and report.verdict == SPAM
        return self.influence.charge(
            report,
            margin,
            is_expected=overturns_guess or is_disputed,
            is_rescue=is_rescue,
            stays_personal=is_disputed and is_spam and not overturns_guess,
        )

    def _is_fair_sample(self, report: Report) -> bool:
        if report.label == HAM or report.verdict != HAM:
            return True
        is_owed = not report.inferred and self._misses_owed.item() >= 1
        self._misses_owed -= is_owed
        return bool(is_owed)

    def _calibrate(self, weighing: Weighing, is_spam: bool) -> None:
        if self._learned[: len(CLASSES)].min() >= _CALIBRATE_FROM:
            self.calibration.observe(weighing.unpadded - self.learner.drift, is_spam)

    def _learn_unlabelled(self, report: Report, example: Example) -> None:
        if self.missing or not self._quotas.admit(report, example.sender):
            return
        if self._note_label(report, example, Given.UNLABELLED):
            return
        weighing, was_marked = self.learner.weigh(example.features), report.verdict == SPAM
        has_teachers = bool(self._history.get(_HAS_TEACHERS))
        label = unlabelled.guess(report, self.points_of(weighing.unpadded), has_teachers)
        self._calibrate(weighing, was_marked)
        self.weights.learn(report, was_marked, 1.0)
        if was_marked:
            self._misses_owed[0] = min(self._misses_owed[0] + _MISSES_PER_SAMPLE, _MOST_MISSES_OWED)
        if label:
            self.learner.learn(example.features, weighing, label == SPAM, unlabelled.IMPORTANCE)

    def _learn_category(self, report: Report, example: Example, category: str) -> None:
        self._history.put(b"sorted\0" + report.message, 1)
        if self._is_news(report, category):
            self.categories.learn(example.features, category, self.influence.charge(report))

    def _is_sorted(self, report: Report) -> bool:
        return bool(report.category or self._history.get(b"sorted\0" + report.message))

    def _is_news(self, report: Report, label: str) -> bool:
        """Counts the message, unless it has this label already from a source as strong."""
        key = b"%b\0%b" % (label.encode(), report.message)
        strength = _STATED_FOR_ALL if report.user == EVERYONE else _STATED
        strength = _INFERRED if report.inferred else strength
        known = self._history.get(key)
        if not known and label in self._labels:
            self._learned[self._labels.index(label)] += 1
        self._history.put(key, max(known, strength))
        return strength > known
