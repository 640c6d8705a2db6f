"""A rebuild from a checkpoint learns only what came after it, and gives the same model."""

import fcntl
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from spamfilter.classifier.reports import Report
from spamfilter.config import Config
from spamfilter.errors import Unavailable
from spamfilter.ledger import checkpoints, trainer
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.model_file import ModelFile
from spamfilter.ledger.state import DAEMON_LOCK, WRITER_LOCK, open_private, try_lock
from spamfilter.ledger.trainer import Trainer, bring_up_to_date
from tests.support.mail import extract_of, ham, spam


def report(number, label=None, **fields):
    extract = extract_of((ham, spam)[number % 2](number))
    label = label or ("ham", "spam")[number % 2]
    return Report(b"%016d" % number, label, extract, time=1000.0 * number, **fields)


class Learning:
    def __init__(self, directory):
        self.directory, self.config = directory, Config(state_dir=str(directory))
        self.ledger = Ledger.open(self.config)
        self.replayed = 0

    def model(self):
        self.replayed = 0
        return hash(bring_up_to_date(self.config, self.ledger).path.read_bytes()[1 << 16 :])

    def afresh(self):
        self.ledger.revise()
        return self.model()

    def counts(self):
        return sorted(int(path.name.split("-")[1]) for path in self.directory.glob("checkpoint-*"))


@pytest.fixture
def learning(tmp_path, monkeypatch):
    for module in (checkpoints, trainer):
        monkeypatch.setattr(module, "STRIDE", 10)
        monkeypatch.setattr(module, "LEAST_REPORTS", 50)
    site, learn_all = Learning(tmp_path), trainer.Trainer._learn_all

    def counted(self, model, reports, examples):
        site.replayed += len(reports)
        learn_all(self, model, reports, examples)

    monkeypatch.setattr(trainer.Trainer, "_learn_all", counted)
    with site.ledger:
        site.ledger.add([report(n) for n in range(200)])
        site.model()
        yield site


def test_a_command_does_not_also_teach_the_model_that_it_is_replacing(learning):
    replaced = ModelFile.open(learning.directory)
    learning.ledger.add([report(n) for n in range(200, 220)])
    learning.afresh()
    assert (learning.replayed, replaced.position.seq) == (220, 200)


@pytest.mark.parametrize(("cpu_seconds", "rests"), [(0, False), (600, True)])
def test_a_rebuild_earns_a_rest_by_its_work_and_not_by_its_waiting(
    learning, monkeypatch, cpu_seconds, rests
):
    now, cpu = time.monotonic(), 0
    clocks = SimpleNamespace(monotonic=lambda: now, thread_time=lambda: cpu)
    monkeypatch.setattr(trainer, "time", clocks)
    own = Trainer(learning.config)
    learning.ledger.revise()
    own.step(learning.ledger)
    now, cpu = now + 600, cpu_seconds
    while own.step(learning.ledger):
        pass
    learning.ledger.revise()
    assert own.step(learning.ledger) != rests


def test_a_command_leaves_the_work_to_a_daemon_that_is_between_two_trainers(learning, monkeypatch):
    monkeypatch.setattr(trainer, "_PATIENCE_SECONDS", 0.2)
    monkeypatch.setattr(trainer, "_PATIENCE_SECONDS_PER_REPORT", 0)
    with try_lock(learning.directory / DAEMON_LOCK), pytest.raises(Unavailable):
        learning.afresh()
    assert learning.replayed == 0


@pytest.mark.parametrize("needs_rebuild", [True, False])
def test_a_command_hands_its_work_to_a_daemon_that_starts(learning, needs_rebuild):
    learning.ledger.add([report(n) for n in range(200, 400)])
    if needs_rebuild:
        learning.ledger.revise()
    steps, reasons = [], []

    def daemon(lock):
        while not (writing := try_lock(learning.directory / WRITER_LOCK)):
            time.sleep(0.01)
        with lock, writing, Ledger.open(learning.config) as ledger:
            own = Trainer(learning.config)
            reasons.append(own.rebuild_reason)
            while own.step(ledger):
                pass
            own.seal()

    with ThreadPoolExecutor() as pool:

        def show(*_):
            steps.append(None)
            if len(steps) == 1:
                steps[0] = pool.submit(daemon, try_lock(learning.directory / DAEMON_LOCK))

        file = bring_up_to_date(learning.config, learning.ledger, show)
    steps[0].result()
    assert (len(steps), reasons) == (1, [""])
    assert file.position == learning.ledger.position()
    assert learning.model() == learning.afresh()


def test_a_look_at_a_lock_does_not_make_it_seem_taken(tmp_path):
    with open_private(tmp_path / DAEMON_LOCK) as looking:
        fcntl.flock(looking, fcntl.LOCK_SH)
        threading.Timer(0.05, looking.close).start()
        with try_lock(tmp_path / DAEMON_LOCK):
            assert try_lock(tmp_path / DAEMON_LOCK) is None


def test_an_undo_starts_just_before_it_and_no_checkpoint_keeps_the_report(learning):
    assert learning.counts() == [40, 160, 190]
    learning.ledger.forget_messages([b"%016d" % 195])
    learning.model()
    assert learning.replayed == 9
    holding = list(learning.directory.glob("checkpoint-1*"))
    learning.ledger.forget_messages([b"%016d" % 100])
    undone = learning.model()
    assert learning.replayed == 158
    assert holding and not any(path.exists() for path in holding)
    assert learning.afresh() == undone
    assert learning.replayed == 198


def test_any_changes_give_the_model_of_a_rebuild(learning):
    chance, ledger = random.Random(0), learning.ledger
    for end in range(212, 290, 12):
        ledger.add([report(n, bulk=end % 5 == 0 and n % 12 < 2) for n in range(end - 12, end)])
        learning.model()
        ledger.add([report(end - chance.randrange(1, 30), chance.choice(("ham", "spam")))])
        ledger.forget_messages([b"%016d" % (end - chance.randrange(1, 30))] * (end % 3 > 0))
        stepwise = learning.model()
        assert len(learning.counts()) <= checkpoints.MOST
    assert learning.afresh() == stepwise


def test_checkpoints_follow_a_ledger_that_only_grows(learning):
    for number in range(200, 300, 10):
        learning.ledger.add([report(n) for n in range(number, number + 10)])
        before = learning.model()
    assert learning.counts()[-1] == 300
    assert learning.counts()[0] <= 160
    learning.ledger.add([report(300)])
    learning.model()
    learning.ledger.forget_messages([b"%016d" % 300])
    assert (learning.model(), learning.replayed) == (before, 0)


@pytest.mark.parametrize("offset", [0, 64, 1 << 20])
def test_a_damaged_checkpoint_is_passed_over(learning, offset):
    before = learning.model()
    with next(learning.directory.glob("checkpoint-190-*")).open("r+b") as file:
        file.seek(offset)
        file.write(bytes(8) if offset < 100 else b"damage")
    (learning.directory / "model").unlink()
    assert (learning.model(), learning.replayed) == (before, 40)


def test_other_settings_use_no_checkpoint(learning):
    learning.config = replace(learning.config, categories={"News": ()})
    learning.model()
    assert learning.replayed == 200


def test_a_report_does_not_wait_for_a_bulk_import(learning):
    learning.ledger.add([report(n, bulk=True) for n in range(200, 500)])
    learning.ledger.add([report(501, user="alice")])
    Trainer(learning.config).step(learning.ledger)
    assert ModelFile.open(learning.directory).model.classifier.learned == {"ham": 100, "spam": 101}
