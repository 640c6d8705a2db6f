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
    """Removes the thread fields and the client's address, on which the label was based.

    Otherwise the model would learn the check that gave the label, and a scan would count that check
    twice.
    """
    headers = [field for field in extract.headers if field[0] not in _THREAD_FIELDS]
    if connection := next((field for field in headers if field[0] == "received"), None):
        # Keep "from HELO". If the field were removed, the next Received field, which the sender can
        # forge, would be taken for our own server's.
        headers[headers.index(connection)] = ("received", " ".join(connection[1].split()[:2]))
    return replace(extract, headers=headers)
