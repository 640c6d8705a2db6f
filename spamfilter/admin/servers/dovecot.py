"""The Dovecot on this host: which lines it needs, and whether it files spam and reports moves."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from spamfilter.admin.diagnosis import Diagnosis, failed, ok, warning
from spamfilter.config import Config
from spamfilter.feedback.sources.doveconf import read_doveconf

VERSIONS = ("2.3", "2.4")
JUNK_RULE = "/etc/dovecot/sieve/junk.sieve"
_SUBJECT = "dovecot"
_SECONDS = 10
_FILES_SPAM = re.compile(r"^[^#\n]*(x-spam-(flag|status|score|level)|spamtest)", re.I | re.M)
# In the forms of 2.3 and of 2.4.
_SCRIPT = re.compile(r"^\s*(?:sieve_(?:before|after|default)\d*|path) = (?:file:)?(/[^;\n]*)", re.M)
_PLUGIN = r"^\s*(?:mail_plugins =.*[ \"]{0}\b|{0} = yes)"


def installed_version() -> str | None:
    """Which of `VERSIONS` has the syntax that it takes."""
    for program in ("dovecot", "/usr/sbin/dovecot"):
        with suppress(OSError, subprocess.SubprocessError):
            output = subprocess.check_output([program, "--version"], text=True, timeout=_SECONDS)
            return "2.3" if re.match(r"2\.[0-3]\.", output) else "2.4"
    return None


def fitted_junk_conf(snippet: str) -> str:
    """In 2.3, a second sieve_after would replace the site's own."""
    scripts = dict(re.findall(r"^\s*(sieve_after\d*) = (.+)", read_doveconf(""), re.M))
    names = ("sieve_after", *(f"sieve_after{n}" for n in range(2, len(scripts) + 2)))
    free = next(name for name in names if scripts.get(name, JUNK_RULE) == JUNK_RULE)
    return snippet.replace("sieve_after", free)


def examine_dovecot(config: Config) -> Iterator[Diagnosis]:
    is_embedded = list(config.listeners) == ["smtp"] and config.smtp.next_hop.startswith("maildir:")
    settings = read_doveconf(config.feedback.dovecot_config)
    if not settings:
        return
    if config.listeners and not is_embedded and not config.policy.shadow:
        yield _junk_rule(settings)
    if config.feedback.spool and not re.search(_PLUGIN.format("imap_sieve"), settings, re.M):
        yield failed(_SUBJECT, "imap_sieve is off: install imapsieve.conf, and reload")


def _junk_rule(settings: str) -> Diagnosis:
    advice = "add the lines that init prints, and reload"
    if not re.search(_PLUGIN.format("sieve"), settings, re.M):
        return warning(_SUBJECT, f"Sieve is off, so spam is not filed: {advice}")
    for path in map(Path, _SCRIPT.findall(settings)):
        try:
            files = sorted(path.glob("*.sieve")) if path.is_dir() else [path]
            if any(_FILES_SPAM.search(file.read_text(errors="replace")) for file in files):
                return ok(_SUBJECT, f"{path} files spam")
        except OSError as error:
            if path.name == Path(JUNK_RULE).name:
                return failed(_SUBJECT, f"{path}: {error.strerror}: {advice}")
    return warning(_SUBJECT, f"no Sieve rule for all users files spam: {advice}")
