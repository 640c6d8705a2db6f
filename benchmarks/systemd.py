"""Boots Debian 12 with systemd-nspawn, installs the filter as the manual says, and tries the unit.

Needs root, and Debian's debootstrap and systemd-container. The machine has Debian's own Postfix and
Dovecot, and shares our network, which has only loopback. What it writes is dropped at the end.
"""

import json
import re
import smtplib
import subprocess
import sys
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks.common import sandbox
from benchmarks.debian import ENVIRONMENT, OFFLINE_PIP, SPAM_IN_A_PDF, mail_host, show, wheels
from tests.support.dns import DnsServer
from tests.support.mail import gtube, ham, header, phish
from tests.support.system import ROOT, eventually, run

CONFIG = "/etc/spamfilter/spamfilter.toml"


class Machine:
    def __init__(self, systemd):
        self._enter = ("nsenter", "--all", f"--target={systemd.pid}")
        self._systemd = systemd
        self._root = Path(f"/proc/{systemd.pid}/root")

    def run(self, *command, **options):
        return run(*self._enter, *command, env=ENVIRONMENT, **options).strip()

    def sh(self, script):
        return self.run("sh", "-ec", script)

    def file(self, path):
        return self._root / path.lstrip("/")

    def unit(self, name):
        return self.run("systemctl", "show", "--value", f"--property={name}", "spamfilter")

    def log(self):
        return self.run("journalctl", "--unit=spamfilter", "--output=cat")

    def supervisor(self):
        return next(p for p in self._systemd.children() if p.name() == "spamfilter")


@contextmanager
def booted(tree, wheel_folder, log_file):
    command = (
        *("systemd-nspawn", "--boot", f"--directory={tree}", "--volatile=overlay"),
        *("--register=no", "--keep-unit", "--resolv-conf=off", "--link-journal=no"),
        *("--machine=spamfilter", "--hostname=mx.example.org", "--console=read-only"),
        *(f"--bind-ro={wheel_folder}:/mnt", f"--bind-ro={ROOT}:/usr/src/spamfilter"),
    )
    with log_file.open("wb") as log:
        nspawn = psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def has_booted():
        assert nspawn.poll() is None, log_file.read_text()
        return "Multi-User System" in log_file.read_text()

    try:
        eventually(has_booted, 180)
        yield Machine(*nspawn.children())
    finally:
        if nspawn.poll() is None:
            nspawn.terminate()  # an orderly shutdown
            nspawn.wait(180)


def install(machine):
    """Follows the manual, and then each step that `init` prints."""
    machine.sh(f"""
        python3 -m venv /opt/spamfilter
        /opt/spamfilter/bin/pip install {" ".join(OFFLINE_PIP)} /usr/src/spamfilter
        ln -s /opt/spamfilter/bin/spamfilter /usr/local/bin/
        useradd --create-home alice
        postconf myhostname=mx.example.org mydestination=example.org home_mailbox=Maildir/
        postconf inet_protocols=ipv4
        systemctl restart postfix@-
    """)
    printed = machine.sh("spamfilter init --position milter --domain example.org")
    configure(machine, '#listen = "127.0.0.1:9826"')
    for title, text in re.findall(
        r"^#### \d+\. (.*?):\n\n(.*?)(?=^#### |\Z)", printed, re.M | re.S
    ):
        if title.startswith("Save as "):
            file = machine.file(title.removeprefix("Save as "))
            file.parent.mkdir(exist_ok=True)
            file.write_text(text)
        elif "main.cf" in title:
            machine.run("postconf", *re.findall(r"^\w.*", text, re.M))
        elif title == "Then run":
            print(machine.sh(text))
        else:
            print(f"not followed: {title}")


def configure(machine, example):
    """Turns on a setting that the config shows as a comment."""
    file = machine.file(CONFIG)
    file.write_text(file.read_text().replace(example, example.removeprefix("#")))


def delivered(machine, content):
    def messages():
        return set(machine.file("/home/alice/Maildir/new").glob("*"))

    before = messages()
    with smtplib.SMTP("127.0.0.1", 25, "client.example", 60) as client:
        client.sendmail("sender@example.com", "alice@example.org", content)
    return eventually(lambda: messages() - before, 60).pop().read_bytes()


def is_marked(machine, content):
    return header(delivered(machine, content), "X-Spam-Flag") == "YES"


def start(machine):
    show("the unit starts, and doctor finds no failure", machine.unit("SubState") == "running")
    status = Path(f"/proc/{machine.supervisor().pid}/status").read_text()
    wanted = ("NoNewPrivs:\t1", "Seccomp:\t2", "CapBnd:\t0000000000000000")
    inside = Path(f"/proc/{machine.supervisor().pid}/root")
    is_hidden = not any((inside / path).exists() for path in ("home/alice", "proc/meminfo"))
    show("the sandbox is in force", is_hidden and all(w in status for w in wanted), status)
    show("spam from Postfix is marked", is_marked(machine, gtube()))
    show("the helper process reads a PDF", is_marked(machine, SPAM_IN_A_PDF))


def console(machine):
    browser = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
    )
    link = machine.run("spamfilter", "console")
    origin = link.partition("/sign-in")[0]

    def page(address):
        return browser.open(address, timeout=60).read().decode()

    show("the console signs in", "Overview" in page(link))
    show("it lists the mail", eventually(lambda: "A document" in page(f"{origin}/messages")))
    checks = eventually(lambda: re.search(r"All \d+ health checks.*", page(origin), re.S), 60)[0]
    is_seen = "uses the filter" in checks and "files spam" in checks
    show("its health checks read Postfix's and Dovecot's config from the sandbox", is_seen, checks)


def assistant(machine):
    """Asks as the console does, with the daemon's user."""

    def ask(action, id=""):
        code = (
            "from spamfilter.admin.assistant import *; from spamfilter.config import load;"
            f"print(ask(load(None), Request({action!r}, {id!r})))"
        )
        return machine.run(
            "runuser", "-u", "spamfilter", "--", "/opt/spamfilter/bin/python", "-c", code
        )

    machine.sh("spamfilter rules add --subject later --then hold")
    machine.sh("sleep 3; printf 'Subject: later\\n\\nHello\\n' | sendmail alice@example.org")
    queue_id = eventually(lambda: re.search(r"id='(\w+)'", ask("list")), 60)[1]
    show(
        "the assistant releases held mail",
        "is released" in (said := ask("release", queue_id)),
        said,
    )
    inbox = machine.file("/home/alice/Maildir/new")
    eventually(lambda: any(b"X-Held-Flag" in file.read_bytes() for file in inbox.iterdir()), 60)
    delivered(machine, phish(1))
    row = machine.sh("sleep 2; spamfilter history --json --limit 1")
    machine.sh(
        "echo 'mail_location = maildir:~/Maildir' >> /etc/dovecot/local.conf; doveadm reload"
    )
    said = ask("recall", str(json.loads(row)["id"]))
    show("it recalls a message", "1 copy moved to Junk" in said, said)
    show("and puts it back", "1 copy moved back" in (said := ask("undo", "1")), said)


def reload(machine):
    supervisor = machine.unit("MainPID")
    configure(machine, '#subject_tag = "[SPAM]"')
    old = machine.supervisor().children()
    machine.run("systemctl", "reload", "spamfilter")
    eventually(lambda: not any(p.is_running() for p in old), 60)
    eventually(lambda: machine.unit("SubState") == "running", 60)
    is_tagged = header(delivered(machine, gtube(1)), "Subject").startswith("[SPAM]")
    show("a reload applies a new config", is_tagged and machine.unit("MainPID") == supervisor)

    good = machine.file(CONFIG).read_text()
    machine.file(CONFIG).write_text("workers = many")
    machine.run("systemctl", "reload", "spamfilter")
    eventually(lambda: "reload refused" in machine.log())
    show("a reload refuses a bad config, and mail flows", is_marked(machine, gtube(2)))
    machine.file(CONFIG).write_text(good)


def watchdog(machine):
    last = machine.unit("WatchdogTimestampMonotonic")
    eventually(lambda: machine.unit("WatchdogTimestampMonotonic") != last)
    show("the watchdog is fed", machine.unit("NRestarts") == "0")
    machine.supervisor().suspend()
    eventually(
        lambda: (machine.unit("NRestarts"), machine.unit("SubState")) == ("1", "running"), 240
    )
    show("it replaces a supervisor that hangs", "Watchdog timeout" in machine.log())
    show("mail flows again", is_marked(machine, gtube(3)))


def mailboxes(machine):
    """With the drop-in that lets the daemon read the users' Maildirs."""
    delivered(machine, ham(subject="Missed"))
    configure(machine, '#maildirs = ["/var/vmail/*/*/Maildir"]')
    machine.sh(f"""
        sed -i 's|/var/vmail/[*]/|/home/|' {CONFIG}
        install -D -m 644 -t /etc/systemd/system/spamfilter.service.d \\
            /usr/src/spamfilter/systemd/read-mailboxes.conf
        systemctl daemon-reload
        systemctl restart spamfilter
        su alice -c 'cd ~/Maildir; umask 077; mkdir -p .Junk/cur .Junk/new .Junk/tmp
            mv $(grep -l "^Subject: Missed" new/*) .Junk/new'
    """)
    is_learned = eventually(lambda: "maildir" in machine.run("spamfilter", "reports"), 120)
    show("with read-mailboxes.conf, it learns from a user's private Maildir", is_learned)


def stop(machine):
    machine.run("systemctl", "stop", "spamfilter")
    ending = machine.unit("Result"), machine.unit("ExecMainStatus")
    show("a stop is clean", ending == ("success", "0"), ending)


def main():
    tree, wheel_folder = mail_host(), wheels()
    with sandbox() as scratch:
        DnsServer(scratch / "dns", [], port=53).start()
        with booted(tree, wheel_folder, scratch / "boot.log") as machine:
            print(machine.run("systemctl", "--version").splitlines()[0])
            try:
                install(machine)
                for step in (start, console, assistant, reload, watchdog, mailboxes, stop):
                    step(machine)
            except BaseException:
                print(machine.run("journalctl", "--lines=80"), file=sys.stderr)
                raise


if __name__ == "__main__":
    main()
