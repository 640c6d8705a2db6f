"""The product as its users run it: commands and a daemon, in processes of their own."""

import hashlib
import json
import os
import signal
import smtplib
import subprocess
import sys
import urllib.request
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.support.system import end, eventually, free_port
from tests.support.warm import Fork, run_warm

COMMAND = [sys.executable, "-m", "spamfilter"]
IS_WARM = "pytest" in sys.modules
AS_NOBODY = ["unshare", "--mount", sys.executable, str(Path(__file__).with_name("as_nobody.py"))]
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def spamfilter(*arguments, stdin=b"", codes=(0,)):
    arguments = list(map(str, arguments))
    if IS_WARM:
        result = run_warm(arguments, stdin)
    else:
        result = subprocess.run([*COMMAND, *arguments], input=stdin, capture_output=True)
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    assert result.returncode in codes, (result.returncode, result.stdout, result.stderr)
    assert "Traceback" not in result.stderr, result.stderr
    return result


def fetch(url):
    try:
        with _DIRECT.open(url, timeout=10) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return 0, ""


class Site:
    """A state directory and a config file, and the daemon that can be started on them."""

    def __init__(self, directory):
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.state = directory / "state"
        self.config = directory / "spamfilter.toml"
        self.log_file = directory / "log"
        self.maildir = directory / "mail"
        self.port, self.metrics_port = free_port(), free_port()
        self.process = None
        self.settings = {
            "state_dir": str(self.state),
            "workers": 1,
            "metrics": f"127.0.0.1:{self.metrics_port}",
            "smtp.listen": f"127.0.0.1:{self.port}",
            "smtp.next_hop": f"maildir:{self.maildir}",
        }
        self.configure({})

    def configure(self, settings):
        self.settings |= settings
        lines = (f"{key} = {_toml(value)}\n" for key, value in self.settings.items())
        self.config.write_text("".join(lines))
        return self

    def run(self, command, *arguments, **options):
        return spamfilter(command, "--config", self.config, *arguments, **options)

    def objects(self, command, *arguments, **options):
        """What a command prints with --json."""
        output = self.run(command, "--json", *arguments, **options).stdout
        return list(map(json.loads, output.splitlines()))

    def status(self):
        (status,) = self.objects("status")
        return status

    def check(self, content, *arguments):
        (result,) = self.objects("check", *arguments, stdin=content, codes=(0, 1))
        return result

    def reports(self):
        return self.objects("reports", "--limit", 10_000)[::-1]

    def history(self, *arguments, count=None):
        """The oldest first. With `count`, waits until there are so many rows."""
        if count:
            eventually(lambda: len(self.objects("history", *arguments)) >= count)
        return self.objects("history", *arguments)[::-1]

    def model_bytes(self):
        """All that was learned, without the header, which names the ledger's revision."""
        return hashlib.sha256((self.state / "model").read_bytes()[1 << 16 :]).hexdigest()

    def start(self, settings=None, *, wait=True, prefix=(), environment=None):
        self.configure(settings or {})
        arguments = ["serve", "--config", str(self.config)]
        environment = os.environ | (environment or {})
        with self.log_file.open("ab") as log:
            if IS_WARM and not prefix:
                self.process = Fork(arguments, [os.devnull, os.devnull, log.name], environment)
            else:
                command = [*prefix, *COMMAND, *arguments]
                self.process = subprocess.Popen(command, stderr=log, env=environment)
        if wait:
            eventually(self._is_ready, 60)
        return self

    def _is_ready(self):
        assert self.process.poll() is None, self.log_file.read_text()
        return self.get("/readyz")[0] == 200

    def children(self):
        return psutil.Process(self.process.pid).children()

    def stop(self, how=signal.SIGTERM):
        if self.process is None or self.process.poll() is not None:
            return None
        children = self.children()
        code = end(self.process, how)
        eventually(lambda: not any(map(is_alive, children)))
        return code

    def reload(self, settings):
        count = len(self.events("ready"))
        self.configure(settings).process.send_signal(signal.SIGHUP)
        eventually(lambda: len(self.events("ready")) > count)

    def get(self, path):
        return fetch(f"http://127.0.0.1:{self.metrics_port}{path}")

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        values = [
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
            if sample.name == f"spamfilter_{name}" and labels.items() <= sample.labels.items()
        ]
        assert values, f"no series {name} {labels}"
        return sum(values)

    def events(self, name):
        lines = self.log_file.read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if event["event"] == name]

    def send(self, content, recipients=("alice@example.org",), origin=""):
        with smtplib.SMTP("127.0.0.1", self.port, "client.example", timeout=60) as client:
            if origin:
                client.ehlo()
                assert client.docmd("XFORWARD", f"ADDR={origin}")[0] == 250
            return client.sendmail("sender@example.com", list(recipients), content)

    def delivered(self):
        return set(self.maildir.glob("new/*")) | set(self.maildir.glob(".Junk/new/*"))

    def deliver(self, content, recipients=("alice@example.org",), origin=""):
        """Sends a message to the embedded Maildir, and returns it as stored."""
        before = self.delivered()
        self.send(content, recipients, origin)
        (file,) = self.delivered() - before
        return file.read_bytes()


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(str(value) if isinstance(value, Path) else value)
