"""What a recall would do with each copy, as the history tells it."""

from spamfilter.classifier.reports import HAM, SPAM
from spamfilter.history.entries import HistoryEntry, Specimen
from spamfilter.history.forecast import NOT_DELIVERED, forecasts, people
from spamfilter.ledger.precedence import StoredEntry
from tests.support.history import row

SPECIMEN = Specimen(row(link_domains=["bank.example"]), None)
ANN, BOB = "ann@example.org", "bob@example.org"


def copy(message=b"1", reports=(), recall=None, **fields):
    usual = {"message": message, "recipients": [ANN, BOB], "link_domains": ["bank.example"]}
    stated = [StoredEntry(1, message, label, user, False, 0.0, "imap") for user, label in reports]
    return HistoryEntry(1, row(**usual | fields), stated, recall)


def reasons(*entries, with_any_links=False):
    return [each.why_left for each in forecasts(list(entries), SPECIMEN, with_any_links)]


def test_each_recipient_has_a_forecast_of_their_own():
    partly = copy(action="refused", replies=["250 Saved", "552 Full"])
    assert reasons(partly) == ["", NOT_DELIVERED]
    assert reasons(copy(reports=[("bob", HAM)])) == ["", "it was reported as good"]
    assert reasons(copy(reports=[("", HAM)])) == ["it was reported as good"] * 2
    assert ["Junk" in why for why in reasons(copy(reports=[(ANN, SPAM)]))] == [True, False]


def test_mail_that_was_tried_again_is_one_copy():
    deferred = copy(action="deferred")
    assert reasons(deferred, deferred) == [NOT_DELIVERED] * 2
    assert reasons(deferred, copy(), deferred) == ["", ""]


def test_only_what_went_to_junk_is_taken_to_be_there():
    in_junk = (copy(verdict=SPAM), copy(recall=1), copy(other_verdict=SPAM))
    assert all("Junk" in reasons(entry)[0] for entry in in_junk)
    assert reasons(copy(verdict=SPAM, other_verdict=HAM)) == ["", ""]


def test_any_links_does_not_take_the_real_sender():
    real = copy(b"2", author="a@bank.example", is_authenticated=True, recipients=[ANN])
    other = copy(link_domains=["other.example"], recipients=[ANN])
    assert reasons(real, other) == ["it really is from bank.example", "its links lead elsewhere"]
    assert reasons(real, other, with_any_links=True) == ["it really is from bank.example", ""]


def test_a_person_counts_once_and_an_unknown_one_not_at_all():
    entries = [copy(), copy(b"2", recipients=["Ann+shop@example.org"]), copy(b"3", recipients=[])]
    copies = forecasts(entries, SPECIMEN, False)
    assert (len(copies), people(copies)) == (4, [ANN, BOB])
