"""The options that all commands share, and safe printing."""

import shlex
import signal
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import click
from msgspec.structs import replace

from spamfilter.admin.times import parse_moment
from spamfilter.admin.wording import printable
from spamfilter.config import Config, load
from spamfilter.ledger.model_file import refuse_newer_model
from spamfilter.ledger.state import create_state_dir, has_state

F = TypeVar("F", bound=Callable[..., Any])

FILE = click.Path(dir_okay=False, readable=False, path_type=Path)


class _Output(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not Path(value).parent.is_dir():
            self.fail(f"there is no folder {Path(value).parent}.", param, ctx)
        return super().convert(value, param, ctx)


class _Moment(click.ParamType):  # type: ignore[type-arg]
    name = "when"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            is_end = bool(param and param.name == "until")
            return parse_moment(value, is_end, ctx.params.get("since") if ctx and is_end else None)
        except ValueError as error:
            raise click.UsageError(f"{param and param.opts[0]} {error}") from None


MOMENT = _Moment()
OUTPUT = _Output(dir_okay=False, readable=False, path_type=Path)
since_option = click.option(
    "--since",
    type=MOMENT,
    is_eager=True,
    help="From a day (monday), a time (9:00) or an age (36h, 2d).",
)
until_option = click.option(
    "--until", type=MOMENT, help="Up to a time, an age or the end of a day."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

# The setting behind each flag.
_SETTINGS = {
    "state_dir": "state_dir",
    "ledger": "ledger",
    "workers": "workers",
    "metrics": "metrics",
    "listen": "smtp.listen",
    "next_hop": "smtp.next_hop",
    "milter": "milter.listen",
    "spamd": "spamd.listen",
    "spam_folder": "feedback.spam_folders",
    "ham_folder": "feedback.ham_folders",
    "maildirs": "feedback.maildirs",
    "learner": "model.learner",
}


def command(name: str, example: str) -> Callable[[Callable[..., Any]], click.Command]:
    """A command that takes the shared options, and passes them on as keyword arguments."""

    def decorate(function: Callable[..., Any]) -> click.Command:
        made = click.command(name, epilog=f"\b\nExample:\n  spamfilter {name} {example}")(function)
        made.params += _shared_options()
        return made

    return decorate


def command_group(name: str, summary: str, *commands: click.Command) -> click.Group:
    """The shared options may also stand before the subcommand. The first gives the example."""
    by_name = {str(each.name).split()[1]: each for each in commands}

    @click.pass_context
    def pass_down(context: click.Context, /, **flags: Any) -> None:
        given = {flag: value for flag, value in flags.items() if value is not None}
        context.default_map = dict.fromkeys(by_name, given)

    details: dict[str, Any] = {"help": summary, "epilog": commands[0].epilog}
    return click.Group(name, by_name, callback=pass_down, params=_shared_options(), **details)


def _shared_options() -> list[click.Parameter]:
    return [
        click.Option(["--config"], type=FILE, help="The TOML config."),
        click.Option(["--state-dir"], metavar="DIR", help="Holds the ledger and the model."),
        click.Option(["--ledger"], metavar="URL", help="A PostgreSQL ledger."),
    ]


def configured(flags: Mapping[str, Any]) -> Config:
    given = {_SETTINGS[k]: v for k, v in flags.items() if k in _SETTINGS and v not in (None, ())}
    return load(flags["config"], given)


def repeated_flags(flags: Mapping[str, Any], config: Config) -> str:
    """What another command needs to find the same state. Not the ledger, for its password."""
    is_needed = flags["state_dir"] or not Path(config.state_dir).is_absolute()
    paths = {"--config": flags["config"], "--state-dir": config.state_dir if is_needed else None}
    return "".join(f" {k} {shlex.quote(str(Path(v).absolute()))}" for k, v in paths.items() if v)


def with_state(flags: Mapping[str, Any], may_create: bool = False) -> Config:
    """Only a command that has something to store starts a state. Others see an empty one."""
    config = configured(flags)
    state_dir = Path(config.state_dir)
    if may_create or has_state(state_dir):
        prepare_state(config)
        return config
    import tempfile  # slow to load

    complain(
        f"there is no state in {state_dir}" + ", so nothing is learned yet" * (not config.ledger)
    )
    stand_in = click.get_current_context().with_resource(tempfile.TemporaryDirectory())
    return replace(config, state_dir=stand_in)


def prepare_state(config: Config) -> None:
    state_dir = Path(config.state_dir)
    if not state_dir.exists():
        create_state_dir(state_dir)
        complain(f"starting a new, empty state in {state_dir}")
    refuse_newer_model(state_dir)


def clean_up_on_signals() -> None:
    """Makes SIGTERM and SIGHUP unwind the stack as Ctrl-C does, which removes temporary files."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda received, _: sys.exit(128 + received))


def complain(text: str) -> None:
    print(f"spamfilter: {printable(text)}", file=sys.stderr)
