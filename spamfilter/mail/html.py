"""What a reader sees of an HTML part, and what is kept from them.

No tree is built: parsers that build one need seconds or gigabytes on a few hostile kilobytes.
"""

import re
from html import unescape
from typing import NamedTuple

_UNSHOWN_START = re.compile(r"<(?:!--|(style|script|title)(?=[\s>]))", re.I | re.A)
_UNSHOWN_END = {
    "": re.compile(r"--!?>"),
    **{name: re.compile(rf"</{name}[^<>]*>", re.I) for name in ("style", "script", "title")},
}
_TAG = re.compile(r"""<([/!?]?[a-zA-Z\[][^\s/<>]*+)((?>(?:[^<>"]+|"[^"<]*"|")*))>""")
_TARGET = re.compile(r"""(?:href|src)\s*=\s*["']?\s*([^\s"']+)""", re.I)
_ALT = re.compile(r"""alt\s*=\s*"([^"]+)""", re.I)
_HIDING = re.compile(
    r"""[\s"';](?:display\s*:\s*none|visibility\s*:\s*hidden|opacity\s*:\s*0(?![.\d]*[1-9])"""
    r"""|color\s*:\s*transparent|max-height\s*:\s*0(?![.\d]*[1-9])(?=.{0,300}hidden))"""
)
_HIDDEN_ATTRIBUTE = re.compile(r"""(?:[^"']|"[^"]*"|'[^']*')*?\shidden(?![\w-])""")
_FONT_SIZE = re.compile(r"font-size\s*:\s*([\d.]{1,8})(p[xt])?")
_TINY_SIZES = re.compile(r"[0.]+|[01]?(\.\d*)?p[xt]")
_LONG_REFERENCE = re.compile(r"&#0*(\d{1,8})\d*")
_VOID = frozenset(("area", "base", "br", "col", "hr", "img", "input", "link", "meta", "wbr"))
_BLOCKS = frozenset(
    ("address", "article", "blockquote", "body", "br", "button", "caption", "center", "dd", "div",
     "dl", "dt", "footer", "form", "h1", "h2", "h3", "h4", "h5", "h6", "header", "hr", "img", "li",
     "ol", "option", "p", "pre", "section", "table", "td", "th", "tr", "ul")
)  # fmt: skip
_BREAKS = _BLOCKS | {f"/{name}" for name in _BLOCKS}


class Page(NamedTuple):
    text: str
    hidden: str
    markup: list[str]  # the distinct opening tags, as "name attributes"
    links: list[tuple[str, str]]  # the target, and the text that stands for it
    images: list[str]


class _Tag(NamedTuple):
    name: str
    hides: bool
    tiny: bool | None  # None where it sets no font size
    target: str
    alt: str


def read_html(source: str) -> Page:
    pieces = _TAG.split(_without_unshown(source))
    shown = [pieces[0]]
    hidden: list[str] = []
    links, images = [], []
    tags: dict[tuple[str, str], _Tag] = {}
    link, link_start = "", 0
    scopes: list[_Scope] = []
    for raw_name, attributes, text in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        tag = tags.get((raw_name, attributes))
        if tag is None:
            tag = tags[raw_name, attributes] = _read_tag(raw_name.lower(), attributes)
        name = tag.name
        if scopes or tag.hides or tag.tiny:
            _follow_visibility(scopes, tag)
        output = hidden if scopes and scopes[-1].is_hidden else shown
        if link and name in ("a", "/a"):
            links.append((link, _decoded("".join(shown[link_start:]))))
            link = ""
        if tag.target:
            if name == "a":
                link, link_start = tag.target, len(shown)
            elif name == "img":
                images.append(tag.target)
            else:
                links.append((tag.target, ""))
        # Other tags, even made-up ones, join the text around them: "vi<b></b>agra".
        if name in _BREAKS:
            output.append(f" {tag.alt} " if tag.alt else " ")
        output.append(text)
    if link:
        links.append((link, ""))
    markup = [name + attributes for name, attributes in tags if name[0] != "/"]
    return Page(_decoded("".join(shown)), _decoded("".join(hidden)), markup, links, images)


class _Scope:
    """An open element that changes whether text can be seen."""

    def __init__(self, tag: _Tag) -> None:
        self.name = tag.name
        self.closer = f"/{tag.name}"
        self.open_count = 1
        self.is_final = tag.hides  # nothing inside can show again, unlike after a tiny font
        self.is_hidden = tag.hides or bool(tag.tiny)


def _follow_visibility(scopes: list[_Scope], tag: _Tag) -> None:
    scope = scopes[-1] if scopes else None
    if scope and tag.name == scope.closer:
        scope.open_count -= 1
        if not scope.open_count:
            scopes.pop()
    elif (tag.hides or tag.tiny is not None) and not (scope and scope.is_final):
        scopes.append(_Scope(tag))
    elif scope and tag.name == scope.name:
        scope.open_count += 1


def _read_tag(name: str, attributes: str) -> _Tag:
    if not attributes:
        return _Tag(name, False, None, "", "")
    lowered = attributes.lower()
    hides, tiny = False, None
    if name not in _VOID and name[0] != "/":
        hides = _hides(lowered)
        if "font-size" in lowered and (size := _FONT_SIZE.search(lowered)):
            tiny = bool(_TINY_SIZES.fullmatch(size[1] + (size[2] or "")))
    target = _TARGET.search(attributes) if "href" in lowered or "src" in lowered else None
    alt = _ALT.search(attributes) if name == "img" else None
    return _Tag(name, hides, tiny, _decoded(target[1]) if target else "", alt[1] if alt else "")


def _hides(attributes: str) -> bool:
    if "hidden" in attributes:
        return bool(_HIDING.search(attributes) or _HIDDEN_ATTRIBUTE.match(attributes[:500]))
    suspect = "none" in attributes or "opacity" in attributes or "transparent" in attributes
    return suspect and bool(_HIDING.search(attributes))


def _without_unshown(source: str) -> str:
    """Drops comments, styles, scripts and the title. One that never ends is left as text."""
    kept, position = [], 0
    unclosed: set[str] = set()
    search_from = 0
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
    if "&#" in text:
        text = _LONG_REFERENCE.sub(r"&#\1", text)  # unescape() raises on thousands of digits
    return unescape(text)
