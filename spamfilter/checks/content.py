"""Tests of the text alone."""

from collections.abc import Iterator

from spamfilter.checks.base import CERTAIN_POINTS, Check, Evidence, Kind, Test

# The standard test string, with which a postmaster sees that spam reaches Junk.
_GTUBE_STRING = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"

GTUBE = Test("GTUBE", "The text holds the GTUBE test string.", CERTAIN_POINTS, reason="gtube")
HTML_TOO_COMPLEX = Test(
    "HTML_TOO_COMPLEX", "The HTML is too complex to tell which of its text is hidden.", 3.0
)

# The scan adds this after a fault of its own. It has no points, since it says nothing of the mail.
SCAN_FAILED = Test(
    "SCAN_FAILED", "The filter failed on a part of this message's checks.", kind=Kind.DOUBT
)
FILTER_BUSY = Test(
    "FILTER_BUSY",
    "The filter was too busy to check this message in full.",
    kind=Kind.DOUBT,
    defers=True,
)


def _find(mail: Evidence) -> Iterator[Test]:
    if mail.was_busy:
        yield FILTER_BUSY
    if _GTUBE_STRING in mail.extract.text:
        yield GTUBE
    if mail.extract.is_unstyled and not mail.extract.is_cut:  # a cut one gets UNREAD_PARTS
        yield HTML_TOO_COMPLEX


CHECK = Check("Content", (GTUBE, HTML_TOO_COMPLEX, SCAN_FAILED, FILTER_BUSY), _find)
