"""A label that someone gave a message: the unit that the ledger stores and the model learns."""

import re
from functools import lru_cache

from msgspec import Struct

from spamfilter.mail.extract import Extract

SPAM = "spam"
HAM = "ham"
CLASSES = (HAM, SPAM)
UNSURE = "unsure"  # the verdict of a model that is not ready; never a label
# Three kinds of entry share the ledger with the reports, but are nobody's word on a message.
UNLABELLED = "(unlabelled)"  # a sample of mail that nobody contested
ALIAS = "(alias)"  # mail for an address reached the user; `message` is the address's id
SENT = "(sent)"  # the user wrote a message: see `correspondents`
OBSERVATIONS = (UNLABELLED, ALIAS, SENT)
NO_CATEGORY = "none"
EVERYONE = ""  # the user of reports that speak for everyone
CHECK = "check"  # the source of what a scan itself has to teach
TRAIN, IMPORT, RECALL, CONSOLE = OPERATOR_SOURCES = ("train", "import", "recall", "console")


class Report(Struct, frozen=True):
    message: bytes  # its identity
    label: str  # spam, ham, or a category
    extract: Extract
    user: str = EVERYONE
    source: str = TRAIN
    time: float = 0.0
    inferred: bool = False  # inferred from what the user did, not said by them
    bulk: bool = False  # part of a bulk import, which is sorted by label: see `replay_order`
    # From the stamp. Empty, and 0, without one.
    verdict: str = ""
    category: str = ""
    scanned: int = 0
    recipients: tuple[bytes, ...] = ()  # as far as known: see `aliases.recipient_ids`
    network: str = ""  # of the client, if a scan gave the label: the extract no longer shows it
    features: bytes = b""  # in place of the extract, once its text has expired
    # Not stored. Set if nobody saw the user act, and the label was read off a folder: the time
    # since which the message is known to lie there. Such a report changes no later label.
    as_of: float | None = None


@lru_cache(maxsize=1024)
def fold_user(name: str) -> str:
    """Alice+news@Example.org is alice@example.org."""
    return re.sub(r"(?<=.)\+[^@]*", "", name.strip().lower(), count=1)
