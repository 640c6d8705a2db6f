"""SMTP's syntax, without I/O: replies, envelope commands, and the framing of DATA."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from spamfilter.mail.message import find_dot_line

_END = b"\r\n.\r\n"
_REPLY_LINE = re.compile(rb"([2-5]\d\d)(?:([ -])(.*))?", re.S)
_ENHANCED = re.compile(r"[245]\.\d{1,3}\.\d{1,3}(?: |$)")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_PATH = r"""<((?:"(?:[^"\\]|\\.)*"|[^">])*)>|([^<>\s]+)"""
_ENVELOPE = re.compile(rf"(?:FROM|TO): *(?:{_PATH})(?= |$)(.*)", re.I | re.A)
_XTEXT_ESCAPE = re.compile(r"\+([0-9A-F]{2})")
REPLY_BYTES = 64 * 1024


class ProtocolError(Exception):
    pass


class Reply(NamedTuple):
    code: int
    lines: tuple[str, ...]

    @classmethod
    def of(cls, line: str) -> "Reply":
        return cls(int(line[:3]), (line[4:],))

    @property
    def is_ok(self) -> bool:
        return self.code < 300

    def __str__(self) -> str:
        """With an enhanced status code on every line, since we advertise them (RFC 2034)."""
        lines = [
            line if _ENHANCED.match(line) else f"{self.code // 100}.0.0 {line}"
            for line in self.lines
        ]
        return (
            "".join(f"{self.code}-{line}\r\n" for line in lines[:-1]) + f"{self.code} {lines[-1]}"
        )


class ReplyParser:
    def __init__(self) -> None:
        self._rest = b""
        self._lines: list[str] = []
        self._size = 0

    def feed(self, data: bytes) -> list[Reply]:
        *lines, self._rest = (self._rest + data).split(b"\n")
        replies = []
        for line in lines:
            match = _REPLY_LINE.fullmatch(line.removesuffix(b"\r"))
            if not match:
                raise ProtocolError("a reply has no code")
            self._size += len(line)
            self._lines.append(_CONTROL.sub(" ", (match[3] or b"").decode(errors="replace")))
            if match[2] != b"-":
                replies.append(Reply(int(match[1]), tuple(self._lines)))
                self._lines, self._size = [], 0
        if self._size + len(self._rest) > REPLY_BYTES:
            raise ProtocolError("a reply is too long")
        return replies


class EnvelopePath(NamedTuple):
    """The argument of MAIL or RCPT. The address is never parsed, so it passes byte for byte."""

    address: str
    parameters: tuple[str, ...] = ()

    def value(self, keyword: str) -> str | None:
        for parameter in self.parameters:
            name, _, value = parameter.partition("=")
            if name.upper() == keyword:
                return value
        return None


def parse_path(argument: str, keyword: str) -> EnvelopePath | None:
    """`keyword` is FROM or TO. None if the argument is malformed."""
    match = _ENVELOPE.fullmatch(argument)
    if not match or _CONTROL.search(argument) or not argument.upper().startswith(keyword):
        return None
    return EnvelopePath(match[2] or match[1], tuple(filter(None, match[3].split(" "))))


def parse_recipient(argument: str) -> EnvelopePath | None:
    """None if the argument of RCPT is malformed, or is the null path."""
    path = parse_path(argument, "TO")
    return path if path and path.address else None


def has_control_characters(text: str) -> bool:
    return _CONTROL.search(text) is not None


class DataReader:
    """Undoes dot-stuffing and finds the end of DATA, which is CRLF.CRLF and nothing else."""

    def __init__(self) -> None:
        # Bytes that may be the start of the end. At first, the line end of the DATA command.
        self._undecided = b"\r\n"
        self._not_content = len(self._undecided)

    def feed(self, chunk: bytes) -> tuple[bytes, bytes | None]:
        """More of the message and, once the end has come, the bytes that follow it."""
        window = self._undecided + chunk
        dot_line = find_dot_line(window)
        end = -1 if dot_line < 0 else window.find(_END, max(dot_line - 1, 0))
        if end >= 0:
            content, rest = window[: end + 2], window[end + len(_END) :]
        else:
            cut = len(window) - max(n for n in range(len(_END)) if window.endswith(_END[:n]))
            content, self._undecided, rest = window[:cut], window[cut:], None
        if 0 <= dot_line < len(content) - 1:
            content = content.replace(b"\r\n.", b"\r\n")
        if content:
            content, self._not_content = content[self._not_content :], 0
        return content, rest


def framed(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """A message with CRLF line ends as the content of DATA (RFC 5321 section 4.5.2).

    The final dot comes with the last block, so a small message takes one write.
    """
    last = b""
    for block in filter(None, blocks):
        if last:
            yield last
        start = b"." if block.startswith(b".") and last[-1:] in (b"", b"\n") else b""
        last = start + (block if find_dot_line(block) < 0 else block.replace(b"\n.", b"\n.."))
    yield last + (b".\r\n" if last[-1:] in (b"", b"\n") else _END)


def xforward_value(text: str) -> str:
    """An attribute of XFORWARD, which is in the xtext of RFC 3461. Empty if it is unknown."""
    if text in ("[UNAVAILABLE]", "[TEMPUNAVAIL]"):
        return ""
    return _XTEXT_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text) if "+" in text else text
