"""A site's outgoing mail in memory, on a clock of its own: the scan, the count and the lesson."""

import time
from unittest import mock

from spamfilter.config import Config
from spamfilter.config.settings import Outbound, Site
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.stamp import identity
from spamfilter.policy.accounts import Watch
from spamfilter.scan.accounts import count
from spamfilter.scan.witnesses import lesson
from tests.support.filter import Filter
from tests.support.mail import ham

HOUR, DAY = 3600, 86400
WEBMAIL = "127.0.0.1"


def strangers(first, number):
    return [f"person{n}@gmail.com" for n in range(first, first + number)]


class Outgoing:
    def __init__(self, directory, limit=None):
        site = Site(domains=("example.org",))
        self.config = Config(str(directory), site=site, outbound=Outbound(limit))
        self.now, self._filter, self._watch = time.time(), Filter(0), Watch(self.config)
        self._sent = 0

    def send(self, login, client, recipients, body=None):
        """Returns the account's standing. Without a body, each message has a text of its own.

        A client such as "127.0.0.1 for 192.0.2.1" is a webmail that names its user's browser.
        """
        self._sent += 1
        client, _, browser = client.partition(" for ")
        named = f"Received: from [{browser}]\n by webmail with HTTP; now\n" if browser else ""
        content = ham(self._sent, sender=login, body=body, headers=named)
        envelope = Envelope(client, login=login, recipients=tuple(recipients))
        with mock.patch("time.time", lambda: self.now):
            scan = self._filter.scan(content, self.config, envelope)
            standing, scan.identity = count(scan, self._watch), identity(scan.message)
            if standing.is_over_limit:
                self._watch.take_back(scan.submission)
            else:
                self._filter.model.learn(lesson([scan], b""))
        return standing

    def reached(self, login, clients, recipients, batch, body=None, pause=1):
        """How many get the mail before the account is stopped. The clients take turns."""
        for number, at in enumerate(range(0, len(recipients), batch)):
            self.now += pause
            client = clients[number % len(clients)]
            while (standing := self.send(login, client, recipients[at : at + batch], body))[0]:
                self.now += HOUR  # it is over the limit
            if standing.is_stopped:
                return at
        return len(recipients)
