"""The overview in Chromium, behind Postfix, with a next hop that can be made to fail."""

import smtplib
import time
from contextlib import suppress

import pytest

from spamfilter.config import load
from spamfilter.ledger.ledger import Ledger
from tests.support.browser import press, shown, signed_in
from tests.support.carrying import carrying
from tests.support.history import add_rows, row
from tests.support.mail import ham, spam
from tests.support.postfix import POSITIONS, SETTINGS
from tests.support.servers import Postfix
from tests.support.system import eventually


@pytest.fixture
def page(need, trained, console, hop, scratch, running):
    need("chromium", "postconf")
    settings = {"smtp.next_hop": hop.url, "feedback.spam_folders": [str(trained.maildir)]}
    trained.maildir.mkdir()
    warn = {"name": "wary", "subject": "invoice 7", "then": "warn"}
    trained.start(SETTINGS["before-queue"] | settings | {"rules": [warn]})
    running(Postfix(scratch / "postfix", **POSITIONS["before-queue"])).start()
    with signed_in(console) as tab:
        yield tab


def send(*contents, to="alice@example.org"):
    for content in contents:
        turned_away = suppress(smtplib.SMTPDataError, smtplib.SMTPRecipientsRefused)
        with smtplib.SMTP("127.0.0.1", 25, "client.example") as client, turned_away:
            client.sendmail("sender@example.com", to, content)


def wait_for(page, words):
    eventually(lambda: page.goto("/") and words in page.inner_text("main"))
    return shown(page)


def test_the_overview_tells_what_happens_to_mail_and_what_the_checks_do(page, trained, hop):
    assert "nothing has been passed on since the daemon" in wait_for(page, "No fault found")
    send(carrying(ham(90), b"text", "setup.exe"), ham(91, subject="Invoice 7"), ham(92), spam(92))
    assert "No DNS block list is on" in wait_for(page, "All is well")

    hop.script = {"RCPT": "550 5.1.1 User unknown"}
    for number in range(5):
        send(spam(93), to=f"guess{number}@example.org")
    assert "No fault found" in wait_for(page, "5 messages were kept back")

    hop.script = {".": "451 4.3.0 <b>Queue</b> file write error"}
    send(*[ham(94)] * 3)
    assert "451 4.3.0 <b>Queue</b>" in wait_for(page, "Mail is not getting through")
    assert "failed  mail: nothing has been passed on" in trained.run("doctor", codes=(69,)).stdout
    assert "failed: nothing has been passed on" in trained.run("status").stdout

    trained.history(count=7)
    with Ledger.open(load(trained.config)) as ledger:
        held, older = row(action="held", verdict="spam"), row(ham(95), time=time.time() - 3 * 86400)
        add_rows(ledger, held, older)
    trained.run("train", "--user", "alice", "--spam", "-", stdin=ham(95))
    trained.run("train", "--user", "alice", "--ham", "-", stdin=hop.messages[0])
    text = press(page, "Day", "link")
    assert "Volume 5 messages 4 passed on 1 held" in text
    assert "3 spam 2 good" in text and "3 attempts 3 deferred" in text
    assert "1 with a warning" in text and "1 rescued, 1 missed" in text
    assert page.locator("svg rect.warned").count() == page.locator("svg rect.held").count() == 1
    assert "Viruses off: needs antivirus.clamd" in text and "DANGEROUS_ATTACHMENT" not in text
    assert "Attachments on fired on 1 message, 1 corrected" in text
    page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
    assert "attached file. 1 1 10 10" in shown(page)

    hop.script = {}
    send(ham(94))
    wait_for(page, "All is well")

    del trained.settings["history.days"]
    trained.reload({})
    hop.script = {"RCPT": "554 5.7.1 Relay access denied"}
    send(*[ham(96)] * 3)
    text = wait_for(page, "Mail is not getting through")
    assert "Relay access denied" in text and "The history is off" in text
    hop.script = {}
    send(ham(96))
    wait_for(page, "All is well")
