"""What `doctor` finds in the site's own settings, and in the clients that its history shows."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from spamfilter.admin.diagnosis import Diagnosis, ok, warning
from spamfilter.config import Config
from spamfilter.config.addresses import is_in
from spamfilter.history.search import Query, search
from spamfilter.history.table import History
from spamfilter.ledger.ledger import Ledger
from spamfilter.mail.masking import foreign_greeting, is_crowd, may_be_mask

_RECENT_ROWS = 1000


def examine_settings(config: Config) -> Iterator[Diagnosis]:
    """Those that `init` writes, and that the config of an earlier version lacks."""
    if not config.site.domains:
        yield ok("site", "mail in your users' names is not checked: see site.domains")
        return
    if not config.policy.warning_tag:
        text = "most mail programs will show no warning on doubtful mail: set policy.warning_tag"
        yield warning("upgrade", text)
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
                greetings[row.client].add(foreign_greeting(row.helo, row.mail_from, site))
    for client, domains in greetings.items():
        if is_crowd(domains - {""}):
            advice = "let the mail server see the real addresses, as docs/deployment.md says"
            if is_in(client, site.networks):
                advice += "; until then, leave this one out of site.networks"
            effect = "so SPF and the lists of clients are off, and forgeries get a warning at most"
            yield warning("clients", f"a proxy or NAT at {client} hides them, {effect}: {advice}")
