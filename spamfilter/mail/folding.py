"""Text as it is compared in a search or a rule."""

import re
import unicodedata

_ACCENTS = re.compile("[\u0300-\u036f]")


def folded(text: str) -> str:
    """Without case or accents, in any script. The databases fold only ASCII, or by their locale."""
    if not text.isascii():
        text = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
        text = text.replace("\u0131", "i")  # the Turkish capital of the dotless i is I
    return text.lower().replace("\0", "")
