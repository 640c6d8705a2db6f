"""Which way a message is going: it is incoming, or it is the site's own mail.

A login belongs to the organisation of its domain, and what it writes to another organisation is
incoming mail there. Logins with no domain, `sendmail` and the site's hosts write for all of them.
"""

from spamfilter.config import Config
from spamfilter.config.organisations import Organisation
from spamfilter.config.settings import Site
from spamfilter.mail.domains import canonical, is_within
from spamfilter.mail.envelope import Envelope


def is_written_here(envelope: Envelope, config: Config) -> bool:
    """Whether an account wrote it, or a host of the site in one of the site's domains."""
    if envelope.is_passed_on:
        return False
    if envelope.account:
        return True
    # The default networks include every private address, which may be a gateway or NAT that passes
    # on outside mail. So hosts count only if `site.networks` is set.
    is_own_host = envelope.is_from_inside and config.site.networks != Site().networks
    domain = _domain(envelope.mail_from or "")
    return is_own_host and not envelope.has_login and bool(config.hosted.owner_of(domain))


def is_own_mail(envelope: Envelope, config: Config) -> bool:
    """Whether it passes without a verdict, except in another organisation."""
    return is_written_here(envelope, config) and not config.milter.scan_authenticated


def other_organisation(recipient: str, envelope: Envelope, config: Config) -> Organisation | None:
    """The recipient's organisation, if it is hosted here and differs from the sending login's."""
    if not config.organisations or "@" not in envelope.login:
        return None
    owner = config.hosted.owner_of(_domain(recipient))
    return None if owner is config.hosted.of(envelope.login) else owner


def is_internal(recipient: str, envelope: Envelope, config: Config) -> bool:
    """Whether an account's mail to this address stays in its organisation."""
    domain, home = _domain(recipient), _domain(envelope.login)
    if config.hosted.owner_of(domain):
        return not other_organisation(recipient, envelope, config)
    return bool(home) and is_within(domain, home)


def may_speak_for(domain: str, envelope: Envelope, config: Config) -> bool:
    """Whether the sender may use this domain in From.

    A login that has a domain may use only that domain and its organisation's other domains.
    """
    if not is_written_here(envelope, config):
        return False
    hosted, home = config.hosted, _domain(envelope.login)
    owner = hosted.owner_of(domain)
    if not home:
        return bool(owner or not hosted.domains)
    return home == domain or bool(owner and owner is hosted.owner_of(home))


def _domain(address: str) -> str:
    return canonical(address.lower()).rpartition("@")[2] if "@" in address else ""
