"""A program is a danger from anyone, and says nothing of the user who mails it."""

import pytest

from spamfilter.admin.sentences import sentences
from spamfilter.checks.antivirus import VIRUS, VIRUS_SCAN_FAILED
from spamfilter.checks.dns_lists import CLIENT_LISTED
from spamfilter.config import Config
from spamfilter.config.settings import Policy
from spamfilter.mail.envelope import Envelope
from spamfilter.policy.case import Action
from spamfilter.policy.copies import Abilities
from spamfilter.reputation.correspondents import sent_mail
from spamfilter.scan import stages
from spamfilter.scan.recording import draft_row
from spamfilter.scan.witnesses import lesson
from tests.support.carrying import carrying
from tests.support.filter import PASSED, Filter
from tests.support.mail import extract_of, ham, spam
from tests.support.milter import MilterClient

ALICE, BOB, SUPPLIER = "alice@example.org", "bob@example.org", "billing@shop.example"
ALLOWED = {"allow": ("shop.example",)}
ALL_BUT_REJECT = Abilities().without(Action.REJECT)
FILES = {
    "invoice.exe": b"a harmless stand-in",
    "build.js": b"console.log(1)",
}


def supplied(name, number=99, headers="", sender=SUPPLIER):
    text = ham(number, sender=sender, headers=PASSED + headers)
    return carrying(text, FILES.get(name, b"notes"), name)


def scanned(mail_filter, content, *recipients, gathered=(), **policy):
    envelope = Envelope(recipients=recipients or (ALICE,))
    return mail_filter.scan(content, Config(policy=Policy(**policy)), envelope, gathered=gathered)


def rescue(mail_filter, content, user=ALICE):
    tests = scanned(mail_filter, content, user).recorded_tests
    mail_filter.teach("ham", content, user, verdict="spam", tests=tests)


def why(scan):
    return " ".join(sentences(draft_row(scan).finished(), None))


@pytest.mark.parametrize("name", FILES)
def test_an_allowed_supplier_cannot_send_a_dangerous_file(name):
    mail_filter = Filter()
    assert scanned(mail_filter, supplied("notes.txt"), **ALLOWED).decision.score == -100
    scan = scanned(mail_filter, supplied(name), **ALLOWED, reject_score=5)
    assert (scan.decision.action, scan.decision.reason) == (Action.JUNK, "tests")
    assert "allow list. That does not excuse what the message carries." in why(scan)
    assert "Only the postmaster can let such a file through" in why(scan)
    assert "-100" not in why(scan)


def test_a_rescue_lets_no_program_through_to_anyone():
    mail_filter, script = Filter(), supplied("build.js")
    rescue(mail_filter, script)
    for content in (script, supplied("build.js", 100), supplied("invoice.exe", 101)):
        for recipients in ((ALICE,), (BOB,), (ALICE, BOB), (BOB, ALICE)):
            scan = scanned(mail_filter, content, *recipients)
            assert {decision.action for decision in scan.decisions} == {Action.JUNK}
            assert scan.decision.action is Action.JUNK
    text = why(scanned(mail_filter, script))
    assert "as good mail, but that does not excuse what was found." in text
    assert "settles" not in text
    assert "move it out of Junk" not in text


def test_no_number_of_rescues_weakens_the_check():
    mail_filter = Filter()
    before = scanned(mail_filter, supplied("invoice.exe")).decision
    for number in range(30):
        script = supplied("build.js", 200 + number, sender=f"dev{number}@shop.example")
        rescue(mail_filter, script, f"user{number}@example.org")
    after = scanned(mail_filter, supplied("invoice.exe")).decision
    assert (after.verdict, after.score) == ("spam", before.score)


def test_a_reply_cannot_carry_a_program():
    mail_filter = Filter()
    sent = extract_of(ham(1, sender=ALICE))
    mail_filter.model.learn(sent_mail(b"id", sent, ALICE, b"", [SUPPLIER]))
    scan = scanned(mail_filter, supplied("invoice.exe", 99, "In-Reply-To: <ham.1@mail.example>\n"))
    assert "REPLY" in scan.decision.test_names
    assert scan.decision.action is Action.JUNK
    assert lesson([scan], b"") is None


def test_the_postmasters_list_lets_a_kind_of_file_in():
    mail_filter, listed = Filter(), {"dangerous_attachments": ("exe",)}
    assert scanned(mail_filter, supplied("build.js"), **listed).decision.verdict == "ham"
    assert scanned(mail_filter, supplied("invoice.exe"), **listed).decision.verdict == "spam"


def test_an_allowed_senders_text_is_never_learned_as_spam():
    listed = (CLIENT_LISTED._replace(points=6),)
    assert lesson([scanned(Filter(0), supplied("invoice.exe"), gathered=listed)], b"")
    assert not lesson(
        [scanned(Filter(0), supplied("invoice.exe"), gathered=listed, **ALLOWED)], b""
    )


@pytest.mark.parametrize(
    ("text", "gathered", "is_trusted"),
    [(ham, (), True), (spam, (), True), (ham, (VIRUS._replace(virus="Test"),), False)],
)
def test_a_script_alone_does_not_cost_a_login_its_correspondents(text, gathered, is_trusted):
    mail_filter, envelope = Filter(), Envelope(login=ALICE, recipients=(SUPPLIER,))
    content = carrying(text(99, sender=ALICE), FILES["build.js"], "build.js")
    scan = mail_filter.scan(content, Config(), envelope, gathered=gathered)
    assert scan.decision.verdict == "spam"
    mail_filter.model.learn(lesson([scan], b""))
    assert mail_filter.model.correspondents.is_written_to(SUPPLIER) == is_trusted


def test_a_script_alone_does_not_count_as_spam_from_a_login(trained, scratch):
    trained.start({"milter.listen": f"unix:{scratch}/milter", "site.domains": ["example.org"]})
    client = MilterClient(scratch / "milter")
    for text, alerts in ((ham, 0), (spam, 1)):
        client.send(carrying(text(99, sender=ALICE), FILES["build.js"], "build.js"), b"alice")
        assert trained.metric("login_spam_total") == alerts


def test_no_trust_lets_unchecked_mail_in_or_takes_its_warning():
    mail_filter, content = Filter(), supplied("notes.txt")
    mail_filter.teach("ham", content, ALICE)
    for policy in ({}, ALLOWED):
        scan = scanned(mail_filter, content, ALICE, BOB, gathered=(VIRUS_SCAN_FAILED,), **policy)
        assert scan.decision.action is Action.DEFER
        stages.make_copies(scan, Abilities().without(Action.DEFER))
        assert {decision.warning for decision in scan.decisions} == {VIRUS_SCAN_FAILED.description}
        assert scan.decision.action is Action.WARN


@pytest.mark.parametrize(
    ("gathered", "actions", "action"),
    [
        ((), ALL_BUT_REJECT, Action.JUNK),
        ((VIRUS_SCAN_FAILED,), ALL_BUT_REJECT, Action.DEFER),
        ((VIRUS_SCAN_FAILED,), Abilities(), Action.REJECT),
        ((VIRUS_SCAN_FAILED,), ALL_BUT_REJECT.without(Action.DEFER), Action.JUNK),
    ],
)
def test_spam_that_cannot_be_rejected_is_deferred_only_while_clamd_is_down(
    gathered, actions, action
):
    content = spam(1, sender=SUPPLIER)
    scan = scanned(Filter(0), content, gathered=gathered, deny=(SUPPLIER,), reject_score=9)
    stages.make_copies(scan, actions)
    assert scan.decision.action is action
