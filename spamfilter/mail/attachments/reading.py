"""Reads a message's attachments, each by what it is rather than by its declared type.

Pages, invitations and text are read here, within one budget, and so are the names in a zip file.
A file that can hold more than that is a document, which the helper process opens. Pictures go to
the helper last, and only if the message has little text. A document that the helper did not
finish, for whatever reason, is unread.
"""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from math import ceil
from typing import NamedTuple

from msgspec import Struct
from xxhash import xxh3_128

from spamfilter.config.settings import Policy
from spamfilter.mail import budgets
from spamfilter.mail.attachments import formats, helper
from spamfilter.mail.attachments.formats import CALENDAR, HTML, PICTURE, SVG, ZIP, ending
from spamfilter.mail.attachments.invitations import read_invitation
from spamfilter.mail.attachments.marks import Mark, page_marks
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

_TAIL_BYTES = 100  # room for more line ends than delivery adds
_ENDING_CHARACTERS = 10  # a longer one is no kind of file
_WEB_LINK = re.compile(r"(?:https?://|www\.)\S+", re.I)
# Past a limit, these kinds are kept first. If a kind that a site has added is dropped, the message
# still gets a doubt.
_RISKY = frozenset(Policy().dangerous_attachments)
_NOT_ASKED = helper.Reply([], 0.0, is_complete=False)


class File(Struct, frozen=True, omit_defaults=True):
    """What is known of an attachment. Stored in ledgers, under the same rule as `Extract`."""

    name: str = ""
    declared_type: str = ""
    sniffed_type: str = ""  # by its content; empty if no signature fits
    inner_names: list[str] = []  # of the files inside it, at any depth
    asks_for_password: bool = False  # it is or holds a page with a password field
    is_unread: bool = False  # some of it is damaged, encrypted, or past a budget
    # Entries for `policy.dangerous_attachments`: what inner files are by their content, and the
    # endings and password pages that do not lie in an archive.
    inner_kinds: list[str] = []
    is_encrypted: bool = False
    has_macros: bool = False
    has_script: bool = False  # it is or holds a page with a script


class AttachedContent(NamedTuple):
    pages: list[Page]
    files: list[File]
    findings: list[str]  # for the model, such as "holds .exe"
    digest: str
    is_cut: bool = False  # there are more kinds of file than are kept
    is_abridged: bool = False  # a picture, or the middle of a long text in a document, was not read


NO_ATTACHMENTS = AttachedContent([], [], [], "")


class _Attachment:
    def __init__(self, part: Part) -> None:
        self.part, self.name = part, formats.short_name(part.filename)
        self.body = body = part.body or Body()
        self.size = body.end - body.start  # as it was sent
        head, tail = body.head(formats.HEAD_BYTES), body.tail(formats.TAIL_BYTES)
        self.sniffed_type = sniffed = formats.type_by_content(self.name, head, self.size, body.head)
        claimed = formats.claimed_type(self.name, part.media_type)
        # A browser opens a file that is named as a page, whatever its first bytes are.
        self.read_as = claimed if claimed in (HTML, SVG) else sniffed or claimed
        ways = formats.ways_to_open(self.name, part.media_type, sniffed, head, tail)
        self.is_picture = PICTURE in ways and formats.may_hold_qr_code(head)
        self.ways = [way for way in ways if way != PICTURE]  # those left for the helper
        self.pages: list[Page] = []
        self.own = helper.Piece()  # what was found without the helper
        if not sniffed.startswith("image/"):  # an image's other name may just be its Content-ID
            others = {ending(name) for name in part.other_names} - {ending(self.name)}
            self.own.kinds += sorted(others - {"", formats.DOS_ENDING})
        self.reply = self.qr_reply = _NOT_ASKED

    @property
    def is_text(self) -> bool:
        if self.part.is_inline_text:
            return self.read_as in (HTML, SVG)
        return self.read_as.startswith(("text/", "message/", SVG)) and not self._is_message

    @property
    def _is_message(self) -> bool:
        return formats.MESSAGE in self.ways

    @property
    def is_shown_page(self) -> bool:
        """Its text already counts as the message's own."""
        return self.part.is_inline_text and self.part.media_type == HTML

    @property
    def marks(self) -> set[Mark]:
        marks = {mark for piece in (self.own, *self.reply.pieces) for mark in piece.marks}
        return marks | {Mark.UNREAD} if self.ways and not self.reply.is_complete else marks

    @property
    def has_pictures(self) -> bool:
        return self.is_picture or Mark.PICTURES in self.marks

    @property
    def has_unread_pictures(self) -> bool:
        is_unread = any(Mark.UNREAD in piece.marks for piece in self.qr_reply.pieces)
        return self.has_pictures and (is_unread or not self.qr_reply.is_complete)

    def search_page(self) -> None:
        self.ways.remove(HTML)
        self.own.marks += page_marks(b"".join(self.body.blocks()))
        if Mark.PASSWORD_FIELD in self.own.marks:
            self.own.kinds.append(formats.PASSWORD_PAGE_ENTRY)

    def list_zip(self, limit: int) -> None:
        """Lists a zip file without the helper.

        A plain Office file then needs no helper, and a program's name is found even if the helper
        is busy.
        """
        self.own.names = names = list(islice(formats.zip_names(self.body.blocks()), limit))
        if formats.has_macro_part(names):
            self.own.marks.append(Mark.MACROS)
        if len(names) < limit and formats.is_plain_office_file(self.name, names):
            self.ways.remove(ZIP)

    def read_text(self, content: bytes, read_html: HtmlReader) -> None:
        if self.read_as == CALENDAR:
            self.pages += read_invitation(content, self.part.charset, read_html)
        else:
            part = self.part._replace(media_type=HTML if self.read_as == SVG else self.read_as)
            self.pages.append(read_text(part, content, read_html))

    def read_reply(self, read_html: HtmlReader, room: int) -> None:
        """Of the text and the HTML in it, about `room` characters are read."""
        codes = [code for piece in self.qr_reply.pieces for code in piece.qr_codes]
        if urls := _WEB_LINK.findall(" ".join(codes)):
            self.pages.append(Page("", "", [], [(url, "") for url in urls], []))
        for piece in self.reply.pieces:
            if room > 0 and (piece.text or piece.html or piece.links):
                page = Page(piece.text[:room], "", [], [(url, "") for url in piece.links], [])
                self.pages.append(tidied(read_html(piece.html[:room]) if piece.html else page))
                room -= len(piece.text) + len(piece.html)

    def file(self, most_names: int) -> File:
        pieces, marks = (self.own, *self.reply.pieces), self.marks
        names, has_lost_name = _varied((n for piece in pieces for n in piece.names), most_names)
        kinds = {kind for piece in pieces for kind in piece.kinds}
        kept_kinds = sorted(kinds, key=lambda kind: (kind not in _RISKY, kind))
        return File(
            self.name,
            self.part.media_type,
            self.sniffed_type,
            names,
            asks_for_password=Mark.PASSWORD_FIELD in marks,
            is_unread=has_lost_name or not marks.isdisjoint((Mark.UNREAD, Mark.ENCRYPTED)),
            inner_kinds=kept_kinds[: len(kinds & _RISKY) + most_names],
            is_encrypted=Mark.ENCRYPTED in marks,
            has_macros=Mark.MACROS in marks,
            has_script=Mark.SCRIPT in marks,
        )


class Attachments:
    def __init__(self, parts: Sequence[Part], others: Sequence[Part], reads_qr_codes: bool) -> None:
        """`others` are opened too, though the message does not have them as attachments."""
        self._attached = list(map(_Attachment, parts))
        self._all = self._attached + list(map(_Attachment, others))
        self._reads_qr_codes = reads_qr_codes
        # The smallest first, so that a large one leaves them their room.
        self._by_size = sorted(self._all, key=lambda file: file.size)
        room = budgets.ATTACHED_BYTES
        for file in self._by_size:
            if HTML in file.ways and (room := room - file.size) >= 0:
                file.search_page()
        archives = [file for file in self._all if ZIP in file.ways]
        for file in archives:
            file.list_zip(budgets.ARCHIVE_ENTRIES // len(archives))
        self._documents = [file for file in self._by_size if file.ways][: budgets.DOCUMENTS]
        self.has_documents = bool(self._documents or self._pictures())

    def _pictures(self) -> list[_Attachment]:
        return [file for file in self._by_size if self._reads_qr_codes and file.has_pictures]

    @property
    def is_late(self) -> bool:
        return any(file.reply.is_late or file.qr_reply.is_late for file in self._all)

    def read_documents(self, seconds: float | None = None, since: float | None = None) -> bool:
        """Has the helper read the documents. This is the only step that waits.

        If it is skipped, `read` marks all documents as unread. Returns whether the `seconds` of CPU
        time ran out. The deadline counts from `since`.
        """
        turn = _Turn(seconds or budgets.DOCUMENT_CPU_SECONDS, since or time.monotonic())
        for file in self._documents:
            if not file.reply.is_complete:  # a short turn may already have finished it
                file.reply = turn.ask(helper.Request(file.name, file.ways), file.body)
        # Last, so that a large photograph leaves no document unread.
        count, room = budgets.PICTURES, budgets.PICTURE_BYTES
        for file in self._pictures():
            count -= 1 if file.is_picture else budgets.PDF_PAGES
            if count < 0 or (room := room - file.size) < 0:
                break
            request = helper.Request(file.name, [PICTURE] if file.is_picture else file.ways, True)
            file.qr_reply = turn.ask(request, file.body)
        return turn.seconds <= 0 and not turn.is_complete

    def read(self, read_shared: SharingHtmlReader) -> AttachedContent:
        texts = [file for file in self._all if file.is_text and not file.is_shown_page]
        read = contents([file.part for file in texts], budgets.ATTACHED_BYTES)
        replies = [piece for file in self._documents for piece in file.reply.pieces]
        count = sum(map(len, read)) + sum(bool(piece.html) for piece in replies)
        read_html = with_share(read_shared, budgets.ATTACHED_HTML_SHARE / max(count, 1))
        for file, pieces in zip(texts, read, strict=True):
            for piece in pieces:
                file.read_text(piece, read_html)
        for file in self._all:
            file.read_reply(read_html, budgets.TEXT_BYTES // max(len(self._documents), 1))
        holders = sum(any(p.names for p in (f.own, *f.reply.pieces)) for f in self._all)
        most_names = ceil(budgets.ARCHIVE_NAMES / max(holders, 1))
        described = self._attached + [f for f in self._all[len(self._attached) :] if f.ways]
        files, is_cut = _kept([file.file(most_names) for file in described])
        return AttachedContent(
            [page for file in self._all for page in file.pages],
            files,
            [finding for file in files for finding in _findings(file)],
            self._digest() if self._attached else "",
            is_cut,
            any(file.has_unread_pictures for file in self._pictures())
            or any(Mark.ABRIDGED in piece.marks for piece in replies),
        )

    def _digest(self) -> str:
        """Of the content as it was sent. To decode it first would take fifty times as long."""
        digest = xxh3_128()
        for data, start, end, _ in (attached.body for attached in self._attached):
            # SMTP and mailboxes add line ends to the end of a message.
            last = data[max(start, end - _TAIL_BYTES) : end]
            digest.update(memoryview(data)[start : end - len(last) + len(last.rstrip())])
            digest.update(b"\0")
        return digest.hexdigest()


class _Turn:
    """What one message may still ask of the helper."""

    def __init__(self, seconds: float, since: float) -> None:
        self.seconds = seconds
        self.is_complete = True
        self._room = budgets.DOCUMENT_BYTES
        self._deadline = since + budgets.DOCUMENT_WAIT_SECONDS

    def ask(self, request: helper.Request, body: Body) -> helper.Reply:
        reply = _NOT_ASKED
        if self.seconds > 0 and self._room > 0:
            reply = helper.read_document(request, self._within(body), self.seconds, self._deadline)
            self.seconds = reply.seconds_left
        self.is_complete &= reply.is_complete
        return reply if self._room >= 0 else reply._replace(is_complete=False)

    def _within(self, body: Body) -> Iterator[bytes]:
        for block in body.blocks():
            self._room -= len(block)
            if self._room < 0:
                return
            yield block


def _varied(names: Iterable[str], limit: int) -> tuple[list[str], bool]:
    """The names to keep, one of each extension first, and whether an extension was lost."""
    files = [name for name in dict.fromkeys(names) if not name.endswith("/")]
    firsts: dict[str, str] = {}
    for name in files:
        firsts.setdefault(ending(name), name)
    risky = [name for kind, name in firsts.items() if kind in _RISKY]
    ranked = list(dict.fromkeys([*risky, *firsts.values(), *files]))
    # Past the limit, some more endings are kept without their names.
    endings = min(len(firsts), max(limit, len(risky) + budgets.ARCHIVE_ENDINGS))
    bare = [f"*.{ending(name)}" for name in ranked[limit:endings]]
    return ranked[:limit] + bare, len(firsts) > endings


def _kept(files: list[File]) -> tuple[list[File], bool]:
    """If they are too many, only the first of each kind. Also says whether a kind was lost."""
    if len(files) <= budgets.ATTACHMENTS:
        return files, False
    firsts: dict[frozenset[object], File] = {}
    for file in files:
        marks = (file.is_encrypted, file.has_macros, file.has_script)
        entry = formats.ENTRY_OF_TYPE.get(file.sniffed_type)
        endings = map(ending, (file.name, *file.inner_names))
        kind = (marks, entry, file.sniffed_type, *endings, *file.inner_kinds, *_findings(file))
        firsts.setdefault(frozenset(kind), file)
    kinds = sorted(firsts, key=_RISKY.isdisjoint)
    return [firsts[kind] for kind in kinds[: budgets.ATTACHMENTS]], len(kinds) > budgets.ATTACHMENTS


def _findings(file: File) -> Iterator[str]:
    if file.sniffed_type not in ("", file.declared_type):
        yield f"{file.declared_type} is {file.sniffed_type}"
    if file.asks_for_password:
        yield "asks for a password"
    if file.is_unread:
        yield "unread document"
    if file.sniffed_type in (ZIP, formats.TNEF):
        for name in file.inner_names:
            yield f"holds .{ending(name)[:_ENDING_CHARACTERS]}"
