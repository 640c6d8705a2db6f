"""What the mail server knows of a message apart from its text."""

import ipaddress
import re
from typing import NamedTuple

from spamfilter.config.addresses import is_in
from spamfilter.config.settings import Site
from spamfilter.mail.message import Message

# Reads the Received field that our own mail server wrote. A sender can write every lower one.

_IP = r"\[(?:IPv6:)?(?P<client>[0-9A-Fa-f:.]{2,45})\]"
# The client chooses its HELO name, which may look like an address, so each form is matched whole.
_FORMS = (
    re.compile(rf"from \S+ \({_IP}(?::\d+)? helo=(?P<helo>[^\s)]+)"),  # Exim
    re.compile(rf"from {_IP}(?::\d+)? \((?:port=\d+ )?helo=(?P<helo>[^\s)]+)"),  # Exim, no name
    re.compile(rf"from (?P<helo>\S+) \((?:[^\s()]+ )?{_IP}"),  # Postfix, Sendmail and Haraka
    re.compile(rf"from (?P<helo>{_IP})(?::\d+)?\s+by "),  # Exim, when HELO was the address
)
# Postfix writes this on a line of its own, and lets no text from a client hold a tab.
_LOGIN = re.compile(r"\t\(Authenticated sender: ([^\t]+)\)$")
_READ_CHARACTERS = 2000
_PREFIX_BITS = {4: 16, 6: 32}  # by IP version; a large sender uses many addresses


class Received(NamedTuple):
    client: str = ""  # its IP address
    helo: str = ""
    login: str = ""


def read_received(value: str) -> Received:
    value = value[:_READ_CHARACTERS]
    for form in _FORMS:
        if found := form.match(value):
            connection, by, _ = value.partition("\tby ")
            login = _LOGIN.search(connection) if by else None
            return Received(found["client"], found["helo"], login[1] if login else "")
    return Received()


def network_of(value: str) -> str:
    """The network that the client is in. Empty if the field names no client."""
    return network_around(read_received(value).client)


def network_around(address: str) -> str:
    """Empty if the text is no IP address."""
    try:
        client = ipaddress.ip_address(address)
    except ValueError:
        return ""
    client = getattr(client, "ipv4_mapped", None) or client
    return str(ipaddress.ip_network((client, _PREFIX_BITS[client.version]), strict=False))


class Envelope(NamedTuple):
    """Each protocol fills in what it is told. What is not known is empty."""

    client: str = ""  # the IP address of the host that handed the message to the site
    helo: str = ""
    login: str = ""
    mail_from: str | None = None  # empty for a bounce, and None if the protocol does not carry it
    recipients: tuple[str, ...] = ()
    queue_id: str = ""
    is_from_outside: bool = False  # the client is known, is not the site's own, and did not log in

    @property
    def outside_client(self) -> str:
        """Empty for the site's own clients."""
        return self.client if self.is_from_outside else ""

    def completed_from(self, message: Message, site: Site) -> "Envelope":
        """Fills the gaps from the Received fields of our own server and of the relays before it.

        No proxy protocol carries the login.
        """
        hops = (read_received(value) for name, value in message.header.fields if name == "received")
        top = next(hops, Received())
        hop = Received(self.client or top.client, self.helo or top.helo, self.login or top.login)
        while not hop.login and is_in(hop.client, site.relays):
            hop = next(hops, Received())
        is_outside = bool(hop.client and not hop.login and not is_in(hop.client, site.networks))
        return self._replace(**hop._asdict(), is_from_outside=is_outside)
