"""Finds the elements that a CSS selector matches, at a price that is known beforehand.

turbohtml matches each compound selector, such as `td.wide`, in one pass over the tree. The
combinators between compounds are applied here, to whole sets of elements, because native matching
cannot be stopped once the budget is spent.
"""

import re
from functools import cached_property

from turbohtml import Element, Node
from turbohtml.convert import css_specificity

from spamfilter.mail.html.declarations import GROUP, STRING
from spamfilter.mail.html.sheets import split_selectors
from spamfilter.mail.html.tree import Tree

Specificity = tuple[int, int, int]

_STEPS_PER_SELECTOR = 2
_STEPS_PER_TEST = 0.02  # of one simple selector on one element, in native code
_STEPS_PER_CHARACTER = 0.001  # of the attributes that native code searches
_STEPS_PER_VISIT = 0.3  # of one element, in Python

_COMPOUND = re.compile(
    rf"""\s*+([>+~]?)\s*+((?>[^\s>+~"'(\[\\]++|\\[0-9a-fA-F]{{1,6}}\s?|{GROUP})*+)""", re.S
)
_LEADING_NAME = re.compile(r"[\w\s>+~*-]*+([.#][\w-]++)(?!\\)")
_PSEUDO_ELEMENT = re.compile(
    r"::(?:-webkit-[\w-]+|selection|marker|placeholder|backdrop)"
    r"|::?(?:before|after|first-line|first-letter)\b",
    re.I,
)
# turbohtml accepts a name that starts with a digit, and an undeclared namespace. Browsers do not.
_INVALID = re.compile(r"[.#]-?\d|\w\|")
_LITERAL = re.compile(rf"""\\.|\[(?>[^\]"']++|{STRING})*+\]?|\([\dn\s+-]*+\)""", re.S)
_SIMPLE_SELECTOR = re.compile(r"[.#:\[,(]")
# Each of these makes the matcher look at other elements, at worst at all of them.
_INNER_COMBINATOR = re.compile(r"(?<![\s>+~,(])[\s>+~]++(?![,)])|:has|\(\s*[>+~]", re.I)
_COUNTING = re.compile(r":nth|-of-type|:lang|:dir|abled|:default|:checked|:read|\\", re.I)


class Matcher:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._spend = tree.budget.spend
        self._compounds: dict[str, set[Element]] = {}

    def matches(self, selectors: str) -> list[tuple[Specificity, set[Element]]]:
        """The specificity and the matching elements of each selector in a list.

        As in a browser, one invalid selector voids the whole list.
        """
        self._spend((1 + selectors.count(",")) * _STEPS_PER_SELECTOR + len(selectors) / 10)
        matched = []
        try:
            for selector in split_selectors(selectors):
                name = _LEADING_NAME.match(selector)
                if name and name[1].lower() not in self._names:
                    continue  # most rules of a template are for classes that it does not use
                if not _PSEUDO_ELEMENT.search(selector) and (elements := self._select(selector)):
                    matched.append((css_specificity(selector)[0], elements))
            if matched and _INVALID.search(_LITERAL.sub("x", selectors)):
                return []
            if matched and "," in selectors:
                css_specificity(_PSEUDO_ELEMENT.sub(":hover", selectors))
        except (ValueError, RecursionError):
            return []
        return matched

    @cached_property
    def _names(self) -> dict[str, None]:
        """The classes and ids of the document, as selectors in lower case."""
        return {
            sign + name: None
            for sign, values in self._name_attributes.items()
            for name in values.lower().split()
        }

    @cached_property
    def _name_attributes(self) -> dict[str, str]:
        joined = {}
        for sign, attribute in ((".", "class"), ("#", "id")):
            values = []
            for element in self._tree.document.select(f"[{attribute}]"):
                values.append(element.attr(attribute) or "")
                self._spend(_STEPS_PER_VISIT + len(values[-1]) / 10)
            joined[sign] = " ".join(values)
        return joined

    def _select(self, selector: str) -> set[Element]:
        self._spend(_STEPS_PER_SELECTOR + len(selector) / 5)
        matched: set[Element] = set()
        for place, (combinator, compound) in enumerate(_COMPOUND.findall(selector)):
            if not compound:
                continue
            candidates = self._compound(compound)
            matched = self._combined(matched, combinator, candidates) if place else candidates
            if not matched:
                break
        return matched

    def _compound(self, compound: str) -> set[Element]:
        if compound not in self._compounds:
            self._spend(self._price(compound))
            self._compounds[compound] = set(self._tree.document.select(compound))
            self._spend(len(self._compounds[compound]) * _STEPS_PER_VISIT)
        return self._compounds[compound]

    def _price(self, compound: str) -> float:
        elements = self._tree.elements
        if compound.isalnum():
            return 2 + elements * _STEPS_PER_TEST
        characters = 2 * sum(map(len, self._name_attributes.values()))
        if "[" in compound:  # a search may compare the whole value at each place
            characters = self._tree.characters * (2 + ("*=" in compound) * len(compound) // 3)
        one_pass = elements * _STEPS_PER_TEST + characters * _STEPS_PER_CHARACTER
        if _COUNTING.search(compound):
            one_pass += elements * elements * _STEPS_PER_TEST / 10
        price = 5 + one_pass * (1 + len(_SIMPLE_SELECTOR.findall(compound, 1)))
        if "(" in compound:
            depth = len(_INNER_COMBINATOR.findall(_LITERAL.sub("x", compound)))
            price *= float(elements) ** min(depth, 20)  # a higher power could overflow
        return price

    def _combined(self, left: set[Element], combinator: str, right: set[Element]) -> set[Element]:
        """The elements of `right` that the combinator links to an element of `left`."""
        self._spend(1 + len(right) * _STEPS_PER_VISIT)
        if combinator == ">":
            return {element for element in right if element.parent in left}
        # For each node visited: whether a search through it reaches `left`. None is visited twice.
        known: dict[Node, bool] = dict.fromkeys(left, True)
        matched = set()
        visits = len(left)
        for element in right:
            passed, is_found = [], False
            for node in element.previous_siblings if combinator else element.ancestors:
                visits += 1
                if combinator == "+":
                    if isinstance(node, Element):
                        is_found = node in left
                        break
                elif node in known:
                    is_found = known[node]
                    break
                else:
                    passed.append(node)
            known.update(dict.fromkeys(passed, is_found))
            if is_found:
                matched.add(element)
        self._spend((visits + 3 * len(right)) * _STEPS_PER_VISIT)
        return matched
