"""Access and limits, which all protocols share."""

from spamfilter.protocols.admission.buffer import MessageBuffer
from spamfilter.protocols.admission.connection import ClientConnection, Connections
from spamfilter.protocols.admission.refusals import REJECTION, SMTP_REPLIES, Refusal, as_refusal
from spamfilter.protocols.admission.streams import serve_stream

__all__ = [
    "REJECTION",
    "SMTP_REPLIES",
    "ClientConnection",
    "Connections",
    "MessageBuffer",
    "Refusal",
    "as_refusal",
    "serve_stream",
]
