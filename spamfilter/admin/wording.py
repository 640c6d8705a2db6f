"""Text as it is shown to people."""

import re
import unicodedata

from spamfilter.mail.decoding import without_invisible

LABEL_WORDS = {"spam": "spam", "ham": "good mail"}
_SOURCES = {
    **dict.fromkeys(("maildir", "imap", "spool"), "the mailbox"),
    "folder": "a teaching folder",
    "forwarded": "a forward",
    "check": "a trap, a block list or a reply",
    "console": "the console",
    "recall": "a recall",
    "train": "spamfilter train",
    "import": "spamfilter import",
}

_LATIN_LIKE = "[.0-9A-Za-z\xc0-\u058f\u1e00-\u1fff]"  # also Greek and Cyrillic
# Emoji, and the scripts from Hebrew on, which are spelled with joiners and selectors.
_JOINED = "[\u0590-\u1cff\u2190-\u2bff\u2e80-\ud7ff\uf900-\ufdff\ufe70-\ufefc\U0001f000-\U0003ffff]"
_SPELLING = (
    f"(?<={_JOINED})[\u061c\u180b-\u180f\u200c-\u200f\ufe00-\ufe0f\U000e0100-\U000e01ef]{{1,2}}"
    f"|[\u061c\u200c-\u200f](?={_JOINED})"
    "|(?<=[#*0-9\xa9\xae\u203c\u2049\u2122\u2139])[\ufe0e\ufe0f]"  # these as emoji
    "|(?<=\U0001f3f4)[\U000e0030-\U000e007a]{3,7}\U000e007f"  # the flag of a region
    "|[\u0600-\u0605\u06dd\u070f]"  # format characters that can be seen
)
# Mail programs and templates leave these hints on direction and line breaks around names.
_HINT = "[\u061c\u200b-\u200f\u202a-\u202c\u2060\u2066-\u2069\ufeff]"
# Slow to compile, so that is left until a text needs it.
_UNUSUAL = f"(?P<spelling>{_SPELLING})|(?P<hints>{_HINT}+)|[^ -~]"
_INSIDE_A_WORD = re.compile(rf"(?<={_LATIN_LIKE})(?>{_HINT}+)\.?(?!\.){_LATIN_LIKE}")
_OBEYED = {"Cc", "Cf", "Cs", "Zl", "Zp"}  # controls, formats, surrogates and line breaks


def printable(text: str) -> str:
    """Text from mail or a file name, with whatever could deceive its reader escaped.

    That means control characters that a terminal or a browser would obey, and invisible characters
    inside a word or an address.
    """
    if text.isascii() and text.isprintable():
        return text
    return " ".join(map(_printable_word, re.split("[ \t]", text)))


def _printable_word(word: str) -> str:
    is_address = "@" in word

    def shown(found: re.Match[str]) -> str:
        if found["spelling"] and not is_address:
            return found[0]
        if found["hints"] and not is_address and not _INSIDE_A_WORD.match(word, found.start()):
            return ""
        is_plain = without_invisible(found[0]) and unicodedata.category(found[0][0]) not in _OBEYED
        return found[0] if is_plain else ascii(found[0])[1:-1]

    return re.sub(_UNUSUAL, shown, word)


def verdict_word(name: str) -> str:
    """For a verdict or a label. Headers, the log and JSON keep the name."""
    return {"ham": "good", "unscanned": "not scored"}.get(name, name)


def source_in_words(source: str) -> str:
    return _SOURCES.get(source, source)


def stored_name(word: str) -> str:
    """The reverse of `verdict_word`, for what people type."""
    return {"good": "ham", "not scored": "unscanned"}.get(word.lower(), word)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def brief(text: str, characters: int) -> str:
    return text if len(text) <= characters else f"{text[: characters - 3]}..."
