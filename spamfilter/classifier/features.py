"""Turns an extract into an `Example`, whose tokens are hashed into the slots of a fixed table."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, compress, pairwise
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from spamfilter.classifier.reports import Report, Sample
from spamfilter.classifier.tokens import PAIRED, Group, Run, tokens
from spamfilter.config.settings import ModelOptions
from spamfilter.mail.extract import Extract
from spamfilter.mail.sender import UNCHECKED, Authentication, Sender, read_sender

SLOT_BITS = 21  # two million slots, which make a table of 32 MiB
WORDS_PER_BAND = 16  # about a sentence
_KEY_BITS = 32  # a key is a slot and a band in one number, so that one sort orders both
_BAND_BITS = _KEY_BITS - SLOT_BITS
BANDS = 1 << _BAND_BITS
_GRAM_BYTES = 6  # of the outline, in one token
_WINDOW_BYTES = 8  # a gram is read as a 64-bit number, and masked
_GRAM_MASK = np.uint64((1 << 8 * _GRAM_BYTES) - 1)
# Odd multipliers that mix bits well: 2^64 over the golden ratio, and a prime of xxHash64.
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)
_SCRAMBLE_FIRST = np.uint64(0xC2B2AE3D27D4EB4F)
_TEXT_BANDS = np.arange(Group.TEXT, BANDS, dtype=np.uint32).repeat(WORDS_PER_BAND)
_IS_PAIRED = np.array([group in PAIRED for group in Group])
_FIRST_WORDS = 200


class Features(NamedTuple):
    """A message's distinct slots.

    A slot's band is its token's group. The text is cut into further bands, in reading order from
    `Group.TEXT` up, and a word belongs to the band where it first occurs.
    """

    slots: NDArray[np.intp]
    bands: NDArray[np.intp]
    counts: NDArray[np.intp] | None = None  # only if asked for


NO_FEATURES = Features(np.empty(0, np.intp), np.empty(0, np.intp))


class Example(NamedTuple):
    """Everything that the model needs of a message, worked out once."""

    features: Features
    sender: Sender
    content: bytes  # a digest that is the same when the same thing is sent again
    first_words: bytes = b""  # of the subject and the text, joined by spaces to save memory


def prepare(
    extract: Extract,
    options: ModelOptions,
    authentication: Authentication = UNCHECKED,
    client: str = "",
) -> Example:
    sender = read_sender(extract.headers, options.trusted_servers, authentication, client)
    runs, outline = tokens(extract, sender, options)
    first_words = b" ".join(runs[-1][2][:_FIRST_WORDS])
    slots = features(runs, outline, options.counts)
    return Example(slots, sender, _content_digest(extract, sender), first_words)


def example_of(mail: Report | Sample, options: ModelOptions) -> Example:
    """A report whose text has expired gives the features that were kept in its place."""
    example = prepare(mail.extract, options, mail.authentication, mail.client)
    if mail.features:
        return example._replace(features=unpacked(mail.features), content=mail.message)
    return example


def without_text(report: Report, options: ModelOptions) -> Report:
    """Keeps only the features. They still teach, but no longer override a message or sender."""
    kept = packed(example_of(report, options).features)
    return replace(report, extract=Extract(), authentication=UNCHECKED, client="", features=kept)


def _content_digest(extract: Extract, sender: Sender) -> bytes:
    subjects = [value for name, value in extract.headers if name == "subject"]
    targets = [target for target, _ in extract.links]
    content = [sender.address, *subjects, extract.text, *targets, *extract.attachments]
    if extract.attachments_digest:
        content.append(extract.attachments_digest)
    return xxh3_128_digest("\0".join(content).encode())


def features(runs: list[Run], outline: bytes, with_counts: bool = False) -> Features:
    keys, _ = _keys(runs, outline)
    keys.sort()
    slots = keys >> _BAND_BITS
    is_first = np.ones(len(keys), bool)
    np.not_equal(slots[1:], slots[:-1], out=is_first[1:])
    distinct = keys.compress(is_first).astype(np.intp)
    counts = np.diff(np.flatnonzero(is_first), append=len(keys)) if with_counts else None
    return Features(distinct >> _BAND_BITS, (distinct + 1) & (BANDS - 1), counts)


def packed(features: Features) -> bytes:
    """Each slot with its group. Where in the text a word stood is left out."""
    keys = features.slots << _BAND_BITS | features.bands.clip(max=Group.TEXT)
    return bytes(keys.astype("<u4"))


def unpacked(data: bytes) -> Features:
    keys = np.frombuffer(data, "<u4").astype(np.intp)
    return Features(keys >> _BAND_BITS, keys & (BANDS - 1))


def token_hashes(words: Sequence[bytes]) -> NDArray[np.uint64]:
    return np.fromiter(map(xxh3_64_intdigest, words), np.uint64, len(words))


def places_of(features: Features, namespace: str, hashes: NDArray[np.uint64]) -> NDArray[np.intp]:
    """Where these tokens, which the message must have, lie among its features."""
    slots = (hashes ^ np.uint64(_namespace_hash(namespace))) * _SCRAMBLE >> 64 - SLOT_BITS
    return features.slots.searchsorted(slots.view(np.intp))


def slot_names(runs: list[Run], outline: bytes) -> dict[int, str]:
    """The readable token behind each slot."""
    keys, is_pair = _keys(runs, outline)
    words = [(space, word.decode(errors="replace")) for _, space, run in runs for word in run]
    pairs = [(space, f"{first} {second}") for (space, first), (_, second) in pairwise(words)]
    grams = [
        ("outline", outline[start : start + _GRAM_BYTES].decode(errors="replace"))
        for start in range(_gram_count(outline))
    ]
    named = chain(words, compress(pairs, is_pair), grams)
    slots = (keys >> _BAND_BITS).tolist()
    return {slot: f"{space}: {text}" for slot, (space, text) in zip(slots, named, strict=True)}


def _keys(runs: list[Run], outline: bytes) -> tuple[NDArray[np.uint32], NDArray[np.bool_]]:
    """Returns a key (slot and band) for each token, and which adjacent words form a pair."""
    groups, namespaces, words = zip(*runs, strict=True)
    lengths = np.fromiter(map(len, words), np.intp, len(runs))
    spaces = np.fromiter(map(_namespace_hash, namespaces), np.uint64, len(runs)).repeat(lengths)
    hashes = np.fromiter(map(xxh3_64_intdigest, chain.from_iterable(words)), np.uint64, len(spaces))
    hashes ^= spaces
    bands = np.fromiter(groups, np.uint32, len(runs)).repeat(lengths)
    is_pair = (spaces[1:] == spaces[:-1]) & _IS_PAIRED.take(bands[1:])
    bands[len(bands) - len(words[-1]) :] = _TEXT_BANDS[: len(words[-1])]
    pairs = (hashes[:-1] * _SCRAMBLE_FIRST + hashes[1:]).compress(is_pair)
    # Overlapping eight-byte windows, one byte apart.
    grams = np.ndarray((_gram_count(outline),), "<u8", outline, strides=(1,)) & _GRAM_MASK
    mixed = np.concatenate((hashes, pairs, grams))
    mixed *= _SCRAMBLE
    mixed >>= 64 - SLOT_BITS
    keys = mixed.astype(np.uint32)
    keys <<= _BAND_BITS
    every_band = np.concatenate(
        (bands, bands[1:].compress(is_pair), np.full(len(grams), Group.OUTLINE.value, np.uint32))
    )
    # Where tokens share a slot, the lowest key gives the band. One is taken off here, and added
    # again in `features`, so that UNSHOWN sorts last and cannot take a slot from what is shown.
    keys |= (every_band - 1) & (BANDS - 1)
    return keys, is_pair


def _gram_count(outline: bytes) -> int:
    return max(len(outline) - _WINDOW_BYTES + 1, 0)


@lru_cache(maxsize=4096)
def _namespace_hash(namespace: str) -> int:
    return xxh3_64_intdigest(namespace.encode(), seed=1)
