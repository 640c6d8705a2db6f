"""Searches and a campaign in Chromium, behind Postfix, with the ledger in PostgreSQL."""

import re
import shlex
from datetime import date

from spamfilter.config import load
from spamfilter.history.entries import entry
from spamfilter.ledger.ledger import Ledger
from tests.support.browser import press, shown, signed_in
from tests.support.history import add_rows, row
from tests.support.mail import ham, phish
from tests.support.system import eventually
from tests.support.users import ALICE, BOB, send

SUBJECTS = (
    "Ann\u2019s  budget for the\n\tspring fair",
    "Søren w Łodzi",
    "שָׁלוֹם مَرْحَبًا",
    "Prix\xa0: 会議\u3000資料 می\u200cخواهم",
    "pay\u200bpal \u202egpj.exe",
)


def searched(page, **fields):
    page.goto("/messages")
    for name, text in fields.items():
        page.locator(f"input[name={name}]").fill(text)
    return press(page, "Search")


def listed(page):
    return page.locator(".list .what a").all_text_contents()


def check_searches(page, site):
    for typed, expected in (
        ("fair ann's the spring", "Ann\u2019s budget for the spring fair"),
        ("lodzi soren", SUBJECTS[1]),
        ("مرحبا שלום", SUBJECTS[2]),
        ("میخواهم 資料", SUBJECTS[3]),
        ("paypal", r"pay\u200bpal \u202egpj.exe"),
    ):
        searched(page, subject=typed)
        assert [re.sub(" +", " ", subject) for subject in listed(page)] == [expected]
    assert SUBJECTS[3] in site.run("history").stdout

    rows = site.history()
    for queue_id in (rows[1]["queue_id"].lower(), rows[1]["replies"][0].split()[-1]):
        searched(page, id=queue_id)
        assert listed(page) == [SUBJECTS[1]]
    day = date.fromisoformat(rows[0]["time"][:10])
    for since, until in (("yesterday", "today"), (f"{day:%A} 0:00", str(day))):
        assert "budget" in searched(page, since=since, until=until)
    text = searched(page, subject="autumn fair", to="alice")
    assert 'has "alice" in the recipients, and has "autumn" and "fair" in the subject' in text
    assert f"covers mail from {day:%a} {rows[0]['time'][:16]}" in text and "never" not in text


def check_campaign(page, site, number):
    page.goto(f"/messages/{number}/campaign")
    text = shown(page)
    assert "3 sure copies to 2 people" in text and f"{ALICE}, {BOB}" in text
    assert "2 copies would be moved" in text
    left = sorted(re.findall(r"1 copy would be left: (.*?)\.", text))
    assert left == ["it was reported as good", "its links lead elsewhere"]
    output = site.run(*shlex.split(page.inner_text("pre"))[1:]).stdout
    assert sorted(re.findall("left: (.*)", output)) == left and "would move 2 copies" in output
    assert "3 copies would be moved" in press(page, "Tick them all")
    assert "would move 3 copies" in site.run(*shlex.split(page.inner_text("pre"))[1:]).stdout

    many = [f"user{n:04}@example.org" for n in range(1000)]
    with Ledger.open(load(site.config)) as ledger:
        first = entry(ledger, number).row
        alike = {"fingerprint": first.fingerprint, "link_domains": first.link_domains}
        add_rows(ledger, *(row(message=to.encode(), recipients=[to], **alike) for to in many))
    page.goto(f"/messages/{number}/campaign")
    text = shown(page)
    assert "1,003 sure copies to 1,002 people" in text and ", ".join(many) in text
    assert "51 to 100 of 1,003" in press(page, "Next", "link") and len(listed(page)) == 51
    page.goto(page.locator("tr:has-text('reported as good') .figure a").get_attribute("href"))
    assert len(listed(page)) == 2
    page.get_by_label("To", exact=True).fill("BOB")
    press(page, "Find")
    assert len(listed(page)) == 2


def test_find_what_people_type_and_see_a_campaign(need, postgresql, trained, console, request):
    need("chromium")
    mail_store = request.getfixturevalue("dovecot")
    settings = {"ledger": postgresql.new_database(), "feedback.dovecot_config": mail_store.config}
    request.getfixturevalue("start")("after-queue", settings)
    for number, subject in enumerate(SUBJECTS):
        send(ham(number, subject=subject))
        trained.history(count=number + 1)
    send(phish(1), ALICE)
    trained.history(count=6)
    send(phish(2), ALICE, BOB)
    send(phish(3, host="other.example"), BOB)
    trained.history(count=8)
    eventually(lambda: [len(mail_store.messages("INBOX", to)) for to in (ALICE, BOB)] == [7, 2])
    (shared,) = (mail for mail in mail_store.messages("INBOX", BOB) if b"Parcel 2" in mail)
    trained.run("train", "--user", BOB, "--ham", "-", stdin=shared)
    with signed_in(console) as page:
        check_searches(page, trained)
        check_campaign(page, trained, 6)
