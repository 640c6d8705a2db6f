"""Postfix's settings, as `postconf` gives them, and whether it hands its mail to the filter.

MAIL_CONFIG names another instance.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from spamfilter.admin.doctor.diagnosis import Diagnosis, failed, ok, warning
from spamfilter.config import Address, Config, parse_address, parse_next_hop
from spamfilter.errors import Problem

_SECONDS = 10
_SEARCH_PATH = "/usr/sbin:/usr/local/sbin"  # an ordinary user's PATH lacks these
_ITEM = re.compile(r"(?:\{(?:[^{}]|\{[^{}]*\})*\}|[^\s,])+")
_ARGUMENT = re.compile(r"\{[^{}]*\}|\S+")
_COLUMNS = 8
# For the default of mynetworks, postconf lists the interfaces, which the service's sandbox forbids.
_NO_INTERFACES = ("-o", "mynetworks=127.0.0.1")
_ANY_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_SUBJECT = "postfix"
_SUBMISSION_PORTS = ("submission", "submissions", "smtps", "587", "465")
_FILTERS = {"content_filter": "after-queue", "smtpd_proxy_filter": "before-queue"}
_TRANSPORTS = ("virtual_transport", "mailbox_transport", "local_transport", "relay_transport")
# Of the client that takes mail to the filter: each setting's right value, and what another does.
_CLIENT_SETTINGS = {
    "line_length_limit": ("0", "it folds long lines, so validly signed mail fails DMARC"),
    "send_xforward_command": ("yes", "the filter is not told the queue id"),
}


class Service(NamedTuple):
    """An entry of master.cf."""

    columns: list[str]
    options: dict[str, str]  # its -o arguments
    flags: list[str]

    @property
    def name(self) -> str:
        return self.columns[0]

    @property
    def command(self) -> str:
        return self.columns[-1]

    @property
    def port(self) -> int:
        """0 unless it listens on a TCP port that is given by number, or as smtp."""
        port = self.name.rpartition(":")[2].replace("smtps", "465").replace("smtp", "25")
        return int(port) if self.columns[1] == "inet" and port.isdecimal() else 0

    def __str__(self) -> str:
        lines = [" ".join(self.columns + self.flags)]
        for name, value in self.options.items():
            lines.append(f"  -o {{ {name} = {value} }}" if " " in value else f"  -o {name}={value}")
        return "".join(f"{line}\n" for line in lines)


class Postfix(NamedTuple):
    written: dict[str, str]  # what main.cf sets, with its $names
    settings: dict[str, str]  # all of them, expanded
    services: list[Service]

    @property
    def incoming(self) -> list[Service]:
        """The smtpd entries that get mail from port 25, directly or through postscreen."""
        on_25 = [service for service in self.services if service.port == 25]
        screened = {self.value("smtpd_service_name", s) for s in on_25 if s.command == "postscreen"}
        passed = [s for s in self.services if s.columns[1] == "pass" and s.name in screened]
        return [service for service in on_25 + passed if service.command == "smtpd"]

    @property
    def submission(self) -> list[Service]:
        """The other smtpd entries at which users log in."""
        others = [s for s in self.services if s.command == "smtpd" and s not in self.incoming]
        return [
            each
            for each in others
            if each.name.rpartition(":")[2] in _SUBMISSION_PORTS
            or each.options.get("smtpd_sasl_auth_enable") == "yes"
        ]

    @property
    def pickups(self) -> list[Service]:
        """The entries that take mail from local `sendmail`."""
        return list({s.name: s for s in self.services if s.command == "pickup"}.values())

    @property
    def is_running(self) -> bool:
        try:
            pid = Path(self.value("queue_directory"), "pid/master.pid").read_text()
            os.kill(int(pid), 0)
        except (OSError, ValueError) as error:
            return isinstance(error, PermissionError)
        return True

    def value(self, name: str, service: Service | None = None) -> str:
        if not service or name not in service.options:
            return self.settings.get(name, "")
        value = service.options[name]
        return re.sub(r"\$[{(]?(\w+)[})]?", lambda match: self.value(match[1]), value)


class PostfixProblem(Problem):
    exit_code = os.EX_UNAVAILABLE


def run_postfix(
    name: str, *arguments: str, seconds: float | None = None, lines: bytes = b""
) -> bytes:
    """The output of one of Postfix's programs, which gets `lines` as its input."""
    if not (program := _program(name)):
        raise PostfixProblem(f"{name} is not installed: run this where Postfix is")
    try:
        command = [program, *arguments]
        done = subprocess.run(command, input=lines, capture_output=True, timeout=seconds)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise PostfixProblem(f"{name} fails ({error})") from None
    if done.returncode and (done.stderr or not lines):  # postmap also fails if it finds nothing
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise PostfixProblem(f"{name} fails ({cause})")
    return done.stdout


def _program(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path=_SEARCH_PATH)


def read_postfix() -> Postfix | None:
    """None if it is not installed, or has no config. May raise `PostfixProblem`."""
    if not _program("postconf"):
        return None

    def output(*flags: str) -> str:
        return os.fsdecode(run_postfix("postconf", *flags, seconds=_SECONDS))

    def settings(*flags: str) -> dict[str, str]:
        pairs = (line.partition("=") for line in output(*flags).splitlines())
        return {name.strip(): value.strip() for name, _, value in pairs}

    try:
        written = settings("-n", *_NO_INTERFACES)
        return Postfix(
            written, settings("-x", *_NO_INTERFACES), parse_services(output("-M", *_NO_INTERFACES))
        )
    except PostfixProblem as problem:
        if "main.cf: No such file" in str(problem):
            return None
        raise


def parse_services(text: str) -> list[Service]:
    services = []
    for line in re.sub(r"\n[ \t]+", " ", re.sub(r"(?m)^#.*\n", "", text)).splitlines():
        words = _ARGUMENT.findall(line)
        service, arguments = Service(words[:_COLUMNS], {}, []), iter(words[_COLUMNS:])
        for argument in arguments:
            if argument == "-o":
                option = next(arguments, "")
                name, _, value = (option[1:-1] if option[:1] == "{" else option).partition("=")
                service.options[name.strip()] = value.strip()
            else:
                service.flags.append(argument)
        services.append(service)
    return services


def items(value: str) -> list[str]:
    """Of a list, such as smtpd_milters."""
    return _ITEM.findall(value)


def leads_to(destination: str, address: Address) -> bool:
    """Whether a milter, a filter or a transport's next hop is this listener."""
    first = next(iter(items(destination.strip("{} "))), "")
    if address.path:  # a chrooted Postfix uses another path, so compare only the file name
        return (
            "unix:" in first and Path(first.partition("unix:")[2]).name == Path(address.path).name
        )
    host, _, port = first.rpartition(":")
    is_same_host = not address.is_local or host.rstrip("]").endswith((*_ANY_LOOPBACK, address.host))
    return port == str(address.port) and is_same_host


def examine_postfix(config: Config) -> Iterator[Diagnosis]:
    is_embedded = parse_next_hop(config.smtp.next_hop).protocol == "maildir"
    listeners = config.listeners.keys() - {"spamd", "smtp" if is_embedded else ""}
    try:
        if not listeners or not (postfix := read_postfix()):
            return
    except PostfixProblem as problem:
        yield warning(_SUBJECT, f"not checked, since {problem}: mend that, or run doctor as root")
        return
    entries: list[Service | None] = [*postfix.incoming] or [None]
    used = [(entry, _position(postfix, entry, config)) for entry in entries]
    for entry, position in used:
        name = f"its {' '.join(entry.columns[:2])} entry" if entry else "it"
        if not position:
            # The filter may be meant for a Postfix on another host, or on another address.
            is_local = all(parse_address(config.listeners[n]).is_local for n in listeners)
            is_meant = postfix.is_running and is_local and not any(where for _, where in used)
            text = f"{name} does not use the filter: add the lines that init prints, and reload"
            yield Diagnosis("failed" if is_meant else "warning", _SUBJECT, text)
        elif position not in ("milter", config.smtp.position):
            text = f'{name} has the filter {position}: set smtp.position = "{position}"'
            yield failed(_SUBJECT, text)
        else:
            yield ok(_SUBJECT, f"{name} uses the filter ({position})")
            yield from _side_effects(postfix, entry, position, config)
            yield from _what_the_filter_is_told(postfix, entry, position, config)
    if any(position for _, position in used):
        yield from _own_mail(postfix, config)
    if any(position in _FILTERS.values() for _, position in used):
        yield from _loop(postfix, config)


def _own_mail(postfix: Postfix, config: Config) -> Iterator[Diagnosis]:
    for entry in (*postfix.submission, *postfix.pickups):
        name = f"its {' '.join(entry.columns[:2])} entry"
        if (position := _position(postfix, entry, config)) in ("", "delivery"):
            whose = "local sendmail's" if entry.command == "pickup" else "users'"
            effect = f"so {whose} mail is neither watched nor signed"
            advice = "add the lines that init prints, and reload"
            yield failed(_SUBJECT, f"{name} does not use the filter, {effect}: {advice}")
        else:
            yield ok(_SUBJECT, f"{name} uses the filter ({position})")
            if position != "milter":
                yield from _names_logins(postfix, entry)


def signs_elsewhere(postfix: Postfix, config: Config) -> bool:
    """Whether the site's own mail passes another milter, such as OpenDKIM."""
    entries = (*postfix.submission, *postfix.pickups)
    return any(set(_milters(postfix, e)) - {_our_milter(postfix, e, config)} for e in entries)


def _position(postfix: Postfix, entry: Service | None, config: Config) -> str:
    if _our_milter(postfix, entry, config):
        return "milter"
    if "smtp" not in config.listeners:
        return ""
    ways = _FILTERS | dict.fromkeys(_TRANSPORTS, "delivery")
    ours = parse_address(config.smtp.listen)
    if entry and entry.command == "pickup":
        del ways["smtpd_proxy_filter"]
    return next((way for key, way in ways.items() if leads_to(postfix.value(key, entry), ours)), "")


def _milters(postfix: Postfix, entry: Service | None) -> list[str]:
    if entry and "no_milters" in postfix.value("receive_override_options", entry):
        return []
    is_local = entry and entry.command == "pickup"
    return items(postfix.value("non_smtpd_milters" if is_local else "smtpd_milters", entry))


def _our_milter(postfix: Postfix, entry: Service | None, config: Config) -> str:
    milters = _milters(postfix, entry) if "milter" in config.listeners else []
    return next((m for m in milters if leads_to(m, parse_address(config.milter.listen))), "")


def _side_effects(
    postfix: Postfix, entry: Service | None, position: str, config: Config
) -> Iterator[Diagnosis]:
    if postfix.value("smtpd_milters", entry) and postfix.value("smtpd_proxy_filter", entry):
        text = "beside smtpd_proxy_filter its milters see no message: use the filter as a milter"
        yield failed(_SUBJECT, text)
    if position == "milter":
        own = _our_milter(postfix, entry, config).replace(" ", "").partition("default_action=")[2]
        if (own or postfix.value("milter_default_action", entry)).startswith("accept"):
            text = "mail passes unscanned while the filter is down: set its default_action=tempfail"
            yield warning(_SUBJECT, text)


def _what_the_filter_is_told(
    postfix: Postfix, entry: Service | None, position: str, config: Config
) -> Iterator[Diagnosis]:
    if position == "milter":
        return
    if postfix.value("smtpd_hide_client_session", entry) == "yes":
        text = "all mail on port 25 passes for a user's: set smtpd_hide_client_session=no there"
        yield failed(_SUBJECT, text)
    if transport := _transport(postfix, entry, config):
        for setting, (wanted, effect) in _CLIENT_SETTINGS.items():
            name = f"{transport.command}_{setting}"
            if postfix.value(name, transport) != wanted:
                advice = f"give its {transport.name} entry -o {name}={wanted}"
                yield warning(_SUBJECT, f"{effect}: {advice}")
    if entry:
        yield from _names_logins(postfix, entry)


def _names_logins(postfix: Postfix, entry: Service) -> Iterator[Diagnosis]:
    keys = ("sasl_auth_enable", "sasl_authenticated_header", "hide_client_session")
    has_logins, names, hides = (postfix.value(f"smtpd_{key}", entry) == "yes" for key in keys)
    if entry.command == "smtpd" and has_logins and (hides or not names):
        setting = "hide_client_session=no" if hides else "sasl_authenticated_header=yes"
        effect = "so its users' mail is neither watched nor signed"
        text = f"{entry.name} does not name logins, {effect}: give it -o smtpd_{setting}"
        yield failed(_SUBJECT, text)


def _transport(postfix: Postfix, entry: Service | None, config: Config) -> Service | None:
    """The SMTP or LMTP client that takes queued mail to the filter."""
    ours = parse_address(config.smtp.listen)
    ways = (postfix.value(key, entry) for key in ("content_filter", *_TRANSPORTS))
    name = next((way.partition(":")[0] for way in ways if leads_to(way, ours)), "")
    clients = (service for service in postfix.services if service.command in ("smtp", "lmtp"))
    return next((client for client in clients if client.name == name), None)


def ways_back(postfix: Postfix, config: Config) -> list[Service]:
    """The entries that take mail from the proxy."""
    hop = parse_next_hop(config.smtp.next_hop).address
    return [
        each for each in postfix.services if hop.is_local and hop.port and each.port == hop.port
    ]


def _loop(postfix: Postfix, config: Config) -> Iterator[Diagnosis]:
    ours = parse_address(config.smtp.listen)
    for service in ways_back(postfix, config):
        for key in _FILTERS:
            if leads_to(postfix.value(key, service), ours):
                text = f"mail loop: {service.name} filters again: give it -o {key}="
                yield failed(_SUBJECT, text)
