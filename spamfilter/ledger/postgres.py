"""PostgreSQL as the ledger's database. No text that leaves here holds the password."""

import os
import ssl
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from spamfilter.errors import ConfigProblem, Unavailable
from spamfilter.ledger.database import LOCK_SECONDS, Database, Row

# Writers take turns, so sequence numbers are committed in order and no follower can skip one.
_WRITER_LOCK = 0x7370616D
# With these timeouts, a server that silently goes away is noticed within seconds, not hours.
_DEFAULTS = {
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "15000",
    "application_name": "spamfilter",
}
_OWN_ROOTS = "~/.postgresql/root.crt"
_TIME_LIMITS = (
    f"SET LOCAL lock_timeout = '{LOCK_SECONDS}s';"
    " SET LOCAL idle_in_transaction_session_timeout = '60s'"
)
_WORDS = {
    "?": "%s",
    " BLOB": " BYTEA",
    " INTEGER PRIMARY KEY": " BIGINT PRIMARY KEY",  # in SQLite, only this one needs no index
    "group_concat(": "string_agg(",
}
_BAD_URL = (
    "ledger: expected postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
    "with any of @ / ? % and space in the password percent-encoded"
)


class Postgres(Database):
    def __init__(self, url: str) -> None:
        try:
            options = {key: str(value) for key, value in conninfo_to_dict(url).items()}
        except (psycopg.Error, UnicodeError):
            raise ConfigProblem(_BAD_URL) from None  # the parser's own message quotes the URL
        host, port, name = (options.get(key, "") for key in ("host", "port", "dbname"))
        # An unencoded character would put a piece of the password into one of these.
        if "@" in host + name or port.strip("0123456789,"):
            raise ConfigProblem(_BAD_URL)
        self.name = f"postgresql://{host}{':' if port else ''}{port}/{name}"
        with self._faults():
            # A pooler may give each transaction another session, so nothing is kept in one.
            # Without the encoding, a database in SQL_ASCII would give its text as bytes.
            settings = make_conninfo(
                **(_DEFAULTS | _authorities(options) | options | {"client_encoding": "UTF8"})
            )
            self._connection = psycopg.connect(settings, autocommit=True, prepare_threshold=None)

    def run(self, statement: str, values: Sequence[object] = ()) -> list[Row]:
        with self._faults():
            cursor = self._connection.execute(_dialect(statement), values, binary=True)
            return cursor.fetchall() if cursor.description else []

    def run_many(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        with self._faults(), self._connection.cursor() as cursor:
            cursor.executemany(_dialect(statement), rows)

    def append(self, table: str, columns: str, rows: Sequence[Sequence[object]]) -> None:
        command = f"COPY {table} ({columns}) FROM STDIN".encode()
        with self._faults(), self._connection.cursor() as cursor, cursor.copy(command) as copy:
            for row in rows:
                copy.write_row(row)

    def writing(self) -> AbstractContextManager[None]:
        return self._transaction(f"SELECT pg_advisory_xact_lock({_WRITER_LOCK})")

    def reading(self) -> AbstractContextManager[None]:
        return self._transaction("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")

    def tables(self) -> list[str]:
        rows = self.run("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
        return [name for (name,) in rows]

    def scrub(self) -> None:
        """Left to autovacuum."""

    def wipe(self) -> None:
        """The server's files are out of our reach."""

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _transaction(self, first: str) -> Iterator[None]:
        with self._faults(), self._connection.transaction():
            self._connection.execute(f"{_TIME_LIMITS}; {first}".encode())
            yield

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            # Later lines can quote a row.
            cause = str(error).strip().partition("\n")[0]
            raise Unavailable(f"{self.name}: {cause}") from None


def _authorities(options: dict[str, str]) -> dict[str, str]:
    """For verify-full, uses the system's CA file unless the user has their own root certificates.

    libpq does not fall back to the system's file, and would refuse to connect.
    """
    has_own = "PGSSLROOTCERT" in os.environ or os.access(os.path.expanduser(_OWN_ROOTS), os.R_OK)  # noqa: PTH111
    system = ssl.get_default_verify_paths().cafile
    if options.get("sslmode") != "verify-full" or has_own or not system:
        return {}
    return {"sslrootcert": system}


def _dialect(statement: str) -> bytes:
    for sqlite, postgresql in _WORDS.items():
        statement = statement.replace(sqlite, postgresql)
    return statement.encode()
