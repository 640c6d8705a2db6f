"""Which addresses Postfix forwards to other sites.

It expands aliases only after the filter has seen a message, so its maps are asked as they are now.
"""

import re
import time
from functools import lru_cache

from spamfilter.admin.servers.postfix import (
    Postfix,
    PostfixProblem,
    items,
    read_postfix,
    run_postfix,
)

_FRESH_SECONDS = 60
_SECONDS = 5
_MOST_ALIASES = 5  # that lead to one another
_OWN_DOMAINS = (
    "mydestination",
    "virtual_mailbox_domains",
    "virtual_alias_domains",
    "relay_domains",
)
_PLAIN = re.compile(r"[\w.+=-]+@[\w.-]+", re.ASCII)


def forwarded(addresses: set[str]) -> set[str]:
    """Those whose mail goes only to other sites."""
    return {address for address, outside in _outside(addresses).items() if all(outside)}


def leading_outside(addresses: set[str]) -> set[str]:
    """Those whose mail goes to another site, whether or not a copy stays here."""
    return {address for address, outside in _outside(addresses).items() if any(outside)}


def _outside(addresses: set[str]) -> dict[str, list[bool]]:
    """For each alias, whether each target is elsewhere. Empty if the maps cannot be read."""
    try:
        postfix = _postfix(time.monotonic() // _FRESH_SECONDS) if addresses else None
        if not postfix or not (maps := items(postfix.value("virtual_alias_maps"))):
            return {}
        targets = _expanded({a for a in addresses if _PLAIN.fullmatch(a)}, maps)
        domains = {a: [target.partition("@")[2] for target in each] for a, each in targets.items()}
        own = _own(set().union(*domains.values()), postfix) | {""}
    except PostfixProblem:
        return {}
    return {address: [domain not in own for domain in each] for address, each in domains.items()}


@lru_cache(1)
def _postfix(_period: float) -> Postfix | None:
    postfix = read_postfix()
    return postfix if postfix and postfix.is_running else None


def _expanded(addresses: set[str], maps: list[str]) -> dict[str, set[str]]:
    """The final targets of those addresses that are aliases."""
    targets = {address: {address.lower()} for address in addresses}
    for _ in range(_MOST_ALIASES):
        if not (found := _looked_up(set().union(*targets.values()), maps)):
            break
        targets = {
            address: {t for old in each for t in items(found.get(old, old).lower())}
            for address, each in targets.items()
        }
    return {address: each for address, each in targets.items() if each != {address.lower()}}


def _own(domains: set[str], postfix: Postfix) -> set[str]:
    entries = [entry for name in _OWN_DOMAINS for entry in items(postfix.value(name))]
    if any(entry.startswith("/") for entry in entries):
        return domains  # a file of names, which postmap cannot ask
    maps = [entry for entry in entries if ":" in entry]
    return domains & {entry.lower() for entry in entries} | set(_looked_up(domains, maps))


def _looked_up(keys: set[str], maps: list[str]) -> dict[str, str]:
    if not (keys and maps):
        return {}
    lines = "".join(f"{key}\n" for key in keys).encode()
    tables = (table.removeprefix("proxy:") for table in maps)
    output = run_postfix("postmap", "-q", "-", *tables, seconds=_SECONDS, lines=lines)
    return dict(line.partition("\t")[::2] for line in output.decode(errors="replace").splitlines())
