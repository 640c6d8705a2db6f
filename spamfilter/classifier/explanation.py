"""Why a message got its score: each learner's part and the tokens that weighed most.

`Reasons` are cheap enough to keep for every message. An `Explanation` weighs every token, at ten
times the cost.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from spamfilter.classifier.categories import narrowed
from spamfilter.classifier.classifier import Classifier
from spamfilter.classifier.features import Example, Features, places_of, slot_names, token_hashes
from spamfilter.classifier.learner import Weighing
from spamfilter.classifier.likeness import Vocabulary
from spamfilter.classifier.tokens import Group, tokens
from spamfilter.classifier.words import STOP_WORDS
from spamfilter.mail.extract import Extract

_WORDS_KEPT = 5  # of each sign
_WORD_BYTES = 40  # a longer one is no word to a reader
_EMPTY_WORDS = re.findall(
    r"\w+",
    "after again also because before being could does each else even here http https into just "
    "many more most much only other over should some such than then these those very were where",
)
UNFAMILIAR = "less weight for all of these, since the filter has seen little mail like this"
# What each of `Reasons.parts` is about: the groups of tokens in their order, and three more.
HEADINGS = (
    "hidden text, markup and link paths",
    "the servers and lists that it came through",
    "the subject, the addresses and the mail program",
    "who it claims to be from",
    "link hosts, attachments, capitals and numbers",
    "the look of the first lines",
    "the wording",
    "good text that seems to be padding, and is ignored",
    "the starting point of every message",
    UNFAMILIAR,
)


class Reasons(NamedTuple):
    """Empty if the model had no say."""

    parts: Sequence[float] = ()  # in points, which add up to the model's score
    spam_words: Sequence[str] = ()  # the heaviest first
    ham_words: Sequence[str] = ()
    link_scores: Sequence[float] = ()  # what each link domain added to the learner's score


Weights = list[tuple[str, float]]


class Explanation(NamedTuple):
    parts: Weights  # in points; they add up to the model's score
    tokens: Weights  # in points, the heaviest of each sign, from highest to lowest
    categories: Weights  # each one's score, the best first
    category_tokens: Weights  # that speak most for the best category


def parts_of_score(classifier: Classifier, weighing: Weighing, points: float) -> list[float]:
    scale = classifier.calibration.points_per_score
    parts = (*weighing.parts, weighing.unpadded - weighing.score)
    taken_back = points - classifier.points_of(weighing.unpadded)
    return [*(scale * part for part in parts), classifier.points_of(0.0), taken_back]


def is_telling(word: str) -> bool:
    """Whether a reader would take it for a word, and one that says something."""
    data = word.encode()
    is_word = word[:1].isalpha() and 3 < len(data) < _WORD_BYTES
    return is_word and data not in STOP_WORDS and word not in _EMPTY_WORDS


def telling_words(
    features: Features, weighing: Weighing, vocabulary: Vocabulary
) -> tuple[list[str], list[str]]:
    """The words that speak most for spam, and those that speak most for good mail."""
    scores = weighing.scores_at(places_of(features, "text", vocabulary.hashes), Group.TEXT)
    order, listed = scores.argsort().tolist(), scores.tolist()

    def heaviest(places: Iterable[int], sign: int) -> list[str]:
        words: list[str] = []
        for at in places:
            if sign * listed[at] <= 0 or len(words) == _WORDS_KEPT:
                break
            if is_telling(word := vocabulary.words[at].decode(errors="replace")):
                words.append(word)
        return words

    return heaviest(reversed(order), 1), heaviest(order, -1)


def link_scores(features: Features, weighing: Weighing, domains: Sequence[str]) -> list[float]:
    if not domains:
        return []
    places = places_of(features, "host", token_hashes([domain.encode() for domain in domains]))
    scores: list[float] = weighing.scores_at(places, Group.STYLE).tolist()
    return scores


def explain(classifier: Classifier, extract: Extract, example: Example, count: int) -> Explanation:
    options = classifier.options
    names = slot_names(*tokens(extract, example.sender, options))

    def heaviest(weights: np.ndarray) -> Weights:
        order = np.argsort(-weights, kind="stable")
        named = [(names[example.features.slots[at]], float(weights[at])) for at in order]
        return [p for p in named[:count] if p[1] > 0] + [p for p in named[-count:] if p[1] < 0]

    points, weighing = classifier.opinion(example.features)
    scale = classifier.calibration.points_per_score
    linear, bayes = classifier.learner.contributions(example.features, weighing)
    linear_name = (
        "margin perceptron" if options.learner in ("combined", "bayes") else options.learner
    )
    parts = [
        ("Naive Bayes", scale * float(bayes.sum())),
        (linear_name, scale * float(linear.sum())),
        ("padding ignored", scale * (weighing.unpadded - weighing.score)),
        ("calibration", classifier.points_of(0.0)),
    ]
    if taken_back := points - classifier.points_of(weighing.unpadded):
        parts.append(("unfamiliar mail", taken_back))
    categories = [(name, score) for score, name in classifier.categories.ranked(example.features)]
    category_tokens: Weights = []
    if categories:
        learner = classifier.categories.learners[categories[0][0]]
        features = narrowed(example.features)
        weights = np.add(*learner.contributions(features, learner.weigh(features)))
        category_tokens = heaviest(weights.clip(0))
    return Explanation(parts, heaviest(scale * (linear + bayes)), categories, category_tokens)
