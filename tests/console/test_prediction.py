"""What the console and `train` say after teaching is what happens to the next message."""

import html
import re

from tests.support.carrying import carrying
from tests.support.files import PROGRAM
from tests.support.mail import ham, header, spam, verdict
from tests.support.product import spamfilter

SITE = {
    "site.domains": ["example.org"],
    "site.people": ["Dana Whitfield"],
    "policy.deny": ["denied.example"],
    "rules": [
        {"name": "no-fairs", "to": "bob@example.org", "then": "junk"},
        {"name": "heavy", "subject": "tombola", "points": 90},
        {"name": "open", "to": "carol@example.org", "then": "deliver"},
    ],
}
ALICE, BOB, CAROL = (f"{name}@example.org" for name in ("alice", "bob", "carol"))
CLIENT = "198.51.100.7"


def notice(reply):
    return html.unescape(re.search(r'role="status">(.*?)</section>', reply.text, re.S)[1])


def test_the_answer_holds_for_the_next_message(trained, console):
    trained.start(SITE)
    console.sign_in()
    trained.run("train", "--user", ALICE, "--spam", "-", stdin=spam(90, sender="a@ads.example"))
    marked = "still be marked as spam"
    cases = [
        (lambda n: ham(n, sender="Dana Whitfield <d@gmail.com>"), ALICE, marked, "FORGED_NAME"),
        (lambda n: ham(n, sender="e@examp1e.org"), ALICE, "still carry a warning", "LOOK_ALIKE"),
        (lambda n: ham(n, sender="f@denied.example"), ALICE, marked, "of policy.deny"),
        (ham, BOB, marked, 'rule "no-fairs"'),
        (lambda n: ham(n, subject="tombola"), ALICE, marked, '"heavy" gives it +90 points'),
        (lambda n: ham(n, sender="a@ads.example"), ALICE, marked, "recipient has reported"),
        (lambda n: carrying(ham(n), PROGRAM, "a.exe"), ALICE, marked, "thief"),
        (ham, ALICE, "pass", "It scores -"),
        (spam, CAROL, "still pass", 'rule "open"'),
    ]
    for index, (make, recipient, fate, reason) in enumerate(cases):
        row, label = 2 * index + 1, "spam" if make is spam else "ham"
        first = trained.deliver(make(100 + row), [recipient], CLIENT)
        trained.run("train", f"--{label}", "-", stdin=first)
        trained.history(count=row)
        text = notice(console.submit(f"/messages/{row}", label=label))
        assert f"Mail like it will {fate}." in text and reason in text
        link = f"/rules/new?message={row}&kind={'block' if make is spam else 'allow'}"
        assert (link in text) == ("still" in fate and reason not in ("thief", "FORGED_NAME"))
        following = trained.deliver(make(200 + row), [recipient], CLIENT)
        assert (verdict(following) == "spam") == (fate == marked)
        assert bool(header(following, "X-Spam-Warning")) == ("warning" in fate)

    spamfilter("rules", "add", "--config", trained.config, "--to", BOB, "--then", "deliver")
    assert "Mail like it will pass." in notice(console.submit("/messages/7", label="ham"))


def test_train_names_what_its_report_leaves(trained):
    def taught(content):
        return trained.run("train", "--ham", "-", stdin=trained.deliver(content)).stderr

    trained.start(SITE)
    forged = ham(98, sender="Dana Whitfield <d@gmail.com>")
    assert "will still be marked as spam. FORGED_NAME" in taught(forged)
    assert taught(ham(99)) == ""


def test_signs_lose_half_a_point_with_each_report_until_the_mail_passes(site):
    def linking(number):
        return ham(number, sender="a@shop.top", body=f"See http://93.184.216.34/{number}")

    site.start()
    said, verdicts = [], []
    for number in range(3):
        stored = site.deliver(linking(number))
        verdicts.append(verdict(stored))
        said.append(site.run("train", "--ham", "-", stdin=stored).stderr)
    assert "IP_LINK" in said[0] and "That counts +2.5." in said[0]
    assert ["still be marked" in text for text in said] == [True, False, False]
    assert verdicts == ["spam", "spam", "unsure"]
