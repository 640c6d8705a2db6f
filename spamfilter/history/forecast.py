"""What a recall would do with each copy of a campaign, as far as the history can tell.

Only Dovecot knows where a copy lies by now, and asking it needs root.
"""

from typing import NamedTuple

from spamfilter.classifier.reports import fold_user
from spamfilter.history.entries import HistoryEntry, Specimen
from spamfilter.history.outcomes import Delivery, Outcome, as_recorded
from spamfilter.history.recall import has_reported_spam, newest_of_each, why_spared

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
        for delivery in as_recorded(entry.row):
            recipient = delivery.recipient
            key = entry.row.message, recipient.lower()
            if not delivery.outcome.is_delivered:
                copies.setdefault(key, Forecast(entry, recipient, NOT_DELIVERED))
            elif key not in copies or copies[key].why_left == NOT_DELIVERED:
                why = why_spared(newest[entry.row.message], {recipient}, specimen, with_any_links)
                copies[key] = Forecast(entry, recipient, why or _why_in_junk(entry, delivery))
    return list(copies.values())


def people(copies: list[Forecast]) -> list[str]:
    return sorted({fold_user(copy.recipient) for copy in copies} - {""})


def _why_in_junk(entry: HistoryEntry, delivery: Delivery) -> str:
    if entry.recall:
        return "it was recalled, so it should be in Junk already"
    if has_reported_spam(entry, delivery.recipient):
        return "its recipient reported it, so it should be in Junk already"
    if delivery.outcome is Outcome.JUNK:
        return "it was marked as spam, so it should be in Junk already"
    return ""
