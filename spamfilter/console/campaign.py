"""The page of a campaign: who got it, and what a recall would do."""

from collections import Counter

from flask import Blueprint, abort, render_template, request

from spamfilter.console.long_lists import part_of
from spamfilter.console.request_state import PAGE_ROWS, ROW_PATH, ledger, text
from spamfilter.history.campaign import OTHER_LINKS, campaign, forecasts, people
from spamfilter.history.entries import Specimen, entry
from spamfilter.mail.folding import folded

_MOVED = "moved"  # in an address, for the copies that have no reason to be left

pages = Blueprint("campaign", __name__)


@pages.get(f"{ROW_PATH}/campaign")
def campaign_of(row_id: int) -> str:
    specimen = Specimen(entry(ledger(), row_id).row, None)
    if not specimen.row.fingerprint.whole:
        abort(404, "This message was not scanned, so its copies cannot be found.")
    filters = {name: text(name) for name in ("to", "outcome", "any_links") if text(name)}
    entries = campaign(ledger(), specimen)
    copies = listed = forecasts(ledger(), entries, specimen, "any_links" in filters)
    if outcome := filters.get("outcome"):
        listed = [copy for copy in listed if (copy.why_left or _MOVED) == outcome]
    if to := folded(text("to")):
        listed = [copy for copy in listed if to in folded(copy.recipient)]
    left = Counter(copy.why_left for copy in copies)
    return render_template(
        "campaign.html",
        id=row_id,
        row=specimen.row,
        messages=len({each.row.message for each in entries}),
        times=[each.row.time for each in entries],
        copies=len(copies),
        recalls=sorted({each.recall for each in entries if each.recall}),
        people=people(copies),
        moved=left.pop("", 0),
        left=left.most_common(),
        has_other_links=OTHER_LINKS in left,
        filters=filters,
        listed=part_of(listed, f"{request.path}#copies", PAGE_ROWS, **filters),
    )
