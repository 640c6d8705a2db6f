"""Gives each element the declarations that win for it, and from them its style.

Every source of style is first put as a block of CSS text. From the weakest to the strongest they
are the client's defaults, old attributes such as bgcolor, the matching rules, and the style
attribute. Mail repeats itself, so a style is worked out only once for the same parent style, tag
and blocks.
"""

import re
from collections import defaultdict

from turbohtml import DocumentFragment, Element, Namespace

from spamfilter.mail.html.css import (
    BLOCK_READERS,
    CACHED_CHARACTERS,
    FONT_SIZES,
    cached,
    legacy_color,
    longhands,
    media_applies,
    rules,
    special_steps,
)
from spamfilter.mail.html.selectors import Matcher, Specificity
from spamfilter.mail.html.style import Style, child_style
from spamfilter.mail.html.tree import BLOCKS, Budget, Memo, Tree

_STEPS_PER_STYLE = 15
_STEPS_PER_DECLARATION = 4
_STEPS_PER_MATCH = 1
_FEW_BLOCKS = 20  # thousands on one element would push each other out of the cache
_VARIABLE_DEPTH = 16  # of variables that name other variables; it also ends a cycle

_VARIABLE = re.compile(r"var\( ?(--[\w-]*+) ?(?:,((?>[^()]++|\([^()]*+\))*+))?\)")
_ARGUMENTS = re.compile(r"\((?<!url\()[^)]*+")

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

Blocks = tuple[str, ...]
_STYLES: Memo[Style] = Memo(4096)  # a bulk mail has about 50, so this holds many templates


class Cascade:
    """`blocks` has all that applies to an element besides its style attribute, weakest first.

    `styles` has the results of `new_style` so far, under its arguments. The walk looks there
    itself, which saves a call for each element.
    """

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._budget = tree.budget
        self._paid: set[str] = set()  # the blocks whose first reading has been paid for
        self._table_block = "font-size:16px;color:black" if tree.has_quirks else ""
        self.styles: dict[tuple[Style, str, Blocks, str | None], Style] = {}
        self.blocks = self._attribute_blocks()
        for element, blocks in self._rule_blocks().items():
            self.blocks[element] = self.blocks.get(element, ()) + blocks

    def new_style(self, parent: Style, tag: str, outer: Blocks, inline: str | None) -> Style:
        blocks = (*outer, inline) if inline else outer
        if tag == "table":  # in quirks mode, it takes its font size and colour from the page
            blocks = (self._table_block, *blocks)
        for css in blocks:
            if css not in self._paid:
                self._paid.add(css)
                self._budget.spend(_steps_to_read(css))
        has_quirks = self._tree.has_quirks
        key = "".join((tag, *blocks))
        if len(key) > CACHED_CHARACTERS or "--" in key or parent.variables:  # too large to keep
            style = _style(self._budget, parent, tag, blocks, has_quirks)
        else:
            style = _STYLES.get(self._budget, _style, parent, tag, blocks, has_quirks)
        if tag == "body" and has_quirks:
            ink = bytes(round(255 * part) for part in style.color or (0, 0, 0, 1))
            self._table_block = f"font-size:16px;color:#{ink.hex()}"
        self.styles[parent, tag, outer, inline] = style
        return style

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
                    self._budget.spend(_STEPS_PER_DECLARATION + len(value) / 2)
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


def _style(budget: Budget, parent: Style, tag: str, blocks: Blocks, has_quirks: bool) -> Style:
    declared = dict(_DEFAULTS.get(tag, ()))
    important: dict[str, str] = {}
    budget.spend(_STEPS_PER_STYLE)
    for css in blocks:
        # A short block is read only once, but the functions in a block are worked out each time.
        is_cheap = len(css) <= CACHED_CHARACTERS and "(" not in css and len(blocks) <= _FEW_BLOCKS
        budget.spend(_steps_to_read(css) / (4 if is_cheap else 1))
        block = BLOCK_READERS[has_quirks](css)
        declared |= block.normal
        important |= block.important
    declared |= important
    if tag in ("html", "body"):  # their overflow is that of the window
        declared |= {"overflow-x": "visible", "overflow-y": "visible"}
    variables = parent.variables
    if "--" in "".join([*declared, *declared.values()]):
        known = dict(variables)
        known |= {name: declared.pop(name) for name in list(declared) if name[:2] == "--"}
        budget.spend(len(known) / 3)
        variables = tuple(known.items())
        for name in [name for name, value in declared.items() if "var(" in value]:
            value = _substituted(declared.pop(name), known, budget)
            budget.spend(_steps_to_read(f"{name}:{value}"))
            declared.update(longhands(name, value, has_quirks=False))
    return child_style(parent, declared, variables)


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
def _steps_to_read(css: str) -> float:
    """The arguments of functions cost the most, and `all` stands for many declarations."""
    css = css.lower()
    declarations = css.count(";") + 2 + 10 * css.count("all")
    words = sum(map(css.count, " \t\n,/"))
    arguments = sum(map(len, _ARGUMENTS.findall(css)))
    return (
        len(css) / 30
        + declarations * _STEPS_PER_DECLARATION
        + words / 2
        + arguments * 2
        + special_steps(css) * 3
    )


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
