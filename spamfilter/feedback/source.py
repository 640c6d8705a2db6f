"""What every source of reports provides."""

from typing import Protocol

from spamfilter.feedback.desk import Desk


class Source(Protocol):
    kind: str  # a label of `metrics.UNREADABLE`
    unreadable: dict[str, str]  # what cannot be read now, and why

    def poll(self, desk: Desk) -> float:
        """Hands in what has changed. Returns the seconds until the next pass."""

    def probe(self) -> list[str]:
        """Tries its access, learning nothing. Returns a complaint for each fault."""
