"""The whole model: the classifier and the reputation tables in one buffer, changed only by `learn`.

The same entries in the same order always give the same bytes, and a buffer of zeros is an empty
model. Change `VERSION` with anything that alters those bytes: stored models are then rebuilt from
their ledgers.
"""

import copy
from mmap import mmap
from typing import Any

import numpy as np
from msgspec import Struct

from spamfilter.classifier import classifier
from spamfilter.classifier.classifier import Classifier
from spamfilter.classifier.features import Example, example_of
from spamfilter.classifier.hash_table import HashTable, table_of
from spamfilter.classifier.reports import CLASSES, NO_CATEGORY, Report, Sample
from spamfilter.config import Config
from spamfilter.config.settings import ModelOptions
from spamfilter.learning import teacher
from spamfilter.learning.influence import Influence
from spamfilter.learning.quotas import Quotas
from spamfilter.learning.teacher import Teacher
from spamfilter.learning.weights import Weights
from spamfilter.reputation.aliases import Alias, Aliases, id_of
from spamfilter.reputation.correspondents import Correspondents, SentMail
from spamfilter.reputation.networks import Networks
from spamfilter.reputation.senders import Senders

VERSION = 7
# The entries of each table. When one is full, its oldest entries give way.
_TABLE_ENTRIES = {
    "senders": 1 << 18,  # up to four for a sender, and one for each user who kept its mail
    "users_words": 1 << 19,  # three for most reports, eleven for a rescue of unauthenticated mail
    "counted_days": 1 << 18,  # one for each day that has counted for a sender
    "correspondents": 1 << 19,  # one for a sent message, and one to five for each recipient
    "networks": 1 << 17,
    "aliases": 1 << 17,  # one for each address or mailbox, and a few for each domain
    "influence": 1 << 17,  # a few for each user who reports
    "quotas": 1 << 16,  # one for each day, label and sender's domain or network
    "weights": 1 << 10,  # one for each test whose weight has changed
}

Entry = Report | Sample | SentMail | Alias


class ModelSpec(Struct, frozen=True):
    """All that decides the model, beside the ledger."""

    options: ModelOptions = ModelOptions()
    categories: tuple[str, ...] = ()
    version: int = VERSION
    organisations: str = ""  # a digest of who has which domain

    @classmethod
    def of(cls, config: Config) -> "ModelSpec":
        return cls(config.model, tuple(sorted(config.categories)), VERSION, config.hosted.digest)

    def layout(self) -> np.dtype[Any]:
        tables = [(name, table_of(entries)) for name, entries in _TABLE_ENTRIES.items()]
        own = [("classifier", classifier.layout(len(self.categories))), ("teacher", teacher.LAYOUT)]
        return np.dtype([*own, *tables, ("taught", "<f8", (1,))])


class Model:
    def __init__(
        self, spec: ModelSpec, buffer: mmap | None = None, offset: int = 0, key: bytes = b""
    ) -> None:
        """Without a buffer, an empty model in memory. `key` is the ledger's."""
        layout = spec.layout()
        arrays = np.ndarray((), layout, buffer or mmap(-1, layout.itemsize), offset)
        self._arrays = arrays
        self._views: dict[str, Model] = {}
        self.spec, self.key = spec, key
        self.classifier = Classifier(arrays["classifier"], spec.options, spec.categories)
        self.networks = Networks(HashTable(arrays["networks"]))
        self.aliases = Aliases(HashTable(arrays["aliases"]))
        self.influence = Influence(HashTable(arrays["influence"]), arrays["taught"])
        self.weights = Weights(HashTable(arrays["weights"]))
        self._category_named = {name.lower(): name for name in (*spec.categories, NO_CATEGORY)}
        self._open_scope("")

    def _open_scope(self, organisation: str) -> None:
        arrays, self._organisation = self._arrays, organisation
        sent, counts, days = (
            HashTable(arrays[name], organisation)
            for name in ("correspondents", "senders", "counted_days")
        )
        self.correspondents = Correspondents(sent, self.key)
        # Users' reports are keyed by user, so all organisations can share that table.
        self.senders = Senders(counts, HashTable(arrays["users_words"]), days, self.correspondents)
        parts = self.classifier, self.senders, self.influence, self.weights
        self.teacher = Teacher(arrays["teacher"], *parts, Quotas(HashTable(arrays["quotas"])))

    def seen_by(self, organisation: str) -> "Model":
        """The same model, with that organisation's correspondents and standing of senders."""
        if organisation == self._organisation:
            return self
        if organisation not in self._views:
            view = copy.copy(self)
            view._views = {}  # with a cycle, a replaced model's file would stay mapped
            view._open_scope(organisation)
            self._views[organisation] = view
        return self._views[organisation]

    def learn(self, entry: Entry, example: Example | None = None) -> float | None:
        """Returns the points that the message had before, if the shared classifier learned it."""
        options = self.spec.options
        if isinstance(entry, SentMail):
            self.correspondents.learn_sent(entry)
            if entry.network:
                self.networks.learn(id_of(entry.user), entry.network, entry.time)
        elif isinstance(entry, Alias):
            self.aliases.learn(entry)
        elif isinstance(entry, Sample):
            self.teacher.teach_sample(entry, example or example_of(entry, options))
        elif entry.label in CLASSES:
            return self.teacher.teach(entry, example or example_of(entry, options))
        elif category := self._category_named.get(entry.label.lower()):
            self.teacher.teach_category(entry, example or example_of(entry, options), category)
        return None
