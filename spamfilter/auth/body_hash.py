"""The hash of a body in DKIM's canonical forms (RFC 6376, sections 3.4.3 and 3.4.4).

The body is read in blocks, so it is never copied, and other messages are served between blocks.
Both forms drop the empty lines at the end, and the relaxed form drops space at the end of a line.
Whether they are at an end shows only in a later block, so they are held back until then: a space
goes in front of the next block, and line ends are counted.
"""

import asyncio
import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spamfilter.auth import limits
from spamfilter.auth.resolver import Queries

_CRLF = b"\r\n"
_SPACE, _CR = b" \r"


class BodyHash(NamedTuple):
    digest: bytes
    length: int  # of the canonical form


async def hash_body(queries: Queries, data: bytes, start: int, is_relaxed: bool) -> BodyHash | None:
    """None if the message's deadline passes first."""
    hasher, length = hashlib.sha256(), 0
    is_long = len(data) - start > limits.BODY_BLOCK_BYTES
    for block in canonical_body(data, start, is_relaxed):
        hasher.update(block)
        length += len(block)
        if is_long:
            await asyncio.sleep(0)
            if queries.seconds_left <= 0:
                return None
    return BodyHash(hasher.digest(), length)


def canonical_body(data: bytes, start: int, is_relaxed: bool) -> Iterator[bytes]:
    """Every CR and LF in `data` must be part of a CRLF."""
    size = limits.BODY_BLOCK_BYTES
    held_space, held_lines, has_text = b"", 0, False
    while start < len(data):
        end = start + size + data.startswith(b"\n", start + size)
        block, start = data[start:end], end
        if is_relaxed:
            block = held_space + block
            held_space = b" " if block.endswith((b" ", b"\t")) else b""
            block = _relaxed(block)
        if text := block.rstrip(_CRLF):
            for done in range(0, held_lines, size):
                yield _CRLF * min(held_lines - done, size)
            held_lines, has_text = 0, True
        held_lines += (len(block) - len(text)) // 2
        yield text
    if has_text or not is_relaxed:
        yield _CRLF


def _relaxed(block: bytes) -> bytes:
    """Drops each space that a space, a line end or the block's end follows."""
    block = block.replace(b"\t", b" ")
    if b" " not in block:
        return block
    octets = np.frombuffer(block + b" ", np.uint8)
    this, following = octets[:-1], octets[1:]
    return bytes(this[(this != _SPACE) | ((following != _SPACE) & (following != _CR))].data)
