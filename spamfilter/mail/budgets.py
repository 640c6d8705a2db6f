"""How much of a message is read. Past a budget, what was read is scored.

Padding must not hide text. So what merely repeats is dropped first, parts share a budget fairly,
and of a text that is still too long both the start and the end are read.
"""

from collections.abc import Sequence
from typing import AnyStr

HEADER_BYTES = 128 * 1024  # of one header block
HEADER_FIELDS = 200  # kept from the message's own header
FIELD_CHARACTERS = 1000  # kept from one field's value
PARTS = 1000  # at any depth; what follows them is read as plain text
PART_HEADER_BYTES = 512 * 1024  # of all parts together; past it, as past PARTS
DELIMITER_LINES = 100_000  # lines that begin with "--"; past it, as past PARTS
ENCODED_DEPTH = 3  # of attached messages that are themselves in base64 or quoted-printable
TEXT_BYTES = 512 * 1024  # of decoded text and HTML, shared among the parts
TEXT_CHARACTERS = 20_000  # of visible text kept, which bounds the tokens
HIDDEN_CHARACTERS = 2000
MARKUP_CHARACTERS = 2000
LINKS = 100
LINK_CHARACTERS = 200
ATTACHMENTS = 50

_BLOCK_BYTES = 4096
_LONGEST_PERIOD = 1000


def without_padding(content: bytes) -> bytes:
    """Shrinks long stretches that are blank or only repeat themselves."""
    while len(content) > 4 * _BLOCK_BYTES:
        size = len(content)
        blocks = (content[at : at + _BLOCK_BYTES] for at in range(0, size, _BLOCK_BYTES))
        content = b"".join(map(_shrunk, blocks))
        if len(content) > size // 2:
            break
    return content


def _shrunk(block: bytes) -> bytes:
    if block.isspace():
        return b" "
    period = block.find(block[:_LONGEST_PERIOD], 1, 2 * _LONGEST_PERIOD)
    if period > 0 and block.startswith(block[period:]):
        return block[: period + len(block) % period]  # whole periods go, so no tag is cut
    return block


def both_ends(text: AnyStr, budget: int) -> list[AnyStr]:
    if len(text) <= budget:
        return [text]
    end = budget // 4
    return [text[: budget - end], text[len(text) - end :]]


def fair_share(sizes: Sequence[int], budget: int) -> int:
    """The largest cap under which pieces of these sizes fit the budget together."""
    for taken, size in enumerate(sorted(sizes)):
        share = budget // (len(sizes) - taken)
        if size > share:
            return share
        budget -= size
    return max(sizes, default=0)
