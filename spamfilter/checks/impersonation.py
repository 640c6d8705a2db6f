"""Mail from outside that borrows a name or a domain that users trust. Needs `site.domains`."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from spamfilter.checks.base import DOUBT_POINTS, Check, Evidence, Kind, Test
from spamfilter.config.settings import Site
from spamfilter.mail.domains import (
    canonical,
    canonical_domains,
    in_unicode,
    is_within,
    registered_domain,
)
from spamfilter.mail.links import split_url
from spamfilter.mail.sender import split_mailbox
from spamfilter.reputation.free_mail import is_free_mail
from spamfilter.reputation.look_alike_domains import is_near
from spamfilter.reputation.names import (
    folded_name,
    is_role,
    name_words,
    names_within,
    without_initials,
)

FORGED_NAME = Test(
    "FORGED_NAME",
    "It has a protected person's name, on a free mail address or one that nothing authenticates.",
    7.0,
    Kind.DANGER,
)
BORROWED_NAME = Test(
    "BORROWED_NAME",
    "It has a colleague's name, but comes from an outside address that we do not know.",
    DOUBT_POINTS,
    Kind.DOUBT,
)
BORROWED_DOMAIN = Test(
    "BORROWED_DOMAIN",
    "The sender shows our address or domain, but is an outsider whom we do not know.",
    DOUBT_POINTS,
    Kind.DOUBT,
)
LOOK_ALIKE_DOMAIN = Test(
    "LOOK_ALIKE_DOMAIN",
    "The sender's domain looks like ours, or like one that we write to, but is another.",
    DOUBT_POINTS,
    Kind.DOUBT,
)
DISGUISED_LINK = Test(
    "DISGUISED_LINK",
    "A link shows our own domain, but leads elsewhere.",
    DOUBT_POINTS,
    Kind.DOUBT,
)

_ADDRESS = re.compile(r"(?<![^\s<>(),;:\"])[^\s<>(),;:\"@]*+@[^\s<>(),;:\"]*+")


class _Ours(NamedTuple):
    """The site's settings, in the forms that are compared."""

    domains: tuple[str, ...]
    mention: re.Pattern[str]  # of one of the domains, in either spelling
    people: dict[str, set[str]]  # each folded name, with the outside addresses of that person
    short_names: set[str]  # the same names, with the first word as an initial

    def has(self, domain: str) -> bool:
        return any(is_within(domain, own) for own in self.domains)


@lru_cache(maxsize=4)
def _ours(site: Site) -> _Ours:
    domains = canonical_domains(site.domains)
    spellings = "|".join(map(re.escape, {*domains, *map(in_unicode, domains)}))
    people: dict[str, set[str]] = {}
    short_names = set()
    for name, address in map(split_mailbox, site.people):
        if words := without_initials(name_words(name)):
            people.setdefault(folded_name(words), set()).add(canonical(address))
            short_names.add(folded_name([words[0][0], *words[1:]]))
    mention = re.compile(rf"(?<![^\W_])(?<!-)(?:{spellings})(?![^\W_])")
    return _Ours(domains, mention, people, short_names)


def _find(mail: Evidence) -> Iterator[Test]:
    if not mail.config.site.domains or mail.envelope.login or mail.claims_our_domain:
        return
    ours = _ours(mail.config.site)
    tests = [*_borrowed_name(mail, ours), *_borrowed_domain(mail, ours)]
    if tests and not mail.is_known:
        yield from tests


def _borrowed_name(mail: Evidence, ours: _Ours) -> Iterator[Test]:
    shown = (_ADDRESS.sub(" ", value) for name, value in mail.extract.headers if name == "from")
    words = name_words(" ".join(shown))
    names = list(names_within(words))
    if protected := [name for name in map(folded_name, names) if name in ours.people]:
        yield from _protected_name(mail, {a for name in protected for a in ours.people[name]})
        return
    is_users_name = mail.model.correspondents.is_users_name
    is_short = folded_name(words) in ours.short_names
    if is_short or any(is_users_name(name) and not is_role(name) for name in names):
        yield BORROWED_NAME


def _protected_name(mail: Evidence, own_addresses: set[str]) -> Iterator[Test]:
    sender = mail.sender
    is_listed = bool(sender.address) and sender.address in own_addresses
    if is_listed and mail.is_proven:
        return
    # A stranger's own zone can fail at will, so that excuses only an address that we know.
    is_unchecked = mail.authentication.author == "unknown" and (
        is_listed or mail.model.senders.knows(sender.address)
    )
    is_organisation = sender.is_authenticated and not is_free_mail(sender.domain)
    is_doubt = is_organisation or is_unchecked or mail.has_known_carrier
    yield BORROWED_NAME if is_doubt else FORGED_NAME


def _borrowed_domain(mail: Evidence, ours: _Ours) -> Iterator[Test]:
    authors = (value for name, value in mail.extract.headers if name == "from")
    if any(ours.mention.search(value.lower()) for value in authors):
        yield BORROWED_DOMAIN
    domains = {registered_domain(domain) for domain in (mail.sender.domain, *mail.authors.domains)}
    if any(_is_look_alike(mail, domain, ours) for domain in domains if domain):
        yield LOOK_ALIKE_DOMAIN
    if any(_is_disguised(url, shown, ours) for url, shown in mail.extract.links if "." in shown):
        yield DISGUISED_LINK


def _is_look_alike(mail: Evidence, domain: str, ours: _Ours) -> bool:
    registered = set(map(registered_domain, ours.domains))
    if domain in registered or is_free_mail(domain):
        return False
    is_near_ours = any(is_near(domain, own) for own in registered)
    return is_near_ours or mail.model.correspondents.is_look_alike(domain)


def _is_disguised(url: str, shown: str, ours: _Ours) -> bool:
    """Bulk mail often links the recipient's own address to a page of settings, so that is left."""
    if not ours.mention.search(_ADDRESS.sub(" ", shown.lower())):
        return False
    host = split_url(url)[1]
    return bool(host) and not ours.has(host)


_TESTS = (FORGED_NAME, BORROWED_NAME, BORROWED_DOMAIN, LOOK_ALIKE_DOMAIN, DISGUISED_LINK)
CHECK = Check(_TESTS, _find)
