from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from spamfilter.admin.corpus import Corpus, read_corpus
from spamfilter.admin.wording import printable
from spamfilter.classifier.reports import CLASSES
from spamfilter.cli.common import OUTPUT, command, complain, configured, json_option
from spamfilter.cli.display import print_table, tracked
from spamfilter.cli.labelled import labelled_mail, labelled_options
from spamfilter.config.settings import LearnerName
from spamfilter.errors import ConfigProblem, InputProblem
from spamfilter.evaluation.measures import Measures, measure
from spamfilter.evaluation.replay import Prediction, Replay, held_out, in_folds, in_order
from spamfilter.evaluation.users import REVIEW_EVERY, USERS, Behaviour, Simulation
from spamfilter.learning.model import ModelSpec
from spamfilter.ledger.live_accuracy import LiveAccuracy
from spamfilter.mailboxes.messages import SKIP_TEXTS

_SHARE = click.FloatRange(0, 1)
_FILTERING_TITLES = ("1-ROCA", "good marked", "spam missed", "spam missed at 0.1% good marked")


@command("evaluate", "--spam spam.mbox --ham ham.mbox --folds 10 --plot accuracy.png")
@labelled_options
@click.option("--learner", type=click.Choice(get_args(LearnerName), case_sensitive=False))
@click.option("--skip", type=click.IntRange(0), metavar="N", help="Do not count the first N.")
@click.option("--folds", type=click.IntRange(2), metavar="N", help="Cross-validate.")
@click.option("--holdout", type=_SHARE, metavar="SHARE", help="Score only this share at the end.")
@click.option("--simulate-users", is_flag=True, help="After --skip (1000), learn only from users.")
@click.option("--only-corrections", is_flag=True, help="Simulated users keep no mail.")
@click.option(
    "--review",
    type=click.IntRange(0, REVIEW_EVERY),
    default=0,
    metavar="N",
    help="A postmaster labels so many in each hundred.",
)
@click.option("--wrong-reports", type=_SHARE, default=0, metavar="SHARE", help="Of simulated ones.")
@click.option(
    "--contrary-users",
    type=click.IntRange(0, USERS - 1),
    default=0,
    metavar="N",
    help=f"Of the {USERS} simulated users, those who report everything wrongly.",
)
@click.option("--seed", type=int, default=0, metavar="N", help="Of the simulation.")
@click.option("--scores", type=OUTPUT, help="Write path, label, score and verdict of each message.")
@click.option("--plot", type=OUTPUT, help="Draw the result, as .png, .svg or .pdf.")
@json_option
def evaluate_command(scores: Path | None, plot: Path | None, as_json: bool, **flags: Any) -> None:
    """Measure accuracy on labelled mail. Touches no state.

    By default each message is scored and then learned, from an empty model, in the order of the
    index or of the date received.
    """
    _check_flags(flags)
    draw = _plotter(plot)
    config = configured(flags)
    entries = labelled_mail(flags, config)
    corpus = read_corpus(config, tracked(entries, "Reading", len(entries)), not flags["index"])
    for reason, count in corpus.skipped.items():
        complain(f"skipped {count}: {SKIP_TEXTS[reason]}")
    labels = {message.report.label for message in corpus.messages}
    spec = ModelSpec(config.model, () if labels <= set(CLASSES) else tuple(sorted(labels)))
    simulation = _simulation(corpus, flags)
    if simulation and spec.categories:
        raise InputProblem("--simulate-users takes only the labels spam and ham")
    replays = _run(corpus, partial(Replay, corpus.messages, spec, config), simulation, flags)
    predictions = list(tracked(replays, "Scoring", len(corpus.messages))) if labels else []
    counted = predictions if simulation else predictions[flags["skip"] or 0 :]
    if not counted:
        hint = f"; the first {Behaviour().labelled} only teach, unless --skip gives another number"
        text = f"no message is left to count, of {len(corpus.messages)} read"
        raise InputProblem(text + hint * bool(simulation and labels))
    if len(labels) == 1:
        complain(
            f"all of this mail is {min(labels)}, so the figures mean little: give both classes"
        )
    measures = measure(counted)
    live = simulation.live_accuracy() if simulation else None
    if as_json:
        for mistake in measures.worst:
            mistake.path = printable(mistake.path)
        extra = {"live": live._asdict() | live.ratios} if live else {}
        print(msgspec.json.encode(msgspec.structs.asdict(measures) | extra).decode())
    else:
        _print_measures(measures, live)
    if scores:
        lines = (
            f"{printable(p.path)}\t{p.label}\t{p.score!r}\t{p.verdict}\n"
            for p in sorted(predictions)
        )
        scores.write_text("".join(lines), encoding="utf-8")
    if draw:
        draw(counted, measures, config.policy.spam_score)


def _check_flags(flags: dict[str, Any]) -> None:
    methods = (flags["folds"], flags["holdout"] is not None, flags["simulate_users"])
    if sum(map(bool, methods)) > 1 or (flags["skip"] and any(methods[:2])):
        raise click.UsageError("--folds and --holdout go with no other method, nor with --skip.")
    for name in ("only_corrections", "wrong_reports", "contrary_users", "review"):
        if flags[name] and not flags["simulate_users"]:
            raise click.UsageError(f"--{name.replace('_', '-')} needs --simulate-users.")


def _plotter(file: Path | None) -> Callable[[list[Prediction], Measures, float], None] | None:
    """Fails now, not after a long run."""
    if not file:
        return None
    if file.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise click.UsageError("--plot takes a name that ends in .png, .svg or .pdf.")
    try:
        from spamfilter.evaluation.plots import plot
    except ImportError:
        raise ConfigProblem(
            '--plot needs the plot extra: in a clone, run pip install ".[plot]"'
        ) from None
    return partial(plot, file=file)


def _simulation(corpus: Corpus, flags: dict[str, Any]) -> Simulation | None:
    if not flags["simulate_users"]:
        return None
    labelled = Behaviour().labelled if flags["skip"] is None else flags["skip"]
    behaviour = Behaviour(
        labelled,
        flags["wrong_reports"],
        flags["contrary_users"],
        flags["seed"],
        flags["only_corrections"],
        reviewed=flags["review"],
    )
    return Simulation(corpus.messages, behaviour)


def _run(
    corpus: Corpus,
    new_replay: Callable[[], Replay],
    simulation: Simulation | None,
    flags: dict[str, Any],
) -> Iterator[Prediction]:
    if flags["folds"]:
        labels = [message.report.label for message in corpus.messages]
        yield from in_folds(new_replay, labels, min(flags["folds"], len(labels)))
    elif flags["holdout"] is not None:
        yield from held_out(new_replay(), corpus.order, flags["holdout"])
    elif simulation:
        yield from simulation.run(new_replay(), corpus.order)
    else:
        yield from in_order(new_replay(), corpus.order)


def _print_measures(measures: Measures, live: LiveAccuracy | None) -> None:
    print(f"{measures.messages} messages, accuracy {measures.accuracy:.2%}")
    if measures.unsure:
        print(f"{measures.unsure} came before both classes were learned, and count as passed.")
        print("--skip N or --folds 10 shows the accuracy of a trained model.")
    print()
    # Long names as heads would make the matrix too wide for a terminal.
    is_numbered = sum(map(len, measures.confusion)) > 40
    heads = [str(n) if is_numbered else label for n, label in enumerate(measures.confusion, 1)]
    rows = [
        (f"{head:>2} {label}" if is_numbered else label, *row.values())
        for head, (label, row) in zip(heads, measures.confusion.items(), strict=True)
    ]
    print_table(("label \\ verdict", *heads), rows, " " + "#" * len(heads))
    print()
    qualities = measures.classes | {
        "micro average": measures.micro,
        "macro average": measures.macro,
    }
    print_table(
        ("", "precision", "recall", "F1", "messages"),
        [
            (k, f"{q.precision:.2%}", f"{q.recall:.2%}", f"{q.f1:.2%}", q.messages)
            for k, q in qualities.items()
        ],
        " ####",
    )
    if measures.filtering:
        estimates = zip(_FILTERING_TITLES, msgspec.structs.astuple(measures.filtering), strict=True)
        print()
        print_table(
            ("", "value", "95% interval"),
            [(title, f"{e.value:.3%}", f"{e.low:.3%} to {e.high:.3%}") for title, e in estimates],
            " ##",
        )
        print()
        print_table(
            ("policy.spam_score", "good marked", "spam missed"),
            [
                (t.threshold, f"{t.ham_marked:.3%}", f"{t.spam_missed:.3%}")
                for t in measures.thresholds
            ],
            "###",
        )
    if live:
        shown = ", ".join(f"{k} {v:.2%}" for k, v in live.ratios.items() if v is not None)
        print(f"\nThe daemon would report {live.false_positive} false positives,", end=" ")
        print(f"{live.false_negative} false negatives, {shown}.")
    if measures.worst:
        print()
        worst = [(m.path, m.label, m.verdict, f"{m.score:.2f}") for m in measures.worst]
        print_table(("worst mistakes", "label", "verdict", "score"), worst, "   #")
