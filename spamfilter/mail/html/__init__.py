"""What a reader sees of an HTML document, and what is kept from them.

The document is read as a desktop mail client with a light theme and no scripts would show it.
turbohtml builds the WHATWG tree (`tree`). The rules of the style sheets (`css`) are matched to
elements (`selectors`) and merged with inline styles and old attributes (`cascade`). From the
winning declarations and its parent's style, each element gets a style that says whether its text
can be seen (`style`). One walk over the tree then sorts the text into shown and hidden (`page`).
turbohtml's own cascade is not used: it has no @media, no `font` or `background` shorthand and no
presentational attributes, and its cost cannot be limited.

There is no layout, so sizes and offsets are judged by thresholds. Where a value is not understood,
the text counts as shown: a sender gains more by hiding the real text from us than by adding some.

All work is paid from one budget (`tree.Budget`). A cascade that was cut short could hide text
that a later rule shows, so a document that exceeds the budget is read again with no styles at all.
All of its text then counts as shown, and the page says so, which counts against the message.
"""

from spamfilter.mail.html.page import Page, read_tree
from spamfilter.mail.html.tree import (
    STEPS,
    Budget,
    OverBudgetError,
    Tree,
    markup_of,
    targets,
    without_tags,
)

__all__ = ["Page", "read_html"]


def read_html(source: str, share: float = 1) -> Page:
    """`share` is the part of a message's budget that this document may use."""
    markup = markup_of(source)
    try:
        return read_tree(Tree(source, Budget(STEPS * share)), markup)
    except (OverBudgetError, RecursionError):
        links, images = targets(source)
        return Page(without_tags(source), "", markup, links, images, is_unstyled=True)
