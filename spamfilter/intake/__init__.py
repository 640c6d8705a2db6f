"""What all listeners share."""

from spamfilter.intake.refusals import REJECTION, SMTP_REPLIES, Refusal, as_refusal
from spamfilter.intake.streams import serve_stream
from spamfilter.intake.visits import Intake, Visit

__all__ = ["REJECTION", "SMTP_REPLIES", "Intake", "Refusal", "Visit", "as_refusal", "serve_stream"]
