"""Reads saved mail: a message, an mbox, Apple's .emlx, or a zip of those, compressed or not."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import IO, Any

from spamfilter.mail.marking import STAMP
from spamfilter.mail.message import Message, to_crlf
from spamfilter.mail.stamp import identity
from spamfilter.mailboxes.compression import Allowance, CannotUnpack, decompressed, unzipped
from spamfilter.mailboxes.folders import MailFile, mailboxes_in, skip_by_path
from spamfilter.mailboxes.mbox import (
    LINE_BYTES,
    lines_ending_in_cr,
    lines_of,
    may_be_separator,
    read_mbox,
)
from spamfilter.mailboxes.messages import SavedMessage, checked, only_if_mail
from spamfilter.mailboxes.resaved import as_sent

ENVELOPE_LINE_BYTES = 1005  # the longest that `split_envelope_line` knows
_ENVELOPE_LINE = re.compile(rb"From [^\s:][^\n]{0,998}\n(?=[!-9;-~]+:)")
_MBOX_WITH_CR = re.compile(rb"From [^\r\n]*\r[\w-]+:")
_LEADING_BLANK_LINES = 10  # that are dropped, as left by an editor
_SLACK_BYTES = 1 << 16  # for the headers that we and delivery add to a message at the limit
# An .emlx is a line with the message's length, the message, and a property list.
_EMLX_LENGTH = re.compile(rb"\d+ *\r?\n")
_EMLX_FLAGS = re.compile(rb"<key>flags</key>\s*<integer>(\d{1,20})<")
_EMLX_DELETED = 2


def read_file(file: MailFile, limit: int) -> Iterator[SavedMessage]:
    if file.skipped:
        yield SavedMessage(file.path, skipped=file.skipped)
        return
    try:
        with open(file.path, "rb") as stream:
            for message in read_stream(stream, file.path, limit, file.is_single):
                message = only_if_mail(message) if file.must_be_mail else message
                yield message._replace(mailboxes=file.mailboxes + message.mailboxes)
    except OSError:
        yield SavedMessage(file.path, skipped="unreadable")


def read_stream(
    stream: io.BufferedReader, name: str, limit: int, is_single: bool
) -> Iterator[SavedMessage]:
    """`limit` is the size of the largest message."""
    limit += _SLACK_BYTES
    try:
        if not is_single and name.lower().endswith(".zip") and stream.peek(2).startswith(b"PK"):
            yield from _read_zip(stream, name, limit)
        else:
            with decompressed(stream, limit) as source:
                yield from _read(source, name, limit, is_single)
    except CannotUnpack as error:
        yield SavedMessage(name, skipped=error.reason)


def split_envelope_line(content: bytes) -> tuple[bytes, bytes]:
    """The "From " line that mbox tools put in front of a message, and the message."""
    line = _ENVELOPE_LINE.match(content)
    return (line[0], content[line.end() :]) if line else (b"", content)


def _read(source: Any, name: str, limit: int, is_single: bool) -> Iterator[SavedMessage]:
    # No mail program writes a byte-order mark, so an editor has saved the text as UTF-8.
    is_resaved = source.peek(len(codecs.BOM_UTF8)).startswith(codecs.BOM_UTF8)
    for message in _split(source, name, limit, is_single):
        # Editors may also save without the mark. No mail server names its files .eml or .txt.
        if is_resaved or (name.lower().endswith((".eml", ".txt")) and not _is_as_stamped(message)):
            message = message._replace(content=as_sent(message.content, is_certain=is_resaved))
        yield message


def _is_as_stamped(saved: SavedMessage) -> bool:
    """Whether the content is ASCII or still has its stamped identity, and so was not re-encoded."""
    if saved.content.isascii():
        return True
    message = Message(to_crlf(saved.content))
    claimed = message.header.values.get(STAMP.lower(), "")
    return bool(claimed) and identity(message).hex() in claimed


def _split(source: Any, name: str, limit: int, is_single: bool) -> Iterator[SavedMessage]:
    if not is_single and _MBOX_WITH_CR.match(source.peek(ENVELOPE_LINE_BYTES)):
        lines = lines_ending_in_cr(source)
        yield from read_mbox(next(lines), lines, name, limit)
        return
    first = source.readline(LINE_BYTES).removeprefix(codecs.BOM_UTF8)
    for _ in range(_LEADING_BLANK_LINES):
        first = source.readline(LINE_BYTES) if first.isspace() else first
    if not is_single and may_be_separator(first):
        yield from read_mbox(first, lines_of(source), name, limit)
        return
    # Asking for the whole limit at once would allocate it for every small message.
    rest = source.read(LINE_BYTES)
    more = source.read(limit) if len(rest) == LINE_BYTES else b""
    if len(more) == limit:  # too big, unless its start gives a better reason
        yield checked(name, first + rest, 0)
        return
    rest += more
    del more
    if _EMLX_LENGTH.fullmatch(first) and (
        name.lower().endswith(".emlx") or rest.rstrip().endswith(b"</plist>")
    ):
        yield _from_emlx(name, rest, limit)
    else:
        yield checked(name, split_envelope_line(first + rest)[1], limit)


def _from_emlx(name: str, content: bytes, limit: int) -> SavedMessage:
    """The stated length is not used, since converting the line ends makes it wrong."""
    message, _, properties = content.rpartition(b"<?xml")
    if len(content) > limit or b"<plist" not in properties:
        return checked(name, content, limit)
    flags = _EMLX_FLAGS.search(properties)
    if flags and int(flags[1]) & _EMLX_DELETED:
        return SavedMessage(name, skipped="deleted")
    return checked(name, message, limit)


def _read_zip(stream: IO[bytes], name: str, limit: int) -> Iterator[SavedMessage]:
    import zipfile

    with CannotUnpack.on_error():
        archive = zipfile.ZipFile(stream)
    allowance = Allowance(limit, stream.seek(0, io.SEEK_END))
    for member in sorted(archive.infolist(), key=lambda member: member.filename):
        path, mailboxes = f"{name}/{member.filename}", mailboxes_in(member.filename)
        if path.endswith("/"):
            continue
        if skipped := "password" if member.flag_bits & 1 else skip_by_path(member.filename):
            yield SavedMessage(path, skipped=skipped)
            continue
        try:
            with unzipped(archive, member, allowance) as source:
                for message in _read(source, path, limit, path.lower().endswith(".eml")):
                    yield only_if_mail(message)._replace(mailboxes=mailboxes)
        except CannotUnpack as error:
            yield SavedMessage(path, skipped=error.reason)
