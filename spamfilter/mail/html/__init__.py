"""What a reader sees of an HTML document, and what is kept from them.

The document is read as a desktop mail client with a light theme and no scripts would show it.
turbohtml builds the WHATWG tree (`tree`). One walk over it sorts the text into shown and hidden
(`page`). It starts from "all is shown", and patterns find the few styles that could change that
(`triage`). Only for those elements are the rules of the style sheets (`sheets`, `selectors`) merged
with inline styles and old attributes (`cascade`). The winning `declarations` and the parent's style
then say whether the text can be seen (`style`, `boxes`).
turbohtml's own cascade is not used: it has no @media, no `font` or `background` shorthand and no
presentational attributes, and its cost cannot be limited.

There is no layout, so sizes and offsets are judged by thresholds. Where a value is not understood,
the text counts as shown: a sender gains more by hiding the real text from us than by adding some.

All work is paid from one budget (`tree.Budget`). A cascade that was cut short could hide text
that a later rule shows, so a document that exceeds the budget is read again with no styles at all.
All of its text then counts as shown, and the page says so, which counts against the message.

Without layout, text that another element covers, or that blends into a background image, counts as
shown. Animations, external style sheets and text added by CSS are ignored.
"""

from typing import NamedTuple


class Page(NamedTuple):
    text: str
    hidden: str
    markup: list[str]  # the first distinct opening tags, without their brackets
    links: list[tuple[str, str]]  # the target, and the text that stands for it
    images: list[str]
    is_unstyled: bool = False  # it was too complex to tell which text is hidden


def read_html(source: str, share: float = 1) -> Page:
    """`share` is the part of a message's budget that this document may use."""
    from spamfilter.mail.html.page import read_page  # slow to load, and plain mail does without

    return read_page(source, share)
