"""A backup is a ledger in one SQLite file, whichever database it came from."""

import tempfile
from pathlib import Path

from spamfilter.config import Config
from spamfilter.errors import InputProblem, NewerFormat, Problem, StateProblem
from spamfilter.store import schema
from spamfilter.store.database import Database, Sqlite
from spamfilter.store.ledger import BATCH, FILE_NAME, Ledger
from spamfilter.store.state import sync_directory

_SQLITE_MAGIC = b"SQLite format 3\0"


def write_backup(config: Config, file: Path) -> int:
    """Returns the number of reports. The file appears whole or not at all."""
    own = Path(config.state_dir, FILE_NAME)
    if not config.ledger:
        own.stat()  # a mistyped --state-dir must not replace a good backup with an empty one
    if file.resolve() == own.resolve():
        raise InputProblem(f"{file} is the ledger itself")
    replaces = file.exists() and file.stat().st_size > 0
    if replaces and not _begins_as_backup(file):
        raise InputProblem(f"{file} exists and is no backup, so it is left as it is")
    with (
        Ledger.open(config) as ledger,
        tempfile.TemporaryDirectory(dir=file.parent, prefix=".backup-") as folder,
    ):
        draft = Path(folder, "ledger")
        with Ledger(Sqlite(draft)) as copy:
            schema.prepare(copy.database)
            _copy(ledger.database, copy.database)
            count = copy.size()
        if replaces and not count:
            raise InputProblem(f"{ledger.name} is empty, so {file} is left as it is")
        draft.replace(file)
    sync_directory(file.parent)
    return count


def _begins_as_backup(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC


def open_backup(file: Path) -> Ledger:
    """Reads all of the file, and refuses it unless all of it is sound."""
    try:
        if not _begins_as_backup(file):
            raise StateProblem("it is another kind of file; if it is compressed, unpack it")
        backup = Ledger(Sqlite(file, read_only=True))
        schema.check_format(backup.database)
        if backup.database.run("PRAGMA integrity_check") != [("ok",)]:
            raise StateProblem("its pages do not fit together")
        seq = 0
        while reports := backup.after(seq):
            seq = reports[-1][0]
    except NewerFormat:
        raise
    except Problem as error:
        cause = str(error).removesuffix("; restore a backup")
        raise InputProblem(
            f"{file} is not a sound backup, so nothing was changed: {cause}"
        ) from None
    return backup


def restore_backup(backup: Ledger, config: Config) -> None:
    """Replaces the ledger's contents in one transaction. Running daemons follow."""
    try:
        with Ledger.open(config) as ledger:
            if not backup.size() and ledger.size():
                raise InputProblem(f"{backup.name} is empty, so the ledger is left as it is")
            _copy(backup.database, ledger.database)
    except NewerFormat:
        raise
    except StateProblem:
        for suffix in ("", "-wal", "-shm"):
            damaged = Path(config.state_dir, FILE_NAME + suffix)
            if damaged.exists():
                damaged.replace(damaged.with_name(f"damaged-{damaged.name}"))
        with Ledger.open(config) as ledger:
            _copy(backup.database, ledger.database)


def _copy(source: Database, target: Database) -> None:
    with source.reading(), target.writing():
        target.run("DELETE FROM reports")
        target.run("DELETE FROM traffic")
        seq, names = 0, schema.ROW_COLUMNS.split(", ")
        select = (
            f"SELECT {schema.ROW_COLUMNS} FROM reports WHERE seq > ? ORDER BY seq LIMIT {BATCH}"
        )
        while rows := source.run(select, (seq,)):
            typed = [tuple(map(_typed, names, row)) for row in rows]
            target.run_many(schema.INSERT_ROW, typed)
            seq = rows[-1][0]
        target.run_many(
            "INSERT INTO traffic VALUES (?, ?, ?, ?)", source.run("SELECT * FROM traffic")
        )
        ((key, head),) = source.run("SELECT stamp_key, head FROM ledger")
        target.run(
            "UPDATE ledger SET stamp_key = ?, head = ?, revision = ?",
            (key, head, schema.new_revision()),
        )


def _typed(column: str, value: object) -> object:
    """SQLite gives truth values as numbers, which PostgreSQL does not take."""
    return bool(value) if column in ("weak", "bulk") else value
