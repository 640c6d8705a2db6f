"""The tests of the DNS block lists.

The lists are asked beside the other lookups, with queries of their own. So nothing that a sender
puts into a message, or into a zone of their own, can delay a client list's answer.
"""

from spamfilter.checks.base import Ask, Check, Evidence, Servers, Test
from spamfilter.classifier.reports import SPAM
from spamfilter.config.addresses import is_in
from spamfilter.config.dns import CLIENT_POINTS, LINK_POINTS, DnsList

CLIENT_LISTED = Test(
    "CLIENT_LISTED",
    "The host that sent the message is on a DNS block list.",
    CLIENT_POINTS,
    teaches=SPAM,
)
LINK_LISTED = Test(
    "LINK_LISTED", "A link leads to a host that is on a DNS block list.", LINK_POINTS
)


def list_test(entry: DnsList) -> Test:
    """A list may have points and a name of its own."""
    test = CLIENT_LISTED if entry.of == "client" else LINK_LISTED
    return test._replace(name=entry.test_name, points=entry.weight)


def _is_ours(mail: Evidence, host: str) -> bool:
    """Whether the host is the site's own. Such names and addresses are never sent to a DNS list."""
    return mail.is_our_domain(host) or is_in(host.strip("[]"), mail.config.site.networks)


def _prepare(servers: Servers) -> Ask | None:
    if not servers.config.dns.lists:
        return None
    from spamfilter.auth.lists import BlockList, lists_that_hold

    lists = [BlockList(entry, servers.resolver) for entry in servers.config.dns.lists]

    async def ask(mail: Evidence) -> list[Test]:
        if mail.is_from_user or not servers.has_room_for(mail):
            return []
        hosts = (host for host in mail.extract.link_hosts if not _is_ours(mail, host))
        hits = await lists_that_hold(lists, mail.envelope.outside_client, hosts)
        return list(dict.fromkeys(map(list_test, hits)))  # lists that share a test count once

    return ask


CHECK = Check("DNS block lists", (CLIENT_LISTED, LINK_LISTED), prepare=_prepare)
