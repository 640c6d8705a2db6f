"""Checks a set-up without delivering mail. Each failure says what to do."""

import asyncio
import os
import struct
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from spamfilter.admin.accounts import stop_in_words
from spamfilter.admin.doctor.antivirus import examine_antivirus
from spamfilter.admin.doctor.diagnosis import Diagnosis, failed, ok, warning
from spamfilter.admin.doctor.dns import examine_dns
from spamfilter.admin.doctor.flow import diagnose_flow
from spamfilter.admin.doctor.hold import examine_hold
from spamfilter.admin.doctor.signing import examine_signing
from spamfilter.admin.rules import examine_lists, examine_order
from spamfilter.admin.servers.dovecot import examine_dovecot
from spamfilter.admin.servers.exim import examine_exim
from spamfilter.admin.servers.postfix import examine_postfix
from spamfilter.admin.site import examine_clients, examine_settings
from spamfilter.admin.status import in_words, read_status
from spamfilter.admin.wording import LABEL_WORDS
from spamfilter.classifier.reports import HAM, SPAM
from spamfilter.config import Address, Config, parse_address
from spamfilter.errors import Problem
from spamfilter.feedback.sources import all_sources
from spamfilter.ledger.state import DAEMON_LOCK, has_state, is_locked
from spamfilter.protocols.smtp.hop import HopFailure
from spamfilter.protocols.smtp.relay import Relay
from spamfilter.protocols.smtp.setup import ProxySetup
from spamfilter.scan.health import read_health, setting_digests

_SECONDS = 5
_WORST_BALANCE = 20
_SOURCE_FAULTS_SHOWN = 5
_NEXT_HOP_ADVICE = (
    "give the mail server the lines that init printed, and start or reload it; "
    "or correct smtp.next_hop"
)
_WITHOUT = {
    "8BITMIME": "the server before the filter will recode 8-bit mail, which breaks signatures",
    "XFORWARD": "its logs will show the filter as the client; set smtpd_authorized_xforward_hosts",
}
# What to send to a listener, and what its answer must hold. The console's may be behind TLS.
_GREETINGS = {
    "smtp": (b"", b"220 "),
    "milter": (struct.pack("!IcIII", 13, b"O", 6, 0x1FF, 0x1FFFFF), b"O"),
    "spamd": (b"PING SPAMC/1.5\r\n\r\n", b"PONG"),
    "console": (b"", b""),
}


def examine(config: Config) -> Iterator[Diagnosis]:
    yield ok("config", "valid")
    yield from examine_settings(config)
    state_dir = Path(config.state_dir)
    state = _state(state_dir)
    yield state
    # Without this test, opening the ledger would create a state.
    is_usable = state.level != "failed" and has_state(state_dir)
    is_running = is_usable and is_locked(state_dir / DAEMON_LOCK)
    yield from _daemon(config, is_running)
    if flow := read_health(config).mail:
        yield diagnose_flow(flow)
    if "smtp" in config.listeners:
        yield from _next_hop(config)
    yield from examine_postfix(config)
    yield from examine_exim(config)
    try:
        yield from examine_dovecot(config)
    except Problem as problem:
        yield failed("dovecot", str(problem))
    yield from examine_dns(config.dns)
    yield from examine_antivirus(config)
    if state.level != "failed":
        yield from examine_signing(config)
    if is_usable:
        yield from _model(config, is_running)
    # Root can read what the daemon cannot. Only a running daemon reports its own access faults.
    is_other_user = is_usable and state_dir.stat().st_uid != os.geteuid()
    yield from _sources(config, is_proof=is_running or not is_other_user)


def _state(path: Path) -> Diagnosis:
    if not path.is_dir():
        return failed("state", f"{path} is missing: start the daemon once, or train")
    if not os.access(path, os.R_OK | os.W_OK | os.X_OK):
        return failed("state", f"no access to {path}: run as its owner or as root")
    if not has_state(path):
        return warning("state", f"{path} has no state yet: start the daemon once, or train")
    owner = path.stat().st_uid
    if strays := [file.name for file in path.iterdir() if file.lstat().st_uid != owner]:
        text = f"{strays[0]} has another owner than {path}: run chown -R --reference={path} {path}"
        return failed("state", text)
    if path.stat().st_mode & 0o077:
        return warning("state", f"others can look into {path}: run chmod 700 {path}")
    return ok("state", f"{path} is private")


def _next_hop(config: Config) -> Iterator[Diagnosis]:
    subject = "next hop"
    try:
        proxy = ProxySetup(
            replace(config, limits=replace(config.limits, next_hop_seconds=_SECONDS))
        )
    except Problem as problem:
        yield failed(subject, str(problem))
        return
    hop, address = proxy.new_hop(), proxy.target.address
    if not isinstance(hop, Relay):
        path = Path(address.path).absolute()
        if os.access(next(p for p in (path, *path.parents) if p.exists()), os.W_OK):
            yield ok(subject, f"the Maildir {path} can be written")
        else:
            yield failed(subject, f"cannot write {path}: change its owner or smtp.next_hop")
        return
    loop_advice = "point smtp.next_hop at a listener that has no filter"
    if address == parse_address(config.smtp.listen):
        yield failed(subject, f"mail loop: {address} is our own listener; {loop_advice}")
        return
    try:
        asyncio.run(_greet(hop))
    except HopFailure as failure:
        yield failed(subject, f"{failure}: {_NEXT_HOP_ADVICE}")
        return
    if " ESMTP spamfilter " in hop.greeting:
        yield failed(subject, f"mail loop: {address} is a spamfilter; {loop_advice}")
        return
    yield ok(subject, f"{address} offers {', '.join(hop.extensions) or 'no extensions'}")
    is_smtp = proxy.target.protocol == "smtp"
    for name, effect in _WITHOUT.items():
        if name not in hop.extensions and (is_smtp or name != "XFORWARD"):
            yield warning(subject, f"no {name}: {effect}")
    if is_smtp and address.port == 25:
        yield warning(subject, f"port 25 usually filters, and mail would loop: {loop_advice}")


async def _greet(hop: Relay) -> None:
    try:
        await hop.connect()
    finally:
        hop.close()


def _model(config: Config, is_running: bool) -> Iterator[Diagnosis]:
    try:
        status = read_status(config)
        from_the_state = [*examine_clients(config), *examine_hold(config)]
        from_the_state += [*examine_lists(config, is_running), *examine_order(config)]
    except (Problem, OSError) as problem:
        yield failed("ledger", f"{problem} (that holds up no mail, but nothing is learned)")
        return
    yield ok("ledger", status.ledger)
    yield from from_the_state
    yield from (warning("account", stop_in_words(stop)) for stop in status.stopped)
    if status.fault:
        yield failed("learning", f"the daemon says: {status.fault}; mend that, and it goes on")
    ham, spam = status.learned[HAM], status.learned[SPAM]
    if status.missing:
        needs = in_words(status.missing)
        yield warning("model", f"marks only by its tests until it has {needs}: run train or import")
    elif max(ham, spam) > _WORST_BALANCE * min(ham, spam):
        rare = LABEL_WORDS[HAM if ham < spam else SPAM]
        yield warning("model", f"knows {ham} good and {spam} spam: train more {rare}")
    else:
        yield ok("model", f"ready, with {ham} good and {spam} spam")
    # The daemon has other permissions than we do, so also show what it cannot read.
    for name, cause in list(status.unreadable.items())[:_SOURCE_FAULTS_SHOWN]:
        advice = "check path and access; Maildirs need the drop-in read-mailboxes.conf"
        yield failed("feedback", f"the daemon cannot read {name} ({cause}): {advice}")


def _sources(config: Config, is_proof: bool) -> Iterator[Diagnosis]:
    sources = [new_source() for new_source in all_sources(config)]
    if not sources:
        yield warning("feedback", "no source, so users cannot teach: see [feedback]")
    for source in sources:
        subject = f"feedback ({source.kind})"
        try:
            faults = source.probe()
        except Problem as problem:
            faults = [str(problem)]
        for fault in faults[:_SOURCE_FAULTS_SHOWN]:
            yield failed(subject, f"{fault}: correct the setting, or grant access")
        if not faults and is_proof:
            yield ok(subject, "can be read from here")
        elif not faults:
            text = "can be read as root; start the daemon, and ask again whether it can too"
            yield warning(subject, text)


def _daemon(config: Config, is_running: bool) -> Iterator[Diagnosis]:
    """Whether each listener answers, and whether the running daemon has this config."""
    console = {"console": config.console.listen} if config.console.is_on else {}
    for name, text in (config.listeners | console).items():
        yield _listener(name, parse_address(text), is_running)
    health, ours = read_health(config), setting_digests(config)
    running = health.settings
    if (flow := health.mail) and flow.refused_reload:
        text = (
            f"refused the last reload, and runs with the config from before: {flow.refused_reload}"
        )
        yield failed("daemon", f"{text}; mend that, and reload")
    elif differing := [key for key, digest in running.items() if ours.get(key) != digest]:
        text = f"runs with other settings for {', '.join(differing)}: reload it, or give its flags"
        yield warning("daemon", text)
    elif running:
        yield ok("daemon", "runs with this config")


def _listener(name: str, address: Address, is_running: bool) -> Diagnosis:
    try:
        with address.connect(_SECONDS) as probe:
            if not is_running:
                text = f"another program has {address}: stop it, or change {name}.listen"
                return failed(name, text)
            request, expected = _GREETINGS[name]
            probe.sendall(request)
            if expected and expected not in probe.recv(1024):
                text = f"{address} turns us away: see the log, and check allowed_clients"
                return warning(name, text)
    except OSError as error:
        if is_running:
            text = f"no answer from {address} ({error.strerror or error}): reload, or see the log"
            return failed(name, text)
        return warning(name, f"nothing listens on {address}: start the daemon")
    return ok(name, f"listening on {address}")
