"""What every feedback source does."""

import time
from typing import Protocol

from spamfilter.feedback.collector import Collector


class Source(Protocol):
    kind: str  # a label of `metrics.UNREADABLE`
    unreadable: dict[str, str]  # what cannot be read now, and why

    def poll(self, collector: Collector) -> float:
        """Hands in what has changed. Returns the seconds until the next pass."""

    def wait(self, seconds: float) -> None:
        """Between two passes. A source that is told of changes may return early."""
        time.sleep(seconds)

    def probe(self) -> list[str]:
        """Tries its access, learning nothing. Returns a complaint for each fault."""


class MailboxSource(Source, Protocol):
    def fetch(self, folder: str, key: str) -> bytes:
        """A message that the sync state knows. Empty if it is not this source's, or is gone."""
