"""Builds the image, and filters mail from Postfix through it.

Needs root, and Debian's buildah, debootstrap, podman and runc. Postfix, Dovecot and a DNS server
run in one network namespace, and the container in another. A veth pair joins the two, with the
addresses of the compose example. Neither has another route.
"""

import json
import os
import pwd
import re
import shutil
import smtplib
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import psutil
import yaml

from benchmarks.common import sandbox
from benchmarks.debian import CACHE, OFFLINE_PIP, SPAM_IN_A_PDF, base, mail_host, show, wheels
from tests.support.dns import DnsServer
from tests.support.dovecot import Dovecot
from tests.support.mail import gtube, ham, header, phish
from tests.support.postfix import POSITIONS
from tests.support.servers import Postfix, snippet
from tests.support.system import ROOT, eventually, open_directory, run

SERVICES = yaml.safe_load(snippet("containers/compose.yaml"))["services"]
FILTER, POSTFIX = (
    SERVICES[n]["networks"]["mail"]["ipv4_address"] for n in ("spamfilter", "postfix")
)
CLIENT = "192.0.2.1"  # on the loopback device of Postfix's namespace
MAIL_OWNER = pwd.getpwnam("nobody")  # in the tests' Dovecot
STORE = ("--root", CACHE / "store", "--runroot", CACHE / "run", "--storage-driver", "overlay")
ENGINE = ("--runtime", "runc", "--cgroup-manager", "cgroupfs")
PODMAN = ("podman", *STORE, *ENGINE, "--tmpdir", CACHE / "podman", "--events-backend", "none")
# By default the engines raise these limits, which not every host allows.
LIMITS = ("--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096")
OWN_CGROUP = ("--cgroups=no-conmon", "--cgroup-parent=.")  # so that our own limits still hold
RUN = (*PODMAN, "run", "--pull=never", "--log-driver=k8s-file", *OWN_CGROUP, *LIMITS)
NAME = f"spamfilter-{os.getpid()}"  # of the container, its volume and its network namespace
ONE_COMMAND = (*RUN, "--rm", "--user=0", "--network=none", f"--volumes-from={NAME}")
RECORDS = [
    ("post.example", "TXT", f"v=spf1 ip4:{CLIENT} -all"),
    ("example.org", "TXT", "v=spf1 -all"),
]


def build(image, tree, wheel_folder, scratch):
    def buildah(*arguments):
        return run("buildah", *STORE, *arguments).strip()

    if (base_image := f"localhost/{tree.name}") not in buildah("images").split():
        draft = buildah("from", "scratch")
        buildah("add", draft, tree, "/")
        buildah("commit", "--rm", draft, base_image)
    (no_sources := scratch / "sources.list").touch()
    arguments = {
        "BASE": base_image,
        "PIP_OPTIONS": " ".join(OFFLINE_PIP),
        "UID": MAIL_OWNER.pw_uid,
        "GID": MAIL_OWNER.pw_gid,
    }
    buildah(
        *("build", "--layers", "--format=docker", "--isolation=chroot", "--pull-never"),
        *LIMITS,
        *(f"--volume={wheel_folder}:/mnt:ro", f"--volume={no_sources}:/etc/apt/sources.list:ro"),
        *(f"--build-arg={name}={value}" for name, value in arguments.items()),
        *(f"--tag={image}", ROOT),
    )


def join_namespaces(cleanup):
    run("ip", "netns", "add", NAME)
    cleanup.callback(run, "ip", "netns", "delete", NAME)
    run("ip", "link", "add", "eth0", "type", "veth", "peer", "name", "eth0", "netns", NAME)
    run("ip", "address", "add", CLIENT, "dev", "lo")
    for ip, address in ((("ip",), POSTFIX), (("ip", "-n", NAME), FILTER)):
        run(*ip, "address", "add", f"{address}/24", "dev", "eth0")
        run(*ip, "link", "set", "eth0", "up")
        run(*ip, "link", "set", "lo", "up")


class Container:
    """Run with the restrictions of the compose example."""

    def __init__(self, config_folder, maildirs):
        self.config = config_folder / "spamfilter.toml"
        self._volumes = (
            f"--volume={config_folder}:/etc/spamfilter:ro",
            f"--volume={NAME}:/var/lib/spamfilter",
            f"--volume={maildirs}:/var/vmail:ro",
        )

    @contextmanager
    def running(self, network, resolver):
        try:
            run(
                *(*RUN, "--detach", f"--name={NAME}", *self._volumes),
                *(f"--network={network}", f"--dns={resolver}", "--http-proxy=false"),
                *("--read-only", "--tmpfs=/tmp", "--cap-drop=ALL"),
                *("--security-opt=no-new-privileges", "--stop-timeout=130"),
                "spamfilter",
            )
            eventually(self.is_healthy, 120)
            yield
        except BaseException:
            print(self.log(), file=sys.stderr)
            raise
        finally:
            run(*PODMAN, "rm", "--force", "--ignore", "--time=10", NAME)

    def is_healthy(self):
        return self._try("healthcheck", "run", NAME).returncode == 0

    def state(self):
        return json.loads(run(*PODMAN, "inspect", "--type=container", NAME))[0]["State"]

    def processes(self):
        first = psutil.Process(self.state()["Pid"])
        return [first, *first.children(recursive=True)]

    def log(self):
        return self._try("logs", NAME).stdout

    def command(self, *arguments):
        return self._try("exec", NAME, "spamfilter", *arguments)

    def reload(self):
        before = self.log().count("ready")
        run(*PODMAN, "exec", NAME, "sh", "-c", "kill -HUP 1")
        eventually(lambda: self.log().count("ready") > before, 60)

    def _try(self, *arguments):
        both = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run([*PODMAN, *arguments], text=True, **both)


def send(content):
    with smtplib.SMTP("127.0.0.1", 25, "client.example", 60, (CLIENT, 0)) as client:
        client.sendmail("sender@post.example", "alice@example.org", content)


def delivered(dovecot, content, folder):
    before = len(dovecot.messages(folder))
    send(content)
    return eventually(lambda: dovecot.messages(folder)[before:], 60)[0]


def filtering(container, dovecot):
    first, *_ = processes = container.processes()
    show("the health check passes, with tini as process 1", first.name() == "tini")
    show("no process is root's", all(p.uids().effective == MAIL_OWNER.pw_uid for p in processes))
    stamp = header(delivered(dovecot, ham(sender="sender@post.example"), "INBOX"), "X-Spam-Stamp")
    is_seen = f"client={CLIENT}" in stamp and "auth=pass.pass" in stamp
    show("good mail reaches the inbox, with its real client and an SPF pass", is_seen, stamp)
    show("spam reaches Junk", delivered(dovecot, gtube(), "Junk"))
    show("the helper process reads a PDF", delivered(dovecot, SPAM_IN_A_PDF, "Junk"))
    doctor = container.command("doctor")
    show("doctor finds no failure", doctor.returncode == 0, doctor.stdout)


def learning(container, dovecot):
    with dovecot.login() as client:
        client.select_folder("INBOX")
        client.move(client.search(), "Junk")
    is_learned = eventually(lambda: "maildir" in container.command("reports").stdout, 120)
    show("a move to Junk is learned from the read-only Maildirs", is_learned)


def recalling(container, dovecot):
    # Not from the sender whom the user has just reported, whose mail now goes to Junk.
    delivered(dovecot, phish(1, sender="depot@post.example"), "INBOX")
    listed = eventually(
        lambda: re.search(r"^ *(\d+) .*Parcel", container.command("history").stdout, re.M)
    )
    said = run(
        *ONE_COMMAND,
        f"--volume={dovecot.directory}:{dovecot.directory}",  # its sockets and its mail
        f"--volume={dovecot.config}:/etc/dovecot/dovecot.conf:ro",
        *("spamfilter-servers", "recall", "--like", listed[1], "--apply"),
    )
    show("recall works from the image built on Dovecot's", not dovecot.messages(), said)
    doctor = container.command("doctor")
    show("the daemon can still use its state", doctor.returncode == 0, doctor.stdout)


def releasing(container, postfix, dovecot):
    def with_postfix(*arguments):
        # Our Postfix is the host's, so its users' ids must be the host's too.
        shared = (postfix.directory, "/etc/passwd", "/etc/group")
        return run(
            *(*ONE_COMMAND, f"--env=MAIL_CONFIG={postfix.config}"),
            f"--volume={postfix.config}:/etc/postfix:ro",
            *(f"--volume={p}:{p}:{'rw' if p == postfix.directory else 'ro'}" for p in shared),
            *("spamfilter-servers", *arguments),
        )

    with container.config.open("a") as config:
        config.write('[[rules]]\nname = "wait"\nsubject = "Wait"\nthen = "hold"\n')
    container.reload()
    before = len(dovecot.messages("INBOX"))
    for number in (2, 3):
        send(ham(number, subject="Wait"))
    first, second = (file.name for file in (postfix.directory / "queue/hold").iterdir())
    listed = with_postfix("held")
    show("held works from the image built on Postfix's", first in listed and second in listed)
    with_postfix("release", first)
    with_postfix("discard", second)
    show("so does release", eventually(lambda: dovecot.messages("INBOX")[before:]))
    show("and discard", second not in with_postfix("held"))


def signals(container, dovecot):
    def helpers():
        return [p for p in container.processes() if "helper_main" in " ".join(p.cmdline())]

    delivered(dovecot, SPAM_IN_A_PDF, "Junk")
    orphans = helpers()
    with container.config.open("a") as config:
        config.write('[policy]\nsubject_tag = "[SPAM]"\n')
    container.reload()
    # A zombie still counts as running.
    eventually(lambda: not any(orphan.is_running() for orphan in orphans), 60)
    show("the old workers' helper processes are reaped", orphans)
    subject = header(delivered(dovecot, gtube(1), "Junk"), "Subject")
    show("SIGHUP reloads the config", subject.startswith("[SPAM]"), subject)

    for process in (frozen := container.processes()[1:]):
        process.suspend()
    is_healthy = container.is_healthy()
    for process in frozen:
        process.resume()
    show("the health check fails while the daemon hangs", not is_healthy)

    run(*PODMAN, "stop", NAME)
    is_clean = container.state()["ExitCode"] == 0 and "stopped" in container.log()
    show("a stop is clean, with exit code 0", is_clean)
    try:
        send(ham(1))
        reply = "250"
    except smtplib.SMTPSenderRefused as refusal:
        reply = str(refusal.smtp_code)
    show("Postfix defers mail meanwhile", reply.startswith("4"), reply)


def main():
    trees, wheel_folder = {"spamfilter": base(), "spamfilter-servers": mail_host()}, wheels()
    with sandbox() as scratch, ExitStack() as cleanup:

        def start(server):
            cleanup.callback(server.stop)
            return server.start()

        for image, tree in trees.items():
            build(image, tree, wheel_folder, scratch)
            print(f"built   {image}", flush=True)
        join_namespaces(cleanup)
        dns = DnsServer(scratch / "dns", RECORDS, port=53)
        dns.command += ("-a", POSTFIX)
        start(dns)
        dovecot = start(Dovecot(scratch / "dovecot"))
        milter = POSITIONS["milter"]["main"].replace("127.0.0.1", FILTER)
        postfix = start(Postfix(scratch / "milter", main=milter))

        config_folder = open_directory(scratch / "etc")
        shutil.copy(ROOT / "config/containers/etc/spamfilter.toml", config_folder)
        container = Container(config_folder, dovecot.homes)
        run(*PODMAN, "volume", "create", NAME)
        cleanup.callback(run, *PODMAN, "volume", "rm", NAME)
        with container.running(f"ns:/run/netns/{NAME}", POSTFIX):
            filtering(container, dovecot)
            learning(container, dovecot)
            recalling(container, dovecot)
            releasing(container, postfix, dovecot)
            signals(container, dovecot)

        postfix.stop()
        start(Postfix(scratch / "after-queue", **POSITIONS["after-queue"]))
        container.config.write_text("")
        with container.running("host", "127.0.0.1"):  # which is our private namespace
            reports = container.command("reports").stdout
            show("a new container finds the reports on the volume", "maildir" in reports, reports)
            spam = delivered(dovecot, gtube(2), "Junk")
            show("in Postfix's own network, it filters after the queue with the defaults", spam)


if __name__ == "__main__":
    main()
