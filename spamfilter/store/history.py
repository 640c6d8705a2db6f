"""The history: a row for each scanned message, in the ledger's database. See `history_search`."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

import msgspec

from spamfilter.config.history import HistoryOptions
from spamfilter.config.settings import MIB
from spamfilter.errors import StateProblem
from spamfilter.store.database import batches, marks
from spamfilter.store.history_row import COLUMNS, HistoryRow, to_columns
from spamfilter.store.ledger import Ledger

# Of the numbers, the indexes and the unused ends of pages, as `benchmarks.history` found them.
_OVERHEAD_BYTES = 350
_ROWS_PER_TRIM = 5000

IsUsers = Callable[[str], bool]  # of an address or a login

_decode = msgspec.msgpack.Decoder(HistoryRow).decode


class History:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._database = ledger.database

    def rows(self, ids: Iterable[int]) -> dict[int, HistoryRow]:
        """Those that still exist, in the order given."""
        found: dict[int, HistoryRow] = {}
        for batch in batches(ids):
            select = f"SELECT id, data FROM history_rows WHERE id IN ({marks(batch)})"
            stored: dict[int, bytes] = dict(self._database.run(select, batch))
            try:
                found |= {number: _decode(stored[number]) for number in batch if number in stored}
            except msgspec.DecodeError:
                raise StateProblem(f"the history in {self.ledger.name} is damaged") from None
        return found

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
        with self._database.writing():
            self.ledger.position()  # refuses a ledger that another host has migrated
            ((number, total),) = self._database.run(
                "SELECT last_id, bytes_so_far FROM history_state"
            )
            searched, whole = [], []
            for data in encoded_rows:
                number += 1
                values = to_columns(number, _decode(data))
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
        if run("SELECT 1 FROM recalls WHERE time < ? LIMIT 1", (oldest_kept,)):
            with self._database.writing():
                run("DELETE FROM recalls WHERE time < ?", (oldest_kept,))
        return bool(expired)

    def forget(self, is_recipient: IsUsers, is_author: IsUsers) -> int:
        """Erases the rows of what a user sent, and takes the user out of what they received.

        Returns the number of rows.
        """
        is_users = lru_cache(maxsize=1 << 16)(lambda name: is_recipient(name) or is_author(name))
        # The whole rows are read, since the columns for searching have lost their accents.
        found = [
            number
            for batch in batches(self.id_range())
            for number, row in self.rows(batch).items()
            if any(map(is_users, (*row.recipients, row.address, row.mail_from or "", row.login)))
        ]
        count = 0
        for batch in batches(found):
            with self._database.writing():
                for number, row in self.rows(batch).items():
                    count += self._forget_in(number, row, is_recipient, is_author)
        with self._database.writing():
            owners = self._database.run("SELECT DISTINCT owner FROM recalls")
            theirs = [owner for owner in owners if is_recipient(owner[0])]
            self._database.run_many("DELETE FROM recalls WHERE owner = ?", theirs)
        self._database.scrub()
        return count

    def _forget_in(
        self, number: int, row: HistoryRow, is_recipient: IsUsers, is_author: IsUsers
    ) -> bool:
        others = [at for at, address in enumerate(row.recipients) if not is_recipient(address)]
        is_sent = any(map(is_author, (row.address, row.mail_from or "", row.login)))
        if not is_sent and len(others) == len(row.recipients):
            return False
        if is_sent or not others:
            self._delete([number])
            return True
        if len(row.replies) == len(row.recipients):
            row.replies = [row.replies[at] for at in others]
        row.recipients = [row.recipients[at] for at in others]
        values = to_columns(number, row)
        update = f"UPDATE history SET ({COLUMNS}) = ({marks(values)}) WHERE id = ?"
        self._database.run(update, (*values, number))
        update = "UPDATE history_rows SET data = ? WHERE id = ?"
        self._database.run(update, (msgspec.msgpack.encode(row), number))
        return True

    def _delete(self, ids: Sequence[int]) -> None:
        for batch in batches(ids):
            for table in ("history", "history_rows"):
                self._database.run(f"DELETE FROM {table} WHERE id IN ({marks(batch)})", batch)
