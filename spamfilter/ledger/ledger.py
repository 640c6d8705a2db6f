"""Who gave which label to which message, when and how.

An entry is a report, or one of the observations that `rows` describes. Entries are only appended or
erased. The trainer learns an appended entry in place. Any change to the entries that were in force
gives the ledger a new revision, which tells the trainer of every host to rebuild its model.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import msgspec

from spamfilter.classifier.reports import CLASSES, EVERYONE, SPAM, Report
from spamfilter.config import Config
from spamfilter.errors import ConfigProblem, StateProblem
from spamfilter.learning.model import Entry
from spamfilter.ledger import precedence, rows
from spamfilter.ledger.database import BATCH, Database, Row, Sqlite, batches, marks
from spamfilter.ledger.forgotten import Forgotten
from spamfilter.ledger.migrations import migrate, new_token, refuse_newer
from spamfilter.ledger.model_file import Position
from spamfilter.ledger.own_labels import disown_labels_of_signs
from spamfilter.ledger.precedence import Outcome, StoredEntry
from spamfilter.ledger.rows import OBSERVATIONS
from spamfilter.mail.message import Fields
from spamfilter.reputation.aliases import Alias

FILE_NAME = "ledger.db"
IN_FORCE = "NOT EXISTS (SELECT 1 FROM superseded WHERE superseded.seq = reports.seq)"
_LIVE_REPORT = f"{IN_FORCE} AND label NOT IN {OBSERVATIONS}"  # a report that is in force

_PAGE = 10_000  # short rows in memory at once
_STORED_COLUMNS = "seq, message, label, reporter, weak, time, source"  # of a `StoredEntry`

_ByMessage = defaultdict[bytes, list[StoredEntry]]


class _Header(msgspec.Struct):
    """Decodes only an extract's header. Decoding the rest would take most of a search's time."""

    headers: Fields = []


_decode_header = msgspec.msgpack.Decoder(_Header).decode


class Ledger:
    def __init__(self, database: Database) -> None:
        self.database = database

    @classmethod
    def open(cls, config: Config) -> Self:
        """Creates the ledger if there is none, and migrates an older one."""
        if config.ledger:
            database = _postgres(config.ledger)
            migrate(database)
        else:
            database = file = Sqlite(Path(config.state_dir, FILE_NAME))
            migrate(file)
            file.allow_readers_beside_writer()
        disown_labels_of_signs(database, config)
        return cls(database)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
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
        """Raises if another host has migrated the ledger to a newer format."""
        ((stored_format, *position),) = self.database.run(
            "SELECT format, revision, last_seq,"
            " COALESCE((SELECT time FROM reports WHERE seq = last_seq), 0.0) FROM ledger"
        )
        refuse_newer(self.database, stored_format)
        return Position(*position)

    def generation(self) -> str:
        """A token that changes whenever every host's checkpoints become unfit for use."""
        return str(self.database.run("SELECT generation FROM ledger")[0][0])

    def clock(self) -> float:
        """The time that retention uses: see `retention.advance_clock`."""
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

    def reporters(self) -> dict[str, float]:
        """Each user who has a report, stated or inferred, with the time of their latest."""
        latest = (
            "SELECT time FROM reports WHERE reporter = users.reporter"
            f" AND label NOT IN {OBSERVATIONS} ORDER BY time DESC LIMIT 1"
        )
        users = "SELECT DISTINCT reporter FROM reports WHERE reporter > ?"
        selected = self.database.run(
            f"SELECT reporter, ({latest}) FROM ({users}) AS users", (EVERYONE,)
        )
        return {user: time for user, time in selected if time is not None}

    def users(self) -> list[str]:
        """Every user who has an entry of any kind."""
        return [user for (user,) in self.database.run("SELECT DISTINCT reporter FROM reports")]

    def corrections(self, scanned_since: float) -> list[tuple[str, str]]:
        """The verdict and the label for each message of which a person stated the opposite."""
        selected = self.database.run(
            "SELECT DISTINCT verdict, label, message FROM reports WHERE scanned >= ?"
            f" AND label IN {CLASSES} AND (verdict = '{SPAM}') <> (label = '{SPAM}')"
            f" AND NOT weak AND {IN_FORCE}",
            (scanned_since,),
        )
        return [(verdict, label) for verdict, label, _ in selected]

    def time_of(self, seq: int) -> float:
        """0 if there is no such entry. A changed time shows that a restore reused the number."""
        selected = self.database.run("SELECT time FROM reports WHERE seq = ?", (seq,))
        return float(selected[0][0]) if selected else 0.0

    def after(
        self, seq: int, limit: int = BATCH, with_bulk: bool = True
    ) -> list[tuple[int, Entry]]:
        """The next entries that are in force, with their numbers."""
        wanted = f"seq > ? AND {IN_FORCE} AND (? OR NOT bulk) ORDER BY seq LIMIT ?"
        condition = f"seq IN (SELECT seq FROM reports WHERE {wanted}) ORDER BY seq"
        return self._entries(condition, (seq, with_bulk, limit))

    def fetch(self, seqs: Sequence[int]) -> list[Entry]:
        """Those of the entries that still exist, in the order given."""
        by_seq = self.numbered(seqs)
        return [by_seq[seq] for seq in seqs if seq in by_seq]

    def numbered(self, seqs: Sequence[int]) -> dict[int, Entry]:
        return dict(self._entries(f"seq IN ({marks(seqs)})", seqs))

    def size(self) -> int:
        """The number of reports in force."""
        return int(self.database.run(f"SELECT COUNT(*) FROM reports WHERE {_LIVE_REPORT}")[0][0])

    def is_empty(self) -> bool:
        return not self.size() and not self.database.run("SELECT 1 FROM rules LIMIT 1")

    def counts(self) -> dict[str, int]:
        """Messages by label."""
        select = f"SELECT label, COUNT(DISTINCT message) FROM reports WHERE {_LIVE_REPORT}"
        selected = self.database.run(f"{select} GROUP BY label")
        return dict.fromkeys(CLASSES, 0) | dict(sorted(selected))

    def recent(
        self, limit: int, user: str | None = None, since: float = 0.0, before: int = 1 << 62
    ) -> list[tuple[int, Report]]:
        """The newest first. `before` is a report's number."""
        whose, users = ("TRUE", ()) if user is None else ("reporter = ?", (user,))
        wanted = f"{whose} AND time >= ? AND seq < ? AND {_LIVE_REPORT} ORDER BY seq DESC LIMIT ?"
        condition = f"seq IN (SELECT seq FROM reports WHERE {wanted}) ORDER BY seq DESC"
        entries = self._entries(condition, (*users, since, before, limit))
        return [(seq, entry) for seq, entry in entries if isinstance(entry, Report)]

    def numbers_before(self, seq: int, user: str | None = None) -> Iterator[list[int]]:
        """Yields batches of entry numbers below `seq`, the newest first: all, or one user's."""
        select = "SELECT seq FROM reports WHERE seq < ?"
        if user is not None:  # the index by user is not ordered by number, so sort only once
            theirs = self.database.run(f"{select} AND reporter = ? ORDER BY seq DESC", (seq, user))
            yield from batches((number for (number,) in theirs), BATCH)
            return
        while page := self.database.run(f"{select} ORDER BY seq DESC LIMIT {BATCH}", (seq,)):
            yield [number for (number,) in page]
            seq = page[-1][0]

    def headers(self, seqs: Sequence[int], label: str, since: float) -> dict[int, Fields]:
        """The header fields of those entries that are reports in force and not older than `since`.

        An empty `label` matches every label.
        """
        wanted = f"seq IN ({marks(seqs)}) AND ? IN ('', label) AND time >= ? AND {_LIVE_REPORT}"
        select = f"SELECT seq, extract FROM reports WHERE {wanted} ORDER BY seq DESC"
        selected = self.database.run(select, (*seqs, label, since))
        try:
            return {seq: _decode_header(extract).headers for seq, extract in selected}
        except (msgspec.DecodeError, TypeError):
            raise StateProblem(f"{self.name} is damaged; restore a backup") from None

    def about(self, messages: Iterable[bytes]) -> _ByMessage:
        """The reports in force on each of these messages."""
        return self._by_message(messages, _LIVE_REPORT)

    def stored_about(self, messages: Iterable[bytes]) -> _ByMessage:
        """All entries on each message, including superseded reports and observations."""
        return self._by_message(messages, "TRUE")

    def _by_message(self, messages: Iterable[bytes], condition: str) -> _ByMessage:
        by_message: _ByMessage = defaultdict(list)
        for batch in batches(set(messages)):
            for stored in self._stored(f"message IN ({marks(batch)}) AND {condition}", batch):
                by_message[stored.message].append(stored)
        return by_message

    def about_range(self, lowest: bytes, highest: bytes) -> list[StoredEntry]:
        """The reports in force on the messages whose identities lie between these."""
        return self._stored(f"message BETWEEN ? AND ? AND {_LIVE_REPORT}", (lowest, highest))

    def by_user(self, user: str, since: float) -> list[StoredEntry]:
        return self._stored("reporter = ? AND time >= ?", (user, since))

    def by_number(self, seq: int) -> list[StoredEntry]:
        return self._stored("seq = ?", (seq,))

    def superseded_messages(self) -> set[bytes]:
        """The messages that have a superseded entry."""
        select = "SELECT message FROM reports WHERE seq IN (SELECT seq FROM superseded)"
        return {message for (message,) in self.database.run(select)}

    def stated_at(self, time: float, source: str) -> list[StoredEntry]:
        return self._stored("source = ? AND time = ? AND NOT weak", (source, time))

    def with_label(self, label: str) -> list[StoredEntry]:
        return self._stored("label = ?", (label,))

    def every_entry(self) -> Iterator[tuple[int, Entry]]:
        """Each entry with its number, in force or not."""
        seq = 0
        while page := self._entries(f"seq > ? ORDER BY seq LIMIT {BATCH}", (seq,)):
            yield from page
            seq = page[-1][0]

    def all_stored(self, in_force: bool) -> list[StoredEntry]:
        return self._stored(IN_FORCE if in_force else f"NOT {IN_FORCE}")

    def stored(self) -> list[StoredEntry]:
        return self._stored("TRUE")

    def _stored(self, condition: str, values: Sequence[object] = ()) -> list[StoredEntry]:
        """The oldest first."""
        select = f"SELECT {_STORED_COLUMNS} FROM reports WHERE {condition} ORDER BY seq"
        return [StoredEntry(*row) for row in self.database.run(select, values)]

    def _entries(self, condition: str, values: Sequence[object]) -> list[tuple[int, Entry]]:
        entries = []
        select = f"SELECT {rows.COLUMNS} FROM reports WHERE {condition}"
        for row in self.database.run(select, values):
            try:
                entries.append((row[0], rows.from_row(row)))
            except ValueError:
                text = f"{self.name} is damaged (report {row[0]}); restore a backup"
                raise StateProblem(text) from None
        return entries

    # Writing

    @contextmanager
    def writing(self) -> Iterator[Position]:
        """A transaction. Raises if another host has migrated the ledger to a newer format."""
        with self.database.writing():
            yield self.position()

    def add(self, entries: Sequence[Entry]) -> list[Outcome]:
        """Stores up to `BATCH` entries, all or none. They are durable when this returns."""
        if not entries:
            return []
        with self.writing() as position:
            seq = last_stored = position.seq
            about = self.stored_about(entry.message for entry in entries)
            added, superseded = [], set()
            outcomes: list[Outcome] = []
            for entry, admitted in zip(entries, self._admitted(entries), strict=True):
                stored = about[entry.message]
                before = after = precedence.in_force(stored)
                if admitted and precedence.is_news(entry, stored):
                    seq += 1
                    added.append((seq, admitted))
                    stored.append(StoredEntry.of(seq, entry))
                    after = precedence.in_force(stored)
                    superseded |= {e.seq for e in (*before, stored[-1]) if e not in after}
                outcomes.append(precedence.outcome(entry, before, after))
            if added:
                self.database.insert("reports", rows.COLUMNS, [rows.to_row(*a) for a in added])
                self.database.insert("superseded", "seq", [(old,) for old in superseded])
                self.database.run("UPDATE ledger SET last_seq = ?", (seq,))
            if any(old <= last_stored for old in superseded) or any(
                isinstance(entry, Report) and entry.bulk for _, entry in added
            ):
                self._new_revision()
        return outcomes

    def forget_messages(self, messages: Sequence[bytes], user: str | None = None) -> int:
        """Erases everyone's entries on these messages, or one user's. Counts the reports."""
        by_message = self.stored_about(messages).values()
        return self.erase([e for entries in by_message for e in entries if user in (None, e.user)])

    def forget_user(self, user: str, since: float = 0.0) -> int:
        return self.erase(self.by_user(user, since))

    def rewrite(self, entries: Sequence[tuple[int, Entry]]) -> None:
        """Overwrites the stored message content of these entries."""
        if entries:
            with self.writing():
                values = [(*rows.to_row(seq, entry)[1:3], seq) for seq, entry in entries]
                update = "UPDATE reports SET size = ?, extract = ? WHERE seq = ?"
                self.database.run_many(update, values)
                self.new_generation()

    def erase(
        self,
        entries: Sequence[StoredEntry],
        without_tombstones: Sequence[StoredEntry] = (),
        is_expiry: bool = False,
    ) -> int:
        """Erases the entries, and returns how many of them were reports.

        Entries that they had superseded come back into force.
        """
        all_erased = [*entries, *without_tombstones]
        if not all_erased:
            return 0
        with self.writing():
            self._delete("reports", all_erased)
            table = "expired" if is_expiry else "tombstones"
            self.database.insert(table, "digest", [(tombstone(e),) for e in entries])
            left = self.stored_about(entry.message for entry in all_erased).values()
            self._delete("superseded", [*all_erased, *(e for on_one in left for e in on_one)])
            self.database.insert("superseded", "seq", [(e.seq,) for e in _not_in_force(left)])
            self._new_revision()
        self.database.scrub()
        return sum(entry.label not in OBSERVATIONS for entry in all_erased)

    def raise_clock(self, time: float) -> None:
        """The clock never goes back."""
        with self.database.writing():
            self.database.run("UPDATE ledger SET clock = ? WHERE clock < ?", (time, time))

    def revise(self) -> None:
        """Makes every host rebuild its model from the first entry."""
        with self.database.writing():
            self.new_generation()

    def _admitted(self, entries: Sequence[Entry]) -> list[Entry | None]:
        """What may be stored of each entry, or None.

        An erased entry is stored again only if a person has just stated it. Otherwise it would
        come back whenever a source read the mailbox that still holds the message.
        """
        is_unasked = [
            not isinstance(e, Report) or e.inferred or e.as_of is not None for e in entries
        ]
        if not any(is_unasked):
            return list(entries)
        digests = [tombstone(entry) if entry.label != Alias.label else b"" for entry in entries]
        erased = {
            bytes(digest)
            for table in ("tombstones", "expired")
            for (digest,) in self.database.run(
                f"SELECT digest FROM {table} WHERE digest IN ({marks(digests)})", digests
            )
        }
        forgotten = Forgotten.load(self.database)
        return [
            (None if digest in erased else forgotten.remainder(entry)) if unasked else entry
            for entry, digest, unasked in zip(entries, digests, is_unasked, strict=True)
        ]

    def _delete(self, table: str, entries: Iterable[StoredEntry]) -> None:
        self.database.run_many(f"DELETE FROM {table} WHERE seq = ?", [(e.seq,) for e in entries])

    def new_generation(self) -> None:
        """Invalidates every host's checkpoints. Call it inside a transaction."""
        self.database.run("UPDATE ledger SET generation = ?", (new_token(),))
        self._new_revision()

    def _new_revision(self) -> None:
        self.database.run("UPDATE ledger SET revision = ?", (new_token(),))


def _not_in_force(by_message: Iterable[list[StoredEntry]]) -> Iterator[StoredEntry]:
    for entries in by_message:
        yield from set(entries).difference(precedence.in_force(entries))


def tombstone(entry: Entry | StoredEntry) -> bytes:
    text = f"{entry.user}\0{entry.label}\0".encode(errors="replace")
    return hashlib.sha256(text + entry.message).digest()[:16]


def _postgres(url: str) -> Database:
    try:
        from spamfilter.ledger.postgres import Postgres
    except ImportError:
        raise ConfigProblem("a PostgreSQL ledger needs spamfilter's postgresql extra") from None
    return Postgres(url)
