"""A backup is a ledger in one SQLite file, whichever database it came from."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from spamfilter.config import Config
from spamfilter.errors import InputProblem, NewerFormat, Problem, StateProblem
from spamfilter.ledger import migrations, rows, rules
from spamfilter.ledger.database import BATCH, Sqlite
from spamfilter.ledger.erasure import erase_as_in
from spamfilter.ledger.forgotten import Forgotten
from spamfilter.ledger.ledger import FILE_NAME, Ledger
from spamfilter.ledger.own_labels import disown_labels_of_signs
from spamfilter.ledger.rules import StoredRules, copied_rules
from spamfilter.ledger.state import sync_directory

_SQLITE_MAGIC = b"SQLite format 3\0"
_JOURNAL_MODE_AT, _WRITE_AHEAD_LOG = 18, 2  # in SQLite's header; a ledger in use has that mode
_DRAFT_PREFIX = "spamfilter-unfinished-backup-"
_DAMAGED_PREFIX = "damaged-"
_SMALL_TABLES = {
    "superseded": "seq",
    "expired": "digest",
    "traffic": "hour, run, marked, passed",
    **rules.TABLES,
}


def write_backup(config: Config, file: Path) -> int:
    """Returns the number of reports. The file appears whole or not at all."""
    if not config.ledger:
        # A mistyped --state-dir must not replace a good backup with an empty one.
        Path(config.state_dir, FILE_NAME).stat()
        if file.resolve().parent == Path(config.state_dir).resolve() and FILE_NAME in file.name:
            raise InputProblem(f"{file} would be taken for the ledger itself")
    replaces = file.exists() and not (file.is_file() and file.stat().st_size == 0)
    if replaces and not _is_backup(file):
        raise InputProblem(f"{file} exists and is no backup, so it is left as it is")
    with Ledger.open(config) as ledger, _draft_folder(file.parent) as folder:
        draft = folder / "ledger"
        with Ledger(Sqlite(draft)) as copy:
            migrations.migrate(copy.database)
            _copy(ledger, copy)
            count, is_empty = copy.size(), copy.is_empty()
        if replaces and (is_empty or (not count and _has_reports(file))):
            raise InputProblem(f"{ledger.name} is empty, so {file} is left as it is")
        draft.replace(file)
    sync_directory(file.parent)
    return count


@contextmanager
def _draft_folder(parent: Path) -> Iterator[Path]:
    """Locked while in use. An unlocked one was left by a crash or `kill -9`, and is removed."""
    for folder in parent.glob(f"{_DRAFT_PREFIX}*"):
        with suppress(OSError), _locked(folder):
            shutil.rmtree(folder)
    with tempfile.TemporaryDirectory(dir=parent, prefix=_DRAFT_PREFIX) as name, _locked(Path(name)):
        yield Path(name)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _sqlite_header(file: Path) -> bytes:
    """Empty if it is another kind of file."""
    file.stat()
    if not file.is_file():
        return b""
    with file.open("rb") as stream:
        header = stream.read(_JOURNAL_MODE_AT + 1)
    return header if header[:-1].startswith(_SQLITE_MAGIC) else b""


def _is_backup(file: Path) -> bool:
    """Not another program's database, and not the ledger of some state directory."""
    header = _sqlite_header(file)
    if not header or header[-1] == _WRITE_AHEAD_LOG:
        return False
    try:
        with closing(Sqlite(file, read_only=True)) as database:
            Ledger(database).stamp_key()
            return migrations.stored_format(database) > 0
    except NewerFormat:
        raise
    except Problem:
        return False


def _has_reports(backup: Path) -> bool:
    with closing(Sqlite(backup, read_only=True)) as database:
        return bool(database.run("SELECT 1 FROM reports LIMIT 1"))


def open_backup(file: Path) -> Ledger:
    """Reads all of the file, and refuses it unless all of it is sound. Never changes it."""
    try:
        if not _sqlite_header(file):
            raise StateProblem("it is another kind of file; if it is compressed, unpack it")
        database = Sqlite(file, read_only=True)
        if not migrations.stored_format(database):
            raise StateProblem("it is not a spamfilter ledger")
        if database.run("PRAGMA integrity_check") != [("ok",)]:
            raise StateProblem("its pages do not fit together")
        database.continue_on_a_copy()
        migrations.migrate(database)
        backup = Ledger(database)
        for _ in backup.every_entry():
            pass  # a damaged one raises
    except NewerFormat:
        raise
    except Problem as error:
        cause = str(error).removesuffix("; restore a backup")
        raise InputProblem(
            f"{file} is not a sound backup, so nothing was changed: {cause}"
        ) from None
    return backup


def restore_backup(backup: Ledger, config: Config) -> None:
    """Replaces the ledger's contents in one transaction. Running daemons follow.

    What people have had erased since the backup stays erased, and a stopped login stays stopped.
    """
    disown_labels_of_signs(backup.database, config)
    with suppress(StateProblem):  # this host's copy serves where the ledger is damaged or gone
        StoredRules(backup.database).keep_stops(copied_rules(Path(config.state_dir)))
    try:
        with Ledger.open(config) as ledger:
            if not backup.size() and ledger.size():
                raise InputProblem(f"{backup.name} is empty, so the ledger is left as it is")
            live = StoredRules(ledger.database)
            StoredRules(backup.database).keep_stops(live.in_force(), live.stops())
            erase_as_in(backup, ledger)
            _restore(backup, ledger)
    except NewerFormat:
        raise
    except StateProblem:
        for suffix in ("", "-wal", "-shm"):
            damaged = Path(config.state_dir, FILE_NAME + suffix)
            if damaged.exists():
                damaged.replace(damaged.with_name(_DAMAGED_PREFIX + damaged.name))
        with Ledger.open(config) as ledger:
            _restore(backup, ledger)


def damaged_files(state_dir: Path) -> list[Path]:
    """The files of a damaged ledger, which a restore has set aside."""
    return sorted(state_dir.glob(f"{_DAMAGED_PREFIX}{FILE_NAME}*"))


def _restore(backup: Ledger, ledger: Ledger) -> None:
    # Keep the newer clock. With the backup's, retention would be late by the backup's age.
    backup.raise_clock(ledger.clock())
    _copy(backup, ledger)


def _copy(original: Ledger, copy: Ledger) -> None:
    """Copies all but the history, in one transaction."""
    source, target = original.database, copy.database
    with source.reading(), target.writing():
        for table in ("reports", *_SMALL_TABLES):
            target.run(f"DELETE FROM {table}")
        seq, is_boolean = 0, [name in rows.BOOLEAN_COLUMNS for name in rows.COLUMNS.split(", ")]
        select = f"SELECT {rows.COLUMNS} FROM reports WHERE seq > ? ORDER BY seq LIMIT {BATCH}"
        while page := source.run(select, (seq,)):
            # SQLite gives truth values as numbers, which PostgreSQL does not take.
            typed = [
                [bool(v) if b else v for b, v in zip(is_boolean, r, strict=True)] for r in page
            ]
            target.insert("reports", rows.COLUMNS, typed)
            seq = page[-1][0]
        # The target's tombstones are kept, so a report erased since the backup stays erased.
        for table, columns in (_SMALL_TABLES | {"tombstones": "digest"}).items():
            target.insert(table, columns, source.run(f"SELECT {columns} FROM {table}"))
        Forgotten.load(source).store(target)
        (facts,) = source.run("SELECT stamp_key, last_seq, clock, rules_revision FROM ledger")
        columns = "stamp_key = ?, last_seq = ?, clock = ?, rules_revision = ?, epoch = ?"
        target.run(f"UPDATE ledger SET {columns}", (*facts, migrations.new_token()))
        copy.new_generation()
    target.scrub()
