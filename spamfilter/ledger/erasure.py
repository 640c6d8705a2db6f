"""Takes forgotten users, and what people have had erased, out of a ledger or its backup."""

from collections.abc import Container

from spamfilter.classifier.reports import EVERYONE
from spamfilter.ledger.database import BATCH
from spamfilter.ledger.forgotten import Forgotten
from spamfilter.ledger.ledger import Ledger, tombstone
from spamfilter.ledger.precedence import StoredEntry
from spamfilter.ledger.rules import StoredRules


def forget_users(ledger: Ledger, forgotten: Forgotten, received: Container[bytes] = ()) -> int:
    """Erases these users' entries and mail, and takes their addresses out of other mail.

    `received` has further messages that are known to be theirs. Counts the erased reports.
    """
    erased, rewritten = [], []
    for seq, entry in ledger.every_entry():
        left = forgotten.remainder(entry)
        if not left or (entry.user == EVERYONE and entry.message in received):
            erased.append(StoredEntry.of(seq, entry))
        elif left is not entry:
            rewritten.append((seq, left))
        if len(rewritten) == BATCH:
            ledger.rewrite(rewritten)
            rewritten = []
    ledger.rewrite(rewritten)
    StoredRules(ledger.database).forget(forgotten.is_user)
    return ledger.erase(erased)


def erase_as_in(backup: Ledger, other: Ledger) -> None:
    """Applies the erasures of the live ledger, `other`, to its backup."""
    with other.database.reading():
        forgotten = Forgotten.load(other.database)
        buried = {bytes(d) for (d,) in other.database.run("SELECT digest FROM tombstones")}
        buried -= set(map(tombstone, other.stored()))  # a person gave these again
    with backup.database.writing():
        forgotten.store(backup.database)
        backup.database.insert("tombstones", "digest", [(digest,) for digest in buried])
    backup.erase([entry for entry in backup.stored() if tombstone(entry) in buried])
    if forgotten.latest:
        forget_users(backup, forgotten)
