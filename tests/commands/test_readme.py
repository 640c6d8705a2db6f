"""Runs the README's commands. `make test` is the one that runs these tests."""

import os
import re
import shutil
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

from tests.support.product import fetch
from tests.support.system import ROOT, eventually


def test_the_readmes_commands_work(need, scratch):
    need("make", "curl")
    start, try_out, *_ = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    assert [line.partition("#")[0].strip() for line in start.splitlines()] == [
        "make run",
        "make test",
    ]
    shutil.copy(ROOT / "Makefile", scratch)
    shutil.copy(ROOT / "pyproject.toml", scratch)
    shutil.copytree(ROOT / "docs", scratch / "docs")
    # There is no network here, so this environment stands in for the one that make would install.
    (scratch / ".venv").mkdir()
    (scratch / ".venv/bin").symlink_to(Path(sys.executable).parent)
    (scratch / ".venv/.installed").touch()
    options = {"cwd": scratch, "text": True, "env": {"PATH": os.environ["PATH"]}}
    with subprocess.Popen(
        ["make", "run"], stdout=subprocess.PIPE, start_new_session=True, **options
    ) as make:
        try:
            eventually(lambda: fetch("http://127.0.0.1:9825/readyz")[0] == 200)
            output = subprocess.run(
                ["sh", "-ec", try_out], capture_output=True, check=True, **options
            ).stdout
            # The demo's own mail is all sorted rightly, but for the phish that it has never seen.
            eventually(lambda: len(list(scratch.glob("demo/mail/.Junk/new/*"))) == 13)
            link = next(line for line in make.stdout if line.startswith("http")).strip()
            browser = urllib.request.build_opener(
                urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
            )
            assert b"Overview" in browser.open(link).read()
            review = f"{link.partition('/sign-in')[0]}/review"
            eventually(lambda: b"is waiting" in browser.open(review).read())
        finally:
            os.killpg(make.pid, signal.SIGINT)
        hints = [line.strip() for line in make.stdout if line.startswith("  ")]
    assert "X-Spam-Status: No" in output
    assert hints
    assert all(hint in try_out for hint in hints)


def test_the_manuals_links_lead_somewhere():
    for page in (ROOT / "README.md", ROOT / "benchmarks/README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\(([^)#:]+)[#)]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_the_deployment_guide_shows_the_snippets_that_the_tests_run():
    guide = (ROOT / "docs/deployment.md").read_text()
    for file in (*ROOT.glob("config/postfix/*"), *ROOT.glob("config/exim/*")):
        assert file.read_text() in guide, file.name
