"""What this host's sources have seen, so that each action is reported once, across restarts.

It holds names, flags and hashes, never text. If it is lost, folders are read again as if for the
first time, and the ledger knows what it has already.
"""

from collections.abc import Iterable
from functools import lru_cache
from os import fsdecode, fsencode  # file names need not be UTF-8
from pathlib import Path
from typing import NamedTuple

from spamfilter.errors import NewerFormat
from spamfilter.feedback.meaning import DeliveryState
from spamfilter.ledger.database import Sqlite, batches, marks

FILE_NAME = "feedback.db"
# A message that is moved is missing from one folder before it is found in the next.
_GONE_SECONDS = 86400
_NAME_COLUMNS = {
    **dict.fromkeys(("folders", "items", "files"), "folder"),
    "deliveries": "mailbox",
    "missing": "name",
}
_STATE_COLUMNS = ", ".join(DeliveryState._fields)

# The stored format, as steps from an empty file. Append a step to change it.
_STEPS = (
    # Files from version 0.1.0 have these tables but no format number, hence IF NOT EXISTS.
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
    # When each folder or mailbox was first found missing.
    ("CREATE TABLE missing (name BLOB PRIMARY KEY, since REAL) WITHOUT ROWID",),
)


class Item(NamedTuple):
    """A message in a folder of a mailbox."""

    flags: frozenset[str] = frozenset()
    delivery: bytes = b""  # see `ReturnedMail.delivery`
    due: float = 0.0  # when it will have lain there long enough to count; 0 if never
    to_review: bool = False  # its labels must be given again


class FolderVersion(NamedTuple):
    contents: str = ""  # changes with any message or flag; empty if it must be read again
    identity: str = ""  # changes if another folder takes this one's name


class ReadFile(NamedTuple):
    """A file in a teaching folder, as it was when read."""

    version: str
    size: int = 0
    digest: bytes = b""
    identities: bytes = b""  # of its messages, joined


class SyncState:
    def __init__(self, state_dir: Path) -> None:
        self.database = Sqlite(state_dir / FILE_NAME)
        self.database.upgrade(_STEPS, _stored_format, "PRAGMA user_version = {}")
        self.database.allow_readers_beside_writer()
        self.database.run("PRAGMA synchronous = NORMAL")

    def close(self) -> None:
        self.database.close()

    # Folders of mailboxes

    def version(self, folder: str) -> FolderVersion | None:
        """What the folder looked like when it was last read. None if it never was."""
        select = "SELECT version, identity FROM folders WHERE folder = ?"
        rows = self.database.run(select, (fsencode(folder),))
        return FolderVersion(*rows[0]) if rows else None

    def set_version(self, folder: str, version: FolderVersion) -> None:
        self.database.run("REPLACE INTO folders VALUES (?, ?, ?)", (fsencode(folder), *version))

    def items(self, folder: str, keys: Iterable[str] | None = None) -> dict[str, Item]:
        """All, or only those with these keys."""
        if keys is None:
            return self._items(folder, "", "1", ())
        items: dict[str, Item] = {}
        for batch in batches(map(fsencode, keys)):
            items |= self._items(folder, "", f"key IN ({marks(batch)})", batch)
        return items

    def keys_due(self, folder: str, now: float) -> set[str]:
        due = self._items(folder, "INDEXED BY items_due", "due > 0 AND due <= ?", (now,))
        return {*due, *self._items(folder, "INDEXED BY items_to_review", "to_review", ())}

    def copies(self, folder: str, delivery: bytes) -> dict[str, Item]:
        return self._items(folder, "INDEXED BY items_by_delivery", "delivery = ?", (delivery,))

    def _items(
        self, folder: str, index: str, condition: str, values: Iterable[object]
    ) -> dict[str, Item]:
        rows = self.database.run(
            f"SELECT key, flags, delivery, due, to_review FROM items {index}"
            f" WHERE folder = ? AND NOT gone AND {condition}",
            (fsencode(folder), *values),
        )
        return {fsdecode(key): Item(_flag_set(flags), *rest) for key, flags, *rest in rows}

    def put_item(self, folder: str, key: str, item: Item) -> None:
        row = (fsencode(folder), fsencode(key), " ".join(item.flags), *item[1:])
        self.database.run("REPLACE INTO items VALUES (?, ?, ?, ?, ?, ?, 0)", row)

    def drop_items(self, folder: str, keys: Iterable[str], now: float) -> None:
        update = "UPDATE items SET gone = ?, due = 0, to_review = 0 WHERE folder = ? AND key = ?"
        self.database.run_many(update, [(now, fsencode(folder), fsencode(key)) for key in keys])

    def drop_folder(self, folder: str) -> None:
        for table in ("items", "folders"):
            self.database.run(f"DELETE FROM {table} WHERE folder = ?", (fsencode(folder),))

    def folders_due(self, now: float) -> set[str]:
        rows = self.database.run(
            "SELECT folder FROM items INDEXED BY items_due WHERE due > 0 AND due <= ? UNION"
            " SELECT folder FROM items INDEXED BY items_to_review WHERE to_review",
            (now,),
        )
        return {fsdecode(folder) for (folder,) in rows}

    def folders_with(self, mailbox: str, delivery: bytes) -> set[str]:
        """Those of the mailbox that hold the message, or did until lately."""
        rows = self.database.run("SELECT folder FROM items WHERE delivery = ?", (delivery,))
        folders = {fsdecode(folder) for (folder,) in rows}
        return {folder for folder in folders if f"{folder}/".startswith(f"{mailbox}/")}

    def places_of(self, message: bytes) -> list[tuple[str, str]]:
        """The folder and the key of each copy. A delivery begins with the message's identity."""
        select = "SELECT folder, key FROM items WHERE delivery BETWEEN ? AND ? AND NOT gone"
        rows = self.database.run(select, (message, message + b"\xff"))
        return [(fsdecode(folder), fsdecode(key)) for folder, key in rows]

    def review(self, mailbox: str, delivery: bytes) -> None:
        update = "UPDATE items SET to_review = 1 WHERE delivery = ? AND folder = ? AND NOT gone"
        folders = self.folders_with(mailbox, delivery)
        self.database.run_many(update, [(delivery, fsencode(folder)) for folder in folders])

    # Deliveries

    def delivery_state(self, mailbox: str, delivery: bytes) -> tuple[DeliveryState, float]:
        """With the time at which it last changed."""
        rows = self.database.run(
            f"SELECT time, {_STATE_COLUMNS} FROM deliveries WHERE mailbox = ? AND delivery = ?",
            (fsencode(mailbox), delivery),
        )
        if not rows:
            return DeliveryState(), 0.0
        time, *values = rows[0]
        fields = dict(zip(DeliveryState._fields, values, strict=True))
        fields["keywords"] = _flag_set(fields["keywords"])
        return DeliveryState(**fields), time

    def put_delivery_state(
        self, mailbox: str, delivery: bytes, state: DeliveryState, now: float
    ) -> None:
        fields = state._asdict() | {"keywords": " ".join(state.keywords)}
        row = (fsencode(mailbox), delivery, now, *fields.values())
        columns = f"mailbox, delivery, time, {_STATE_COLUMNS}"
        self.database.run(f"REPLACE INTO deliveries ({columns}) VALUES ({marks(row)})", row)

    # Teaching folders

    def files(self, folder: str) -> dict[str, ReadFile]:
        select = "SELECT key, version, size, digest, identities FROM files WHERE folder = ?"
        rows = self.database.run(select, (fsencode(folder),))
        return {fsdecode(row[0]): ReadFile(*row[1:]) for row in rows}

    def put_file(self, folder: str, key: str, file: ReadFile) -> None:
        row = (fsencode(folder), fsencode(key), *file)
        self.database.run("REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)", row)

    def drop_files(self, folder: str, keys: Iterable[str]) -> None:
        rows = [(fsencode(folder), fsencode(key)) for key in keys]
        self.database.run_many("DELETE FROM files WHERE folder = ? AND key = ?", rows)

    # Upkeep

    def follow(self, epoch: str, last_seq: int) -> int:
        """Records the ledger's position. Returns how many times the ledger has been rolled back.

        That happens when a backup is restored, by our command or by the database's own tools. Every
        known message is then marked to be read again.
        """
        ((known_epoch, known_seq, losses),) = self.database.run("SELECT * FROM ledger")
        if (known_epoch, known_seq) == (epoch, last_seq):
            return int(losses)
        if known_epoch and (known_epoch != epoch or known_seq > last_seq):
            losses += 1
            self.database.run("UPDATE items SET to_review = 1 WHERE NOT gone")
            self.database.run("UPDATE files SET version = '', identities = x''")
        self.database.run(
            "UPDATE ledger SET epoch = ?, last_seq = ?, losses = ?", (epoch, last_seq, losses)
        )
        return int(losses)

    def names(self) -> set[str]:
        """The names of all folders and mailboxes that have any state."""
        selects = (f"SELECT {column} FROM {table}" for table, column in _NAME_COLUMNS.items())
        return {fsdecode(name) for (name,) in self.database.run(" UNION ".join(selects))}

    def last_change(self, mailbox: str) -> float:
        select = "SELECT COALESCE(MAX(time), 0) FROM deliveries WHERE mailbox = ?"
        return float(self.database.run(select, (fsencode(mailbox),))[0][0])

    def note_missing(self, names: set[str], now: float) -> dict[str, float]:
        """Returns since when each of them has been missing."""
        with self.database.writing():
            before: dict[bytes, float] = dict(self.database.run("SELECT name, since FROM missing"))
            since = {name: before.get(fsencode(name), now) for name in names}
            self.database.run("DELETE FROM missing")
            self.database.insert("missing", "name, since", [(fsencode(n), since[n]) for n in since])
        return since

    def drop(self, names: Iterable[str]) -> None:
        """Deletes all state of these folders and mailboxes."""
        rows = [(fsencode(name),) for name in names]
        with self.database.writing():
            for table, column in _NAME_COLUMNS.items():
                self.database.run_many(f"DELETE FROM {table} WHERE {column} = ?", rows)

    def expire(self, now: float, kept_seconds: float) -> None:
        self.database.run("DELETE FROM deliveries WHERE time < ?", (now - kept_seconds,))
        self.database.run("DELETE FROM items WHERE gone AND gone < ?", (now - _GONE_SECONDS,))


@lru_cache(maxsize=256)
def _flag_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _stored_format(database: Sqlite) -> int:
    ((number,),) = database.run("PRAGMA user_version")
    if number > len(_STEPS):
        raise NewerFormat(f"{database.name} was written by a later version; upgrade spamfilter")
    return int(number)
