"""A user's digest: their junked messages that are most likely good, and their held ones."""

import datetime
import re
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from smtplib import SMTPDataError, SMTPRecipientsRefused
from typing import NamedTuple

from spamfilter.admin.servers.forwards import forwarded, leading_outside
from spamfilter.admin.times import short_time
from spamfilter.admin.wording import brief, counted
from spamfilter.classifier.reports import SPAM, fold_user, is_same_user
from spamfilter.config import Config
from spamfilter.history.entries import find
from spamfilter.history.outcomes import Delivery, Outcome, deliveries
from spamfilter.history.row import HistoryRow
from spamfilter.history.search import Query
from spamfilter.ledger.database import batches
from spamfilter.ledger.ledger import Ledger
from spamfilter.mail.domains import canonical
from spamfilter.notices.sending import Postbox

LISTED = 10  # of each kind
HOUR = 7  # local time, from which a day's or a Monday's digests are due
_CHARACTERS = 60  # of a subject or an address
_PLAIN_ADDRESS = re.compile(r"[\w.=-]+@[\w.-]+")
_PHONE_NUMBER = re.compile(r"\d(?:[\s().-]{0,3}\d){6,}")
_DOT = re.compile(r"[.\u3002](?=\S)")
_IN_A_LINK = str.maketrans({"@": " at ", ":": ": ", "/": " / ", "\\": " ", '"': "'"})
_JUNK = """\
These are in your Junk folder, the most likely good first. If you want one, move it to your inbox.
That also teaches the filter."""
_HELD = "These were held, and are in none of your folders. If you need one, ask your postmaster."


class Item(NamedTuple):
    row: HistoryRow
    is_held: bool


def period(config: Config) -> tuple[float, float]:
    """When the present digests became due, and when those before them did."""
    days, now = 7 if config.notices.digest == "weekly" else 1, datetime.datetime.now()
    start = now.replace(hour=HOUR, minute=0, second=0, microsecond=0)
    start -= datetime.timedelta(days=start > now)
    start -= datetime.timedelta(days=start.weekday() % days)
    return start.timestamp(), (start - datetime.timedelta(days=days)).timestamp()


def send_digests(config: Config, ledger: Ledger) -> None:
    """Sends each user who has had no digest in this period one of the mail since their last."""
    (start, before), postbox = period(config), Postbox(config, ledger)
    by_user = items_by_user(config, ledger, before)
    put_off = []
    for user in sorted(_stay_here(by_user)):
        name, last = f"digest {user}", postbox.last_sent(f"digest {user}")
        if last < start and (news := [each for each in by_user[user] if each.row.time > last]):
            try:
                postbox.send_once(name, start, user, *digest_of(news))
            except (SMTPRecipientsRefused, SMTPDataError) as error:  # the others need not wait
                put_off.append(error)
    if put_off:
        raise OSError(f"the server has put off {counted(len(put_off), 'digest')}")


def items_by_user(config: Config, ledger: Ledger, since: float) -> dict[str, list[Item]]:
    """By each user's address."""
    items = defaultdict[str, dict[bytes, Item]](dict)
    for entries in batches(find(ledger, Query(verdict=SPAM, since=since), sys.maxsize)):
        copies = deliveries(ledger, entries, forwarded)
        for number, row, reports, _ in entries:
            for copy in copies[number] if not (row.is_exempt or row.other_verdict) else ():
                is_held = copy.outcome is Outcome.HELD
                # A forgery or a program must not be offered as likely good.
                if is_held or (copy.outcome is Outcome.JUNK and not row.has_danger):
                    for user in _users(copy, config):
                        if not any(is_same_user(r.user, user) and not r.inferred for r in reports):
                            items[user].setdefault(row.message, Item(row, is_held))
    return {user: list(of_user.values()) for user, of_user in items.items()}


def _users(copy: Delivery, config: Config) -> Iterator[str]:
    """The user whose mailbox the address is known to lead to, or else the address itself."""
    address, hosted = canonical(fold_user(copy.recipient)), config.hosted
    domain = address.rpartition("@")[2]
    if len(copy.users) == 1:
        (user,) = copy.users
        address = user if "@" in user else f"{user}@{domain}"
    if _PLAIN_ADDRESS.fullmatch(address) and (not hosted.domains or hosted.owner_of(domain)):
        yield address


def _stay_here(users: Iterable[str]) -> set[str]:
    return (addresses := set(users)) - leading_outside(addresses)


def digest_of(items: list[Item]) -> tuple[str, str]:
    """The subject and the text."""
    ranked = sorted(items, key=lambda item: item.row.score)
    junk, held = ([row for row, is_held in ranked if is_held is kind] for kind in (False, True))
    paragraphs, counts = [], []
    for rows, heading, where in ((junk, _JUNK, "in Junk"), (held, _HELD, "held")):
        if rows:
            counts.append(f"{counted(len(rows), 'new message')} {where}")
            paragraphs += [heading, *map(_lines, rows[:LISTED])]
            paragraphs += [f"There are {len(rows) - LISTED:,} more."] * (len(rows) > LISTED)
    paragraphs.append("The words in quotes are the senders' own. This mail never has a link.")
    return " and ".join(counts), "\n\n".join(paragraphs) + "\n"


def _lines(row: HistoryRow) -> str:
    return f'  "{harmless(row.subject)}"\n  from "{harmless(row.address)}", {short_time(row.time)}'


def harmless(text: str) -> str:
    """A sender's words, short and on one line, with nothing that a mail program would link."""
    shown = unicodedata.normalize("NFKC", " ".join(text.split()))
    shown = "".join(char for char in shown if unicodedata.category(char)[0] != "C")
    shown = _PHONE_NUMBER.sub("(a number)", shown).translate(_IN_A_LINK)
    return brief(" ".join(_DOT.sub("[.]", shown).split()), _CHARACTERS)
