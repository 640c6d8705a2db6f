"""Text as it is compared in a search or a rule."""

import re
import unicodedata
from collections.abc import Iterator

from spamfilter.mail.decoding import without_invisible

# The vowel signs of Indic scripts and of Thai are not among these, since nobody leaves them out.
_OPTIONAL_MARKS = re.compile(
    "[\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\ufe20-\ufe2f"  # accents
    "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"  # Hebrew vowels and cantillation
    "\u0610-\u061a\u064b-\u065f\u0670\u06d6-\u06ed\u08d3-\u08ff"  # Arabic vowels and hamza
    "\u0640"  # the tatweel, which only stretches a word
    "\u0711\u0730-\u074a"  # Syriac vowels
    "\u093c\u09bc\u0a3c]"  # the nukta
)
_TYPED_FOR = {
    "'": "\u2018\u2019\u201a\u201b\u2032\u2039\u203a\u02b9\u02bb\u02bc\u05f3",
    '"': "\u201c\u201d\u201e\u201f\xab\xbb\u05f4",
    "-": "\u2010\u2012\u2013\u2014\u2015\u2212\u05be",
    "ae": "æ",
    "oe": "œ",
    "th": "þ",
    "d": "ð",
    "n": "ŋ",
    "e": "əǝɛ",
    "o": "ɔ",
    "i": "\u0131",  # the Turkish capital of the dotless i is I
    # Arabic, Persian and Urdu keyboards each have their own alef, yeh, kaf and heh.
    "\u0627": "\u0671",
    "\u064a": "\u0649\u06cc",
    "\u0643": "\u06a9",
    "\u0647": "\u0629\u06be\u06c1\u06c3\u06d5",
    # Yiddish ligatures
    "\u05d5\u05d5": "\u05f0",
    "\u05d5\u05d9": "\u05f1",
    "\u05d9\u05d9": "\u05f2",
    **{str(digit): chr(0x660 + digit) + chr(0x6F0 + digit) for digit in range(10)},  # Arabic
}


def _letters_with_strokes() -> Iterator[tuple[str, str]]:
    """Such as ł, ø and đ, which Unicode does not split into a letter and a mark."""
    for letter in map(chr, range(0xDF, 0x2B0)):
        named = re.match(r"LATIN SMALL LETTER (\w) (WITH|BAR)", unicodedata.name(letter))
        if named and not unicodedata.decomposition(letter):
            yield letter, named[1].lower()


_PLAIN = {char: plain for plain, chars in _TYPED_FOR.items() for char in chars}
_PLAIN |= _letters_with_strokes()
_VARIANT = re.compile(f"[{''.join(_PLAIN)}]")
_AROUND_A_WORD = "\"'()<>[],.:;!?"


def folded(text: str) -> str:
    """Without case, accents, optional vowels, typography or invisible characters, in any script.

    The databases fold only ASCII, or by their locale. The history stores folded text, so a change
    here needs a migration: see `History.refresh`.
    """
    if not text.isascii():
        # An acute accent is often typed for an apostrophe, and NFKD would make it a space.
        text = unicodedata.normalize("NFKD", text.replace("\xb4", "'")).casefold()
        text = _OPTIONAL_MARKS.sub("", without_invisible(text))
        text = _VARIANT.sub(lambda variant: _PLAIN[variant[0]], text)
    return text.lower().replace("\0", "")


def search_word(typed: str) -> str:
    """Folded, and without the quotes and brackets that people put around a phrase or an address."""
    word = folded(typed.encode(errors="replace").decode())
    return word.strip(_AROUND_A_WORD) or word
