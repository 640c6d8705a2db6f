"""Reads the TOML file, lays the flags over it, and refuses what cannot work."""

import ipaddress
import re
from collections.abc import Callable, Iterator, Mapping
from importlib.util import find_spec
from itertools import filterfalse
from pathlib import Path
from typing import Any

import msgspec

from spamfilter.config.addresses import OFF, is_network, parse_address, parse_next_hop
from spamfilter.config.console import console_faults
from spamfilter.config.dns import dns_faults
from spamfilter.config.organisations import organisation_faults
from spamfilter.config.rules import rule_faults
from spamfilter.config.settings import CATEGORY_NAME, MAX_CATEGORIES, Config
from spamfilter.errors import ConfigProblem

DEFAULT_FILE = Path("/etc/spamfilter/spamfilter.toml")
_DOMAIN = r"[\w-]+(\.[\w-]+)*"
_RESERVED_LABELS = ("spam", "ham", "none")


def load(file: Path | None = None, flags: Mapping[str, object] | None = None) -> Config:
    """`flags` are keyed by dotted names, such as `smtp.listen`."""
    if file is None and DEFAULT_FILE.exists():
        file = DEFAULT_FILE
    table = _read(file) if file else {}
    flags = flags or {}
    for name, value in flags.items():
        section, _, key = name.rpartition(".")
        target = table.setdefault(section, {}) if section else table
        if isinstance(target, dict):
            target[key] = value

    def problem(key: str, text: str) -> ConfigProblem:
        origin = "command line" if key in flags or not file else file
        return ConfigProblem(f"{origin}: {key}: {text}" if key else f"{origin}: {text}")

    _complete_rules(table.get("rules"))
    try:
        config = msgspec.convert(table, Config)
    except msgspec.ValidationError as error:
        from spamfilter.config.reference import explain_error

        raise problem(*explain_error(str(error))) from None
    for key, text in _faults(config):
        raise problem(key, text)
    return config


def _complete_rules(rules: object) -> None:
    """A rule needs no name, its `until` no time of day, and its `then` no lower case."""
    for number, rule in enumerate(rules if isinstance(rules, list) else (), 1):
        if isinstance(rule, dict):
            rule.setdefault("name", f"config-{number}")
            if isinstance(then := rule.get("then"), str):
                rule["then"] = then.lower()
            if re.fullmatch(r"[\d-]{10}", day := str(rule.get("until"))):
                rule["until"] = f"{day}T23:59:59"


def is_domain(text: str) -> bool:
    return re.fullmatch(_DOMAIN, text) is not None


def _read(file: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigProblem(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigProblem(f"{file}: expected UTF-8 text; save the file as UTF-8") from None
    except (ValueError, RecursionError) as error:
        if twice := re.match(r"Cannot declare \((.*?),?\) twice(.*)", str(error)):
            table = ".".join(re.findall(r"'(.*?)'", twice[1]))
            text = f"[{table}] appears twice{twice[2]}: put its keys under the first"
            raise ConfigProblem(f"{file}: {text}") from None
        raise ConfigProblem(f"{file}: not valid TOML: {error}") from None


def _faults(config: Config) -> Iterator[tuple[str, str]]:
    """The key and the complaint, for each value that its type alone does not rule out."""
    for key, text in _strings("", msgspec.to_builtins(config)):
        if "\0" in text:
            yield key, "expected text with no NUL character"
    for key, parse, text in _texts_to_parse(config):
        try:
            parse(text)
        except ValueError as error:
            yield key, str(error)
    for name, text in config.listeners.items():
        if not config.allowed_clients and not parse_address(text).is_local:
            yield f"{name}.listen", f"{text} is not loopback, so allowed_clients must be set"
    if config.ledger and not config.ledger.startswith(("postgresql://", "postgres://")):
        yield "ledger", "expected a URL that begins postgresql://"
    if config.limits.bytes_in_flight < config.limits.message_bytes:
        yield "limits.bytes_in_flight", "expected at least limits.message_bytes"
    if config.smtp.tls_key and not config.smtp.tls_certificate:
        yield "smtp.tls_key", "needs smtp.tls_certificate"
    yield from _address_faults(config)
    if not config.state_dir:
        yield "state_dir", "expected a path, got an empty string"
    if config.model.stemming and not find_spec("Stemmer"):
        yield "model.stemming", 'needs its extra: in a clone, run pip install ".[stemming]"'
    for account in config.feedback.imap:
        if bool(account.password_file) == bool(account.token_file):
            yield "feedback.imap", f"expected either password_file or token_file for {account.user}"
    yield from _notice_faults(config)
    yield from dns_faults(config.dns)
    yield from console_faults(config.console)
    yield from _policy_faults(config)
    yield from _rule_faults(config)
    yield from _category_faults(list(config.categories))


def _strings(key: str, value: object) -> Iterator[tuple[str, str]]:
    """Every string in a setting or a table of settings, with its dotted key."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _strings(f"{key}.{name}".lstrip("."), item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _strings(key, item)


def _texts_to_parse(config: Config) -> Iterator[tuple[str, Callable[[str], object], str]]:
    for name, text in config.listeners.items():
        yield f"{name}.listen", parse_address, text
    if config.metrics != OFF:
        yield "metrics", parse_address, config.metrics
    if config.antivirus.clamd:
        yield "antivirus.clamd", parse_address, config.antivirus.clamd
    yield "smtp.next_hop", parse_next_hop, config.smtp.next_hop
    yield "notices.server", parse_next_hop, config.notices.server
    for network in config.allowed_clients:
        yield "allowed_clients", ipaddress.ip_network, network


def _address_faults(config: Config) -> Iterator[tuple[str, str]]:
    for domain in filterfalse(is_domain, config.site.domains):
        yield "site.domains", f"expected a domain, got {domain!r}"
    for each in config.organisations:
        for domain in filterfalse(is_domain, each.domains):
            yield f"organisations: {each.name!r}", f"expected a domain, got {domain!r}"
    yield from organisation_faults(config.hosted)
    spam, ham = config.feedback.spam_address, config.feedback.ham_address
    for key, networks in (("networks", config.site.networks), ("relays", config.site.relays)):
        for network in filterfalse(is_network, networks):
            yield f"site.{key}", f"expected an IP address or a network, got {network!r}"
    traps = [("feedback.traps", trap) for trap in config.feedback.traps]
    for key, address in (("feedback.spam_address", spam), ("feedback.ham_address", ham), *traps):
        if address and not re.fullmatch(rf"[^\s@<>]+@{_DOMAIN}", address):
            yield key, f"expected an address, got {address!r}"
    if spam and spam.lower() == ham.lower():
        yield "feedback.ham_address", "expected another address than feedback.spam_address"


def _notice_faults(config: Config) -> Iterator[tuple[str, str]]:
    to, server = config.notices.to, config.notices.server
    if to and not re.fullmatch(r"[\w.+=-]+@[\w.-]+", to, re.ASCII):
        yield "notices.to", f"expected one address, in ASCII, got {to!r}"
    if not server.startswith("smtp://") or server.startswith("smtp://unix:"):
        yield "notices.server", "expected smtp://HOST:PORT"
    if config.notices.digest and not config.history.days:
        yield "notices.digest", "needs history.days"


def _policy_faults(config: Config) -> Iterator[tuple[str, str]]:
    policy = config.policy
    if policy.reject_score is not None:
        if policy.reject_score < policy.spam_score:
            yield "policy.reject_score", "expected at least policy.spam_score"
        if "smtp" in config.listeners and config.smtp.position != "before-queue":
            yield (
                "policy.reject_score",
                f'at smtp.position = "{config.smtp.position}" a rejection would mail a bounce to '
                'a forged sender; expected "before-queue", or smtp.listen = "off"',
            )
    for key in ("subject_tag", "warning_tag"):
        if not re.fullmatch(r"([!-~]([ -~]{0,62}[!-~])?)?", getattr(policy, key)):
            yield f"policy.{key}", "expected up to 64 ASCII characters, with no outer spaces"
    senders = list(filterfalse(is_network, policy.allow))
    if senders and not config.can_authenticate:
        yield "policy.allow", "needs model.trusted_servers or dns.resolver, to authenticate senders"
    for key, entries in (("policy.allow", senders), ("policy.deny", policy.deny)):
        for entry in entries:
            if not re.fullmatch(rf"([^\s@*<>]*@)?{_DOMAIN}", entry):
                yield key, f"expected an address or a domain, got {entry!r}"


def _rule_faults(config: Config) -> Iterator[tuple[str, str]]:
    taken = set()
    for rule in config.rules:
        key = f"rules: {rule.name!r}"
        for fault in rule_faults(rule, config.policy.spam_score, config.can_authenticate):
            yield key, fault
        if rule.name in taken:
            yield key, "the name is taken"
        taken.add(rule.name)


def _category_faults(names: list[str]) -> Iterator[tuple[str, str]]:
    if len(names) > MAX_CATEGORIES:
        yield "categories", f"expected at most {MAX_CATEGORIES}, got {len(names)}"
    taken = set(_RESERVED_LABELS)
    for name in names:
        if not re.fullmatch(CATEGORY_NAME, name):
            yield "categories", f"expected up to 64 of A-Z a-z 0-9 . _ - as a name, got {name!r}"
        if name.lower() in taken:
            yield "categories", f"the name {name!r} is taken"
        taken.add(name.lower())
