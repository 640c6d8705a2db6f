"""The recipes of the guide, as written there, against real Postfix, Dovecot and rspamd."""

import re
import shlex
import tomllib

import pytest

from tests.support.mail import ham, header, phish, spam
from tests.support.servers import Rspamd
from tests.support.system import ROOT, eventually
from tests.support.users import ALICE, BOB, lessons, move, send, subjects


def block(title, language="sh"):
    guide = "".join((ROOT / f"docs/{page}.md").read_text() for page in ("daily-work", "migrating"))
    section = guide.split(f"## {title}")[1]
    return re.search(rf"```{language}\n(.*?)```", section, re.S)[1]


def follow(site, title, given=()):
    """Yields the output of each command of a recipe, with our own values for its examples."""
    for line in block(title).splitlines():
        program, *arguments = (dict(given).get(word, word) for word in shlex.split(line))
        assert program == "spamfilter"
        yield site.run(*arguments).stdout


@pytest.fixture
def settings(dovecot):
    return {
        "history.days": 30,
        "feedback.maildirs": [f"{dovecot.homes}/*/*/Maildir"],
        "feedback.dovecot_config": dovecot.directory / "dovecot.conf",
    }


@pytest.mark.parametrize("position", ["after-queue", "milter"])
def test_where_is_my_mail_and_why(start, settings, dovecot, trained, position):
    start(position, settings)
    send(spam(99, sender="The Shop <news@shop.example>", subject="Your bonus"))
    send(ham(99, sender="news@shop.example", subject="For Bob"), BOB)
    trained.history(count=2)
    (found,) = follow(trained, "Where is the mail")
    (line,) = found.splitlines()[1:]
    assert all(text in line for text in (" spam ", "Your bonus", " Junk"))
    assert ("queued as" in line) == (position == "after-queue")
    assert eventually(lambda: subjects(dovecot, "Junk")) == ["Your bonus"]
    assert lessons(trained, dovecot) == []
    move(dovecot, "Your bonus", "Junk", "INBOX")
    eventually(lambda: trained.history("--to", ALICE)[0]["reports"])
    (why,) = follow(trained, "Why was it marked", {"1042": line.split()[0]})
    assert why.startswith('The message "Your bonus" from news@shop.example arrived on')
    assert re.search(rf"{ALICE} +good +maildir", why) and re.search(r"queue id +[0-9A-F]{6}", why)
    (summary,) = follow(trained, "How did last week go")
    assert "1 good, 1 spam" in summary and "1 good mail marked, 0 spam missed" in summary


def test_a_phish_is_recalled_and_put_back(start, settings, dovecot, trained, scratch):
    start("after-queue", settings, main=f"virtual_alias_maps = inline:{{sales@example.org={BOB}}}")
    send(phish(1, "Alice"))
    send(phish(2, "Sales Team"), "sales@example.org")
    send(phish(3, "all"), ALICE, BOB)
    send(phish(4, "Alice", host="www.post.example", subject="The real one"))
    send(ham(501, subject="Same id"))
    trained.history(count=5)
    inboxes = [
        ["Parcel 1 for Alice", "Parcel 3 for all", "Same id", "The real one"],
        ["Parcel 2 for Sales Team", "Parcel 3 for all"],
    ]
    eventually(lambda: [subjects(dovecot, "INBOX", user) for user in (ALICE, BOB)] == inboxes)
    with dovecot.login(BOB) as client:
        client.create_folder("-Später *")
    move(dovecot, "Parcel 2", "INBOX", "-Später *", BOB)
    assert lessons(trained, dovecot) == []

    def in_junk(user):
        return [subject for subject in subjects(dovecot, "Junk", user) if "marker" not in subject]

    (scratch / "phish.eml").write_bytes(phish(1, "Alice"))
    steps = follow(trained, "A phish reached", {"phish.eml": scratch / "phish.eml"})
    assert len(next(steps).splitlines()) == 1 + 4
    listed = next(steps)
    assert re.search(rf"{BOB} +-Später \* .*Parcel 2", listed) and "move 4 copies" in listed
    assert re.search(r"The real one +left: its links lead elsewhere", listed)
    assert in_junk(ALICE) == []
    assert "moved 4 copies to Junk" in next(steps)
    assert (in_junk(ALICE), in_junk(BOB)) == (inboxes[0][:2], inboxes[1])
    assert subjects(dovecot, "INBOX") == ["Same id", "The real one"]
    assert trained.check(phish(9, "Zed"))["verdict"] == "spam"
    again = trained.run("recall", "--like", scratch / "phish.eml", "--apply").stdout
    assert "moved 0 copies" in again and "--undo" not in again
    assert lessons(trained, dovecot) == []

    move(dovecot, "Parcel 3", "Junk", "INBOX", BOB)
    rescue = [(BOB, "Parcel 3 for all", "ham")]
    assert lessons(trained, dovecot) == rescue
    assert "moved 3 copies back" in next(follow(trained, "Undoing a recall"))
    assert (subjects(dovecot, "INBOX"), in_junk(ALICE), in_junk(BOB)) == (inboxes[0], [], [])
    assert subjects(dovecot, "-Später *", BOB) == inboxes[1][:1]
    assert lessons(trained, dovecot) == rescue
    assert not [report for report in trained.reports() if report["source"] == "recall"]
    assert "or undone" in trained.run("recall", "--undo", 1, codes=(65,)).stderr

    # What a person said stands, and their next move is theirs again.
    move(dovecot, "Parcel 1", "INBOX", "Junk")
    assert lessons(trained, dovecot) == [*rescue, (ALICE, "Parcel 1 for Alice", "spam")]
    again = trained.run("recall", "--like", trained.history()[0]["id"], "--any-links").stdout
    assert re.search(rf"{BOB} +INBOX .* left: it was reported as good", again)
    assert re.search(r"The real one +to be moved", again)


def test_without_doveadm_a_recall_lists_the_recipients_and_changes_nothing(trained, monkeypatch):
    trained.start({"history.days": 1}).send(phish(1), [ALICE, BOB])
    trained.history(count=1)
    monkeypatch.setenv("PATH", "")
    assert f"{ALICE}, {BOB}" in trained.run("recall", "--like", 1).stdout
    assert (
        "doveadm is not installed"
        in trained.run("recall", "--like", 1, "--apply", codes=(69,)).stderr
    )
    assert len(trained.reports()) == 80


def test_a_trial_beside_rspamd(start, settings, dovecot, trained, need, scratch, running):
    need("rspamd")
    running(Rspamd(scratch / "rspamd")).start()
    rule = 'require "fileinto"; if header :is "X-Spam" "Yes" { fileinto "Junk"; }'
    dovecot.set_script(ALICE, rule)
    tables = tomllib.loads(block("Trying it beside", "toml"))
    trial = {
        f"{name}.{key}": value for name, table in tables.items() for key, value in table.items()
    }
    start("after-queue", settings | trial, main="smtpd_milters = inet:127.0.0.1:11332")
    for content in (
        ham(99, subject="agenda"),
        spam(99, subject="URGENT prize"),
        spam(98, subject="casino"),
        ham(98, subject="URGENT review"),
    ):
        send(content)
    eventually(lambda: len(dovecot.messages() + dovecot.messages("Junk")) == 4)
    assert subjects(dovecot, "Junk") == ["URGENT prize", "URGENT review"]
    assert not any(header(content, "X-Spam-Status") for content in dovecot.messages())
    assert {label for _, _, label in lessons(trained, dovecot)} == {"spam?"}
    move(dovecot, "casino", "INBOX", "Junk")
    move(dovecot, "URGENT review", "Junk", "INBOX")
    lessons(trained, dovecot)
    summary, disagreements = follow(trained, "Trying it beside")
    assert "both filters marked 1 and passed 1" in summary
    assert re.search(r"only spamfilter marked +1 +1 +0 +0", summary)
    assert re.search(r"only the other filter marked +1 +1 +0 +0", summary)
    assert len(disagreements.splitlines()) == 1 + 2
    assert "casino" in disagreements and "URGENT review" in disagreements
