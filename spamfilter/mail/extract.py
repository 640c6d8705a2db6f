"""The bounded, decoded view of a message: all that is scored, and all that the ledger stores."""

import re
from collections.abc import Iterable
from functools import cached_property, lru_cache

from msgspec import Struct

from spamfilter.mail import budgets, links, mime
from spamfilter.mail.attachments.formats import HTML, short_name
from spamfilter.mail.attachments.reading import NO_ATTACHMENTS, Attachments, File
from spamfilter.mail.crash_guard import GuardedHtml
from spamfilter.mail.decoding import Body, decode_field, raw_bytes
from spamfilter.mail.html import Page
from spamfilter.mail.message import (
    MAIL_FIELDS,
    Fields,
    Header,
    Message,
    first_values,
    parse_raw_fields,
)
from spamfilter.mail.mime import Part
from spamfilter.mail.sender import decode_mailbox
from spamfilter.mail.text import InlineText, read_inline, squeezed, within

_MIME_FIELDS = ("content-type", "content-transfer-encoding")


class Extract(Struct, frozen=True):
    """Stored in ledgers: a field may be added, with a default, but never renamed."""

    headers: list[tuple[str, str]] = []
    text: str = ""  # what is shown, and then a little of what is attached
    hidden: str = ""
    markup: str = ""
    links: list[tuple[str, str]] = []  # the target, and the text that stands for it
    images: list[str] = []
    parts: list[str] = []  # media type, charset and transfer encoding; what files turned out to be
    attachments: list[str] = []  # file names
    redirects: list[str] = []  # the links inside the links
    files: list[File] = []  # what is known of each attachment
    attachments_digest: str = ""  # of the content of them all
    is_unstyled: bool = False  # HTML that is shown was too complex to tell which text is hidden
    is_cut: bool = False  # a budget ran out where a file or some of the HTML could be hidden
    is_abridged: bool = False  # some of a long text, of many links or of the pictures was not read

    @property
    def link_hosts(self) -> list[str]:
        return links.web_hosts([*(url for url, _ in self.links), *self.redirects])


def extract(message: Message) -> Extract:
    """Waits for the helper process, if the message has a file for it to open."""
    reader = MessageReader(message)
    if reader.attachments and reader.attachments.has_documents:
        reader.attachments.read_documents()
    return reader.extract()


class MessageReader:
    """`extract` in steps, for a caller that must do the waiting in another thread."""

    def __init__(self, message: Message) -> None:
        self._message = message
        strict, lax = message.strict_header, message.header
        self._fields, stray = raw_header(message, strict)
        self._parts = list(mime.parts(message.data, self._fields, strict.body_start))
        if not message.is_well_formed:
            self._fields = raw_header(message, lax)[0]
            # Where readers would disagree about the body's type, we read what each of them sees.
            if any(lax.values.get(name) != strict.values.get(name) for name in _MIME_FIELDS):
                self._parts += mime.parts(message.data, self._fields, lax.body_start)
        self._parts += list(mime.embedded_files(self._parts))
        self.charset = next((part.charset for part in self._parts if part.charset), "")
        leaves = [Part(body=Body.of(raw_bytes(stray)))] if stray else []
        leaves += [part for part in self._parts if part.body]
        self._inline = [part for part in leaves if part.is_inline_text]
        self._is_cut = lax.end > budgets.HEADER_BYTES and bool(lax.fields)
        self._is_cut |= any(map(_hides_content, self._parts))
        attached = list(filter(_is_file, leaves))
        self.attachments: Attachments | None = None
        has_little = sum(len(page.text) for page in self._shown.pages) < budgets.LITTLE_CHARACTERS
        drawn = _data_pictures(self._shown.pages) if has_little else []
        # The helper's budgets differ from ours, so it may find files in what we had to skip.
        is_searched = self._is_cut and len(message.data) <= budgets.SEARCHED_MESSAGE_BYTES
        whole = [Part(mime.MESSAGES[0], body=Body.of(message.data))] if is_searched else []
        if attached or drawn or whole:
            self.attachments = Attachments(attached, whole + drawn, reads_qr_codes=has_little)

    @cached_property
    def _shown(self) -> InlineText:
        return read_inline(self._inline, self._read_html)

    @cached_property
    def _html(self) -> GuardedHtml:
        return GuardedHtml(self._message)

    def _read_html(self, source: str, share: float) -> Page:
        return self._html.read(source, share)

    def extract(self) -> Extract:
        pages, decoys, cut_types = self._shown
        attached = self.attachments.read(self._read_html) if self.attachments else NO_ATTACHMENTS
        text = within([page.text for page in pages], budgets.TEXT_CHARACTERS)
        shown_links = [link for page in pages for link in page.links]
        targets = links.chosen(shown_links, budgets.LINKS)
        is_long = sum(len(page.text) for page in pages) > budgets.TEXT_CHARACTERS
        is_abridged = is_long or bool(cut_types) or _has_lost_host(shown_links, targets)
        if attached.pages:
            # A reader need not open an attachment, so good words in one are cheap padding.
            room = budgets.ATTACHED_CHARACTERS if text else budgets.TEXT_CHARACTERS
            text = f"{text}\n{within([page.text for page in attached.pages], room)}".strip()
            more = [link for page in attached.pages for link in page.links]
            targets += links.chosen(more, budgets.ATTACHED_LINKS)
        hidden = within([p.hidden for p in pages + attached.pages], budgets.HIDDEN_CHARACTERS)
        if decoys:
            room = max(budgets.HIDDEN_CHARACTERS - len(hidden), 0)
            hidden = f"{hidden}\n{within(decoys, room)}".strip()
        images = _distinct([url for page in pages for url in page.images], budgets.LINKS)
        kinds = _distinct([" ".join(part[:3]) for part in self._parts], budgets.ATTACHMENTS)
        names = [short_name(part.filename) for part in self._parts if part.filename]
        cut = budgets.LINK_CHARACTERS
        return Extract(
            kept_fields(self._fields, self.charset),
            text,
            hidden,
            " ".join([tag for page in pages for tag in page.markup])[: budgets.MARKUP_CHARACTERS],
            [(links.shortened(url), shown and squeezed(shown)[:cut]) for url, shown in targets],
            [url[:cut] for url in images],
            kinds + _distinct(attached.findings, budgets.ATTACHMENTS),
            _distinct(names, budgets.ATTACHMENTS),
            links.redirects([url for url, _ in targets]),
            attached.files,
            attached.digest,
            is_unstyled=any(page.is_unstyled for page in pages),
            is_cut=self._is_cut or attached.is_cut or HTML in cut_types,
            is_abridged=is_abridged or attached.is_abridged,
        )


def _is_file(part: Part) -> bool:
    """A part with a name can be saved and opened, even if it is shown too."""
    return (
        bool(part.filename or part.other_names)
        or not part.is_inline_text
        or part.media_type in mime.MESSAGES
    )


def _hides_content(part: Part) -> bool:
    is_fragment = part.media_type == "message/partial"  # some clients join it with other messages
    return part.is_cut or is_fragment or bool(part.body and part.body.is_garbled)


def _data_pictures(pages: list[Page]) -> list[Part]:
    """The pictures that HTML carries in data: URLs."""
    urls = (url for page in pages for url in page.images if url[:5].lower() == "data:")
    encoded = [url.partition(",")[2].encode() for url in _distinct(urls, budgets.LINKS)]
    return [Part("image/*", body=Body(data, 0, len(data), "base64")) for data in encoded]


def _has_lost_host(found: list[links.Link], kept: list[links.Link]) -> bool:
    """Whether `links.chosen` may have left out all links to some host."""
    if len(kept) < budgets.LINKS:
        return False
    hosts = {links.split_url(url)[1] for url, _ in kept}
    return len(hosts) == len(kept) < len(set(found)) or len(set(found)) > budgets.LINKS_COMPARED


def raw_header(message: Message, header: Header) -> tuple[Fields, str]:
    """The fields and stray lines, parsed again only if they may have lost bytes."""
    is_ascii = header.end <= budgets.HEADER_BYTES and message.data[: header.end].isascii()
    if is_ascii or not header.fields:
        return header.fields, header.stray_lines
    return parse_raw_fields(message.data, 0, header.end)


def _distinct(items: Iterable[str], limit: int) -> list[str]:
    return list(dict.fromkeys(items))[:limit]


# The rest of this module chooses and decodes the header fields that are scored and stored.

# Servers write these, and quote a sender's text in them, which decoding would turn into syntax.
_SERVER_FIELDS = ("authentication-results", "received")
_MAILBOX_FIELDS = ("from", "reply-to", "sender")
_ENCODED_CHARACTERS = 4 * budgets.FIELD_CHARACTERS  # encoded words are longer than their text
# Verdict headers, ours or another filter's, would be learned in place of the mail. Fields that
# delivery adds or drops differ between the scan and a later report.
_IGNORED_FIELD = re.compile(
    r".*(?:spam|bogosity|rspamd|crm114|virus|junk|mailscanner|phish).*"
    r"|x-(?:amavis|barracuda|proofpoint|mimecast|forefront|microsoft-antispam|pyzor|razor|dcc"
    r"|scanned|sieve|mozilla|evolution|gmail-labels|gm-thrid|ms-exchange-organization|imap).*"
    r"|return-path|(?:x-)?(?:delivered|envelope|original)-to|x-envelope-from|delivery-date"
    r"|(?:x-)?status|x-keywords|x-uidl?|x-label|content-length|lines|(?:resent-)?bcc"
)


def kept_fields(fields: Fields, charset: str) -> list[tuple[str, str]]:
    """`charset` is that of the body, in which old programs also write the header."""
    kept = [field for field in fields if not _is_ignored(field[0])]
    if len(kept) > budgets.HEADER_FIELDS:
        essential = [field for field in first_values(kept).items() if field[0] in MAIL_FIELDS]
        kept = essential + kept[: budgets.HEADER_FIELDS - len(essential)]
    cut = budgets.FIELD_CHARACTERS
    return [
        (name, value[:cut])
        if value.isascii() and "=?" not in value
        else (name, _decoded(name, value[:_ENCODED_CHARACTERS], charset))
        for name, value in kept
    ]


def _decoded(name: str, value: str, charset: str) -> str:
    if name in _SERVER_FIELDS:
        return raw_bytes(value).decode(errors="replace")[: budgets.FIELD_CHARACTERS]
    if name in _MAILBOX_FIELDS:
        return decode_mailbox(value, charset)
    return decode_field(value, charset)[: budgets.FIELD_CHARACTERS]


@lru_cache(maxsize=4096)
def _is_ignored(name: str) -> bool:
    return _IGNORED_FIELD.fullmatch(name) is not None
