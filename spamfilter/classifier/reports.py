"""A label that someone gave a message, and a sample that nobody labelled: what is learned from."""

import re
from functools import lru_cache
from typing import ClassVar

from msgspec import Struct

from spamfilter.mail.extract import Extract
from spamfilter.mail.sender import UNCHECKED, Authentication

SPAM = "spam"
HAM = "ham"
CLASSES = (HAM, SPAM)
UNSURE = "unsure"  # the verdict of a model that is not ready; never a label
NO_CATEGORY = "none"
EVERYONE = ""  # the user of reports that speak for everyone
CHECK = "check"  # the source of what a scan itself has to teach
DISOWNED = "signs"  # the source of old labels that came from our own signs; never in force
TRAIN, IMPORT, RECALL, CONSOLE = OPERATOR_SOURCES = ("train", "import", "recall", "console")


class Origin(Struct, frozen=True, kw_only=True):
    """What every entry of the ledger has."""

    user: str = EVERYONE
    source: str = TRAIN
    time: float = 0.0
    verdict: str = ""  # of the message's scan; empty if none is known
    scanned: int = 0  # when that was


class ScannedMail(Origin, frozen=True, kw_only=True):
    """What the scan found, as the stamp records it, so that learning asks no server."""

    category: str = ""
    tests: tuple[tuple[str, float], ...] = ()  # with their starting weights
    authentication: Authentication = UNCHECKED
    recipients: tuple[bytes, ...] = ()  # as far as known: see `aliases.recipient_ids`
    client: str = ""  # its IP address; behind a relay, the extract does not show it
    features: bytes = b""  # in place of the text, where that has expired or was never kept


class Report(ScannedMail, frozen=True):
    message: bytes  # its identity
    label: str  # spam, ham, or a category
    extract: Extract
    inferred: bool = False  # inferred from what the user did, not said by them
    bulk: bool = False  # part of a bulk import, which is sorted by label: see `replay_order`
    # Not stored. Set when the label comes from the folder that the message was found in, and not
    # from an observed move: the time since which the message has been in that folder. Such a report
    # does not replace a label that was stated after that time.
    as_of: float | None = None


class Sample(ScannedMail, frozen=True):
    """Mail that nobody contested."""

    label: ClassVar[str] = "(unlabelled)"
    inferred: ClassVar[bool] = True
    message: bytes
    extract: Extract


@lru_cache(maxsize=1024)
def fold_user(name: str) -> str:
    """Alice+news@Example.org is alice@example.org."""
    return re.sub(r"(?<=.)\+[^@]*", "", name.strip().lower(), count=1)


def user_names(address: str) -> set[str]:
    """Dovecot and a feedback source may each name a user with a domain or without."""
    user = fold_user(address)
    return {user, user.partition("@")[0]} - {EVERYONE}


def is_same_user(one: str, other: str) -> bool:
    return fold_user(one) in user_names(other) or fold_user(other) in user_names(one)
