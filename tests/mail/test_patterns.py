r"""Keeps out the regular expressions that Debian 12's Python 3.11.2 matches wrongly.

When a round of a possessively repeated group fails, that Python goes on from where the round gave
up, not from where it began (CPython issues 100061 and 106052). So `(?:ab?c)*+` matches "a". An
atomic group puts the position back, so `(?>ab?c)*+` is right everywhere, and means the same. A
repeated character or class, as in `\s*+`, is not affected. `(?>(?:ab?c)*)` would be right too, but
takes memory for every round.
"""

import ast
import re
from pathlib import Path

import pytest

import spamfilter

_TOKEN = re.compile(
    r"\\.|\(\)|\[\^?\]?(?:\\.|[^\]\\])*\]|(?P<open>\((?:\?>)?)"
    r"|(?P<close>\))(?P<possessive>(?:[*+?]|\{[^{}]*\})\+)?",
    re.S,
)


def text_of(node):
    """What an f-string inserts may be a group."""
    if isinstance(node, ast.JoinedStr):
        return "".join(text_of(part) or "(?:x)" for part in node.values)
    value = node.value if isinstance(node, ast.Constant) else ""
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def is_mishandled(pattern):
    groups = []
    for token in _TOKEN.finditer(pattern):
        if token["open"]:
            groups.append(token["open"])
        elif token["close"]:
            is_atomic = bool(groups) and groups.pop() == "(?>"
            if token["possessive"] and not is_atomic:
                return True
    return False


def mishandled_lines(node):
    if not isinstance(node, ast.Constant | ast.JoinedStr):
        return [line for child in ast.iter_child_nodes(node) for line in mishandled_lines(child)]
    return [node.lineno] if is_mishandled(text_of(node)) else []


@pytest.mark.parametrize(
    ("source", "is_found"),
    [
        ('"(?:ab?c)*+"', True),
        ('b"(?>x(a|b){1,9}+)"', True),
        ('f"{GROUP}?+"', True),
        ('START + ")++"', True),
        ('f"(?>[(]|{GROUP})*+"', False),
        (r'r"\)*+[)]++(?:ab)*"', False),
    ],
)
def test_the_form_is_recognised(source, is_found):
    assert bool(mishandled_lines(ast.parse(source))) == is_found


def test_only_atomic_groups_are_repeated_possessively():
    sources = {path: path.read_text() for path in Path(spamfilter.__file__).parent.rglob("*.py")}
    found = [
        f"{path}:{line}"
        for path, source in sources.items()
        if re.search(r"[*+?}]\+", source)
        for line in mishandled_lines(ast.parse(source))
    ]
    assert found == [], "write (?>...)*+ in place of (?:...)*+"
