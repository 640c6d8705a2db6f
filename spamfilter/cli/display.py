"""Tables and progress bars."""

import sys
from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress, track
from rich.table import Table
from rich.text import Text

from spamfilter.admin.wording import brief, printable
from spamfilter.config import Config
from spamfilter.learning.model import Model
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.trainer import bring_up_to_date

T = TypeVar("T")

_PIPE_WIDTH = 10_000  # so that no line is cut or wrapped


def cell(text: str) -> str:
    """Cut to a width that suits a table."""
    return brief(text, 50)


def print_table(heads: Sequence[str], rows: Iterable[Iterable[object]], numbers: str = "") -> None:
    """`numbers` has a # for each column that is set to the right."""
    table = Table(box=None, pad_edge=False, show_header=any(heads))
    for head, mark in zip(heads, numbers.ljust(len(heads)), strict=False):
        table.add_column(Text(head), justify="right" if mark == "#" else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    with console.capture() as captured:
        console.print(table)
    print(*(line.rstrip() for line in captured.get().splitlines()), sep="\n")


def tracked(items: Iterable[T], description: str, total: int) -> Iterable[T]:
    if not sys.stderr.isatty():
        return items
    return track(items, description, total, console=Console(stderr=True), transient=True)


def update_model(config: Config, ledger: Ledger) -> Model:
    with Progress(
        console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task("Learning", total=None)
        file = bring_up_to_date(
            config,
            ledger,
            lambda done, total: bar.update(task, completed=done, total=total or None),
        )
    return file.model
