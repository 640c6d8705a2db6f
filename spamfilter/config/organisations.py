"""The organisations that share the server, and which of them an address belongs to."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Annotated

from upa_url import URL
from xxhash import xxh3_64_hexdigest

from spamfilter.config.section import Section, Strings, about

_NAME = r"\w[\w .&@+-]{0,63}"


class Organisation(Section, frozen=True, cache_hash=True):
    """A customer with its own domains, people and correspondents. Repeat the table for each."""

    name: Annotated[str, about("Narrows the history and the console to it.", "lawyers")] = ""
    domains: Annotated[Strings, about("As `site.domains`.", ["law.example"])] = ()
    people: Annotated[Strings, about("As `site.people`.", ["Jane Doe"])] = ()


class Organisations:
    """Their domains are in lower case and punycode here. Each covers its subdomains."""

    def __init__(self, unnamed: Organisation, named: Sequence[Organisation]) -> None:
        self.unnamed, *self.named = (
            Organisation(each.name, tuple(map(_spelled, each.domains)), each.people)
            for each in (unnamed, *named)
        )
        self.owners = {name: each for each in (self.unnamed, *self.named) for name in each.domains}
        self.domains = tuple(self.owners)
        owned = sorted((domain, each.name) for domain, each in self.owners.items() if each.name)
        self.digest = xxh3_64_hexdigest(repr(owned).encode()) if owned else ""

    def owner_of(self, domain: str) -> Organisation | None:
        """None if the domain is not hosted here."""
        domain = _spelled(domain) if self.owners else ""
        while domain and domain not in self.owners:
            domain = domain.partition(".")[2]
        return self.owners.get(domain)

    def of(self, address: str) -> Organisation:
        """Of a recipient or a user. Whoever belongs to no other belongs to the unnamed one."""
        _, at, domain = address.rpartition("@")
        return (self.owner_of(domain) if at and self.named else None) or self.unnamed

    def find(self, name: str) -> Organisation | None:
        return next((each for each in self.named if each.name.lower() == name.lower()), None)


@lru_cache(maxsize=1024)
def _spelled(domain: str) -> str:
    url = (
        None
        if domain.isascii()
        else URL.parse(f"http://{domain.encode(errors='replace').decode()}")
    )
    return str(url.hostname if url else domain).lower().removesuffix(".")


def organisation_faults(hosted: Organisations) -> Iterator[tuple[str, str]]:
    taken = set()
    for each in (hosted.unnamed, *hosted.named):
        is_named = each is not hosted.unnamed
        key = f"organisations: {each.name!r}" if is_named else "site.domains"
        if is_named and not re.fullmatch(_NAME, each.name):
            yield key, "expected a name of up to 64 letters, digits, spaces and . & _ @ + -"
        if is_named and not each.domains:
            yield key, "expected at least one domain"
        if each.name.lower() in taken:
            yield key, "the name is taken"
        taken.add(each.name.lower())
        for domain in each.domains:
            # Only the site's own domains may have a customer's below them.
            above = hosted.owner_of(domain.partition(".")[2])
            for other in (hosted.owners[domain], above if above and above.name else each):
                if other is not each:
                    yield key, f"{domain} belongs to {other.name!r} already"
