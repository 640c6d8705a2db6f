"""The commands: arguments and printing, nothing else."""

import gc
import os
import sys
from importlib import import_module

import click

from spamfilter.cli.common import complain
from spamfilter.errors import Problem

# A command's module is loaded only when it runs, so that `check` starts quickly.
_MODULES = {
    "serve": "serve",
    "console": "serve",
    "train": "teach",
    "import": "teach",
    "forget": "teach",
    "check": "check",
    "explain": "explain",
    "history": "history",
    "review": "history",
    "digest": "notices",
    "recall": "recall",
    "summary": "history",
    "rules": "rules",
    "held": "hold",
    "release": "hold",
    "discard": "hold",
    "unlock": "hold",
    "assist": "hold",
    "dkim": "dkim",
    "evaluate": "evaluate",
    "status": "status",
    "reports": "status",
    "init": "setup",
    "doctor": "setup",
    "backup": "state",
    "restore": "state",
    "rebuild": "state",
}
_INTERRUPTED = 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = import_module(f"spamfilter.cli.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="spamfilter")
def spamfilter() -> None:
    """A learning spam filter that sits between mail servers.

    A PATH is a message, an mbox, a Maildir, a folder of messages, or - for standard input.
    """
    gc.freeze()  # the command has been loaded, and its modules stay
    gc.enable()


def run() -> None:
    """Exit code 1 means spam, so every error has a code from sysexits.h."""
    try:
        code = spamfilter.main(prog_name="spamfilter", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        if "unexpected extra argument" in error.message:
            complain("each path needs a flag of its own: name the folder, or quote the glob")
        elif isinstance(error, click.NoSuchOption) and error.ctx and not error.ctx.parent:
            complain("options go after the command, as in: spamfilter status --config FILE")
        code = os.EX_USAGE
    except click.Abort:
        code = _INTERRUPTED
    except Problem as problem:
        complain(str(problem))
        code = problem.exit_code
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        codes = {FileNotFoundError: os.EX_NOINPUT, PermissionError: os.EX_NOPERM}
        code = codes.get(type(error), os.EX_IOERR)
    except Exception:
        sys.excepthook(*sys.exc_info())
        code = os.EX_SOFTWARE
    sys.exit(code)
