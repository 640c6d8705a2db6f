"""The page of a campaign: its sure and its likely copies, and what a recall would do."""

from collections import Counter

from flask import Blueprint, abort, render_template, request

from spamfilter.console.long_lists import part_of
from spamfilter.console.request_state import PAGE_ROWS, ROW_PATH, ledger, number, numbers, text
from spamfilter.history.campaign import Choice, campaign, forecasts, people, why_no_copy
from spamfilter.history.entries import Specimen, entry
from spamfilter.history.kinship import kinship
from spamfilter.history.table import History
from spamfilter.mail.folding import folded

LIKELY_SHOWN = 500
_MOVED = "moved"  # the URL's filter for the copies that would be moved

pages = Blueprint("campaign", __name__)


def ticked() -> Choice:
    """A browser sends only the boxes that are ticked, so the form also names the sure ones."""
    without = (set(numbers("shown")) | set(numbers("without"))) - set(numbers("ticked"))
    through = number("through") or Choice().through
    return Choice(also=numbers("also"), without=tuple(sorted(without)), through=through)


@pages.get(f"{ROW_PATH}/campaign")
def campaign_of(row_id: int) -> str:
    specimen = Specimen(entry(ledger(), row_id).row, None)
    if not specimen.row.fingerprint.whole:
        abort(404, "This message was not scanned, so its copies cannot be found.")
    through, entries = History(ledger()).id_range().stop - 1, campaign(ledger(), specimen)
    spared = {each.id: why_no_copy(each, specimen) for each in entries}
    doubts = {each.id: spared[each.id] or kinship(each.row, specimen.row) for each in entries}
    choice = ticked()._replace(through=through)
    if text("all_likely"):
        likely_ids = [each for each, doubt in doubts.items() if doubt and not spared[each]]
        choice = choice._replace(also=tuple(likely_ids[:LIKELY_SHOWN]))
    copies = forecasts(ledger(), entries, specimen, choice)
    sure = listed = [copy for copy in copies if not doubts[copy.entry.id]]
    filters = {name: text(name) for name in ("to", "outcome") if text(name)}
    if outcome := filters.get("outcome"):
        listed = [copy for copy in listed if (copy.why_left or _MOVED) == outcome]
    if to := folded(text("to")):
        listed = [copy for copy in listed if to in folded(copy.recipient)]
    left = Counter(copy.why_left for copy in copies)
    kept = {"also": list(choice.also), "without": list(choice.without)}
    likely = [copy for copy in copies if doubts[copy.entry.id]]
    return render_template(
        "campaign.html",
        id=row_id,
        row=specimen.row,
        sure=sure,
        likely=likely[:LIKELY_SHOWN],
        likely_count=len(likely),
        doubts=doubts,
        spared=spared,
        choice=choice,
        kept=kept,
        recalls=sorted({each.recall for each in entries if each.recall}),
        people=people(sure),
        moved=left.pop("", 0),
        left=left.most_common(),
        filters=filters,
        listed=part_of(listed, f"{request.path}#copies", PAGE_ROWS, **filters, **kept),
    )
