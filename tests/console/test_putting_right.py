"""Reports, undo and rules in Chromium, behind a real Postfix, with the ledger in PostgreSQL."""

import re
import smtplib
import time

from spamfilter.admin.times import short_time
from spamfilter.classifier.reports import Report
from spamfilter.config import load
from spamfilter.ledger.ledger import Ledger
from tests.auth.zone import FRIEND, STRANGER
from tests.support.browser import press, shown, signed_in
from tests.support.dns import DnsServer
from tests.support.dovecot import Dovecot
from tests.support.mail import extract_of, ham, spam
from tests.support.mail_site import ALICE, MailSite, postfix_with_xclient
from tests.support.postfix import SETTINGS
from tests.support.system import eventually

RECORDS = [(name, "TXT", f"v=spf1 ip4:{FRIEND} ~all") for name in ("shop.example", "gmail.com")]
SHOP, MALLORY = "news@shop.example", "mallory@example.org"


def test_a_postmaster_puts_things_right(need, postgresql, console, trained, scratch, running):
    need("chromium", "nsd", "postconf", "dovecot")
    trained.run("backup", scratch / "backup")
    trained.configure(SETTINGS["milter"] | {"ledger": postgresql.new_database()})
    trained.run("restore", scratch / "backup")
    dns = running(DnsServer(scratch / "dns", RECORDS)).start()
    dovecot = running(Dovecot(scratch / "dovecot")).start()
    postfix = running(postfix_with_xclient(scratch / "postfix", "milter"))
    mail = MailSite(trained, dovecot, dns, postfix.start)
    rules = [{"name": "no-iso", "attachment": "iso", "then": "reject"}]
    mail.start({"dns.lists": [], "feedback.maildirs": [], "rules": rules})
    with signed_in(console) as page:
        let_a_sender_in(page, mail)
        block_senders(page, mail)
        write_and_remove_a_rule(page, mail)
        unlock_a_login(page, mail)
        search_and_undo(page, trained)


def verdict(mail, make, number, sender, client):
    return mail.deliver(make(number, sender=sender), client, sender)[0]


def fill_in_from(page, mail, sender, kind):
    row = mail.filter.history("--from", sender, count=1)[-1]
    page.goto(f"/rules/new?message={row['id']}&kind={kind}")
    return shown(page)


def let_a_sender_in(page, mail):
    assert verdict(mail, spam, 100, SHOP, FRIEND) == "spam"
    text = fill_in_from(page, mail, SHOP, "allow")
    assert f"Let it in if it is from {SHOP}." in text and "SPF or DKIM authenticates" in text
    assert "matched 1 message of 1 in the history, and changed the outcome of 1" in text
    assert len(mail.filter.run("rules", "list", "--json").stdout.splitlines()) == 1
    assert f"Added allow-{SHOP}" in press(page, "Add this rule")
    eventually(lambda: verdict(mail, spam, 101, SHOP, FRIEND) == "ham")
    assert verdict(mail, spam, 102, SHOP, STRANGER) == "spam"  # a forger

    form = "form@unsigned.example"
    assert verdict(mail, spam, 103, form, FRIEND) == "spam"
    text = fill_in_from(page, mail, form, "allow")
    assert f"if it is from {form} and it comes from the host {FRIEND}." in text
    press(page, "Add this rule")
    eventually(lambda: verdict(mail, spam, 104, form, FRIEND) == "ham")
    assert verdict(mail, spam, 105, form, STRANGER) == "spam"


def block_senders(page, mail):
    pest, victim, hidden = "pest@gmail.com", "victim@gmail.com", "hidden@unsigned.example"
    for number, (sender, client) in enumerate([(pest, FRIEND), (victim, STRANGER)], 110):
        assert verdict(mail, ham, number, sender, client) == "ham"
        fill_in_from(page, mail, sender, "block")
        press(page, "Add this rule")
        eventually(lambda s=sender, c=client: verdict(mail, ham, 112, s, c) == "spam")
    assert verdict(mail, ham, 113, victim, FRIEND) == "ham"  # the real one, at the pest's host

    verdict(mail, ham, 114, hidden, "10.0.0.1")
    assert "There is no safe rule" in fill_in_from(page, mail, hidden, "block")
    assert not page.get_by_role("button", name="Add this rule").count()


def write_and_remove_a_rule(page, mail):
    parcel = ham(120, subject="Your parcel")
    assert mail.deliver(parcel)[0] == "ham"
    mail.filter.history("--subject", "parcel", count=1)
    mail.filter.run("train", "--user", ALICE, "--ham", "-", stdin=parcel)
    page.goto("/rules/new")
    page.get_by_label("subject").fill("parcel\n<b>customs")
    page.locator("[name=name]").fill("parcel")
    page.locator("[name=until]").fill("2d")
    # Chromium logs each 400 as a fault, which a second tab keeps from `signed_in`.
    refused = page.context.new_page()
    refused.goto("/rules/new?subject=parcel&then=deliver")
    assert "add to, client, login, or a from" in shown(refused)
    assert refused.get_by_label("subject").input_value() == "parcel"
    refused.close()
    page.locator("[name=then]").select_option("hold")
    text = press(page, "Try it")
    assert "Users kept 1," in text and "Your parcel" in text and "token" not in page.url
    page.locator("[name=then]").select_option("junk")
    assert "has changed since you tried it" in press(page, "Add this rule")
    assert "Added parcel" in press(page, "Add this rule")
    eventually(lambda: mail.deliver(parcel)[0] == "spam")
    listed = r'its subject has "parcel" or "<b>customs"\. parcel 1 hit last on .* added until'
    eventually(lambda: page.goto("/rules") and re.search(listed, shown(page)))
    assert 'Reject it if it has a file like "iso". no-iso 0 hits the config' in shown(page)
    assert not page.get_by_role("button", name="Remove no-iso").count()
    assert "Removed parcel" in press(page, "Remove parcel")
    eventually(lambda: mail.deliver(parcel)[0] == "ham")


def unlock_a_login(page, mail):
    def submit(content, count=1, address="127.20.0.1"):
        with smtplib.SMTP("127.0.0.1", 25, "client.example") as client:
            client.docmd("XCLIENT", f"LOGIN={ALICE} ADDR={address}")
            client.ehlo()
            client.mail(ALICE)
            for number in range(count):
                client.rcpt(f"user{number}@example.net" if count > 1 else ALICE)
            return client.data(content)[0]

    submit(ham(129))
    submit(ham(130), 81, "127.30.0.1")
    eventually(lambda: page.goto("/rules") and f"Stopped logins {ALICE}" in shown(page))
    assert "No login is stopped" in press(page, "Unlock")
    eventually(lambda: submit(ham(131)) and mail.filter.events("message")[-1]["action"] != "held")


def search_and_undo(page, site):
    start = time.time() - 7200
    reports = [
        Report(b"%16d" % n, "ham", extract_of(content), user=MALLORY, time=start + 60 * n)
        for n in range(60)
        for content in [spam(200 + n, subject=f"Café prize no{n}x", sender=f"Zoë <z{n}@x.example>")]
    ]
    with Ledger.open(load(site.config)) as ledger:
        ledger.add(reports)
    eventually(lambda: site.status()["model_is_current"])
    assert f"{MALLORY} teaches the filter" in press(page, "Reports", "link")
    text = press(page, "All users", "link")
    assert f"% {MALLORY} 0 spam, 60 good" in text and f"counts 100% {ALICE}" in text
    page.goto("/reports")
    page.get_by_label("Subject").fill("NO7X cafe")
    page.get_by_label("From").fill("zoe")
    page.get_by_label("Taught as").select_option("ham")
    assert "Café prize no7x" in press(page, "Search") and page.locator("tbody tr").count() == 1
    (found,) = site.objects("reports", "--subject=NO7X cafe", "--from=zoe", "--label=ham")
    assert found["subject"] == "Café prize no7x"
    page.get_by_label("Taught as").select_option("spam")
    assert "No report matches" in press(page, "Search")

    page.goto(f"/reports?user={MALLORY}")
    text = press(page, "Preview")
    period = f"from {short_time(start)} to {short_time(reports[-1].time)}"
    assert f"Undo 60 reports? By {MALLORY} Given {period}" in text
    assert page.locator("tbody tr").count() == 60
    stale = page.context.new_page()
    stale.goto(page.url)
    site.run("train", "--user", MALLORY, "--spam", "-", stdin=spam(300))  # after the preview
    assert "Undone: 60 reports erased" in press(page, "Erase 60 reports")
    # Within seconds, the same form again counts as a double click.
    assert re.search("erased already|Undone: 60 reports erased", press(stale, "Erase 60 reports"))
    assert [each["label"] for each in site.objects("reports", "--user", MALLORY)] == ["spam"]
