"""Which messages make up a campaign, and which of their copies a recall spares.

Only Dovecot knows where a copy lies by now, and asking it needs root. `forecasts` says what a
recall would do as far as the history can tell.
"""

import sys
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from spamfilter.checks.authentication import DMARC_FAIL, SPF_FAIL, SPF_SOFTFAIL
from spamfilter.checks.senders import ALLOW_LIST, CORRESPONDENT, REPLY
from spamfilter.classifier.reports import EVERYONE, HAM, SPAM, fold_user, user_names
from spamfilter.history.entries import HistoryEntry, Specimen, with_reports
from spamfilter.history.kinship import OTHER_LINKS, SECONDS, kinship
from spamfilter.history.outcomes import Delivery, Outcome, as_recorded, deliveries
from spamfilter.history.row import HistoryRow
from spamfilter.history.search import Query, search
from spamfilter.history.table import History
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.precedence import StoredEntry
from spamfilter.mail.domains import registered_domain

NOT_DELIVERED = "it was not delivered"
LEFT_OUT, CAME_LATER = "you left it out", "it came after you looked"
NEIGHBOURS = 5000  # rows on each side of the specimen, among which likely copies are sought
_TRUSTED_TESTS = {ALLOW_LIST.name, REPLY.name, CORRESPONDENT.name}
_FORGERY_TESTS = {DMARC_FAIL.name, SPF_FAIL.name, SPF_SOFTFAIL.name}
_ROWS_TRIED = 200  # of one domain's latest mail, to find some that is authenticated


class Forecast(NamedTuple):
    entry: HistoryEntry
    recipient: str
    why_left: str  # empty if it is to be moved


class Choice(NamedTuple):
    """Which messages a recall takes, beside the sure copies. The numbers are of rows."""

    any_links: bool = False  # all likely copies that differ only in their links
    also: tuple[int, ...] = ()
    without: tuple[int, ...] = ()
    through: int = sys.maxsize  # the newest row that the postmaster has seen


def campaign(ledger: Ledger, specimen: Specimen) -> list[HistoryEntry]:
    """The sure and the likely copies, the newest first."""
    history, own = History(ledger), specimen.row
    rows = dict(search(history, Query(like=own.fingerprint)))
    middle = next(reversed(history.ids_of(own.message)), history.id_range().stop)
    near = history.ids_between(own.time - SECONDS, own.time + SECONDS, middle, NEIGHBOURS)
    rows |= history.rows(number for number in near if number not in rows)
    kin = (each for each in rows.items() if kinship(each[1], own) is not None)
    return list(with_reports(ledger, sorted(kin, key=lambda each: -each[0])))


def as_delivered(ledger: Ledger, specimen: Specimen) -> Specimen:
    """A file cannot prove who sent it, or when. Its row in the history can."""
    history = History(ledger)
    own = history.rows(history.ids_of(specimen.row.message)[-1:]).values()
    return specimen._replace(row=next(iter(own), specimen.row)) if specimen.mail else specimen


def imitated_domain(ledger: Ledger, specimen: Specimen, entries: list[HistoryEntry]) -> str:
    """The domain of a real sender whose mail the campaign imitates. Empty if there is none.

    The model could not tell that sender's mail from the campaign. Either the sender has sent the
    same words, or all of the campaign's links lead to real senders' domains.
    """
    fake, alike = specimen.row, {entry.row.message for entry in entries}
    if real := next((e.row for e in entries if _is_imitated(e.row, fake)), None):
        return _domain(real)

    is_forged = not fake.is_authenticated and not _FORGERY_TESTS.isdisjoint(fake.test_names)

    def is_borrowed(domain: str) -> bool:
        if is_forged and domain == _domain(fake):
            return True
        rows = islice(search(History(ledger), Query(sender=domain, verdict=HAM)), _ROWS_TRIED)
        return any(
            _domain(row) == domain and _is_imitated(row, fake) and row.message not in alike
            for _, row in rows
        )

    domains = fake.link_domains
    return domains[0] if domains and all(map(is_borrowed, domains)) else ""


def _is_imitated(row: HistoryRow, fake: HistoryRow) -> bool:
    """Whether the row is proven to be from a domain that the fake only names.

    Authentication alone shows nothing, since a campaign has it for its throwaway domains.
    """
    if not row.is_authenticated:
        return False
    named = {*fake.link_domains, _domain(fake)}
    if fake.is_authenticated:
        named.remove(_domain(fake))
    return _domain(row) in named


def _domain(row: HistoryRow) -> str:
    return registered_domain(row.address.rpartition("@")[2])


def newest_of_each(entries: list[HistoryEntry]) -> dict[bytes, HistoryEntry]:
    """By identity. A message has a row for each time that it came."""
    return {entry.row.message: entry for entry in reversed(entries)}


def why_spared(entry: HistoryEntry, readers: set[str], specimen: Specimen, choice: Choice) -> str:
    """Why a recall leaves the copy that these users can see. Empty if the copy is to be moved."""
    if entry.reports and has_stated(
        HAM, entry.reports, {EVERYONE}.union(*map(user_names, readers))
    ):
        return "it was reported as good"
    if why := why_no_copy(entry, specimen):
        return why
    if entry.id in choice.without:
        return LEFT_OUT
    doubt = kinship(entry.row, specimen.row) or ""
    if entry.id in choice.also or (choice.any_links and doubt == OTHER_LINKS):
        doubt = ""
    return doubt or CAME_LATER * (entry.id > choice.through)


def why_no_copy(entry: HistoryEntry, specimen: Specimen) -> str:
    """Why a similar message is not part of the campaign. Empty if it may be."""
    row = entry.row
    if row.message == specimen.row.message:
        return ""
    if _is_imitated(row, specimen.row):
        return f"it really is from {_domain(row)}"
    if row.login != specimen.row.login:
        return "a user sent it" if row.login else "it came from outside"
    if row.address != specimen.row.address and not _TRUSTED_TESTS.isdisjoint(row.test_names):
        return "its sender is trusted"
    return ""


def has_stated(label: str, reports: Iterable[StoredEntry], users: set[str]) -> bool:
    return any(r.label == label and not r.inferred and r.user in users for r in reports)


def forecasts(
    ledger: Ledger, entries: list[HistoryEntry], specimen: Specimen, choice: Choice
) -> list[Forecast]:
    """One for each message and recipient, however often it was tried. The newest come first."""
    newest, copies = newest_of_each(entries), dict[tuple[bytes, str], Forecast]()
    since_recalled = deliveries(ledger, [entry for entry in entries if entry.recall])
    for entry in entries:
        for delivery in since_recalled.get(entry.id) or as_recorded(entry.row):
            recipient = delivery.recipient
            key = entry.row.message, recipient.lower()
            if not delivery.outcome.is_delivered:
                copies.setdefault(key, Forecast(entry, recipient, NOT_DELIVERED))
            elif key not in copies or copies[key].why_left == NOT_DELIVERED:
                why = why_spared(newest[entry.row.message], {recipient}, specimen, choice)
                copies[key] = Forecast(entry, recipient, why or _why_in_junk(entry, delivery))
    return list(copies.values())


def people(copies: list[Forecast]) -> list[str]:
    return sorted({fold_user(copy.recipient) for copy in copies} - {""})


def _why_in_junk(entry: HistoryEntry, delivery: Delivery) -> str:
    if delivery.outcome in (Outcome.RECALLED, Outcome.MAYBE_RECALLED):
        return "it was recalled, so it should be in Junk already"
    if entry.reports and has_stated(SPAM, entry.reports, user_names(delivery.recipient)):
        return "its recipient reported it, so it should be in Junk already"
    if delivery.outcome is Outcome.JUNK:
        return "it was marked as spam, so it should be in Junk already"
    return ""
