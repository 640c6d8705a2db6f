"""Requests and responses of the spamd protocol, without I/O."""

import os
import re
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from spamfilter.protocols.admission import Refusal

HEAD_BYTES = 8192  # the request line and its headers
_INFLATE_BYTES = 1 << 18
_REQUEST_LINE = re.compile(
    r"(PING|SKIP|CHECK|SYMBOLS|REPORT|REPORT_IFSPAM|HEADERS|PROCESS|TELL)"
    r" SPAMC/(\d{1,3})\.(\d{1,3})"
)
_EXIT_CODES = {
    "client-not-allowed": os.EX_NOPERM,
    "not-permitted": os.EX_NOPERM,
    "too-big": os.EX_DATAERR,
    "malformed": os.EX_PROTOCOL,
    "client-left": os.EX_PROTOCOL,
}

PONG = b"SPAMD/1.5 0 PONG\r\n"
DEFERRAL = b"SPAMD/1.0 %d The message cannot be checked now\r\n" % os.EX_TEMPFAIL


class Request(NamedTuple):
    verb: str
    version: tuple[int, int]
    headers: dict[str, str]  # names in lower case

    @property
    def length(self) -> int | None:
        """None if the message runs until the client stops sending."""
        text = self.headers.get("content-length")
        return None if text is None else int(text)


def parse_request(lines: Sequence[bytes]) -> Request:
    first, *rest = [line.decode(errors="replace").rstrip("\r\n") for line in lines] or [""]
    start = _REQUEST_LINE.fullmatch(first)
    if not start:
        raise Refusal("malformed", "Bad request line")
    headers = {}
    for line in rest:
        name, colon, value = line.partition(":")
        if not colon:
            raise Refusal("malformed", "Bad header line")
        headers[name.strip().lower()] = value.strip()
    if not re.fullmatch(r"[0-9]{1,18}", headers.get("content-length", "0")):
        raise Refusal("malformed", "Bad Content-length")
    if headers.get("compress", "zlib").lower() != "zlib":
        raise Refusal("malformed", "Unknown compression")
    return Request(start[1], (int(start[2]), int(start[3])), headers)


class Inflater:
    """Unpacks a compressed message in pieces, so that the caller can stop at its limit."""

    def __init__(self) -> None:
        self._stream = zlib.decompressobj()

    def feed(self, data: bytes) -> Iterator[bytes]:
        if self._stream.eof:
            raise Refusal("malformed", "Bad compressed data")
        try:
            while piece := self._stream.decompress(data, _INFLATE_BYTES):
                data = self._stream.unconsumed_tail
                yield piece
        except zlib.error:
            raise Refusal("malformed", "Bad compressed data") from None

    def finish(self) -> None:
        if not self._stream.eof:
            raise Refusal("malformed", "Bad compressed data")


def response_head(request: Request, headers: Sequence[str], length: int | None = None) -> bytes:
    """`length` is that of the body, if one follows."""
    # Exim, which says 1.2, wants the Spam header right after the status line.
    if length is not None and (request.version >= (1, 3) or request.verb in ("PROCESS", "HEADERS")):
        headers = [f"Content-length: {length}", *headers]
    return "\r\n".join(["SPAMD/1.1 0 EX_OK", *headers, "", ""]).encode()


def error_response(refusal: Refusal) -> bytes:
    text = str(refusal) if refusal.reason in ("malformed", "not-permitted") else refusal.reason
    return f"SPAMD/1.0 {_EXIT_CODES.get(refusal.reason, os.EX_TEMPFAIL)} {text}\r\n".encode()
