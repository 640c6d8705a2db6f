"""Whether a domain is made to be misread as another."""

import re
from collections.abc import Iterator

from spamfilter.classifier.words import plain
from spamfilter.mail.domains import in_unicode
from spamfilter.reputation.names import is_role

_LETTER_PAIRS = (("rn", "m"), ("vv", "w"))
_SIGNS = str.maketrans("01i5", "olls", "-")
_DOUBLED = re.compile(r"(.)\1+")
# Among shorter names, many honest ones are a letter apart.
LEAST_LETTERS = 6
_LEAST_LETTERS_OF_MANY = 8  # where a name is compared with all that users write to
_MOST_LETTERS = 63  # of a label in the DNS
_SIMILAR_LETTERS = ("aeo", "ceo", "gq", "hn", "iljt", "mn", "uv", "vy", "sz")
_MISTAKEN_FOR = {
    letter: {other for group in _SIMILAR_LETTERS if letter in group for other in group} - {letter}
    for letter in "".join(_SIMILAR_LETTERS)
}
_COMPANY_WORDS = ("co", "corp", "inc", "llc", "ltd", "gmbh", "login", "portal", "secure")


def appearance(domain: str) -> str:
    """The same for registered domains that look the same at a glance."""
    text = plain(in_unicode(domain)).decode().lower()
    for pair, letter in _LETTER_PAIRS:
        text = text.replace(pair, letter)
    text = text.translate(_SIGNS)
    return _DOUBLED.sub(r"\1", text) if text.find(".") >= LEAST_LETTERS else text


def name_of(domain: str) -> str:
    """The name in front of a registered domain's public suffix."""
    return in_unicode(domain).partition(".")[0]


def is_near(domain: str, ours: str) -> bool:
    """Whether a registered domain could be mistaken for ours.

    That includes our name under another suffix, with a word added, or with one typo.
    """
    label, own = name_of(domain), name_of(ours)
    if appearance(domain) == appearance(ours):
        return True
    if appearance(f"{label}.x") in (appearance(f"{name}.x") for name in (own, _undotted(ours))):
        return True
    return len(own) >= LEAST_LETTERS and (_has_word_added(label, own) or _is_one_slip(label, own))


def meant_by(domain: str) -> Iterator[str]:
    """The names that this domain may imitate: its own first label, and those one typo away."""
    yield (label := name_of(domain))
    if len(label) >= _LEAST_LETTERS_OF_MANY:
        for at, letter in enumerate(label[:_MOST_LETTERS]):
            yield label[:at] + label[at + 1 :]
            yield label[:at] + label[at : at + 2][::-1] + label[at + 2 :]
            for other in _MISTAKEN_FOR.get(letter, ()):
                yield label[:at] + other + label[at + 1 :]


def _undotted(domain: str) -> str:
    return in_unicode(domain).replace(".", "")


def _has_word_added(label: str, own: str) -> bool:
    added = label.removeprefix(own) if label.startswith(own) else label.removesuffix(own)
    is_common_word = added != label and (added in _COMPANY_WORDS or is_role([added]))
    return is_common_word or f"-{own}-" in f"-{label}-"


def _is_one_slip(name: str, real: str) -> bool:
    """Whether they differ by a letter that is added, changed, or swapped with the next."""
    pairs = enumerate(zip(name, real, strict=False))
    same = next((at for at, (a, b) in pairs if a != b), min(len(name), len(real)))
    name, real = name[same:], real[same:]
    is_swap = name[:2] == real[1::-1] and name[2:] == real[2:]
    return is_swap or name[1:] in (real, real[1:]) or name == real[1:]
