"""CSS lengths and colours. Their readers take lower-case text, and give None for a bad value."""

import re
from math import isfinite

from tinycss2.ast import IdentToken  # type: ignore[import-untyped]
from tinycss2.color4 import parse_color  # type: ignore[import-untyped]

from spamfilter.caching import cached_if_short

Color = tuple[float, float, float, float]  # red, green, blue and alpha, each from 0 to 1

# The window: wider than the 480 to 800 px at which mail templates switch to their phone layout.
WIDTH, HEIGHT = 1000, 800
FONT_SIZE = 16.0  # the default of browsers
# Few inline styles of real mail are longer, and one bulk mail has about 25 distinct ones.
CACHED_CHARACTERS = 500
_CACHED_VALUES = 1024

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
