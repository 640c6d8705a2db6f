import pytest
import uvloop

from spamfilter.config.dns import Dns
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.extract import extract
from spamfilter.mail.message import Message
from spamfilter.scan.dns.lookups import Lookups
from tests.scan.dns.zone import RECORDS, STRANGER, letter
from tests.support.dns import DnsServer, Relay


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


class Filter:
    def __init__(self, resolver, **settings):
        self.lookups = Lookups(Dns(resolver.address, **settings))

    def run(self, content=None, client=STRANGER, mail_from="a@plain.example", helo="mx.example"):
        message = Message(content or letter("a@plain.example"))
        envelope = Envelope(client=client, helo=helo, mail_from=mail_from)
        return self.lookups.run(envelope, message, extract(message))

    def findings(self, *arguments, **options):
        return uvloop.run(self.run(*arguments, **options))

    def names(self, *arguments, **options):
        return {test.name for test in self.findings(*arguments, **options).tests}


@pytest.fixture
def new_filter(capfd):
    yield Filter
    assert "dns check failed" not in "".join(capfd.readouterr())


@pytest.fixture
def names(new_filter, server):
    return new_filter(server).names
