"""What the mail server knows of a message apart from its text."""

from typing import NamedTuple

from spamfilter.config.addresses import is_in
from spamfilter.config.settings import Site
from spamfilter.mail.message import Message
from spamfilter.mail.received import Received, read_received


class Envelope(NamedTuple):
    """Each protocol fills in what it is told. What is not known is empty."""

    client: str = ""  # the IP address of the host that handed the message to the site
    helo: str = ""
    login: str = ""
    mail_from: str | None = None  # empty for a bounce, and None if the protocol does not carry it
    recipients: tuple[str, ...] = ()
    queue_id: str = ""
    is_from_outside: bool = False  # the client is known, is not the site's own, and did not log in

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
