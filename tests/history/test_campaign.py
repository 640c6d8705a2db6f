"""What a recall would do with each copy, as the history tells it."""

import pytest

from spamfilter.classifier.likeness import Fingerprint
from spamfilter.classifier.reports import HAM, SPAM
from spamfilter.config import Config
from spamfilter.history.campaign import NOT_DELIVERED, Choice, forecasts, people
from spamfilter.history.entries import HistoryEntry, Specimen
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.precedence import StoredEntry
from spamfilter.ledger.recalls import Move, add_recall
from tests.support.history import row

ALIKE = Fingerprint(bytes(32), b"\1" * 32)
SPECIMEN = Specimen(row(link_domains=["bank.example"], fingerprint=ALIKE), None)
ANN, BOB = "ann@example.org", "bob@example.org"


def copy(message=b"1", reports=(), recall=None, **fields):
    usual = {"message": message, "recipients": [ANN, BOB], "link_domains": ["bank.example"]}
    stated = [StoredEntry(1, message, label, user, False, 0.0, "imap") for user, label in reports]
    return HistoryEntry(1, row(**usual | fields, fingerprint=ALIKE), stated, recall)


@pytest.fixture
def ledger(tmp_path):
    with Ledger.open(Config(state_dir=str(tmp_path))) as ledger:
        yield ledger


@pytest.fixture
def reasons(ledger):
    def reasons(*entries, **choice):
        return [f.why_left for f in forecasts(ledger, list(entries), SPECIMEN, Choice(**choice))]

    return reasons


def test_a_copy_that_came_after_a_recall_is_still_to_be_moved(ledger, reasons):
    recall = add_recall(ledger, [Move(b"1", ANN, "INBOX")])
    first = copy(recall=recall.number, recipients=[ANN], time=recall.time - 1)
    retry = copy(recall=recall.number, recipients=[BOB], time=recall.time + 1)._replace(id=2)
    assert reasons(retry, first) == ["", "it was recalled, so it should be in Junk already"]


def test_each_recipient_has_a_forecast_of_their_own(reasons):
    partly = copy(action="refused", replies=["250 Saved", "552 Full"])
    assert reasons(partly) == ["", NOT_DELIVERED]
    assert reasons(copy(reports=[("bob", HAM)])) == ["", "it was reported as good"]
    assert reasons(copy(reports=[("", HAM)])) == ["it was reported as good"] * 2
    assert ["Junk" in why for why in reasons(copy(reports=[(ANN, SPAM)]))] == [True, False]


def test_mail_that_was_tried_again_is_one_copy(reasons):
    deferred = copy(action="deferred")
    assert reasons(deferred, deferred) == [NOT_DELIVERED] * 2
    assert reasons(deferred, copy(), deferred) == ["", ""]


def test_only_what_went_to_junk_is_taken_to_be_there(reasons):
    in_junk = (copy(verdict=SPAM), copy(other_verdict=SPAM))
    assert all("Junk" in reasons(entry)[0] for entry in in_junk)
    assert reasons(copy(verdict=SPAM, other_verdict=HAM)) == ["", ""]


def test_any_links_does_not_take_the_real_sender(reasons):
    real = copy(b"2", author="a@bank.example", is_authenticated=True, recipients=[ANN])
    other = copy(link_domains=["other.example"], recipients=[ANN])
    assert reasons(real, other) == ["it really is from bank.example", "its links lead elsewhere"]
    assert reasons(real, other, any_links=True) == ["it really is from bank.example", ""]


def test_a_person_counts_once_and_an_unknown_one_not_at_all(ledger):
    entries = [copy(), copy(b"2", recipients=["Ann+shop@example.org"]), copy(b"3", recipients=[])]
    copies = forecasts(ledger, entries, SPECIMEN, Choice())
    assert (len(copies), people(copies)) == (4, [ANN, BOB])
