"""The site's own settings: its organisations, and what `doctor` finds in them and its clients."""

from collections import defaultdict
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import islice

from spamfilter.admin.doctor.diagnosis import Diagnosis, ok, warning
from spamfilter.config import Config
from spamfilter.config.organisations import Organisation
from spamfilter.errors import InputProblem
from spamfilter.history.search import Query, search
from spamfilter.history.table import History
from spamfilter.ledger.ledger import Ledger
from spamfilter.mail.domains import registered_domain
from spamfilter.mail.masking import is_masked, may_be_mask

_RECENT_ROWS = 1000
_MASK_DOMAINS = 3  # a host of the site's own greets with one name


def organisation_named(name: str | None, config: Config) -> Organisation | None:
    """None for all mail."""
    if not name:
        return None
    if found := config.hosted.find(name.strip()):
        return found
    names = [each.name for each in config.organisations]
    near = ", ".join(get_close_matches(name, names, cutoff=0)) or "none under [[organisations]]"
    raise InputProblem(f"there is no organisation named {name}; the config has {near}")


def examine_settings(config: Config) -> Iterator[Diagnosis]:
    """Checks the settings that `init` writes, which an older config may lack."""
    if not config.hosted.domains:
        yield ok("site", "mail in your users' names is not checked: see site.domains")
        return
    if config.policy.warning_tag and config.smtp.position != "delivery":
        advice = "remove it, and install the junk.sieve and junk.conf that init prints"
        yield warning("upgrade", f"policy.warning_tag breaks DKIM on forwarded mail: {advice}")
    if not (config.dns.resolver or config.model.trusted_servers):
        advice = "set dns.resolver or model.trusted_servers"
        yield warning("upgrade", f"no sender is authenticated, so replies earn nothing: {advice}")


def examine_clients(config: Config) -> Iterator[Diagnosis]:
    if not config.history.days:
        return
    site, greetings = config.site, defaultdict[str, set[str]](set)
    with Ledger.open(config) as ledger:
        for _, row in islice(search(History(ledger), Query()), _RECENT_ROWS):
            if not row.login and may_be_mask(row.client, site):
                greetings[row.client].add(_foreign_greeting(row.helo, row.mail_from, config))
    for client, domains in greetings.items():
        if len(domains - {""}) >= _MASK_DOMAINS:
            advice = "let the mail server see the real addresses, as docs/deployment.md says"
            effect = "so SPF and the lists of clients are off, and forgeries get a warning at most"
            if not is_masked(client, site):
                effect = "so strangers' mail counts as the site's own"
                advice += "; until then, leave this one out of site.networks"
            yield warning("clients", f"a proxy or NAT at {client} hides them, {effect}: {advice}")


def _foreign_greeting(helo: str, mail_from: str | None, config: Config) -> str:
    """The domain of the HELO name. Empty if it or the sender may be the site's own."""
    names = helo.lower(), (mail_from or "").rpartition("@")[2].lower()
    is_own = any(map(config.hosted.owner_of, names))
    is_domain = "." in helo and not helo.startswith("[")
    return registered_domain(names[0]) if is_domain and not is_own else ""
