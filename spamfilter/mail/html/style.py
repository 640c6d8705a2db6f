"""Decides from an element's declarations, and its parent's style, whether it can be seen.

Some ways of hiding are final: nothing inside an element with `display:none`, or inside a box that
is clipped away, can come back. The others can be undone further in, and honest mail does that all
the time. So font size, colours, visibility and offsets are carried down, and judged at the text.
"""

import re

from msgspec import Struct

from spamfilter.mail.html import boxes
from spamfilter.mail.html.declarations import words
from spamfilter.mail.html.triage import DARKEST_GROUND, LIGHTEST_INK
from spamfilter.mail.html.values import FONT_SIZE, HEIGHT, WIDTH, Color, color, pixels

# Letters under 4 px high are specks. Honest small print is 8 px or more.
SMALLEST_FONT = 4
# The least difference in colour, from 0 to 1, that can be read. On white, #e8e8e8 is too faint,
# while #dddddd and yellow are not.
LEAST_CONTRAST = 0.095
# How far text must move to be off the page. Honest overlaps move it up by a few hundred pixels,
# and nobody scrolls to text that is two windows to the right or six windows down.
OFF_LEFT, OFF_RIGHT, OFF_TOP, OFF_BOTTOM = -500, 2000, -500, 5000

_BLACK, _WHITE = (0.0, 0.0, 0.0, 1.0), (1.0, 1.0, 1.0, 1.0)
_INHERITING = ("inherit", "unset", "revert", "revert-layer", "currentcolor")
_INLINE = ("inline", "contents", "initial", "unset", "ruby", "inline flow")
_PAINTING = frozenset(
    ("color", "text-fill-color", "text-stroke-color", "text-shadow", "background-color",
     "background-image", "background-clip")
)  # fmt: skip
_GRADIENT_STOP = re.compile(r"#\w++|(?:rgb|hsl)a?\([^()]*+\)|\b[a-z]++")


class Paint(Struct, frozen=True, cache_hash=True, gc=False):
    """A colour of None is not known: the background is an image, or a value was not understood."""

    color: Color | None = _BLACK
    fill: str = "currentcolor"
    outline: Color | None = None  # of a shadow or a stroke, or the background seen through letters
    background: Color | None = _WHITE
    contrast: float = 1


class Style(Struct, frozen=True, cache_hash=True, gc=False):
    is_plain: bool = True  # as `triage` defines it
    is_text_shown: bool = True
    leans_on_page: bool = False  # whether its text is shown depends on the default colours
    is_box_shown: bool = True  # so that an image in it is seen
    is_space_shown: bool = True
    gap: str = ""  # what the element puts between the words on its two sides
    has_size: bool | None = None
    display: str = "block"
    is_removed: bool = False
    is_clipped: bool = False
    is_cut: bool = False  # by overflow, which a positioned box may escape
    is_cut_anchored: bool = False  # so that only a fixed box escapes
    is_anchored: bool = False  # in a positioned box, from which absolute offsets are measured
    is_drawn: bool = True
    is_visible: bool = True
    is_flat: bool = False  # its lines have no height, in a box that cuts off what sticks out
    opacity: float = 1
    scale: float = 1
    font_size: float = FONT_SIZE
    paint: Paint = Paint()
    x: float = 0
    y: float = 0
    indent: float = 0
    variables: tuple[tuple[str, str], ...] = ()


INLINE = Style(display="inline")
REMOVED = Style(
    is_plain=False, is_text_shown=False, is_box_shown=False, is_space_shown=False, is_removed=True
)


def child_style(
    parent: Style, declared: dict[str, str], variables: tuple[tuple[str, str], ...]
) -> Style:
    get = declared.get
    position = get("position")
    is_out_of_flow = position in ("absolute", "fixed")
    display = _display(parent, declared, is_out_of_flow)
    if parent.is_removed or display in ("none", "table-column", "table-column-group"):
        return REMOVED

    font_size, is_visible, indent = parent.font_size, parent.is_visible, parent.indent
    if (value := get("font-size")) and value not in _INHERITING:
        size = pixels(value, font_size, font_size)
        font_size = FONT_SIZE if size is None else size
    if (value := get("visibility")) and value not in _INHERITING:
        is_visible = value not in ("hidden", "collapse")
    if display != "inline" and (value := get("text-indent")) and value not in _INHERITING:
        indent = pixels(value, font_size) or 0
    is_drawn = declared["draws-text"] == "yes" if "draws-text" in declared else parent.is_drawn

    x, y = parent.x, parent.y
    if position == "fixed" or (is_out_of_flow and not parent.is_anchored):
        x, y = 0 if "left" in declared else x, 0 if "top" in declared else y
    if not boxes.MOVES.isdisjoint(declared):
        x, y = boxes.moved(declared, display, font_size, x, y)

    opacity, scale, is_clipped = parent.opacity, parent.scale, parent.is_clipped
    is_cut = (
        parent.is_cut and position != "fixed" and (parent.is_cut_anchored or not is_out_of_flow)
    )
    is_flat = parent.is_flat and "line-height" not in declared
    if not boxes.EFFECTS.isdisjoint(declared):
        opacity *= boxes.opacity(declared)
        scale *= boxes.scale(declared, display)
        is_clipped = is_clipped or boxes.is_clipped(declared, display)
        is_cut = is_cut or boxes.is_cut(declared, display, font_size)
        is_flat = is_flat or boxes.is_flat(declared, display)
    if position == "fixed" and (x >= WIDTH or y >= HEIGHT):  # scrolling does not reach it
        is_clipped = True
    is_positioned = is_out_of_flow or position in ("relative", "sticky")

    paint = parent.paint if _PAINTING.isdisjoint(declared) else _painted(parent.paint, declared)

    is_box_shown = (
        is_visible
        and not (is_clipped or is_cut)
        and opacity >= LEAST_CONTRAST
        and scale * FONT_SIZE >= 1
        and OFF_LEFT < x + indent < OFF_RIGHT
        and OFF_TOP < y < OFF_BOTTOM
    )
    is_space_shown = is_box_shown and font_size * scale >= SMALLEST_FONT
    is_text_shown = (
        is_space_shown and is_drawn and not is_flat and paint.contrast * opacity >= LEAST_CONTRAST
    )
    if display.startswith("inline"):
        has_gap = display != "inline" and is_box_shown and boxes.has_room(declared)
    else:
        has_gap = is_box_shown or not is_out_of_flow
    is_dark_on_light = _is_dark_on_light(paint)
    has_default = paint.color == _BLACK or paint.background == _WHITE
    is_plain = (
        is_text_shown
        and (opacity, scale, x, y, indent) == (1, 1, 0, 0, 0)
        and not _has_items(display)
        and is_dark_on_light
    )
    return Style(
        is_plain=is_plain, leans_on_page=is_space_shown and has_default and not is_dark_on_light,
        is_text_shown=is_text_shown, is_box_shown=is_box_shown, is_space_shown=is_space_shown,
        gap=" " if has_gap else "", display=display, is_clipped=is_clipped, is_cut=is_cut,
        is_cut_anchored=is_cut and (is_positioned or parent.is_cut_anchored),
        is_anchored=is_positioned or parent.is_anchored, is_drawn=is_drawn, is_visible=is_visible,
        is_flat=is_flat, opacity=opacity, scale=scale, font_size=font_size, paint=paint, x=x, y=y,
        indent=indent, variables=variables, has_size=boxes.has_size(declared),
    )  # fmt: skip


def _display(parent: Style, declared: dict[str, str], is_out_of_flow: bool) -> str:
    display = declared.get("display", "inline")
    if display == "inherit":
        return parent.display
    if display not in _INLINE:
        return display
    is_item = _has_items(parent.display)
    is_block = is_out_of_flow or is_item or declared.get("float") in ("left", "right")
    return "block" if is_block else "inline"


def _has_items(display: str) -> bool:
    return "flex" in display or "grid" in display


def _is_dark_on_light(paint: Paint) -> bool:
    ink, ground = paint.color, paint.background
    if not ink or not ground or paint.fill != "currentcolor":
        return False
    return ink[3] == 1 and ink[1] <= LIGHTEST_INK and ground[1] >= DARKEST_GROUND


def _painted(parent: Paint, declared: dict[str, str]) -> Paint:
    ink = parent.color
    if (value := declared.get("color")) and value not in _INHERITING:
        ink = _BLACK if value == "initial" else color(value)
    fill = declared.get("text-fill-color", parent.fill)
    background, outline = _backdrop(parent, declared, ink)
    contrast = _contrast(ink if fill in _INHERITING else color(fill), background)
    if outline:
        contrast = max(contrast, _contrast(outline, background))
    return Paint(ink, fill, outline, background, contrast)


def _backdrop(
    parent: Paint, declared: dict[str, str], ink: Color | None
) -> tuple[Color | None, Color | None]:
    """The colour behind the text, and any second colour that its letters are drawn with."""
    background, outline = parent.background, parent.outline
    if value := declared.get("background-color"):
        if value == "currentcolor":
            background = _over(ink, background)
        elif value not in _INHERITING and value != "initial":
            background = _over(color(value), background)
    if "(" in (image := declared.get("background-image", "")):
        stops = {*map(color, _GRADIENT_STOP.findall(image))} - {None} if "url(" not in image else ()
        if image not in ("url()", "url('')", 'url("")'):
            background = _over(next(iter(stops)), background) if len(stops) == 1 else None
    if declared.get("background-clip") == "text":
        return parent.background, background or (0.5, 0.5, 0.5, 1)
    if value := declared.get("text-stroke-color") or declared.get("text-shadow"):
        outline = next(filter(None, map(color, words(value))), None)
    return background, outline


def _over(top: Color | None, below: Color | None) -> Color | None:
    if top is None or top[3] == 1:
        return top
    if below is None:
        return None
    red, green, blue = (top[n] * top[3] + below[n] * (1 - top[3]) for n in range(3))
    return red, green, blue, 1


def _contrast(ink: Color | None, background: Color | None) -> float:
    """The difference in each channel, weighted as in luma, so that a difference in hue counts."""
    if ink is None:
        return 1
    if background is None:
        return ink[3]
    return ink[3] * (
        0.3 * abs(ink[0] - background[0])
        + 0.59 * abs(ink[1] - background[1])
        + 0.11 * abs(ink[2] - background[2])
    )
