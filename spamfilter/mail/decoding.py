"""Transfer encodings, charsets and encoded words. Damaged input gives what can be read."""

import binascii
import re
from itertools import groupby

import webencodings

_BASE64 = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_NOT_BASE64 = bytes(set(range(256)) - set(_BASE64))
_MAIL_ONLY_CHARSETS = ("utf-7", "iso-2022-kr", "hz-gb-2312")  # browsers have dropped them
_BASE64_PIECES = 10_000
_ENCODED_WORD = r"=\?([^?\s*]{1,40})[^?\s]{0,20}\?([bBqQ])\?([^?]*)\?="
_ONE_WORD = re.compile(_ENCODED_WORD)
_ADJACENT_WORDS = re.compile(rf"{_ENCODED_WORD}(?:\s*{_ENCODED_WORD})*")


def to_text(data: bytes, charset: str = "") -> str:
    """Reads a charset's name as mail readers do. One that they do not know means UTF-8."""
    if not charset:
        return data.decode(errors="replace")
    if charset in _MAIL_ONLY_CHARSETS:
        return data.decode(charset, "replace").encode(errors="replace").decode()  # no surrogates
    text: str = webencodings.decode(data, webencodings.lookup(charset) or webencodings.UTF8)[0]
    return text


def transfer_decoded(data: bytes, encoding: str) -> bytes:
    if encoding == "base64":
        # Some senders pad every line, or join several encodings.
        return b"".join(map(_from_base64, data.split(b"=\r\n", _BASE64_PIECES)))
    if encoding == "quoted-printable":
        return binascii.a2b_qp(data)
    return data


def _from_base64(data: bytes) -> bytes:
    symbols = data.translate(None, _NOT_BASE64)
    if len(symbols) % 4 == 1:
        symbols = symbols[:-1]
    return binascii.a2b_base64(symbols + b"=" * (-len(symbols) % 4))


def decode_words(value: str) -> str:
    """Decodes the encoded words of RFC 2047."""
    return _ADJACENT_WORDS.sub(_decode_adjacent, value) if "=?" in value else value


def _decode_adjacent(match: re.Match[str]) -> str:
    # A character may be split over two words, so words of one charset are decoded together.
    runs = groupby(_ONE_WORD.findall(match[0]), key=lambda word: word[0].lower())
    return "".join(
        to_text(b"".join(_word_bytes(kind, text.encode()) for _, kind, text in words), charset)
        for charset, words in runs
    )


def _word_bytes(kind: str, data: bytes) -> bytes:
    return _from_base64(data) if kind in "bB" else binascii.a2b_qp(data, header=True)
