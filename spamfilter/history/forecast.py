"""What a recall would do with each copy of a campaign, as far as the history can tell.

Only Dovecot knows where a copy lies by now, and asking it needs root.
"""

from collections.abc import Iterator
from typing import NamedTuple

from spamfilter.classifier.reports import SPAM, fold_user
from spamfilter.history.entries import HistoryEntry, Specimen
from spamfilter.history.recall import has_reported_spam, newest_of_each, why_spared
from spamfilter.history.row import HistoryRow

NOT_DELIVERED = "it was not delivered"


class Forecast(NamedTuple):
    entry: HistoryEntry
    recipient: str
    why_left: str  # empty if it is to be moved


def forecasts(
    entries: list[HistoryEntry], specimen: Specimen, with_any_links: bool
) -> list[Forecast]:
    """One for each message and recipient, however often it was tried. The newest come first."""
    newest, copies = newest_of_each(entries), dict[tuple[bytes, str], Forecast]()
    for entry in entries:
        for recipient, is_delivered in _deliveries(entry.row):
            key = entry.row.message, recipient.lower()
            if not is_delivered:
                copies.setdefault(key, Forecast(entry, recipient, NOT_DELIVERED))
            elif key not in copies or copies[key].why_left == NOT_DELIVERED:
                why = why_spared(newest[entry.row.message], {recipient}, specimen, with_any_links)
                copies[key] = Forecast(entry, recipient, why or _why_in_junk(entry, recipient))
    return list(copies.values())


def people(copies: list[Forecast]) -> list[str]:
    return sorted({fold_user(copy.recipient) for copy in copies} - {""})


def _deliveries(row: HistoryRow) -> Iterator[tuple[str, bool]]:
    """The recipient is empty if the protocol named none."""
    if row.recipients and len(row.replies) == len(row.recipients):
        for recipient, reply in zip(row.recipients, row.replies, strict=True):
            yield recipient, reply.startswith("2")
    else:
        for recipient in row.recipients or [""]:
            yield recipient, row.action == "accepted"


def _why_in_junk(entry: HistoryEntry, recipient: str) -> str:
    row = entry.row
    if entry.recall:
        return "it was recalled, so it should be in Junk already"
    if has_reported_spam(entry, recipient):
        return "its recipient reported it, so it should be in Junk already"
    # In a trial, the old filter's verdict decides.
    if (row.other_verdict or row.verdict) == SPAM and not row.is_exempt:
        return "it was marked as spam, so it should be in Junk already"
    return ""
