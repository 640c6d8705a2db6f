"""What may be learned from mail that nobody contested.

Corrections are no fair sample of mail: a model that learns only its own mistakes forgets what usual
mail looks like. So a sample of uncontested mail is learned too, as in expectation-maximisation. The
model guesses each message's label from its present score, and learns the clear guesses weakly.

Anyone can send such mail, so each sending domain and each network has a small daily quota.
"""

import ipaddress

from spamfilter.mail.domains import registered_domain
from spamfilter.mail.received import network_of
from spamfilter.mail.sender import Sender
from spamfilter.model.hash_table import HashTable
from spamfilter.model.report import HAM, SPAM, Report

# Chosen from a few values each by `benchmarks.feedback`.
SPAM_FROM, HAM_UP_TO = 5.0, -2.0  # points
SPAM_FROM_UNCHECKED = 8.0  # where no person has given a label; chosen by `benchmarks.day_one`
IMPORTANCE = 0.3
DAILY_QUOTA = 10  # samples from one domain, and from one network


def guess(report: Report, points: float, has_teachers: bool) -> str | None:
    """Mail that we marked is never guessed to be ham: only a person can say so.

    At a site with no teachers, nobody would contest a wrong verdict, so it takes more to learn one.
    """
    if points >= (SPAM_FROM if has_teachers else SPAM_FROM_UNCHECKED):
        return SPAM
    return HAM if points <= HAM_UP_TO and report.verdict != SPAM else None


class Quotas:
    def __init__(self, table: HashTable) -> None:
        self._table = table

    def admit(self, report: Report, sender: Sender) -> bool:
        """Counts a report against its sender's quotas, and says whether it is within them."""
        if not self.has_room(report, sender):
            return False
        for key in _quota_keys(report, sender):
            self._table.put(key, self._table.get(key) + 1)
        return True

    def has_room(self, report: Report, sender: Sender) -> bool:
        return all(self._table.get(key) < DAILY_QUOTA for key in _quota_keys(report, sender))


def _quota_keys(report: Report, sender: Sender) -> list[bytes]:
    network = report.network
    # Samples may all have come through one relay of the site's own.
    if not network and (network := network_of(sender.received)):
        network = "" if ipaddress.ip_network(network).is_loopback else network
    # Apart for each label, so that spam from a large host leaves room for its good mail.
    start = b"quota\0%d\0%b\0" % (report.time // 86400, report.label.encode())
    names = (registered_domain(sender.domain), network)
    return [start + name.encode(errors="replace") for name in names if name]
