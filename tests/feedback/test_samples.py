"""Mail that nobody contests is sampled from the mailboxes, but is nobody's report."""

import time
from contextlib import closing

import pytest

from spamfilter.classifier.reports import Sample
from spamfilter.config import load
from spamfilter.feedback import collector as collecting
from spamfilter.feedback.collector import Collector
from spamfilter.feedback.sources.maildirs import Maildirs
from spamfilter.feedback.sync_state import SyncState
from spamfilter.ledger.ledger import Ledger
from tests.support.mail import ham, spam


@pytest.mark.parametrize(("most", "expected"), [(200, {"passed", "marked"}), (0, set())])
def test_uncontested_mail_is_sampled_after_two_days(trained, monkeypatch, most, expected):
    monkeypatch.setattr(collecting, "SAMPLES_PER_DAY", most)
    trained.start()
    for make, subject in ((ham, "passed"), (spam, "marked"), (ham, "junked")):
        trained.send(make(99, subject=subject))
    trained.stop()
    (trained.maildir / "new/unstamped").write_bytes(ham(98))
    config = load(trained.configure({"feedback.maildirs": [trained.maildir]}).config)
    with Ledger.open(config) as ledger, closing(SyncState(trained.state)) as state:
        source, collector = Maildirs(config), Collector(config, ledger, state, "maildir")

        def sampled():
            source.poll(collector)
            collector.commit()
            samples = [report for _, report in ledger.after(0) if report.label == Sample.label]
            return {dict(report.extract.headers)["subject"] for report in samples}

        assert sampled() == set()
        (junked,) = (f for f in trained.maildir.glob("new/*") if b"junked" in f.read_bytes())
        junked.rename(trained.maildir / ".Junk/new/junked")
        assert sampled() == set()
        later = time.time() + 2.1 * 86400
        monkeypatch.setattr(time, "time", lambda: later)
        assert sampled() == expected
        assert (ledger.size(), ledger.counts()) == (81, {"ham": 40, "spam": 41})
        assert (ledger.forget_user("mail"), sampled()) == (1, set())
