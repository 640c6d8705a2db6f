"""What each recipient is told of a message, from made-up rows."""

import time

import pytest
from msgspec.structs import replace

from spamfilter.admin.sentences import outcomes, sentences, stories, stories_as_fields
from spamfilter.config import Config
from spamfilter.config.settings import Policy
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.history.entries import entry
from spamfilter.history.held import note_hold_end, still_held
from spamfilter.history.row import TestResult as Weighed
from spamfilter.history.search import Query, search
from spamfilter.history.table import History
from spamfilter.ledger import recalls
from spamfilter.ledger.ledger import Ledger
from spamfilter.mail.envelope import Envelope
from spamfilter.reputation.aliases import Alias, id_of
from spamfilter.reputation.senders import Word
from spamfilter.scan.recording import draft_row
from tests.support.filter import Filter
from tests.support.history import add_rows, row
from tests.support.mail import ham

ALICE, BOB = "alice@example.org", "bob@example.org"
MAIL = ham(1)
MESSAGE = row(MAIL).message
SAVED, FULL = f"250 2.0.0 <{ALICE}> kX3a Saved", f"552 5.2.2 <{BOB}> Quota exceeded"
MARKED = {"verdict": "spam", "score": 9.0}


@pytest.fixture
def ledger(request, tmp_path):
    url = request.getfixturevalue("postgresql").new_database() if hasattr(request, "param") else ""
    with Ledger.open(Config(state_dir=str(tmp_path), ledger=url)) as opened:
        yield opened


def told(ledger, number=1):
    return {to: s for s in stories(entry(ledger, number), ledger) for to in s.recipients}


def listed(ledger, number=1):
    return outcomes([entry(ledger, number)], ledger)[number]


def report(ledger, label, user, source="maildir", inferred=False):
    ledger.add([ReturnedMail(MAIL, b"").report(label, source, user, inferred)])


@pytest.mark.parametrize(
    ("fields", "outcome", "said", "not_said"),
    [
        ({}, "inbox", "for the inbox", "out of Junk"),
        ({"warning": "Odd."}, "inbox with a warning", 'The warning is: "Odd."', "unmarked"),
        ({"warning": "Odd.", "other_verdict": "ham"}, "inbox", "would have been", "warning is"),
        ({"other_verdict": "spam"}, "Junk", "move it out of Junk", "inbox"),
        (MARKED, "Junk", "move it out of Junk", "passed on"),
        (MARKED | {"login": "bob", "is_exempt": True}, "sent", "passed on unmarked", "Junk"),
        (MARKED | {"action": "held"}, "held", "until the postmaster releases", "Junk"),
        (MARKED | {"action": "rejected", "replies": ["550 No"]}, "rejected", "send it", "Junk"),
        (MARKED | {"action": "refused", "replies": ["552 Big"]}, "refused", "552 Big", "Junk"),
        (MARKED | {"action": "deferred", "replies": ["452 Full"]}, "deferred", "452 Full", "Junk"),
        ({"action": "refused", "warning": "Odd."}, "refused", "send it again", "passed on"),
        (
            MARKED | {"action": "rejected", "tests": [Weighed("VIRUS", 20.0, True)]},
            "rejected",
            "ClamAV",
            "Junk",
        ),
    ],
)
def test_the_story_fits_how_the_message_arrived(ledger, fields, outcome, said, not_said):
    add_rows(ledger, row(MAIL, **fields))
    text = told(ledger)[ALICE].text
    assert (listed(ledger), said in text, not_said in text) == ([outcome], True, False), text


def test_nobody_is_told_of_another_recipients_reply(ledger):
    both = {"recipients": [ALICE, BOB], "action": "refused"}
    add_rows(ledger, row(replies=[SAVED, FULL], **both), row(replies=[FULL], **both))
    assert listed(ledger) == ["1 inbox", "1 refused"]
    assert "refused" not in told(ledger)[ALICE].text
    for number in (1, 2):
        story, for_all = told(ledger, number), stories_as_fields(entry(ledger, number), ledger)
        assert FULL in story[BOB].text and "alice" not in story[BOB].text
        assert not any(word in story[ALICE].text + for_all["why"] for word in ("bob", "Quota"))


def test_nobody_is_told_of_another_recipients_report_rule_or_letters(ledger):
    report(ledger, "ham", BOB)
    word = Word("ham", id_of(BOB), int.from_bytes(MESSAGE[:4]) & ~3, True)
    fields = {"rules": [("for-bob", "-1 points")], "tests": [Weighed("REPLY", -15.0, False)]}
    add_rows(ledger, row(recipients=[ALICE, BOB], word=word, **fields))
    story = told(ledger)
    assert f"{BOB} reported an earlier message" in story[BOB].text
    assert not any(word in story[ALICE].text for word in ("bob", "reported", "recipient"))


def test_a_move_is_told_only_to_who_made_it(ledger):
    report(ledger, "spam", "erin")  # of an earlier copy
    others = [f"{name}@example.org" for name in ("carol", "dave", "erin")]
    add_rows(ledger, row(MAIL, recipients=["Alice+x@example.org", BOB, *others]))
    report(ledger, "spam", "alice")
    report(ledger, "ham", BOB)
    report(ledger, "spam", others[0], source="forwarded")
    report(ledger, "ham", others[1], inferred=True)
    assert listed(ledger) == ["1 moved to Junk", "1 moved out of Junk", "3 inbox"]
    assert "If it is spam" not in told(ledger)["Alice+x@example.org"].text


@pytest.mark.parametrize("ledger", ["postgresql"], indirect=True)
def test_a_recall_is_followed_through_aliases_until_it_is_undone(ledger):
    ledger.add([Alias(id_of(to), user=BOB, time=time.time()) for to in (BOB, "rob@example.org")])
    recipients = [ALICE, "rob@example.org", "sales@example.org", BOB]
    add_rows(ledger, *(row(MAIL, recipients=[to]) for to in recipients))

    def now():
        return [word for number in range(1, 5) for word in listed(ledger, number)]

    moves = [recalls.Move(MESSAGE, "alice", "INBOX")]
    first = recalls.add_recall(ledger, moves)
    assert now() == ["recalled", "inbox", "perhaps recalled", "inbox"]
    recalls.add_moves_back(ledger, first.number, moves)
    recalls.drop_recall(ledger, first.number)
    assert now() == ["recall undone", "inbox", "inbox", "inbox"]
    recalls.add_recall(ledger, [*moves, recalls.Move(MESSAGE, BOB, "INBOX")])
    report(ledger, "ham", ALICE)
    assert now() == ["moved out of Junk", "recalled", "perhaps recalled", "recalled"]

    # Each other query of the stories, on this database too.
    add_rows(ledger, row(action="deferred"), row(action="held", queue_id="A1"))
    assert note_hold_end(ledger, row().message, "A1", is_released=True)
    assert (told(ledger, 5)[ALICE].retry, list(still_held(ledger))) == (6, [])


def test_deferred_mail_is_followed_to_the_try_that_got_through(ledger):
    deferred = row(MAIL, recipients=[ALICE, BOB], action="deferred", replies=["451 Later"])
    add_rows(ledger, deferred, deferred, replace(deferred, replies=[SAVED, "452 Full"], **MARKED))
    alice, bob = told(ledger).values()
    assert (alice.retry, bob.retry) == (3, None)
    assert "and was marked as spam" in alice.text and "try again" not in alice.text
    assert "try again" in bob.text and "came again" not in bob.text


def test_held_mail_is_listed_under_a_safe_id_until_its_end_is_noted(ledger):
    held = row(MAIL, action="held", queue_id="BEFORE")
    add_rows(
        ledger,
        held,
        replace(held, replies=["250 2.0.0 Ok: queued as AFTER"]),
        replace(held, replies=["250 Ok"]),
        replace(held, queue_id="1;reboot"),
        replace(held, queue_id="--help"),
        row(MAIL, queue_id="BEFORE"),
    )
    assert [each.hold_id for _, each in still_held(ledger)] == ["", "", "", "AFTER", "BEFORE"]
    assert not note_hold_end(ledger, b"another message", "AFTER", is_released=True)
    assert note_hold_end(ledger, MESSAGE, "AFTER", is_released=True)
    assert note_hold_end(ledger, MESSAGE, "BEFORE", is_released=False)
    assert [number for number, _ in still_held(ledger, before=5)] == [4, 3]
    assert [listed(ledger, n) for n in (1, 2, 3)] == [["discarded"], ["released"], ["held"]]


def test_the_next_hops_id_is_found(ledger):
    replies = (["250 2.0.0 Ok: queued as 4F2A81"], ["250 OK id=1tA-00b"], [FULL, SAVED])
    add_rows(ledger, *(row(replies=each) for each in replies))
    for number, queue_id in enumerate(("4F2A81", "1tA-00b", "kX3a"), 1):
        assert [found for found, _ in search(History(ledger), Query(id=queue_id))] == [number]


@pytest.mark.parametrize(
    ("learned", "label", "deny", "verdict", "said"),
    [
        (0, "spam", [], "spam", "settles it"),
        (0, "ham", [], "ham", "settles it"),
        (40, "spam", [], "spam", "settles it"),
        (0, "ham", ["ham.example"], "spam", "does not change this verdict"),
        (0, "spam", ["ham.example"], "spam", "agrees with the verdict"),
    ],
)
def test_what_is_said_of_a_report_agrees_with_the_verdict(learned, label, deny, verdict, said):
    site = Filter(learned)
    site.teach(label, MAIL, ALICE)
    scan = site.scan(MAIL, Config(policy=Policy(deny=deny)), Envelope(recipients=(ALICE,)))
    assert scan.decision.verdict == verdict
    assert said in " ".join(sentences(draft_row(scan).finished(), None))
