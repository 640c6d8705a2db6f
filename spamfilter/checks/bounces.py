"""Bounces of mail that the recipient never sent: backscatter, or a phish in its form."""

import re
from collections.abc import Iterator

from spamfilter.checks.base import DOUBT_POINTS, Check, Evidence, Kind, Recipient, Test
from spamfilter.classifier.reports import fold_user
from spamfilter.mail.domains import canonical
from spamfilter.mail.sender import ADDRESS_CHARACTERS, addresses_in
from spamfilter.reputation.correspondents import MESSAGE_ID
from spamfilter.reputation.proof import is_bounce

BACKSCATTER = Test(
    "BACKSCATTER", "It is a bounce of a message that the recipient never sent.", 7.0, Kind.DANGER
)
UNMATCHED_BOUNCE = Test(
    "UNMATCHED_BOUNCE",
    "It is a bounce, but does not match any message that we saw you send.",
    DOUBT_POINTS,
    Kind.DOUBT,
)

READ_BYTES = 64 * 1024  # of a bounce's body, which begins with the report and the quoted header
MOST_COMPARED = 20  # ids, and addresses
_QUOTED_ID = re.compile(rf"message-id:\s*({MESSAGE_ID.pattern})", re.I)


def _is_remote_bounce(mail: Evidence) -> bool:
    if not is_bounce(mail.fields, mail.sender) or mail.is_from_inside:
        return False
    # Our own server's bounce has no client, and may come before the sent message is learned.
    return mail.is_from_outside or not mail.claims_our_domain


def _is_postmasters_letter(mail: Evidence) -> bool:
    """Whether this is ordinary mail from postmaster@, such as a DMARC report, and not a bounce."""
    is_report = "delivery-status" in mail.fields.get("content-type", "").lower()
    is_postmaster = mail.sender.address.startswith("postmaster@")
    return is_postmaster and not is_report and mail.envelope.mail_from != ""


def _quoted(mail: Evidence) -> tuple[list[str], list[str]]:
    """The Message-IDs and the addresses that a bounce names."""
    start = mail.message.header.body_start
    body = mail.message.data[start : start + READ_BYTES].decode(errors="replace")
    body = body.replace("=\r\n", "").replace("=3D", "=")  # it may be quoted-printable
    thread = " ".join(mail.fields.get(name, "") for name in ("in-reply-to", "references"))
    ids = MESSAGE_ID.findall(thread)[-1:] + _QUOTED_ID.findall(body)
    addresses = list(dict.fromkeys(addresses_in(body)[: 5 * MOST_COMPARED]))[:MOST_COMPARED]
    return ids[:MOST_COMPARED], [canonical(each[-ADDRESS_CHARACTERS:]) for each in addresses]


def _find_for(mail: Evidence, recipient: Recipient) -> Iterator[Test]:
    if not _is_remote_bounce(mail):
        return
    correspondents = mail.model.correspondents
    # Leave out the owner of an alias: programs send from such addresses without our seeing it.
    sights = {correspondents.sight_of(user) for user in recipient.users[:2]} - {"none"}
    if not sights or not mail.organisation.domains:
        return
    ids, addresses = mail.once(_quoted)
    if any(map(correspondents.is_own_message, ids)):
        return
    if _is_postmasters_letter(mail) and (mail.envelope.mail_from or not ids):
        return
    # Some relays give a message a new id, so a bounce that names a correspondent is never junked.
    others = (address for address in addresses if address != fold_user(recipient.address))
    is_plausible = any(correspondents.wrote_to(recipient.users, each) for each in others)
    is_certain = ids and sights == {"all"} and not is_plausible
    yield BACKSCATTER if is_certain else UNMATCHED_BOUNCE


CHECK = Check("Bounces", (BACKSCATTER, UNMATCHED_BOUNCE), find_for=_find_for)
