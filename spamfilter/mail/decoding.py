"""Transfer encodings, charsets and encoded words. Damaged input gives what can be read."""

import binascii
import re
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import groupby
from typing import NamedTuple

import webencodings
from webencodings import Encoding

_BASE64 = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_NOT_BASE64 = bytes(set(range(256)) - set(_BASE64))
# Charset labels that we ignore. Programs write the first, which includes us-ascii and iso-8859-1,
# when they do not know the charset. The second stands for charsets that browsers refuse to read.
_EMPTY_LABELS = ("windows-1252", "replacement")
_ESCAPE = 0x1B  # ISO-2022-JP is all ASCII bytes, and switches with this one
_BASE64_RESTARTS = 10_000  # after a closing "=", in one part; each costs a call
_BLOCK_BYTES = 1 << 16  # small enough for the processor's cache
_ENCODED_WORD = r"=\?([^?\s*]{1,40})[^?\s]{0,20}\?([bBqQ])\?([^?]*)\?="
_ONE_WORD = re.compile(_ENCODED_WORD)
_ADJACENT_WORDS = re.compile(rf"{_ENCODED_WORD}(?:\s*{_ENCODED_WORD})*")
_NOT_UTF_8 = re.compile("[\udc80-\udcff]")  # how Python keeps such bytes in a string
# With the next line's quote marks and stuffed space. The line before a signature is not flowed.
_SOFT_BREAK = re.compile(r" \r\n(?<!\n-- \r\n)>* ?")
_INVISIBLE_CHARACTER = (
    "[\0\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\u2800\u3164\ufe00-\ufe0f\ufeff\uffa0\U000e0000-\U000e0fff]"
)
# Not "+": a pattern that starts with a repeat is searched for much more slowly.
_INVISIBLE = re.compile(f"{_INVISIBLE_CHARACTER}{_INVISIBLE_CHARACTER}*")


def to_text(data: bytes, charset: str = "") -> str:
    """Decodes as a browser does: by the byte-order mark, the label, <meta>, or else the bytes."""
    return _decode(data, _declared(charset) or _detected(data))


def _decode(data: bytes, encoding: Encoding) -> str:
    text: str = webencodings.decode(data, encoding)[0]
    return text


@lru_cache(maxsize=256)
def _declared(charset: str) -> Encoding | None:
    encoding = webencodings.lookup(charset) if charset.isascii() else None
    return encoding if encoding and encoding.name not in _EMPTY_LABELS else None


def _detected(data: bytes) -> Encoding:
    if data.isascii() and _ESCAPE not in data:
        return webencodings.UTF8  # the commonest case by far, and nothing to detect
    from turbohtml.detect import Detection, detect  # slow to load

    # The domain is a hint to expect Western text. Without it, a lone pound sign is read as Polish.
    options = Detection(tld="uk", excluded=frozenset(("replacement",)))
    return webencodings.lookup(detect(data, options).encoding or "") or webencodings.UTF8


def decode_field(value: str, charset: str = "") -> str:
    """The text of a value from `message.parse_raw_fields`. `charset` is that of the body."""
    if not value.isascii() and _NOT_UTF_8.search(value):
        # A body in UTF-8 says nothing about a field that is not.
        value = to_text(raw_bytes(value), "" if charset.startswith("utf") else charset)
    return _decode_words(value)


def _decode_words(value: str) -> str:
    """Decodes the encoded words of RFC 2047."""
    if "=?" not in value:
        return value
    # Words with no useful label are detected together: that is surer, and costs one call.
    words = _ONE_WORD.findall(value)
    unlabelled = [_word_bytes(kind, text) for label, kind, text in words if not _declared(label)]
    return _ADJACENT_WORDS.sub(partial(_decode_adjacent, _detected(b"".join(unlabelled))), value)


def _decode_adjacent(detected: Encoding, match: re.Match[str]) -> str:
    # A character may be split over two words, so words of one charset are decoded together.
    runs = groupby(_ONE_WORD.findall(match[0]), key=lambda word: _declared(word[0]) or detected)
    return "".join(
        _decode(b"".join(_word_bytes(kind, text) for _, kind, text in words), encoding)
        for encoding, words in runs
    )


def _word_bytes(kind: str, text: str) -> bytes:
    data = text.encode()
    return _from_base64(data) if kind in "bB" else binascii.a2b_qp(data, header=True)


def raw_bytes(value: str) -> bytes:
    """The bytes that a value from `message.parse_raw_fields` had in the message."""
    return value.encode(errors="surrogateescape")


def unflowed(text: str) -> str:
    """Joins the lines of format=flowed; delsp=yes, which may break inside a word (RFC 3676)."""
    return _SOFT_BREAK.sub("", text)


def without_invisible(text: str) -> str:
    return _INVISIBLE.sub("", text) if not text.isascii() or "\0" in text else text


class Body(NamedTuple):
    """Where a part's content lies in a message. It is decoded in blocks, and never copied whole."""

    data: bytes = b""
    start: int = 0
    end: int = 0
    encoding: str = ""

    @classmethod
    def of(cls, content: bytes) -> "Body":
        return cls(content, 0, len(content))

    def blocks(self, size: int = _BLOCK_BYTES) -> Iterator[bytes]:
        """The content without its transfer encoding, in blocks of at most about this size."""
        if self.encoding == "base64":
            return _base64_blocks(self._encoded_blocks(size))
        if self.encoding == "quoted-printable":
            return map(binascii.a2b_qp, self._encoded_blocks(size))
        return self._encoded_blocks(size)

    def head(self, size: int) -> bytes:
        """The start of the content."""
        content = b""
        for block in self.blocks(2 * size):
            content += block
            if len(content) >= size:
                break
        return content[:size]

    def tail(self, size: int) -> bytes:
        """About this much of the end of the content."""
        last = self.data[max(self.start, self.end - size * 3 // 2) : self.end]
        if self.encoding != "base64":
            return binascii.a2b_qp(last) if self.encoding == "quoted-printable" else last
        symbols = last.translate(None, _NOT_BASE64)
        return _from_base64(symbols[(len(symbols) + last[-8:].count(b"=")) % 4 :])

    @property
    def is_garbled(self) -> bool:
        """Whether its base64 restarts more often than `blocks` follows."""
        if self.encoding != "base64" or (first := self.data.find(b"=", self.start, self.end)) < 0:
            return False
        return self.data.count(b"=\r\n", first, self.end) > _BASE64_RESTARTS

    def _encoded_blocks(self, size: int) -> Iterator[bytes]:
        start = self.start
        while start < self.end:
            end = min(start + size, self.end)
            # In both encodings, "=" must stay with the two bytes that follow it.
            if end < self.end and (sign := self.data.rfind(b"=", end - 2, end)) >= 0:
                end = sign
            yield self.data[start:end]
            start = end


def _base64_blocks(blocks: Iterator[bytes]) -> Iterator[bytes]:
    rest, restarts = b"", _BASE64_RESTARTS
    for block in blocks:
        # Some senders pad every line, or join several encodings.
        *padded, last = (rest + block).split(b"=\r\n", restarts)
        restarts -= len(padded)
        symbols = last.translate(None, _NOT_BASE64)
        whole = len(symbols) - len(symbols) % 4
        rest = symbols[whole:]
        yield b"".join([*map(_from_base64, padded), binascii.a2b_base64(symbols[:whole])])
    yield _from_base64(rest)


def _from_base64(data: bytes) -> bytes:
    symbols = data.translate(None, _NOT_BASE64)
    if len(symbols) % 4 == 1:
        symbols = symbols[:-1]
    return binascii.a2b_base64(symbols + b"=" * (-len(symbols) % 4))
