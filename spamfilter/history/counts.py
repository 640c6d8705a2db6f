"""Counts the rows of a period of the history, and the reports on them."""

from typing import NamedTuple

from spamfilter.classifier.reports import CLASSES, HAM, SPAM
from spamfilter.config.organisations import Organisation
from spamfilter.history.search import belonging_to
from spamfilter.history.table import DISAGREED
from spamfilter.ledger.ledger import IN_FORCE, Ledger

_IN_PERIOD = "hour BETWEEN ? AND ? AND history.time >= ? AND history.time < ?"
# Other mail was deferred, or refused by the next hop. It may come again, and must not count twice.
FINAL_ACTIONS = ("accepted", "held", "rejected")
_TOOK_EFFECT = f"action IN {FINAL_ACTIONS}"
# One message may have rows with different verdicts. A report's stamp says which one it is about.
_IS_ABOUT_ROW = (
    "reports.message = history.message AND reports.time >= history.time"
    " AND reports.verdict IN ('', history.verdict)"
)


class Volume(NamedTuple):
    hour: int
    verdict: str
    other_verdict: str
    action: str
    messages: int
    warned: int  # of those, passed on with a warning

    @property
    def took_effect(self) -> bool:
        return self.action in FINAL_ACTIONS


class Correction(NamedTuple):
    """A person said the opposite of our verdict."""

    hour: int  # in which they said so
    is_made_in_period: bool
    mail_hour: int | None  # None unless the message is among the period's rows
    verdict: str
    label: str
    tests: str


class TestHits(NamedTuple):
    tests: str  # a value of that column
    verdict: str
    messages: int


class Counts:
    """Over a period of the history, and over the reports made in it or on its messages."""

    def __init__(
        self, ledger: Ledger, since: float, until: float, organisation: Organisation | None = None
    ) -> None:
        self._run = ledger.database.run
        self._since, self._until = since, until
        self._belongs, self._patterns = belonging_to(organisation)
        self._rows = f"{_IN_PERIOD} AND {self._belongs}"
        self._period = (
            max(int(since // 3600), 0),
            int(until // 3600),
            since,
            until,
            *self._patterns,
        )

    def volume(self) -> list[Volume]:
        groups = "hour, verdict, other_verdict, action"
        select = f"SELECT {groups}, COUNT(*) FROM history WHERE {self._rows}"
        # Two queries, so that each reads only an index.
        rows = self._run(f"{select} GROUP BY {groups}", self._period)
        warned = self._run(f"{select} AND is_warned GROUP BY {groups}", self._period)
        warnings = {row[:-1]: row[-1] for row in warned}
        return [Volume._make((*row, warnings.get(row[:-1], 0))) for row in rows]

    def corrections(self) -> list[Correction]:
        """One for each message and label, however many users gave it.

        For mail that the history does not have, the verdict is that of its stamp.
        """
        verdict = "COALESCE(history.verdict, reports.verdict)"
        rows = self._run(
            f"SELECT MIN(reports.time), MIN(CASE WHEN {self._rows} THEN hour END),"
            f" MIN({verdict}), label, COALESCE(MIN(tests), '')"
            f" FROM reports LEFT JOIN history ON {_IS_ABOUT_ROW} AND {_TOOK_EFFECT}"
            f" WHERE NOT weak AND reports.time >= ? AND label IN {CLASSES} AND {IN_FORCE}"
            f" AND {verdict} <> '' AND ({verdict} = '{SPAM}') <> (label = '{SPAM}')"
            f" AND {self._belongs}"
            # With the bare column, SQLite would scan all reports in index order, not sort a few.
            " GROUP BY reports.message || '', label",
            (*self._period, self._since, *self._patterns),
        )
        return [Correction(int(time // 3600), time < self._until, *rest) for time, *rest in rows]

    def labels_on_disagreements(self) -> list[tuple[bool, str, bool, int]]:
        """Counts the reported messages on which we and the other filter disagreed.

        Each row has: whether we said spam, the strongest label, whether that label is inferred, and
        the count. Inferred spam is left out, since it only reflects the other filter's filing.
        """
        return self._run(
            "SELECT is_ours, CASE word WHEN 2 THEN ? ELSE ? END, word = 1, COUNT(*) FROM ("
            f" SELECT history.verdict = '{SPAM}' AS is_ours,"
            f" MAX(CASE WHEN weak THEN 1 WHEN label = '{SPAM}' THEN 2 ELSE 3 END) AS word"
            # SQLite reads the tables of a CROSS JOIN in the order given.
            f" FROM history CROSS JOIN reports WHERE {self._rows} AND {_TOOK_EFFECT}"
            f" AND {DISAGREED} AND {_IS_ABOUT_ROW} AND {IN_FORCE}"
            f" AND (label = '{HAM}' OR (label = '{SPAM}' AND NOT weak)) GROUP BY id"
            ") AS words GROUP BY is_ours, word",
            (SPAM, HAM, *self._period),
        )

    def top_senders(self, count: int) -> list[tuple[str, int, int]]:
        """From addresses, with their messages and their spam."""
        return self._run(
            f"SELECT address, COUNT(*), COUNT(*) FILTER (WHERE verdict = '{SPAM}') FROM history"
            f" WHERE {self._rows} AND {_TOOK_EFFECT} GROUP BY address ORDER BY 2 DESC, 1 LIMIT ?",
            (*self._period, count),
        )

    def destinations(self) -> list[tuple[bool, str, str, str, int]]:
        """Rows of: is outbound, recipient domains (one a line), verdict, action, and count."""
        return self._run(
            "SELECT is_outbound, COALESCE(domains, recipients), verdict, action, COUNT(*)"
            f" FROM history WHERE {self._rows} GROUP BY 1, 2, 3, 4",
            self._period,
        )

    def tests(self) -> list[TestHits]:
        rows = self._run(
            # With no hour named, this reads the index of tests, which needs no sorting.
            "SELECT tests, verdict, COUNT(*) FROM history WHERE time >= ? AND time < ?"
            f" AND {_TOOK_EFFECT} AND tests <> '' AND {self._belongs} GROUP BY tests, verdict",
            (self._since, self._until, *self._patterns),
        )
        return [TestHits(*row) for row in rows]
