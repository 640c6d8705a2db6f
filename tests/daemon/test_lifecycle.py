import os
import shutil
import signal
import socket
import sqlite3

import psutil
import pytest

from tests.support.mail import ham, header, spam, verdict, write_folder
from tests.support.product import AS_NOBODY, is_alive
from tests.support.smtp import Client
from tests.support.system import eventually, is_listening


def workers(site):
    return [psutil.Process(pid) for pid in site.events("ready")[-1]["workers"]]


def test_an_empty_model_says_everywhere_what_it_is_missing(site):
    status = header(site.start().deliver(spam()), "X-Spam-Status")
    assert status.endswith("verdict=unsure reason=not-ready missing=ham:20,spam:20")
    assert site.events("message")[0]["missing"] == "ham:20,spam:20"
    assert site.status()["missing"] == {"ham": 20, "spam": 20}
    assert (site.metric("model_ready"), site.metric("model_missing_messages", label="ham")) == (
        0,
        20,
    )
    assert [site.get(path)[0] for path in ("/healthz", "/readyz", "/other")] == [200, 200, 404]
    assert {path.stat().st_mode & 0o077 for path in (site.state, *site.state.iterdir())} == {0}


def test_sigterm_finishes_the_message_in_flight(site):
    idle, busy = Client(site.start().port), Client(site.port).begin()
    site.process.terminate()
    assert idle.reply().startswith("421")
    assert not is_listening(site.port)
    assert site.get("/readyz")[0] == 503
    assert busy.ask(ham() + b".").startswith("250")
    assert site.process.wait(30) == 0
    assert len(site.delivered()) == 1


def test_sighup_applies_a_good_config_and_keeps_the_old_one_over_a_bad_one(trained):
    busy = Client(trained.start().port).begin()
    trained.reload({"policy.subject_tag": "[new]", "workers": 2})
    assert busy.ask(ham() + b".").startswith("250")
    assert header(trained.deliver(spam(99)), "Subject").startswith("[new]")
    os.mkfifo(pipe := trained.directory / "pipe")
    good, bad_settings = dict(trained.settings), [{"workers": "many"}, {"metrics": "off"}]
    bad_settings += [{key: "a\0b"} for key in ("smtp.tls_certificate", "feedback.spool")]
    bad_settings += [{"smtp.next_hop": "maildir:a\0b"}, {"smtp.tls_certificate": pipe}]
    for count, bad in enumerate(bad_settings, 1):
        trained.settings = dict(good)
        trained.configure(bad).process.send_signal(signal.SIGHUP)
        eventually(lambda count=count: trained.metric("reloads_total", outcome="refused") == count)
    assert header(trained.deliver(spam(99)), "Subject").startswith("[new]")
    assert trained.metric("messages_total") == 3


def test_a_changed_learner_rebuilds_the_model(trained):
    before = trained.start().check(spam(99))["score"]
    trained.reload({"model.learner": "svm"})
    eventually(lambda: trained.metric("model_rebuilds_total") == 1)
    assert trained.status()["learner"] == "svm"
    assert trained.check(spam(99))["score"] != before


def test_dead_and_stuck_workers_are_replaced_and_totals_do_not_go_back(site):
    site.start({"workers": 2}).send(ham())
    held = Client(site.port)
    dead, stuck = workers(site)
    stuck.suspend()
    dead.kill()
    site.send(ham())
    eventually(lambda: not is_alive(stuck), 60)
    eventually(lambda: len(site.children()) == 5)
    assert held.reply() == ""
    assert site.metric("messages_total") == 2
    assert site.metric("open_connections") == 0
    assert [site.metric("process_restarts_total", reason=why) for why in ("died", "stuck")] == [
        1,
        1,
    ]


def test_no_child_outlives_a_killed_supervisor_and_the_model_is_exact_again(trained, scratch):
    children = trained.start().children()
    trained.run("train", "--spam", write_folder(scratch / "more", [spam(50)]))
    learned = trained.model_bytes()
    trained.process.kill()
    eventually(lambda: not any(map(is_alive, children)))
    trained.process.wait()
    trained.start()
    eventually(lambda: trained.metric("model_rebuilds_total") == 1)
    assert trained.model_bytes() == learned


def test_a_second_daemon_on_the_same_state_does_not_start(site):
    result = site.start().run("serve", "--listen", "off", "--metrics", "off", codes=(75,))
    assert "another daemon" in result.stderr
    assert site.send(ham()) == {}


def _overwrite(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\x7f" * 4096)


@pytest.mark.parametrize(
    "damage",
    [
        os.unlink,
        lambda p: os.truncate(p, 100_000),
        lambda p: _overwrite(p, 0),
        lambda p: _overwrite(p, 1 << 20),
    ],
)
def test_a_damaged_model_is_rebuilt_from_the_ledger(trained, taught, damage):
    damage(trained.state / "model")
    assert verdict(trained.start().deliver(spam(99))) == "spam"
    assert trained.model_bytes() == taught.model_bytes()


def test_a_model_that_is_cut_short_under_the_daemon_is_rebuilt(trained):
    trained.start().send(ham())
    os.truncate(trained.state / "model", 0)
    assert verdict(trained.deliver(spam(99))) in ("spam", "unscanned")
    eventually(lambda: verdict(trained.deliver(spam(99))) == "spam")


@pytest.mark.parametrize(("has_model", "expected"), [(True, "spam"), (False, "unscanned")])
def test_mail_flows_with_a_damaged_ledger(trained, has_model, expected):
    _overwrite(trained.state / "ledger.db", 0)
    damaged = (trained.state / "ledger.db").read_bytes()
    if not has_model:
        (trained.state / "model").unlink()
    trained.start(wait=False)
    eventually(lambda: trained.events("ready"))
    assert verdict(trained.deliver(spam(99))) == expected
    assert "damaged" in trained.events("learning waits")[0]["fault"]
    assert trained.metric("ledger_up") == 0
    assert trained.get("/readyz")[0] == (200 if has_model else 503)
    assert (trained.state / "ledger.db").read_bytes() == damaged


def test_mail_flows_with_a_locked_ledger_and_feedback_waits(trained, scratch):
    folder = write_folder(scratch / "teach", [])
    trained.start({"feedback.spam_folders": [folder]})
    lock = sqlite3.connect(trained.state / "ledger.db", isolation_level=None)
    lock.execute("BEGIN EXCLUSIVE")
    write_folder(folder, [spam(50)])
    assert verdict(trained.deliver(spam(99))) == "spam"
    assert "locked" in eventually(lambda: trained.events("feedback waits"))[0]["fault"]
    lock.close()
    eventually(lambda: trained.metric("learned_messages", label="spam") == 41)


def test_an_unprivileged_daemon_tells_systemd_and_root_leaves_it_usable_state(need, site, scratch):
    need("unshare")
    shutil.chown(site.directory, "nobody")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(scratch / "notify"))
        systemd.settimeout(30)
        (scratch / "notify").chmod(0o666)

        def hear(start):
            while not (text := systemd.recv(100)).startswith(start):
                pass
            return text

        site.start(
            wait=False, prefix=AS_NOBODY, environment={"NOTIFY_SOCKET": str(scratch / "notify")}
        )
        hear(b"READY=1")
        assert site.send(ham()) == {}
        assert psutil.Process(site.process.pid).username() == "nobody"
        hear(b"WATCHDOG=1")
        site.process.send_signal(signal.SIGHUP)
        assert b"MONOTONIC_USEC=" in hear(b"RELOADING=1")
        hear(b"READY=1")
        site.process.terminate()
        hear(b"STOPPING=1")
    assert site.process.wait(30) == 0
    for file in site.state.iterdir():
        file.unlink()
    site.run("train", "--spam", write_folder(scratch / "spam", [spam()]))
    assert {file.owner() for file in site.state.iterdir()} == {"nobody"}
    assert site.start(prefix=AS_NOBODY).metric("learned_messages", label="spam") == 1
