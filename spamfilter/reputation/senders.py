"""The one record of senders, which every check asks before it makes an exception.

A sender is a registered domain, or an address at a free mail host. Lists, forwarders and ARC
sealers are senders too. The record knows one that our users have written to, or whose mail they
have kept or rescued on several days. Its *standing* counts those days, and days on which someone
junked its mail count against it. That a message really is from the sender is for the caller to
prove: `knows` says nothing of that, and `known_carrier` goes only by what is proven.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

from spamfilter.classifier.hash_table import HashTable
from spamfilter.classifier.reports import CHECK, SPAM, Report
from spamfilter.mail.domains import is_aligned, registered_domain
from spamfilter.mail.message import first_values
from spamfilter.mail.sender import Sender, split_mailbox
from spamfilter.reputation.correspondents import Correspondents
from spamfilter.reputation.free_mail import is_free_mail

KNOWN = 3  # the standing from which a sender is known, and what writing to it adds
KEPT_DAY, STATED_DAY, JUNKED_DAY = 1, 2, -3
# So a well-known sender outlasts a few days of abuse, and a junked one can recover.
LEAST_STANDING, MOST_STANDING = -6, 30


class Senders:
    def __init__(self, table: HashTable, correspondents: Correspondents) -> None:
        self._table = table
        self._correspondents = correspondents

    def learn(self, report: Report, sender: Sender) -> None:
        """Labels that a scan gave itself, and guesses of spam, are no user's word on the sender."""
        if report.source == CHECK or (report.label == SPAM and report.inferred):
            return
        if report.label == SPAM:
            # A forgery, or spam that a list let through, is not held against anyone.
            change, units = JUNKED_DAY, {_unit(sender.address)} if sender.is_authenticated else ()
        else:
            change = KEPT_DAY if report.inferred else STATED_DAY
            carriers = _carriers(sender, first_values(report.extract.headers))
            units = {_unit(sender.address), *map(registered_domain, carriers)}
        day = int(_arrival(report, sender) // 86400) + 1
        for unit in sorted(filter(None, units)):
            last_day = b"day %d %b" % (change, unit.encode())
            if self._table.get(last_day) != day:
                self._table.put(last_day, day)
                standing = min(max(self._standing(unit) + change, LEAST_STANDING), MOST_STANDING)
                self._table.put(unit.encode(), standing - LEAST_STANDING + 1)

    def knows(self, address: str) -> bool:
        return "@" in address and self._knows(_unit(address))

    def known_carrier(self, sender: Sender, fields: Mapping[str, str], is_ours: bool) -> bool:
        """Whether a known list or forwarder has proved that it passed the message on.

        For a message that `is_ours`, by its Message-ID, any known sender that is proven will do.
        """
        domains = {*_carriers(sender, fields), *(sender.proven if is_ours else ())}
        units = map(registered_domain, domains)
        return any(self._knows(unit) for unit in units if not is_free_mail(unit))

    def _knows(self, unit: str) -> bool:
        return self._standing(unit) + KNOWN * self._correspondents.is_written_to(unit) >= KNOWN

    def _standing(self, unit: str) -> int:
        stored = self._table.get(unit.encode())
        return stored - 1 + LEAST_STANDING if stored else 0


def _unit(address: str) -> str:
    domain = address.rpartition("@")[2]
    return address if is_free_mail(domain) else registered_domain(domain)


def _carriers(sender: Sender, fields: Mapping[str, str]) -> Iterator[str]:
    """A mailing service signs for all its customers, so a signature alone makes no carrier."""
    if sender.forwarder:
        yield sender.forwarder
    if list_id := fields.get("list-id"):
        name = split_mailbox(list_id)[1] or list_id.lower()
        yield from (domain for domain in sender.proven if is_aligned(domain, name))


def _arrival(report: Report, sender: Sender) -> float:
    """Mail that was imported has no stamp, but our server dated its Received field."""
    if not report.scanned:
        with suppress(ValueError, OverflowError):
            if date := parsedate_tz(sender.received.rpartition(";")[2]):
                return min(max(mktime_tz(date), 0), report.time)
    return report.scanned or report.time
