"""Who sent a message: what shows it, and the names under which that sender is remembered."""

from collections.abc import Iterator, Mapping

from spamfilter.mail.domains import is_aligned, registered_domain
from spamfilter.mail.envelope import NARROW, network_of
from spamfilter.mail.sender import Sender, split_mailbox
from spamfilter.reputation.free_mail import is_free_mail

BY_DOMAIN = "its own domain"
_BOUNCE_SENDERS = ("mailer-daemon", "postmaster")


def proof_of(sender: Sender) -> str:
    """What stands behind the From address: its domain, its signers, its network, or nothing."""
    if sender.is_authenticated:
        return BY_DOMAIN
    return " ".join(sorted(set(sender.signers))) or network_of(sender.client, NARROW)


def standing_name(address: str) -> str:
    """The registered domain. At a free mail host, each address stands for itself."""
    domain = address.rpartition("@")[2]
    return address if is_free_mail(domain) else registered_domain(domain)


def author_of(fields: Mapping[str, str], sender: Sender) -> str:
    """A name that is the same on all of one author's mail. Empty if many write under this From."""
    address = sender.address
    is_report = fields.get("content-type", "").lower().startswith("multipart/report")
    if not address or is_report or is_bounce(fields, sender):
        return ""
    # A list that rewrites From, to pass DMARC, leaves the author only in the display name.
    is_from_list = f":{address}" in fields.get("list-post", "").lower()
    is_to_list = "list-id" in fields and address in fields.get("to", "").lower()
    if " via " in sender.name.lower():
        return f"{address} {sender.name.lower()}"
    if is_from_list or is_to_list:
        return ""
    return f"{address} {sender.name.lower()}" if "list-id" in fields else address


def carriers_of(fields: Mapping[str, str], sender: Sender) -> Iterator[str]:
    """The forwarder and the list that have proved that they passed the message on.

    A mailing service signs for all its customers, so a signature alone makes no carrier.
    """
    if sender.forwarder and not is_free_mail(sender.forwarder):
        yield registered_domain(sender.forwarder)
    if list_id := fields.get("list-id"):
        name = split_mailbox(list_id)[1] or list_id.lower()
        for domain in (domain for domain in sender.proven if is_aligned(domain, name)):
            # Anyone can open a list at a free host, so there each list stands for itself.
            yield f"list {name}" if is_free_mail(domain) else registered_domain(domain)


def is_bounce(fields: Mapping[str, str], sender: Sender) -> bool:
    is_notice = "delivery-status" in fields.get("content-type", "").lower()
    return is_notice or sender.address.partition("@")[0] in _BOUNCE_SENDERS
