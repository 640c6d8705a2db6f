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


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def test_the_manuals_links_lead_somewhere():
    broken = []
    for page in (*ROOT.glob("*.md"), *ROOT.glob("benchmarks/*.md"), *ROOT.glob("docs/**/*.md")):
        for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_pages_that_the_code_names_exist():
    files = [
        *ROOT.glob("spamfilter/**/*.py"),
        *ROOT.glob("config/**/*.y*ml"),
        ROOT / "Containerfile",
    ]
    named = {page for file in files for page in re.findall(r"docs/\S+\.md", file.read_text())}
    assert named and [page for page in named if not (ROOT / page).exists()] == []


def test_the_deployment_guide_shows_the_snippets_that_the_tests_run():
    guide = (ROOT / "docs/deployment.md").read_text()
    for file in (*ROOT.glob("config/postfix/*"), *ROOT.glob("config/exim/*")):
        assert file.read_text() in guide, file.name
