"""One walk over a file and all that it holds, in the helper process.

An opener yields what one format holds: inner files, marks, text and pictures. The walk reports
those, and opens each inner file in turn. It reports as it goes, and the names in an archive before
their content, so what was found still counts if the CPU time runs out. Whatever cannot be opened,
or lies beyond a budget, is marked as unread.

Text and pictures count only where a mail client would show them, and so not inside an archive.
"""

from collections.abc import Callable
from contextlib import suppress

from spamfilter.mail import budgets
from spamfilter.mail.attachments import formats, openers
from spamfilter.mail.attachments.marks import Mark
from spamfilter.mail.attachments.openers import Inner, Names, Picture, Words

Piece = dict[str, object]  # the fields of `helper.Piece`

_NAMES_PER_PIECE = 500
_BLOCK_BYTES = 1 << 16
_APPLE_DOUBLE = b"\0\x05\x16\x07"  # what macOS keeps about a file, under nearly that file's name
_ARCHIVE_SIGNATURES = (b"PK\x03\x04", b"Rar!\x1a\x07", b"7z\xbc\xaf")


class Walk:
    def __init__(self, send: Callable[[Piece], None], reads_qr_codes: bool) -> None:
        self._send = send
        self._reads_qr_codes = reads_qr_codes
        self._entries = budgets.ARCHIVE_ENTRIES
        self._bytes = budgets.UNPACKED_BYTES
        self._marks: set[Mark] = set()

    def open(
        self, name: str, ways: list[str], content: bytes, around: tuple[str, ...] = ()
    ) -> None:
        """`around` has the formats of the files that this one lies in."""
        for way in ways:
            try:
                self._open_as(way, name, content, around)
            except Exception:  # the parsers raise errors of every kind on a damaged file
                if not _is_misnamed(way, content):
                    self._mark(Mark.UNREAD)

    def _open_as(self, way: str, name: str, content: bytes, around: tuple[str, ...]) -> None:
        is_shown = set(around) <= {formats.MESSAGE, formats.SMIME, formats.TNEF}
        is_archived = not formats.ARCHIVES.isdisjoint(around)
        for item in openers.opened(way, name, content, is_shown):
            match item:
                case Mark():
                    self._mark(item)
                    if item is Mark.PASSWORD_FIELD and not is_archived:
                        self._send({"kinds": [formats.PASSWORD_PAGE_ENTRY]})
                case Names():
                    self._list(item.names, is_archived or way in formats.ARCHIVES)
                case Inner():
                    self._enter(item, (*around, way))
                case Words() if is_shown:
                    self._say(item)
                case Picture() if is_shown:
                    self._mark(Mark.PICTURES)
                    if self._reads_qr_codes:
                        self._send({"qr_codes": openers.qr_codes(item)})

    def _say(self, words: Words) -> None:
        if words.links:
            self._send({"links": words.links})
        for field, text in (("text", words.text), ("html", words.html)):
            ends = budgets.both_ends(text, budgets.PIECE_CHARACTERS)
            if len(ends) > 1:
                self._mark(Mark.ABRIDGED)
            for end in filter(None, ends):
                self._send({field: end})

    def _list(self, names: list[str], is_archived: bool) -> None:
        if len(names) > self._entries:
            self._mark(Mark.UNREAD)
        names = [formats.short_name(name) for name in names if name][: self._entries]
        self._entries -= len(names)
        if is_archived and formats.has_macro_part(names):
            self._mark(Mark.MACROS)
        for start in range(0, len(names), _NAMES_PER_PIECE):
            some = names[start : start + _NAMES_PER_PIECE]
            endings = set() if is_archived else set(map(formats.ending, some)) - {""}
            self._send({"names": some, "kinds": sorted(endings - {formats.DOS_ENDING})})

    def _enter(self, inner: Inner, around: tuple[str, ...]) -> None:
        content = bytearray()
        with suppress(Exception), inner.open() as stream:
            is_whole = self._unpack(stream.read, content, budgets.PEEKED_BYTES)
            head = bytes(content[: formats.HEAD_BYTES])
            tail = bytes(content[-formats.TAIL_BYTES :]) if is_whole else b""
            sniffed = formats.type_by_content(
                inner.name, head, len(content), lambda size: bytes(content[:size])
            )
            if entry := formats.ENTRY_OF_TYPE.get(sniffed):
                self._send({"kinds": [entry]})
            ways = formats.ways_to_open(inner.name, inner.declared_type, sniffed, head, tail)
            if formats.PICTURE in ways and not formats.ARCHIVES.isdisjoint(around):
                ways.remove(formats.PICTURE)
            if not ways or len(around) < budgets.ARCHIVE_DEPTH:
                if ways and not is_whole:
                    self._unpack(stream.read, content, budgets.UNPACKED_BYTES)
                self.open(inner.name, ways, bytes(content), around)
                return
        self._mark(Mark.UNREAD)

    def _unpack(self, read: Callable[[int], bytes], content: bytearray, size: int) -> bool:
        """Adds to the content until it has this size. Returns whether there is no more to get."""
        with suppress(Exception):  # what came before the damage is still looked at
            while self._bytes > 0:
                if len(content) >= size:
                    return False
                if not (block := read(_BLOCK_BYTES)):
                    return True
                content += block
                self._bytes -= len(block)
        self._mark(Mark.UNREAD)
        return True

    def _mark(self, mark: Mark) -> None:
        if mark not in self._marks:
            self._marks.add(mark)
            self._send({"marks": [mark]})


def _is_misnamed(way: str, content: bytes) -> bool:
    """Whether a file that did not open is plainly of another format, which hides nothing."""
    if any(signature in content for signature in _ARCHIVE_SIGNATURES):
        return False
    is_other = content.startswith((b"%PDF-", b"\x89PNG", b"\xff\xd8\xff"))
    return content.startswith(_APPLE_DOUBLE) or (is_other and way in (formats.ZIP, formats.GZIP))
