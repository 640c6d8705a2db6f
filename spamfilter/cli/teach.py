import os
from typing import Any

import click

from spamfilter.admin.erasure import forget_user, wipe_copies
from spamfilter.admin.inputs import is_sorted_by_label, recipient_named
from spamfilter.admin.inspection import Inspector
from spamfilter.admin.prediction import prediction_of_file
from spamfilter.admin.status import in_words
from spamfilter.admin.training import forget_mail, import_mailboxes, train
from spamfilter.admin.wording import counted, verdict_word
from spamfilter.classifier.reports import CLASSES, NO_CATEGORY, fold_user
from spamfilter.cli.common import clean_up_on_signals, command, complain, since_option, with_state
from spamfilter.cli.display import tracked, update_model
from spamfilter.cli.labelled import labelled_mail, labelled_options
from spamfilter.config import Config
from spamfilter.errors import InputProblem
from spamfilter.learning.model import Model
from spamfilter.ledger.intake import Tally
from spamfilter.ledger.ledger import Ledger
from spamfilter.mailboxes.messages import SKIP_TEXTS


@command("train", "--spam sorted/spam --ham sorted/ham.mbox")
@labelled_options
@click.option("--user", default="", metavar="NAME", help="As this user's reports, not the site's.")
@click.option("--as-is", is_flag=True, help="Learn a forward itself, not what is attached to it.")
def train_command(user: str, as_is: bool, **flags: Any) -> int:
    """Learn from labelled mail.

    Works with the daemon running or not. The opposite label replaces an earlier one.
    """
    config, user = with_state(flags, may_create=True), fold_user(recipient_named(user))
    entries = labelled_mail(flags, config)
    is_sorted = not flags["index"] or is_sorted_by_label(entries)
    with Ledger.open(config) as ledger:
        files = tracked(entries, "Reading", len(entries))
        training = train(config, ledger, files, user, is_sorted, as_is)
        _print_tally(tally := training.tally)
        if training.forwards:
            forwards = counted(training.forwards, "forward")
            complain(f"of {forwards}, the attached mail was learned; --as-is learns the whole")
        _say_if_not_ready(update_model(config, ledger))
        if training.singles:
            _say_what_teaching_leaves(config, ledger, training.singles, user)
    labels = {entry.label for entry in entries}
    if unused := labels - {*CLASSES, NO_CATEGORY, *config.categories}:
        complain(f"stored, but unused until [categories] names them: {', '.join(sorted(unused))}")
    if all(first == "skipped" for first, _ in tally):
        raise InputProblem("found no message to learn")
    return os.EX_NOINPUT if tally["skipped", "unreadable"] else os.EX_OK


@command("import", "--maildirs '/var/vmail/*/*/Maildir'")
@click.option("--maildirs", multiple=True, metavar="GLOB", help="The users' Maildirs.")
def import_command(**flags: Any) -> int:
    """Start a site from its existing mailboxes.

    Junk is spam, and mail that was answered, flagged, or read and kept is good. Reads the Maildirs
    and the configured IMAP accounts, and changes nothing in them.
    """
    config = with_state(flags, may_create=True)
    clean_up_on_signals()
    with Ledger.open(config) as ledger:
        tally, unreadable = import_mailboxes(config, ledger)
        _print_tally(tally)
        _say_if_not_ready(update_model(config, ledger))
    for name, cause in unreadable.items():
        complain(f"cannot read {name}: {cause}")
    if not tally and not unreadable:
        raise InputProblem("found no mail to learn from; do the globs match the Maildirs?")
    return os.EX_NOINPUT if unreadable else os.EX_OK


@command("forget", "--user alice@example.org --since 2d")
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option("--user", metavar="NAME", help="Erase this user's reports and mail.")
@since_option
def forget_command(
    paths: tuple[str, ...], user: str | None, since: float | None, **flags: Any
) -> None:
    """Erase the reports on some messages, or those of a user.

    The model is rebuilt as if they had never been given. Without --since, all that is stored of the
    user's mail is erased too, in the ledger and in the history.
    """
    user = user and fold_user(user)  # a blank name would be the site's
    if bool(paths) == bool(user) or (since is not None and not user):
        raise click.UsageError("Give either PATH, or --user with or without --since.")
    config = with_state(flags)
    with Ledger.open(config) as ledger:
        if user and since is None:
            count, rows, watched = forget_user(config, ledger, user)
        elif user:
            count, rows, watched = ledger.forget_user(user, since or 0), 0, []
        else:
            count, rows, watched = forget_mail(config, ledger, paths), 0, []
        print(f"erased {counted(count, 'report')}")
        if rows:
            print(f"erased {counted(rows, 'row')} of the history")
        elif user and not count:
            complain("`spamfilter reports` shows the users' names and the reports' times")
        if watched:
            complain(
                f"{watched[0]} is still watched, so its name stays and its new mail is learned"
            )
        update_model(config, ledger)
        for file in wipe_copies(config, ledger) if since is None else ():  # an undo needs no wipe
            print(f"deleted {file}")


def _say_what_teaching_leaves(
    config: Config, ledger: Ledger, taught: list[tuple[str, bytes]], user: str
) -> None:
    with Inspector(config) as inspector:
        for name, content in taught:
            prediction = prediction_of_file(inspector.inspect(content, user), ledger, user)
            if prediction and not prediction.is_as_taught:
                advice = ["`spamfilter rules add` can change that."] * bool(prediction.rule_kind)
                complain(" ".join([f"{name}:", prediction.answer, *prediction.reasons, *advice]))


def _say_if_not_ready(model: Model) -> None:
    if model.classifier.missing:
        complain(f"only checks mark spam until {in_words(model.classifier.missing)} are learned")


def _print_tally(tally: Tally) -> None:
    for outcome in ("learned", "relabelled", "known"):
        counts = {label: n for (label, kind), n in sorted(tally.items()) if kind == outcome}
        if counts or outcome != "relabelled":
            _print_counts(outcome, counts, "{n} {name}")
    skips = {SKIP_TEXTS[reason]: n for (first, reason), n in tally.items() if first == "skipped"}
    _print_counts("skipped", skips, "{n}: {name}")


def _print_counts(title: str, counts: dict[str, int], form: str) -> None:
    details = "; ".join(form.format(n=n, name=verdict_word(name)) for name, n in counts.items())
    print(f"{title} {sum(counts.values())}" + (f" ({details})" if details else ""))
