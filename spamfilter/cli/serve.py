from functools import partial
from pathlib import Path
from typing import Any

import click

from spamfilter.cli.common import command, configured, prepare_state, repeated_flags
from spamfilter.console.passes import LINK, Passes
from spamfilter.errors import ConfigProblem


@command("serve", "--next-hop maildir:mail --spam-folder teach/spam --ham-folder teach/ham")
@click.option("--listen", metavar="HOST:PORT", help="For SMTP and LMTP, or off.")
@click.option(
    "--next-hop", metavar="URL", help="smtp://HOST:PORT, lmtp://HOST:PORT or maildir:PATH."
)
@click.option("--metrics", metavar="HOST:PORT", help="For /metrics, /healthz and /readyz, or off.")
@click.option("--milter", metavar="HOST:PORT", help="Also listen as a milter.")
@click.option("--spamd", metavar="HOST:PORT", help="Also listen as spamd.")
@click.option("--workers", type=int, metavar="N", help="Processes that scan mail.")
@click.option("--spam-folder", multiple=True, metavar="PATH", help="Learn its mail as spam.")
@click.option("--ham-folder", multiple=True, metavar="PATH", help="Learn its mail as good.")
@click.option("--maildirs", multiple=True, metavar="GLOB", help="Learn from these users' Maildirs.")
def serve_command(**flags: Any) -> None:
    """Run the daemon.

    SIGTERM finishes the messages in flight, and SIGHUP reloads the config.
    """
    from spamfilter.daemon.supervisor import Supervisor

    Supervisor(lambda: configured(flags), partial(repeated_flags, flags)).run()


@command("console", "--config /etc/spamfilter/spamfilter.toml")
def console_command(**flags: Any) -> None:
    """Print a link that signs you in to the web console. It works once."""
    config = configured(flags)
    if not config.console.is_on:
        raise ConfigProblem(
            "the console is off: give the daemon's --config, with console.listen set"
        )
    prepare_state(config)
    token = Passes(Path(config.state_dir)).issue(LINK)
    print(f"{config.console.origin}/sign-in?token={token}")
