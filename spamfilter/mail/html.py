"""What a reader sees of an HTML part, and what is kept from them.

No tree is built: parsers that build one need seconds or gigabytes on a few hostile kilobytes.
Each distinct tag is read once, and only links and changes of visibility are followed one by one.
"""

import re
from html import unescape
from itertools import compress, count, pairwise
from typing import NamedTuple

from spamfilter.mail import budgets

_UNSHOWN_START = re.compile(r"<(?:!--|(style|script|title)(?=[\s>]))", re.I | re.A)
_UNSHOWN_END = {
    "": re.compile(r"--!?>"),
    **{name: re.compile(rf"</{name}[^<>]*>", re.I) for name in ("style", "script", "title")},
}
# A quoted ">" does not end a tag.
_TAG = re.compile(r'<([/!?]?[a-zA-Z\[](?>[^<>"]*(?:"(?:[^"<]*")?[^<>"]*)*))>')
_TARGET = re.compile(r"""(?:href|src)\s*+=[\s"']*+([^\s"']+)""", re.I)
_ALT = re.compile(r'alt="([^"]+)', re.I)
_HINTS = ("hidden", "display", "opacity", "transparent", "font-size")  # no hiding without one
_HIDING = re.compile(
    r"""[\s"';](?:display\s*:\s*none|visibility\s*:\s*hidden|opacity\s*:\s*0(?![.\d]*[1-9])"""
    r"""|color\s*:\s*transparent|max-height\s*:\s*0(?![.\d]*[1-9])(?=.{0,300}hidden))"""
)
_HIDDEN_ATTRIBUTE = re.compile(r"""(?:[^"']|"[^"]*"|'[^']*')*?\shidden(?![\w-])""")
_FONT_SIZE = re.compile(r"font-size\s*:\s*([\d.]{1,8}(?:p[xt])?)")
_TINY_SIZE = re.compile(r"[0.]+|[01]?(\.\d*)?p[xt]")
_LONG_REFERENCE = re.compile(r"&#0*(\d{1,8})\d*")
_VOID = frozenset(("area", "base", "br", "col", "hr", "img", "input", "link", "meta", "wbr"))
_BLOCKS = frozenset(
    ("address", "article", "blockquote", "body", "br", "button", "caption", "center", "dd", "div",
     "dl", "dt", "footer", "form", "h1", "h2", "h3", "h4", "h5", "h6", "header", "hr", "img", "li",
     "ol", "option", "p", "pre", "section", "table", "td", "th", "tr", "ul")
)  # fmt: skip
# Other tags, even made-up ones, join the text around them: "vi<b></b>agra".
_GAPS = {f"{slash}{name}": " " for name in _BLOCKS for slash in ("", "/")}

# What a tag does to the text inside it. Unlike a hidden element, a tiny font can be undone.
_HIDES, _SHRINKS, _RESTORES = "hides", "shrinks", "restores"


class Page(NamedTuple):
    text: str
    hidden: str
    markup: list[str]  # the distinct opening tags, without their brackets
    links: list[tuple[str, str]]  # the target, and the text that stands for it
    images: list[str]


def read_html(source: str) -> Page:
    pieces = _TAG.split(_without_unshown(source))  # text, a tag, text, and so on
    tags = pieces[1::2]
    names = {tag: tag.split(None, 1)[0].rstrip("/").lower() for tag in dict.fromkeys(tags)}
    gaps = {tag: _GAPS.get(name, "") for tag, name in names.items()}
    markup = [tag for tag in names if tag[0] != "/"]
    images: list[str] = []
    for tag in markup:
        if names[tag] == "img":
            images += map(_decoded, _TARGET.findall(tag))
            if alt := _ALT.search(tag):
                gaps[tag] = f" {alt[1]} "
    pieces[1::2] = map(gaps.__getitem__, tags)
    hidden = _take_hidden(pieces, tags, names, markup)
    links = _links(pieces, tags, names)
    return Page(_decoded("".join(pieces)), _decoded(hidden), markup, links, images)


def _links(pieces: list[str], tags: list[str], names: dict[str, str]) -> list[tuple[str, str]]:
    edges = {tag for tag, name in names.items() if name in ("a", "/a", "area")}
    places = [*compress(count(), map(edges.__contains__, tags)), len(tags)]
    links = []
    for start, end in pairwise(places):
        if tags[start][0] != "/" and (target := _TARGET.search(tags[start])):
            links.append(
                (_decoded(target[1]), _decoded("".join(pieces[2 * start + 2 : 2 * end + 1])))
            )
            if len(links) >= budgets.LINKS:
                break
    return links


def _take_hidden(
    pieces: list[str], tags: list[str], names: dict[str, str], markup: list[str]
) -> str:
    """Empties the pieces that cannot be seen, and returns their text."""
    lowered = "".join(markup).lower()
    if not any(hint in lowered for hint in _HINTS):
        return ""
    effects = {tag: _effect(tag.lower()) for tag in markup if names[tag] not in _VOID}
    if not {_HIDES, _SHRINKS}.intersection(effects.values()):
        return ""
    hidden = []
    scopes: list[_Scope] = []
    for place, tag in enumerate(tags):
        name, effect = names[tag], effects.get(tag)
        if not scopes:
            if effect is None or effect is _RESTORES:
                continue
            scopes.append(_Scope(name, effect))
        elif name[0] == "/" and name[1:] == scopes[-1].name:
            scopes[-1].open_count -= 1
            if not scopes[-1].open_count:
                scopes.pop()
        elif effect and scopes[-1].effect is not _HIDES:
            scopes.append(_Scope(name, effect))
        elif name == scopes[-1].name:
            scopes[-1].open_count += 1
        if scopes and scopes[-1].effect is not _RESTORES:
            gap_and_text = slice(2 * place + 1, 2 * place + 3)
            hidden += pieces[gap_and_text]
            pieces[gap_and_text] = ("", "")
    return "".join(hidden)


class _Scope:
    """An open element that changes whether text can be seen."""

    def __init__(self, name: str, effect: str) -> None:
        self.name = name
        self.effect = effect
        self.open_count = 1  # of elements with this name, itself included


def _effect(tag: str) -> str | None:
    is_suspect = "none" in tag or "hidden" in tag or "opacity" in tag or "transparent" in tag
    if is_suspect and _HIDING.search(tag):
        return _HIDES
    if "hidden" in tag and _HIDDEN_ATTRIBUTE.match(tag, 0, 500):
        return _HIDES
    if "font-size" in tag and (size := _FONT_SIZE.search(tag)):
        return _SHRINKS if _TINY_SIZE.fullmatch(size[1]) else _RESTORES
    return None


def _without_unshown(source: str) -> str:
    """Drops comments, styles, scripts and the title. One that never ends is left as text."""
    kept, position, search_from = [], 0, 0
    unclosed: set[str] = set()
    while start := _UNSHOWN_START.search(source, search_from):
        kind = (start[1] or "").lower()
        end = None if kind in unclosed else _UNSHOWN_END[kind].search(source, start.start() + 2)
        if end:
            kept.append(source[position : start.start()])
            position = search_from = end.end()
        else:
            unclosed.add(kind)
            search_from = start.end()
    return "".join(kept) + source[position:]


def _decoded(text: str) -> str:
    if "&" not in text:
        return text
    # The commonest by far, and unescape() makes a call for each.
    text = text.replace("&nbsp;", " ")
    if "&#" in text:
        text = _LONG_REFERENCE.sub(r"&#\1", text)  # unescape() raises on thousands of digits
    return unescape(text)
