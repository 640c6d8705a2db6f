from typing import Any

import click

from spamfilter.cli.common import command, configured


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
@click.option("--ham-folder", multiple=True, metavar="PATH", help="Learn its mail as ham.")
@click.option("--maildirs", multiple=True, metavar="GLOB", help="Learn from these users' Maildirs.")
def serve_command(**flags: Any) -> None:
    """Run the daemon.

    SIGTERM finishes the messages in flight, and SIGHUP reloads the config.
    """
    from spamfilter.daemon.supervisor import Supervisor

    Supervisor(lambda: configured(flags)).run()
