"""The syntax of CSS, in three layers: values, blocks of declarations, and style sheets.

An invalid declaration is dropped, as a browser drops it. Otherwise `display:none; display:x` would
hide text from the reader but not from us.
"""

import operator
import re
from collections.abc import Callable, Iterator
from math import isfinite
from typing import NamedTuple

from tinycss2.ast import IdentToken  # type: ignore[import-untyped]
from tinycss2.color4 import parse_color  # type: ignore[import-untyped]

from spamfilter.caching import cached_if_short
from spamfilter.mail.html.tree import Budget

Color = tuple[float, float, float, float]  # red, green, blue and alpha, each from 0 to 1

# The window: wider than the 480 to 800 px at which mail templates switch to their phone layout.
WIDTH, HEIGHT = 1000, 800
FONT_SIZE = 16.0  # the default of browsers

# Few inline styles of real mail are longer, and one bulk mail has about 25 distinct ones.
CACHED_CHARACTERS = 500
_CACHED_VALUES = 1024
_CACHED_DECLARATIONS, _DECLARATION_CHARACTERS = 4096, 100
STEPS_PER_DECLARATION = 4

# Values: lengths and colours. Their readers take lower-case text, and give None for a bad value.

_PIXELS = {
    "": 1, "px": 1, "pt": 4 / 3, "pc": 16, "in": 96, "cm": 37.8, "mm": 3.78, "q": 0.945,
    "rem": FONT_SIZE, "vw": WIDTH / 100, "vh": HEIGHT / 100, "vmax": WIDTH / 100,
    "vmin": HEIGHT / 100,
}  # fmt: skip
_EMS = {"em": 1, "ex": 0.5, "ch": 0.5, "lh": 1.2}
NUMBER = r"[+-]?(?:\d++(?:\.\d++)?|\.\d++)(?:e[+-]?\d++)?"
_DIMENSION = re.compile(rf"({NUMBER})([a-z]*|%)", re.A)
_INNERMOST_CALL = re.compile(r"(?:calc|(min|max|clamp)|)\(([^()]*+)\)")
_CALL_DEPTH = 8  # real mail nests two
_HEX = re.compile(r"#(?:[0-9a-f]{3,4}|[0-9a-f]{6}|[0-9a-f]{8})")
_COLOR_FUNCTION = re.compile(r"(?:rgba?|hsla?|hwb|(?:ok)?l(?:ab|ch)|color)\([^()]*+\)")
_NOT_HEX = re.compile(r"[^0-9a-f]")
_SYSTEM_COLORS = {"canvas": "white", "window": "white", "field": "white", "canvastext": "black",
                  "windowtext": "black"}  # fmt: skip


cached = cached_if_short(_CACHED_VALUES, CACHED_CHARACTERS)


def pixels(text: str, em: float = FONT_SIZE, whole: float = WIDTH) -> float | None:
    """A length or a plain number. `em` is the font size, and `whole` is what 100% stands for."""
    if "(" in text:
        return _calculated(text, em, whole)
    parts = _dimension(text)
    return parts and parts[0] + parts[1] * em + parts[2] * whole


@cached
def _dimension(text: str) -> tuple[float, float, float] | None:
    """In pixels, ems and wholes."""
    if not (match := _DIMENSION.fullmatch(text)):
        return None
    number, unit = max(-1e9, min(1e9, float(match[1]))), match[2]
    if unit in _PIXELS:
        return number * _PIXELS[unit], 0, 0
    if unit in _EMS:
        return 0, number * _EMS[unit], 0
    return (0, 0, number / 100) if unit == "%" else None


def _calculated(text: str, em: float, whole: float) -> float | None:
    def product(term: str) -> float:
        result = 1.0
        for factor in term.replace("/", "*/").split("*"):
            number = pixels(factor.strip("/ "), em, whole)
            if number is None:
                raise ValueError(factor)
            result = result / number if factor[0] == "/" else result * number
        return result

    def call(match: re.Match[str]) -> str:
        sums = sorted(
            sum(map(product, argument.replace(" - ", " + -1*").split(" + ")))
            for argument in match[2].split(",")
        )
        return str(sums[{"max": -1, "clamp": len(sums) // 2}.get(match[1], 0)])

    try:
        for _ in range(min(text.count("("), _CALL_DEPTH)):
            text = _INNERMOST_CALL.sub(call, text)
    except (ValueError, ZeroDivisionError):
        return None
    return None if "(" in text else pixels(text)


@cached
def color(text: str) -> Color | None:
    if _HEX.fullmatch(text):
        digits = text[1:] if len(text) > 5 else "".join(digit * 2 for digit in text[1:])
        red, green, blue, alpha, *_ = (byte / 255 for byte in bytes.fromhex(digits + "ff"))
        return red, green, blue, alpha
    if "(" in text and not _COLOR_FUNCTION.fullmatch(text):
        return None  # tinycss2 is slow, and the budget has paid only for arguments
    try:
        parsed = parse_color(
            text if "(" in text else IdentToken(0, 0, _SYSTEM_COLORS.get(text, text))
        )
        if parsed is None or isinstance(parsed, str):
            return None
        channels = [channel or 0.0 for channel in parsed.coordinates]
        if parsed.space in ("hsl", "hwb"):
            channels = parsed.to("srgb").coordinates
        elif parsed.space.endswith(("lab", "lch")):  # taken as the grey of that lightness
            channels = [channels[0] / (1 if parsed.space.startswith("ok") else 100)] * 3
        red, green, blue = (max(0, min(1, part)) if isfinite(part) else 1 for part in channels)
    except (ArithmeticError, ValueError):  # tinycss2 raises on some arguments
        return None
    return red, green, blue, parsed.alpha


def legacy_color(text: str) -> str | None:
    """The CSS for an attribute such as bgcolor, where HTML makes a colour of any text."""
    if not text or text == "transparent":
        return None
    if (text.isalpha() and color(text)) or (len(text) in (4, 7) and _HEX.fullmatch(text)):
        return text
    digits = _NOT_HEX.sub("0", text[:128].removeprefix("#"))
    size = max(1, -(-len(digits) // 3))
    parts = [digits[n * size : (n + 1) * size].ljust(size, "0")[-8:] for n in range(3)]
    while len(parts[0]) > 2 and all(part[0] == "0" for part in parts):
        parts = [part[1:] for part in parts]
    return "#" + "".join(part[:2].zfill(2) for part in parts)


# Declarations: of a block, only the longhands that bear on what can be seen are kept.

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
        + _special_steps(css) * 3
    )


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
    steps = steps_to_read(declaration)
    if "\\" in declaration:
        declaration = _ESCAPE.sub(_unescaped, declaration)
    name, _, value = declaration.lower().partition(":")
    name = name.strip()
    name = _ALIASES.get(name, name)
    if name not in _LONGHANDS and name not in _SHORTHANDS and name[:2] != "--":
        return Block(_NOTHING, _NOTHING, False, steps)
    before, sign, after = value.rpartition("!")
    is_important = bool(sign) and after.strip() == "important"
    value = " ".join((before if is_important else value).split())
    has_variables = name[:2] == "--" or "var(" in value
    declared = {name: value} if has_variables else dict(longhands(name, value, has_quirks))
    normal, important = (_NOTHING, declared) if is_important else (declared, _NOTHING)
    return Block(normal, important, has_variables, steps)


def _block_reader(has_quirks: bool) -> Callable[[str], Block]:
    """Templates differ in their blocks, but most declarations are the same in all mail."""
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


# Style sheets: only the rules are kept that apply in a desktop window with a light theme.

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


class Rule(NamedTuple):
    selectors: str
    declarations: str
    is_unlayered: bool = True  # which outranks the rules inside @layer


def split_selectors(selectors: str) -> list[str]:
    return _SELECTOR.findall(selectors) if "," in selectors else [selectors]


def rules(css: str, budget: Budget) -> Iterator[Rule]:
    budget.spend(
        len(css) / 30 + (css.count("{") + css.count("}")) * _STEPS_PER_BRACE + _special_steps(css)
    )
    # The open blocks, each as a rule with no declarations, or as None if it does not apply.
    blocks: list[Rule | None] = [Rule("", "")]
    stray = ""  # a "}" that closes nothing is part of the next selector, and spoils it
    for text, brace in _UP_TO_BRACE.findall(without_comments(css)):
        outer = blocks[-1]
        if brace == "{":
            if outer and outer.selectors and ";" in text:
                declarations, _, text = text.rpartition(";")
                yield Rule(outer.selectors, declarations, outer.is_unlayered)
            blocks.append(outer and _opened(stray + text, outer, budget))
            stray = ""
        elif len(blocks) == 1:
            stray = "}"
        else:
            blocks.pop()
            if outer and outer.selectors and ":" in text:
                yield Rule(outer.selectors, text, outer.is_unlayered)


def _special_steps(css: str) -> float:
    """The price of the characters at which the patterns for CSS have to stop."""
    return sum(map(css.count, "\"'([\\*")) / 3


def _opened(prelude: str, outer: Rule, budget: Budget) -> Rule | None:
    prelude = _STATEMENTS.sub("", prelude, 1).rstrip()
    if at_rule := _AT_RULE.match(prelude):
        name, condition = at_rule[1].lower(), at_rule[2]
        if name == "layer":
            return outer._replace(is_unlayered=False)
        applies = (name == "media" and media_applies(condition, budget)) or (
            name == "supports" and _holds(condition, _is_supported, budget)
        )
        return outer if applies else None
    if outer.selectors:
        budget.spend(len(outer.selectors) * len(prelude) / 5)
        prelude = ",".join(
            inner.replace("&", parent) if "&" in inner else f"{parent} {inner}"
            for parent in split_selectors(outer.selectors)
            for inner in split_selectors(prelude)
        )
    return Rule(prelude, "", outer.is_unlayered) if prelude else None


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


def _is_supported(declaration: str) -> bool:
    return bool(_BLOCK_READERS[False](declaration).normal)
