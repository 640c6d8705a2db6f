"""Mail from outside that poses as the site's own, or as a correspondent's. Needs `site.domains`."""

from collections.abc import Iterator

from spamfilter.checks.base import Check, Evidence, Recipient, Test
from spamfilter.mail.domains import is_within, registered_domain
from spamfilter.mail.sender import split_mailbox
from spamfilter.reputation.correspondents import folded_name
from spamfilter.reputation.look_alike_domains import appearance, is_one_slip_from

_POINTS = 7.0
FORGED_NAME = Test(
    "FORGED_NAME",
    "It has a local user's name, on an outside address that nobody here knows.",
    _POINTS,
    is_strong=True,
)
FORGED_DOMAIN = Test(
    "FORGED_DOMAIN",
    "It comes from outside in the name of our own domain, and nothing authenticates it.",
    _POINTS,
    is_strong=True,
)
FORWARDED_OWN_DOMAIN = Test(
    "FORWARDED_OWN_DOMAIN",
    "It has our own domain and is not authenticated, but a list or a forwarder may be the cause.",
    1.0,
)
LOOK_ALIKE_DOMAIN = Test(
    "LOOK_ALIKE_DOMAIN",
    "The sender's domain is made to look like ours, or like one that we write to.",
    _POINTS,
    is_strong=True,
)


def _find_for(mail: Evidence, recipient: Recipient) -> Iterator[Test]:
    sender, own = mail.sender, [name.lower() for name in mail.config.site.domains]
    if not own or mail.envelope.login or not sender.address:
        return
    is_listed = mail.model.correspondents.reads_list(
        recipient.users, mail.fields.get("list-id", "")
    )
    if any(is_within(sender.domain, domain) for domain in own):
        is_doubtful = mail.envelope.is_from_outside and not sender.is_authenticated
        if is_doubtful and mail.authentication.author != "unknown":
            yield FORWARDED_OWN_DOMAIN if is_listed or _may_be_forwarded(mail) else FORGED_DOMAIN
    elif not mail.model.correspondents.is_familiar(sender.address):
        if _has_borrowed_name(mail) and not is_listed:
            yield FORGED_NAME
        if _is_look_alike(mail, registered_domain(sender.domain), own):
            yield LOOK_ALIKE_DOMAIN


def _may_be_forwarded(mail: Evidence) -> bool:
    is_own_post = mail.model.correspondents.is_own_message(mail.fields.get("message-id", ""))
    return is_own_post or mail.authentication.arc == "pass"


def _has_borrowed_name(mail: Evidence) -> bool:
    sender, name = mail.sender, folded_name(mail.sender.name)
    people = [split_mailbox(person) for person in mail.config.site.people]
    addresses = [address for known_as, address in people if folded_name(known_as) == name]
    if not name or sender.address in addresses:
        return False
    return bool(addresses) or mail.model.correspondents.is_users_name(name)


def _is_look_alike(mail: Evidence, domain: str, own: list[str]) -> bool:
    ours = set(map(registered_domain, own))
    if domain in ours:
        return False
    is_near = (appearance(domain) == appearance(o) or is_one_slip_from(domain, o) for o in ours)
    return any(is_near) or mail.model.correspondents.is_look_alike(domain)


CHECK = Check(
    (FORGED_NAME, FORGED_DOMAIN, FORWARDED_OWN_DOMAIN, LOOK_ALIKE_DOMAIN), find_for=_find_for
)
