"""Trying and teaching a message, and signing in: in Chromium, behind Postfix."""

import smtplib

from tests.support.browser import DESKTOP, press, shown, signed_in
from tests.support.console import Console
from tests.support.mail import forwarding, ham, spam
from tests.support.postfix import POSITIONS, SETTINGS
from tests.support.product import Site
from tests.support.servers import Postfix
from tests.support.system import eventually, free_port

RUSSIAN = "Привет, встреча переносится на четверг"
SVG = {"name": "logo.svg", "mimeType": "image/svg+xml", "buffer": b"<svg><text>a</text></svg>"}


def test_teach_try_and_sign_in(need, trained, console, scratch, running):
    need("chromium", "postconf")
    site = {"site.domains": ["example.org"], "site.people": ["Dana Whitfield"]}
    site |= {"feedback.maildirs": [trained.maildir], "limits.message_bytes": 100_000}
    trained.start(SETTINGS["before-queue"] | site | {"smtp.next_hop": f"maildir:{trained.maildir}"})
    running(Postfix(scratch / "postfix", **POSITIONS["before-queue"])).start()
    other = running(Site(scratch / "other")).start({"console.listen": f"127.0.0.1:{free_port()}"})
    with signed_in(console) as page:
        teach_mail_that_a_danger_marked(page, trained)
        try_what_people_give(page, trained)
        the_menu_fits_a_small_phone(page)
        sign_in_to_two_consoles(page, Console(other), other)


def teach_mail_that_a_danger_marked(page, site):
    def send(number):
        with smtplib.SMTP("127.0.0.1", 25, "client.example") as client:
            content = ham(number, sender="Dana Whitfield <dana.w@gmail.com>")
            client.sendmail("dana.w@gmail.com", ["alice@example.org"], content)

    send(98)
    site.history(count=1)
    eventually(lambda: page.goto("/messages/1") and "Teach as good mail" in shown(page))
    text = press(page, "Teach as good mail")
    assert "Mail like it will still be marked as spam. FORGED_NAME" in text
    assert "to site.people" in text and "Let it in with a rule" not in text
    send(99)
    assert site.history(count=2)[1]["verdict"] == "spam"


def try_what_people_give(page, site):
    pasted = ham(97, body=RUSSIAN, headers="Content-Type: text/plain; charset=koi8-r\n").decode()
    page.goto("/try")
    text, file = page.get_by_label("Paste"), page.get_by_label("saved message")
    recipient = page.get_by_label("Recipient")
    text.fill(pasted)
    recipient.fill("Alice <alice@example.org>")
    for upload in (SVG, SVG | {"buffer": b"x" * 300_000}):
        file.set_input_files(upload)
        assert "both a text and the file logo.svg" in press(page, "Score it")
        assert text.input_value() == pasted.replace("\r", "")
        assert recipient.input_value() == "Alice <alice@example.org>"
    assert RUSSIAN in press(page, "Score it")
    assert "Mail like it will pass." in press(page, "Teach as good mail")
    page.go_back()
    assert RUSSIAN in shown(page)
    page.go_back()
    text.fill("")
    file.set_input_files(SVG)
    assert "logo.svg is not mail" in press(page, "Score it")
    for saved in (pasted.encode(), pasted.encode("koi8-r")):
        file.set_input_files(SVG | {"name": "saved.eml", "buffer": saved})
        assert "reported the same message as good mail" in press(page, "Score it")
        page.goto("/try")

    text.fill(forwarding(spam(99, subject="jackpot")).decode())
    assert "scores and teaches an attached one" in press(page, "Score it")
    assert "Mail like it will be marked as spam." in press(page, "Teach as spam")
    assert site.reports()[-1]["subject"] == "jackpot"
    assert "scores and teaches the covering message" in press(page, "Fwd", "link")


def the_menu_fits_a_small_phone(page):
    page.set_viewport_size({"width": 320, "height": 640})
    boxes = [link.bounding_box() for link in page.locator("header nav a").all()]
    assert len(boxes) == 7 and all(0 <= box["x"] <= 320 - box["width"] for box in boxes)
    page.set_viewport_size(DESKTOP)


def sign_in_to_two_consoles(page, other_console, other_site):
    tab, asked = page.context.new_page(), f"http://127.0.0.1:{other_console.port}/reports?user=bob"
    tab.goto(asked)
    assert f"`spamfilter console --config {other_site.config}`" in tab.inner_text("body")
    tab.goto(other_console.link())
    assert tab.url == asked
    assert page.goto("/try").status == tab.reload().status == 200
