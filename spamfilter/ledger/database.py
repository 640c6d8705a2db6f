"""The database interface that the ledger needs, and its SQLite implementation."""

import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar

from spamfilter.errors import StateProblem, Unavailable
from spamfilter.ledger.state import open_private

Row = tuple[Any, ...]

T = TypeVar("T")
Step = tuple[str, ...] | Callable[["Database"], None]  # of a migration

LOCK_SECONDS = 10
BATCH = 500  # values in one statement; SQLite before 3.32 takes 999


def marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


def batches(items: Iterable[T], size: int = BATCH) -> Iterator[list[T]]:
    pending = iter(items)
    while batch := list(islice(pending, size)):
        yield batch


class Database(Protocol):
    """Statements are in the SQL that SQLite and PostgreSQL share, with `?` for values.

    Faults are raised as `Unavailable` or `StateProblem`.
    """

    name: str  # safe to show

    def run(self, statement: str, values: Sequence[object] = ()) -> list[Row]: ...

    def run_many(self, statement: str, rows: Sequence[Sequence[object]]) -> None: ...

    def insert(self, table: str, columns: str, rows: Sequence[Sequence[object]]) -> None:
        """Leaves out any row whose key is in the table already."""
        if rows:
            values = f"VALUES ({marks(rows[0])}) ON CONFLICT DO NOTHING"
            self.run_many(f"INSERT INTO {table} ({columns}) {values}", rows)

    def append(self, table: str, columns: str, rows: Sequence[Sequence[object]]) -> None:
        """For rows whose keys are new, which a database may have a faster way to store."""
        self.insert(table, columns, rows)

    def upgrade(
        self, steps: Sequence[Step], stored_format: Callable[[Self], int], set_format: str
    ) -> None:
        """Takes all the steps that the database lacks, or none. Format N has had N steps."""
        if stored_format(self) < len(steps):
            with self.writing():
                # Another process may have done it while we waited for the lock.
                for step in steps[stored_format(self) :]:
                    if callable(step):
                        step(self)
                    else:
                        for statement in step:
                            self.run(statement)
                self.run(set_format.format(len(steps)))

    def writing(self) -> AbstractContextManager[None]:
        """A durable transaction that excludes all other writers."""

    def reading(self) -> AbstractContextManager[None]:
        """A transaction that reads from one consistent snapshot."""

    def tables(self) -> list[str]: ...

    def scrub(self) -> None:
        """Removes leftover copies of deleted rows from disk, as far as it can without waiting."""

    def wipe(self) -> None:
        """Drops all copies of deleted rows, or raises. Other writers wait meanwhile."""

    def close(self) -> None: ...


class Sqlite(Database):
    def __init__(self, path: Path, read_only: bool = False) -> None:
        self.name = str(path)
        if not read_only and not path.exists():
            open_private(path).close()  # SQLite gives its journals the same owner and mode
        with self._faults():
            self._connection = sqlite3.connect(
                path.absolute().as_uri() + ("?mode=ro" if read_only else ""),
                timeout=LOCK_SECONDS,
                isolation_level=None,
                uri=True,
            )
        self._path, self._inode = path, path.stat().st_ino
        self.run("PRAGMA synchronous = FULL")
        self.run("PRAGMA secure_delete = ON")

    def allow_readers_beside_writer(self) -> None:
        self.run("PRAGMA journal_mode = WAL")

    def continue_on_a_copy(self) -> None:
        """From now on, works on a temporary database that has no name and leaves no file."""
        with self._faults():
            copy = sqlite3.connect("", isolation_level=None)
            self._connection.backup(copy)
        self._connection.close()
        self._connection = copy

    def run(self, statement: str, values: Sequence[object] = ()) -> list[Row]:
        # SQLite would go on with a file that a restore has set aside, and lose what we write.
        if not self._is_in_place():
            raise Unavailable(f"{self.name} was replaced or removed, or is out of reach")
        with self._faults():
            return self._connection.execute(statement, values).fetchall()

    def run_many(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        with self._faults():
            self._connection.executemany(statement, rows)

    def writing(self) -> AbstractContextManager[None]:
        return self._transaction("BEGIN IMMEDIATE")

    def reading(self) -> AbstractContextManager[None]:
        return self._transaction("BEGIN")

    def tables(self) -> list[str]:
        return [name for (name,) in self.run("SELECT name FROM sqlite_master WHERE type = 'table'")]

    def scrub(self) -> None:
        self.run("PRAGMA busy_timeout = 0")
        try:
            self._empty_log()
        finally:
            self.run(f"PRAGMA busy_timeout = {1000 * LOCK_SECONDS}")

    def wipe(self) -> None:
        # Even with secure_delete, a row that once moved to another page leaves a copy behind.
        self.run("VACUUM")
        deadline = time.monotonic() + LOCK_SECONDS
        while not self._empty_log():
            if time.monotonic() > deadline:
                raise Unavailable(f"another process keeps reading {self.name}")
            time.sleep(0.05)

    def _empty_log(self) -> bool:
        """The write-ahead log cannot be emptied while another connection is in a transaction."""
        ((is_busy, _, _),) = self.run("PRAGMA wal_checkpoint(TRUNCATE)")
        return not is_busy

    def close(self) -> None:
        self._connection.close()

    def _is_in_place(self) -> bool:
        try:
            return self._path.stat().st_ino == self._inode
        except OSError:
            return False

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[None]:
        self.run(begin)
        with self._faults(), self._connection:
            yield

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise Unavailable(f"{self.name}: {error}") from None
        except sqlite3.DatabaseError as error:
            raise StateProblem(f"{self.name} is damaged ({error}); restore a backup") from None
