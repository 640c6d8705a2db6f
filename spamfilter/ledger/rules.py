"""Stores the rules that were added by command, and the hit counts of all rules.

Each host keeps a copy of the added rules in a file. Scans read that copy, so the rules also hold
while the database is down, even after a restart.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64_digest

from spamfilter.config.rules import Rule
from spamfilter.errors import StateProblem
from spamfilter.ledger.database import Database
from spamfilter.ledger.migrations import new_token
from spamfilter.ledger.state import replace_private

FILE_NAME = "rules.json"
STOLEN = "stolen-"  # begins the name of a rule that we made for an account
TABLES = {"rules": "name, added, ends, stolen_login, rule, reason", "rule_hits": "id, hits, last"}
ENDED_DAYS = 30  # for which an ended rule is kept, with its hits
# A removed rule's end is backdated by this much, so that a host with a slow clock does not keep
# applying it.
_CLOCKS_DIFFER_SECONDS = 30
_NEVER = 1e18  # in the column `ends`


class Hits(NamedTuple):
    messages: int = 0
    last: float = 0.0


class Stop(msgspec.Struct, frozen=True):
    """An account that we took for stolen."""

    account: str
    rule: str
    time: float
    reason: str


class StoredRules:
    def __init__(self, database: Database) -> None:
        self._database = database

    def in_force(self) -> list[Rule]:
        """The newest first."""
        return [rule for rule, _ in self._rules("ends > ? ORDER BY added DESC")]

    def ended(self) -> list[tuple[Rule, float]]:
        """Those that ran out or were removed lately, and when. The latest first."""
        return self._rules("ends <= ? ORDER BY ends DESC")

    def _rules(self, condition: str) -> list[tuple[Rule, float]]:
        rows = self._database.run(f"SELECT rule, ends FROM rules WHERE {condition}", (time.time(),))
        try:
            return [(msgspec.json.decode(rule, type=Rule), ends) for rule, ends in rows]
        except msgspec.DecodeError:
            raise StateProblem(f"{self._database.name} is damaged; restore a backup") from None

    def stops(self) -> list[Stop]:
        select = "SELECT stolen_login, name, added, reason FROM rules WHERE stolen_login <> ''"
        rows = self._database.run(f"{select} ORDER BY added")
        return [Stop(row[0], row[1], row[2], row[3] or "it was taken for stolen") for row in rows]

    def has(self, name: str) -> bool:
        select = "SELECT 1 FROM rules WHERE name = ? AND ends > ?"
        return bool(self._database.run(select, (name, time.time())))

    def add(self, rule: Rule, stolen_login: str = "", reason: str = "") -> bool:
        """False if the name is taken."""
        run, now = self._database.run, time.time()
        with self._database.writing():
            if self.has(rule.name):
                return False
            self._delete([rule.name])
            ((newest,),) = run("SELECT MAX(added) FROM rules")
            added = max(now, (newest or 0) + 0.001)  # the clocks of hosts differ
            text = msgspec.json.encode(rule).decode()
            row = (rule.name, added, min(rule.ends, _NEVER), stolen_login, text, reason)
            self._database.insert("rules", TABLES["rules"], [row])
        return True

    def remove(self, name: str) -> bool:
        """Ends a rule. Returns False if no rule of that name is in force.

        A postmaster's rule stays listed as ended. A rule that stopped a stolen account is deleted.
        """
        with self._database.writing():
            if not self.has(name):
                return False
            self._database.run("DELETE FROM rules WHERE name = ? AND stolen_login <> ''", (name,))
            self._set("ends = ?", name, time.time() - _CLOCKS_DIFFER_SECONDS)
        return True

    def change(self, rule: Rule) -> None:
        """Replaces the rule of the same name, in force or ended, and keeps its hit count."""
        with self._database.writing():
            text = msgspec.json.encode(rule).decode()
            self._set("rule = ?, ends = ?", rule.name, text, min(rule.ends, _NEVER))

    def _set(self, columns: str, name: str, *values: object) -> None:
        self._database.run(f"UPDATE rules SET {columns} WHERE name = ?", (*values, name))
        self._database.run("UPDATE ledger SET rules_revision = ?", (new_token(),))

    def keep_stops(self, rules: Iterable[Rule], stops: Iterable[Stop] = ()) -> None:
        """Adds the rules that stop a login, with their original times and reasons if known."""
        known = {stop.rule: stop for stop in (*self.stops(), *stops)}
        for rule in (rule for rule in rules if rule.stops_login):
            self.remove(rule.name)
            is_ours = rule.name.startswith(STOLEN) and isinstance(rule.login, str)
            self.add(rule, str(rule.login) if is_ours else "")
            if stop := known.get(rule.name):
                with self._database.writing():
                    self._set("added = ?, reason = ?", rule.name, stop.time, stop.reason)

    def expire(self) -> None:
        self._erase_ended(time.time() - ENDED_DAYS * 86400)

    def _erase_ended(self, before: float) -> None:
        self._remove(self._database.run("SELECT name FROM rules WHERE ends <= ?", (before,)))

    def forget(self, is_forgotten: Callable[[str, float], bool]) -> None:
        """Erases the rules that we made for these logins. The postmaster's own stay in force."""
        self._erase_ended(time.time())
        select = "SELECT name, stolen_login, added FROM rules WHERE stolen_login <> ''"
        self._remove([(name,) for name, *of in self._database.run(select) if is_forgotten(*of)])

    def _remove(self, rows: list[tuple[str]]) -> None:
        if rows:
            with self._database.writing():
                self._delete([name for (name,) in rows])

    def _delete(self, names: list[str]) -> None:
        self._database.run_many("DELETE FROM rules WHERE name = ?", [(name,) for name in names])
        self._database.run_many("DELETE FROM rule_hits WHERE id = ?", [(_id(n),) for n in names])
        self._database.run("UPDATE ledger SET rules_revision = ?", (new_token(),))

    def count(self, hits: Mapping[str, int]) -> None:
        with self._database.writing():
            self._database.run_many(
                "INSERT INTO rule_hits VALUES (?, ?, ?) ON CONFLICT (id)"
                " DO UPDATE SET hits = rule_hits.hits + excluded.hits, last = excluded.last",
                [(_id(name), count, time.time()) for name, count in hits.items()],
            )

    def hits(self, names: list[str]) -> list[Hits]:
        rows = self._database.run("SELECT id, hits, last FROM rule_hits")
        by_id = {bytes(id): Hits(count, last) for id, count, last in rows}
        return [by_id.get(_id(name), Hits()) for name in names]

    def copy_to(self, state_dir: Path) -> None:
        """Writes only if the rules have changed. The copy's first line is their revision."""
        path = state_dir / FILE_NAME
        ((revision,),) = self._database.run("SELECT rules_revision FROM ledger")
        if revision == copied_revision(state_dir):
            return
        replace_private(path, f"{revision}\n".encode() + msgspec.json.encode(self.in_force()))


def _id(name: str) -> bytes:
    """Hits are keyed by hash, since a rule's name may hold the address of a forgotten user."""
    return xxh3_64_digest(name.encode())


def copied_revision(state_dir: Path) -> str:
    try:
        with (state_dir / FILE_NAME).open("rb") as file:
            return file.readline().strip().decode(errors="replace")
    except FileNotFoundError:
        return ""


def copied_rules(state_dir: Path) -> list[Rule]:
    path = state_dir / FILE_NAME
    try:
        return msgspec.json.decode(path.read_bytes().partition(b"\n")[2], type=list[Rule])
    except FileNotFoundError:
        return []
    except msgspec.DecodeError:
        path.unlink(missing_ok=True)  # so that it is copied again
        raise StateProblem(f"{path} was damaged") from None
