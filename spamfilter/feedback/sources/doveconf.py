"""Asks Dovecot for its folders' special uses, which neither a Maildir nor the spool shows."""

import os
import re
import subprocess
from contextlib import suppress
from glob import glob
from pathlib import Path

from spamfilter.config import Config
from spamfilter.errors import ConfigProblem
from spamfilter.feedback.folders import FolderRoles
from spamfilter.logs import log

_SECONDS = 10
_MOST_NESTED_INCLUDES = 8
_MAILBOX = re.compile(r'^\s*mailbox "?(.+?)"? \{\n(?:[^}\n]*\n)*?\s*special_use = (.*)', re.M)
_NAMESPACE = re.compile(r"^namespace .*\{\n((?: .*\n)*)\}", re.M)
_INCLUDE = re.compile(r"^[ \t]*!include(?:_try)?[ \t]+(\S+)", re.M)


class DoveconfFails(ConfigProblem):
    """Dovecot has a config, but this user may not read all of it, or it has a mistake."""


def local_folder_roles(config: Config) -> FolderRoles:
    """Without Dovecot on this host, roles come from the config and from names alone."""
    file = config.feedback.dovecot_config
    try:
        settings = read_doveconf(file)
    except DoveconfFails as problem:
        # The daemon may not read the files with passwords, but folders are declared in others.
        log.warning("reading Dovecot's files without doveconf", detail=str(problem))
        settings = _readable_text(_main_file(file), _MOST_NESTED_INCLUDES)
    mailboxes = _MAILBOX.findall(settings)
    return FolderRoles(config, {name: re.findall(r"\\\w+", uses) for name, uses in mailboxes})


def read_doveconf(file: str) -> str:
    """The settings that are not at their default. Empty if no file is named, and there is none."""
    command = ["doveconf", "-n", *(("-c", file) if file else ())]
    try:
        output = subprocess.run(command, capture_output=True, check=True, timeout=_SECONDS).stdout
    except (OSError, subprocess.SubprocessError) as error:
        said = (getattr(error, "stderr", None) or b"").decode(errors="replace").strip()
        cause = said.rpartition("\n")[2] or error
        if os.access(_main_file(file), os.R_OK) or (not file and "Permission denied" in said):
            raise DoveconfFails(f"`{' '.join(command)}` fails ({cause})") from None
        if file:
            raise ConfigProblem(f"feedback.dovecot_config: `doveconf -n -c {file}` fails") from None
        return ""
    return output.decode(errors="replace")


def inbox_prefix(settings: str) -> str:
    """What the names of a user's folders begin with, such as "INBOX."."""
    inboxes = (block for block in _NAMESPACE.findall(settings) if "  inbox = yes\n" in block)
    return setting("  prefix", next(inboxes, ""))


def setting(name: str, settings: str) -> str:
    found = re.search(rf"^{name} = (.*)", settings, re.M)
    return found[1].strip('"') if found else ""


def _main_file(file: str) -> Path:
    return Path(file or os.environ.get("CONFIG_FILE", "/etc/dovecot/dovecot.conf"))


def _readable_text(file: Path, depth: int) -> str:
    """A config file without its comments, and with the files that it includes."""

    def included(line: re.Match[str]) -> str:
        names = sorted(glob(line[1], root_dir=file.parent)) if depth else []
        return "\n".join(_readable_text(file.parent / name, depth - 1) for name in names)

    with suppress(OSError):
        text = re.sub(r"(?m)(?:^|[ \t]+)(?:#.*)?$", "", file.read_text(errors="replace"))
        return _INCLUDE.sub(included, re.sub(r"[ \t]*=[ \t]*", " = ", text))
    return ""
