"""A message that comes back from a mailbox or a file, to be learned from."""

import time
from functools import cached_property
from itertools import islice
from typing import Any

from msgspec.structs import replace

from spamfilter.classifier.reports import EVERYONE, Report, Sample
from spamfilter.config import Config
from spamfilter.mail import stamp
from spamfilter.mail.budgets import FIELD_CHARACTERS
from spamfilter.mail.decoding import decode_field
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.extract import Extract, extract
from spamfilter.mail.message import Message, to_crlf
from spamfilter.mail.mime import forwarded_messages
from spamfilter.mail.sender import addresses_in, read_sender, split_mailbox
from spamfilter.reputation.aliases import id_of, recipient_ids

_DELIVERY_FIELDS = ("delivered-to", "x-original-to", "envelope-to")
_RECIPIENT_FIELDS = (*_DELIVERY_FIELDS, "received", "to", "cc")
_DELIVERIES_READ = 10  # the topmost, which our own servers wrote


class ReturnedMail:
    """Read as it was when we scanned it, if it has a stamp that verifies."""

    def __init__(self, content: bytes, stamp_key: bytes | None) -> None:
        self.content, self._key = content, stamp_key
        stored = Message(to_crlf(content))
        self.is_notice = stamp.is_notice(stored, stamp_key)  # our own notices are never learned
        self.marking = stamp.read_marking(stored)
        self.stamp, self._message = stamp.unstamp(stored, stamp_key)
        # Dovecot leaves out Delivered-To when it is handed a message for several mailboxes.
        last_hop = stored.header.values.get("received", "")
        self.is_shared = "with LMTP" in last_hop and "delivered-to" not in stored.header.values
        self._fields = stored.header.fields
        named = (value for name, value in self._fields if name in _DELIVERY_FIELDS)
        self.recipients = recipient_ids(islice(named, _DELIVERIES_READ))
        if self.stamp and self.stamp.recipient:
            self.recipients += (self.stamp.recipient,)
        self.identity = self.stamp.identity if self.stamp else stamp.identity(self._message)

    @property
    def has_header(self) -> bool:
        return bool(self._message.header.fields)

    @property
    def subject(self) -> str:
        return decode_field(self._message.header.values.get("subject", "")[:FIELD_CHARACTERS])

    @property
    def delivery(self) -> bytes:
        """Tells apart two deliveries of one message, of which we may have marked only one."""
        return self.identity + f"{self.marking.time}{self.marking.verdict}".encode()

    @property
    def envelope_recipient(self) -> str:
        """The address whose hash the stamp has, if the header shows it. Empty otherwise."""
        texts = (value for name, value in self._fields if name in _RECIPIENT_FIELDS)
        named = (address for text in texts for address in addresses_in(text[:FIELD_CHARACTERS]))
        return next((a for a in named if self.stamp and id_of(a) == self.stamp.recipient), "")

    def attached(self) -> list["ReturnedMail"]:
        attached = (
            ReturnedMail(content, self._key) for content in forwarded_messages(self._message)
        )
        return [mail for mail in attached if mail.has_header]

    def meant(self, config: Config) -> list["ReturnedMail"]:
        """The messages to learn when this one is taught: itself, or those attached to it.

        A spammer can attach anyone's mail, hoping that it is learned in the spam's place. So unless
        a local user provably sent this message, only attachments with our stamp count.
        """
        if not (attached := self.attached()) or not self.stamp:
            return attached or [self]
        envelope = Envelope().completed_from(self._message, config.site)
        sender = read_sender(
            self.extract.headers, config.model.trusted_servers, self.stamp.authentication
        )
        recipient = split_mailbox(self._message.header.values.get("to", ""))[1]
        is_own = bool(config.hosted.owner_of(sender.domain))
        if envelope.login or (is_own and (sender.is_authenticated or envelope.is_from_inside)):
            return attached
        may_be_own = is_own if config.hosted.domains else recipient.endswith(f"@{sender.domain}")
        return [mail for mail in attached if mail.stamp] or ([] if may_be_own else [self])

    @cached_property
    def extract(self) -> Extract:
        return extract(self._message)

    def report(
        self, label: str, source: str, user: str = EVERYONE, inferred: bool = False
    ) -> Report:
        return replace(self.bare_report(label, source, user, inferred), extract=self.extract)

    def bare_report(self, label: str, source: str, user: str, inferred: bool) -> Report:
        """Without the extract, which is most of the work."""
        return Report(self.identity, label, Extract(), inferred, **self._origin(source, user))

    def sample(self, source: str, user: str) -> Sample:
        return Sample(self.identity, self.extract, **self._origin(source, user))

    def _origin(self, source: str, user: str) -> dict[str, Any]:
        fields = {
            "user": user,
            "source": source,
            "time": time.time(),
            "recipients": self.recipients,
        }
        if not self.stamp:
            return fields
        return fields | {
            "verdict": self.stamp.verdict,
            "scanned": self.stamp.time,
            "category": self.stamp.category,
            "tests": tuple(self.stamp.tests),
            "authentication": self.stamp.authentication,
            "client": self.stamp.client,
        }
