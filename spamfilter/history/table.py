"""The history's tables, in the ledger's database: storing, trimming and forgetting their rows.

Rows that an older version stored get their search columns recomputed in the background. A search
that reaches such rows first recomputes them itself, so it misses nothing.
"""

from collections.abc import Iterable, Sequence
from operator import itemgetter

import msgspec
from msgspec.structs import replace

from spamfilter.classifier.reports import SPAM
from spamfilter.config.settings import MIB, HistoryOptions
from spamfilter.errors import StateProblem
from spamfilter.history.row import COLUMNS, HistoryRow, to_columns
from spamfilter.ledger import recalls
from spamfilter.ledger.database import batches, marks
from spamfilter.ledger.forgotten import Forgotten
from spamfilter.ledger.ledger import Ledger

# A row's numbers, index entries and unused page space, as `benchmarks.history` measures them.
_OVERHEAD_BYTES = 350
_ROWS_PER_TRIM = _ROWS_PER_REFRESH = _ROWS_PER_SEARCH = 5000
# No index has these, so they are cheap to rewrite.
_REFRESHED_COLUMNS = ("senders", "recipients", "subject", "ids", "is_outbound", "domains")
DISAGREED = f"other_verdict <> '' AND (history.verdict = '{SPAM}') <> (other_verdict = '{SPAM}')"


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

    def ids_between(self, since: float, until: float, middle: int, reach: int) -> list[int]:
        """The ids of the rows in a period that are within `reach` of the id `middle`."""
        select = "SELECT id FROM history WHERE id BETWEEN ? AND ? AND time BETWEEN ? AND ?"
        values = middle - reach, middle + reach, since, until
        return [number for (number,) in self._database.run(select, values)]

    def id_range(self) -> range:
        select = "SELECT (SELECT MIN(id) FROM history), (SELECT MAX(id) FROM history)"
        ((first, last),) = self._database.run(select)
        return range(first, last + 1) if first else range(0)

    def period(self) -> tuple[float, float] | None:
        """The times of the oldest and the newest row."""
        end = "(SELECT {0}(time) FROM history WHERE hour = (SELECT {0}(hour) FROM history))"
        ((oldest, newest),) = self._database.run(f"SELECT {end.format('MIN')}, {end.format('MAX')}")
        return None if oldest is None else (oldest, newest)

    def refresh(self, down_to: int = 0) -> bool:
        """Recomputes the search columns of one batch of old rows, the newest first.

        Returns whether more may remain above `down_to`. The migration does not do this, since its
        single transaction would delay the daemon's start by minutes.
        """
        run = self._database.run
        ((end,),) = run("SELECT outdated_below FROM history_state")
        if end <= max(down_to, 0):
            return False
        start = max(end - _ROWS_PER_REFRESH, 0)
        refreshed = itemgetter(*map(COLUMNS.split(", ").index, _REFRESHED_COLUMNS))
        rows = self.rows(range(start, end))
        values = [(*refreshed(to_columns(number, row)), number) for number, row in rows.items()]
        # Another writer may have removed a forgotten user from a row since we read it. That also
        # sets `domains`, so the test for NULL keeps us from writing the user back.
        update = (
            f"UPDATE history SET ({', '.join(_REFRESHED_COLUMNS)}) = ({marks(_REFRESHED_COLUMNS)})"
            " WHERE id = ? AND domains IS NULL"
        )
        with self._database.writing():
            self._database.run_many(update, values)
            rest = start if start > self.id_range().start else 0
            run("UPDATE history_state SET outdated_below = ? WHERE outdated_below = ?", (rest, end))
        return True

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
        """The ids of the rows that name a forgotten user.

        Each maps to the message's identity if that user sent or received it, and otherwise to b"".
        """
        # The whole rows are searched, since the columns for searching have lost their accents.
        select = "SELECT id, data FROM history_rows WHERE id >= ? AND id < ?"
        suspects = [
            number
            for start in self.id_range()[::_ROWS_PER_SEARCH]
            for number, data in self._database.run(select, (start, start + _ROWS_PER_SEARCH))
            if forgotten.may_be_in(data)
        ]
        return {
            number: row.message if not left or len(left.recipients) < len(row.recipients) else b""
            for batch in batches(suspects)
            for number, row in self.rows(batch).items()
            if (left := _remainder(row, forgotten)) is not row
        }

    def forget(self, ids: Iterable[int], forgotten: Forgotten) -> int:
        """Takes the users out of these rows, and out of the recalls. Returns the number of rows."""
        count = 0
        for batch in batches(ids):
            with self._database.writing():
                for number, row in self.rows(batch).items():
                    self.rewrite(number, _remainder(row, forgotten))
                    self._database.run("DELETE FROM review WHERE message = ?", (row.message,))
                    count += 1
        recalls.forget(self.ledger, forgotten)
        return count

    def rewrite(self, number: int, row: HistoryRow | None) -> None:
        """In the caller's transaction. None deletes the row."""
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
            for table in ("history", "history_rows", "review"):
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
        names = {to: name for to, name in row.names.items() if to in recipients}
        row = replace(row, recipients=recipients, replies=replies, reasons=reasons, names=names)
        if row.case_of:
            row.cases, row.case_of = [row.case_for(at) for at in others], [*range(len(others))]
    return forgotten.redacted(row, row.time)
