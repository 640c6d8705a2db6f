"""Line ends. On a long message, NumPy finds a pair of bytes several times faster than bytes do."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

_CR, _LF, _DOT = b"\r\n."
_SHORT_BYTES = 8192
_CHUNK_BYTES = 1 << 17


def to_crlf(message: bytes) -> bytes:
    """Turns bare CR and LF into CRLF, so that no later reader sees other lines than we do."""
    if b"\r" in message:
        if _has_only_crlf(message):
            return message
        message = message.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return message.replace(b"\n", b"\r\n")


def find_dot_line(data: bytes) -> int:
    """The place of the first LF that a dot follows, or -1."""
    if len(data) < _SHORT_BYTES:
        return data.find(b"\n.")
    for start, first, second in _neighbours(data):
        hits = (first == _LF) & (second == _DOT)
        if hits[place := int(hits.argmax())]:
            return start + place
    return -1


def _has_only_crlf(message: bytes) -> bool:
    if message.startswith(b"\n") or message.endswith(b"\r"):
        return False
    return not any(((a == _CR) != (b == _LF)).any() for _, a, b in _neighbours(message))


def _neighbours(data: bytes) -> Iterator[tuple[int, NDArray[np.uint8], NDArray[np.uint8]]]:
    """Every byte beside the next, in chunks that fit the processor's cache."""
    every = np.frombuffer(data, np.uint8)
    for start in range(0, len(data) - 1, _CHUNK_BYTES):
        chunk = every[start : start + _CHUNK_BYTES + 1]
        yield start, chunk[:-1], chunk[1:]
