"""What the proxy needs of a next hop."""

from collections.abc import Sequence
from typing import Protocol

from spamfilter import metrics
from spamfilter.logs import log
from spamfilter.protocols.smtp.codec import EnvelopePath, Reply
from spamfilter.scan.scan import Scan

Extensions = dict[str, str]  # an EHLO keyword, and the rest of its line
LOOP = Reply.of("451 4.4.6 Mail loop: the filter's next hop leads back to the filter")


class HopFailure(Exception):
    """The next hop gave no answer. `reason` is a label of `metrics.RELAY_ERRORS`."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason

    def report(self) -> Reply:
        """Logs and counts the failure. Returns the deferral, which names nothing internal."""
        metrics.RELAY_ERRORS.add(self.reason)
        log.warning("next hop failed", reason=self.reason, detail=str(self))
        if self.reason == "loop":
            return LOOP
        return Reply.of(f"451 4.4.0 The next hop failed ({self.reason}), try again later")


class Hop(Protocol):
    """One client session's connection to the next hop. Any call may raise `HopFailure`."""

    extensions: Extensions  # as of the last connection

    async def connect(self) -> None:
        """Does nothing if the last connection is still good."""

    async def mail(
        self, sender: EnvelopePath, forwarded: dict[str, str], upcoming: Sequence[EnvelopePath]
    ) -> Reply:
        """Begins a transaction, in place of any unfinished one.

        `upcoming` are the first recipients, if the client has already named them. `rcpt` must still
        be called for each, in order, before `data`.
        """

    async def rcpt(self, recipient: EnvelopePath) -> Reply: ...

    async def data(self, scan: Scan) -> Sequence[Reply]:
        """Passes on the marked message. Returns one reply for each accepted recipient."""

    def close(self) -> None: ...
