"""Walks the tree once, and sorts its text, links and images by whether they can be seen."""

import re
from contextlib import suppress
from urllib.parse import urljoin

from turbohtml import DocumentFragment, Element, Namespace, Node, Text

from spamfilter.mail.html import Page
from spamfilter.mail.html.boxes import SLIT
from spamfilter.mail.html.cascade import BARE, Cascade
from spamfilter.mail.html.style import INLINE, REMOVED, Style
from spamfilter.mail.html.tree import (
    STEPS,
    Budget,
    OverBudgetError,
    Tree,
    markup_of,
    targets,
    without_tags,
)
from spamfilter.mail.html.triage import need_of
from spamfilter.mail.html.values import pixels

# Below the 512 at which turbohtml stops nesting, and so stops agreeing with browsers, and far
# enough below Python's limit on recursion. Real mail nests up to about 100 deep.
DEPTH = 400
# A client shows alternative text only while images are blocked. This much of it counts as text:
# enough for a logo and a few buttons. The rest is hidden.
ALT_CHARACTERS = 300

_SOURCE_CODE = frozenset(("style", "script", "title"))
# What these contain is only for clients that do not know them.
_REPLACED = frozenset(("iframe", "video", "audio", "meter", "progress"))
_SPECIAL = frozenset(
    (*_SOURCE_CODE, *_REPLACED, "a", "area", "br", "button", "details", "form", "image", "img",
     "input", "select", "svg", "template", "text")
)  # fmt: skip
_REFRESH = re.compile(r"""[\d.]++[\s;,]++(?>url\s*+=)?+[\s"']*+([^"']+)""", re.I)
_URL_BLANKS = dict.fromkeys(map(ord, "\t\n\r"))


def read_page(source: str, share: float) -> Page:
    markup = markup_of(source)
    try:
        return _read_tree(Tree(source, Budget(STEPS * share)), markup)
    except (OverBudgetError, RecursionError):
        return Page(without_tags(source), "", markup, *targets(source), is_unstyled=True)


def _read_tree(tree: Tree, markup: list[str]) -> Page:
    reader = _Reader(tree)
    reader.read([tree.root], Style(), 0)
    links = reader.links + [link for name, link in reader.areas if name in reader.used_maps]
    if reader.controls:
        links += reader.forms
    images = reader.images
    for meta in tree.document.select("meta[http-equiv=refresh i]")[:1]:
        if refresh := _REFRESH.match(_url(meta, "content")):
            links.insert(0, (refresh[1], ""))
    if base := tree.document.select_one("base[href]"):
        url = _url(base, "href")
        tree.budget.spend((len(links) + len(images)) * (10 + len(url) / 10))
        links = [(_resolved(url, target), text) for target, text in links]
        images = [_resolved(url, target) for target in images]
    links = [link for link in links if link[0]]
    return Page("".join(reader.text), "".join(reader.hidden), markup, links, images)


class _Reader:
    def __init__(self, tree: Tree) -> None:
        self._spend = tree.budget.spend
        self._cascade = Cascade(tree)
        self._alt_left = ALT_CHARACTERS
        self._pictures = 0  # seen so far, tracking pixels aside
        self.text: list[str] = []
        self.hidden: list[str] = []
        self.links: list[tuple[str, str]] = []
        self.images: list[str] = []
        # An area is seen only if an image uses its map, and a form only if there is a control.
        self.areas: list[tuple[str, tuple[str, str]]] = []
        self.used_maps: set[str] = set()
        self.forms: list[tuple[str, str]] = []
        self.controls = 0

    def read(self, nodes: Node | list[Node], style: Style, depth: int) -> None:
        if depth > DEPTH:
            raise OverBudgetError
        text, cascade = self.text, self._cascade
        for node in nodes:
            if type(node) is Text:
                if style.is_plain:
                    text.append(node.data)
                else:
                    self._add_text(node, style)
            elif type(node) is Element:
                tag = node.tag
                if (
                    not style.is_plain
                    or node in cascade.notable
                    or ((inline := node.attr("style")) and need_of(inline))
                    or not (inner := BARE.get(tag, INLINE))
                ):
                    inner = cascade.style_of(node, style)
                text.append(inner.gap)
                if tag not in _SPECIAL:
                    self.read(node, inner, depth + 1)
                elif tag != "br":
                    self._read_special(node, tag, inner, depth + 1)
                elif not (inner.is_removed or inner.is_clipped or inner.is_cut):
                    text.append(" ")
                    if style.indent and node.parent:
                        style = cascade.after_first_line(node.parent, style)
                text.append(inner.gap)
            elif type(node) is DocumentFragment:
                self.read(node, style, depth + 1)

    def _add_text(self, node: Text, style: Style) -> None:
        if (data := node.data).isspace() and style.is_space_shown:
            self.text.append(" ")  # a space has no colour
            return
        if style.leans_on_page:
            style = self._cascade.true_style(node.parent)
        if style.is_text_shown:
            self.text.append(data)
        else:
            self.hidden += (data, " ")

    def _read_special(self, element: Element, tag: str, style: Style, depth: int) -> None:
        self._spend(3)
        if tag == "a":
            start, pictures = len(self.text), self._pictures
            self.read(element, style, depth)
            self._add_link(element, style, start, self._pictures > pictures)
        elif tag in ("img", "image"):
            self._add_image(element, style)
        elif tag in ("details", "select"):
            shown = _shown_when_closed(element)
            for child in element:
                self.read([child], style if shown is None or child in shown else REMOVED, depth)
        elif tag in ("svg", "text"):
            self._pictures += style.is_box_shown
            gap = " " if element.namespace == Namespace.SVG and style.is_text_shown else ""
            self.text.append(gap)
            self.read(element, style, depth)
            self.text.append(gap)
        elif not (tag in _SOURCE_CODE and style.is_removed):
            if style.is_box_shown:
                self._add_target(element, tag, style)
            self.read(element, REMOVED if tag in _REPLACED else style, depth)

    def _add_link(self, element: Element, style: Style, start: int, has_picture: bool) -> None:
        """A link counts only if there is something to click on."""
        shown = "".join(self.text[start:])
        url = _url(element, "href") or _url(element, "xlink:href")
        self._spend((len(self.text) - start) / 50 + (len(shown) + len(url)) / 100)
        is_box = style.has_size and style.display != "inline"
        is_shape = not style.is_drawn and len(element) > 0  # in SVG
        if has_picture or shown.strip() or (style.is_box_shown and (is_box or is_shape)):
            self.links.append((url, shown))

    def _add_image(self, image: Element, style: Style) -> None:
        alt = image.attr("alt") or ""
        sizes = (pixels(image.attr(name) or "") for name in ("width", "height"))
        is_speck = style.has_size is False or any(s is not None and s <= SLIT for s in sizes)
        if style.is_box_shown and (url := _url(image, "src") or _url(image, "href")):
            self.images.append(url)
        if style.is_box_shown and not is_speck:
            self._pictures += 1
            self.text.append(" ")
            if name := image.attr("usemap"):
                self.used_maps.add(name.removeprefix("#"))
            if len(alt) <= self._alt_left:
                self._alt_left -= len(alt)
                self.text += (alt, " ")
                return
        self.hidden += (alt, " ")

    def _add_target(self, element: Element, tag: str, style: Style) -> None:
        if tag == "area" and isinstance(parent := element.parent, Element):
            name = parent.attr("name") or parent.attr("id") or ""
            self._spend(len(name) / 100)
            self.areas.append((name, (_url(element, "href"), "")))
        elif tag == "iframe":
            self.links.append((_url(element, "src"), ""))
        elif tag == "form":
            self.forms.append((_url(element, "action"), ""))
        elif tag in ("input", "button"):
            kind = (element.attr("type") or "").lower()
            if kind != "hidden":
                self.controls += 1
                self.forms.append((_url(element, "formaction"), ""))
            if tag == "input" and kind in ("submit", "button", "reset"):
                (self.text if style.is_text_shown else self.hidden).append(
                    element.attr("value") or ""
                )


def _shown_when_closed(element: Element) -> list[Node] | None:
    """The one child that a closed <details> or a drop-down list shows. None if it is open."""
    if element.tag == "details":
        openers, wanted = ["open"], ["summary"]
    else:
        openers, wanted = ["multiple", "size"], ["option", "optgroup"]
    if any(element.attr(name) is not None for name in openers):
        return None
    children = [child for child in element if isinstance(child, Element) and child.tag in wanted]
    selected = [child for child in children if child.matches("option[selected]")]
    return [*(selected[-1:] or children[:1])]


def _url(element: Element, attribute: str) -> str:
    """Browsers drop tabs and line ends from anywhere in a URL."""
    url = element.attr(attribute) or ""
    return (url if url.isprintable() else url.translate(_URL_BLANKS)).strip()


def _resolved(base: str, url: str) -> str:
    with suppress(ValueError):
        return url and urljoin(base, url)
    return url
