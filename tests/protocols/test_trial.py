"""In a trial, no protocol shows our verdict, or hides the other filter's."""

import socket

import pytest

from spamfilter.mail.message import Message
from spamfilter.mail.stamp import read_marking
from spamfilter.policy.shadow import other_verdict
from tests.support.mail import below_our_headers, gtube, ham
from tests.support.milter import MilterClient, added_headers
from tests.support.system import eventually, free_port

THEIRS = b"X-Spam-Flag: YES\r\nX-Spam-Status: Yes, score=9.0\r\nX-Spam-Level: ****\r\n"
FORGED = b"X-Spam-Stamp: v=1 verdict=spam\r\n"
SHADOW = {"policy.shadow": True, "history.days": 1}


def test_only_the_stamp_is_added_or_removed_and_nothing_is_rejected(trained):
    milter, spamd = free_port(), free_port()
    strict = {
        "policy.reject_score": 6,
        "policy.subject_tag": "[SPAM]",
        "smtp.position": "before-queue",
    }
    listeners = {"milter.listen": f"127.0.0.1:{milter}", "spamd.listen": f"127.0.0.1:{spamd}"}
    trained.start(SHADOW | strict | listeners)

    stored = trained.deliver(FORGED + THEIRS + gtube())
    assert stored.startswith(b"X-Spam-Stamp: ") and not list(trained.maildir.glob(".Junk/new/*"))
    assert below_our_headers(stored) == (THEIRS + gtube()).replace(b"\r", b"")

    answers = MilterClient(milter).send(FORGED + THEIRS + gtube())
    assert [command for command, _ in answers] == [b"m", b"i", b"c"]
    assert b"x-spam-stamp" in answers[0][1] and added_headers(answers).startswith(b"X-Spam-Stamp: ")

    for verb, body in ((b"SYMBOLS", b"SHADOW"), (b"REPORT_IFSPAM", b"")):
        with socket.create_connection(("127.0.0.1", spamd)) as client:
            client.sendall(b"%b SPAMC/1.5\r\n\r\n%b" % (verb, gtube()))
            client.shutdown(socket.SHUT_WR)
            head, _, found = client.makefile("rb").read().partition(b"\r\n\r\n")
        assert b"Spam: False ; 0.0 /" in head and found == body

    verdicts = [(r["verdict"], r["other_verdict"], r["action"]) for r in trained.history(count=4)]
    assert verdicts == [("spam", "spam", "accepted")] * 2 + [("spam", "ham", "accepted")] * 2


def test_a_user_who_junks_what_we_would_have_marked_gives_a_report(trained):
    trained.start(SHADOW | {"feedback.maildirs": [trained.maildir]})
    trained.send(b"X-Spam-Status: No, verdict=spam\r\n" + gtube())
    (file,) = trained.delivered()
    (trained.maildir / ".Junk/new/marker").write_bytes(ham(99))
    eventually(lambda: len(trained.reports()) == 81)  # so the source has seen the inbox too
    file.rename(trained.maildir / ".Junk/cur" / file.name)
    (report,) = eventually(lambda: trained.reports()[81:])
    assert (report["label"], report["weak"], report["verdict"]) == ("spam", False, "spam")


def test_a_senders_stamp_cannot_pass_our_marking_off_as_a_trial():
    ours, theirs = b"X-Spam-Stamp: verdict=spam\r\n", b"X-Spam-Stamp: verdict=ham shadow=1\r\n"
    for fields in (ours + theirs, theirs + ours):
        marking = read_marking(Message(fields + ham()))
        assert (marking.verdict, marking.is_trial) == ("spam", False)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ([], "ham"),
        ([("x-spam", "Yes")], "spam"),
        ([("x-spam-status", "No, score=1 tests=BAYES_00")], "ham"),
        ([("x-spam-status", "Yes, score=7"), ("x-spam-status", "No")], "spam"),
        (
            [("x-spamd-result", "default: False [1.0 / 15.0]"), ("x-rspamd-action", "no action")],
            "ham",
        ),
        ([("x-rspamd-action", "rewrite subject")], "spam"),
    ],
)
def test_the_other_filters_verdict_is_read_from_its_headers(fields, expected):
    assert other_verdict(fields) == expected
