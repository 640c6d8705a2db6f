"""What is a near-copy, for the history and for the model."""

import time
from itertools import combinations
from pathlib import Path

import msgspec
import pytest

from spamfilter.classifier.features import Example, prepare
from spamfilter.classifier.reports import Report
from spamfilter.config import load
from spamfilter.history.row import HistoryRow
from spamfilter.history.search import Query, search
from spamfilter.history.table import History
from spamfilter.learning.model import Model, ModelSpec
from spamfilter.ledger.ledger import Ledger
from spamfilter.mail.extract import Extract
from spamfilter.mail.sender import read_sender
from tests.support.filter import OPTIONS, Filter
from tests.support.mail import extract_of, ham, phish
from tests.support.short_mail import FOR_A_MILLION_PAIRS, alike_pairs, fingerprint, notes, short

# The name in the text, and To.
PEOPLE = [
    ("Alice", "alice@example.org"),
    ("Bob Brown", "bob.brown@example.org"),
    ("Carol", "Carol Diaz <cd17@example.org>"),
    ("Dmitri Ivanov", "u4711@example.org"),
    ("Will", "mailbox@example.org"),
    ("Zoë O'Neil", "undisclosed-recipients:;"),
    ("Anne-Marie", "sales@example.org"),
    ("Иван", "ip@example.org"),
]
# The subject, and the body.
PHISHES = [
    ("", "{name}, are you available?"),
    ("Urgent", "Are you at your desk, {name}?"),
    ("Notice for {name}", "Hi {name}, your mailbox will close"),
    ("{name}", "Dear {name},\ncall 555-{number} about invoice {number}"),
    ("Hello {name}", "Your mailbox is full: {link}"),
    ("Voicemail for {name}", "Listen here: {link}"),
    ("Mailbox {address}", "Confirm {address} at {link}"),
    ("Payment", "The payment to {name} failed, call {number} now"),
    ("{name}, act now", "Hi {name}, your mailbox will close in {number} hours. Keep it: {link}"),
]


def copies(subject, body, people=PEOPLE):
    for number, (name, to) in enumerate(people):
        link = f"https://w{number}.evil.example/{'abcdefgh'[number]}"
        parts = {"name": name, "number": 7**number, "link": link}
        parts["address"] = f"{'abcdefgh'[number]}@example.org"
        sender = f"it{number}@post{number}.example"
        yield short(body.format(**parts), subject.format(**parts), to, sender)


def are_alike(first, second):
    return fingerprint(first).is_like(fingerprint(second))


def test_at_most_one_in_a_million_pairs_of_short_notes_is_alike():
    assert len(alike_pairs(notes(FOR_A_MILLION_PAIRS))) <= 1


@pytest.mark.parametrize(("subject", "body"), PHISHES)
def test_a_short_phish_is_like_each_of_its_copies(subject, body):
    assert [pair for pair in combinations(copies(subject, body), 2) if not are_alike(*pair)] == []


def test_a_name_in_lower_case_is_known_from_to_or_the_envelope():
    first = fingerprint(short("mailbox of bob's is full", to="bob@example.org"))
    hidden = short("mailbox of eve's is full", to="undisclosed-recipients:;")
    assert first.is_like(fingerprint(hidden, "eve2@example.org"))
    assert not first.is_like(fingerprint(hidden))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Thanks", "Thanks"),
        ("Hi Bob", "Hi Carol"),
        ("See you on Monday", "See you on Friday"),
        ("Yes, that is fine", "No, that is fine"),
        ("Your order has shipped", "Your order has failed"),
        ("Sign in here https://bank.example/", "Sign in here https://evil.example/"),
        ("https://video.example/cats", "https://video.example/dogs"),
        ("4711", "1234"),
        ("", ""),
    ],
)
def test_short_notes_of_strangers_are_not_alike(first, second):
    assert not are_alike(short(first), short(second, sender="joe@other.example"))


def test_a_long_name_in_to_does_not_make_a_text_pass_for_another():
    offer = "buy cheap pills from our shop with free fast delivery"
    crafted = short(f"{offer} are you there", to=f"{offer} <alice@example.org>")
    assert not are_alike(crafted, short("are you there"))


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("image/png\nContent-Transfer-Encoding: base64", "iVBORw0KGgo{}"),
        ("application/octet-stream; name=a.bin", "{}"),
        ("text/html", '<a href="https://shop.example/"><img src="https://cdn.example/{}"></a>'),
    ],
)
def test_mail_without_words_is_like_only_mail_with_the_same_picture_or_file(kind, body):
    first, copy, other = (
        short(body.format(content), sender=f"{name}@x.example", headers=f"Content-Type: {kind}\n")
        for name, content in (("a", "AAAAA"), ("b", "AAAAA"), ("a", "BBBBB"))
    )
    assert are_alike(first, copy) and not are_alike(first, other)


def is_learned(model, extract, example):
    report = Report(example.content, "ham", extract, inferred=True)
    return model.learn(report, example) is not None


def test_the_model_takes_one_guess_for_each_campaign_and_for_each_other_note():
    campaigns = [list(copies(*parts)) for parts in PHISHES]
    campaigns += [[phish(number, name) for number, (name, _) in enumerate(PEOPLE)]]
    campaigns += [[short(text)] for text in notes(50)]
    model = Filter(0).model
    for campaign in campaigns:
        extracts = map(extract_of, campaign)
        learned = [is_learned(model, extract, prepare(extract, OPTIONS)) for extract in extracts]
        assert learned == [True] + [False] * (len(campaign) - 1)


def test_examples_that_have_only_features_are_not_grouped():
    model, features = Model(ModelSpec()), prepare(extract_of(ham()), OPTIONS).features
    examples = [Example(features, read_sender([], ()), b"%d" % n) for n in range(300)]
    assert all(is_learned(model, Extract(), example) for example in examples)


@pytest.fixture
def history(site):
    config = load(site.configure({"history.days": 1}).config)
    Path(config.state_dir).mkdir()
    with Ledger.open(config) as ledger:
        history = History(ledger)
        history.set_limits(config.history)
        yield history


def store(history, fingerprints):
    def encoded(number, stored):
        row = HistoryRow(time.time(), b"%d" % number, *[""] * 4, [], *[""] * 4, 0, "ham", 0, 5, "")
        row.fingerprint = stored
        return msgspec.msgpack.encode(row)

    history.add([encoded(*pair) for pair in enumerate(fingerprints)])


def found(history, like):
    return sorted(int(row.message) for _, row in search(history, Query(like=like)))


def test_the_history_finds_each_copy_once_and_nothing_else(history):
    campaigns = [list(map(fingerprint, copies(*parts))) for parts in PHISHES]
    stored = [each for campaign in campaigns for each in campaign]
    store(history, stored)
    for number, like in enumerate(stored):
        start = number - number % len(PEOPLE)
        assert found(history, like) == list(range(start, start + len(PEOPLE)))


def test_older_rows_are_found_if_long_and_like_only_themselves_if_short(history):
    # As they were stored for phish(1, "Bob"), and for one short note in 256.
    whole = bytes.fromhex("e16d372fef6d4f51bb62e2162faa52c58f22d7a7be689868ec8694b3c5053ea6")
    opening = bytes.fromhex("01d73b2fef8e4ffeb4f2e2142fa1b20f8f22db37b068ba28a36654b3cbc5ea0a")
    note = bytes.fromhex("e07d93240f3991327da2045c9f091f6f55623e03e9cd9e7aaa43a8fc5eecd45b")
    store(history, [(whole, opening), (note, note), (note, note)])
    assert found(history, fingerprint(phish(2, "Carol"))) == [0]
    for _, row in search(history, Query()):
        assert found(history, row.fingerprint) == [int(row.message)]
