"""Counts the rows of a period of the history, and the reports on them."""

from typing import NamedTuple

from spamfilter.classifier.reports import CLASSES, HAM, SPAM
from spamfilter.history.table import DISAGREED
from spamfilter.ledger.ledger import IN_FORCE, Ledger

_IN_PERIOD = "hour BETWEEN ? AND ? AND history.time >= ? AND history.time < ?"
# Other mail was deferred or refused by the next hop, and may come again.
_FINAL_ACTIONS = ("accepted", "rejected")
_TOOK_EFFECT = f"action IN {_FINAL_ACTIONS}"
# One message may have rows with different verdicts. A report's stamp says which one it is about.
_IS_ABOUT_ROW = (
    "reports.message = history.message AND reports.time >= history.time"
    f" AND reports.verdict IN ('', history.verdict) AND {IN_FORCE}"
)


class Volume(NamedTuple):
    hour: int
    verdict: str
    other_verdict: str
    action: str
    messages: int

    @property
    def took_effect(self) -> bool:
        return self.action in _FINAL_ACTIONS


class Correction(NamedTuple):
    """A person said the opposite of our verdict."""

    hour: int
    verdict: str
    label: str
    tests: str


class Counts:
    """Over a period of the history, and over the reports on its messages."""

    def __init__(self, ledger: Ledger, since: float, until: float) -> None:
        self._run = ledger.database.run
        self._since = since
        self._period = (max(int(since // 3600), 0), int(until // 3600), since, until)

    def volume(self) -> list[Volume]:
        groups = "hour, verdict, other_verdict, action"
        select = f"SELECT {groups}, COUNT(*) FROM history WHERE {_IN_PERIOD} GROUP BY {groups}"
        return [Volume(*row) for row in self._run(select, self._period)]

    def corrections(self) -> list[Correction]:
        """One for each message and label, however many users gave it."""
        rows = self._run(
            # SQLite reads the tables of a CROSS JOIN in the order given, and reports are fewer.
            "SELECT MIN(hour), MIN(history.verdict), label, MIN(tests)"
            f" FROM reports CROSS JOIN history WHERE NOT weak AND reports.time >= ?"
            f" AND label IN {CLASSES} AND {_IS_ABOUT_ROW} AND {_IN_PERIOD} AND {_TOOK_EFFECT}"
            f" AND (history.verdict = '{SPAM}') <> (label = '{SPAM}')"
            " GROUP BY reports.message, label",
            (self._since, *self._period),
        )
        return [Correction(*row) for row in rows]

    def words_on_disagreements(self) -> list[tuple[bool, str, bool, int]]:
        """Whether we said spam, the strongest label given, whether it is inferred, and the rows.

        Inferred spam is left out: it is the other filter's own filing.
        """
        return self._run(
            "SELECT is_ours, CASE word WHEN 2 THEN ? ELSE ? END, word = 1, COUNT(*) FROM ("
            f" SELECT history.verdict = '{SPAM}' AS is_ours,"
            f" MAX(CASE WHEN weak THEN 1 WHEN label = '{SPAM}' THEN 2 ELSE 3 END) AS word"
            f" FROM history CROSS JOIN reports WHERE {_IN_PERIOD} AND {_TOOK_EFFECT}"
            f" AND {DISAGREED} AND {_IS_ABOUT_ROW}"
            f" AND (label = '{HAM}' OR (label = '{SPAM}' AND NOT weak)) GROUP BY id"
            ") AS words GROUP BY is_ours, word",
            (SPAM, HAM, *self._period),
        )

    def top_senders(self, count: int) -> list[tuple[str, int, int]]:
        """From addresses, with their messages and their spam."""
        return self._run(
            f"SELECT address, COUNT(*), COUNT(*) FILTER (WHERE verdict = '{SPAM}') FROM history"
            f" WHERE {_IN_PERIOD} AND {_TOOK_EFFECT} GROUP BY address ORDER BY 2 DESC, 1 LIMIT ?",
            (*self._period, count),
        )

    def destinations(self) -> list[tuple[bool, str, str, str, int]]:
        """Whether a login sent them, lines that end in their domains, verdict, action and rows."""
        return self._run(
            "SELECT is_outbound, COALESCE(domains, recipients), verdict, action, COUNT(*)"
            f" FROM history WHERE {_IN_PERIOD} GROUP BY 1, 2, 3, 4",
            self._period,
        )

    def tests(self) -> list[tuple[str, str, int]]:
        """Each value of the `tests` column, with a verdict and its rows."""
        return self._run(
            f"SELECT tests, verdict, COUNT(*) FROM history WHERE {_IN_PERIOD} AND {_TOOK_EFFECT}"
            " AND tests <> '' GROUP BY tests, verdict",
            self._period,
        )
