"""Log lines, from a process that has done nothing to set them up."""

import json
import os
import pty
import socket
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

HOSTILE = "a\nb\r\x1b[2J\x9b\x07\u202e\udc80%s"
LINE = f"log.warning('refused', sender={HOSTILE!a}, to=[{HOSTILE!a}], size=3)"


def run(code, stderr=None):
    command = [sys.executable, "-c", f"from spamfilter.logs import log\n{code}"]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=stderr, check=True).stdout


def test_each_line_is_json_in_one_write():
    ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)  # which keeps writes apart
    with ours, theirs:
        run(f"{LINE}; log.info('long', text='a' * 20_000)", theirs)
        first, second = (ours.recv(1 << 16) for _ in range(2))
    assert first.isascii()
    assert first.endswith(b"}\n")
    line = json.loads(first)
    assert datetime.fromisoformat(line.pop("timestamp")).tzinfo == UTC
    fields = {"sender": HOSTILE, "to": [HOSTILE], "size": 3}
    assert line == {**fields, "event": "refused", "level": "warning"}
    assert len(json.loads(second)["text"]) == 20_000


def test_a_senders_text_cannot_drive_a_terminal():
    ours, theirs = pty.openpty()
    run(LINE, theirs)
    with os.fdopen(ours, "rb") as terminal, os.fdopen(theirs, "rb"):
        line = terminal.readline().decode().removesuffix("\r\n")
    assert line.isprintable()
    assert f"sender={HOSTILE!r} to={[HOSTILE]!r} size=3" in line


def test_a_full_disk_or_a_closed_log_stops_nothing():
    with Path("/dev/full").open("wb") as full:
        assert run(f"{LINE}; import os; os.close(2); {LINE}; print('on')", full) == b"on\n"


def test_structlog_is_loaded_for_a_daemons_children_and_not_for_check():
    show = "print('structlog' in sys.modules, flush=True)"
    code = f"""
import os, sys, spamfilter.cli.check
{show}
from spamfilter.daemon.children import spawn
os.waitpid(spawn("worker", 0, lambda beat: {show}).pid, 0)
"""
    assert run(code).split() == [b"False", b"True"]


def test_a_librarys_fault_is_one_line_of_json_without_its_text(tmp_path):
    code = """
import asyncio, threading
from spamfilter.logs import load_logger
load_logger()
async def main():
    asyncio.get_running_loop().call_soon(int, "a secret")
    await asyncio.sleep(0)
asyncio.run(main())
threading.Thread(target=int, args=["a secret"]).start()
"""
    with (tmp_path / "log").open("w") as file:
        run(code, file)
    text = (tmp_path / "log").read_text()
    assert [json.loads(line)["fault"][:10] for line in text.splitlines()] == ["ValueError"] * 2
    assert "secret" not in text
