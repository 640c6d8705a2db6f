"""Reads a message's attachments, each by what it is rather than by its declared type.

The content decides, with one exception: a browser opens a file that is named as a page, whatever
its first bytes are. Pages, invitations and text are read here, within one budget. PDF and TNEF
files are documents, which the helper process reads. A zip file gives only its names.
"""

import re
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from math import ceil
from typing import NamedTuple

from msgspec import Struct
from xxhash import xxh3_128

from spamfilter.mail import budgets
from spamfilter.mail.attachments import helper
from spamfilter.mail.attachments.formats import (
    CALENDAR,
    HTML,
    PDF,
    SVG,
    TNEF,
    ZIP,
    ending,
    read_invitation,
    type_by_content,
    type_by_name,
    varied,
    zip_names,
)
from spamfilter.mail.decoding import Body
from spamfilter.mail.html import Page
from spamfilter.mail.mime import Part
from spamfilter.mail.text import (
    HtmlReader,
    SharingHtmlReader,
    contents,
    read_text,
    tidied,
    with_share,
)

_PASSWORD_INPUT = re.compile(r"""input\b.*?\btype\s*+=[\s"']*+password""", re.I | re.S)
_TAIL_BYTES = 100  # room for more line ends than delivery adds
_ENDING_CHARACTERS = 10  # a longer one is no kind of file


class File(Struct, frozen=True, omit_defaults=True):
    """What is known of an attachment. Stored in ledgers, under the same rule as `Extract`."""

    name: str = ""
    declared_type: str = ""
    sniffed_type: str = ""  # by its content; empty if no signature fits
    inner_names: list[str] = []  # of the files in a zip or TNEF file
    asks_for_password: bool = False  # a page with a password field
    is_unread: bool = False  # a document that is damaged, locked, or past a budget


class AttachedContent(NamedTuple):
    pages: list[Page]
    files: list[File]
    findings: list[str]  # for the model, such as "holds .exe"
    digest: str


NO_ATTACHMENTS = AttachedContent([], [], [], "")


class _Attachment:
    def __init__(self, part: Part) -> None:
        self.part = part
        self.body = part.body or Body()
        self.size = self.body.end - self.body.start  # as it was sent
        self.sniffed_type = type_by_content(self.body)
        claimed = type_by_name(part.filename) or part.media_type
        self.read_as = claimed if claimed in (HTML, SVG) else self.sniffed_type or claimed
        self.pages: list[Page] = []
        self.inner_names: list[str] = []
        self.reply = helper.Reply([], 0.0, is_complete=not self.is_document)

    @property
    def is_document(self) -> bool:
        return self.read_as in (PDF, TNEF)

    @property
    def is_text(self) -> bool:
        if self.part.is_inline_text:
            return self.read_as in (HTML, SVG)
        return self.read_as.startswith(("text/", "message/", SVG))

    @property
    def is_shown_page(self) -> bool:
        """Its text already counts as the message's own. It is read here for its password field."""
        return self.part.is_inline_text and self.part.media_type == HTML

    def read_text(self, content: bytes, read_html: HtmlReader) -> None:
        if self.read_as == CALENDAR:
            self.pages += read_invitation(content, self.part.charset, read_html)
        else:
            part = self.part._replace(media_type=HTML if self.read_as == SVG else self.read_as)
            self.pages.append(read_text(part, content, read_html))

    def read_reply(self, read_html: HtmlReader) -> None:
        for piece in self.reply.pieces:
            self.inner_names += piece.names
            page = Page(piece.text, "", [], [(url, "") for url in piece.links], [])
            self.pages.append(tidied(read_html(piece.html) if piece.html else page))

    def file(self) -> File:
        return File(
            self.part.filename[-budgets.NAME_CHARACTERS :],
            self.part.media_type,
            self.sniffed_type,
            self.inner_names,
            any(_PASSWORD_INPUT.match(tag) for page in self.pages for tag in page.markup),
            not self.reply.is_complete,
        )


class Attachments:
    def __init__(self, parts: Sequence[Part]) -> None:
        self._all = list(map(_Attachment, parts))
        self._documents = [file for file in self._all if file.is_document][: budgets.DOCUMENTS]
        self.has_documents = bool(self._documents)

    def read_documents(self, seconds: float | None = None, since: float | None = None) -> bool:
        """The only step that waits. Without it, `read` takes all documents for unread.

        Returns whether the helper's `seconds` of CPU time ran out. The wait counts from `since`.
        """
        seconds, room = seconds or budgets.DOCUMENT_CPU_SECONDS, budgets.DOCUMENT_BYTES
        deadline = (since or time.monotonic()) + budgets.DOCUMENT_WAIT_SECONDS

        def within_room(body: Body) -> Iterator[bytes]:
            nonlocal room
            for block in body.blocks():
                if (room := room - len(block)) < 0:
                    return
                yield block

        # The smallest first, so that a large one leaves them their room.
        for document in sorted(self._documents, key=lambda document: document.size):
            if seconds > 0 and room > 0:
                blocks = within_room(document.body)
                document.reply = helper.read_document(document.read_as, blocks, seconds, deadline)
                seconds = document.reply.seconds_left
                if room < 0:
                    document.reply = document.reply._replace(is_complete=False)
        return seconds <= 0 and not all(document.reply.is_complete for document in self._documents)

    def read(self, read_shared: SharingHtmlReader) -> AttachedContent:
        if not self._all:
            return NO_ATTACHMENTS
        texts = [attached for attached in self._all if attached.is_text]
        read = contents([attached.part for attached in texts], budgets.ATTACHED_BYTES)
        count = sum(map(len, read)) + len(self._documents)
        read_html = with_share(read_shared, budgets.ATTACHED_HTML_SHARE / max(count, 1))
        for attached, pieces in zip(texts, read, strict=True):
            for piece in pieces:
                attached.read_text(piece, read_html)
        for attached in self._documents:
            attached.read_reply(read_html)
        archives = [attached for attached in self._all if attached.read_as == ZIP]
        for attached in archives:
            entries = budgets.ARCHIVE_ENTRIES // len(archives)
            attached.inner_names = list(islice(zip_names(attached.body.blocks()), entries))
        holders = [attached for attached in self._all if attached.inner_names]
        for attached in holders:
            most = ceil(budgets.ARCHIVE_NAMES / len(holders))
            attached.inner_names = varied(attached.inner_names, most)
        files = _kept([attached.file() for attached in self._all])
        unshown = [attached for attached in self._all if not attached.is_shown_page]
        pages = [page for attached in unshown for page in attached.pages]
        findings = [finding for file in files for finding in _findings(file)]
        return AttachedContent(pages, files, findings, self._digest())

    def _digest(self) -> str:
        """Of the content as it was sent. To decode it first would take fifty times as long."""
        digest = xxh3_128()
        for data, start, end, _ in (attached.body for attached in self._all):
            # SMTP and mailboxes add line ends to the end of a message.
            last = data[max(start, end - _TAIL_BYTES) : end]
            digest.update(memoryview(data)[start : end - len(last) + len(last.rstrip())])
            digest.update(b"\0")
        return digest.hexdigest()


def _kept(files: list[File]) -> list[File]:
    """If they are too many, only the first of each kind, so that filler hides no kind."""
    if len(files) <= budgets.ATTACHMENTS:
        return files
    firsts: dict[tuple[str, ...], File] = {}
    for file in files:
        firsts.setdefault((ending(file.name), file.sniffed_type, *_findings(file)), file)
    return list(firsts.values())[: budgets.ATTACHMENTS]


def _findings(file: File) -> Iterator[str]:
    if file.sniffed_type not in ("", file.declared_type):
        yield f"{file.declared_type} is {file.sniffed_type}"
    if file.asks_for_password:
        yield "asks for a password"
    if file.is_unread:
        yield "unread document"
    for name in file.inner_names:
        yield f"holds .{ending(name)[:_ENDING_CHARACTERS]}"
