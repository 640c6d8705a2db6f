"""Files and names that some mail programs see and a plain reading of MIME does not."""

import binascii
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

from spamfilter.mail import budgets
from spamfilter.mail.decoding import Body, decode_field

_NAME = re.compile(r';\s*+(?:file)?name\*?\s*+=\s*+(?:"([^"]*+)|([^;]*+))', re.I)
_BEGIN = re.compile(
    rb"^(?:begin +[0-7]{3,4} (?=.*\n[!-M][ -`]++\r?$)|(begin-base64) +[0-7]{3,4} "
    rb"|(=ybegin) .{0,200}?name=)(.+)\n",
    re.M,
)
_END = re.compile(rb"\n(?:end\s|====|=yend|begin )|\Z")


def all_names(fields: list[str]) -> list[str]:
    """All file names that a part's fields give. Mail programs differ in which one they use."""
    given = (quoted or bare for field in fields for quoted, bare in _NAME.findall(field))
    names = dict.fromkeys(name.strip()[-budgets.FIELD_CHARACTERS :] for name in given)
    return [decode_field(unquote(name)) for name in names]


def files_in_text(text: bytes) -> Iterator[tuple[str, bytes]]:
    """The name and the start of each file in uuencode or yEnc. Of the latter, only the name."""
    at = 0 if b"begin" in text else len(text)
    while begin := _BEGIN.search(text, at):
        end = _END.search(text, begin.end())
        at = end.start() if end else len(text)
        lines = text[begin.end() : at]
        if begin[1]:
            content = b"".join(Body(lines, 0, len(lines), "base64").blocks())
        else:
            content = b"" if begin[2] else b"".join(map(_uudecoded, lines.splitlines()))
        yield begin[3].strip().decode(errors="replace"), content


def _uudecoded(line: bytes) -> bytes:
    with suppress(binascii.Error, IndexError):
        # Some encoders add a checksum behind the length that the line begins with.
        return binascii.a2b_uu(line[: 1 + ((line[0] - 32 & 63) * 4 + 2) // 3])
    return b""
