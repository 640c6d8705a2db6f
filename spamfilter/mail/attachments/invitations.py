"""The text of a calendar invitation."""

import re

from spamfilter.mail.decoding import to_text
from spamfilter.mail.html import Page
from spamfilter.mail.text import HtmlReader, plain_page, tidied

_FOLD = re.compile(rb"\r?\n[ \t]")
_SHOWN = re.compile(
    r"^(SUMMARY|DESCRIPTION|X-ALT-DESC|LOCATION|COMMENT|URL|ATTACH|CONFERENCE)"
    r'(?:;(?>[^":\n]++|"[^"\n]*+")*+)?:(.*)',
    re.I | re.M,
)
_ESCAPED = re.compile(r"\\([\\,;nN])")


def read_invitation(content: bytes, charset: str, read_html: HtmlReader) -> list[Page]:
    """What a calendar shows of an invitation (RFC 5545)."""
    plain, rich = [], []
    # Unfolded before it is decoded, as a fold may fall inside a character.
    for name, value in _SHOWN.findall(to_text(_FOLD.sub(b"", content), charset)):
        text = _ESCAPED.sub(lambda match: " " if match[1] in "nN" else match[1], value)
        if name.upper() == "X-ALT-DESC":
            rich.append(text)
        elif name.upper() != "ATTACH" or "://" in text:  # or else it is a file in base64
            plain.append(text)
    pages = [plain_page("\n".join(plain))]
    return [*pages, tidied(read_html(" ".join(rich)))] if rich else pages
