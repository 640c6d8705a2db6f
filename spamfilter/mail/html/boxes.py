"""What an element's own declarations do to its box: move, shrink, fade or clip it."""

import re
from math import cos, hypot, radians

from spamfilter.mail.html.declarations import words
from spamfilter.mail.html.values import HEIGHT, NUMBER, WIDTH, pixels

# No letter can be read through a slit of this many pixels. The usual trick has 0 or 1.
SLIT = 3
# Smaller offsets are ordinary spacing. They are not added up unless a larger one came first.
LEAST_OFFSET = 100
# A blur of this radius, in pixels, makes ordinary text a smudge.
BLUR = 8

EFFECTS = frozenset(
    ("opacity", "filter", "transform", "scale", "zoom", "clip", "clip-path", "overflow-x",
     "overflow-y", "content-visibility")
)  # fmt: skip
MOVES = frozenset(
    ("margin-left", "margin-top", "padding-left", "padding-top", "position", "transform",
     "translate")
)  # fmt: skip
_FUNCTION = re.compile(r"(?<![\w-])([\w-]++)\(((?>[^()]++|\([^()]*+\))*+)\)")
_DEGREES = re.compile(rf"({NUMBER})deg", re.A)
_CUTTING = ("hidden", "clip", "scroll", "auto")
_SIZES = ("width", "height", "max-width", "max-height")
_ACROSS, _DOWN = ("left", "right"), ("top", "bottom")
_ROOM = ("width", "min-width", "padding-left", "padding-right", "margin-left")


def _calls(value: str) -> list[tuple[str, list[str]]]:
    return [(name, words(arguments)) for name, arguments in _FUNCTION.findall(value)]


def _factor(text: str) -> float:
    number = pixels(text, whole=1)
    return 1 if number is None else number


def _transforms(declared: dict[str, str], display: str) -> list[tuple[str, list[str]]]:
    if display == "inline":
        return []
    calls = _calls(declared.get("transform", ""))
    return calls + [
        (name, words(declared[name])) for name in ("scale", "translate") if name in declared
    ]


def opacity(declared: dict[str, str]) -> float:
    result = max(0, min(1, _factor(declared.get("opacity", "1"))))
    for name, arguments in _calls(declared.get("filter", "")):
        if name == "opacity" and arguments:
            result *= max(0, min(1, _factor(arguments[0])))
        elif name == "blur" and arguments and (pixels(arguments[0]) or 0) >= BLUR:
            return 0
    return result


def scale(declared: dict[str, str], display: str) -> float:
    """The box's scale factor, along the axis where it is smaller."""
    result = abs(_factor(declared.get("zoom", "1"))) or 1  # browsers take a zoom of 0 as 1
    for name, arguments in _transforms(declared, display):
        numbers = [abs(_factor(argument)) for argument in arguments[:4]]
        if name in ("scale", "scalex", "scaley", "scale3d"):
            result *= min(numbers[:2], default=1)
        elif name == "matrix" and len(numbers) == 4:
            result *= min(hypot(*numbers[:2]), hypot(*numbers[2:]))
        elif name in ("rotatex", "rotatey") and (angle := _DEGREES.fullmatch("".join(arguments))):
            result *= abs(cos(radians(pixels(angle[1]) or 0)))
    return result


def moved(
    declared: dict[str, str], display: str, em: float, x: float, y: float
) -> tuple[float, float]:
    """The content's offset from its normal position, given its parent's offset (x, y)."""
    get = declared.get
    across = down = 0.0
    if value := get("margin-left"):
        across += pixels(value, em) or 0
    if value := get("padding-left"):
        across += pixels(value, em) or 0
    if display != "inline":
        if value := get("margin-top"):
            down += pixels(value, em) or 0
        if value := get("padding-top"):
            down += pixels(value, em) or 0
    if display in ("table-cell", "table-row"):  # margins do not apply
        across, down = max(0, across), max(0, down)
    if (position := get("position")) in ("absolute", "fixed", "relative"):
        across += _inset(get("left", ""), get("right", ""), em, WIDTH, position)
        down += _inset(get("top", ""), get("bottom", ""), em, HEIGHT, position)
    if "transform" in declared or "translate" in declared:
        for name, arguments in _transforms(declared, display):
            # A percentage is of the box's own size, which is not known.
            lengths = [pixels(argument, em, 100) or 0 for argument in arguments] + [0] * 6
            if name in ("translate", "translatex", "translate3d", "matrix"):
                first = 4 if name == "matrix" else 0
                across, down = across + lengths[first], down + lengths[first + 1]
            elif name == "translatey":
                down += lengths[0]
    return (
        x + across if x or abs(across) >= LEAST_OFFSET else 0,
        y + down if y or abs(down) >= LEAST_OFFSET else 0,
    )


def _inset(start: str, end: str, em: float, whole: float, position: str) -> float:
    if (offset := pixels(start, em, whole)) is not None:
        return offset
    if (offset := pixels(end, em, whole)) is None:
        return 0
    return -offset if position == "relative" else whole - offset


def has_size(declared: dict[str, str]) -> bool | None:
    """Whether the box is given a size that can be seen. None if it takes that of its content."""
    is_sized = "top" in declared and "bottom" in declared
    for name in _SIZES:
        if name in declared and (size := pixels(declared[name])) is not None:
            if size <= SLIT:
                return False
            is_sized |= name == "height"
    return is_sized or None


def has_room(declared: dict[str, str]) -> bool:
    """Whether an inline box is wider than its text, so that it stands apart from its neighbours."""
    return any(pixels(declared[name]) for name in _ROOM if name in declared)


def is_clipped(declared: dict[str, str], display: str) -> bool:
    shapes = _calls(declared.get("clip-path", ""))
    if declared.get("position") in ("absolute", "fixed"):
        shapes += _calls(declared.get("clip", ""))
    return any(_is_empty_shape(*shape) for shape in shapes) or (
        declared.get("content-visibility") == "hidden" and _can_cut(display)
    )


def is_cut(declared: dict[str, str], display: str, em: float) -> bool:
    """Whether the box cuts off what overflows it, and has no room for its text."""
    is_pushed_out = (pixels(declared.get("text-indent", ""), em) or 0) >= WIDTH
    return _can_cut(display) and (
        (_cuts(declared, "x") and (is_pushed_out or _is_slit(declared, "width", _ACROSS, em)))
        or (_cuts(declared, "y") and _is_slit(declared, "height", _DOWN, em))
    )


def is_flat(declared: dict[str, str], display: str) -> bool:
    """Whether the box clips its content, and has no height because its line-height is 0."""
    return (
        pixels(declared.get("line-height", "")) == 0
        and _can_cut(display)
        and _cuts(declared, "y")
        and not any(
            pixels(declared.get(name, ""))
            for name in ("height", "min-height", "padding-top", "padding-bottom")
        )
    )


def _can_cut(display: str) -> bool:
    """A table or a cell grows to fit its content, whatever size it is given."""
    return display != "inline" and "table" not in display


def _cuts(declared: dict[str, str], axis: str) -> bool:
    other = declared.get("overflow-y" if axis == "x" else "overflow-x")
    return declared.get(f"overflow-{axis}") in _CUTTING or (other in _CUTTING and other != "clip")


def _is_slit(declared: dict[str, str], side: str, edges: tuple[str, str], em: float) -> bool:
    def length(name: str) -> float | None:
        value = declared.get(name, "")
        # In mail, a percentage of the height is of a height that is not set, and has no effect.
        return None if "height" in name and "%" in value else pixels(value, em)

    sizes = [size for size in (length(side), length(f"max-{side}")) if size is not None]
    if not sizes:
        return False
    padding = sum(length(f"padding-{edge}") or 0 for edge in edges)
    return max(min(sizes), length(f"min-{side}") or 0) + padding <= SLIT


def _is_empty_shape(name: str, arguments: list[str]) -> bool:
    # With a whole of 100, a percentage stays as it is written.
    lengths = [pixels(argument, whole=100) for argument in arguments]
    if name in ("circle", "ellipse"):
        radii = lengths[: 1 if name == "circle" else 2]
        return "at" not in arguments[:1] and any(r is not None and r <= 1 for r in radii)
    if name == "rect" and len(lengths) == 4:
        top, right, bottom, left = lengths
        return any(
            end is not None and end - (start or 0) <= SLIT
            for start, end in ((top, bottom), (left, right))
        )
    if name == "inset":
        # A length in pixels counts as if the box were as large as the window.
        parts = [pixels(argument) for argument in arguments[:4]]
        sides = [part or 0 for part in (parts[: parts.index(None)] if None in parts else parts)]
        top, right, bottom, left = ([*sides, sides[1]] if len(sides) == 3 else (sides or [0]) * 4)[
            :4
        ]
        return max(top + bottom, left + right) >= WIDTH - SLIT
    if name == "polygon":
        points = [length for length in lengths if length is not None]
        return len(points) > 1 and any(len(set(points[axis::2])) == 1 for axis in (0, 1))
    return False
