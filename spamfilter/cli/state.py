from pathlib import Path
from typing import Any

import click

from spamfilter.cli.common import FILE, OUTPUT, clean_up_on_signals, command, configured, with_state
from spamfilter.cli.display import update_model
from spamfilter.ledger.backup import open_backup, restore_backup, write_backup
from spamfilter.ledger.ledger import Ledger


@command("backup", "/var/backups/spamfilter.db")
@click.argument("file", type=OUTPUT)
def backup_command(file: Path, **flags: Any) -> None:
    """Copy the ledger to a file, with the daemon running or not."""
    clean_up_on_signals()
    print(f"saved {write_backup(configured(flags), file)} reports to {file}")


@command("restore", "/var/backups/spamfilter.db")
@click.argument("file", type=FILE)
def restore_command(file: Path, **flags: Any) -> None:
    """Replace the ledger with a backup.

    The file is checked first. It may come from either kind of database.
    """
    with open_backup(file) as backup:
        config = with_state(flags, may_create=True)
        restore_backup(backup, config)
    with Ledger.open(config) as ledger:
        update_model(config, ledger)
        print(f"restored {ledger.size()} reports")


@command("rebuild", "--state-dir /var/lib/spamfilter")
def rebuild_command(**flags: Any) -> None:
    """Make the model afresh from the ledger, while mail flows."""
    config = with_state(flags, may_create=True)
    with Ledger.open(config) as ledger:
        ledger.revise()
        update_model(config, ledger)
        print(f"rebuilt from {ledger.size()} reports")
