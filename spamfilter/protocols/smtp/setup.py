"""What the sessions of one worker share: TLS contexts and the way to the next hop."""

import ssl
from pathlib import Path

from spamfilter.config import Config, parse_next_hop
from spamfilter.config.tls import client_context
from spamfilter.errors import ConfigProblem
from spamfilter.policy.case import Action
from spamfilter.policy.copies import Abilities
from spamfilter.protocols.smtp.hop import Extensions, Hop
from spamfilter.protocols.smtp.maildir_hop import MaildirHop
from spamfilter.protocols.smtp.relay import HOLD_NAME, HOSTNAME, Relay

STEP_SECONDS = 90.0  # before the queue, Postfix waits 100 seconds for us
# RFC 5321, section 4.5.3.2.6. The next hop may be delivering, so giving up risks a second copy.
FINAL_DOT_SECONDS = 600.0


def proxy_abilities(config: Config) -> Abilities:
    """What the proxy can carry out in its position."""
    position, protocol = config.smtp.position, parse_next_hop(config.smtp.next_hop).protocol
    abilities = Abilities(can_split=protocol != "maildir", sees_outgoing=position != "delivery")
    if position != "before-queue":  # a rejection would mail a bounce to a forged sender
        abilities = abilities.without(Action.REJECT)
    if position == "delivery" or protocol != "smtp":  # no queue follows
        abilities = abilities.without(Action.HOLD)
    return abilities


class ProxySetup:
    def __init__(self, config: Config) -> None:
        smtp = config.smtp
        self.target = parse_next_hop(smtp.next_hop)
        self.abilities = proxy_abilities(config)
        self.hop_extensions: Extensions | None = None  # as last seen
        self.server_tls: ssl.SSLContext | None = None
        self._client_tls: ssl.SSLContext | None = None
        self._seconds = config.limits.next_hop_seconds or STEP_SECONDS
        is_patient = smtp.position != "before-queue" and not config.limits.next_hop_seconds
        self.final_seconds = FINAL_DOT_SECONDS if is_patient else self._seconds
        for key in ("tls_certificate", "tls_key", "next_hop_ca"):
            # Reading a pipe would hang the supervisor.
            if (path := getattr(smtp, key)) and Path(path).is_fifo():
                raise ConfigProblem(f"smtp.{key}: expected a PEM file, and {path} is a pipe")
        key = "smtp.tls_certificate"
        try:
            if smtp.tls_certificate:
                self.server_tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
                self.server_tls.load_cert_chain(smtp.tls_certificate, smtp.tls_key or None, "")
            key = "smtp.next_hop_ca"
            if smtp.next_hop_ca or not self.target.address.is_local:
                self._client_tls = client_context(smtp.next_hop_ca)
        except OSError as error:
            raise ConfigProblem(f"{key}: expected readable PEM files: {error.strerror}") from None

    def new_hop(self, is_for_holding: bool = False) -> Hop:
        if self.target.protocol == "maildir":
            return MaildirHop(Path(self.target.address.path))
        name = HOLD_NAME if is_for_holding else HOSTNAME
        return Relay(self.target, self._client_tls, self._seconds, self.final_seconds, name)
