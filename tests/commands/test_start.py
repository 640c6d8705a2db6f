"""Most of the time that `check` takes for one message goes into loading modules."""

import subprocess
import sys

import pytest

from tests.support.mail import ham

NEVER = {
    *("asyncio", "cryptography", "flask", "importlib.resources", "logging", "rich", "ssl"),
    *("spamfilter.daemon", "spamfilter.history", "spamfilter.protocols", "structlog", "zipfile"),
}
FOR_HTML = {"tinycss2", "turbohtml"}
LISTING = """
import atexit, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from spamfilter.__main__ import main
main()
"""


@pytest.mark.parametrize(("kind", "parsers"), [("plain", set()), ("html", FOR_HTML)])
def test_check_loads_only_what_it_needs(trained, kind, parsers):
    trained.configure({"history.days": 30})
    content = ham(99, headers=f"Content-Type: text/{kind}\r\n")
    command = [sys.executable, "-c", LISTING, "check", "--config", trained.config]
    result = subprocess.run(command, input=content, capture_output=True, check=True)
    assert set(result.stderr.decode().split()) & (NEVER | FOR_HTML) == parsers
