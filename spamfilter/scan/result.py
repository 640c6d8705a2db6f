"""The outcome of a scan, from which the headers, the log line and the metrics are all made."""

from collections.abc import Iterator
from typing import NamedTuple

from spamfilter.mail.envelope import Envelope
from spamfilter.mail.message import Message
from spamfilter.mail.splicing import STAMP, removed_headers, splice
from spamfilter.model.report import SPAM, Report
from spamfilter.scan.draft_row import DraftRow
from spamfilter.scan.policy import Decision

_MOST_STARS = 50


class Result(NamedTuple):
    envelope: Envelope
    message: Message
    decision: Decision
    threshold: float
    stamp: str = ""  # the value of X-Spam-Stamp; unscanned mail gets none
    subject_tag: str = ""
    passes: int = 1  # through this filter in quick succession
    seconds: float = 0.0  # that the scan took
    lesson: Report | None = None  # what the scan has to teach
    is_shadow: bool = False  # in a trial, where nothing that files mail may show the verdict
    draft: DraftRow | None = None  # for the history, if that is on

    @property
    def is_marked(self) -> bool:
        return self.decision.verdict == SPAM and not self.is_shadow

    @property
    def headers(self) -> list[tuple[str, str]]:
        """From the top down."""
        # The stamp is last, so that all of ours is above it when the message comes back.
        stamp = [(STAMP, self.stamp)] if self.stamp else []
        return stamp if self.is_shadow else self._verdict_headers() + stamp

    def marked_message(self) -> Iterator[bytes]:
        """The message as it is passed on, in blocks."""
        return splice(self.message, self.headers, self.subject_tag, removed_headers(self.is_shadow))

    def _verdict_headers(self) -> list[tuple[str, str]]:
        decision, score = self.decision, self.decision.shown_score
        is_spam = decision.verdict == SPAM
        status = (
            f"{'Yes' if is_spam else 'No'}, score={score:.1f} required={self.threshold:.1f}"
            f" verdict={decision.verdict} reason={decision.reason}"
        )
        if decision.missing:
            status += f" missing={decision.missing}"
        if decision.tests:
            status += f" tests={','.join(decision.test_names)}"
        headers = [("X-Spam-Flag", "YES")] if is_spam else []
        headers += [
            ("X-Spam-Status", status),
            ("X-Spam-Score", f"{score:.1f}"),
            ("X-Spam-Level", "*" * min(int(score), _MOST_STARS)),
        ]
        if decision.category:
            headers.append(("X-Spam-Category", decision.category))
        return headers
