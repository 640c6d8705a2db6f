"""The history's tables, in the ledger's database: storing, searching and counting their rows."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from spamfilter.classifier.likeness import ALIKE, HASHES, Fingerprint, picks_agreeing_at
from spamfilter.classifier.reports import CLASSES, HAM, SPAM
from spamfilter.config.settings import MIB, HistoryOptions
from spamfilter.errors import StateProblem
from spamfilter.history.row import COLUMNS, ID_DIGITS, HistoryRow, to_columns
from spamfilter.ledger import recalls
from spamfilter.ledger.database import Database, batches, marks
from spamfilter.ledger.forgotten import Forgotten
from spamfilter.ledger.ledger import IN_FORCE, Ledger
from spamfilter.mail.folding import folded

# Of the numbers, the indexes and the unused ends of pages, as `benchmarks.history` found them.
_OVERHEAD_BYTES = 350
_ROWS_PER_TRIM = 5000
_DISAGREED = f"other_verdict <> '' AND (history.verdict = '{SPAM}') <> (other_verdict = '{SPAM}')"
_FIRST_STRETCH, _LONGEST_STRETCH = 2000, 16_000  # rows
_WHOLE_ADDRESS = re.compile(r"[^@\s]+@[^@\s]+\.[^@\s.]+")
_IN_PERIOD = "hour BETWEEN ? AND ? AND history.time >= ? AND history.time < ?"
# Other mail was deferred or refused by the next hop, and may come again.
_FINAL_ACTIONS = ("accepted", "rejected")
_TOOK_EFFECT = f"action IN {_FINAL_ACTIONS}"
# One message may have rows with different verdicts. A report's stamp says which one it is about.
_IS_ABOUT_ROW = (
    "reports.message = history.message AND reports.time >= history.time"
    f" AND reports.verdict IN ('', history.verdict) AND {IN_FORCE}"
)


_decode = msgspec.msgpack.Decoder(HistoryRow).decode


class History:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._database = ledger.database

    def rows(self, ids: Iterable[int]) -> dict[int, HistoryRow]:
        """Those that still exist, in the order given."""
        rows: dict[int, HistoryRow] = {}
        for batch in batches(ids):
            select = f"SELECT id, data FROM history_rows WHERE id IN ({marks(batch)})"
            stored: dict[int, bytes] = dict(self._database.run(select, batch))
            try:
                rows |= {number: _decode(stored[number]) for number in batch if number in stored}
            except msgspec.DecodeError:
                raise StateProblem(f"the history in {self.ledger.name} is damaged") from None
        return rows

    def ids_of(self, message: bytes) -> list[int]:
        select = "SELECT id FROM history WHERE message = ? ORDER BY id"
        return [number for (number,) in self._database.run(select, (message,))]

    def id_range(self) -> range:
        select = "SELECT (SELECT MIN(id) FROM history), (SELECT MAX(id) FROM history)"
        ((first, last),) = self._database.run(select)
        return range(first, last + 1) if first else range(0)

    def set_limits(self, options: HistoryOptions) -> None:
        with self._database.writing():
            update = "UPDATE history_state SET days = ?, megabytes = ?"
            self._database.run(update, (options.days, options.megabytes))

    def add(self, encoded_rows: Sequence[bytes]) -> None:
        with self.ledger.writing():
            ((number, total),) = self._database.run(
                "SELECT last_id, bytes_so_far FROM history_state"
            )
            searched, whole, forgotten = [], [], Forgotten.load(self._database)
            for data in encoded_rows:
                # A user may have been forgotten while the row was on its way here.
                if not (row := _remainder(given := _decode(data), forgotten)):
                    continue
                data = data if row is given else msgspec.msgpack.encode(row)
                number += 1
                values = to_columns(number, row)
                texts = "".join([value for value in values if isinstance(value, str)])
                total += len(data) + len(texts.encode()) + _OVERHEAD_BYTES
                searched.append((number, total, *values))
                whole.append((number, data))
            self._database.append("history", f"id, bytes_so_far, {COLUMNS}", searched)
            self._database.append("history_rows", "id, data", whole)
            update = "UPDATE history_state SET last_id = ?, bytes_so_far = ?"
            self._database.run(update, (number, total))

    def trim(self, now: float) -> bool:
        """Erases some of the rows that are past the limits. Returns whether there may be more."""
        run = self._database.run
        ((total, days, megabytes),) = run("SELECT bytes_so_far, days, megabytes FROM history_state")
        oldest_kept = now - days * 86400
        expired = run(
            "SELECT id FROM history WHERE hour <= ? AND time < ? ORDER BY hour LIMIT ?",
            (int(oldest_kept // 3600), oldest_kept, _ROWS_PER_TRIM),
        ) or run(
            "SELECT id FROM history WHERE id < (SELECT MIN(id) FROM history) + ?"
            " AND bytes_so_far <= ?",
            (_ROWS_PER_TRIM, total - megabytes * MIB),
        )
        if expired:
            with self._database.writing():
                self._delete([number for (number,) in expired])
        recalls.erase_before(self.ledger, oldest_kept)
        return bool(expired)

    def rows_of(self, forgotten: Forgotten) -> dict[int, bytes]:
        """The rows that name a forgotten user, each with its identity if they sent or got it."""
        # The whole rows are read, since the columns for searching have lost their accents.
        return {
            number: row.message if not left or len(left.recipients) < len(row.recipients) else b""
            for batch in batches(self.id_range())
            for number, row in self.rows(batch).items()
            if (left := _remainder(row, forgotten)) is not row
        }

    def forget(self, ids: Iterable[int], forgotten: Forgotten) -> int:
        """Takes the users out of these rows, and out of the recalls. Returns the number of rows."""
        count = 0
        for batch in batches(ids):
            with self._database.writing():
                for number, row in self.rows(batch).items():
                    self._replace(number, _remainder(row, forgotten))
                    count += 1
        recalls.forget(self.ledger, forgotten)
        return count

    def _replace(self, number: int, row: HistoryRow | None) -> None:
        if not row:
            return self._delete([number])
        values = to_columns(number, row)
        update = f"UPDATE history SET ({COLUMNS}) = ({marks(values)}) WHERE id = ?"
        self._database.run(update, (*values, number))
        update = "UPDATE history_rows SET data = ? WHERE id = ?"
        self._database.run(update, (msgspec.msgpack.encode(row), number))
        return None

    def _delete(self, ids: Sequence[int]) -> None:
        for batch in batches(ids):
            for table in ("history", "history_rows"):
                self._database.run(f"DELETE FROM {table} WHERE id IN ({marks(batch)})", batch)


def _remainder(row: HistoryRow, forgotten: Forgotten) -> HistoryRow | None:
    """What may be kept of a row. None if a forgotten user sent the message, or alone got it."""
    if row.time > forgotten.latest:
        return row
    if any(forgotten.is_user(n, row.time) for n in (row.address, row.mail_from or "", row.login)):
        return None
    others = [
        at for at, to in enumerate(row.recipients) if not forgotten.is_recipient(to, row.time)
    ]
    if len(others) < len(row.recipients):
        if not others:
            return None
        has_own_replies = len(row.replies) == len(row.recipients)
        replies = [row.replies[at] for at in others] if has_own_replies else row.replies
        recipients = [row.recipients[at] for at in others]
        reasons = row.reasons._replace(spam_words=(), ham_words=())  # these are from the text
        row = replace(row, recipients=recipients, replies=replies, reasons=reasons)
    return forgotten.redacted(row, row.time)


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
    conditions = list(_conditions(query))
    where = " AND ".join(["id >= ? AND id < ?", *(text for text, _ in conditions)])
    values = [value for _, value in conditions if value is not None]
    end, stretch = ids.stop if query.before is None else min(query.before, ids.stop), _FIRST_STRETCH
    while end > ids.start:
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


def _conditions(query: Query) -> Iterator[tuple[str, object]]:
    texts = {
        "recipients": _as_address(query.recipient),
        "senders": _as_address(query.sender),
        "subject": query.subject,
        "ids": query.id.strip(),
    }
    for column, text in texts.items():
        if text:
            escaped = re.sub(r"[!%_]", r"!\g<0>", folded(text.encode(errors="replace").decode()))
            yield f"{column} LIKE ? ESCAPE '!'", f"%{escaped}%"
    if query.verdict:
        yield "verdict = ?", query.verdict
    if query.since is not None:
        yield "time >= ?", query.since
    if query.until is not None:
        yield "time < ?", query.until
    if query.disagreed:
        yield _DISAGREED, None


def _as_address(text: str) -> str:
    """A whole address must fill its line, so that ann@example.org does not find joann."""
    address = text.strip().rpartition("<")[2].removesuffix(">")
    return f"\n{address}\n" if _WHOLE_ADDRESS.fullmatch(address) else text.strip()


class Volume(NamedTuple):
    hour: int
    verdict: str
    other_verdict: str
    action: str
    messages: int

    @property
    def took_effect(self) -> bool:
        return self.action in _FINAL_ACTIONS


class Correction(NamedTuple):
    """A person said the opposite of our verdict."""

    hour: int
    verdict: str
    label: str
    tests: str


class Counts:
    """Over a period of the history, and over the reports on its messages."""

    def __init__(self, ledger: Ledger, since: float, until: float) -> None:
        self._run = ledger.database.run
        self._since = since
        self._period = (max(int(since // 3600), 0), int(until // 3600), since, until)

    def volume(self) -> list[Volume]:
        groups = "hour, verdict, other_verdict, action"
        select = f"SELECT {groups}, COUNT(*) FROM history WHERE {_IN_PERIOD} GROUP BY {groups}"
        return [Volume(*row) for row in self._run(select, self._period)]

    def corrections(self) -> list[Correction]:
        """One for each message and label, however many users gave it."""
        rows = self._run(
            # SQLite reads the tables of a CROSS JOIN in the order given, and reports are fewer.
            "SELECT MIN(hour), MIN(history.verdict), label, MIN(tests)"
            f" FROM reports CROSS JOIN history WHERE NOT weak AND reports.time >= ?"
            f" AND label IN {CLASSES} AND {_IS_ABOUT_ROW} AND {_IN_PERIOD} AND {_TOOK_EFFECT}"
            f" AND (history.verdict = '{SPAM}') <> (label = '{SPAM}')"
            " GROUP BY reports.message, label",
            (self._since, *self._period),
        )
        return [Correction(*row) for row in rows]

    def words_on_disagreements(self) -> list[tuple[bool, str, bool, int]]:
        """Whether we said spam, the strongest label given, whether it is inferred, and the rows.

        Inferred spam is left out: it is the other filter's own filing.
        """
        return self._run(
            "SELECT is_ours, CASE word WHEN 2 THEN ? ELSE ? END, word = 1, COUNT(*) FROM ("
            f" SELECT history.verdict = '{SPAM}' AS is_ours,"
            f" MAX(CASE WHEN weak THEN 1 WHEN label = '{SPAM}' THEN 2 ELSE 3 END) AS word"
            f" FROM history CROSS JOIN reports WHERE {_IN_PERIOD} AND {_TOOK_EFFECT}"
            f" AND {_DISAGREED} AND {_IS_ABOUT_ROW}"
            f" AND (label = '{HAM}' OR (label = '{SPAM}' AND NOT weak)) GROUP BY id"
            ") AS words GROUP BY is_ours, word",
            (SPAM, HAM, *self._period),
        )

    def top_senders(self, count: int) -> list[tuple[str, int, int]]:
        """From addresses, with their messages and their spam."""
        return self._run(
            f"SELECT address, COUNT(*), COUNT(*) FILTER (WHERE verdict = '{SPAM}') FROM history"
            f" WHERE {_IN_PERIOD} AND {_TOOK_EFFECT} GROUP BY address ORDER BY 2 DESC, 1 LIMIT ?",
            (*self._period, count),
        )

    def destinations(self) -> list[tuple[bool, str, str, str, int]]:
        """Whether a login sent them, lines that end in their domains, verdict, action and rows."""
        return self._run(
            "SELECT is_outbound, COALESCE(domains, recipients), verdict, action, COUNT(*)"
            f" FROM history WHERE {_IN_PERIOD} GROUP BY 1, 2, 3, 4",
            self._period,
        )

    def tests(self) -> list[tuple[str, str, int]]:
        """Each value of the `tests` column, with a verdict and its rows."""
        return self._run(
            f"SELECT tests, verdict, COUNT(*) FROM history WHERE {_IN_PERIOD} AND {_TOOK_EFFECT}"
            " AND tests <> '' GROUP BY tests, verdict",
            self._period,
        )
