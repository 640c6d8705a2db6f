from typing import Any

import click

from spamfilter.admin.inspection import specimen_at
from spamfilter.admin.sentences import outcomes
from spamfilter.admin.times import short_time
from spamfilter.admin.wording import counted
from spamfilter.cli.common import command, complain, repeated_flags, with_state
from spamfilter.cli.display import cell, print_table, update_model
from spamfilter.config import Config
from spamfilter.errors import ConfigProblem
from spamfilter.history.campaign import Choice, as_delivered, campaign, imitated_domain
from spamfilter.history.doveadm import DoveadmProblem
from spamfilter.history.entries import IS_OFF, HistoryEntry
from spamfilter.history.kinship import LIKELY
from spamfilter.history.recall import Copy, Recaller
from spamfilter.history.table import History
from spamfilter.ledger.ledger import Ledger

_ROW = click.IntRange(1, 10**15)
_HEADS = ("id", "time", "from", "subject")


@command("recall", "--like phish.eml --apply")
@click.option("--like", metavar="PATH", help="One copy: a message, or the id of a history row.")
@click.option("--any-links", is_flag=True, help="Also copies whose links lead to other domains.")
@click.option("--also", type=_ROW, multiple=True, metavar="ID", help="Take this likely copy too.")
@click.option("--without", type=_ROW, multiple=True, metavar="ID", help="Leave this copy.")
@click.option("--apply", is_flag=True, help="Teach it as spam, and move the copies to Junk.")
@click.option("--undo", type=_ROW, metavar="N", help="Undo this recall.")
def recall_command(
    like: str | None, any_links: bool, apply: bool, undo: int | None, **flags: Any
) -> None:
    """Show who has a campaign, and take it out of their mailboxes.

    Runs doveadm, which needs root. It deletes nothing.
    """
    choice = Choice(any_links, flags["also"], flags["without"])
    if (like is None) == (undo is None) or (undo and (apply or choice != Choice())):
        raise click.UsageError("Give either --like, with or without --apply, or --undo.")
    config = with_state(flags)
    with Ledger.open(config) as ledger:
        if like is not None:
            return _recall(config, ledger, like, choice, apply, repeated_flags(flags, config))
        assert undo
        _, moved, erased = Recaller(config, ledger).undo(undo)
        print(
            f"moved {counted(moved, 'copy', 'copies')} back, and erased {counted(erased, 'report')}"
        )
        update_model(config, ledger)
    return None


def _recall(
    config: Config, ledger: Ledger, like: str, choice: Choice, apply: bool, flags: str
) -> None:
    if not config.history.days and not History(ledger).id_range():
        raise ConfigProblem(IS_OFF)
    specimen = as_delivered(ledger, specimen_at(like, config, ledger))
    entries, recaller = campaign(ledger, specimen), Recaller(config, ledger)
    try:
        copies = recaller.locate(entries, specimen, choice)
    except DoveadmProblem as problem:
        _print_rows("sent to", entries, ledger)
        if apply:
            raise
        return complain(f"this shows the recipients, and not who still has it, since {problem}")
    if recaller.search_fault:
        complain(f"a folder could not be searched: {recaller.search_fault}")
    _print_copies(copies, "moving" if apply else "to be moved")
    located = {copy.entry.row.message for copy in copies}
    elsewhere = [entry for entry in entries if entry.row.message not in located]
    _print_rows("in no mailbox here; sent to", elsewhere, ledger)
    if imitated := imitated_domain(ledger, specimen, entries):
        print(f"It is not taught as spam, since real mail from {imitated} would then be marked.")
    if any(copy.why_left in LIKELY for copy in copies):
        print("A copy that is only likely is left. To take it too, give its id with --also.")
    if not apply:
        count = sum(not copy.why_left for copy in copies)
        print(f"{counted(len(entries), 'message')} like it in the history.", end=" ")
        return print(f"--apply would move {counted(count, 'copy', 'copies')} to Junk.")
    number, moved, taught = recaller.apply(specimen, copies, teaches=not imitated)
    print(f"moved {counted(moved, 'copy', 'copies')} to Junk, and taught {taught} as spam")
    if 0 < taught < moved:
        print("A few copies teach all there is to learn, so the others were not taught.")
    if number:
        print(f"to undo: spamfilter recall --undo {number}{flags}")
    update_model(config, ledger)
    return None


def _print_copies(copies: list[Copy], fate: str) -> None:
    rows = [
        (stored.owner, stored.folder, *_cells(entry), f"left: {why}" if why else fate)
        for entry, stored, why in copies
    ]
    if rows:
        print_table(("user", "folder", *_HEADS, ""), rows)
        print()


def _print_rows(title: str, entries: list[HistoryEntry], ledger: Ledger) -> None:
    if entries:
        words = outcomes(entries, ledger)
        rows = [(", ".join(e.row.recipients), *_cells(e), ", ".join(words[e.id])) for e in entries]
        print_table((title, *_HEADS, ""), rows)
        print()


def _cells(entry: HistoryEntry) -> tuple[object, ...]:
    return entry.id, short_time(entry.row.time), entry.row.address, cell(entry.row.subject)
