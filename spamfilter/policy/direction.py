"""Which way a message is going: it is incoming, or it is the site's own mail."""

from spamfilter.config import Config
from spamfilter.config.settings import Site
from spamfilter.mail.domains import canonical, is_own_domain
from spamfilter.mail.envelope import Envelope


def is_written_here(envelope: Envelope, site: Site) -> bool:
    """Whether an account wrote it, or a host of the site in one of the site's domains."""
    if envelope.is_passed_on:
        return False
    if envelope.account:
        return True
    # The default takes in all private addresses, and any of those may be a gateway or a NAT.
    is_own_host = envelope.is_from_inside and site.networks != Site().networks
    domain = canonical((envelope.mail_from or "").lower()).rpartition("@")[2]
    return is_own_host and not envelope.has_login and is_own_domain(domain, site.domains)


def is_own_mail(envelope: Envelope, config: Config) -> bool:
    """Whether it passes without a verdict."""
    return is_written_here(envelope, config.site) and not config.milter.scan_authenticated


def may_sign_for(domain: str, envelope: Envelope, site: Site) -> bool:
    """A login that has a domain gets signatures only of that one, or of its organisation's."""
    if not is_written_here(envelope, site):
        return False
    _, at, home = canonical(envelope.login.lower()).rpartition("@")
    if not at:
        return not site.domains or is_own_domain(domain, site.domains)
    return home == domain or all(is_own_domain(each, site.domains) for each in (home, domain))
