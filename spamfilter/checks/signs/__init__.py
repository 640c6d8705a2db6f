"""Signs of spam that hold at any site, before anything is learned.

Spam is authenticated and well written, but its parts do not fit together. Each cause of suspicion
has one function, which gives at most one sign, so signs of one cause never add up. No sign reaches
the threshold alone. What a sender can arrange may cancel a sign, but never earns negative points.
"""

from spamfilter.checks.base import Check, Evidence, Test
from spamfilter.checks.signs import body, header, sender
from spamfilter.checks.signs.view import View

_OF_SENDER = (
    sender.unfitting_domain,
    sender.borrowed_name,
    sender.misshapen_from,
    sender.diverted_replies,
)
_OF_MESSAGE = (
    header.disguise,
    header.addressing,
    header.forged_program,
    body.hidden_target,
    body.addressed_link,
    body.unreadable_body,
    body.fraud_letter,
)
# These are common in good mail, and count only once the others have reached `_SUSPICIOUS` points.
_MINOR_OF_SENDER = (sender.random_address, sender.odd_name, sender.other_contact, sender.unproven)
_MINOR_OF_MESSAGE = (header.pushy_subject,)
_SUSPICIOUS = 2.0


def _is_answer(mail: Evidence) -> bool:
    """Whether this is a genuine reply: it cites a user's message, or came through a known list.

    In-Reply-To alone proves nothing, since anyone can write it.
    """
    if not (ids := mail.thread_ids):
        return False
    return any(map(mail.model.correspondents.is_own_message, ids)) or mail.has_known_carrier


def _find(mail: Evidence) -> list[Test]:
    view, is_stranger = View(mail), mail.is_stranger
    if _is_answer(mail):
        return []
    major = _OF_SENDER * is_stranger + _OF_MESSAGE
    minor = _MINOR_OF_SENDER * is_stranger + _MINOR_OF_MESSAGE
    signs = [sign for cause in major if (sign := cause(view))]
    if sum(sign.points for sign in signs) >= _SUSPICIOUS:
        signs += [sign for cause in minor if (sign := cause(view))]
    return signs


_TESTS = (
    value
    for module in (sender, header, body)
    for value in vars(module).values()
    if isinstance(value, Test)
)
CHECK = Check("Signs of spam", tuple(_TESTS), _find)
