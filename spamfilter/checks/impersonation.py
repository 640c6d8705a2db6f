"""Mail from outside that borrows a name or a domain that users trust. Needs `site.domains`."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from spamfilter.checks.base import DOUBT_POINTS, Check, Evidence, Kind, Test
from spamfilter.classifier.reports import fold_user
from spamfilter.classifier.words import plain
from spamfilter.config.organisations import Organisation
from spamfilter.mail.decoding import without_invisible
from spamfilter.mail.domains import in_unicode, registered_domain
from spamfilter.mail.links import split_url, unwrapped
from spamfilter.reputation.free_mail import is_free_mail
from spamfilter.reputation.look_alike_domains import is_near
from spamfilter.reputation.names import People, name_words, names_within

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

_NAME_AND_TITLE = 3  # words
_ADDRESS = re.compile(r"(?<![\w.+=%'/-])[\w.+=%'-]++@[\w-]++\.[\w.-]++")


class _Ours(NamedTuple):
    """An organisation's settings, in the forms that are compared."""

    domains: tuple[str, ...]
    mention: re.Pattern[str]  # of one of the domains, in either spelling
    people: People

    def is_shown_in(self, text: str) -> bool:
        return bool(self.mention.search(_as_read(text)))


@cache
def _ours(organisation: Organisation) -> _Ours:
    domains = organisation.domains
    spellings = "|".join(re.escape(_as_read(d)) for d in (*domains, *map(in_unicode, domains)))
    mention = re.compile(rf"(?<![^\W_])(?<!-)(?:{spellings})(?![^\W_])")
    return _Ours(domains, mention, People(organisation.people))


def _as_read(text: str) -> str:
    return plain(without_invisible(text)).decode().lower()


def _find(mail: Evidence) -> Iterator[Test]:
    if not mail.organisation.domains or mail.is_from_user or mail.claims_our_domain:
        return
    ours = _ours(mail.organisation)
    shown = " ".join(value for name, value in mail.extract.headers if name == "from")
    words = name_words(_ADDRESS.sub(" ", shown))
    is_listed = mail.sender.address in ours.people.addresses
    if is_listed and mail.is_proven:
        return
    if is_protected := ours.people.are_named(words):
        yield from _protected_name(mail, is_listed)
    if mail.is_known:
        return
    if not is_protected and _has_colleagues_name(mail, words, ours):
        yield BORROWED_NAME
    if ours.is_shown_in(shown):
        yield BORROWED_DOMAIN
    domains = {registered_domain(domain) for domain in (mail.sender.domain, *mail.authors.domains)}
    if any(_is_look_alike(mail, domain, ours) for domain in domains if domain):
        yield LOOK_ALIKE_DOMAIN
    if any(_is_disguised(mail, url, text, ours) for url, text in mail.extract.links if text):
        yield DISGUISED_LINK


def has_borrowed_name(mail: Evidence) -> bool:
    return BORROWED_NAME in _find(mail)


def _protected_name(mail: Evidence, is_listed: bool) -> Iterator[Test]:
    sender = mail.sender
    is_free = is_free_mail(sender.domain)
    if mail.is_known:
        # A fraudster becomes known by getting one harmless reply, and can then change his name.
        if is_free and not _is_trusted_by_recipients(mail):
            yield BORROWED_NAME
        return
    # A stranger can make lookups in their own zone fail, so a failure excuses only known senders.
    is_unchecked = mail.authentication.author == "unknown" and (
        is_listed or mail.record.has_standing
    )
    is_organisation = sender.is_authenticated and not is_free
    # A known forwarder passes on fraud too, so only a list excuses a free mail address.
    is_carried = mail.has_known_carrier and (not is_free or "list-id" in mail.fields)
    yield BORROWED_NAME if is_organisation or is_unchecked or is_carried else FORGED_NAME


def _is_trusted_by_recipients(mail: Evidence) -> bool:
    model, sender = mail.model, mail.sender
    return all(
        model.correspondents.wrote_to(users, sender.address)
        or mail.record.is_excused(users, FORGED_NAME.name)
        for users in _recipients(mail)
    )


def _recipients(mail: Evidence) -> Iterator[list[bytes]]:
    addresses = set(map(fold_user, mail.envelope.recipients)) or {""}
    return map(mail.model.aliases.users_behind, addresses)


def _has_colleagues_name(mail: Evidence, words: list[str], ours: _Ours) -> bool:
    correspondents, sender = mail.model.correspondents, mail.sender
    # With no name, a reader is shown the address.
    if ours.people.resemble(words or name_words(sender.address.partition("@")[0])):
        return True
    # In a list of messages, a subject that is only a name reads as the sender.
    subject = name_words(mail.fields.get("subject", "")) if is_free_mail(sender.domain) else []
    if len(subject) <= _NAME_AND_TITLE and ours.people.are_named(subject):
        return True
    # Nobody is deceived by their own name, and people send notes to themselves.
    return any(
        not all(correspondents.is_name_of(users, name) for users in _recipients(mail))
        for name in filter(correspondents.is_users_name, names_within(words))
    )


def _is_look_alike(mail: Evidence, domain: str, ours: _Ours) -> bool:
    registered = set(map(registered_domain, ours.domains))
    if domain in registered or is_free_mail(domain):
        return False
    is_near_ours = any(is_near(domain, own) for own in registered)
    return is_near_ours or mail.model.correspondents.is_look_alike(domain)


def _is_disguised(mail: Evidence, url: str, text: str, ours: _Ours) -> bool:
    if not ours.is_shown_in(text):
        return False
    scheme, host, _ = split_url(unwrapped(url))
    if not host or mail.is_our_domain(host):
        return False
    if scheme == "mailto":
        return True
    # Bulk mail often links the recipient's own address to a page of settings.
    if not ours.is_shown_in(_ADDRESS.sub(" ", text)):
        return False
    # A link that shows where it leads is honest, unless that host begins like ours.
    shows_host = split_url(text if "://" in text else f"http://{text}")[1] == host
    return not shows_host or (
        ours.is_shown_in(host) and not ours.is_shown_in(registered_domain(host))
    )


_TESTS = (FORGED_NAME, BORROWED_NAME, BORROWED_DOMAIN, LOOK_ALIKE_DOMAIN, DISGUISED_LINK)
CHECK = Check("Impersonation", _TESTS, _find)
