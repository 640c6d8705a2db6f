"""Whether a domain is made to be misread as another."""

import re

from spamfilter.classifier.words import plain
from spamfilter.mail.domains import in_unicode

_LETTER_PAIRS = (("rn", "m"), ("vv", "w"))
_SIGNS = str.maketrans("01i5", "olls", "-")
_DOUBLED = re.compile(r"(.)\1+")
# Among shorter names, many honest ones are a letter apart.
LEAST_LETTERS = 6


def appearance(domain: str) -> str:
    """The same for registered domains that look the same at a glance."""
    text = plain(in_unicode(domain)).decode().lower()
    for pair, letter in _LETTER_PAIRS:
        text = text.replace(pair, letter)
    text = text.translate(_SIGNS)
    return _DOUBLED.sub(r"\1", text) if text.find(".") >= LEAST_LETTERS else text


def is_near(domain: str, ours: str) -> bool:
    """For two registered domains. Ours is also near under another ending, or with a word added."""
    label, own_label = (in_unicode(name).partition(".")[0] for name in (domain, ours))
    return (
        appearance(domain) == appearance(ours)
        or appearance(f"{label}.")
        in (appearance(f"{own_label}."), appearance(ours.replace(".", "") + "."))
        or (len(own_label) >= LEAST_LETTERS and f"-{own_label}-" in f"-{label}-")
        or _is_one_slip_from(in_unicode(domain), in_unicode(ours))
    )


def _is_one_slip_from(domain: str, other: str) -> bool:
    """Whether their names differ by a letter that is added, changed, or swapped with the next."""
    (name, _, suffix), (real, _, real_suffix) = domain.partition("."), other.partition(".")
    if suffix != real_suffix or name == real or len(real) < LEAST_LETTERS:
        return False
    pairs = enumerate(zip(name, real, strict=False))
    same = next((at for at, (a, b) in pairs if a != b), min(len(name), len(real)))
    name, real = name[same:], real[same:]
    is_swap = name[:2] == real[1::-1] and name[2:] == real[2:]
    return is_swap or name[1:] in (real, real[1:]) or name == real[1:]
