"""Debian 12 trees and the wheels, for `container` and `systemd`, and their way to report.

They are fetched once, before the network is cut off. Delete `CACHE` to fetch them again.
"""

import hashlib
import os
import sys
import tempfile
from pathlib import Path

from tests.support.files import attachment, mixed, pdf, pdf_page
from tests.support.mail import GTUBE
from tests.support.system import ROOT, run

CACHE = Path(tempfile.gettempdir()) / "spamfilter-images"
_SERVERS = ("systemd", "dbus", "procps", "postfix", "dovecot-lmtpd", "dovecot-sieve")
ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin", "DEBIAN_FRONTEND": "noninteractive"}
OFFLINE_PIP = ("--no-index", "--find-links=/mnt")  # with the wheels mounted there

# Only the helper process reads a PDF, so this is spam only if that process works.
SPAM_IN_A_PDF = (
    (
        "From: sender@post.example\nTo: alice@example.org\nSubject: A document\n"
        + mixed(attachment(pdf([pdf_page(GTUBE)]), "letter.pdf", "application/pdf"))
    )
    .replace("\n", "\r\n")
    .encode()
)


def cached(name, make):
    """The folder of this name, which `make` fills unless an earlier run did."""
    CACHE.mkdir(0o700, exist_ok=True)
    if os.geteuid() != 0 or CACHE.lstat().st_uid != 0:
        sys.exit(f"This needs root, and root must own {CACHE}.")
    if not (folder := CACHE / name).exists():
        run("rm", "-rf", "--one-file-system", draft := CACHE / f"{name}.draft")
        make(draft)
        draft.rename(folder)
    return folder


def base():
    """Has the packages that the Containerfile asks for, so the build needs no network."""
    packages = "--include=ca-certificates,python3-venv,tini"
    return cached(
        "base", lambda to: run("debootstrap", "--variant=minbase", packages, "bookworm", to)
    )


def mail_host():
    """The base, with systemd, Postfix and Dovecot."""
    return cached("machine", _add_servers)


def _add_servers(tree):
    run("cp", "-a", base(), tree)
    (policy := tree / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")  # start nothing
    policy.chmod(0o755)
    install = ("chroot", tree, "apt-get", "install", "--yes", "--no-install-recommends", *_SERVERS)
    run(*install, "--download-only", env=ENVIRONMENT)
    run("unshare", "--net", *install, env=ENVIRONMENT)
    (tree / "etc/resolv.conf").write_text("nameserver 127.0.0.1\n")


def wheels():
    def make(to):
        wanted = (f"{ROOT}[postgresql,stemming]", "hatchling")
        run(sys.executable, "-m", "pip", "wheel", "--wheel-dir", to, *wanted)
        next(to.glob("spamfilter-*")).unlink()  # each run installs the clone as it is then

    return cached(
        f"wheels-{hashlib.sha256((ROOT / 'pyproject.toml').read_bytes()).hexdigest()[:8]}", make
    )


def show(claim, is_true, evidence=""):
    """Prints a claim that holds, and ends the run at one that does not."""
    if not is_true:
        sys.exit(f"failed  {claim}\n{evidence}")
    print(f"ok      {claim}", flush=True)
