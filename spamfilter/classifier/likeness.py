"""Tells the copies of a campaign, which differ in names, numbers, senders and link paths.

`Fingerprint.is_like` is the one definition of a near-copy, for the history and for the model.
Words with a digit never count. There are two ways to be alike:

- Messages of ten words or more share most of their words, as their sketches estimate. A list's
  footer alone can do that, so the first third of the words must be alike too.
- Short messages have the same words in the same order once people's names are left out, and the
  same link domains and files. An estimate cannot serve here, since one word is much of the text.
  Which words are names is a guess, so there are two readings, and a digest of each.

A sketch is a few bytes from which the likeness of two sets is estimated (MinHash). Each of 64 hash
functions picks the member with the lowest hash. Two sets pick the same member with a probability
equal to their Jaccard similarity: the share of their members that both have.

The history stores these fingerprints, so a change here hides older rows from `history --like`.
"""

import re
from collections.abc import Iterator, Sequence
from enum import IntFlag
from hashlib import sha256
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from spamfilter.classifier.features import Example, token_hashes
from spamfilter.classifier.hash_table import HashTable
from spamfilter.classifier.reports import SPAM
from spamfilter.classifier.words import WORDS, plain
from spamfilter.mail.domains import registered_domain
from spamfilter.mail.extract import Extract
from spamfilter.mail.message import first_values

HASHES = 64
SKETCH_BYTES = HASHES // 2
_CHANCE = 1 / 16  # that four bits of two different picks agree
_MULTIPLIERS = np.array([xxh3_64_intdigest(bytes([n])) >> 32 | 1 for n in range(HASHES)], "u4")

# `benchmarks.history likeness` measures these. A text of 25 words in which five are names is
# still found 99 times in 100.
ALIKE, _OPENINGS_ALIKE = 0.55, 0.4
_WORDS_TO_SKETCH = 10  # all these limits count distinct words
_SHORT_WORDS, _SHORT_CHARACTERS = 40, 2000  # with more words, names no longer upset a sketch
_WORDS_FOR_ANY_SENDER = 3  # strangers write "thanks" or "call me" without being a campaign
# A capitalised word is dropped as a name only if this many other words remain. In a shorter text it
# may be the whole point: "See you on Monday".
_WORDS_AROUND_A_NAME, _WORDS_AROUND_A_NAME_WITH_LINK = 6, 3
_WORDS_IN_A_NAME = 3
# Words dropped as names. The sender chooses the names, so without a limit any text could be made to
# match another.
_MOST_LEFT_OUT = 8
_RECIPIENTS_READ = 10
_START_WORDS, _START_CHARACTERS = 16, 400

_HAS_DIGIT = re.compile(rb"\d").search
_ADDRESS = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w.-]*\w")
_CLAUSE = re.compile(r"([^,.:;!?\n]+)(,?)")
_TOKEN = re.compile(r"[^\s\x00-/:-@\[-`{-~\u2019]+")  # so an apostrophe ends a name
_GREETING = re.compile("hi|hello|hey|dear|attn|hallo|hola|bonjour|ciao|ol[aá]|hej", re.I).fullmatch
_ANSWER = re.compile("yes|no|ok|okay|sure|sorry|thanks|please", re.I).fullmatch

GROUPS = 40_000  # of near-copies, that the model remembers
GROUP_BYTES = 2 * SKETCH_BYTES
_PICKS_PER_BAND = 5


def _picks(features: NDArray[np.integer[Any]]) -> NDArray[np.uint32]:
    hashes = _MULTIPLIERS[:, None] * (features.astype(np.uint32) + 1)
    lowest: NDArray[np.uint32] = np.minimum.reduce(hashes, axis=1, initial=2**32 - 1)
    return lowest


def sketch(features: NDArray[np.integer[Any]]) -> bytes:
    """Four bits of each pick: the first hex digit of its lowest byte."""
    return bytes.fromhex(_picks(features).astype(np.uint8).tobytes().hex()[::2])


def similarity(first: bytes, second: bytes) -> float:
    """From about 0 for sets with nothing in common to 1 for equal ones, give or take 0.06."""
    differences = int.from_bytes(first) ^ int.from_bytes(second)
    agreeing = f"{differences:0{HASHES}x}".count("0")
    return (agreeing / HASHES - _CHANCE) / (1 - _CHANCE)


def picks_agreeing_at(least_similarity: float) -> float:
    return HASHES * (least_similarity * (1 - _CHANCE) + _CHANCE)


class Vocabulary(NamedTuple):
    """A message's first words, each once, in reading order."""

    words: list[bytes]
    hashes: NDArray[np.uint64]

    @classmethod
    def of(cls, example: Example) -> "Vocabulary":
        first = dict.fromkeys(example.first_words.split())
        distinct = [word for word in first if word.isalpha() or not _HAS_DIGIT(word)]
        return cls(distinct, token_hashes(distinct))


class Fingerprint(NamedTuple):
    """Stored in the history: a field may be appended, with a default."""

    whole: bytes = b""  # a sketch, or else the first digest; empty for mail that was not scanned
    opening: bytes = b""  # empty if the words are too few to sketch
    digests: tuple[bytes, ...] = ()  # of a short message; each is as long as a sketch

    @classmethod
    def of(
        cls, extract: Extract, example: Example, vocabulary: Vocabulary, recipients: Sequence[str]
    ) -> "Fingerprint":
        words, hashes = vocabulary
        digests = _digests(extract, example, recipients) if len(words) < _SHORT_WORDS else ()
        if len(words) < _WORDS_TO_SKETCH:
            return cls(digests[0], b"", digests)
        return cls(sketch(hashes), sketch(hashes[: len(words) // 3]), digests)

    def is_like(self, other: "Fingerprint") -> bool:
        return any(digest in other.digests for digest in self.digests) or (
            bool(self.opening and other.opening)
            and similarity(self.whole, other.whole) >= ALIKE
            and similarity(self.opening, other.opening) >= _OPENINGS_ALIKE
        )

    @property
    def keys(self) -> list[bytes]:
        """The values to search by. Near-copies have a pair of keys that are at least `ALIKE`."""
        return list(dict.fromkeys([self.whole, *self.digests])) if self.whole else []

    def upgraded(self, identity: bytes) -> "Fingerprint":
        """Converts the old stored form of a short message, in which both sketches are equal.

        Such a sketch holds only eight bits, so the result matches only the same message.
        """
        if self.whole and self.whole == self.opening:
            return Fingerprint(self.whole, b"", (sha256(identity).digest(),))
        return self


def sketch_of_start(text: str) -> bytes:
    """Of the first words. It tells how near two texts are that are too short for `Fingerprint`."""
    words = _words(_ADDRESS.sub(" ", text[:_START_CHARACTERS]))[:_START_WORDS]
    return sketch(token_hashes(words)) if words else b""


def _digests(extract: Extract, example: Example, recipients: Sequence[str]) -> tuple[bytes, ...]:
    domains = sorted(set(map(registered_domain, extract.link_hosts)))
    carried = [*domains, *filter(None, [extract.attachments_digest])]

    def digest(words: list[bytes]) -> bytes:
        rest: Sequence[object]
        if words:
            is_telling = carried or len(set(words)) >= _WORDS_FOR_ANY_SENDER
            rest = carried if is_telling else [example.sender.address]
        elif extract.images or extract.attachments_digest:
            rest = [*carried, *extract.images]
        else:
            rest = [target for target, _ in extract.links] or [example.content]
        return sha256(ascii((words, rest)).encode()).digest()

    readings = _without_names(extract, example, recipients, has_link=bool(carried))
    return tuple(dict.fromkeys(map(digest, readings)))


def _without_names(
    extract: Extract, example: Example, recipients: Sequence[str], has_link: bool
) -> list[list[bytes]]:
    """Two versions of the message's words, each with people's names removed in another way.

    The first drops the words of the sender's and recipients' names and addresses, which drops too
    much from mail to account@ about an account. The second drops capitalised words, which misses a
    name in lower case.
    """
    fields = first_values(extract.headers)
    text = f"{fields.get('subject', '')}\n{extract.text}"[:_SHORT_CHARACTERS]
    text = _ADDRESS.sub(" ", text)
    words = [(token, word) for token in _TOKEN.findall(text) for word in _words(token)]
    all_words = [word for _, word in words]
    sender = example.sender
    people = [fields.get("to", ""), *recipients[:_RECIPIENTS_READ], sender.name]
    people.append(sender.address.partition("@")[0])
    known = set(_words(re.sub(r"[\d']", " ", " ".join(people))))
    addressed, capitalised = _likely_names(text)

    first = [word for token, word in words if token not in addressed and word not in known]
    second = [word for token, word in words if token not in addressed and token not in capitalised]
    if len(set(second)) < (_WORDS_AROUND_A_NAME_WITH_LINK if has_link else _WORDS_AROUND_A_NAME):
        second = [word for token, word in words if token not in addressed]
    return [
        kept if kept and len(set(all_words) - set(kept)) <= _MOST_LEFT_OUT else all_words
        for kept in (first, second)
    ]


def _likely_names(text: str) -> tuple[set[str], set[str]]:
    """The words by which someone is addressed, and others with a capital inside a sentence."""
    addressed: set[str] = set()
    capitalised: set[str] = set()
    for clause in _CLAUSE.finditer(text):
        if not (tokens := _TOKEN.findall(clause[1])):
            continue
        start, *rest = tokens
        is_by_comma = bool(clause[2]) or text.endswith(",", 0, clause.start())
        is_all_capitalised = all(map(_is_capitalised, tokens))
        if _GREETING(start):  # "Dear ann lee," or "Hi Ann your mailbox is full"
            is_all_name = len(rest) <= (_WORDS_IN_A_NAME if clause[2] else 1)
            addressed.update(rest if is_all_name else takewhile(_is_capitalised, rest))
        elif not is_all_capitalised:
            capitalised.update(filter(_is_capitalised, rest))
        elif is_by_comma and len(tokens) <= _WORDS_IN_A_NAME and not _ANSWER(start):
            addressed.update(tokens)  # "Ann, pay today" or "Pay today, Ann"
    return addressed, capitalised


def _is_capitalised(token: str) -> bool:
    return token[0].isupper()


def _words(text: str) -> list[bytes]:
    return [word for word in plain(text).translate(WORDS).split() if not _HAS_DIGIT(word)]


class Given(IntFlag):
    """The labels that a message has been given: stated by a person, or inferred by us."""

    INFERRED_HAM = 1
    INFERRED_SPAM = 2
    STATED_HAM = 4
    STATED_SPAM = 8
    UNLABELLED = 16
    STATED = STATED_HAM | STATED_SPAM

    @classmethod
    def of(cls, label: str, inferred: bool) -> "Given":
        if label == SPAM:
            return cls.INFERRED_SPAM if inferred else cls.STATED_SPAM
        return cls.INFERRED_HAM if inferred else cls.STATED_HAM

    def overturns(self, earlier: "Given") -> bool:
        """Whether this stated label contradicts an earlier guess, and no earlier stated label."""
        is_spam = self is Given.STATED_SPAM
        guess = Given.UNLABELLED | (Given.INFERRED_HAM if is_spam else Given.INFERRED_SPAM)
        return self in Given.STATED and bool(earlier & guess) and not earlier & Given.STATED & ~self


class NearCopies:
    """Remembers which labels a message and its near-copies have been given.

    However many users keep a copy of a campaign, that is one guess, and it gives way to a label
    that a person states on any of the copies.

    A message joins each group whose first message it is like. The table leads to the groups from
    digests, and from bands of five picks of a sketch. Texts that share four fifths of their words
    have a band in common 99 times in 100, and those that share three fifths 70 times.
    """

    def __init__(
        self, table: HashTable, sketches: NDArray[np.uint8], count: NDArray[np.uint64]
    ) -> None:
        """`sketches` has a row for each group's first message. The newest replaces the oldest."""
        self._table = table
        self._sketches = sketches
        self._count = count  # of the groups so far

    def add(self, fingerprint: Fingerprint, given: Given) -> Given:
        """Notes a label on a message. Returns those that its groups had before."""
        table, bands = self._table, list(_bands(fingerprint))
        nearby = set(map(table.get, bands)) - {0}
        groups = {group for group in nearby if fingerprint.is_like(self._first_of(group))}
        groups |= set(map(table.get, fingerprint.digests)) - {0}
        if not groups:
            groups = {self._new_group(fingerprint, bands)}
        for digest in fingerprint.digests:
            table.put(digest, table.get(digest) or min(groups))
        before = Given(0)
        for key in (b"group %d" % group for group in sorted(groups)):
            labels = table.get(key)
            table.put(key, labels | given)
            before |= labels
        return before

    def _first_of(self, group: int) -> Fingerprint:
        both = self._sketches[group % len(self._sketches)].tobytes()
        return Fingerprint(both[:SKETCH_BYTES], both[SKETCH_BYTES:])

    def _new_group(self, fingerprint: Fingerprint, bands: list[bytes]) -> int:
        self._count += 1
        group = int(self._count.item())
        both = (fingerprint.whole + fingerprint.opening).ljust(GROUP_BYTES, b"\0")
        self._sketches[group % len(self._sketches)] = np.frombuffer(both, np.uint8)
        for band in bands:
            self._table.put(band, group)
        return group


def _bands(fingerprint: Fingerprint) -> Iterator[bytes]:
    if fingerprint.opening:
        picks = fingerprint.whole.hex().encode()
        for end in range(_PICKS_PER_BAND, HASHES + 1, _PICKS_PER_BAND):
            yield b"%d %b" % (end, picks[end - _PICKS_PER_BAND : end])
