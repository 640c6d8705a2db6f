"""The ledger's stored format. A change needs a higher `FORMAT` and a migration in `prepare`."""

import secrets

from spamfilter.errors import NewerFormat, StateProblem
from spamfilter.store.database import Database

FORMAT = 1

# In the order of `Report`'s fields.
REPORT_COLUMNS = (
    "message, label, extract, reporter, source, time, weak, bulk, verdict, category, scanned"
)
ROW_COLUMNS = f"seq, size, {REPORT_COLUMNS}"
INSERT_ROW = f"INSERT INTO reports ({ROW_COLUMNS}) VALUES (?{', ?' * ROW_COLUMNS.count(',')})"
_STATEMENTS = (
    "CREATE TABLE ledger (format INTEGER NOT NULL, stamp_key BLOB NOT NULL,"
    " revision TEXT NOT NULL, head BIGINT NOT NULL)",
    # The extract is last, so that reading the other columns does not read through it.
    "CREATE TABLE reports (seq BIGINT PRIMARY KEY, message BLOB NOT NULL, label TEXT NOT NULL,"
    " reporter TEXT NOT NULL, source TEXT NOT NULL, time DOUBLE PRECISION NOT NULL,"
    " weak BOOLEAN NOT NULL, bulk BOOLEAN NOT NULL, verdict TEXT NOT NULL, category TEXT NOT NULL,"
    " scanned BIGINT NOT NULL, size INTEGER NOT NULL, extract BLOB NOT NULL)",
    "CREATE INDEX reports_by_message ON reports (message, label, bulk, seq)",
    "CREATE INDEX reports_by_scan ON reports (scanned)",
    # Each run of a daemon states its own totals, so saying them twice counts nothing twice.
    "CREATE TABLE traffic (hour BIGINT NOT NULL, run TEXT NOT NULL, marked BIGINT NOT NULL,"
    " passed BIGINT NOT NULL, PRIMARY KEY (hour, run))",
)


def new_revision() -> str:
    """Random, so that a ledger restored from a backup never reuses one for other contents."""
    return secrets.token_hex(8)


def prepare(database: Database) -> None:
    """Creates the tables in an empty database, and refuses one that we cannot read."""
    if "ledger" not in database.tables():
        with database.writing():
            if "ledger" not in database.tables():
                for statement in _STATEMENTS:
                    database.run(statement)
                first = (FORMAT, secrets.token_bytes(32), new_revision())
                database.run("INSERT INTO ledger VALUES (?, ?, ?, 0)", first)
    check_format(database)


def check_format(database: Database) -> None:
    rows = database.run("SELECT format FROM ledger") if "ledger" in database.tables() else []
    if len(rows) != 1:
        raise StateProblem(f"{database.name} is not a spamfilter ledger")
    if rows[0][0] > FORMAT:
        raise NewerFormat(
            f"{database.name} has format {rows[0][0]}, and this version reads up to {FORMAT}; "
            "upgrade spamfilter"
        )
