"""Turns the content of parts into text and links, chooses among alternatives, and fits a budget.

Of the children of a multipart/alternative, a client shows the last that it can (RFC 2046, section
5.1.4). We take that to be the last which holds plain text or HTML that is not blank. Whether HTML
is blank is known only once it is read, so the choice is made twice. The first choice, by type,
gives the likely parts the budget for text, and the others a small one, so that they cannot crowd
the likely ones out. The second choice leaves out the parts that were blank.

Some clients show HTML wherever it stands. So where plain text comes after it, both count as shown.

An alternative that is not shown is usually the same text in another form, and is dropped. One
that says something else is a decoy, and its text counts as hidden.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, pairwise, repeat
from typing import NamedTuple

from spamfilter.mail import budgets
from spamfilter.mail.decoding import to_text, unflowed, without_invisible
from spamfilter.mail.html import Page
from spamfilter.mail.links import split_text
from spamfilter.mail.mime import BODY_TYPES, Alternative, Part

HtmlReader = Callable[[str], Page]
SharingHtmlReader = Callable[[str, float], Page]  # also takes its share of the budget for HTML

_SPLIT_CHARACTERS = 50_000  # at a time, since a list of short words takes twenty times their size
_COMPARED_WORDS = 40  # enough to tell a twin from a decoy; each costs a search of the shown text


class InlineText(NamedTuple):
    pages: list[Page]  # HTML first
    decoys: list[str]
    cut_types: set[str]  # of the shown parts whose middle was not read


def contents(parts: Sequence[Part], budget: int) -> list[list[bytes]]:
    """Each part's content, or its two ends, within a budget that the parts share."""
    return budgets.shared((part.body.blocks() if part.body else () for part in parts), budget)


def with_share(read_html: SharingHtmlReader, share: float) -> HtmlReader:
    return lambda source: read_html(source, share)


def read_text(part: Part, content: bytes, read_html: HtmlReader) -> Page:
    text = to_text(content, part.charset)
    if part.media_type == "text/html":
        return tidied(read_html(text))
    return plain_page(unflowed(text) if part.breaks_words else text)


def plain_page(text: str) -> Page:
    text, links = split_text(text)
    return Page(squeezed(text), "", [], links, [])


def tidied(page: Page) -> Page:
    """Moves the URLs in the text to the links, or tracking links would fill the text's budget."""
    text, links = split_text(page.text)
    return page._replace(
        text=squeezed(text), hidden=_squeezed_ends(page.hidden), links=page.links + links
    )


def squeezed(text: str) -> str:
    """Without invisible characters, and with one space between words."""
    text = without_invisible(text)
    if len(text) > _SPLIT_CHARACTERS:
        half = len(text) // 2
        gap = " " if any(map(str.isspace, text[half - 1 : half + 1])) else ""
        return f"{squeezed(text[:half])}{gap}{squeezed(text[half:])}".strip()
    return " ".join(text.split())


def _squeezed_ends(hidden: str) -> str:
    """Leaves out the middle of a long hidden text, if its ends alone fill the budget."""
    reach = 3 * budgets.HIDDEN_CHARACTERS // 2
    if len(hidden) > 2 * reach:
        ends = squeezed(hidden[:reach]), squeezed(hidden[-reach:])
        if min(map(len, ends)) > budgets.HIDDEN_CHARACTERS:
            return " ".join(ends)
    return squeezed(hidden)


def within(texts: Sequence[str], budget: int) -> str:
    """The texts, a line each. If they are too long, they share the budget and keep their ends."""
    if sum(map(len, texts)) <= budget:
        return "\n".join(filter(None, texts))
    share = budgets.fair_share([len(text) for text in texts], budget)
    return "\n".join(piece for text in texts if text for piece in budgets.both_ends(text, share))


def read_inline(parts: Sequence[Part], read_html: SharingHtmlReader) -> InlineText:
    if len(parts) == 1:  # as in most mail, which leaves nothing to choose
        read = _read(parts, budgets.TEXT_BYTES, 1, read_html)
        return InlineText([page for _, page in read], [], _cut_types(part for part, _ in read))
    likely, others = _shown_and_not(parts, parts)
    read = _read(likely, budgets.TEXT_BYTES, 1, read_html)
    read += _read(others, budgets.UNSHOWN_BYTES, budgets.UNSHOWN_HTML_SHARE, read_html)
    filled = {id(part) for part, page in read if page.text or page.images or page.links}
    shown = set(map(id, _shown_and_not(parts, [p for p in parts if id(p) in filled])[0]))
    pages = [page for part, page in read if id(part) in shown]
    unshown = [page.text or page.hidden for part, page in read if id(part) not in shown]
    text = " ".join(page.text for page in pages)[: budgets.TEXT_CHARACTERS]
    decoys = [other for other in unshown if not _is_twin(other, text)]
    return InlineText(pages, decoys, _cut_types(part for part, _ in read if id(part) in shown))


def _cut_types(parts: Iterable[Part]) -> set[str]:
    """The media types of the parts that were cut. Such a part occurs twice in a row in `parts`."""
    return {part.media_type for part, following in pairwise(parts) if part is following}


def _read(
    parts: Sequence[Part], budget: int, html_share: float, read_html: SharingHtmlReader
) -> list[tuple[Part, Page]]:
    """A part that is too long gives a page for each of its ends."""
    parts = sorted(parts, key=lambda part: part.media_type != "text/html")
    read = zip(parts, contents(parts, budget), strict=True)
    pieces = [(part, piece) for part, ends in read for piece in ends]
    shares = budget_shares([len(piece) for part, piece in pieces if part.media_type == "text/html"])
    return [
        (part, read_text(part, piece, with_share(read_html, html_share * share)))
        for (part, piece), share in zip(pieces, chain(shares, repeat(0.0)), strict=False)
    ]


def budget_shares(sizes: Sequence[int]) -> list[float]:
    """Divides the budget for HTML among documents: half of it equally, and half by size."""
    total = sum(sizes) or 1
    return [(1 / len(sizes) + size / total) / 2 for size in sizes]


def _shown_and_not(
    parts: Sequence[Part], candidates: Iterable[Part]
) -> tuple[list[Part], list[Part]]:
    """Divides the parts. Where no alternative holds a candidate, all of them count as shown."""
    bodies = [part for part in candidates if part.media_type in BODY_TYPES and not part.is_stray]
    last = _last_alternatives(bodies)
    last_html = _last_alternatives([part for part in bodies if part.media_type == "text/html"])
    shown: list[Part] = []
    unshown: list[Part] = []
    for part in parts:
        inner = part.place.alternative
        while inner and inner in (last.get(inner.multipart, inner), last_html.get(inner.multipart)):
            inner = inner.outer
        (unshown if inner else shown).append(part)
    return shown, unshown


def _last_alternatives(parts: Sequence[Part]) -> dict[object, Alternative]:
    """For each multipart, the last of its children that holds one of these parts."""
    last: dict[object, Alternative] = {}
    for part in parts:
        inner = part.place.alternative
        while inner and last.get(inner.multipart) is not inner:
            last[inner.multipart] = inner
            inner = inner.outer
    return last


def _is_twin(other: str, shown: str) -> bool:
    """Whether at least half of the first words of the other text are shown too."""
    words = list(filter(str.isalpha, other.split(None, _COMPARED_WORDS)[:_COMPARED_WORDS]))
    return 2 * sum(word in shown for word in words) >= len(words)
