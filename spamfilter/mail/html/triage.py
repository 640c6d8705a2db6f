"""Tells, without parsing it, how much of the cascade a block of CSS needs. Most blocks need none.

Text is *plain* if it is dark on a light background, large enough, and not moved, faded or clipped.
The patterns list what is known to be simple, so any other value gets the full cascade.
"""

import re
from enum import IntEnum

from spamfilter.mail.html.declarations import PROPERTIES
from spamfilter.mail.html.values import cached


class Need(IntEnum):
    NOTHING = 0  # it keeps plain text plain, and neither joins nor parts words
    ITSELF = 1  # it may hide text, but in the same way wherever it stands
    ANCESTORS = 2


# Limits on the green channel of dark text and of a light background. They differ by enough to give
# `LEAST_CONTRAST`.
LIGHTEST_INK, DARKEST_GROUND = 0x9F / 255, 0xD0 / 255
_DARK = r"#\w\w\d\w{3}|#\w\d\w|black|gr[ae]y|blue|red|inherit|rgb\(\d+, ?(?:1[0-5]\d|\d\d?), ?\d+\)"
_LIGHT = r"#\w\w[d-f]\w{3}|#\w[d-f]\w|white|transparent|none|rgb\(\d+, ?2[1-5]\d, ?\d+\)"
_OPAQUE = r"#\w{6}|#\w{3}|white|black|rgb\(\d+, ?\d+, ?\d+\)"
_LARGE, _ABSOLUTE = r"(?:[1-9]\d+|[4-9])(?:\.\d+)?", r"[\d.]++(?:p[xt])?"
# A margin and a padding of this size add up to less than `LEAST_OFFSET`.
_SPACING = r"(?:(?:[1-4]?\d(?:\.\d+)?(?:px)?|0pt|auto)\b *+){1,4}"
# For each property, the values that need nothing, and the others that need no ancestors.
_SIMPLE = {
    "color": (_DARK, _OPAQUE),
    "background(?:-color)?": (_LIGHT, _OPAQUE),
    "font-size": (rf"{_LARGE}p[xt]|[1-9](?:\.\d+)?r?em|1\d\d%|small|medium|inherit", _ABSOLUTE),
    "(?:margin|padding)(?:-[a-z]++)?": (_SPACING,),
    "(?:m(?:ax|in)-)?(?:width|height)": (rf"{_LARGE}(?:p[xt]|%)?|auto|none", _ABSOLUTE),
    "line-height": (r"[\w.%]++",),
    "text-indent": ("0(?:px)?",),
    "display": ("(?!)", "none|inline-block|block|inline|table-cell|table"),
    "float": ("none", "left|right"),
    "overflow|visibility": ("(?!)", "hidden"),
    "opacity": ("(?!)", "0"),
}
_PROPERTY = rf"(?:{'|'.join(sorted(PROPERTIES))})\s*+:|--"


def _finder_of_more_than(need: Need) -> re.Pattern[str]:
    simple = "|".join(
        rf"(?:{name}) *+:\s*+(?:{'|'.join(values[: need + 1])})" for name, values in _SIMPLE.items()
    )
    return re.compile(rf";\s*+(?!(?:{simple}) *+(?:! *+important)?\s*+;)(?:{_PROPERTY})")


_NEEDS_SOMETHING, _NEEDS_ANCESTORS = map(_finder_of_more_than, (Need.NOTHING, Need.ITSELF))
_ANY_PROPERTY = re.compile(rf";\s*+(?:{_PROPERTY})|\\|/\*")


@cached
def need_of(css: str) -> Need:
    css = f";{css.lower()};"
    if "\\" in css or "/*" in css:  # these could keep a property's name from the patterns
        return Need.ANCESTORS
    if not (first := _NEEDS_SOMETHING.search(css)):
        return Need.NOTHING
    return Need.ANCESTORS if _NEEDS_ANCESTORS.search(css, first.start()) else Need.ITSELF


def bears_on_text(css: str) -> bool:
    return bool(_ANY_PROPERTY.search(f";{css.lower()}"))
