"""The page of a campaign: who got it, and what a recall would do."""

from collections import Counter

from flask import Blueprint, abort, render_template

from spamfilter.console.request_state import PAGE_ROWS, ledger, number, text
from spamfilter.history.entries import Specimen, entry
from spamfilter.history.forecast import forecasts, people
from spamfilter.history.recall import OTHER_LINKS, campaign
from spamfilter.mail.folding import folded

_MOVED = "moved"  # in an address, for the copies that have no reason to be left

pages = Blueprint("campaign", __name__)


@pages.get("/messages/<int(max=999999999999999):row_id>/campaign")
def campaign_of(row_id: int) -> str:
    specimen = Specimen(entry(ledger(), row_id).row, None)
    if not specimen.row.fingerprint.whole:
        abort(404, "This message was not scanned, so its copies cannot be found.")
    filters = {name: text(name) for name in ("to", "outcome", "any_links") if text(name)}
    entries = campaign(ledger(), specimen)
    copies = listed = forecasts(entries, specimen, "any_links" in filters)
    if outcome := filters.get("outcome"):
        listed = [copy for copy in listed if (copy.why_left or _MOVED) == outcome]
    if to := folded(text("to")):
        listed = [copy for copy in listed if to in folded(copy.recipient)]
    left, start = Counter(copy.why_left for copy in copies), number("start") or 0
    return render_template(
        "campaign.html",
        id=row_id,
        row=specimen.row,
        messages=len({each.row.message for each in entries}),
        times=[each.row.time for each in entries],
        copies=len(copies),
        people=people(copies),
        moved=left.pop("", 0),
        left=left.most_common(),
        has_other_links=OTHER_LINKS in left,
        filters=filters,
        listed=listed,
        start=start,
        end=min(start + PAGE_ROWS, len(listed)),
        page_rows=PAGE_ROWS,
    )
