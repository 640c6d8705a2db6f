"""Gives each element the declarations that win for it, and from them its style.

Every source of style is first put as a block of CSS text. From the weakest to the strongest they
are the client's defaults, old attributes such as bgcolor, the matching rules, and the style
attribute. Mail repeats itself, so a style is worked out only once for the same parent style, tag
and blocks.
"""

import re
from collections import defaultdict
from functools import lru_cache
from typing import Any

from turbohtml import DocumentFragment, Element, Namespace, Node

from spamfilter.mail.html.declarations import (
    FONT_SIZES,
    STEPS_PER_DECLARATION,
    Block,
    Declared,
    longhands,
    read_block,
    steps_to_read,
)
from spamfilter.mail.html.selectors import Matcher, Specificity
from spamfilter.mail.html.sheets import media_applies, rules
from spamfilter.mail.html.style import REMOVED, Style, child_style
from spamfilter.mail.html.tree import BLOCKS, Budget, Tree
from spamfilter.mail.html.triage import Need, bears_on_text, need_of
from spamfilter.mail.html.values import CACHED_CHARACTERS, cached, legacy_color

_STEPS_PER_STYLE = 15.0
_STEPS_PER_MATCH = 1
_KEPT_STYLES = 2048  # from one message to the next; a bulk mail has about 30
_STEPS_OF_KEPT_STYLE = 100  # a costlier style is not cached, which bounds an entry's size
_VARIABLE_DEPTH = 16  # of variables that name other variables; it also ends a cycle

_VARIABLE = re.compile(r"var\( ?(--[\w-]*+) ?(?:,((?>[^()]++|\([^()]*+\))*+))?\)")

_UNSHOWN = ("head", "title", "style", "script", "template", "datalist", "noembed", "noframes", "rp")
# The client's own style sheet.
_DEFAULTS = {
    **{tag: {"display": "block"} for tag in (*BLOCKS, "caption")},
    **{tag: {"display": "none"} for tag in _UNSHOWN},
    **{tag: {"display": "table-row"} for tag in ("tr", "tbody", "thead", "tfoot")},
    **{tag: {"display": "table-cell"} for tag in ("td", "th")},
    **{tag: {"font-size": "83%"} for tag in ("small", "sub", "sup")},
    **{
        tag: {"display": "inline-block", "padding-left": "2px", "font-size": "13px",
              "color": "black", "background-color": "white", "text-indent": "0"}
        for tag in ("button", "input", "select", "textarea")
    },
    "table": {"display": "table", "text-indent": "0"},
    "marquee": {"display": "inline-block", "overflow-x": "hidden", "overflow-y": "hidden"},
    # SVG draws only the text of some elements, over shapes whose colour is not known.
    "svg": {"draws-text": "no", "background-image": "url(shapes)"},
    "text": {"draws-text": "yes"},
    "foreignObject": {"draws-text": "yes"},
    "mark": {"color": "black", "background-color": "yellow"},
    "big": {"font-size": "120%"},
    "h1": {"display": "block", "font-size": "2em"},
    "h2": {"display": "block", "font-size": "1.5em"},
}  # fmt: skip
_LINK_COLOR = "#0000ee"
_HIDDEN_ELEMENTS = "[hidden],[popover],dialog:not([open])"
# In SVG and MathML only. What <defs> and <symbol> hold is drawn if a <use> names it.
_FOREIGN_NOTES = "desc,metadata,annotation,annotation-xml"
_FOREIGN_DEFINITIONS = "defs,symbol"

_SVG_PROPERTIES = ("display", "visibility", "opacity", "font-size")
_OLD_ATTRIBUTES = {
    "font": ("color", "size"),
    "body": ("bgcolor", "background", "text"),
    **dict.fromkeys(
        ("table", "thead", "tbody", "tfoot", "tr", "td", "th", "marquee"), ("bgcolor", "background")
    ),
    **dict.fromkeys(("svg", "g", "text", "tspan"), _SVG_PROPERTIES),
}
_WITH_OLD_ATTRIBUTE = ",".join(f"[{name}]" for name in sorted({*sum(_OLD_ATTRIBUTES.values(), ())}))
_OLD_FONT_SIZES = [*FONT_SIZES.values()][1:8]  # <font size=1> to <font size=7>
_OLD_FONT_SIZE = re.compile(r"([+-]?)0*(\d{1,2})", re.A)

_PAGE = Style()
_NEEDS_ANCESTORS = frozenset(
    ("small", "sub", "sup", "marquee", "svg", "button", "input", "select", "textarea")
)
# None for a tag whose default style may hide text.
BARE = {
    tag: None if tag in _NEEDS_ANCESTORS else child_style(_PAGE, declared, ())
    for tag, declared in _DEFAULTS.items()
}

Blocks = tuple[str, ...]


class Cascade:
    """Computes styles lazily, and as few as it can.

    Inside plain text (see `triage`), an element that is not `notable` has the style of its tag,
    from `BARE`. For most others it is enough to assume that the text around them is black on white.
    The true styles of an element's ancestors are computed only where the answer depends on them.
    """

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._budget = tree.budget
        self._read: dict[str, tuple[Block, float]] = {}
        self._styles: dict[tuple[Style, str, Blocks, str | None], Style] = {}
        self._true: dict[Node, Style] = {tree.document: _PAGE}
        self._blocks = self._attribute_blocks()  # all but the style attribute, the weakest first
        for element, blocks in self._rule_blocks().items():
            self._blocks[element] = self._blocks.get(element, ()) + blocks
        if tree.has_quirks:
            self._reset_tables()
        needs = {blocks: max(map(need_of, blocks)) for blocks in set(self._blocks.values())}
        self.notable = {each: need for each, of in self._blocks.items() if (need := needs[of])}

    def style_of(self, element: Element, parent: Style) -> Style:
        if parent.is_removed:
            return REMOVED
        tag, inline = element.tag, element.attr("style")
        if (
            tag in _NEEDS_ANCESTORS
            or self.notable.get(element) is Need.ANCESTORS
            or (inline and need_of(inline) is Need.ANCESTORS)
        ):
            return self.true_style(element)
        parent = _PAGE if parent.is_plain else parent
        return self._child(parent, tag, self._blocks.get(element, ()), inline)

    def true_style(self, element: Any) -> Style:
        if not (style := self._true.get(element)):
            blocks, parent = self._blocks.get(element, ()), self.true_style(element.parent)
            style = self._child(parent, element.tag, blocks, element.attr("style"))
            self._true[element] = style
        return style

    def after_first_line(self, element: Node, style: Style) -> Style:
        """An indent moves only the first line."""
        style = self._true[element] = self._child(style, "div", ("text-indent:0",), None)
        return style

    def _reset_tables(self) -> None:
        """In quirks mode, a table takes its font size and colour from the page."""
        document = self._tree.document
        if (tables := document.select("table")) and (body := document.select_one("body")):
            ink = self.true_style(body).paint.color or (0, 0, 0, 1)
            block = f"font-size:16px;color:#{bytes(round(255 * part) for part in ink).hex()}"
            for table in tables:
                self._blocks[table] = (block.removesuffix("ff"), *self._blocks.get(table, ()))

    def _child(self, parent: Style, tag: str, outer: Blocks, inline: str | None) -> Style:
        if parent.is_removed:
            return REMOVED
        if not (style := self._styles.get(key := (parent, tag, outer, inline))):
            blocks = (*outer, inline) if inline else outer
            style = self._styles[key] = self._style(parent, tag, blocks)
        return style

    def _style(self, parent: Style, tag: str, blocks: Blocks) -> Style:
        declared = dict(_DEFAULTS.get(tag, ()))
        important: Declared = {}
        steps, has_variables = _STEPS_PER_STYLE, False
        for css in blocks:
            block, steps_to_apply = self._read.get(css) or self._read_block(css)
            declared |= block.normal
            important |= block.important
            steps += steps_to_apply
            has_variables |= block.has_variables
        self._budget.spend(steps)
        declared |= important
        if tag in ("html", "body"):  # their overflow is that of the window
            declared |= {"overflow-x": "visible", "overflow-y": "visible"}
        if has_variables:
            variables = _substitute_variables(declared, parent, self._budget)
            return child_style(parent, declared, variables)
        if parent.variables or steps > _STEPS_OF_KEPT_STYLE:
            return child_style(parent, declared, parent.variables)
        return _kept_style(parent, *declared.items())

    def _read_block(self, css: str) -> tuple[Block, float]:
        """The parsed block, and the steps that each use costs: more for functions or length."""
        block = read_block(css, self._tree.has_quirks, self._budget)
        is_cheap = len(css) <= CACHED_CHARACTERS and "(" not in css
        read = block, block.steps / 4 if is_cheap else block.steps
        self._read[css] = read
        return read

    def _attribute_blocks(self) -> dict[Element, Blocks]:
        document = self._tree.document
        body = document.select_one("body")
        link = body and _old_attribute(f"link={body.attr('link') or ''}")
        blocks: dict[Element, Blocks] = dict.fromkeys(
            document.select("a[href]"), (link or f"color:{_LINK_COLOR}",)
        )
        for element in document.select(_WITH_OLD_ATTRIBUTE):
            declarations = []
            for name in _OLD_ATTRIBUTES.get(element.tag, ()):
                if value := element.attr(name):
                    self._budget.spend(STEPS_PER_DECLARATION + len(value) / 2)
                    declarations.append(_old_attribute(f"{name}={value}"))
            if declarations:
                blocks[element] = tuple(declarations)
        for element in self._unshown_elements():
            blocks[element] = (*blocks.get(element, ()), "display:none")
        return blocks

    def _unshown_elements(self) -> list[Element]:
        document = self._tree.document
        unshown = document.select(_HIDDEN_ELEMENTS)
        if document.select_one("svg,math"):
            foreign = document.select(_FOREIGN_NOTES)
            if not document.select_one("use"):
                foreign += document.select(_FOREIGN_DEFINITIONS)
            unshown += [element for element in foreign if element.namespace != Namespace.HTML]
        return unshown

    def _rule_blocks(self) -> dict[Element, Blocks]:
        matcher, budget = Matcher(self._tree), self._budget
        matched: dict[Element, list[tuple[bool, Specificity, int, str]]] = defaultdict(list)
        order = 0
        for sheet in self._tree.document.select("style"):
            ancestors = list(map(type, sheet.ancestors))
            budget.spend(10 + len(ancestors) / 10)
            if (
                DocumentFragment in ancestors  # inside a <template>
                or (sheet.attr("type") or "text/css").lower() != "text/css"
                or not media_applies(sheet.attr("media") or "", budget)
            ):
                continue
            for selectors, css, is_unlayered in rules(sheet.text, budget):
                if not bears_on_text(css):
                    continue
                order += 1
                for specificity, elements in matcher.matches(selectors):
                    budget.spend(len(elements) * _STEPS_PER_MATCH)
                    entry = (is_unlayered, specificity, order, css)
                    for element in elements:
                        matched[element].append(entry)
        return {
            element: tuple([entry[3] for entry in sorted(entries)])
            for element, entries in matched.items()
        }


@lru_cache(_KEPT_STYLES)
def _kept_style(parent: Style, *declared: tuple[str, str]) -> Style:
    return child_style(parent, dict(declared), ())


def _substitute_variables(
    declared: Declared, parent: Style, budget: Budget
) -> tuple[tuple[str, str], ...]:
    """Changes `declared`. Returns the variables that the element's children inherit."""
    known = dict(parent.variables)
    known |= {name: declared.pop(name) for name in list(declared) if name[:2] == "--"}
    budget.spend(len(known) / 3)
    for name in [name for name, value in declared.items() if "var(" in value]:
        value = _substituted(declared.pop(name), known, budget)
        budget.spend(steps_to_read(f"{name}:{value}"))
        declared.update(longhands(name, value, has_quirks=False))
    return tuple(known.items())


def _substituted(value: str, variables: dict[str, str], budget: Budget) -> str:
    def lookup(match: re.Match[str]) -> str:
        replacement = variables.get(match[1], match[2] or "?")
        budget.spend(1 + len(replacement) / 5)
        return replacement

    for _ in range(_VARIABLE_DEPTH):
        budget.spend(1 + len(value) / 5)
        value, count = _VARIABLE.subn(lookup, value)
        if not count:
            break
    return value.strip()


@cached
def _old_attribute(attribute: str) -> str:
    """The CSS declaration, if any, that an attribute such as "bgcolor=red" stands for."""
    name, _, value = attribute.partition("=")
    value = value.strip().lower()
    if name == "background":
        return "background-image:url(image)" if value else ""
    if name == "size":
        if not (size := _OLD_FONT_SIZE.match(value)):
            return ""
        number = int(size[1] + size[2]) + (3 if size[1] else 0)
        return f"font-size:{_OLD_FONT_SIZES[max(1, min(7, number)) - 1]}"
    if name in _SVG_PROPERTIES:
        unit = "px" if name == "font-size" and value.isdigit() else ""
        return f"{name}:{value.partition(';')[0]}{unit}"
    color = legacy_color(value)
    return f"{'background-color' if name == 'bgcolor' else 'color'}:{color}" if color else ""
