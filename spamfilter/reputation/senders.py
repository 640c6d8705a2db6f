"""The one record of senders, which every check asks before it makes an exception.

A sender is a registered domain, or an address at a free mail host. Lists, forwarders and ARC
sealers are senders too. The record knows one that our users have written to, or whose mail they
have kept or rescued on several days. Its *standing* counts those days, and days on which someone
junked its mail count against it. That a message really is from the sender is for the caller to
prove: `knows` says nothing of that, and `known_carrier` goes only by what is proven.

People leave fraud in the inbox too, so keeping mail that carried a warning about its sender counts
for very little. The exception is a service's notices, which may all carry one. A fraudster who
poses as a service gains nothing by that: harmless mail would make him known as quickly.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

from spamfilter.classifier.hash_table import HashTable
from spamfilter.classifier.reports import CHECK, SPAM, Report
from spamfilter.mail.domains import is_aligned, registered_domain
from spamfilter.mail.message import first_values
from spamfilter.mail.sender import Sender, split_mailbox
from spamfilter.reputation.correspondents import Correspondents, is_automatic
from spamfilter.reputation.free_mail import is_free_mail
from spamfilter.reputation.names import name_words

KNOWN = 45  # the standing from which a sender is known, and what writing to it adds
WARNED_DAY, KEPT_DAY, STATED_DAY, JUNKED_DAY = 1, 15, 30, -45
# So a well-known sender outlasts a few days of abuse, and a junked one can recover.
LEAST_STANDING, MOST_STANDING = -2 * KNOWN, 10 * KNOWN

# The tests that question who sent a message, by their names in stored reports.
_OF_NOTICES = frozenset(["BORROWED_NAME"])
_OF_BULK_MAIL = _OF_NOTICES | {"BORROWED_DOMAIN", "DISGUISED_LINK"}
SENDER_WARNINGS = _OF_BULK_MAIL | {
    *("FORGED_NAME", "LOOK_ALIKE_DOMAIN", "BACKSCATTER", "UNMATCHED_BOUNCE"),
    *("FORGED_DOMAIN", "UNCHECKED_OWN_DOMAIN", "DMARC_QUARANTINE", "DMARC_REJECT"),
}
_DAYS = 1 << 16  # two day numbers fit into one entry
_NOTICE_ADDRESS = re.compile(r"no.?reply|not.?reply|notif")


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
            fields = first_values(report.extract.headers)
            change = _worth_of_keeping(report, sender, fields) if report.inferred else STATED_DAY
            units = {_unit(sender.address), *_carriers(sender, fields)}
        day = int(_arrival(report, sender) // 86400) + 1
        for unit in sorted(filter(None, units)):
            if self._count_day(unit, change, day):
                standing = min(max(self._standing(unit) + change, LEAST_STANDING), MOST_STANDING)
                self._table.put(unit.encode(), standing - LEAST_STANDING + 1)

    def _count_day(self, unit: str, change: int, day: int) -> bool:
        """Whether the day is a new one. Reports come in any order, so the last two are kept."""
        key, day = b"days %d %b" % (change, unit.encode()), day % _DAYS
        days = divmod(self._table.get(key), _DAYS)
        if day in days or (change == WARNED_DAY and day < max(days)):
            return False
        self._table.put(key, days[1] * _DAYS + day)
        return True

    def knows(self, address: str) -> bool:
        return "@" in address and self._knows(_unit(address))

    def known_carrier(self, sender: Sender, fields: Mapping[str, str], is_ours: bool) -> bool:
        """Whether a known list or forwarder has proved that it passed the message on.

        For a message that `is_ours`, by its Message-ID, any known sender that is proven will do.
        """
        proven = (registered_domain(name) for name in sender.proven if not is_free_mail(name))
        return any(map(self._knows, {*_carriers(sender, fields), *(proven if is_ours else ())}))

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
    if sender.forwarder and not is_free_mail(sender.forwarder):
        yield registered_domain(sender.forwarder)
    if list_id := fields.get("list-id"):
        name = split_mailbox(list_id)[1] or list_id.lower()
        for domain in (domain for domain in sender.proven if is_aligned(domain, name)):
            # Anyone can open a list at a free host, so there each list stands for itself.
            yield f"list {name}" if is_free_mail(domain) else registered_domain(domain)


def _worth_of_keeping(report: Report, sender: Sender, fields: dict[str, str]) -> int:
    warnings = SENDER_WARNINGS.intersection(name for name, _ in report.tests)
    if warnings and not is_free_mail(sender.domain):
        is_bulk = "list-id" in fields or "list-unsubscribe" in fields or is_automatic(fields)
        if is_bulk or "via" in name_words(sender.name):
            warnings -= _OF_BULK_MAIL
        elif _NOTICE_ADDRESS.search(sender.address.partition("@")[0]):
            warnings -= _OF_NOTICES
    return WARNED_DAY if warnings else KEPT_DAY


def _arrival(report: Report, sender: Sender) -> float:
    """Mail that was imported has no stamp, but our server dated its Received field."""
    if not report.scanned:
        with suppress(ValueError, OverflowError):
            if date := parsedate_tz(sender.received.rpartition(";")[2]):
                return min(max(mktime_tz(date), 0), report.time)
    return report.scanned or report.time
