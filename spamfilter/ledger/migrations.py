"""The ledger's stored format, as the steps that lead to it from an empty database.

A new ledger takes every step, and an older one takes those that it lacks, so both end up alike.
The steps and the new format number are one transaction that excludes other writers. SQLite and
PostgreSQL both roll back changes of tables, so a crash leaves the old format whole.

To change the format, append a step. Never edit a step that has been released.
"""

import secrets
import time

from spamfilter.errors import NewerFormat, StateProblem
from spamfilter.ledger.database import Database, Step


def new_token() -> str:
    """Random, so that a ledger restored from a backup never reuses one for other contents."""
    return secrets.token_hex(8)


def _to_format_1(database: Database) -> None:
    for statement in (
        "CREATE TABLE ledger (format INTEGER NOT NULL, stamp_key BLOB NOT NULL,"
        " revision TEXT NOT NULL, head BIGINT NOT NULL)",
        # The extract is last, so that reading the other columns does not read through it.
        "CREATE TABLE reports (seq BIGINT PRIMARY KEY, message BLOB NOT NULL, label TEXT NOT NULL,"
        " reporter TEXT NOT NULL, source TEXT NOT NULL, time DOUBLE PRECISION NOT NULL,"
        " weak BOOLEAN NOT NULL, bulk BOOLEAN NOT NULL, verdict TEXT NOT NULL,"
        " category TEXT NOT NULL, scanned BIGINT NOT NULL, size INTEGER NOT NULL,"
        " extract BLOB NOT NULL)",
        "CREATE INDEX reports_by_message ON reports (message, label, bulk, seq)",
        "CREATE INDEX reports_by_scan ON reports (scanned)",
        # Each daemon run stores its own totals, so writing them again does not count them twice.
        "CREATE TABLE traffic (hour BIGINT NOT NULL, run TEXT NOT NULL, marked BIGINT NOT NULL,"
        " passed BIGINT NOT NULL, PRIMARY KEY (hour, run))",
    ):
        database.run(statement)
    database.run("INSERT INTO ledger VALUES (1, ?, ?, 0)", (secrets.token_bytes(32), new_token()))


def _to_format_2(database: Database) -> None:
    for statement in (
        # Version 0.1.0 looks at the format only when it connects, but reads `head` before each
        # write and several times a second. The new name makes it reconnect, and say "upgrade".
        "ALTER TABLE ledger RENAME COLUMN head TO last_seq",
        # Changes with each restore, which tells the feedback sources to give their reports again.
        "ALTER TABLE ledger ADD COLUMN epoch TEXT NOT NULL DEFAULT ''",
        # The time by which retention goes: see `retention.advance_clock`.
        "ALTER TABLE ledger ADD COLUMN clock DOUBLE PRECISION NOT NULL DEFAULT 0",
        # Reports that are not in force, but that an undo may bring back: see `precedence`.
        "CREATE TABLE superseded (seq BIGINT PRIMARY KEY)",
        # A hash for each erased report, so that it is not learned again from a mailbox.
        "CREATE TABLE tombstones (digest BLOB PRIMARY KEY)",
    ):
        database.run(statement)
    ((newest,),) = database.run("SELECT MAX(time) FROM reports")
    now = time.time()
    database.run("UPDATE ledger SET epoch = ?, clock = ?", (new_token(), min(newest or now, now)))


_TO_FORMAT_3 = (
    # A search scans this whole table, so data that is not searched is in `history_rows`.
    # `bytes_so_far` is the size of all rows ever stored, up to this one.
    "CREATE TABLE history (id INTEGER PRIMARY KEY, bytes_so_far BIGINT NOT NULL,"
    " time DOUBLE PRECISION NOT NULL, hour INTEGER NOT NULL, message BLOB NOT NULL,"
    " verdict TEXT NOT NULL, other_verdict TEXT NOT NULL, action TEXT NOT NULL,"
    " sketch TEXT NOT NULL, tests TEXT NOT NULL, address TEXT NOT NULL, senders TEXT NOT NULL,"
    " recipients TEXT NOT NULL, subject TEXT NOT NULL, ids TEXT NOT NULL)",
    "CREATE TABLE history_rows (id INTEGER PRIMARY KEY, data BLOB NOT NULL)",
    "CREATE INDEX history_by_hour ON history (hour, verdict, other_verdict, action, time)",
    "CREATE INDEX history_by_message ON history (message)",
    # The limits are stored, so that rows still expire after history is turned off.
    "CREATE TABLE history_state (last_id BIGINT NOT NULL, bytes_so_far BIGINT NOT NULL,"
    " days DOUBLE PRECISION NOT NULL, megabytes BIGINT NOT NULL, last_recall BIGINT NOT NULL)",
    "INSERT INTO history_state VALUES (0, 0, 0, 0, 0)",
    # The copies that each recall moved, and where they were.
    "CREATE TABLE recalls (recall BIGINT NOT NULL, time DOUBLE PRECISION NOT NULL,"
    " message BLOB NOT NULL, owner TEXT NOT NULL, folder TEXT NOT NULL)",
    "CREATE INDEX recalls_by_message ON recalls (message)",
    "CREATE INDEX stated_reports ON reports (time, label, verdict, message, seq, reporter)"
    " WHERE NOT weak",
    # With these, planning a replay and finding a user's reports read no page of extracts.
    "CREATE INDEX reports_in_order ON reports (seq, bulk, source, time, message)",
    "CREATE INDEX reports_by_user ON reports (reporter, time)",
    # Changes when no host may start from a checkpoint: at `spamfilter rebuild`, or a restore.
    "ALTER TABLE ledger ADD COLUMN generation TEXT NOT NULL DEFAULT ''",
)


_TO_FORMAT_4 = (
    # A hash of each name of a user who was forgotten, and when: see `forgotten`.
    "CREATE TABLE forgotten (id BLOB PRIMARY KEY, time DOUBLE PRECISION NOT NULL)",
    # Like `tombstones`, for what retention erased. A restore brings these reports back.
    "CREATE TABLE expired (digest BLOB PRIMARY KEY)",
    # `stolen_login` is empty in a rule that the postmaster added.
    "CREATE TABLE rules (name TEXT PRIMARY KEY, added DOUBLE PRECISION NOT NULL,"
    " ends DOUBLE PRECISION NOT NULL, stolen_login TEXT NOT NULL, rule TEXT NOT NULL)",
    "CREATE INDEX rules_in_order ON rules (added)",
    "CREATE TABLE rule_hits (id BLOB PRIMARY KEY, hits BIGINT NOT NULL,"
    " last DOUBLE PRECISION NOT NULL)",
    "ALTER TABLE ledger ADD COLUMN rules_revision TEXT NOT NULL DEFAULT ''",
    # What accounts sent in the last day, for exchange between hosts: see `submissions`.
    "CREATE TABLE submissions (seq BIGINT PRIMARY KEY, login BLOB NOT NULL,"
    " time DOUBLE PRECISION NOT NULL, record BLOB NOT NULL)",
    "ALTER TABLE history ADD COLUMN is_warned BOOLEAN NOT NULL DEFAULT FALSE",
    # With these, the overview counts warnings and tests without reading a row.
    "CREATE INDEX history_warned ON history (hour, verdict, other_verdict, action, time)"
    " WHERE is_warned",
    "CREATE INDEX history_by_tests ON history (tests, verdict, time, action) WHERE tests <> ''",
    "ALTER TABLE history ADD COLUMN is_outbound BOOLEAN NOT NULL DEFAULT FALSE",
    "ALTER TABLE history ADD COLUMN domains TEXT",  # of the recipients; NULL in earlier rows
    "CREATE INDEX held_mail ON history (id) WHERE action = 'held'",
    # Earlier rows need their columns for searching recomputed: see `History.refresh`.
    "ALTER TABLE history_state ADD COLUMN outdated_below BIGINT NOT NULL DEFAULT 0",
    "UPDATE history_state SET outdated_below = last_id + 1 WHERE last_id > 0",
)


_TO_FORMAT_5 = (
    # Earlier reports may be labels that our own signs gave: see `own_labels`.
    "ALTER TABLE ledger ADD COLUMN unsorted_below BIGINT NOT NULL DEFAULT 0",
    "UPDATE ledger SET unsorted_below = last_seq + 1 WHERE last_seq > 0",
    "ALTER TABLE rules ADD COLUMN reason TEXT NOT NULL DEFAULT ''",  # why we stopped an account
    "DELETE FROM submissions",  # the record layout changed; at most a day's counts are lost
    # The features of some of the history's rows: see `history.review`.
    "CREATE TABLE review (id BIGINT PRIMARY KEY, message BLOB NOT NULL UNIQUE,"
    " time DOUBLE PRECISION NOT NULL, features BLOB NOT NULL, is_skipped BIGINT NOT NULL)",
    # When each notice or digest was sent, and when its cause was last seen: see `notices.sending`.
    "CREATE TABLE notices (id BLOB PRIMARY KEY, sent DOUBLE PRECISION NOT NULL,"
    " seen DOUBLE PRECISION NOT NULL)",
)


STEPS: list[Step] = [_to_format_1, _to_format_2, _TO_FORMAT_3, _TO_FORMAT_4, _TO_FORMAT_5]
FORMAT = len(STEPS)


def migrate(database: Database) -> None:
    """Brings a ledger, or an empty database, to the present format."""
    database.upgrade(STEPS, stored_format, "UPDATE ledger SET format = {}")


def stored_format(database: Database) -> int:
    """0 if the database has no ledger. Raises if it has one that we cannot read."""
    if "ledger" not in database.tables():
        return 0
    rows = database.run("SELECT format FROM ledger")
    if len(rows) != 1 or not isinstance(rows[0][0], int):
        raise StateProblem(f"{database.name} is not a spamfilter ledger")
    refuse_newer(database, rows[0][0])
    return rows[0][0]


def refuse_newer(database: Database, number: int) -> None:
    if number > FORMAT:
        raise NewerFormat(
            f"{database.name} has format {number}, and this version reads up to {FORMAT}; "
            "upgrade spamfilter"
        )
