"""In Chromium: the pages say what is so, and lead to what they name."""

import re
import signal

import pytest

from tests.console.test_pages import page  # noqa: F401
from tests.support.browser import press, shown
from tests.support.carrying import carrying
from tests.support.mail import ham, mbox, spam, verdict
from tests.support.smtp import Client
from tests.support.system import eventually

ALICE = "alice@example.org"
pytestmark = pytest.mark.usefixtures("page")


@pytest.fixture
def tab(request):
    return request.getfixturevalue("page")


def from_host(address):
    return f"Received: from a.example (a.example [{address}])\n\tby mx.example.org\n"


def double_click(tab, name):
    """The first request gets through, and the page is the answer to the second."""
    button = tab.get_by_role("button", name=name).first
    action, fields = button.evaluate(
        "b => [b.form.action, new URLSearchParams(new FormData(b.form, b)).toString()]"
    )
    kind = {"Content-Type": "application/x-www-form-urlencoded"}
    assert tab.request.post(action, data=fields, headers=kind, max_redirects=0).status == 303
    return press(tab, name)


def test_every_copy_is_listed_and_a_strangers_note_is_not_called_sure(tab, trained):
    names = ("Ann", "bob", "Maria del Carmen de la Cruz", "Jean-Pierre van der Berg")
    for number, name in enumerate(names):
        body = f"{name}, are you at your desk? I need a quick favour."
        trained.send(ham(number, sender="boss@gmail.com", subject=f"Urgent {name}", body=body))
    body = "Ann, are you at your desk? I need a quick coffee."
    trained.send(ham(9, sender="pat@gmail.com", subject="Urgent Ann", body=body))
    trained.history(count=5)
    for number in range(1, 5):
        tab.goto(f"/messages/{number}/campaign")
        assert shown(tab).count("boss@gmail.com") == 4
        assert "pat@" in tab.inner_text("#likely") and "pat@" not in tab.inner_text("#copies")
    tab.get_by_label("Recall message 5").check()
    tab.get_by_label("Recall message 4").uncheck()
    press(tab, "Put the ticks")
    assert "--like 4 --also 5 --without 4 " in tab.inner_text("pre")


@pytest.mark.parametrize(
    "script",
    [{".": "451 4.6.0 Alias expansion error"}, {"RCPT": "452 No"}, {"RCPT": "452 4.2.2 No"}],
)
def test_a_next_hop_that_defers_everything_is_a_fault(tab, trained, hop, script):
    trained.reload({"smtp.next_hop": hop.url})
    hop.script = script
    for number in range(3):
        client = Client(trained.port)
        client.ask(b"MAIL FROM:<a@example.com>")
        if client.ask(b"RCPT TO:<user%d@example.org>" % number).startswith("250"):
            client.ask(b"DATA")
            client.ask(ham(number) + b".")
    eventually(lambda: tab.goto("/") and "Mail is not getting through" in shown(tab))


def test_a_refused_reload_and_a_history_that_is_off_are_shown(tab, trained):
    trained.send(ham(1))
    trained.history(count=1)
    good = trained.config.read_text()
    trained.config.write_text(f"{good}colour = 1\n")
    trained.process.send_signal(signal.SIGHUP)
    eventually(lambda: tab.goto("/") and "refused the last reload" in shown(tab))
    assert "colour: unknown key" in shown(tab) and "runs with this config" not in tab.content()
    del trained.settings["history.days"]
    trained.reload({})
    eventually(lambda: tab.goto("/") and "refused the last reload" not in shown(tab))
    assert "The history is off, so this list lacks" in press(tab, "Messages", "link")


def test_a_double_click_or_back_tells_what_happened(tab, trained):
    trained.send(spam(99))
    trained.history(count=1)
    tab.goto("/messages/1?done=learned&told=Your+report+is+stored&by=1")
    assert "stored" not in shown(tab)
    eventually(lambda: tab.goto("/messages/1") and "Teach as good" in shown(tab))
    teach, allow = (tab.get_by_text(t).bounding_box()["y"] for t in ("Teach as good", "Block this"))
    assert teach < allow
    assert "Your report is stored" in double_click(tab, "Teach as good mail")
    tab.goto("/reports")
    press(tab, "Undo", "link")
    assert "Undone: 1 report erased" in double_click(tab, "Erase 1 report")

    tab.goto("/rules/new?subject=prize&then=junk")
    assert "Added junk-prize" in double_click(tab, "Add this rule")
    tab.go_back()
    assert "This rule is in force already" in shown(tab)
    tab.goto("/rules")
    assert "Removed junk-prize" in double_click(tab, "Remove junk-prize")


def test_a_rule_is_tried_edited_removed_and_restored(tab, trained):
    trained.send(ham(1, subject="Your parcel"))
    trained.history(count=1)
    tab.goto("/rules/new?subject=your+parcel&unless=to%3Dbob@example.org&then=junk")
    assert "Mail that it would have caught" in shown(tab) and tab.get_by_text("Your parcel").count()
    sentence = 'Mark as spam if its subject has "your parcel", unless it is to bob@example.org.'
    assert sentence in press(tab, "Add this rule")
    eventually(lambda: verdict(trained.deliver(ham(2, subject="your parcel"))) == "spam")
    eventually(lambda: tab.goto("/rules") and "1 hit " in shown(tab))
    press(tab, "Edit", "link")
    tab.locator("[name=then]").select_option("warn")
    press(tab, "Try it")
    assert re.search("Add a warning if .* bob@example.org.* 1 hit ", press(tab, "Save the change"))
    assert re.search("Ended in the last 30 days .* 1 hit ", press(tab, "Remove"))
    assert not trained.run("rules", "list").stdout
    assert "is in force again" in press(tab, "Undo")
    assert "Add a warning if" in trained.run("rules", "list").stdout

    refused = tab.context.new_page()  # Chromium logs each 400 as a fault
    refused.goto("/rules/new?subject=a&then=points&amount=500")
    assert refused.locator("[aria-invalid]").get_attribute("name") == "amount"
    assert "expected a number from -100" in shown(refused) and "`" not in shown(refused)


def test_a_colleagues_free_address_gets_the_remedy_that_works(tab, trained):
    dana = "Dana Whitfield <dana@gmail.com>"
    trained.reload({"site.domains": ["example.org"], "site.people": ["Dana Whitfield"]})
    trained.send(ham(1, sender=dana, headers=from_host("209.85.1.1")))
    trained.history(count=1)
    eventually(lambda: tab.goto("/messages/1") and "Teach as good" in shown(tab))
    text = press(tab, "Teach as good mail")
    assert f'add "{dana}" to site.people. Set dns.resolver too' in text
    assert not re.search("with a rule|Always let|filter will let", text)
    trained.reload({"site.people": ["Dana Whitfield", dana]})
    assert verdict(trained.deliver(ham(2, sender=dana, headers=from_host("209.85.9.9")))) == "ham"


def test_a_contact_form_gets_a_rule_on_each_of_its_hosts(tab, trained):
    for number, host in enumerate(("10.1.2.3", "192.0.2.80"), 1):
        form = spam(90 + number, sender="form@shop.example", headers=from_host(host))
        assert verdict(trained.deliver(form)) == "spam"
        trained.history(count=len(trained.delivered()))
        tab.goto(f"/messages/{trained.history()[-1]['id']}")
        assert f"comes from the host {host}" in press(tab, "Always let this sender in", "link")
        press(tab, "Add this rule")
        eventually(lambda form=form: verdict(trained.deliver(form)) == "ham")


def test_a_saved_file_is_read_as_by_the_commands(tab, trained, scratch):
    text = ham(1, body="Grüße aus Köln", headers="Content-Type: text/plain; charset=iso-8859-2\n")
    (file := scratch / "saved.eml").write_bytes(text)
    assert trained.objects("explain", file)[0]["text"] == "Grüße aus Köln"
    for content, said in ((text, "Grüße aus Köln"), (mbox([ham(1), ham(2)]), "is a mailbox")):
        file.write_bytes(content)
        tab.goto("/try")
        tab.get_by_label("saved message").set_input_files(file)
        assert said in press(tab, "Score it")
    tab.get_by_label("Paste").fill(mbox([ham(1), ham(2)]).decode())
    assert "is a mailbox" in press(tab, "Score it")


def test_a_search_takes_what_people_paste(tab, trained):
    content = ham(1, sender="Pat Doe <pat@shop.example>", subject="Spring offer")
    trained.send(content.replace(b"To: alice@example.org", b'To: "Meyer, Al" <alice@example.org>'))
    trained.send(ham(2, sender="x@other.example"), ["bob@example.net"])
    trained.history(count=2)
    for field, typed in (
        ("to", "Al Meyer"),
        ("to", "*@example.org"),
        ("from", "Doe, Pat [mailto:pat@shop.example]"),
        ("subject", "FW: [SPAM] Spring offer"),
    ):
        tab.goto("/messages")
        tab.locator(f"[name={field}]").fill(typed)
        tab.locator("[name=since]").fill("2 minutes")
        text = press(tab, "Search")
        assert tab.locator(".list .what a").all_text_contents() == ["Spring offer"], typed
    assert re.search(r"(Mon|Tue|Wed|Thu|Fri|Sat|Sun) \S+ \d\d:\d\d \S+ good .*\(Pat Doe\)", text)


def test_each_figure_of_the_overview_leads_to_its_messages(tab, trained):
    passed = trained.deliver(ham(1, subject="missed one"))
    trained.send(carrying(ham(2, subject="a program"), b"x", "a.exe"))
    trained.history(count=2)
    tab.goto("/")
    assert tab.locator("figure").count() == 2
    trained.run("train", "--user", ALICE, "--spam", "-", stdin=passed)
    for figure, subject in (
        ("1 spam", "a program"),
        ("1 missed", "missed one"),
        ("1 good", "missed one"),
    ):
        tab.goto("/")
        press(tab, figure, "link")
        assert tab.locator(".list .what a").all_text_contents() == [subject]
    tab.goto("/messages?test=DANGEROUS_ATTACHMENT")
    assert tab.locator(".list .what a").all_text_contents() == ["a program"]


def test_no_page_uses_a_word_of_our_own(tab, trained):
    trained.run("train", "--user", ALICE, "--ham", "-", stdin=trained.deliver(spam(99)))
    trained.history(count=1)
    for path in (
        "/",
        "/messages",
        "/messages/1",
        "/review",
        "/reports",
        "/reports/users",
        "/rules",
    ):
        tab.goto(path)
        text = re.sub(r"\S*[@_]\S*", "", tab.text_content("main"))
        assert not re.findall(
            r"(?i)\b(?:ham|undecided|doubt|danger|stated|inferred|weight)\b", text
        )
