"""A first config, and the lines that the mail servers need, for `init`."""

import json
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from spamfilter.admin.servers.dovecot import (
    JUNK_RULE,
    fitted_junk_conf,
    fitted_junk_rule,
    installed_version,
    maildir_pattern,
    settings_if_readable,
)
from spamfilter.admin.servers.postfix import Postfix, PostfixProblem, read_postfix
from spamfilter.admin.servers.postfix_setup import (
    LISTEN_PORT,
    MILTER_PORT,
    RETURN_PORT,
    Step,
    port_shift,
    postfix_steps,
)
from spamfilter.config import DEFAULT_FILE
from spamfilter.config.dns import SYSTEM
from spamfilter.config.reference import as_toml
from spamfilter.errors import Problem
from spamfilter.mail.domains import canonical

HISTORY_DAYS = 30
RECIPIENTS_PER_HOUR = 1000  # room for an ordinary mail merge
BLOCK_LISTS = ("spamhaus", "spamcop", "surbl", "uribl")  # in config/lists/
_HOLD_VIRUSES = """
# With antivirus.clamd, viruses wait in Postfix's hold queue. `spamfilter held` lists them.
[[rules]]
name = "viruses"
test = "VIRUS"
then = "hold"
"""
_NO_OWN_MAIL = f"""\
Through spamd, the filter cannot watch or sign the site's own mail, so leave that to Exim.
If users send through a Postfix, set milter.listen = "127.0.0.1:{MILTER_PORT}", and give that server
  smtpd_milters = inet:127.0.0.1:{MILTER_PORT}
  non_smtpd_milters = inet:127.0.0.1:{MILTER_PORT}
"""
_PACKAGE = Path(__file__).parent.parent
# A wheel carries config/ and systemd/ inside the package.
_SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent
_UNIT_PROGRAM = "/opt/spamfilter/bin/spamfilter"


class Position(NamedTuple):
    settings: dict[str, object]
    snippet: str
    can_hold: bool = True


_MILTER: dict[str, object] = {"milter.listen": f"127.0.0.1:{MILTER_PORT}"}
POSITIONS = {
    "before-queue": Position(
        {"smtp.position": "before-queue"}, "config/postfix/before-queue.master.cf"
    ),
    "after-queue": Position(
        {"smtp.position": "after-queue"}, "config/postfix/after-queue.master.cf"
    ),
    "delivery": Position(
        {"smtp.position": "delivery", "smtp.next_hop": "lmtp://127.0.0.1:10026"} | _MILTER,
        "config/postfix/delivery.main.cf",
        can_hold=False,
    ),
    "milter": Position(
        {"smtp.listen": "off", **_MILTER},
        "config/postfix/milter.main.cf",
    ),
    "spamd": Position(
        {"smtp.listen": "off", "spamd.listen": "127.0.0.1:10783"},
        "config/exim/acl_check_data.conf",
        can_hold=False,
    ),
}


class Exists(Problem):
    exit_code = os.EX_CANTCREAT


def block_list(name: str) -> str:
    """Its entries for the config, below a comment with its terms of use."""
    return _shipped(f"config/lists/{name}.toml")


def write_config(
    file: Path, position: str, state_dir: str | None, domains: Sequence[str], lists: Sequence[str]
) -> None:
    settings = POSITIONS[position].settings | {
        "dns.resolver": SYSTEM,
        "history.days": HISTORY_DAYS,
        "notices.to": f"postmaster@{canonical(domains[0].lower()) if domains else 'localhost'}",
        "outbound.recipients_per_hour": RECIPIENTS_PER_HOUR,
    }
    if "smtp.position" in settings and (shift := port_shift(_postfix()[0])):
        settings["smtp.listen"] = f"127.0.0.1:{LISTEN_PORT + shift}"
        settings.setdefault("smtp.next_hop", f"smtp://127.0.0.1:{RETURN_PORT + shift}")
    if domains:
        settings["site.domains"] = [domain.lower() for domain in domains]
    if state_dir:
        settings["state_dir"] = str(Path(state_dir).absolute())
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with file.open("x", encoding="utf-8") as output:
            output.write(as_toml(settings) + _HOLD_VIRUSES * POSITIONS[position].can_hold)
            output.writelines(f"\n{block_list(name)}" for name in lists)
    except FileExistsError:
        raise Exists(f"{file} exists, and is left as it is; name another with --config") from None


def instructions(
    file: Path, position: str, state_dir: str | None, dovecot: str | None
) -> list[Step]:
    program = [str(Path(sys.argv[0]).with_name("spamfilter").absolute())]
    if sys.argv[0].endswith("__main__.py"):
        program = [sys.executable, "-m", "spamfilter"]
    flags = ["--config", str(file.absolute())] if file != DEFAULT_FILE else []
    snippet = _shipped(POSITIONS[position].snippet)
    exim = [("In Exim, set spamd_address = 127.0.0.1 10783, and put into the DATA ACL", snippet)]
    exim.append(("Note", _NO_OWN_MAIL))
    run = (
        f"sievec {JUNK_RULE}\n"
        "systemd-sysusers && systemctl daemon-reload && systemctl enable --now spamfilter\n"
        "systemctl enable --now spamfilter-assist  # as root, for the console's buttons\n"
        f"systemctl reload {'exim4' if position == 'spamd' else 'postfix'} dovecot\n"
        f"{shlex.join([*program, 'doctor', *flags])}\n"
    )
    (postfix, complaints), settings = _postfix(), settings_if_readable()
    return [
        ("Save as /etc/sysusers.d/spamfilter.conf", _shipped("systemd/spamfilter.sysusers")),
        ("Save as /etc/systemd/system/spamfilter.service", _unit(program, flags, state_dir)),
        (
            "Save as /etc/systemd/system/spamfilter-assist.service",
            _running("spamfilter-assist.service", program, "assist", flags),
        ),
        *(exim if position == "spamd" else complaints + postfix_steps(postfix, position, snippet)),
        *_dovecot_steps(position, dovecot or installed_version(), settings),
        ("Then run", run),
        _feedback_step(file, shlex.join(program), shlex.join(flags), settings),
    ]


def _postfix() -> tuple[Postfix | None, list[Step]]:
    try:
        return read_postfix(), []
    except PostfixProblem as problem:
        return None, [("Warning", f"The lines below are not fitted to Postfix: {problem}.\n")]


def _feedback_step(file: Path, program: str, flags: str, settings: str) -> Step:
    title = "Let it learn from the mailboxes, as docs/training.md describes"
    pattern = maildir_pattern(settings)
    if settings and pattern is None:
        return title, (
            "# Dovecot's settings show no Maildirs. Install its imapsieve hook, and set\n"
            f"# feedback.spool in {file}. To start from mail that is sorted:\n"
            f"{program} train --spam PATH --ham PATH {flags}".rstrip()
            + "\n"
        )
    note = "" if pattern else "# The Maildirs were not found, so correct this example's path.\n"
    pattern = pattern or "/var/vmail/*/*/Maildir"
    return title, (
        f"{note}# Once, from the mail that is there:\n"
        + f"{program} import --maildirs {shlex.quote(pattern)} {flags}".rstrip()
        + f"\n# From then on, from what users move. Under [feedback] in {file}, set\n"
        f"#   maildirs = {json.dumps([pattern], ensure_ascii=False)}\n"
        "# and let the daemon read them:\n"
        "mkdir -p /etc/systemd/system/spamfilter.service.d\n"
        f"cp {shlex.quote(str(_SHIPPED / 'systemd/read-mailboxes.conf'))} "
        "/etc/systemd/system/spamfilter.service.d/\n"
        "systemctl daemon-reload && systemctl restart spamfilter\n"
    )


def _running(name: str, program: list[str], command: str, flags: list[str]) -> str:
    """The shipped unit, with this installation's command line."""
    arguments = (word.replace("$", "$$") for word in (*program[1:], command, *flags))
    line = " ".join(map(_for_systemd, (program[0], *arguments)))
    return _shipped(f"systemd/{name}").replace(f"{_UNIT_PROGRAM} {command}", line)


def _unit(program: list[str], flags: list[str], state_dir: str | None) -> str:
    unit = _running("spamfilter.service", program, "serve", flags)
    if state_dir:
        line, path = "StateDirectory=spamfilter\n", _for_systemd(str(Path(state_dir).absolute()))
        unit = unit.replace(line, f"{line}ReadWritePaths={path}\n")
    return unit


def _for_systemd(word: str) -> str:
    is_plain = word == shlex.quote(word)
    return (word if is_plain else json.dumps(word, ensure_ascii=False)).replace("%", "%%")


def _dovecot_steps(position: str, version: str | None, settings: str) -> list[Step]:
    folder = "config/dovecot/2.4" if version == "2.4" else "config/dovecot"
    note = f"Dovecot {version}" if version else "Dovecot 2.3; for 2.4, give init --dovecot 2.4"
    junk = fitted_junk_conf(_shipped(f"{folder}/junk.conf"), settings)
    steps = [
        (f"Save as {JUNK_RULE}", fitted_junk_rule(_shipped("config/dovecot/junk.sieve"), settings)),
        ("Save as /etc/dovecot/conf.d/95-junk.conf", f"# For {note}.\n{junk}"),
    ]
    if position == "delivery":
        steps.append(("Save as /etc/dovecot/conf.d/95-lmtp.conf", _shipped(f"{folder}/lmtp.conf")))
    return steps


def _shipped(name: str) -> str:
    return (_SHIPPED / name).read_text(encoding="utf-8")
