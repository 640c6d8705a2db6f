"""Runs the product in forks of a process that has loaded it, which saves most of a start's time.

The tests start it well over a thousand times. Those of the README, of the wheel and of killed
commands start it cold, and so do the benchmarks.
"""

import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

# A daemon makes its shared memory and its name while it loads, so it gets only the libraries.
_LOADED = {
    "serve": "aiosmtpd.smtp click dns.asyncquery msgspec numpy prometheus_client uvloop"
    " spamfilter.config turbohtml tinycss2 upa_url publicsuffixlist xxhash sqlite3 http.server",
    "other": " ".join(
        f"spamfilter.cli.{name}"
        for name in ("check", "explain", "history", "state", "status", "teach")
    ),
}
_turn = threading.Lock()


class Fork:
    """Like `subprocess.Popen`. The streams are files, which output is appended to."""

    def __init__(self, arguments, streams, environment):
        self._folder = tempfile.TemporaryDirectory()
        self._result, self.returncode = Path(self._folder.name, "code"), None
        request = [
            arguments,
            list(map(str, streams)),
            environment,
            str(Path.cwd()),
            str(self._result),
        ]
        with _turn:
            server = _server("serve" if arguments[0] == "serve" else "other")
            print(json.dumps(request), file=server.stdin, flush=True)
            self.pid = int(server.stdout.readline())

    def poll(self):
        if self.returncode is None and self._result.exists():
            self.returncode = int(self._result.read_text())
            self._folder.cleanup()
        return self.returncode

    def wait(self, timeout=None):
        deadline = time.monotonic() + (timeout or math.inf)
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("spamfilter", timeout)
            time.sleep(0.005)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run_warm(arguments, stdin):
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in "012"]
        files[0].write_bytes(stdin)
        command = Fork(arguments, files, dict(os.environ))
        try:
            code = command.wait()
        finally:
            command.kill()  # if the test has timed out
        return subprocess.CompletedProcess(arguments, code, *(f.read_bytes() for f in files[1:]))


@cache
def _server(kind):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-P", __file__, kind]
    return subprocess.Popen(command, text=True, env=environment, **pipes)


def _next_request():
    """Returns only in a new process, whose parent waits for it and notes its exit code."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        *request, result = json.loads(line)
        if os.fork():
            continue
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if not (child := os.fork()):
            return request
        print(child, flush=True)
        with suppress(OSError):
            draft = Path(f"{result}.new")
            draft.write_text(str(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])))
            draft.rename(result)
        os._exit(0)
    sys.exit()


def _main(kind):
    for name in _LOADED[kind].split():
        import_module(name)
    assert kind != "serve" or "spamfilter.shared_memory" not in sys.modules
    product = import_module("spamfilter.__main__")
    arguments, streams, environment, directory = _next_request()
    sys.argv = [product.__file__, *arguments]
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    os.chdir(directory)
    for number, path in enumerate(streams):
        os.dup2(stream := os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o644), number)
        os.close(stream)
    product.main()


if __name__ == "__main__":
    _main(sys.argv[1])
