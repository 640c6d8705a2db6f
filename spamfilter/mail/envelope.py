"""What the mail server knows of a message apart from its text."""

import ipaddress
import pwd
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import dropwhile
from typing import NamedTuple

from spamfilter.config.addresses import ip_of, is_in
from spamfilter.config.settings import Site
from spamfilter.mail.masking import is_masked
from spamfilter.mail.message import Message

# Reads the Received field that our own mail server wrote. A sender can write every lower one.

_IP = r"\[(?:IPv6:)?(?P<client>[0-9A-Fa-f:.]{2,45})\]"
_FOLDED_REST = r"(?:(?<=\S{900}) [^\s()]++)*"  # of a HELO name so long that its line was folded
# The client chooses its HELO name, which may look like an address, so each form is matched whole.
_FORMS = (
    re.compile(rf"from \S+\s\({_IP}(?::\d+)? helo=(?P<helo>[^\s)]+)"),  # Exim
    re.compile(rf"from {_IP}(?::\d+)? \((?:port=\d+ )?helo=(?P<helo>[^\s)]+)"),  # Exim, no name
    # Exim, when HELO was the address. The client also chooses its ident, which may hold spaces.
    re.compile(rf"from (?P<helo>{_IP})(?::\d+)?(?:\s+by | \((?:port=\d+[ )]|ident=))"),
    # Postfix, Sendmail and Haraka
    re.compile(rf"from (?P<helo>\S++){_FOLDED_REST} \((?:[^\s()]+ )?{_IP}"),
)
# Postfix writes this on a line of its own, and lets no text from a client hold a tab.
_LOGIN = re.compile(r"\t\(Authenticated sender: ([^\t]+)\)$")
# What follows "by". A protocol that ends in A means that the client logged in (RFC 3848).
_WITH_LOGIN = re.compile(r"\S+ (?:\([^()]*\) )?with (?:UTF8)?(?:E?S|L)MTPS?A\s", re.I)
# Postfix with smtpd_hide_client_session, which is only for the ports where users log in.
_HIDDEN_SESSION = re.compile(r"by \S+ \([^(),]*\) id \w+[;\s]")
# Postfix's own, on mail that an alias or a .forward file has sent on. It has a tab before "id".
_FORWARDED = re.compile(r"by \S+ \([^(),]*\)\tid ")
_PICKED_UP = re.compile(r"by \S+ \([^(),]*, from userid (\d{1,10})\)")  # from local `sendmail`
# Webmail names its user's browser in a field of its own.
_OF_WEBMAIL = re.compile(r"(?:(?!\sby ).)*\sby \S+\s+(?:\([^()]*\)\s+)?with HTTP", re.S)
_FROM_THIS_HOST = re.compile(r"from localhost\s+by [^\[\]]*$")  # as a content filter writes it
_THIS_HOST = ("", "127.0.0.1", "::1")  # as the client of mail from `sendmail`
_READ_CHARACTERS = 4000  # Postfix takes a HELO name of 2,000
# Prefix lengths, by IP version. A large sender uses many addresses, and a small sender a few
# adjacent ones.
WIDE, NARROW = {4: 16, 6: 32}, {4: 24, 6: 48}


class Received(NamedTuple):
    client: str = ""  # its IP address
    helo: str = ""
    login: str = ""
    has_login: bool = False  # also if the server does not say whose


def read_received(value: str) -> Received:
    # With a second "by", or a field that is cut, the first "by" may be the client's own text.
    is_clear = len(value) <= _READ_CHARACTERS and value.count("\tby ") == 1
    value = value[:_READ_CHARACTERS]
    for form in _FORMS:
        if found := form.match(value):
            connection, by, server = value.partition("\tby ")
            login = _LOGIN.search(connection) if by else None
            has_login = bool(login or (is_clear and _WITH_LOGIN.match(server)))
            return Received(found["client"], found["helo"], login[1] if login else "", has_login)
    return Received(has_login=bool(_HIDDEN_SESSION.match(value)))


def browser_of(message: Message) -> str:
    """The IP address of a webmail user, if the webmail names it. Other clients can forge this."""
    for name, value in message.header.fields:
        if name == "x-originating-ip" or (name == "received" and _OF_WEBMAIL.match(value)):
            return next(
                filter(ip_of, re.findall(r"[0-9A-Fa-f:.]{3,45}", value.replace("IPv6:", ""))), ""
            )
    return ""


def network_of(address: str, prefix_bits: dict[int, int] = WIDE) -> str:
    """Empty if the text is no IP address."""
    if not (client := ip_of(address)):
        return ""
    return str(ipaddress.ip_network((client, prefix_bits[client.version]), strict=False))


class Envelope(NamedTuple):
    """Each protocol fills in what it is told. What is not known is empty."""

    client: str = ""  # the IP address of the host that handed the message to the site
    helo: str = ""
    login: str = ""
    mail_from: str | None = None  # empty for a bounce, and None if the protocol does not carry it
    recipients: tuple[str, ...] = ()
    queue_id: str = ""
    is_from_outside: bool = False  # the client is not the site's own, and did not log in
    has_login: bool = False  # also if the server does not say whose, so that `login` is empty
    is_masked: bool = False  # `client` is a port proxy or NAT, and anyone may be behind it
    local_user: str = ""  # who called `sendmail`
    is_passed_on: bool = False  # a relay, a host of ours or `sendmail` got it from somewhere else

    @property
    def account(self) -> str:
        """The login or local user that handed the message in. Empty for incoming mail."""
        return self.login or self.local_user

    @property
    def submitter(self) -> str:
        """The account, unless it has only passed the message on, as a mail fetcher does."""
        return self.login or ("" if self.is_passed_on else self.local_user)

    @property
    def outside_client(self) -> str:
        """Empty for the site's own clients, and if the real address is not known."""
        return self.client if self.is_from_outside and not self.is_masked else ""

    @property
    def is_from_inside(self) -> bool:
        """If the client is not known, a message is neither from inside nor from outside."""
        is_placed = self.client or self.local_user
        return bool(self.login or self.has_login or (is_placed and not self.is_from_outside))

    def completed_from(self, message: Message, site: Site) -> "Envelope":
        """Fills the gaps from the Received fields of our own server and of the relays before it.

        No proxy protocol carries the login.
        """
        fields: Iterator[str] = (text for name, text in message.header.fields if name == "received")
        if self.client:
            fields = dropwhile(_FORWARDED.match, fields)
        first = next(fields, "")
        may_be_local = self.client in _THIS_HOST
        if local_user := self.local_user or (_local_user(first) if may_be_local else ""):
            return self._replace(local_user=local_user)._from_sendmail(fields, site)
        top = read_received(first)
        client, helo = self.client or top.client, self.helo or top.helo
        hop = Received(client, helo, self.login or top.login, bool(self.login) or top.has_login)
        is_outside = bool(client and not hop.has_login and not is_in(client, site.networks))
        masked = is_passed_on = False
        if not hop.login and is_in(hop.client, site.relays):
            (hop, is_outside), is_passed_on = _before_relays(fields, site), True
        elif not hop.has_login:
            masked = is_masked(client, site)
            is_passed_on = bool(client) and not is_outside and _before_relays(fields, site)[1]
        return self._replace(
            **hop._asdict(),
            is_from_outside=is_outside or masked,
            is_masked=masked,
            is_passed_on=is_passed_on,
        )

    def _from_sendmail(self, earlier: Iterable[str], site: Site) -> "Envelope":
        """Sieve's redirect, mail fetchers and `postsuper -r` hand incoming mail to `sendmail`."""
        hops = [v for v in earlier if _names_a_client(v) and not _OF_WEBMAIL.match(v)]
        hop, is_outside = _before_relays(hops, site)
        origin = self._replace(client=hop.client, helo=hop.helo) if is_outside else self
        return origin._replace(is_from_outside=is_outside, is_passed_on=bool(hops))


def _local_user(received: str) -> str:
    found = _PICKED_UP.match(received)
    return _name_of(int(found[1])) if found else ""


@lru_cache
def _name_of(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid-{uid}"


def _before_relays(fields: Iterable[str], site: Site) -> tuple[Received, bool]:
    """The hop by which the message reached the relays, and whether that came from outside.

    A gateway may pass mail through loopback or private addresses of its own, so those are skipped.
    The first field that names any other client is the last that our own servers wrote.
    """
    inside = Received()
    for value in fields:
        hop = read_received(value)
        if hop.has_login:
            return hop, False
        if is_in(hop.client, site.networks):
            inside = hop
        elif not is_in(hop.client, site.relays) and (hop.client or _names_a_client(value)):
            return hop, True  # even if its address is unreadable: the client may have arranged that
    return inside, False


def _names_a_client(received: str) -> bool:
    return received[:4].lower() == "from" and not _FROM_THIS_HOST.match(received)
