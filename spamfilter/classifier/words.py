"""Cuts text into words, seeing through disguised letters, and applies the text options."""

import re
import string
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache

import msgspec

from spamfilter.config.settings import ModelOptions


def _table(keep: str, replace: dict[str, str], keep_high: bool) -> bytes:
    """For `bytes.translate`: every other byte becomes a space."""
    mapping = {ord(char): ord(char) for char in keep}
    mapping |= {ord(char): ord(to) for chars, to in replace.items() for char in chars}
    return bytes(mapping.get(byte, byte if byte > 127 and keep_high else 32) for byte in range(256))


_LOWER = dict(zip(string.ascii_uppercase, string.ascii_lowercase, strict=True))
_ALPHANUMERIC = string.ascii_lowercase + string.digits
WORDS = _table(_ALPHANUMERIC + "$'", _LOWER, keep_high=True)
NAMES = _table(_ALPHANUMERIC + "$.-_", _LOWER, keep_high=True)  # keeps hosts and versions whole
CASED_WORDS = _table(string.ascii_letters, {}, keep_high=False)
SHAPES = _table('!"#$%&()*+,-./:;<=>?@[\\]^_{|}~', {string.digits: "9"}, keep_high=False)
OUTLINE = _table(
    string.punctuation,
    {string.digits: "9", string.ascii_lowercase: "a", string.ascii_uppercase: "A"},
    keep_high=True,
)

_MARKS_ON_LATIN = re.compile("(?<=[A-Za-z])[\u0300-\u036f]+")
# Thai, Lao, Myanmar, Khmer, kana and Han have no spaces: each character stands as a word, so
# word pairs become the bigrams that work for them. Slow to compile, so left until needed.
_UNSPACED = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]"
_LATIN = re.compile("[A-Za-z\u1d00-\u1d7f]")  # with the block of the small capitals
_CACHED_BYTES = 40
# A Korean syllable has three letters. U+FDFA has 18, and would multiply the work of a scan.
_MOST_EXPANSION = 3
_DIRECTION_MARK = "\u200e"  # Unicode's list of confusables puts it around right-to-left letters

STOP_WORDS = frozenset(
    b"a about an and are as at be been but by for from had has have he her his i if in is it its "
    b"me my of on or our she so that the their them there they this to us was we were what when "
    b"which who will with would you your".split()
)
_NEGATED = re.compile(rb"(\b(?:not|no|never|cannot|without)\b|n't\b)([^.,:;!?\n]+)", re.I)


def plain(text: str) -> bytes:
    """UTF-8 in which ASCII alone tells where words end, and disguised words are undisguised."""
    data = text.encode(errors="replace")
    if len(data) == len(text):
        return data
    return b" ".join(
        [
            word if word.isascii() else (_cached_fold if len(word) < _CACHED_BYTES else _fold)(word)
            for word in data.split()
        ]
    )


def _fold(word: bytes) -> bytes:
    whole = word.decode()
    folded: list[str] = []
    # In pieces, since normalising a run of combining marks takes quadratic time.
    for start in range(0, len(whole), 100):
        text = _MARKS_ON_LATIN.sub("", _decomposed(whole[start : start + 100]))
        folded += map(_fold_character, unicodedata.normalize("NFC", text))
    return b" ".join(map(_undisguised, "".join(folded).split()))


def _decomposed(text: str) -> str:
    expanded = unicodedata.normalize("NFKD", text)
    return text if len(expanded) > _MOST_EXPANSION * len(text) else expanded


_cached_fold = lru_cache(maxsize=8192)(_fold)


@lru_cache(maxsize=8192)
def _fold_character(char: str) -> str:
    if char.isascii():
        return char
    if char in "\u2018\u2019":
        return "'"
    is_letter = unicodedata.category(char)[0] in "LMN"
    return char if is_letter and not re.match(_UNSPACED, char) else f" {char} "


def _undisguised(word: str) -> bytes:
    if word.isascii():
        return word.encode()
    if _LATIN.search(word) and (latin := word.translate(_look_alikes())).isascii():
        return latin.encode()
    return word.lower().encode()


def prose_words(data: bytes, options: ModelOptions) -> list[bytes]:
    """The words of a subject or a body. `data` comes from `plain`."""
    if not options.negation:
        return _reduced(data, options)
    words: list[bytes] = []
    # The split gives plain text, a negation, the text that it governs, plain text, and so on.
    for index, piece in enumerate(_NEGATED.split(data)):
        reduced = _reduced(piece, options)
        words += [b"NOT_" + word for word in reduced] if index % 3 == 2 else reduced
    return words


def _reduced(data: bytes, options: ModelOptions) -> list[bytes]:
    words = data.translate(WORDS).split()
    if options.stop_words:
        words = [word for word in words if word not in STOP_WORDS]
    return _stemmer()(words) if options.stemming else words


@cache
def _stemmer() -> Callable[[list[bytes]], list[bytes]]:
    import Stemmer

    stem: Callable[[list[bytes]], list[bytes]] = Stemmer.Stemmer("english").stemWords
    return stem


@cache
def _look_alikes() -> dict[int, str]:
    """For `str.translate`: the letters that look like ASCII ones, by Unicode's list of confusables.

    One letter stands for one letter, so no word grows.
    """
    from importlib.resources import files  # slow to load, and most mail does without

    # The package's own loader parses all of this file, and keeps 9 MB for good.
    source = files("confusable_homoglyphs").joinpath("confusables.json").read_bytes()
    entries = msgspec.json.decode(source, type=dict[str, msgspec.Raw])

    def neighbours(text: str) -> list[str]:
        return [glyph["c"] for glyph in msgspec.json.decode(entries.get(text, b"[]"))]

    table: dict[int, str] = {}
    for model, letter in _models():
        # The list links each character to one prototype, and the prototype to them all.
        for near in (model, *neighbours(model)):
            for text in (near, *neighbours(near)):
                char = text.strip(_DIRECTION_MARK)
                is_foreign = len(char) == 1 and not char.isascii()
                # Capital I and small l have one prototype, so the character's own case decides.
                if is_foreign and (ord(char) not in table or char.isupper() == letter.isupper()):
                    table[ord(char)] = letter
    return table


def _models() -> list[tuple[str, str]]:
    """Pairs each ASCII letter and small capital with its ASCII letter.

    The list of confusables does not link the small capitals to ASCII.
    """
    models = []
    for letter in string.ascii_lowercase:
        with suppress(KeyError):
            models.append((unicodedata.lookup(f"LATIN LETTER SMALL CAPITAL {letter}"), letter))
    return models + [(letter, letter) for letter in string.ascii_letters]
