from typing import Any

import click

from spamfilter.classifier.reports import is_same_user
from spamfilter.cli.common import command, complain, with_state
from spamfilter.history.entries import IS_OFF
from spamfilter.ledger.ledger import Ledger
from spamfilter.notices.digest import digest_of, items_by_user, period


@command("digest", "--user alice@example.org")
@click.option("--user", required=True, metavar="ADDRESS", help="Whose digest.")
def digest_command(user: str, **flags: Any) -> None:
    """Print a user's digest of Junk and held mail, for this period and the last. Sends nothing."""
    config = with_state(flags)
    with Ledger.open(config) as ledger:
        by_user = items_by_user(config, ledger, period(config)[1])
    if items := [item for name in by_user if is_same_user(name, user) for item in by_user[name]]:
        print("Subject: {}\n\n{}".format(*digest_of(items)), end="")
    else:
        complain(f"there is nothing to list for {user}" if config.history.days else IS_OFF)
