"""How much of a message is read. Past a budget, what was read is scored, and the gap is a finding.

Padding must not hide text. So what merely repeats is dropped first, parts share a budget fairly,
and of a text that is still too long both the start and the end are read.
"""

from collections.abc import Iterable, Sequence
from typing import AnyStr

HEADER_BYTES = 128 * 1024  # of one header block
MIME_FIELD_BYTES = 100 * 1024  # of a MIME field in a longer one; Postfix's header_size_limit
HEADER_FIELDS = 200  # kept from the message's own header
FIELD_CHARACTERS = 1000  # kept from one field's value
AUTHORS = 3  # From fields, and domains in them; with more, the sender cannot be checked
AUTHOR_ADDRESSES = 20  # in all From fields, likewise
FROM_BYTES = 8000  # of one From field, likewise
PARTS = 1000  # at any depth; what follows them is read as plain text
PART_HEADER_BYTES = 256 * 1024  # of all parts together; the rest is read as plain text
DELIMITER_LINES = 100_000  # lines that begin with "--"; the rest is read as plain text
SEARCHED_MESSAGE_BYTES = 1024 * 1024  # of a message past those budgets that the helper searches
ENCODED_DEPTH = 3  # of attached messages that are themselves in base64 or quoted-printable
ENCODED_BYTES = 1024 * 1024  # of all such messages together; past it, the helper opens them
TEXT_BYTES = 512 * 1024  # of decoded text and HTML, shared among the parts
TEXT_CHARACTERS = 20_000  # of visible text kept, which bounds the tokens
UNSHOWN_BYTES = 32 * 1024  # of the alternatives that a client does not show, shared likewise
UNSHOWN_HTML_SHARE = 0.125  # of the budget for shown HTML, which unshown HTML gets in addition
HIDDEN_CHARACTERS = 2000
MARKUP_CHARACTERS = 2000
LINKS = 100
LINKS_COMPARED = 2000  # to choose those with different hosts, when there are more than LINKS
LINK_CHARACTERS = 200  # kept of one link, or as many as reach the end of its host
REDIRECT_CHARACTERS = 2000  # of one link, searched for the links inside it
REDIRECT_DEPTH = 3  # layers of percent-encoding around such a link
REDIRECTS = 4  # links inside one link

ATTACHMENTS = 50
NAME_CHARACTERS = 200  # of the end of a file's name
ENDING_CHARACTERS = 30  # a longer one is no ending
ATTACHED_BYTES = 128 * 1024  # of attached text, pages and invitations, shared among them
ATTACHED_HTML_SHARE = 0.25  # as UNSHOWN_HTML_SHARE, for attached HTML; ATTACHED_BYTES / TEXT_BYTES
ATTACHED_CHARACTERS = 1000  # of their text kept, in a message that has text of its own
ATTACHED_LINKS = 20
UUENCODED_BYTES = 2 * 1024 * 1024  # of all texts together, searched for files in uuencode
ARCHIVE_ENTRIES = 20_000  # listed in all zip files together, and by the helper in one document
ARCHIVE_NAMES = 100  # kept of the files inside all attachments
ARCHIVE_ENDINGS = 15  # kept of one attachment, however small its share of those names
ARCHIVE_DEPTH = 10  # of files inside files
UNPACKED_BYTES = 32 * 1024 * 1024  # from one document, at all depths together
PEEKED_BYTES = 128 * 1024  # unpacked of an inner file to tell whether the rest is needed
DOCUMENTS = 50  # attachments that the helper process opens
DOCUMENT_BYTES = 40 * 1024 * 1024  # of them all; a message of 50 MiB holds less
PICTURES = 9  # searched for QR codes, the smallest first; a document counts as PDF_PAGES
PICTURE_BYTES = 6 * 1024 * 1024  # of them all
# The size budgets above decide what is read, so that a busy machine finds the same as an idle one.
# The CPU limit only stops hostile files: it is several times what ordinary files take.
DOCUMENT_CPU_SECONDS = 2.0  # for them all
DOCUMENT_SHORT_TURN_SECONDS = 0.05  # of CPU time, for a first try while other messages wait
DOCUMENT_WAIT_SECONDS = 20.0  # from when the message joins the helper's queue; then it is deferred
DOCUMENT_QUEUE_SECONDS = 15.0  # of that wait, in which a turn may begin
HELPER_MEMORY_BYTES = 256 * 1024 * 1024  # of address space
PDF_PAGES = 3
PIECE_CHARACTERS = 50_000  # of one page of a PDF, or of a text in a message or TNEF file
LITTLE_CHARACTERS = 1000  # QR codes are looked for in a message, or a PDF page, with less text
QR_SIDE_PIXELS = 21  # of the smallest code
BANNER_PIXELS = 100  # a wide picture that is lower than this is taken for a logo
PICTURE_PIXELS = 16_000_000  # of one picture, as it is decoded
SEARCHED_SIDE_PIXELS = 1400  # a larger picture or page is scaled down to about this

_BLOCK_BYTES = 4096
_LONGEST_PERIOD = 1000


def shared(contents: Iterable[Iterable[bytes]], budget: int) -> list[list[bytes]]:
    """Reads several contents within one budget. Gives each content whole, or its two ends.

    Memory use stays within a few times the budget, however many and long the contents are.
    """
    kept: list[list[bytes]] = []
    held = 0
    for blocks in contents:
        kept.append([_without_padding(gathered(blocks, 2 * budget))])
        held += len(kept[-1][0])
        if held > 2 * budget:
            kept, held = _cut_to_shares(kept, budget), budget
    return _cut_to_shares(kept, budget) if held >= budget else kept


def _cut_to_shares(contents: list[list[bytes]], budget: int) -> list[list[bytes]]:
    sizes = [sum(map(len, pieces)) for pieces in contents]
    share = fair_share(sizes, budget)
    return [
        both_ends(b"".join(pieces), share) if size > share else pieces
        for pieces, size in zip(contents, sizes, strict=True)
    ]


def gathered(blocks: Iterable[bytes], budget: int) -> bytes:
    """The blocks joined. If they pass the budget, padding is dropped, and then the middle."""
    pieces, size = [], 0
    for block in blocks:
        pieces.append(block)
        size += len(block)
        if size > 2 * budget:
            pieces = both_ends(_without_padding(b"".join(pieces)), budget)
            size = sum(map(len, pieces))
    if size > budget:
        pieces = both_ends(_without_padding(b"".join(pieces)), budget)
    return b"".join(pieces)


def _without_padding(content: bytes) -> bytes:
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
