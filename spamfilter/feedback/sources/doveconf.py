"""Asks Dovecot for its folders' special uses, which neither a Maildir nor the spool shows."""

import re
import subprocess

from spamfilter.config import Config
from spamfilter.errors import ConfigProblem
from spamfilter.feedback.folders import FolderRoles

_SECONDS = 10
_MAILBOX = re.compile(r'^\s*mailbox "?(.+?)"? \{\n(?:[^}\n]*\n)*?\s*special_use = (.*)', re.M)


def local_folder_roles(config: Config) -> FolderRoles:
    """Without Dovecot on this host, roles come from the config and from names alone."""
    mailboxes = _MAILBOX.findall(read_doveconf(config.feedback.dovecot_config))
    return FolderRoles(config, {name: re.findall(r"\\\w+", uses) for name, uses in mailboxes})


def read_doveconf(file: str) -> str:
    """The settings that are not at their default. Empty if no file is named, and there is none."""
    command = ["doveconf", "-n", *(("-c", file) if file else ())]
    try:
        output = subprocess.run(command, capture_output=True, check=True, timeout=_SECONDS).stdout
    except (OSError, subprocess.SubprocessError):
        if file:
            raise ConfigProblem(f"feedback.dovecot_config: `doveconf -n -c {file}` fails") from None
        return ""
    return output.decode(errors="replace")
