"""TELL: a spamd client teaches a message, or takes a report back, in a user's name."""

from spamfilter.config import Config
from spamfilter.errors import Problem
from spamfilter.learning.returned_mail import ReturnedMail
from spamfilter.learning.submission import submit
from spamfilter.mail.message import Message
from spamfilter.model.report import CLASSES, fold_user
from spamfilter.protocols.admission import Refusal
from spamfilter.protocols.spamd.codec import Request, response_head
from spamfilter.store.ledger import Ledger

_NO_USER = "nobody"


def tell(config: Config, request: Request, message: Message) -> bytes:
    """Waits for the ledger, so it must run in a thread. Returns the reply."""
    if not config.spamd.allow_tell:
        raise Refusal("not-permitted", "TELL needs spamd.allow_tell")
    headers = request.headers
    sets, removes = ("local" in headers.get(name, "").lower() for name in ("set", "remove"))
    label = headers.get("message-class", "").lower()
    # An empty name would speak for the whole site, and could erase the postmaster's reports.
    user = fold_user(headers.get("user", "")) or _NO_USER
    if sets == removes or (sets and label not in CLASSES):
        raise Refusal("malformed", "TELL needs Set: local with a Message-class, or Remove: local")
    try:
        with Ledger.open(config) as ledger:
            mail = ReturnedMail(message.data, ledger.stamp_key())
            if removes:
                changed = ledger.forget_messages([mail.identity], user) > 0
            else:
                changed = not submit(ledger, [mail.report(label, "spamd", user)])[label, "known"]
    except (Problem, OSError) as problem:
        raise Refusal("internal-error", str(problem)) from None
    return response_head(request, [f"Did{'Set' if sets else 'Remove'}: local"] if changed else [])
