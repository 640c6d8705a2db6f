"""Reads a style sheet, and keeps the rules that apply in a desktop window with a light theme."""

import operator
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from spamfilter.mail.html.declarations import GROUP, is_supported, special_steps, without_comments
from spamfilter.mail.html.tree import Budget
from spamfilter.mail.html.values import HEIGHT, WIDTH, pixels

_STEPS_PER_BRACE = 1.5
_STEPS_PER_CONDITION_CHARACTER = 1

_UP_TO_BRACE = re.compile(rf"""((?>[^{{}}"'(\[\\]++|{GROUP})*+)([{{}}]|\Z)""", re.S)
_SELECTOR = re.compile(rf"""(?>[^,"'(\[\\]++|{GROUP})++""", re.S)
_STATEMENTS = re.compile(rf"""(?>\s++|<!--|-->|@(?>[^;"'(\[\\]++|{GROUP})*+;)*+""", re.S)
_AT_RULE = re.compile(r"@([\w-]*)(.*)", re.S)
_CONDITION_TOKEN = re.compile(r"\(([^():<>=]++[:<>=](?>[^()]++|\([^()]*+\))*+)\)|([()]|[^\s()]+)")
_COMPARISON = re.compile(r"([<>]=?|=)")
_COMPARE = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
            "=": operator.eq}  # fmt: skip
_WINDOW_SIZES = {"width": WIDTH, "height": HEIGHT, "device-width": WIDTH, "device-height": HEIGHT,
          "device-pixel-ratio": 1, "color": 8}  # fmt: skip
_TRUE_MEDIA = frozenset(
    ("all", "screen", "color", "width", "height", "hover", "pointer", "orientation:landscape",
     "prefers-color-scheme:light", "prefers-reduced-motion:no-preference", "hover:hover",
     "pointer:fine", "forced-colors:none", "scripting:none")
)  # fmt: skip


class StyleRule(NamedTuple):
    selectors: str
    declarations: str
    is_unlayered: bool = True  # which outranks the rules inside @layer


def split_selectors(selectors: str) -> list[str]:
    return _SELECTOR.findall(selectors) if "," in selectors else [selectors]


def rules(css: str, budget: Budget) -> Iterator[StyleRule]:
    budget.spend(
        len(css) / 30 + (css.count("{") + css.count("}")) * _STEPS_PER_BRACE + special_steps(css)
    )
    # The open blocks, each as a rule with no declarations, or as None if it does not apply.
    blocks: list[StyleRule | None] = [StyleRule("", "")]
    stray = ""  # a "}" that closes nothing is part of the next selector, and spoils it
    for text, brace in _UP_TO_BRACE.findall(without_comments(css)):
        outer = blocks[-1]
        if brace == "{":
            if outer and outer.selectors and ";" in text:
                declarations, _, text = text.rpartition(";")
                yield StyleRule(outer.selectors, declarations, outer.is_unlayered)
            blocks.append(outer and _opened(stray + text, outer, budget))
            stray = ""
        elif len(blocks) == 1:
            stray = "}"
        else:
            blocks.pop()
            if outer and outer.selectors and ":" in text:
                yield StyleRule(outer.selectors, text, outer.is_unlayered)


def _opened(prelude: str, outer: StyleRule, budget: Budget) -> StyleRule | None:
    prelude = _STATEMENTS.sub("", prelude, 1).rstrip()
    if at_rule := _AT_RULE.match(prelude):
        name, condition = at_rule[1].lower(), at_rule[2]
        if name == "layer":
            return outer._replace(is_unlayered=False)
        applies = (name == "media" and media_applies(condition, budget)) or (
            name == "supports" and _holds(condition, is_supported, budget)
        )
        return outer if applies else None
    if outer.selectors:
        budget.spend(len(outer.selectors) * len(prelude) / 5)
        prelude = ",".join(
            inner.replace("&", parent) if "&" in inner else f"{parent} {inner}"
            for parent in split_selectors(outer.selectors)
            for inner in split_selectors(prelude)
        )
    return StyleRule(prelude, "", outer.is_unlayered) if prelude else None


def media_applies(queries: str, budget: Budget) -> bool:
    return not queries.strip() or any(
        _holds(query, _has_feature, budget) for query in queries.split(",")
    )


def _holds(condition: str, test: Callable[[str], bool], budget: Budget) -> bool:
    """Evaluates tests joined by "and", "or", "not" and parentheses."""
    budget.spend(2 + len(condition) * _STEPS_PER_CONDITION_CHARACTER)
    groups: list[list[str | bool]] = [[]]
    for feature, word in _CONDITION_TOKEN.findall(condition.lower()):
        if word == "(":
            groups.append([])
        elif word == ")" and len(groups) > 1:
            inner = groups.pop()
            groups[-1].append(_joined(inner))
        elif word != "only":
            groups[-1].append(word if word in ("and", "or", "not") else test(feature or word))
    return _joined(groups[0])


def _joined(group: list[str | bool]) -> bool:
    is_true = True in group and ("or" in group or False not in group)
    return is_true != ("not" in group)


def _has_feature(feature: str) -> bool:
    name, colon, value = map(str.strip, feature.replace("-webkit-", "").partition(":"))
    if name + colon + value in _TRUE_MEDIA:
        return True
    if colon:
        sign = {"min-": ">=", "max-": "<="}.get(name[:4])
        terms = [name[4:], sign, value] if sign else [name, "=", value]
    else:
        terms = [term.strip() for term in _COMPARISON.split(name)]
    numbers = [_WINDOW_SIZES.get(term) or pixels(term) for term in terms[::2]]
    return len(terms) > 1 and all(
        left is not None and right is not None and _COMPARE[sign](left, right)
        for left, sign, right in zip(numbers, terms[1::2], numbers[1:], strict=False)
    )
