"""What is stored of a message that a witness has labelled: a trap, a block list or a reply."""

import time

from msgspec.structs import replace

from spamfilter.classifier.reports import CHECK, Report
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.extract import Extract
from spamfilter.reputation.aliases import recipient_ids

_THREAD_FIELDS = ("in-reply-to", "references")


def witnessed(identity: bytes, label: str, extract: Extract, envelope: Envelope) -> Report:
    return Report(
        identity,
        label,
        _without_the_evidence(extract),
        source=CHECK,
        time=time.time(),
        inferred=True,
        recipients=recipient_ids(envelope.recipients),
        client=envelope.client,
    )


def _without_the_evidence(extract: Extract) -> Extract:
    """Or the model would learn the check that gave the label, and count it a second time."""
    headers = [field for field in extract.headers if field[0] not in _THREAD_FIELDS]
    if connection := next((field for field in headers if field[0] == "received"), None):
        # What stays is the client's HELO name, and nothing below it passes for our server's word.
        headers[headers.index(connection)] = ("received", " ".join(connection[1].split()[:2]))
    return replace(extract, headers=headers)
