"""The stored format of the sync state, as steps from an empty file. Append a step to change it."""

from spamfilter.errors import NewerFormat
from spamfilter.store.database import Sqlite

_STEPS = (
    # Version 0.1.0 made these tables, but did not number the format.
    (
        "CREATE TABLE IF NOT EXISTS items (folder BLOB, key BLOB, flags TEXT, delivery BLOB,"
        " due REAL, PRIMARY KEY (folder, key)) WITHOUT ROWID",
        "CREATE INDEX IF NOT EXISTS items_due ON items (due) WHERE due > 0",
        "CREATE TABLE IF NOT EXISTS folders (folder BLOB PRIMARY KEY, version TEXT) WITHOUT ROWID",
        "CREATE TABLE IF NOT EXISTS files (folder BLOB, key BLOB, version TEXT, size INTEGER,"
        " digest BLOB, identities BLOB, PRIMARY KEY (folder, key)) WITHOUT ROWID",
        "CREATE TABLE IF NOT EXISTS histories (mailbox BLOB, delivery BLOB, flags TEXT, time REAL,"
        " in_junk, is_rescued, category, is_sorted, PRIMARY KEY (mailbox, delivery)) WITHOUT ROWID",
    ),
    (
        "ALTER TABLE items ADD COLUMN to_review DEFAULT 0",
        "ALTER TABLE items ADD COLUMN gone REAL DEFAULT 0",
        "CREATE INDEX items_to_review ON items (to_review) WHERE to_review",
        "CREATE INDEX items_by_delivery ON items (delivery)",
        "ALTER TABLE folders ADD COLUMN identity TEXT DEFAULT ''",
        "INSERT OR IGNORE INTO folders SELECT DISTINCT folder, '', '' FROM files",
        "ALTER TABLE histories RENAME TO deliveries",
        "ALTER TABLE deliveries RENAME COLUMN flags TO keywords",
        "ALTER TABLE deliveries ADD COLUMN label TEXT DEFAULT ''",
        "ALTER TABLE deliveries ADD COLUMN left_junk_at REAL DEFAULT 0",
        "ALTER TABLE deliveries ADD COLUMN arrived_at REAL DEFAULT 0",
        "ALTER TABLE deliveries ADD COLUMN is_discarded DEFAULT 0",
        "UPDATE deliveries SET label = 'ham' WHERE is_rescued AND NOT in_junk",
        "CREATE TABLE ledger (epoch TEXT, last_seq INTEGER, losses INTEGER)",
        "INSERT INTO ledger VALUES ('', 0, 0)",
    ),
    # Since when each folder or mailbox has not been there to watch.
    ("CREATE TABLE missing (name BLOB PRIMARY KEY, since REAL) WITHOUT ROWID",),
)


def migrate(database: Sqlite) -> None:
    """All steps that are lacking, or none."""
    if _stored_format(database) < len(_STEPS):
        with database.writing():
            for step in _STEPS[_stored_format(database) :]:
                for statement in step:
                    database.run(statement)
            database.run(f"PRAGMA user_version = {len(_STEPS)}")


def _stored_format(database: Sqlite) -> int:
    ((found,),) = database.run("PRAGMA user_version")
    if found > len(_STEPS):
        raise NewerFormat(f"{database.name} was written by a later version; upgrade spamfilter")
    return int(found)
