"""Finds rows of the history by what people type, or by likeness.

Every word of a query must occur, in any order. The query and the columns are folded alike, so
letter case and accents do not matter.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spamfilter.classifier.likeness import ALIKE, HASHES, Fingerprint, picks_agreeing_at
from spamfilter.classifier.reports import SPAM
from spamfilter.config import Config
from spamfilter.config.organisations import Organisation
from spamfilter.history.row import ID_DIGITS, TEXT_CHARACTERS, HistoryRow
from spamfilter.history.table import DISAGREED, History
from spamfilter.ledger.database import Database, batches
from spamfilter.ledger.ledger import IN_FORCE
from spamfilter.mail.domains import in_unicode
from spamfilter.mail.folding import folded, search_word

_FIRST_STRETCH, _LONGEST_STRETCH = 2000, 16_000  # rows
_WHOLE_ADDRESS = re.compile(r"[^@\s]+@[^@\s]+\.[^@\s.]+")
_MAILTO = re.compile(r"[\[<]?mailto:([^\s\]>]+)[\]>]?$", re.I)  # as Outlook quotes a sender
# What a mail program or a filter puts in front, and the history's subject therefore lacks.
_PREFIXES = re.compile(r"^(?:\s*(?:[^\W\d]{1,7}\s?[:\uff1a]|\[[^\]]*\]|\*+\s?\w+\s?\*+))+")
_ADDRESS_COLUMNS = ("recipients", "senders")


class Query(NamedTuple):
    """What is empty does not narrow the search."""

    recipient: str = ""
    sender: str = ""  # in From, the envelope sender or the login
    subject: str = ""
    id: str = ""  # a Message-ID or a queue id
    verdict: str = ""
    since: float | None = None
    until: float | None = None
    disagreed: bool = False  # with the other filter, in a trial
    like: Fingerprint | None = None
    before: int | None = None  # a row's id, for the next page
    organisation: Organisation | None = None
    action: str = ""  # as `HistoryRow` has it
    warned: bool = False
    test: str = ""
    corrected: str = ""  # the label that a person gave it against our verdict


def search(history: History, query: Query) -> Iterator[tuple[int, HistoryRow]]:
    """The rows that match, the newest first.

    Any part of an address or a subject can be searched for, and no index serves that. So a search
    reads through the narrow `history` table from the newest row back, a stretch at a time.
    """
    for ids in _matching_ids(history, query):
        for batch in batches(ids, 100):
            for number, row in history.rows(batch).items():
                if not query.like or query.like.is_like(row.fingerprint):
                    yield number, row


def _matching_ids(history: History, query: Query) -> Iterator[list[int]]:
    database, ids = history.ledger.database, history.id_range()
    conditions, has_text = list(_conditions(query)), bool(terms(query) or query.organisation)
    belongs, patterns = belonging_to(query.organisation)
    where = " AND ".join(["id >= ? AND id < ?", *(text for text, _ in conditions), belongs])
    values = [*(value for _, value in conditions if value is not None), *patterns]
    end, stretch = ids.stop if query.before is None else min(query.before, ids.stop), _FIRST_STRETCH
    while end > ids.start:
        while has_text and history.refresh(down_to=end - stretch):
            pass
        bounded = (end - stretch, end, *values)
        if query.like:
            matching = _alike(database, query.like, where, bounded)
        else:
            matching = [
                n for (n,) in database.run(f"SELECT id FROM history WHERE {where}", bounded)
            ]
        yield sorted(matching, reverse=True)
        end, stretch = end - stretch, min(2 * stretch, _LONGEST_STRETCH)


def _alike(
    database: Database, like: Fingerprint, where: str, values: tuple[object, ...]
) -> list[int]:
    """The database joins a stretch's fingerprint keys into one string, which NumPy compares.

    Each key ends in its row's id.
    """
    select = f"SELECT group_concat(sketch, '') FROM history WHERE {where}"
    ((joined,),) = database.run(select, values)
    if not joined or not like.whole:
        return []
    table = np.frombuffer(joined.encode(), np.uint8).reshape(-1, HASHES + ID_DIGITS)
    ids: set[int] = set()
    for key in like.keys:
        agrees = table[:, :HASHES] == np.frombuffer(key.hex().encode(), np.uint8)
        alike = table[np.einsum("ij->i", agrees.view(np.uint8)) >= picks_agreeing_at(ALIKE)]
        ids.update(int(line[HASHES:].tobytes(), 16) for line in alike)
    return list(ids)


def without_tags(subject: str, config: Config) -> str:
    """The user sees a subject with our tags, and the history has it as it came."""
    for tag in filter(None, (config.policy.subject_tag, config.policy.warning_tag)):
        subject = subject.replace(tag, "", 1) if subject.strip() != tag else subject
    return subject


def terms(query: Query) -> dict[str, list[str]]:
    """The words, as typed, that each column must have, in any order."""
    # A row keeps only the start of a long text.
    subject, ids = query.subject[:TEXT_CHARACTERS], query.id.strip()[:TEXT_CHARACTERS]
    words = {
        "recipients": _address_words(query.recipient),
        "senders": _address_words(query.sender),
        "subject": (_PREFIXES.sub("", subject).replace("*", " ").split() or subject.split()),
        "ids": ids.split(),
    }
    return {column: each for column, each in words.items() if each}


def _address_words(text: str) -> list[str]:
    """A name beside an address is dropped, since each mail program shows its own."""
    text = _MAILTO.sub(r"<\1>", text.strip()[: 2 * TEXT_CHARACTERS])
    name, _, address = text.replace("*", " ").strip().rpartition("<")
    if _WHOLE_ADDRESS.fullmatch(address := address.removesuffix(">")):
        return [address]
    return f"{name} {address}".split()


def _pattern(column: str, word: str) -> str:
    word = search_word(word)
    # A whole address must fill its line, so that ann@example.org does not find joann.
    if column in _ADDRESS_COLUMNS and _WHOLE_ADDRESS.fullmatch(word):
        word = f"\n{word}\n"
    return _containing(word)


def _containing(text: str) -> str:
    return "%" + re.sub(r"[!%_]", r"!\g<0>", text) + "%"


def belonging_to(organisation: Organisation | None) -> tuple[str, list[str]]:
    """The SQL for rows of mail to an organisation or from its logins, and its values."""
    if not organisation:
        return "TRUE", []
    domains = [folded(in_unicode(domain)) for domain in organisation.domains]
    patterns = [_containing(f"{before}{domain}\n") for domain in domains for before in "@."]
    like = "LIKE own.column1 ESCAPE '!'"
    return (
        f"EXISTS (SELECT 1 FROM (VALUES {', '.join(['(?)'] * len(patterns))}) AS own"
        f" WHERE history.recipients {like} OR (history.is_outbound AND history.senders {like}))"
    ), patterns


def _conditions(query: Query) -> Iterator[tuple[str, object]]:
    for column, words in terms(query).items():
        # The longest is likely the rarest, and spares the database the others.
        for word in sorted(words, key=len, reverse=True):
            yield f"{column} LIKE ? ESCAPE '!'", _pattern(column, word)
    if query.verdict:
        yield "verdict = ?", query.verdict
    if query.since is not None:
        yield "time >= ?", query.since
    if query.until is not None:
        yield "time < ?", query.until
    if query.action:
        yield "action = ?", query.action
    if query.warned:
        yield "is_warned AND action = 'accepted'", None
    if query.test:
        yield (
            "',' || replace(tests, '*', '') || ',' LIKE ? ESCAPE '!'",
            _containing(f",{query.test},"),
        )
    if query.corrected:
        stated = f"SELECT message FROM reports WHERE NOT weak AND label = ? AND {IN_FORCE}"
        yield (
            f"(verdict = '{SPAM}') <> {query.corrected == SPAM} AND message IN ({stated})",
            query.corrected,
        )
    if query.disagreed:
        yield DISAGREED, None
