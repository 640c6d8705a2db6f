"""Reads a block of CSS declarations, and keeps the longhands that bear on what can be seen.

An invalid declaration is dropped, as a browser drops it. Otherwise `display:none; display:x` would
hide text from the reader but not from us.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from spamfilter.caching import cached_if_short
from spamfilter.mail.html.tree import Budget
from spamfilter.mail.html.values import CACHED_CHARACTERS, NUMBER, cached, color, pixels

_CACHED_DECLARATIONS, _DECLARATION_CHARACTERS = 4096, 100
STEPS_PER_DECLARATION = 4

STRING = r""""(?>[^"\\\n]++|\\.)*+"?|'(?>[^'\\\n]++|\\.)*+'?"""
_PARENTHESES = r"\([^()]*+\)?"
for _ in range(4):  # deeper ones end early, which spoils only a value that is not understood
    _PARENTHESES = rf"""\((?>[^()"']++|{STRING}|{_PARENTHESES})*+\)?"""
GROUP = rf"""\\.?|{STRING}|{_PARENTHESES}|\[(?>[^\]"']++|{STRING})*+\]?"""  # holds no separator

_DECLARATION = re.compile(rf"""(?>[^;"'(\[{{\\]++|{GROUP}|\{{[^}}]*+\}}?)++""", re.S)
_NOTHING: dict[str, str] = {}
_SPECIAL = re.compile(r"""["'(\[{\\*]""")  # without these, every semicolon ends a declaration
_WORD = re.compile(rf"""(?>[^ ,/"'(\[\\]++|{GROUP})++""", re.S)
_COMMENT = re.compile(
    rf"""(\\.|{STRING}|url\([^"')]*+)|/\*(?>[^*]++|\*(?!/))*+(?:\*/)?""", re.S | re.I
)
_ESCAPE = re.compile(r"\\(?:([0-9a-fA-F]{1,6})\s?|(.))", re.S)
_ARGUMENTS = re.compile(r"\((?<!url\()[^)]*+")
_BARE_NUMBER = re.compile(NUMBER)
_UNKNOWN_FUNCTION = re.compile(
    r"(?:[a-z]++\([^()]*?)?(?:calc|min|max|clamp|round|abs|color-mix|light-dark)\(|[a-z]++\(from "
)
_BARE_HEX = re.compile(r"[0-9a-f]{3}|[0-9a-f]{6}")

FONT_SIZES = {
    "xx-small": "9px", "x-small": "10px", "small": "13px", "medium": "16px", "large": "18px",
    "x-large": "24px", "xx-large": "32px", "xxx-large": "48px", "smaller": "83%", "larger": "120%",
}  # fmt: skip
_WIDE_KEYWORDS = frozenset(("inherit", "initial", "unset", "revert", "revert-layer"))
_SIDES = ("top", "right", "bottom", "left")
_KEYWORDS = {
    name: re.compile(values)
    for name, values in {
        "display": r"none|contents|list-item|(?:inline-)?(?:table|flex|grid)|inline-block|ruby"
        r"|table-(?:cell|caption|(?:row|column)(?:-group)?|(?:header|footer)-group)|flow-root"
        r"|(?:block|inline)(?: (?:flow|flow-root|flex|grid|table))?"
        r"|-webkit-(?:inline-)?(?:box|flex)",
        "visibility": "visible|hidden|collapse",
        "content-visibility": "visible|hidden|auto",
        "position": "static|relative|absolute|fixed|sticky",
        "float": "none|left|right",
        "overflow-x": "visible|hidden|clip|scroll|auto",
        "overflow-y": "visible|hidden|clip|scroll|auto",
    }.items()
}
_SIZES = frozenset(
    ("width", "height", "max-width", "max-height", "min-width", "min-height", "font-size",
     *(f"padding-{side}" for side in _SIDES))
)  # fmt: skip
_OFFSETS = frozenset(("text-indent", "margin-left", "margin-top", *_SIDES))
_LENGTH_KEYWORDS = frozenset(("auto", "none", "fit-content", "max-content", "min-content"))
_COLORS = frozenset(("color", "background-color", "text-fill-color", "text-stroke-color"))
_NUMBERS = frozenset(("opacity", "zoom", "line-height"))
_UNCHECKED = frozenset(
    ("background-image", "background-clip", "clip", "clip-path", "filter", "transform", "scale",
     "translate", "text-shadow")
)  # fmt: skip
_LONGHANDS = frozenset((*_KEYWORDS, *_SIZES, *_OFFSETS, *_COLORS, *_NUMBERS, *_UNCHECKED))
_PREFIXED = ("text-fill-color", "text-stroke", "text-stroke-color", "background-clip", "clip-path",
             "filter", "transform")  # fmt: skip
_ALIASES = {f"-webkit-{name}": name for name in _PREFIXED} | {
    "margin-inline-start": "margin-left", "margin-block-start": "margin-top",
    "inline-size": "width", "block-size": "height",
    "max-inline-size": "max-width", "max-block-size": "max-height",
}  # fmt: skip
_BACKGROUND_WORD = re.compile(
    r"none|(?:no-)?repeat(?:-[xy])?|space|round|scroll|fixed|local|center|cover|contain|auto"
    rf"|(?:border|padding|content)-box|{'|'.join((*_SIDES, *sorted(_WIDE_KEYWORDS)))}"
)


Declared = dict[str, str]


class Block(NamedTuple):
    """A value that uses var() is kept as it was written, under a name that may be a shorthand."""

    normal: Declared
    important: Declared
    has_variables: bool
    steps: float  # that it takes to read


def without_comments(css: str) -> str:
    return _COMMENT.sub(lambda match: match[1] or " ", css) if "/*" in css else css


def words(value: str) -> list[str]:
    return _WORD.findall(value)


def read_block(css: str, has_quirks: bool, budget: Budget) -> Block:
    """A long block is paid for before it is read. A short one cannot take long."""
    if is_long := len(css) > CACHED_CHARACTERS:
        budget.spend(steps_to_read(css))
    block = _BLOCK_READERS[has_quirks](css)
    budget.spend(0 if is_long else block.steps)
    return block


def steps_to_read(css: str) -> float:
    """The arguments of functions cost the most, and `all` stands for many declarations."""
    css = css.lower()
    declarations = css.count(";") + 1 + 10 * css.count("all")
    words = sum(map(css.count, " \t\n,/"))
    arguments = sum(map(len, _ARGUMENTS.findall(css)))
    return (
        len(css) / 30
        + declarations * STEPS_PER_DECLARATION
        + words / 2
        + arguments * 2
        + special_steps(css) * 3
    )


def special_steps(css: str) -> float:
    """The price of the characters at which the patterns for CSS have to stop."""
    return sum(map(css.count, "\"'([\\*")) / 3


def is_supported(declaration: str) -> bool:
    return bool(_BLOCK_READERS[False](declaration).normal)


def _read_block(css: str, read: Callable[[str], Block]) -> Block:
    normal: Declared = {}
    important: Declared = {}
    is_plain = not _SPECIAL.search(css)
    declarations = css.split(";") if is_plain else _DECLARATION.findall(without_comments(css))
    has_variables, steps = False, STEPS_PER_DECLARATION + (0 if is_plain else len(css) / 10)
    for its_normal, its_important, its_variables, its_steps in map(read, declarations):
        normal |= its_normal
        important |= its_important
        has_variables |= its_variables
        steps += its_steps
    return Block(normal, important, has_variables, steps)


def _read_declaration(declaration: str, has_quirks: bool) -> Block:
    has_escape = "\\" in declaration
    unescaped = _ESCAPE.sub(_unescaped, declaration) if has_escape else declaration
    name, _, value = unescaped.lower().partition(":")
    name = name.strip()
    name = _ALIASES.get(name, name)
    is_known = name in PROPERTIES or name[:2] == "--"
    steps = steps_to_read(declaration) if is_known or has_escape else 2 + len(declaration) / 30
    if not is_known:
        return Block(_NOTHING, _NOTHING, False, steps)
    before, sign, after = value.rpartition("!")
    is_important = bool(sign) and after.strip() == "important"
    value = " ".join((before if is_important else value).split())
    has_variables = name[:2] == "--" or "var(" in value
    declared = {name: value} if has_variables else dict(longhands(name, value, has_quirks))
    normal, important = (_NOTHING, declared) if is_important else (declared, _NOTHING)
    return Block(normal, important, has_variables, steps)


def _block_reader(has_quirks: bool) -> Callable[[str], Block]:
    """Caches declarations too: blocks vary, but most declarations recur in all mail."""
    remember = cached_if_short(_CACHED_DECLARATIONS, _DECLARATION_CHARACTERS)
    read = remember(lambda declaration: _read_declaration(declaration, has_quirks))
    return cached(lambda css: _read_block(css, read))


_BLOCK_READERS = {has_quirks: _block_reader(has_quirks) for has_quirks in (False, True)}


def _unescaped(escape: re.Match[str]) -> str:
    """Only a letter or a hyphen can be part of a name that we know."""
    character = escape[2] or chr(min(int(escape[1], 16), 127))
    return character if character.isalpha() or character == "-" else "_"


def longhands(name: str, value: str, has_quirks: bool) -> Iterator[tuple[str, str]]:
    if not value:
        return
    expand = _SHORTHANDS.get(name)
    for longhand, part in expand(value).items() if expand else [(name, value)]:
        if longhand in _LONGHANDS and (checked := _checked(longhand, part, has_quirks)):
            yield longhand, checked


def _checked(name: str, value: str, has_quirks: bool) -> str | None:
    """The value, if it is valid. Quirks mode allows a colour without "#", a length without unit."""
    if value in _WIDE_KEYWORDS or name in _UNCHECKED:
        return value
    if name in _KEYWORDS:
        return value if _KEYWORDS[name].fullmatch(value) else None
    if name in _COLORS:
        if has_quirks and _BARE_HEX.fullmatch(value):
            return f"#{value}"
        return value if _is_color(value) else None
    if name == "font-size":
        value = FONT_SIZES.get(value, value)
    elif value in (("normal",) if name in _NUMBERS else _LENGTH_KEYWORDS):
        return value
    length = pixels(value)
    if length is None:
        return value if _is_unknown_function(value) else None
    if name in _NUMBERS:
        return value
    if length < 0 and name in _SIZES and "(" not in value:
        return None
    return None if length and not has_quirks and _BARE_NUMBER.fullmatch(value) else value


def _is_color(value: str) -> bool:
    return value == "currentcolor" or bool(color(value)) or _is_unknown_function(value)


def _is_unknown_function(value: str) -> bool:
    """Whether a browser may work the value out, though we cannot."""
    return _UNKNOWN_FUNCTION.match(value) is not None


def _font(value: str) -> dict[str, str]:
    if value in _WIDE_KEYWORDS:
        return {"font-size": value}
    if value in ("caption", "icon", "menu", "message-box", "small-caption", "status-bar"):
        return {"font-size": "small"}
    for word in words(value)[:-1]:  # a family must follow the size
        is_weight = word.isdigit() and word != "0"
        if word in FONT_SIZES or (not is_weight and pixels(word) is not None):
            return {"font-size": word, "line-height": "0" if "/0 " in value else "normal"}
    return {}


def _background(value: str) -> dict[str, str]:
    declared = {"background-color": "transparent", "background-image": "none"}
    for word in words(value):
        if word.startswith(("url(", "image-set(")) or "gradient(" in word:
            declared["background-image"] = word
        elif _is_color(word):
            declared["background-color"] = word
        elif word == "text":
            declared["background-clip"] = word
        elif not _BACKGROUND_WORD.fullmatch(word) and pixels(word) is None:
            return {}
    return declared


def _sides(prefix: str) -> Callable[[str], dict[str, str]]:
    names = [prefix + side for side in _SIDES]

    def expand(value: str) -> dict[str, str]:
        parts = words(value)
        if not 0 < len(parts) <= 4:
            return {}
        return dict(zip(names, [*parts, parts[1]] if len(parts) == 3 else parts * 4, strict=False))

    return expand


_SHORTHANDS: dict[str, Callable[[str], dict[str, str]]] = {
    "font": _font,
    "background": _background,
    "margin": _sides("margin-"),
    "padding": _sides("padding-"),
    "inset": _sides(""),
    "overflow": lambda value: {"overflow-x": value.split()[0], "overflow-y": value.split()[-1]},
    "text-stroke": lambda value: {"text-stroke-color": next(filter(color, words(value)), "")},
    "all": lambda value: dict.fromkeys(_LONGHANDS, value) if value in _WIDE_KEYWORDS else {},
}


PROPERTIES = frozenset((*_LONGHANDS, *_SHORTHANDS, *_ALIASES))
