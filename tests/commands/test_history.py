import os
import signal
import sqlite3
import time
from contextlib import closing
from datetime import datetime

import pytest

from spamfilter.admin.sentences import sentences
from spamfilter.config import Config
from spamfilter.config.settings import HistoryOptions
from spamfilter.history import table
from spamfilter.history.row import TestResult as Weighed
from spamfilter.history.search import Query, search
from spamfilter.history.table import History
from spamfilter.ledger import recalls
from spamfilter.ledger.ledger import Ledger
from tests.support.files import attachment, mixed
from tests.support.history import add_rows, row
from tests.support.mail import gtube, ham, phish, spam
from tests.support.smtp import Client
from tests.support.system import eventually

ON = {"history.days": 30}
FOOTER = (
    "\n-- \nYou get this because you joined the garden club list. To leave it, or to change how "
    "often mail comes, write to the club's office or open the page of your own account."
)


@pytest.fixture(params=["sqlite", "postgresql"])
def ledger(request, site):
    url = request.getfixturevalue("postgresql").new_database() if request.param != "sqlite" else ""
    site.state.mkdir()
    site.configure({"ledger": url})
    with Ledger.open(Config(state_dir=str(site.state), ledger=url)) as opened:
        History(opened).set_limits(HistoryOptions(30))
        yield opened


def subjects(rows):
    return [found["subject"] for found in rows]


def said(site, *arguments, **options):
    """The sentences that `explain` opens with."""
    return " ".join(site.run("explain", *arguments, **options).stdout.split("\n\n")[0].split())


def test_nothing_is_kept_unless_history_is_on(trained):
    trained.start().send(ham(99))
    trained.stop()
    result = trained.run("history")
    assert (result.stdout, "history.days" in result.stderr) == ("", True)


def test_a_row_has_the_envelope_the_verdict_and_the_reply_but_no_text(trained, hop):
    trained.start(ON | {"smtp.next_hop": hop.url})
    text = "Content-Type: text/plain\n\nsee https://a.b.shop.example/x about zebra42crossing"
    content = (
        b"From: Ann <ann@x.example>\r\nTo: a@example.org\r\nSubject: Hi\r\nMessage-ID: <1@x>\r\n"
    )
    content += mixed(text, attachment(b"MZ" + bytes(99), "run.exe")).replace("\n", "\r\n").encode()
    client = Client(trained.port)
    client.ask(b"XFORWARD ADDR=192.0.2.7 HELO=x.example IDENT=4A1B2")
    client.send(content + b"\r\n", recipients=[b"alice@example.org", b"b\xffb@example.org"])
    hop.script["."] = "452 4.2.2 Mailbox full"
    client.send(ham(99))
    trained.stop()  # which stores what is still on its way
    first, second = trained.history()
    expected = {
        "from": "Ann <ann@x.example>",
        "mail_from": "sender@example.com",
        "recipients": ["alice@example.org", "b?b@example.org"],
        "client": "192.0.2.7",
        "queue_id": "4A1B2",
        "message_id": "<1@x>",
        "size": len(content) + 2,
        "link_domains": ["shop.example"],
        "attachments": ["run.exe"],
        "verdict": "spam",
        "tests": ["DANGEROUS_ATTACHMENT"],
        "action": "accepted",
        "replies": ["250 2.0.0 Queued as 42"],
    }
    assert {key: first[key] for key in expected} == expected
    assert "452 4.2.2 Mailbox full" in second["why"] and second["action"] == "deferred"
    assert b"zebra42crossing" not in b"".join(f.read_bytes() for f in trained.state.glob("ledger*"))


def test_searches_ignore_case_and_accents_in_any_script(ledger, site):
    add_rows(
        ledger,
        row(subject="ПРИВЕТ, Straße", author="Zoë Ångström <Zoe@xn--bcher-kva.example>"),
        row(subject="100% İSTANBUL_\0", recipients=["Ann+news@Example.org"], queue_id="4A1B2"),
        row(subject="ΟΔΟΣ", recipients=["joann@example.org"], verdict="spam", time=1e9),
    )
    for query, expected in (
        (Query(subject="привет, STRASSE"), [1]),
        (Query(subject='"strasse"  привет?'), [1]),
        (Query(subject="привет οδος"), []),
        (Query(subject="οδος " * 5000), [3]),
        (Query(subject="οδος"), [3]),
        (Query(subject="ıstanbul_"), [2]),
        (Query(subject="%"), [2]),
        (Query(subject="' OR 1=1 --"), []),
        (Query(sender="ZOE ANGSTROM"), [1]),
        (Query(sender="Ångström, Zoë"), [1]),
        (Query(sender="Mrs A. <zoe@bücher.example>"), [1]),
        (Query(sender="zoe@BÜCHER.example"), [1]),
        (Query(recipient="ANN@example.org"), [2]),
        (Query(recipient="ann"), [3, 2]),
        (Query(id="4a1b2"), [2]),
        (Query(id="4A1B2:"), [2]),
        (Query(verdict="spam"), [3]),
        (Query(since=2e9 - 5e8), [2, 1]),
        (Query(until=2e9 - 5e8), [3]),
        (Query(before=3), [2, 1]),
    ):
        assert [number for number, _ in search(History(ledger), query)] == expected, query
    assert subjects(site.history("--to", "ann", "--verdict", "SPAM", "--limit", 5)) == ["ΟΔΟΣ"]


def test_until_includes_its_day_and_an_empty_result_says_what_was_searched(site):
    site.state.mkdir()
    with Ledger.open(Config(state_dir=str(site.state))) as ledger:
        add_rows(ledger, *(row(time=datetime(2025, 3, day, 23, 59).timestamp()) for day in (1, 2)))
    assert len(site.configure(ON).history("--until", "2025-03-01")) == 1
    assert site.objects("summary", "--until", "2025-03-01")[0]["totals"]["messages"] == 1
    said = site.run("history", "--from", "Ann Lee", "--until", "2025-03-01").stderr
    assert 'has "Ann" and "Lee" in the sender, and came before Sun 2025-03-02 00:00 UTC.' in said
    assert "covers mail from Sat 2025-03-01 23:59 UTC to Sun 2025-03-02 23:59 UTC." in said
    assert "ends before it begins" in site.run("history", "--since", "1h", "--until", "2h").stderr


def outdate(ledger):
    """Leaves the rows as the migration does, with columns that no search matches."""
    ledger.database.run("UPDATE history SET subject = '', domains = NULL")
    ledger.database.run("UPDATE history_state SET outdated_below = last_id + 1")


def test_outdated_rows_are_refreshed_by_a_search_or_by_the_daemon(ledger, site, monkeypatch):
    monkeypatch.setattr(table, "_ROWS_PER_REFRESH", 2)
    add_rows(ledger, *[row(subject="Łódź")] * 5)
    outdate(ledger)
    assert [n for n, _ in search(History(ledger), Query(subject="lodz"))] == [5, 4, 3, 2, 1]
    assert not History(ledger).refresh()
    outdate(ledger)
    site.start(ON)
    eventually(lambda: ledger.database.run("SELECT DISTINCT subject FROM history") == [("lodz",)])


def test_a_refresh_does_not_bring_back_a_user_who_is_forgotten_meanwhile(site, monkeypatch):
    site.state.mkdir()
    with Ledger.open(Config(state_dir=str(site.state))) as ledger:
        add_rows(ledger, row(recipients=["alice@example.org", "bob@example.org"]))
        outdate(ledger)
        history = History(ledger)

        def read_and_forget(ids):
            rows = History(ledger).rows(ids)
            site.run("forget", "--user", "alice@example.org")
            return rows

        monkeypatch.setattr(history, "rows", read_and_forget)
        assert history.refresh()
        assert ledger.database.run("SELECT recipients FROM history") == [("\nbob@example.org\n",)]


def test_rows_expire_by_age_and_size_even_after_history_is_turned_off(ledger):
    history, now = History(ledger), time.time()
    history.set_limits(HistoryOptions(days=2, megabytes=1))
    add_rows(ledger, *(row(time=now - age * 86400) for age in (3, 1, 2.5, 0)))
    while History(ledger).trim(now):
        pass
    assert list(history.rows(range(9))) == [2, 4]
    add_rows(ledger, *[row(subject="x" * 250)] * 2000)
    while history.trim(now):
        pass
    kept = history.id_range()
    assert kept.stop == 2005 and 800 < len(kept) < 1200


def test_forget_takes_a_user_out_of_the_history_and_leaves_the_others(ledger, site):
    replies = ["250 <Alice+x@example.org> Saved", "552 <bob@example.org> Full"]
    add_rows(
        ledger,
        row(subject="hers alone"),
        row(
            subject="shared", recipients=["Alice+x@example.org", "bob@example.org"], replies=replies
        ),
        row(subject="she sent", recipients=["bob@example.org"], login="alice@example.org"),
        row(subject="not hers", recipients=["malice@example.org"]),
    )
    site.run("forget", "--user", "alice@example.org", "--since", "1d")
    assert len(site.history()) == 4
    assert "3 rows" in site.run("forget", "--user", "ALICE@example.org").stdout
    shared, other = site.history()
    assert (shared["recipients"], shared["replies"]) == (["bob@example.org"], replies[1:])
    assert other["subject"] == "not hers"
    stored = b"".join(file.read_bytes() for file in site.state.glob("ledger*"))
    assert b"hers alone" not in stored and b"lice+x" not in stored


def test_forget_tells_addresses_apart_by_their_accents(ledger, site):
    add_rows(ledger, *(row(recipients=[f"{name}@example.org"]) for name in ("José", "jose")))
    assert "1 row" in site.run("forget", "--user", "josé@example.org").stdout
    assert [left["recipients"] for left in site.history()] == [["jose@example.org"]]


def test_a_recall_expires_after_the_last_row_has(ledger):
    History(ledger).set_limits(HistoryOptions(days=2))
    recall = recalls.add_recall(ledger, [recalls.Move(b"id", "alice", "INBOX")])
    for days, left in ((1, [recall.number]), (3, [])):
        History(ledger).trim(recall.time + days * 86400)
        assert recalls.recall_numbers(ledger) == left


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"verdict": "spam", "other_verdict": "ham"}, "move it into Junk"),
        ({"verdict": "ham", "other_verdict": "spam"}, "move it out of Junk"),
        ({"tests": [Weighed("DMARC_REJECT", 10.0, True)]}, "spam whatever its text"),
    ],
)
def test_the_sentences_fit_what_became_of_the_message(fields, said):
    assert said in " ".join(sentences(row(**fields), None))


def test_two_hosts_share_one_history(postgresql, site, scratch, running):
    settings = ON | {"ledger": postgresql.new_database()}
    hosts = [site.start(settings), running(type(site)(scratch / "other")).start(settings)]
    for number, host in enumerate(hosts * 2):
        host.send(phish(number))
    assert len(site.history(count=4)) == len(site.history("--like", 1)) == 4


def test_mail_flows_while_rows_cannot_be_stored_and_a_loss_is_counted(trained):
    trained.start(ON)
    with closing(sqlite3.connect(trained.state / "ledger.db", isolation_level=None)) as database:
        database.execute("BEGIN IMMEDIATE")
        assert trained.deliver(ham(1, subject="lost"))
        ready = trained.events("ready")[0]
        time.sleep(1)  # for the row to leave the worker
        for child in trained.children():
            if child.pid not in ready["workers"]:
                os.kill(child.pid, signal.SIGKILL)
        eventually(lambda: trained.get("/readyz")[0] == 200)
        assert trained.deliver(ham(2, subject="late"))
        assert trained.metric("history_rows_total", outcome="lost") == 1
    assert subjects(trained.history(count=1)) == ["late"]
    eventually(lambda: trained.metric("history_rows_total", outcome="stored") == 1)


def test_like_finds_a_campaign_but_not_mail_that_shares_only_a_footer(trained, scratch):
    trained.start(ON)
    names = ("Alice", "Bob Brown", "Carol", "Dmitri Ivanov")
    for number, name in enumerate(names):
        trained.send(phish(number, name))
    for number, body in enumerate(("Hi" + FOOTER, "Who has seeds to swap?" + FOOTER, "ok", "no")):
        trained.send(ham(number, subject="Note", body=body))
    rows = trained.history(count=8)
    (scratch / "copy.eml").write_bytes(phish(77, "Erin"))
    assert trained.history("--like", scratch / "copy.eml") == rows[:4]
    assert trained.history("--like", rows[1]["id"]) == rows[:4]
    assert [trained.history("--like", found["id"]) for found in rows[4:]] == [[r] for r in rows[4:]]


def test_explain_gives_the_reasons_as_they_were_and_names_the_report(trained):
    trained.start(ON)
    offer = spam(99, sender="news@shop.example", body="casino jackpot bonus " * 9)
    marked = trained.deliver(offer)
    (first,) = trained.history(count=1)
    then = said(trained, first["id"])
    assert all(text in then for text in ("was marked as spam", '"casino"', "move it out of Junk"))
    trained.run("train", "--user", "alice@example.org", "--ham", "-", stdin=marked)
    trained.send(offer.replace(b"bonus", b"prize").replace(b"spam.99", b"spam.100"))
    first, second = trained.history(count=2)
    (report,) = first["reports"]
    assert (report["user"], report["label"], second["reason"]) == (
        "alice@example.org",
        "ham",
        "reported",
    )
    settled = f"{report['time'][:16]} UTC, alice@example.org reported an earlier message from this"
    assert settled in said(trained, second["id"])
    assert said(trained, first["id"]) == then
    today = said(trained, "-", "--user", "alice@example.org", stdin=marked)
    assert "would be passed on unmarked today" in today and "reported the same message" in today
    assert "it was spam" in today
    assert "has no row 9" in trained.run("explain", 9, codes=(65,)).stderr


def test_explain_keeps_tokens_for_verbose_and_its_headings_add_up(taught):
    plain, verbose = (
        taught.run("explain", "-", *f, stdin=spam(99)).stdout for f in ([], ["--verbose"])
    )
    assert "outline: " not in plain and "text: " not in plain and "text: " in verbose
    table = plain.partition("what the model weighed\n")[2]
    total = sum(float(line.split()[0]) for line in table.splitlines())
    assert total == pytest.approx(taught.check(spam(99))["score"], abs=0.3)


def test_text_from_mail_cannot_steer_a_terminal(trained):
    trained.start(ON).send(ham(1, subject="\x1b]0;x\x07 \x9b[bold]", sender="\x1b[2J@x.example"))
    trained.history(count=1)
    commands = (["history"], ["history", "--json"], ["explain", 1], ["summary"])
    assert all(trained.run(*c).stdout.replace("\n", "").isprintable() for c in commands)


def test_summary_counts_verdicts_corrections_senders_and_tests(trained):
    trained.start(ON | {"policy.deny": ["bad.example"]})
    passed = [trained.deliver(ham(number, sender="ann@x.example")) for number in range(90, 93)]
    denied = [trained.deliver(ham(number, sender="a@bad.example")) for number in range(93, 95)]
    trained.send(gtube())
    trained.history(count=6)
    for user in ("alice", "bob"):
        trained.run("train", "--user", user, "--spam", "-", stdin=passed[0])
    trained.run("train", "--user", "alice", "--ham", "-", stdin=denied[0])
    (summary,) = trained.objects("summary", "--since", "1h")
    totals = summary["totals"]
    assert (totals["verdicts"]["ham"], totals["verdicts"]["spam"]) == (3, 3)
    assert (totals["rescued"], totals["missed"], summary["trial"]) == (1, 1, None)
    assert summary["top_senders"][:2] == [
        {"address": "ann@x.example", "messages": 3, "spam": 0},
        {"address": "a@bad.example", "messages": 2, "spam": 2},
    ]
    uses = {
        test["name"]: (test["hits"], test["decided"], test["overturned"])
        for test in summary["tests"]
    }
    assert uses["DENY_LIST"] == (2, 2, 1)
    assert "1 good mail marked, 1 spam missed" in trained.run("summary").stdout
    assert trained.objects("summary", "--until", "1h")[0]["totals"]["messages"] == 0


def test_a_trial_is_summed_up_in_either_database(ledger, site):
    contents = [ham(number) for number in range(5)]
    verdicts = [("spam", "ham")] * 3 + [("ham", "spam"), ("spam", "spam")]
    add_rows(
        ledger,
        *(
            row(c, verdict=ours, other_verdict=o)
            for c, (ours, o) in zip(contents, verdicts, strict=True)
        ),
    )
    for content, label in ((contents[0], "--spam"), (contents[1], "--ham"), (contents[3], "--ham")):
        site.run("train", "--user", "alice", label, "-", stdin=content)
    (summary,) = site.objects("summary")
    sides = {"messages": 3, "sided_with_us": 1, "sided_with_other": 1, "kept": 0}
    assert summary["trial"] == {
        "both_spam": 1,
        "neither_spam": 0,
        "only_we_marked": sides,
        "only_other_marked": sides | {"messages": 1, "sided_with_other": 0},
    }
    assert summary["totals"]["rescued"] == 1 and len(site.history("--disagreed")) == 4
