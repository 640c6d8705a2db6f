"""After the migration from format 4, takes labels that came from our own signs out of force.

The filter must not learn from its own signs, but a stored label does not say what caused it. So the
history is asked for the scan's tests. Without a history row, the label is taken to come from signs
if no recipient is a trap and the site uses no client block list. Other labels stay in force.
"""

from spamfilter.classifier.reports import CHECK, DISOWNED, SPAM, Report
from spamfilter.config import Config
from spamfilter.ledger import rows
from spamfilter.ledger.database import Database, batches, marks
from spamfilter.ledger.migrations import new_token
from spamfilter.reputation.aliases import id_of


def disown_labels_of_signs(database: Database, config: Config) -> None:
    if not database.run("SELECT 1 FROM ledger WHERE unsorted_below > 0"):
        return
    with database.writing():
        ((below,),) = database.run("SELECT unsorted_below FROM ledger")
        select = "SELECT seq FROM reports WHERE seq < ? AND source = ? AND label = ?"
        for batch in batches(seq for (seq,) in database.run(select, (below, CHECK, SPAM))):
            select = f"SELECT {rows.COLUMNS} FROM reports WHERE seq IN ({marks(batch)})"
            found = [(row[0], rows.from_row(row)) for row in database.run(select, batch)]
            ours = [(seq,) for seq, each in found if _is_of_signs(each, database, config)]
            database.run_many(f"UPDATE reports SET source = '{DISOWNED}' WHERE seq = ?", ours)
            database.insert("superseded", "seq", ours)
        database.run("UPDATE ledger SET unsorted_below = 0, revision = ?", (new_token(),))


def _is_of_signs(report: object, database: Database, config: Config) -> bool:
    # A report with neither field is older than the signs, so it cannot come from them.
    if not isinstance(report, Report) or not (report.recipients or report.client):
        return False
    if scans := database.run("SELECT tests FROM history WHERE message = ?", (report.message,)):
        return not any("TRAP" in tests or "CLIENT_LISTED" in tests for (tests,) in scans)
    is_trapped = not set(report.recipients).isdisjoint(map(id_of, config.feedback.traps))
    return not is_trapped and not any(entry.of == "client" for entry in config.dns.lists)
