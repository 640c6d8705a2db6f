import asyncio
import selectors
from types import SimpleNamespace
from typing import NamedTuple

import pytest
import uvloop

from spamfilter.auth import limits, resolver, transport
from spamfilter.checks import authentication
from spamfilter.config import Config
from spamfilter.config.dns import Dns
from spamfilter.learning.model import Model, ModelSpec
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.extract import extract
from spamfilter.mail.message import Message
from spamfilter.mail.sender import read_sender
from spamfilter.reputation.senders import Record
from spamfilter.scan.scan import Scan
from spamfilter.scan.scanner import Scanner
from spamfilter.scan.stages import note_reading
from tests.auth.zone import PATIENCE, RECORDS, STRANGER, letter
from tests.support.dns import DnsServer, Relay

_EMPTY_MODEL = Model(ModelSpec())


@pytest.fixture(scope="package")
def server(need, tmp_path_factory):
    need("nsd")
    server = DnsServer(tmp_path_factory.mktemp("dns"), RECORDS).start()
    yield server
    server.stop()


@pytest.fixture
def relay(server):
    relay = Relay(server)
    yield relay
    relay.stop()


@pytest.fixture(autouse=True)
def no_early_resend(monkeypatch):
    """Tests count queries, and a busy machine can take a second to answer one."""
    monkeypatch.setattr(limits, "RESEND_SECONDS", PATIENCE)


class SkippingSelector(selectors.DefaultSelector):
    """A clock that stands still until all open queries are to silent names, and then skips on."""

    def __init__(self, relay):
        super().__init__()
        self.relay, self.now, self.open_names = relay, 0.0, []

    def select(self, timeout=None):
        if timeout and all(name.endswith(self.relay.silent) for name in self.open_names):
            self.now += timeout
            timeout = 0
        return super().select(timeout)


@pytest.fixture
def run_to_deadline(relay, monkeypatch):
    """Runs a coroutine. Its deadlines pass at once, but never before an answer that will come."""
    clock, real_ask = SkippingSelector(relay), transport.ask

    async def ask(servers, name, *rest):
        clock.open_names.append(name)
        try:
            return await real_ask(servers, name, *rest)
        finally:
            clock.open_names.remove(name)

    loop = asyncio.SelectorEventLoop(clock)
    loop.time = lambda: clock.now
    monkeypatch.setattr(resolver, "time", SimpleNamespace(monotonic=loop.time))
    monkeypatch.setattr(transport, "ask", ask)
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        yield runner.run


class Findings(NamedTuple):
    tests: tuple
    signers: tuple


class Filter:
    """The checks that ask the DNS."""

    def __init__(self, server, **settings):
        self.scanner = Scanner(Config(dns=Dns(server.address, PATIENCE, **settings)))

    def run(self, content=None, client=STRANGER, mail_from="a@plain.example", helo="mx.example"):
        message = Message(content or letter("a@plain.example"))
        envelope = Envelope(client, helo, mail_from=mail_from, is_from_outside=bool(client))
        scan = Scan(self.scanner.config, envelope, message)
        note_reading(scan, _EMPTY_MODEL, extract(message))
        return self._gather(scan)

    async def _gather(self, scan):
        await self.scanner.gather(scan)
        scan.sender = read_sender(scan.extract.headers, (), scan.authentication)
        scan.record = Record(scan.model.senders, scan.fields, scan.sender)
        tests = (*authentication.CHECK.find(scan), *scan.gathered)
        return Findings(tests, scan.authentication.signers)

    def findings(self, *arguments, **options):
        return uvloop.run(self.run(*arguments, **options))

    def names(self, *arguments, **options):
        return {test.name for test in self.findings(*arguments, **options).tests}


@pytest.fixture
def new_filter(capfd):
    yield Filter
    assert "check failed" not in "".join(capfd.readouterr())


@pytest.fixture
def names(new_filter, server):
    return new_filter(server).names
