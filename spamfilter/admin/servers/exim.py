"""Whether the Exim on this host has today's lines in its DATA ACL."""

import re
import shutil
import subprocess
from collections.abc import Iterator

from spamfilter.admin.doctor.diagnosis import Diagnosis, ok, warning
from spamfilter.config import Config
from spamfilter.mail.marking import removed_headers

_SUBJECT = "exim"
_SECONDS = 10
_ADVICE = "put the lines that init prints into the DATA ACL"


def examine_exim(config: Config) -> Iterator[Diagnosis]:
    programs = map(shutil.which, ("exim4", "exim", "/usr/sbin/exim4", "/usr/sbin/exim"))
    if "spamd" not in config.listeners or not (program := next(filter(None, programs), None)):
        return
    try:
        output = subprocess.check_output(
            [program, "-bP", "config"], stderr=subprocess.DEVNULL, timeout=_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        yield warning(_SUBJECT, f"not checked, since `{program} -bP config` fails: run as root")
        return
    text = re.sub(r"(?m)^\s*#.*", "", output.decode(errors="replace")).lower()
    removed = " ".join(re.findall(r"remove_header\s*=(.*)", text))
    kept = [name for name in removed_headers(config.policy.shadow) if name.lower() not in removed]
    if not re.search(r"\bspam\s*=", text):
        yield warning(_SUBJECT, f"it does not use the filter: {_ADVICE}")
    elif re.search(r"\bwarn\s+spam\s*=", text) and not config.policy.shadow:
        yield warning(_SUBJECT, f"mail passes unscanned while the filter is down: {_ADVICE}")
    elif kept:
        yield warning(_SUBJECT, f"a sender can forge {', '.join(kept)}: add to remove_header")
    else:
        yield ok(_SUBJECT, "it asks spamd, and removes forged headers")
