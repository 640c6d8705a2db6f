"""The Dovecot on this host: which lines it needs, and whether it files spam and reports moves."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from spamfilter.admin.doctor.diagnosis import Diagnosis, failed, ok, warning
from spamfilter.config import Config
from spamfilter.feedback.sources.doveconf import DoveconfFails, inbox_prefix, read_doveconf, setting

VERSIONS = ("2.3", "2.4")
JUNK_RULE = "/etc/dovecot/sieve/junk.sieve"
_SUBJECT = "dovecot"
_SECONDS = 10
_FILES_SPAM = re.compile(r"^[^#\n]*(x-spam-(flag|status|score|level)|spamtest)", re.I | re.M)
# In the forms of 2.3 and of 2.4.
_SCRIPT = re.compile(r"^\s*(sieve_(?:before|after|default)\d*|path) = (?:file:)?(/[^;\n]*)", re.M)
_PLUGIN = r"^\s*(?:mail_plugins =.*[ \"]{0}\b|{0} = yes)"
_NO_PREFIX = 'set "prefix" "";'
_USER_VARIABLE = re.compile(r"%\{[^}]*\}|%[\d.A-Z]*[a-z]")


def installed_version() -> str | None:
    """Which of `VERSIONS` has the syntax that it takes."""
    for program in ("dovecot", "/usr/sbin/dovecot"):
        with suppress(OSError, subprocess.SubprocessError):
            output = subprocess.check_output([program, "--version"], text=True, timeout=_SECONDS)
            return "2.3" if re.match(r"2\.[0-3]\.", output) else "2.4"
    return None


def settings_if_readable() -> str:
    """For `init`, which can do without them. `doctor` says what is wrong."""
    with suppress(DoveconfFails):
        return read_doveconf("")
    return ""


def maildir_pattern(settings: str) -> str | None:
    """A glob of all users' Maildirs. None for another format, and empty if the path is unknown."""
    driver, _, rest = setting("mail_location", settings).partition(":")
    if (driver or setting("mail_driver", settings)) != "maildir":
        return None
    path = rest.partition(":")[0] or setting("mail_path", settings)
    in_userdb = re.search(r"\bhome=(/\S+)", settings)
    home = setting("mail_home", settings) or (in_userdb[1] if in_userdb else "")
    if not home and re.search(r"^userdb (?:passwd \{|\{\n  driver = passwd$)", settings, re.M):
        home = "/home/*"
    path = re.sub(r"^(?:~|%h|%\{home\})", lambda _: home or "~", path)
    return _USER_VARIABLE.sub("*", path) if path.startswith("/") else ""


def fitted_junk_rule(snippet: str, settings: str) -> str:
    return snippet.replace(_NO_PREFIX, f'set "prefix" "{inbox_prefix(settings)}";')


def fitted_junk_conf(snippet: str, settings: str) -> str:
    """In 2.3, a second sieve_after or list of extensions would replace the site's own."""
    scripts = dict(re.findall(r"^\s*(sieve_after\d*) = (.+)", settings, re.M))
    names = ("sieve_after", *(f"sieve_after{n}" for n in range(2, len(scripts) + 2)))
    free = next(name for name in names if scripts.get(name, JUNK_RULE) == JUNK_RULE)
    extensions = [*setting("  sieve_global_extensions", settings).split(), "+editheader"]
    snippet = snippet.replace("+editheader", " ".join(dict.fromkeys(extensions)))
    return snippet.replace("sieve_after", free)


def examine_dovecot(config: Config) -> Iterator[Diagnosis]:
    is_embedded = list(config.listeners) == ["smtp"] and config.smtp.next_hop.startswith("maildir:")
    try:
        settings = read_doveconf(config.feedback.dovecot_config)
    except DoveconfFails as problem:
        yield warning(_SUBJECT, f"not checked, since {problem}: run doctor as root")
        return
    if not settings:
        return
    if config.listeners and not is_embedded and not config.policy.shadow:
        yield _junk_rule(settings)
        if config.hosted.domains and not config.policy.warning_tag and "editheader" not in settings:
            advice = "install the junk.sieve and junk.conf that init prints"
            yield warning("upgrade", f"most mail programs will show no warnings: {advice}")
    if config.feedback.spool and not re.search(_PLUGIN.format("imap_sieve"), settings, re.M):
        yield failed(_SUBJECT, "imap_sieve is off: install imapsieve.conf, and reload")
    if "report-from-junk.sieve" in settings:
        advice = "install imapsieve.conf, report.sieve and spamfilter-spool again"
        yield warning("upgrade", f"Dovecot has the hook of 0.1.0, which misses reports: {advice}")
    if re.search(r"^\s*sieve_before\d* = .*/junk\.sieve", settings, re.M):
        text = "users' own rules cannot keep marked mail: name junk.sieve as sieve_after"
        yield warning("upgrade", text)


def _junk_rule(settings: str) -> Diagnosis:
    advice = "add the lines that init prints, and reload"
    if not re.search(_PLUGIN.format("sieve"), settings, re.M):
        return warning(_SUBJECT, f"Sieve is off, so spam is not filed: {advice}")
    for name, path in ((name, Path(path)) for name, path in _SCRIPT.findall(settings)):
        try:
            files = sorted(path.glob("*.sieve")) if path.is_dir() else [path]
            scripts = (file.read_text(errors="replace") for file in files)
            if script := next(filter(_FILES_SPAM.search, scripts), ""):
                if gap := _gap_before(name, settings):
                    text = f"Dovecot skips {name}, since there is no {gap}, so spam is not filed"
                    return failed(_SUBJECT, f"{text}: rename it to {gap}, and reload")
                return _junk_folder(path, script, inbox_prefix(settings))
        except OSError as error:
            if path.name == Path(JUNK_RULE).name:
                return failed(_SUBJECT, f"{path}: {error.strerror}: {advice}")
    return warning(_SUBJECT, f"no Sieve rule for all users files spam: {advice}")


def _gap_before(name: str, settings: str) -> str:
    """Dovecot 2.3 reads sieve_after, sieve_after2 and so on, until one is unset."""
    stem = name.rstrip("0123456789")
    earlier = (stem + str(n) * (n > 1) for n in range(1, int(name.removeprefix(stem) or 1)))
    return next((each for each in earlier if not setting(f"  {each}", settings)), "")


def _junk_folder(path: Path, script: str, prefix: str) -> Diagnosis:
    """Dovecot refuses a folder outside the namespace, and keeps the mail in the inbox."""
    names_prefix = rf'^\s*(?:set "prefix"|.*\bfileinto\b[^";]*) "{re.escape(prefix)}|:specialuse'
    if not prefix or "fileinto" not in script or re.search(names_prefix, script, re.M):
        return ok(_SUBJECT, f"{path} files spam")
    advice = f"{path} lacks the prefix {prefix!r}: install the rule that init prints"
    if f'mailboxexists "{prefix}Junk"' in script:
        return warning(
            _SUBJECT, f"spam stays in the inbox of users with no Junk folder, as {advice}"
        )
    return failed(_SUBJECT, f"spam stays in the inbox, as {advice}")
