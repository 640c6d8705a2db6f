"""What to say when a search of the history finds nothing."""

from collections.abc import Iterator

from spamfilter.admin.times import short_time
from spamfilter.admin.wording import verdict_word
from spamfilter.config import Config
from spamfilter.history.entries import IS_OFF
from spamfilter.history.search import Query, terms
from spamfilter.history.table import History
from spamfilter.ledger.ledger import Ledger

_PLACES = {
    "recipients": "the recipients",
    "senders": "the sender",
    "subject": "the subject",
    "ids": "the Message-ID or a queue id",
}


def nothing_found(query: Query, config: Config, ledger: Ledger) -> list[str]:
    """Says what was searched for, and which period the history covers."""
    period, sentences = History(ledger).period(), []
    if period:
        older = "older " * (query.before is not None)
        sentences += [
            f"No {older}message in the history {', and '.join(_wanted(query)) or 'is left'}.",
            "The history covers mail from {} to {}.".format(*map(short_time, period)),
        ]
    else:
        sentences.append("The history is empty.")
    if not config.history.days:
        sentences.append(f"The {IS_OFF}.")
    if query.since is not None and query.until is not None and query.until <= query.since:
        sentences.append("The period that you gave ends before it begins.")
    elif period:
        alias = " Mail to an alias may be listed under the alias." * bool(query.recipient)
        sentences.append(f"Try fewer words or fields, or look in the mail server's log.{alias}")
    return sentences


def _wanted(query: Query) -> Iterator[str]:
    for column, words in terms(query).items():
        quoted = " and ".join(f'"{word}"' for word in words)
        yield f"has {quoted} in {_PLACES[column]}"
    if query.organisation:
        yield f"is to or from {query.organisation.name}"
    if query.verdict:
        yield f"has the verdict {verdict_word(query.verdict)}"
    if query.since is not None:
        yield f"came at or after {short_time(query.since)}"
    if query.until is not None:
        yield f"came before {short_time(query.until)}"
    if query.disagreed:
        yield "got another verdict from the old filter"
    if query.action or query.warned or query.test or query.corrected:
        yield "is of the kind that is ticked above"
    if query.like:
        yield "is a near-copy of that message"
