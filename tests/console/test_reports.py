import re
import time

import pytest

from spamfilter.admin.reports import ReportQuery, find_reports
from spamfilter.classifier.reports import Report
from spamfilter.learning.influence import Influence
from spamfilter.mail.extract import Extract
from tests.support.console import hidden, link, words


def report(number, subject="", sender="", label="spam", user="bob", **fields):
    extract = Extract([("from", sender), ("subject", subject or f"no{number}x")])
    return Report(b"%16d" % number, label, extract, user=user, **{"time": time.time()} | fields)


def test_any_lost_weight_shows_however_old_or_inferred_the_reports(client, ledger, monkeypatch):
    ledger.add([report(1), report(2, user="old", time=1e9), report(3, user="mute", inferred=True)])
    assert "every user's reports count in full" in words(client.get("/reports"))
    weights = {"bob": 0.83, "old": 0.99, "mute": 0.6}
    monkeypatch.setattr(Influence, "weight_of", lambda _, user, time: weights[user])
    text = words(client.get("/reports"))
    shares = re.findall(r"(\w+) teaches the filter (\d+)% as much", text)
    assert shares == [("mute", "60"), ("bob", "83"), ("old", "99")]
    table = re.findall(r"counts (\d+)% (\w+) (\d) spam", words(client.get("/reports/users")))
    assert table == [("60", "mute", "0"), ("83", "bob", "1"), ("99", "old", "0")]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"subject": "RESUME  your"}, [3, 1]),
        ({"subject": "your", "label": "spam"}, [1]),
        ({"subject": "your", "user": "eve"}, [3]),
        ({"subject": "your", "since": 2.5}, [3]),
        ({"sender": "x.example rené"}, [1]),
        ({"subject": '"your resume"', "sender": "<a@x.example>"}, [1]),
        ({"subject": "rené"}, []),
        ({"subject": "%"}, []),
        ({"label": "\udcff"}, []),
        ({"subject": "replaced"}, [5]),
    ],
)
def test_a_search_of_reports(ledger, query, expected):
    ledger.add(
        [
            report(1, "Your\trésumé", "Rene <a@x.example>", time=1),
            report(2, "Other", time=2),
            report(3, "resume your work", label="ham", user="eve", time=3),
            report(4, "replaced", time=4),
            report(4, "replaced", label="ham", time=5),
        ]
    )
    found = find_reports(ledger, ReportQuery(**{"user": None} | query), 10)
    assert [r.time for _, r in found.reports if r.user] == expected


@pytest.mark.parametrize("user", ["", "bob"])
def test_a_search_that_runs_out_of_time_says_so_and_goes_on(client, ledger, monkeypatch, user):
    ledger.add([report(number) for number in range(10)])
    monkeypatch.setattr("spamfilter.ledger.ledger.BATCH", 4)
    monkeypatch.setattr("spamfilter.console.reports.READING_SECONDS", 0)
    address, texts = f"/reports?subject=no0x&user={user}", []
    while address:
        texts.append(words(reply := client.get(address)))
        address = link(reply, "Search further back")
    assert [page for page, text in enumerate(texts) if "no0x" in text] == [2]
    assert "looked back only to" in texts[0] and "No report matches" not in texts[0]


def test_a_long_preview_lists_all_in_parts_and_an_undo_counts_truly(client, ledger, monkeypatch):
    ledger.add([report(number) for number in range(5)])
    monkeypatch.setattr("spamfilter.console.long_lists.PART_ROWS", 3)
    first = client.get("/reports/undo?user=bob")
    assert "lists 3 of them, but all 5 would be erased" in words(first)
    ledger.add([report(5)])
    second = client.get(link(first, "Next"))
    assert re.findall(r"no(\d)x", first.text + second.text) == list("43210")
    assert hidden(first) == hidden(second)
    ledger.forget_messages([report(2).message])
    done = client.post("/reports/undo", data=hidden(first), follow_redirects=True)
    assert "4 reports erased" in words(done) and len(ledger.by_user("bob", 0)) == 1


def test_a_stale_undo_spares_a_report_that_got_the_same_number(client, ledger):
    ledger.add([report(1, time=1)])
    form = hidden(client.get("/reports/undo?user=bob"))
    with ledger.writing():  # as after a restore
        ledger.database.run("UPDATE reports SET time = 2 WHERE reporter = 'bob'")
    done = client.post("/reports/undo", data=form, follow_redirects=True)
    assert "erased already" in words(done) and ledger.by_user("bob", 0)
