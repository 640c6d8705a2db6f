"""Who gave which label to which message, when and how.

Reports are only appended or erased. The trainer learns an appended report in place. Any change to
the reports that were in force gives the ledger a new revision, which tells the trainer of every
host that its model must be rebuilt.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from pathlib import Path
from types import TracebackType
from typing import Self

from msgspec.structs import replace

from spamfilter import metrics
from spamfilter.classifier.reports import CLASSES, EVERYONE, IMPORT, SPAM, Report
from spamfilter.config import Config
from spamfilter.errors import ConfigProblem, StateProblem
from spamfilter.ledger import precedence, rows
from spamfilter.ledger.database import BATCH, Database, Row, Sqlite, batches, marks
from spamfilter.ledger.forgotten import Forgotten
from spamfilter.ledger.migrations import migrate, new_token, refuse_newer
from spamfilter.ledger.model_file import Position
from spamfilter.ledger.precedence import STORED_COLUMNS, Outcome, StoredReport
from spamfilter.ledger.rows import OBSERVATIONS, Entry
from spamfilter.reputation.aliases import Alias

FILE_NAME = "ledger.db"
IN_FORCE = "NOT EXISTS (SELECT 1 FROM superseded WHERE superseded.seq = reports.seq)"
_SHOWN = f"{IN_FORCE} AND label NOT IN {OBSERVATIONS}"

DILUTION = 20  # earlier reports that a bulk import is mixed into, for each of its own
_PAGE = 10_000  # short rows in memory at once
_SMALL_TABLES = {"superseded": "seq", "expired": "digest", "traffic": "hour, run, marked, passed"}
_ByMessage = defaultdict[bytes, list[StoredReport]]


class Ledger:
    def __init__(self, database: Database) -> None:
        self.database = database

    @classmethod
    def open(cls, config: Config) -> Self:
        """Creates the ledger if there is none, and migrates an older one."""
        if config.ledger:
            database = _postgres(config.ledger)
            migrate(database)
            return cls(database)
        file = Sqlite(Path(config.state_dir, FILE_NAME))
        migrate(file)
        file.allow_readers_beside_writer()
        return cls(file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()

    @property
    def name(self) -> str:
        """Without any password."""
        return self.database.name

    # Reading

    def stamp_key(self) -> bytes:
        return bytes(self.database.run("SELECT stamp_key FROM ledger")[0][0])

    def epoch(self) -> str:
        return str(self.database.run("SELECT epoch FROM ledger")[0][0])

    def position(self) -> Position:
        """Also notices that another host has migrated the ledger, so every write begins here."""
        ((found, *position),) = self.database.run(
            "SELECT format, revision, last_seq,"
            " COALESCE((SELECT time FROM reports WHERE seq = last_seq), 0.0) FROM ledger"
        )
        refuse_newer(self.database, found)
        return Position(*position)

    def generation(self) -> str:
        """Changes when no host may start from a checkpoint."""
        return str(self.database.run("SELECT generation FROM ledger")[0][0])

    def clock(self) -> float:
        """The time by which retention goes: see `retention.advance_clock`."""
        return float(self.database.run("SELECT clock FROM ledger")[0][0])

    def sizes(self) -> dict[int, int]:
        return dict(self.database.run("SELECT seq, size FROM reports"))

    def arrivals(self) -> Iterator[Row]:
        """The number, identity, bulk flag, source and time of each entry that is in force."""
        select = (
            f"SELECT seq, message, bulk, source, time FROM reports WHERE seq > ? AND {IN_FORCE}"
        )
        seq = 0
        while page := self.database.run(f"{select} ORDER BY seq LIMIT {_PAGE}", (seq,)):
            yield from page
            seq = page[-1][0]

    def stated_since(self, time: float) -> list[tuple[str, bytes, str]]:
        """The user, message and label of each stated report of spam or ham that is in force."""
        condition = f"NOT weak AND time >= ? AND label IN {CLASSES} AND {IN_FORCE}"
        select = f"SELECT reporter, message, label FROM reports WHERE {condition}"
        return self.database.run(select, (time,))

    def corrections(self, scanned_since: float) -> list[tuple[str, str]]:
        """The verdict and the label for each message of which a person stated the opposite."""
        found = self.database.run(
            "SELECT DISTINCT verdict, label, message FROM reports WHERE scanned >= ?"
            f" AND label IN {CLASSES} AND (verdict = '{SPAM}') <> (label = '{SPAM}')"
            f" AND NOT weak AND {IN_FORCE}",
            (scanned_since,),
        )
        return [(verdict, label) for verdict, label, _ in found]

    def time_of(self, seq: int) -> float:
        """0 if there is no such report. Another time shows that its number was used again."""
        found = self.database.run("SELECT time FROM reports WHERE seq = ?", (seq,))
        return float(found[0][0]) if found else 0.0

    def after(
        self, seq: int, limit: int = BATCH, with_bulk: bool = True
    ) -> list[tuple[int, Entry]]:
        """The next reports that are in force, with their numbers."""
        wanted = f"seq > ? AND {IN_FORCE} AND (? OR NOT bulk) ORDER BY seq LIMIT ?"
        condition = f"seq IN (SELECT seq FROM reports WHERE {wanted}) ORDER BY seq"
        return self._reports(condition, (seq, with_bulk, limit))

    def fetch(self, seqs: Sequence[int]) -> list[Entry]:
        """Those of the reports that still exist, in the order given."""
        found = self.numbered(seqs)
        return [found[seq] for seq in seqs if seq in found]

    def numbered(self, seqs: Sequence[int]) -> dict[int, Entry]:
        return dict(self._reports(f"seq IN ({marks(seqs)})", seqs))

    def size(self) -> int:
        """The number of reports in force."""
        return int(self.database.run(f"SELECT COUNT(*) FROM reports WHERE {_SHOWN}")[0][0])

    def counts(self) -> dict[str, int]:
        """Messages by label."""
        select = f"SELECT label, COUNT(DISTINCT message) FROM reports WHERE {_SHOWN}"
        found = self.database.run(f"{select} GROUP BY label")
        return dict.fromkeys(CLASSES, 0) | dict(sorted(found))

    def recent(
        self, limit: int, user: str | None = None, since: float = 0.0, before: int = 1 << 62
    ) -> list[tuple[int, Report]]:
        """The newest first. `before` is a report's number."""
        whose, users = ("TRUE", ()) if user is None else ("reporter = ?", (user,))
        condition = f"{whose} AND time >= ? AND seq < ? AND {_SHOWN} ORDER BY seq DESC LIMIT ?"
        found = self._reports(condition, (*users, since, before, limit))
        return [(seq, report) for seq, report in found if isinstance(report, Report)]

    def about(self, messages: Iterable[bytes]) -> _ByMessage:
        """The reports in force on each of these messages."""
        return self._by_message(messages, _SHOWN)

    def stored_about(self, messages: Iterable[bytes]) -> _ByMessage:
        """Also the superseded reports, and the observations."""
        return self._by_message(messages, "TRUE")

    def _by_message(self, messages: Iterable[bytes], condition: str) -> _ByMessage:
        found: _ByMessage = defaultdict(list)
        for batch in batches(set(messages)):
            for stored in self._stored(f"message IN ({marks(batch)}) AND {condition}", batch):
                found[stored.message].append(stored)
        return found

    def about_range(self, lowest: bytes, highest: bytes) -> list[StoredReport]:
        """The reports in force on the messages whose identities lie between these."""
        return self._stored(f"message BETWEEN ? AND ? AND {_SHOWN}", (lowest, highest))

    def by_user(self, user: str, since: float) -> list[StoredReport]:
        return self._stored("reporter = ? AND time >= ?", (user, since))

    def stated_at(self, time: float, source: str) -> list[StoredReport]:
        return self._stored("source = ? AND time = ? AND NOT weak", (source, time))

    def with_label(self, label: str) -> list[StoredReport]:
        return self._stored("label = ?", (label,))

    def every_report(self) -> Iterator[tuple[int, Entry]]:
        """In force or not, with its number."""
        seq = 0
        while page := self._reports(f"seq > ? ORDER BY seq LIMIT {BATCH}", (seq,)):
            yield from page
            seq = page[-1][0]

    def all_stored(self, in_force: bool) -> list[StoredReport]:
        return self._stored(IN_FORCE if in_force else f"NOT {IN_FORCE}")

    def _stored(self, condition: str, values: Sequence[object] = ()) -> list[StoredReport]:
        """The oldest first."""
        select = f"SELECT {STORED_COLUMNS} FROM reports WHERE {condition} ORDER BY seq"
        return [StoredReport(*row) for row in self.database.run(select, values)]

    def _reports(self, condition: str, values: Sequence[object]) -> list[tuple[int, Entry]]:
        reports = []
        select = f"SELECT {rows.COLUMNS} FROM reports WHERE {condition}"
        for row in self.database.run(select, values):
            try:
                reports.append((row[0], rows.from_row(row)))
            except ValueError:
                text = f"{self.name} is damaged (report {row[0]}); restore a backup"
                raise StateProblem(text) from None
        return reports

    # Writing

    def add(self, reports: Sequence[Entry]) -> list[Outcome]:
        """Stores up to `BATCH` reports, all or none. They are durable when this returns."""
        if not reports:
            return []
        with self.database.writing():
            seq = last_stored = self.position().seq
            about = self.stored_about(report.message for report in reports)
            added, superseded = [], set()
            outcomes: list[Outcome] = []
            for report, admitted in zip(reports, self._admitted(reports), strict=True):
                entries = about[report.message]
                before = after = precedence.in_force(entries)
                if admitted and precedence.is_news(report, entries):
                    seq += 1
                    added.append((seq, admitted))
                    entries.append(StoredReport.of(seq, report))
                    after = precedence.in_force(entries)
                    superseded |= {e.seq for e in (*before, entries[-1]) if e not in after}
                outcomes.append(precedence.outcome(report, before, after))
            if added:
                self.database.insert("reports", rows.COLUMNS, [rows.to_row(*a) for a in added])
                self.database.insert("superseded", "seq", [(old,) for old in superseded])
                self.database.run("UPDATE ledger SET last_seq = ?", (seq,))
            if any(old <= last_stored for old in superseded) or any(
                isinstance(r, Report) and r.bulk for _, r in added
            ):
                self._new_revision()
        return outcomes

    def forget_messages(self, messages: Sequence[bytes], user: str | None = None) -> int:
        """Erases everyone's reports on these messages, or one user's. Returns how many."""
        found = self.stored_about(messages).values()
        return self.erase([e for entries in found for e in entries if user in (None, e.user)])

    def forget_user(self, user: str, since: float = 0.0) -> int:
        return self.erase(self.by_user(user, since))

    def forget(self, forgotten: Forgotten, received: Container[bytes] = ()) -> int:
        """Erases these users' reports and mail, and takes their addresses out of other mail.

        `received` has further messages that are known to be theirs. Returns how many were erased.
        """
        erased, rewritten = [], []
        for seq, report in self.every_report():
            left = forgotten.remainder(report)
            if not left or (report.user == EVERYONE and report.message in received):
                erased.append(StoredReport.of(seq, report))
            elif left is not report:
                rewritten.append((seq, left))
            if len(rewritten) == BATCH:
                self.rewrite(rewritten)
                rewritten = []
        self.rewrite(rewritten)
        return self.erase(erased)

    def rewrite(self, reports: Sequence[tuple[int, Entry]]) -> None:
        """Replaces what these reports hold of their messages."""
        if reports:
            with self.database.writing():
                self.position()  # refuses a ledger that another host has migrated
                values = [(*rows.to_row(*each)[1:3], each[0]) for each in reports]
                update = "UPDATE reports SET size = ?, extract = ? WHERE seq = ?"
                self.database.run_many(update, values)
                self._new_generation()

    def erase_as_in(self, other: "Ledger") -> None:
        """Erases what people have had erased from another ledger, of which this is a backup."""
        with other.database.reading():
            forgotten = Forgotten.load(other.database)
            buried = {bytes(d) for (d,) in other.database.run("SELECT digest FROM tombstones")}
            buried -= set(map(_tombstone, other._stored("TRUE")))  # a person gave these again
        with self.database.writing():
            forgotten.store(self.database)
            self.database.insert("tombstones", "digest", [(digest,) for digest in buried])
        self.erase([entry for entry in self._stored("TRUE") if _tombstone(entry) in buried])
        if forgotten.latest:
            self.forget(forgotten)

    def erase(
        self,
        entries: Sequence[StoredReport],
        without_tombstones: Sequence[StoredReport] = (),
        is_expiry: bool = False,
    ) -> int:
        """Returns how many were erased. What they had superseded comes back into force."""
        every = [*entries, *without_tombstones]
        if not every:
            return 0
        with self.database.writing():
            self.position()  # refuses a ledger that another host has migrated
            self._delete("reports", every)
            table = "expired" if is_expiry else "tombstones"
            self.database.insert(table, "digest", [(_tombstone(e),) for e in entries])
            left = self.stored_about(entry.message for entry in every).values()
            self._delete("superseded", [*every, *(e for on_one in left for e in on_one)])
            self.database.insert("superseded", "seq", [(e.seq,) for e in _not_in_force(left)])
            self._new_revision()
        self.database.scrub()
        return sum(entry.label not in OBSERVATIONS for entry in every)

    def raise_clock(self, time: float) -> None:
        """The clock never goes back."""
        with self.database.writing():
            self.database.run("UPDATE ledger SET clock = ? WHERE clock < ?", (time, time))

    def replace_with(self, other: "Ledger") -> None:
        """Copies all but the history, in one transaction."""
        source, target = other.database, self.database
        with source.reading(), target.writing():
            for table in ("reports", *_SMALL_TABLES):
                target.run(f"DELETE FROM {table}")
            seq, is_boolean = 0, [name in rows.BOOLEAN_COLUMNS for name in rows.COLUMNS.split(", ")]
            select = f"SELECT {rows.COLUMNS} FROM reports WHERE seq > ? ORDER BY seq LIMIT {BATCH}"
            while found := source.run(select, (seq,)):
                # SQLite gives truth values as numbers, which PostgreSQL does not take.
                typed = [
                    [bool(v) if b else v for b, v in zip(is_boolean, r, strict=True)] for r in found
                ]
                target.insert("reports", rows.COLUMNS, typed)
                seq = found[-1][0]
            # We keep our own tombstones too: a report given and erased since a backup stays erased.
            for table, columns in (_SMALL_TABLES | {"tombstones": "digest"}).items():
                target.insert(table, columns, source.run(f"SELECT {columns} FROM {table}"))
            Forgotten.load(source).store(target)
            (facts,) = source.run("SELECT stamp_key, last_seq, clock FROM ledger")
            update = "UPDATE ledger SET stamp_key = ?, last_seq = ?, clock = ?, epoch = ?"
            target.run(update, (*facts, new_token()))
            self._new_generation()
        target.scrub()

    def revise(self) -> None:
        """Makes every host rebuild its model from the first report."""
        with self.database.writing():
            self._new_generation()

    def _admitted(self, reports: Sequence[Entry]) -> list[Entry | None]:
        """What may be stored of each.

        Only a person's fresh action gives an erased report anew. Mail that lies there cannot.
        """
        is_unasked = [
            not isinstance(r, Report) or r.inferred or r.as_of is not None for r in reports
        ]
        if not any(is_unasked):
            return list(reports)
        digests = [_tombstone(report) if report.label != Alias.label else b"" for report in reports]
        erased = {
            bytes(digest)
            for table in ("tombstones", "expired")
            for (digest,) in self.database.run(
                f"SELECT digest FROM {table} WHERE digest IN ({marks(digests)})", digests
            )
        }
        forgotten = Forgotten.load(self.database)
        return [
            (None if digest in erased else forgotten.remainder(report)) if unasked else report
            for report, digest, unasked in zip(reports, digests, is_unasked, strict=True)
        ]

    def _delete(self, table: str, entries: Iterable[StoredReport]) -> None:
        self.database.run_many(f"DELETE FROM {table} WHERE seq = ?", [(e.seq,) for e in entries])

    def _new_generation(self) -> None:
        """No checkpoint fits after this."""
        self.database.run("UPDATE ledger SET generation = ?", (new_token(),))
        self._new_revision()

    def _new_revision(self) -> None:
        self.database.run("UPDATE ledger SET revision = ?", (new_token(),))


def _not_in_force(by_message: Iterable[list[StoredReport]]) -> Iterator[StoredReport]:
    for entries in by_message:
        yield from set(entries).difference(precedence.in_force(entries))


def _tombstone(report: Entry | StoredReport) -> bytes:
    text = f"{report.user}\0{report.label}\0".encode(errors="replace")
    return hashlib.sha256(text + report.message).digest()[:16]


def _postgres(url: str) -> Database:
    try:
        from spamfilter.ledger.postgres import Postgres
    except ImportError:
        raise ConfigProblem("a PostgreSQL ledger needs spamfilter's postgresql extra") from None
    return Postgres(url)


# Counts by label and outcome, or by "skipped" and the reason.
Tally = Counter[tuple[str, str]]


def submit(
    ledger: Ledger,
    reports: Iterable[Entry],
    is_sorted_by_label: Callable[[Report], bool] = lambda _: False,
) -> Tally:
    """The one way into the ledger. Stores the entries durably, a batch at a time.

    Many reports in a row that are sorted by label would skew the learner. If the first batch has
    that many, all such reports are stored as a bulk import, which a rebuild shuffles.
    """
    tally: Tally = Counter()
    is_bulk = None
    for batch in batches(reports):
        if is_bulk is None:
            count = sum(isinstance(each, Report) and is_sorted_by_label(each) for each in batch)
            is_bulk = count > 0 and count >= min(500, max(10, ledger.size() // DILUTION))
        batch = [
            replace(each, bulk=each.source == IMPORT or (is_bulk and is_sorted_by_label(each)))
            if isinstance(each, Report)
            else each
            for each in batch
        ]
        for report, outcome in zip(batch, ledger.add(batch), strict=True):
            if report.label not in OBSERVATIONS:
                tally[report.label, outcome] += 1
            if metrics.FEEDBACK.is_declared(report.label, outcome):
                metrics.FEEDBACK.add(report.label, outcome)
    return tally
