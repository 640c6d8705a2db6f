"""Reads the lists in data/, and looks things up in them."""

from functools import cache, cached_property, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from spamfilter.classifier.words import WORDS, plain
from spamfilter.mail.domains import registered_domain

_MOST_LABELS = 4  # of a listed domain


def words_of(text: str) -> list[str]:
    """In lower case and undisguised. In a script without spaces, each character is a word."""
    return plain(text).translate(WORDS).decode().split()


def label_of(host: str) -> str:
    """The part that its owner chose: "example" of mail.example.co.uk."""
    return registered_domain(host).partition(".")[0]


def _lines(name: str) -> list[str]:
    text = Path(__file__).with_name("data").joinpath(f"{name}.txt").read_text(encoding="utf-8")
    return [line for line in text.splitlines() if line and not line.startswith("#")]


class Domains:
    """A list of domains, each of which covers its subdomains."""

    def __init__(self, name: str) -> None:
        self._listed = frozenset(" ".join(_lines(name)).split())

    def __contains__(self, host: str) -> bool:
        return not self._listed.isdisjoint(_endings(host))


@lru_cache(maxsize=1024)
def _endings(host: str) -> tuple[str, ...]:
    labels = host.rsplit(".", _MOST_LABELS)
    return tuple(".".join(labels[start:]) for start in range(len(labels)))


CHEAP_ENDINGS = Domains("cheap_endings")
TENANT_DOMAINS = Domains("tenant_domains")
MAILING_SERVICES = Domains("mailing_services")
FREE_HOSTING = Domains("free_hosting")
SHORTENERS = Domains("shorteners")
SOCIAL_SITES = Domains("social_sites")


class Phrases:
    """A list of phrases of one or two words, with commas between those of one line."""

    def __init__(self, name: str) -> None:
        self._name = name

    @cached_property
    def _line_of(self) -> dict[str | tuple[str, ...], int]:
        return {
            tuple(words) if words[1:] else words[0]: number
            for number, line in enumerate(_lines(self._name))
            for words in map(words_of, line.split(","))
        }

    def lines_in(self, words: list[str]) -> int:
        """How many lines have a phrase among these words."""
        phrases = self._line_of.keys()
        return len({self._line_of[each] for each in phrases & words | phrases & pairwise(words)})


FORTUNE_PHRASES = Phrases("fortune_phrases")
LETTER_PHRASES = Phrases("letter_phrases")
ALARM_PHRASES = Phrases("alarm_phrases")


class Brand(NamedTuple):
    spellings: tuple[str, ...]  # without spaces
    other_labels: tuple[str, ...]

    def owns(self, host: str) -> bool:
        """Judges by the host's name, since brands have too many domains to list."""
        label = label_of(host)
        is_named = label.startswith(self.spellings) or label.replace("-", "") in self.spellings
        return (is_named or label in self.other_labels) and host not in CHEAP_ENDINGS


@cache
def brands() -> dict[str, tuple[Brand, bool]]:
    """By spelling, without spaces: the brand, and whether that is also an ordinary word."""
    by_spelling: dict[str, tuple[Brand, bool]] = {}
    for line in _lines("brands"):
        names, _, labels = line.partition(":")
        spellings = {"".join(words_of(name)): "*" in name for name in names.split(",")}
        brand = Brand(tuple(spellings), tuple(labels.split()))
        by_spelling |= {name: (brand, is_ordinary) for name, is_ordinary in spellings.items()}
    return by_spelling
