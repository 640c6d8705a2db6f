"""Builds the WHATWG tree of a document if the budget can pay for it, or reads its tags without one.

The work that a message's HTML may cost is counted in steps, not timed, so that a message is read
the same way on every machine. A step is about a microsecond, and each cost is the worst case on
hostile documents. Reading tags without a tree takes linear time, and is not counted.
"""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import filterfalse, islice
from operator import itemgetter

import turbohtml
from turbohtml import unescape

from spamfilter.mail import budgets

# Leaves time within 150 ms to read the document again without styles.
STEPS = 80_000
_STEPS_PER_DOCUMENT = 40
_STEPS_PER_TAG = 4  # under 500 open elements, which many tags make the parser search
_STEPS_PER_ELEMENT = 2  # to walk it and the text after it
_STEPS_PER_COPY = 0.3
_CHARACTERS_PER_COPY = 100  # a copy of a long tag counts as several

_MOST_TAGS = 2000  # distinct ones, in which links are looked for if there is no tree
_TAG_CHARACTERS = 100  # so that one tag cannot fill the budget for markup

BLOCKS = frozenset(
    ("address", "article", "aside", "blockquote", "body", "center", "dd", "details", "dialog",
     "dir", "div", "dl", "dt", "fieldset", "figcaption", "figure", "footer", "form", "h1", "h2",
     "h3", "h4", "h5", "h6", "header", "hgroup", "hr", "html", "legend", "li", "listing", "main",
     "menu", "nav", "ol", "optgroup", "option", "p", "plaintext", "pre", "search", "section",
     "summary", "ul", "xmp")
)  # fmt: skip

# What follows a tag's name, as the WHATWG tokenizer reads it, up to the ">" or the source's end.
_ATTRIBUTES = r"""(?>[\s/]++|[^\s/>][^\s/>=]*+(?>\s*+=\s*+(?:"[^"]*+"?|'[^']*+'?|[^\s>]*+))?+)*+"""

_COMMENT = r"!--(?:-?>|(?>[^-]++|-(?!-!?>))*+(?:--!?>)?)"
_UNSHOWN = "(?=[st])(?:{})".format(
    "|".join(
        rf"{name}(?=[\s/>]){_ATTRIBUTES}(?>[^<]++|<(?!/{name}[\s/>]))*+"
        for name in ("style", "script", "title")
    )
)
_OPENING_TAG = re.compile(
    rf"<(?=[a-z!?\[])(?:{_COMMENT}|{_UNSHOWN}|([!?]?[a-z\[][^<>]*+)>)", re.I | re.A
)

_GAPS = frozenset((*BLOCKS, "br", "button", "caption", "img", "table", "td", "th"))
# In this pattern and in _CERTAIN_MARKUP, the group is the name of a tag.
_MARKUP = re.compile(
    rf"<(?=[a-z!?/])(?:{_UNSHOWN}|/?([a-z][^\s/>]*+)(?:>|{_ATTRIBUTES}>?)|{_COMMENT}|[^>]*+>?)",
    re.I | re.A,
)
# After these, only the tree builder knows where a comment, a style or a tag ends.
_AMBIGUOUS = re.compile(
    r"<(?:svg|math|script|textarea|xmp|plaintext|iframe|noembed|noframes)[\s/>]"
)
_CERTAIN_MARKUP = re.compile(r"<(?=[a-zA-Z/!?])/?(\w*+)[^<>]*+>")
_TARGET = re.compile(
    r"""<(?:(img)|a|area|form)\s(?:[^<]*?\s)??(?:(?:xlink:)?href|src|action)\s*+=[\s"']*+"""
    r"""([^\s"'<]+)""",
    re.I | re.A,
)
_FORMATTING_TAG = re.compile(
    r"<(a|b|big|code|em|font|i|nobr|s|small|strike|strong|tt|u)"
    rf"(?=[\s/>])(?=({_ATTRIBUTES})(>[^<]{{0,999}}+</\1>)?)",
    re.I | re.A,
)


class OverBudgetError(Exception):
    pass


class Budget:
    def __init__(self, steps: float) -> None:
        self.left = steps

    def spend(self, steps: float) -> None:
        self.left -= steps
        if self.left < 0:
            raise OverBudgetError


class Tree:
    def __init__(self, source: str, budget: Budget) -> None:
        tags = source.count("<")
        budget.spend(_STEPS_PER_DOCUMENT + tags * _STEPS_PER_TAG)
        self.source = source
        self.budget = budget
        self._check_copies(tags)
        self.document = turbohtml.parse(
            source, positions=False, allow_declarative_shadow_roots=False
        )
        assert self.document.root  # the parser always makes <html>
        self.root = self.document.root
        self.elements = len(self.document.select("*"))
        budget.spend(self.elements * _STEPS_PER_ELEMENT)
        # turbohtml does not tell the mode, but only in quirks mode do classes ignore case.
        classes = self.root.attr("class")
        self.root.attrs["class"] = "Q"
        self.has_quirks = self.root.matches(".q")
        if classes is None:
            del self.root.attrs["class"]
        else:
            self.root.attrs["class"] = classes

    @cached_property
    def characters(self) -> int:
        """An upper bound on the length of all attributes, the parser's copies included."""
        longest = max((len(attributes) for _, attributes in self._left_open), default=0)
        return len(self.source) + self.elements * longest

    @cached_property
    def _left_open(self) -> Counter[tuple[str, str]]:
        """The names and attributes of the formatting tags that are not closed at once.

        Those inside comments and other tags count too: only the parser knows which are real.
        """
        unclosed = []
        for tag in _FORMATTING_TAG.finditer(self.source):
            name, attributes, end = tag.groups()
            self.budget.spend(1 + len(attributes) / 20)
            if not end:
                unclosed.append((name, attributes))
        return Counter(unclosed)

    def _check_copies(self, tags: int) -> None:
        """Refuses a source from which the parser might build a tree that is far larger.

        A formatting element that is left open is copied into each later paragraph. The parser
        keeps at most one link open, and three of any other tag with the same attributes.
        """
        affordable = self.budget.left / _STEPS_PER_COPY
        if tags * (tags + len(self.source) / _CHARACTERS_PER_COPY) <= affordable:
            return
        link = others = 0.0
        for (name, attributes), count in self._left_open.items():
            weight = 1 + len(attributes) / _CHARACTERS_PER_COPY
            if name in "aA":
                link = max(link, weight)
            else:
                others += weight * min(count, 3)
        if tags * (link + others) > affordable:
            raise OverBudgetError


def opening_tags(source: str) -> Iterator[str]:
    """The distinct ones, without their brackets. The source is read only as far as is needed."""
    tags, seen = map(itemgetter(1), _OPENING_TAG.finditer(source)), set[str | None]([None])
    for tag in islice(filterfalse(seen.__contains__, tags), _MOST_TAGS):
        seen.add(tag)
        yield tag


def markup_of(source: str) -> list[str]:
    """The first opening tags, as far as an extract has room for them."""
    tags, room = [], budgets.MARKUP_CHARACTERS
    for tag in opening_tags(source):
        tags.append(tag[:_TAG_CHARACTERS])
        if (room := room - len(tags[-1]) - 1) < 0:
            break
    return tags


def without_tags(source: str) -> str:
    """All the text, whether it is shown or not."""
    pieces = (_CERTAIN_MARKUP if _AMBIGUOUS.search(source.lower()) else _MARKUP).split(source)
    gaps = {name: " " if name and name.lower() in _GAPS else "" for name in set(pieces[1::2])}
    pieces[1::2] = map(gaps.__getitem__, pieces[1::2])
    return unescape("".join(pieces))


def targets(source: str) -> tuple[list[tuple[str, str]], list[str]]:
    """The links, with no text, and the images of the opening tags."""
    matches = _TARGET.findall("<" + "<".join(opening_tags(source)))
    return (
        [(unescape(url), "") for image, url in matches if not image],
        [unescape(url) for image, url in matches if image],
    )
