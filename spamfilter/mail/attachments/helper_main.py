"""The helper process, which parses PDF and TNEF files within limits. `helper` has the protocol.

It imports little, since a scan waits for its start, and it is forked for each document.
"""

import ctypes
import json
import os
import resource
import signal
import sys
from collections.abc import Iterator
from importlib import import_module
from itertools import islice
from typing import Any, NoReturn

import pypdfium2
import pypdfium2.raw as pdfium

from spamfilter.mail import budgets

Piece = dict[str, object]  # the fields of `helper.Piece`

_LIMITS = {
    resource.RLIMIT_AS: budgets.HELPER_MEMORY_BYTES,
    resource.RLIMIT_CORE: 0,
    resource.RLIMIT_FSIZE: 0,
}
_SMALLEST_PDF = (
    b"%PDF-1.4\n1 0 obj<</Pages<</Count 1/Kids[2 0 R]>>>>endobj\n"
    b"2 0 obj<</Type/Page/Contents 3 0 R>>endobj\n"
    b"3 0 obj<</Length 20>>stream\nBT /F 9 Tf (a) Tj ET\nendstream endobj\ntrailer<</Root 1 0 R>>"
)
_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl


def main() -> None:
    for kind, limit in _LIMITS.items():
        resource.setrlimit(kind, (limit, limit))
    for number in (signal.SIGPROF, signal.SIGCHLD):  # whoever started us may have ignored them
        signal.signal(number, signal.SIG_DFL)
    list(_read_pdf(_SMALLEST_PDF))  # PDFium finds its fonts now, and not in every fork
    while request := sys.stdin.buffer.readline():
        media_type, seconds = request.decode().split()
        content, read = b"".join(iter(_read_block, b"")), _read_pdf
        if media_type != "application/pdf":
            read = _read_tnef
            for name in ("striprtf.striprtf", "tnefparse"):  # once, and not in every fork
                import_module(name)
        if not (child := os.fork()):
            _parse_and_exit(read(content), float(seconds))
        _, status, usage = os.wait4(child, 0)
        seconds_left = float(seconds) - usage.ru_utime - usage.ru_stime
        if os.waitstatus_to_exitcode(status) == -signal.SIGPROF:
            seconds_left = 0.0
        _send({"seconds_left": seconds_left, "has_failed": status != 0})


def _parse_and_exit(pieces: Iterator[Piece], seconds: float) -> NoReturn:
    try:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))
        # The timer counts CPU time, and its signal ends the process even inside native code.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        for piece in pieces:
            _send(piece)
        os._exit(0)
    finally:  # the parsers raise errors of every kind on a damaged file
        os._exit(1)


def _read_block() -> bytes:
    return sys.stdin.buffer.read(int(sys.stdin.buffer.readline()))


def _send(piece: Piece) -> None:
    sys.stdout.buffer.write(json.dumps(piece, ensure_ascii=False).encode(errors="replace") + b"\n")
    sys.stdout.buffer.flush()


def _read_pdf(content: bytes) -> Iterator[Piece]:
    with pypdfium2.PdfDocument(content) as document:
        for page in islice(document, budgets.PDF_PAGES):
            yield {"links": list(islice(_pdf_links(document, page), budgets.LINKS))}
            text = page.get_textpage()
            count = min(text.count_chars(), budgets.PIECE_CHARACTERS)
            # PDFium puts this non-character where a hyphen broke a word.
            yield {"text": text.get_text_range(count=count).replace("\ufffe", "")}


def _pdf_links(document: Any, page: Any) -> Iterator[str]:
    position, link = ctypes.c_int(0), pdfium.FPDF_LINK()
    while pdfium.FPDFLink_Enumerate(page, position, link):
        action = pdfium.FPDFLink_GetAction(link)
        if size := pdfium.FPDFAction_GetURIPath(document, action, None, 0):
            url = ctypes.create_string_buffer(size)
            pdfium.FPDFAction_GetURIPath(document, action, url, size)
            yield url.value[: budgets.REDIRECT_CHARACTERS].decode(errors="replace")


def _read_tnef(content: bytes) -> Iterator[Piece]:
    from striprtf.striprtf import rtf_to_text
    from tnefparse import TNEF

    tnef = TNEF(content, do_checksum=False)
    yield {"names": list(map(_tnef_name, tnef.attachments[: budgets.ARCHIVE_ENTRIES]))}

    def decoded(body: str | bytes) -> str:
        text = body if isinstance(body, str) else body.decode(tnef.codepage or "cp1252", "replace")
        return text[: budgets.PIECE_CHARACTERS]

    if tnef.htmlbody:
        yield {"html": decoded(tnef.htmlbody)}
    elif rtf := tnef.rtfbody:
        yield {"text": decoded(rtf_to_text(rtf.decode("latin-1"), errors="replace"))}
    elif tnef.body:
        yield {"text": decoded(tnef.body)}


def _tnef_name(attachment: Any) -> str:
    try:
        name = str(attachment.long_filename())
    except UnicodeDecodeError as error:  # tnefparse takes every short name for UTF-8
        name = error.object.decode(errors="replace").strip("\0")
    return name[-budgets.NAME_CHARACTERS :]


if __name__ == "__main__":
    main()
