"""`dkim add`, `dkim list` and `dkim remove`."""

import json
from pathlib import Path
from typing import Any

import click

from spamfilter.admin.dkim import add_key, list_keys, remove_key
from spamfilter.auth.keys import Key, State
from spamfilter.cli.common import (
    FILE,
    command,
    command_group,
    complain,
    configured,
    json_option,
    with_state,
)

_STRING_CHARACTERS = 255  # the most in one string of a TXT record
_STATES = {
    State.SIGNING: "signs",
    State.WAITING: "waits until DNS shows it",
    State.RETIRED: "was replaced, and its record can go after a week",
}
_selector = click.option("--selector", default="", metavar="NAME", help="The key's name in DNS.")


@command("dkim add", "example.org")
@click.argument("domain")
@_selector
@click.option("--key", "file", type=FILE, help="Take this key, as from rspamd or OpenDKIM.")
@click.option(
    "--algorithm", type=click.Choice(["rsa", "ed25519"]), default="rsa", help="Of a new key."
)
@json_option
def _add(
    domain: str, selector: str, file: Path | None, algorithm: str, as_json: bool, **flags: Any
) -> None:
    """Make a key for a domain, or take one over, and print its DNS record.

    If the domain has a key, the new one replaces it once DNS shows its record.
    """
    config = with_state(flags, may_create=True)
    _print(key := add_key(config, domain, selector, algorithm, file), as_json)
    if not as_json:
        print("; Publish this record in DNS" + ", unless it is there already." * bool(file))
    if key.state is State.WAITING and not config.dns.resolver:
        complain("dns.resolver is not set, so remove the old key yourself once DNS shows this one")


@command("dkim list", "--json")
@json_option
def _list(as_json: bool, **flags: Any) -> None:
    """Show the keys, and their DNS records."""
    for key in (keys := list_keys(configured(flags))):
        _print(key, as_json)
    if not keys:
        complain("there are no keys")


@command("dkim remove", "example.org --selector mail")
@click.argument("domain")
@_selector
def _remove(domain: str, selector: str, **flags: Any) -> None:
    """Delete a key for good."""
    print("removed", remove_key(configured(flags), domain, selector).name)


def _print(key: Key, as_json: bool) -> None:
    if as_json:
        names = "domain", "selector", "name", "record", "algorithm", "state"
        print(json.dumps({name: getattr(key, name) for name in names}))
    else:
        step = _STRING_CHARACTERS
        strings = (f'"{key.record[at : at + step]}"' for at in range(0, len(key.record), step))
        print(f"; This key {_STATES[key.state]}.\n{key.name}. IN TXT {' '.join(strings)}")


dkim_command = command_group(
    "dkim", "Add, list and remove the keys that sign the site's mail.", _add, _list, _remove
)
