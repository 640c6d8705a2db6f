"""The options by which `train` and `evaluate` are given labelled mail."""

import os
from collections.abc import Mapping
from typing import Any

import click

from spamfilter.admin.inputs import Labelled, labelled_paths, read_index
from spamfilter.classifier.reports import HAM, SPAM
from spamfilter.cli.common import FILE, F
from spamfilter.config import Config


def labelled_options(function: F) -> F:
    options = (
        click.option("--spam", multiple=True, metavar="PATH", help="Spam. Repeatable."),
        click.option("--ham", multiple=True, metavar="PATH", help="Good mail. Repeatable."),
        click.option("--label", nargs=2, multiple=True, metavar="NAME PATH", help="Any label."),
        click.option("--index", type=FILE, help='A file with one "label path" a line.'),
    )
    for option in reversed(options):
        function = option(function)
    return function


def labelled_mail(flags: Mapping[str, Any], config: Config) -> list[Labelled]:
    pairs = [(label, path) for label in (SPAM, HAM) for path in flags[label]] + [*flags["label"]]
    if bool(pairs) == bool(flags["index"]):
        raise click.UsageError("Give either --spam, --ham and --label, or --index.")
    labels = {(label.lower(), os.path.realpath(path)) for label, path in pairs}
    if both := [path for label, path in labels if label == SPAM and (HAM, path) in labels]:
        raise click.UsageError(f"{both[0]} is given as both spam and ham.")
    if pairs:
        return labelled_paths(pairs, config.categories)
    return read_index(flags["index"], config.categories)
