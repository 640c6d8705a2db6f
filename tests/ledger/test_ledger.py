"""One suite for both databases."""

import time
from concurrent.futures import ThreadPoolExecutor
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from spamfilter.classifier.features import prepare
from spamfilter.classifier.reports import CLASSES, Report
from spamfilter.config import Config
from spamfilter.config.settings import Retention
from spamfilter.errors import NewerFormat, Unavailable
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.ledger import live_accuracy as live
from spamfilter.ledger import recalls, retention
from spamfilter.ledger.backup import open_backup, restore_backup, write_backup
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.model_file import ModelFile
from spamfilter.ledger.trainer import Trainer, bring_up_to_date
from spamfilter.mail.extract import Extract
from tests.support.mail import extract_of, message


@pytest.fixture(params=["sqlite", "postgresql"])
def config(request, scratch):
    url = request.getfixturevalue("postgresql").new_database() if request.param != "sqlite" else ""
    return Config(state_dir=str(scratch), ledger=url)


@pytest.fixture
def ledger(config):
    with Ledger.open(config) as opened:
        yield opened


def report(number, label="spam", **fields):
    fields = {"time": time.time(), "extract": Extract(text=f"{label} words {number}")} | fields
    return Report(b"%016d" % number, label, **fields)


def labels(ledger):
    return [(int(r.message), r.label, r.user) for _, r in ledger.after(0, 10_000)]


def test_a_label_is_known_the_second_time_and_replaced_by_its_opposite(ledger):
    first = report(1, user="o'brien; --%s?", verdict="ham", scanned=5)
    assert ledger.add([first, first]) == ["learned", "known"]
    before = ledger.position()
    assert ledger.after(0) == [(1, first)]
    assert (ledger.add([first]), ledger.position()) == (["known"], before)
    assert ledger.add([replace(first, label="ham")]) == ["relabelled"]
    assert ledger.counts() == {"ham": 1, "spam": 0}
    assert ledger.position().revision != before.revision


def test_inferred_labels_yield_and_users_and_categories_stand_side_by_side(ledger):
    ledger.add([report(1, user="a"), report(2, "ham", user="a", inferred=True)])
    inferred = [report(1, "ham", user=user, inferred=True) for user in "ab"]
    assert ledger.add([*inferred, report(2, user="a")]) == ["known", "known", "relabelled"]
    assert ledger.add([report(1, "ham", user="b"), report(1, "News", user="b")]) == ["learned"] * 2
    assert labels(ledger) == [(1, "spam", "a"), (2, "spam", "a"), (1, "ham", "b"), (1, "News", "b")]


def test_forgetting_gives_the_model_of_a_ledger_that_never_knew(config, ledger):
    def learned():
        return bring_up_to_date(config, ledger).path.read_bytes()[1 << 16 :]

    ledger.add([report(n, ("ham", "spam")[n % 2], user="a", time=1.0) for n in range(60)])
    before = learned()
    ledger.add([report(n, user="a", time=3.0) for n in range(100, 110)] + [report(200)])
    assert learned() != before
    assert (ledger.forget_user("a", since=2.0), ledger.forget_messages([b"%016d" % 200])) == (10, 1)
    assert learned() == before


_REPORTS = st.tuples(
    st.integers(0, 1),
    st.sampled_from(["ham", "spam", "News"]),
    st.sampled_from("ab"),
    st.booleans(),
)


@settings(max_examples=100)
@given(st.lists(_REPORTS, max_size=8), st.integers(0, 8))
def test_an_undo_leaves_in_force_what_there_would_have_been(given_reports, since):
    reports = [
        report(n, label, user=user, inferred=inferred and label != "News", time=float(moment))
        for moment, (n, label, user, inferred) in enumerate(given_reports)
    ]

    def in_force(reports, undone_from):
        with TemporaryDirectory(dir="/dev/shm") as folder, Ledger.open(Config(folder)) as ledger:
            for each in reports:
                ledger.add([each])
            ledger.forget_user("a", undone_from)
            return [found for _, found in ledger.after(0)]

    never_given = [r for r in reports if r.user != "a" or r.time < since]
    assert in_force(reports, since) == in_force(never_given, 99)


def test_a_report_that_is_superseded_from_the_start_leaves_the_model_current(config, ledger):
    ledger.add([report(1, user="a")])
    bring_up_to_date(config, ledger)
    assert ledger.add([report(1, "ham", user="b", inferred=True)]) == ["known"]
    assert bring_up_to_date(config, ledger).position == ledger.position()
    ledger.forget_user("a")
    assert labels(ledger) == [(1, "ham", "b")]


def test_learning_as_reports_come_equals_a_rebuild(config, ledger):
    config = replace(config, categories={"News": ()})
    for start in range(0, 150, 50):
        numbers = range(start, start + 50)
        kinds = ("ham", "spam", "ham", "News")
        ledger.add(
            [report(n, kinds[n % 4], user=f"u{n % 3}", inferred=n % 4 == 2) for n in numbers]
        )
        stepwise = bring_up_to_date(config, ledger).path.read_bytes()[1 << 16 :]
    ledger.revise()
    assert bring_up_to_date(config, ledger).path.read_bytes()[1 << 16 :] == stepwise


def test_the_old_model_serves_and_learns_until_the_swap(config, ledger):
    for start in (0, 200):
        ledger.add([report(n) for n in range(start, start + 200)])
    old = bring_up_to_date(config, ledger)
    ledger.forget_messages([b"%016d" % 0])
    trainer = Trainer(config)
    trainer.step(ledger)
    ledger.add([report(500, "ham")])
    trainer.step(ledger)
    assert (old.is_replaced, old.model.classifier.learned) == (False, {"ham": 1, "spam": 400})
    while not old.is_replaced:
        trainer.step(ledger)
    assert ModelFile.open(old.path.parent).model.classifier.learned == {"ham": 1, "spam": 399}


def test_a_follower_of_concurrent_writers_skips_nothing(config, ledger):
    def write(writer):
        with Ledger.open(config) as own:
            for number in range(40):
                own.add([report(1000 * writer + number)])

    followed = [0]
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, writer) for writer in range(4)]
        while not all(writer.done() for writer in writers):
            followed += [seq for seq, _ in ledger.after(followed[-1])]
            time.sleep(0.001)
    followed += [seq for seq, _ in ledger.after(followed[-1])]
    assert followed == list(range(161))


def test_a_ledger_that_went_back_in_time_is_noticed(config, ledger):
    ledger.add([report(1), report(2), report(3)])
    bring_up_to_date(config, ledger)
    ledger.database.run("DELETE FROM reports WHERE seq > 1")
    ledger.database.run("UPDATE ledger SET last_seq = 1")
    ledger.add([report(number, "ham") for number in (4, 5, 6)])
    assert bring_up_to_date(config, ledger).model.classifier.learned == {"ham": 3, "spam": 1}


def test_retention_keeps_both_classes(ledger, monkeypatch):
    monkeypatch.setattr(retention, "ALWAYS_KEPT", 5)
    big = Extract(text="x" * 100_000)
    ledger.add(
        [report(n, time=1.0) for n in range(8)]
        + [report(n, "ham", extract=big) for n in range(10, 30)]
    )
    assert (
        retention.apply_retention(
            ledger, Config(retention=Retention(days=30, megabytes=1)), time.time()
        )
        == 14 + 5
    )
    assert [number for number, _, _ in labels(ledger)] == [*range(3, 8), *range(21, 30)]


def test_retention_by_size_erases_inferred_reports_before_stated_ones(ledger, monkeypatch):
    monkeypatch.setattr(retention, "ALWAYS_KEPT", 5)
    big = Extract(text="x" * 50_000)
    ledger.add([report(n, label, extract=big) for n, label in enumerate(["ham", "spam"] * 7)])
    ledger.add([report(n, "ham", extract=big, inferred=True) for n in range(100, 130)])
    retention.apply_retention(ledger, Config(retention=Retention(megabytes=1)), time.time())
    assert [number for number, _, _ in labels(ledger)] == [*range(14), *range(126, 130)]


def test_retention_by_age_goes_in_large_steps(ledger, monkeypatch):
    monkeypatch.setattr(retention, "ALWAYS_KEPT", 1)
    now = time.time()
    ledger.add([report(age, time=now - (age + 0.5) * 86400) for age in range(99, 79, -1)])
    erased = [
        retention.apply_retention(ledger, Config(retention=Retention(days)), now)
        for days in (101, 100, 99)
    ]
    assert erased == [0, 10, 0]


def test_retention_brings_back_nothing_that_was_superseded(ledger, monkeypatch):
    monkeypatch.setattr(retention, "ALWAYS_KEPT", 1)
    ledger.add([report(1, user="a", time=1.0), report(2)])
    ledger.add([report(1, "ham", user="b", inferred=True)])
    retention.apply_retention(ledger, Config(retention=Retention()), time.time())
    assert labels(ledger) == [(2, "spam", "")]


def test_a_wrong_clock_erases_nothing_but_time_that_passes_does(ledger, monkeypatch):
    monkeypatch.setattr(retention, "ALWAYS_KEPT", 1)
    now, year = time.time(), 365 * 86400
    ledger.add([report(1, time=now - 60), report(2, time=1.0), report(3), report(4)])
    live.record_traffic(ledger, "run", live.hour_of(now), 1, 1)
    for _ in range(3):
        retention.advance_clock(ledger, now + 3 * year, 3600)
        assert retention.apply_retention(ledger, Config(retention=Retention()), now + 3 * year) == 0
    assert live.live_accuracy(ledger, now) == (1, 0, 1, 0)
    retention.advance_clock(ledger, now + 3 * year, 3 * year)
    assert retention.apply_retention(ledger, Config(retention=Retention()), now + 3 * year) == 4


def test_no_text_outlives_its_time_and_a_quiet_site_stays_ready(config, ledger, scratch):
    long_ago = time.time() - 8 * 365 * 86400
    mail = [(kind, message(kind, n, subject="xylophone")) for n in range(30) for kind in CLASSES]
    reports = [ReturnedMail(content, b"").report(kind, "train") for kind, content in mail]
    from_the_future = replace(reports[0], time=4e9)
    ledger.add([from_the_future, *(replace(each, time=long_ago) for each in reports[1:])])

    def scores():
        model = bring_up_to_date(config, ledger).model
        assert model.classifier.learned == {"ham": 30, "spam": 30}
        return [
            model.classifier.points(prepare(extract_of(message(k, 99)), config.model))
            for k in CLASSES
        ]

    before = scores()
    assert [retention.apply_retention(ledger, config, time.time()) for _ in "12"] == [60, 0]
    assert {found.extract == Extract() for _, found in ledger.every_entry()} == {True}
    assert scores() == pytest.approx(before, abs=0.5)


def test_a_restore_brings_back_what_retention_erased(config, ledger, scratch, monkeypatch):
    monkeypatch.setattr(retention, "ALWAYS_KEPT", 1)
    ledger.add([report(n, time=time.time() - 10 * 86400) for n in range(3)])
    write_backup(config, scratch / "backup")
    retention.apply_retention(ledger, Config(retention=Retention(days=1)), time.time())
    assert ledger.size() == 1
    with open_backup(scratch / "backup") as backup:
        restore_backup(backup, config)
    assert [found.extract.text for _, found in ledger.after(0)] == [
        f"spam words {n}" for n in range(3)
    ]


def test_live_accuracy_adds_hosts_and_counts_nothing_twice(ledger):
    now = time.time()
    for run, marked, passed in (("one", 5, 20), ("one", 10, 40), ("two", 10, 40)):
        live.record_traffic(ledger, run, live.hour_of(now), marked, passed)
    ledger.add(
        [report(1, "ham", user=user, verdict="spam", scanned=int(now)) for user in "ab"]
        + [report(n, verdict="ham", scanned=int(now)) for n in (2, 3)]
        + [
            report(4, verdict="ham", scanned=1),
            report(5),
            report(6, verdict="spam", scanned=int(now)),
        ]
    )
    accuracy = live.live_accuracy(ledger, now)
    assert accuracy == (19, 1, 78, 2)
    assert accuracy.ratios == {"precision": 19 / 20, "recall": 19 / 21, "accuracy": 97 / 100}


def test_a_backup_restores_whole(config, ledger, scratch):
    ledger.add([report(1, inferred=True), report(2, "ham", bulk=True, category="News")])
    before = ledger.after(0)
    assert write_backup(config, scratch / "backup") == 2
    ledger.add([report(3)])
    with open_backup(scratch / "backup") as backup:
        restore_backup(backup, config)
    assert ledger.after(0) == before


def test_a_file_that_was_set_aside_takes_no_more_reports(scratch):
    with Ledger.open(Config(state_dir=str(scratch))) as ledger:
        (scratch / "ledger.db").rename(scratch / "aside")
        with pytest.raises(Unavailable, match="replaced"):
            ledger.add([report(1)])


def test_a_newer_format_is_refused(config, ledger):
    ledger.database.run("UPDATE ledger SET format = 99")
    with pytest.raises(NewerFormat, match="format 99"):
        Ledger.open(config)


def test_an_undos_move_is_no_rescue_while_the_next_recall_is_under_way(ledger, monkeypatch):
    moves = [recalls.Move(b"message", "alice@example.org", "INBOX")]
    first = recalls.add_recall(ledger, moves)
    assert recalls.state_of(ledger, b"message", "alice") == (True, False)
    recalls.add_moves_back(ledger, first.number, moves)
    recalls.drop_recall(ledger, first.number)
    recalls.add_recall(ledger, moves)
    assert recalls.state_of(ledger, b"message", "alice") == (True, True)
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert recalls.state_of(ledger, b"message", "alice") == (True, False)
