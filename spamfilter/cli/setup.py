import os
from itertools import filterfalse
from typing import Any

import click

from spamfilter.admin.servers.dovecot import VERSIONS
from spamfilter.admin.setup import (
    BLOCK_LISTS,
    HISTORY_DAYS,
    POSITIONS,
    RECIPIENTS_PER_HOUR,
    block_list,
    instructions,
    write_config,
)
from spamfilter.admin.wording import printable
from spamfilter.cli.common import command, configured
from spamfilter.config import DEFAULT_FILE
from spamfilter.config.loading import is_domain


@command("init", "--position before-queue --domain example.org")
@click.option(
    "--position",
    type=click.Choice(list(POSITIONS)),
    default="after-queue",
    show_default=True,
    help="Where the filter sits.",
)
@click.option(
    "--domain", "domains", metavar="DOMAIN", multiple=True, help="Of the local users. Repeatable."
)
@click.option(
    "--dovecot", type=click.Choice(VERSIONS), help="Its version, if it is on another host."
)
@click.option(
    "--lists", multiple=True, metavar="NAMES", help=f"DNS block lists: {','.join(BLOCK_LISTS)}."
)
def init_command(
    position: str,
    domains: tuple[str, ...],
    lists: tuple[str, ...],
    dovecot: str | None,
    **flags: Any,
) -> None:
    """Write a config, and print what systemd, Postfix and Dovecot need.

    The lines are fitted to the Postfix and Dovecot on this host. Writes only the file named by
    --config, or else /etc/spamfilter/spamfilter.toml, and only if it does not exist.
    """
    if flags["ledger"]:
        raise click.UsageError("Set ledger in the file afterwards, and keep that file private.")
    for wrong in filterfalse(is_domain, domains):
        raise click.UsageError(f"--domain takes one domain and may be repeated, got {wrong!r}.")
    names = list(dict.fromkeys(" ".join(lists).lower().replace(",", " ").split()))
    for wrong in (name for name in names if name not in BLOCK_LISTS):
        raise click.UsageError(f"--lists takes some of {','.join(BLOCK_LISTS)}, got {wrong!r}.")
    file = flags["config"] or DEFAULT_FILE
    write_config(file, position, flags["state_dir"], domains, names)
    print(f"Wrote {file}.")
    print(
        "It turns on DNS queries to this machine's resolver, for SPF, DKIM and DMARC. With them,\n"
        "the filter also stores some scanned mail to learn from. To turn both off, remove\n"
        "dns.resolver and site.domains, which also ends the checks for forgery and impersonation."
    )
    print(
        f"It also keeps a history of {HISTORY_DAYS} days: each message's sender, recipients and\n"
        "subject, but not its text. To keep none, remove history.days."
    )
    for name in names:
        print(*(line[2:] for line in block_list(name).splitlines()[:2]), sep="\n")
    if not names:
        print(f"No DNS block list is on, so more spam passes. See --lists {','.join(BLOCK_LISTS)}.")
    print("Faults are mailed to postmaster@. For a digest of users' Junk, set notices.digest.")
    print("For the web console, set console.listen, and run spamfilter console.")
    if position != "spamd":
        print(
            "The lines below also cover the site's own mail. An account that seems stolen is\n"
            f"stopped, and past {RECIPIENTS_PER_HOUR} recipients an hour its mail is deferred.\n"
            "To sign that mail with DKIM, run spamfilter dkim add DOMAIN once the daemon runs."
        )
    if POSITIONS[position].can_hold:
        print("Once you set antivirus.clamd, viruses are held: see spamfilter held.")
    if not domains:
        print("Set site.domains, so that mail in the name of your own users is checked.")
    if len(domains) > 1:
        print(
            "These domains count as one company. If they belong to different customers, give each\n"
            "an [[organisations]] table with its name and domains, in place of site.domains."
        )
    steps = instructions(file, position, flags["state_dir"], dovecot)
    for number, (title, text) in enumerate(steps, 1):
        print(f"\n#### {number}. {title}:\n\n{text}", end="")


@command("doctor", "--config /etc/spamfilter/spamfilter.toml")
@click.option("--listen", metavar="HOST:PORT", help="As given to serve.")
@click.option("--next-hop", metavar="URL", help="As given to serve.")
def doctor_command(**flags: Any) -> int:
    """Check the set-up. Delivers no mail."""
    from spamfilter.admin.doctor.examination import examine

    code = os.EX_OK
    for level, subject, text in examine(configured(flags)):
        print(f"{level:8}{subject}: {printable(text)}")
        code = os.EX_UNAVAILABLE if level == "failed" else code
    return code
