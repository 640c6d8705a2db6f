"""The history's rows of held mail, for use where Postfix's hold queue cannot be read."""

import time
from collections.abc import Iterator

from spamfilter.history.row import HistoryRow, HoldEnd
from spamfilter.history.table import History
from spamfilter.ledger.database import BATCH
from spamfilter.ledger.ledger import Ledger


def still_held(ledger: Ledger, before: int | None = None) -> Iterator[tuple[int, HistoryRow]]:
    """Held mail whose release or discarding was never noted, the newest first."""
    history = History(ledger)
    select = "SELECT id FROM history WHERE action = 'held' AND id < ? ORDER BY id DESC LIMIT ?"
    end = history.id_range().stop if before is None else before
    while ids := [number for (number,) in ledger.database.run(select, (end, BATCH))]:
        yield from ((number, row) for number, row in history.rows(ids).items() if not row.hold_end)
        end = ids[-1]


def note_hold_end(ledger: Ledger, message: bytes, queue_id: str, is_released: bool) -> bool:
    """Records a release or a discard. Returns False if no row has this message and queue id.

    Postfix reuses queue ids, so the id alone is not enough.
    """
    history = History(ledger)
    with ledger.writing():
        for number, row in history.rows(history.ids_of(message)[::-1]).items():
            if row.hold_id == queue_id:
                row.hold_end = HoldEnd(time.time(), is_released)
                history.rewrite(number, row)
                return True
    return False
