"""What the daemon loads, and what it lets go of at rest."""

import subprocess
import sys
from pathlib import Path

import psutil
from publicsuffixlist import PSLFILE, PublicSuffixList

from spamfilter.mail.attachments import helper
from spamfilter.mail.domains import registered_domain
from tests.support.files import attachment, mixed, pdf, pdf_page
from tests.support.mail import extract_of
from tests.support.system import eventually

INVOICE = mixed("\nHello", attachment(pdf([pdf_page("An invoice")]), "a.pdf")).encode()
# Runs the command that follows it, with no patience for what is idle.
IMPATIENT = """
import sys
from spamfilter.__main__ import main
from spamfilter.daemon import memory
from spamfilter.mail.attachments import helper
helper.IDLE_SECONDS = memory._RELEASE_SECONDS = 0.2
sys.argv = sys.argv[3:]
main()
"""


def descendants(site):
    """Those that the supervisor's children have started."""
    return [each for child in site.children() for each in child.children()]


def test_helpers_end_at_rest_and_come_back(trained):
    trained.configure({"workers": 1})
    trained.start(prefix=[sys.executable, "-c", IMPATIENT])
    assert not descendants(trained)
    assert trained.deliver(INVOICE)
    eventually(lambda: not descendants(trained))
    assert trained.deliver(INVOICE)
    assert trained.stop() == 0
    assert not trained.events("process died")


def test_a_helper_stays_while_documents_come_and_its_successor_reads_the_same(monkeypatch):
    first = extract_of(INVOICE)
    running = psutil.Process(helper._helper._process.pid)
    helper.stop_if_idle()
    assert running.is_running()
    monkeypatch.setattr(helper, "IDLE_SECONDS", 0)
    helper.stop_if_idle()
    assert not running.is_running()
    assert extract_of(INVOICE) == first


def test_what_the_workers_share_is_loaded_before_they_are_forked():
    code = """
import sys
import spamfilter.cli.serve, spamfilter.daemon.supervisor
from spamfilter.config import load
from spamfilter.daemon.memory import prepare_for_forks
prepare_for_forks(load(None, {"dns.resolver": "127.0.0.1:53"}))
print(*(name for name, module in sys.modules.items() if module))
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert {"dkim", "structlog", "turbohtml"} <= loaded
    assert not {"flask", "py7zr", "pypdfium2"} & loaded


def test_suffixes_by_top_level_domain_agree_with_the_whole_list():
    whole = PublicSuffixList(accept_encoded_idn=False)
    lines = Path(PSLFILE).read_text(encoding="utf-8").splitlines()
    for suffix in (line.lstrip("!*.") for line in (*lines, "unlisted") if line and line[0] != "/"):
        for host in (suffix, f"a.{suffix}", f"c.b.a.{suffix}"):
            assert registered_domain(host) == (whole.privatesuffix(host) or host)
