"""A whole site: Postfix, the filter, Dovecot and a DNS server."""

import sqlite3
from contextlib import closing

from tests.auth.zone import STRANGER
from tests.support.mail import header
from tests.support.postfix import POSITIONS
from tests.support.servers import Postfix
from tests.support.smtp import Client
from tests.support.system import eventually

ALICE = "alice@example.org"
LISTS = [{"zone": "bl.example", "of": "client"}, {"zone": "bl.example", "of": "link"}]


def postfix_with_xclient(directory, position):
    main = POSITIONS[position].get("main", "")
    main += "smtpd_authorized_xclient_hosts = 127.0.0.1\ninet_protocols = all\n"
    return Postfix(directory, **POSITIONS[position] | {"main": main})


class MailSite:
    """The filter between Postfix and Dovecot. XCLIENT lets a test be any client."""

    def __init__(self, site, dovecot, dns, start_postfix):
        self.filter, self.dovecot, self.dns = site, dovecot, dns
        self._start_postfix = start_postfix

    def start(self, settings=None):
        usual = {"site.domains": ["example.org"], "dns.resolver": self.dns.address}
        usual |= {"dns.lists": LISTS, "feedback.maildirs": [f"{self.dovecot.homes}/*/*/Maildir"]}
        self.filter.start(usual | (settings or {}))
        self._start_postfix()

    def send(self, content, client=STRANGER, sender="x@plain.example", to=ALICE, login=""):
        connection = Client(25)
        address = f"IPV6:{client}" if ":" in client else client
        claim = f"LOGIN={login}" if login else f"ADDR={address} NAME=[UNAVAILABLE]"
        assert connection.ask(f"XCLIENT {claim}".encode()).startswith("220")
        connection.ask(b"EHLO client.example")
        reply = connection.send(content, recipients=[to.encode()], sender=f"<{sender}>".encode())
        assert reply.startswith("250")
        connection.close()

    def stored(self, content, *arguments, **envelope):
        """The file that Alice gets."""
        before = self._stored()
        self.send(content, *arguments, **envelope)
        (file,) = eventually(lambda: self._stored() - before)
        return file

    def deliver(self, content, *arguments, **envelope):
        """The verdict and the tests that Alice finds on the message."""
        file = self.stored(content, *arguments, **envelope)
        status = dict(
            word.split("=") for word in header(file.read_bytes(), "X-Spam-Status").split()[1:]
        )
        assert (".Junk" in file.parts) == (status["verdict"] == "spam")
        return status["verdict"], set(status.get("tests", "").split(",")) - {""}

    def write(self, content, to):
        """Alice sends a message, and the model has taken note of it on return."""
        count = self.ledger_rows()
        self.send(content, sender=ALICE, to=to, login=ALICE)
        eventually(lambda: self.ledger_rows() > count)
        self.catch_up()

    def catch_up(self):
        eventually(lambda: self.filter.status()["model_is_current"])

    def ledger_rows(self):
        with closing(sqlite3.connect(self.filter.state / "ledger.db")) as ledger:
            return len(ledger.execute("SELECT 1 FROM reports WHERE label != '(alias)'").fetchall())

    def _stored(self):
        maildir = self.dovecot.homes / "example.org/alice/Maildir"
        return {*maildir.glob("new/*"), *maildir.glob(".Junk/new/*")}
