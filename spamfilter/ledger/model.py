"""The whole model: the classifier and the reputation tables in one buffer, changed only by `learn`.

The same entries in the same order always give the same bytes, and a buffer of zeros is an empty
model. Change `VERSION` with anything that alters those bytes: stored models are then rebuilt from
their ledgers.
"""

from mmap import mmap
from typing import Any

import numpy as np
from msgspec import Struct

from spamfilter.classifier import classifier
from spamfilter.classifier.classifier import Classifier, Opinion
from spamfilter.classifier.features import Example, example_of
from spamfilter.classifier.hash_table import HashTable, table_of
from spamfilter.classifier.likeness import Given
from spamfilter.classifier.reports import (
    CHECK,
    CLASSES,
    EVERYONE,
    NO_CATEGORY,
    SPAM,
    Report,
    Sample,
)
from spamfilter.config import Config
from spamfilter.config.settings import ModelOptions
from spamfilter.ledger.rows import Entry
from spamfilter.mail.message import first_values
from spamfilter.mail.sender import Sender
from spamfilter.reputation.aliases import Alias, Aliases
from spamfilter.reputation.correspondents import Correspondents, SentMail
from spamfilter.reputation.influence import Influence, Reach
from spamfilter.reputation.overrides import Overrides, is_bounce
from spamfilter.reputation.quotas import Quotas
from spamfilter.reputation.senders import Senders
from spamfilter.reputation.weights import Weights

VERSION = 6
# The entries of each table of the reputation. docs/limits.md says how far they go.
_TABLE_ENTRIES = {
    "overrides": 1 << 19,
    "sender_history": 1 << 18,
    "correspondents": 1 << 19,
    "senders": 1 << 18,
    "aliases": 1 << 17,
    "influence": 1 << 17,
    "quotas": 1 << 16,
    "weights": 1 << 10,
}


class ModelSpec(Struct, frozen=True):
    """All that decides the model, beside the ledger."""

    options: ModelOptions = ModelOptions()
    categories: tuple[str, ...] = ()
    version: int = VERSION

    @classmethod
    def of(cls, config: Config) -> "ModelSpec":
        return cls(config.model, tuple(sorted(config.categories)))

    def layout(self) -> np.dtype[Any]:
        tables = [(name, table_of(entries)) for name, entries in _TABLE_ENTRIES.items()]
        own = ("classifier", classifier.layout(len(self.categories)))
        return np.dtype([own, *tables, ("taught", "<f8", (1,))])


class Model:
    def __init__(
        self, spec: ModelSpec, buffer: mmap | None = None, offset: int = 0, key: bytes = b""
    ) -> None:
        """Without a buffer, an empty model in memory. `key` is the ledger's."""
        layout = spec.layout()
        arrays = np.ndarray((), layout, buffer or mmap(-1, layout.itemsize), offset)
        tables = {name: HashTable(arrays[name]) for name in _TABLE_ENTRIES}
        self.spec, self.key = spec, key
        self.classifier = Classifier(arrays["classifier"], spec.options, spec.categories)
        self.overrides = Overrides(tables["overrides"], tables["sender_history"])
        self.correspondents = Correspondents(tables["correspondents"], key)
        self.senders = Senders(tables["senders"], self.correspondents)
        self.aliases = Aliases(tables["aliases"])
        self.influence = Influence(tables["influence"], arrays["taught"])
        self.weights = Weights(tables["weights"])
        self._quotas = Quotas(tables["quotas"])
        self._category_named = {name.lower(): name for name in (*spec.categories, NO_CATEGORY)}

    def learn(self, entry: Entry, example: Example | None = None) -> float | None:
        """Returns the points that the message had before, if the shared classifier learned it."""
        if isinstance(entry, SentMail):
            self.correspondents.learn_sent(entry)
        elif isinstance(entry, Alias):
            self.aliases.learn(entry)
        elif isinstance(entry, Sample):
            self._learn_sample(entry, example or example_of(entry, self.spec.options))
        elif entry.label in CLASSES:
            return self._learn_class(entry, example or example_of(entry, self.spec.options))
        elif category := self._category_named.get(entry.label.lower()):
            self._learn_category(entry, example or example_of(entry, self.spec.options), category)
        return None

    def has_quota_for(self, report: Report, sender: Sender) -> bool:
        return not self._needs_quota(report) or self._quotas.has_room(report, sender)

    def _needs_quota(self, report: Report) -> bool:
        """Anyone can cause a scan's label. A model that is not ready still takes all good mail."""
        return report.source == CHECK and (report.label == SPAM or not self.classifier.missing)

    def _learn_class(self, report: Report, example: Example) -> float | None:
        if self._needs_quota(report) and not self._quotas.admit(report, example.sender):
            return None
        # A service's notices are near-copies of each other, and each day of keeping them counts.
        self.senders.learn(report, example.sender)
        given = Given.of(report.label, report.inferred)
        earlier = self.classifier.note_on_near_copies(report, example, given)
        if report.inferred and earlier & (given | Given.STATED):
            return None  # a guess adds nothing to the same guess, or to a person's word
        opinion = self.classifier.opinion(example.features)
        self._learn_of_sender(report, example, opinion.points)
        if not self.classifier.count(report, report.label):
            return None
        importance, reach = self._importance(report, example, opinion, earlier)
        self.weights.learn(report, report.label == SPAM, importance)
        if reach is Reach.ALL:
            self.classifier.learn(report, example.features, opinion, importance)
        else:
            by_text = reach is Reach.COPIES
            self.classifier.learn_narrowly(example.features, opinion.weighing, importance, by_text)
        return opinion.points

    def _learn_of_sender(self, report: Report, example: Example, points: float) -> None:
        self.overrides.learn(report, example, points)
        is_rescue = report.label != SPAM and not report.inferred and report.verdict == SPAM
        if is_rescue and is_bounce(first_values(report.extract.headers), example.sender):
            self.correspondents.learn_rescued_bounce(report)

    def _importance(
        self, report: Report, example: Example, opinion: Opinion, earlier: Given
    ) -> tuple[float, Reach]:
        """`earlier` are the labels that the message and its near-copies had before."""
        overturns_guess = Given.of(report.label, report.inferred).overturns(earlier)
        is_spam, sender, reach = report.label == SPAM, example.sender, Reach.ALL
        is_disputed = report.user != EVERYONE and self.overrides.is_disputed(
            report.extract, example
        )
        # Where users dispute a sender, the shared model sides with those who want the mail, and
        # the overrides serve the others.
        stays_personal = is_spam and is_disputed and not overturns_guess
        is_known = sender.is_authenticated and self.senders.knows(sender.address)
        if is_good_sender := is_known or (stays_personal and sender.is_authenticated):
            # If its near-copies were kept, this is that sender's usual mail. If not, it may be a
            # scam that was sent through that sender, which others must be spared.
            stays_personal = is_spam and overturns_guess
        margin = 0.0
        if not self.classifier.missing:
            margin = opinion.weighing.score if is_spam else -opinion.weighing.score
            known = is_good_sender, Given.STATED_SPAM in earlier
            reach = self.influence.reach(report, sender, opinion.points, *known)
        importance = self.influence.charge(
            report,
            margin,
            is_expected=overturns_guess or is_disputed or reach is not Reach.ALL,
            is_rescue=not is_spam and not report.inferred and report.verdict == SPAM,
            stays_personal=stays_personal,
        )
        return importance, reach

    def _learn_sample(self, sample: Sample, example: Example) -> None:
        if self.classifier.missing or not self._quotas.admit(sample, example.sender):
            return
        if not self.classifier.note_on_near_copies(sample, example, Given.UNLABELLED):
            self.weights.learn(sample, sample.verdict == SPAM, 1.0)
            self.classifier.learn_sample(sample, example.features)

    def _learn_category(self, report: Report, example: Example, category: str) -> None:
        if self.classifier.count(report, category):
            importance = self.influence.charge(report)
            self.classifier.categories.learn(example.features, category, importance)
