"""Signs in the subject and the other fields. Each function gives the strongest of one cause."""

import re
import unicodedata
from email.utils import parsedate

from spamfilter.checks.base import Test
from spamfilter.checks.signs.lists import ALARM_PHRASES
from spamfilter.checks.signs.view import View

DISGUISED_TEXT = Test(
    "DISGUISED_TEXT", "The name or the subject has look-alike or invisible letters.", 3.0
)
HIDDEN_TO = Test("HIDDEN_TO", "It names no recipient but, at most, its own sender.", 1.5)
TO_IN_SUBJECT = Test("TO_IN_SUBJECT", "The subject holds the recipient's address or domain.", 2.0)
OLD_MAILER = Test("OLD_MAILER", "It claims a mail program that was long dead at its date.", 4.0)
BAD_HEADER = Test("BAD_HEADER", "Date or Sender is in a form that no mail program writes.", 1.5)
FAKE_REPLY = Test("FAKE_REPLY", "The subject says that it is a reply, but it answers nothing.", 1.5)
LOUD_SUBJECT = Test("LOUD_SUBJECT", "The subject is all in capitals, or is empty.", 1.0)
ALARM_SUBJECT = Test(
    "ALARM_SUBJECT", "The subject warns of a loss, or promises a prize, to hurry the reader.", 1.0
)

# Letters of scripts that can pass for Latin, and marks that show nothing or only underline.
_FOREIGN = "\u0391\u0392\u0395-\u0397\u0399\u039a\u039c\u039d\u039f\u03a1\u03a4\u03a5\u03a7\u03bf"
_FOREIGN += "\u0400-\u058f\u13a0-\u13f5"
_UNSEEN = "\u034f\u0331-\u0338\u200b-\u200f\u2060-\u2064\ufe00-\ufe0f\ufeff\U000e0000-\U000e01ef"
_DISGUISED = re.compile(
    rf"[A-Za-z][{_FOREIGN}]{{1,2}}[A-Za-z]|\b[{_FOREIGN}][a-z]{{3}}|[A-Za-z][{_UNSEEN}]++[A-Za-z]"
    "|[\U0001d400-\U0001d7cb\U0001f130-\U0001f169\u1d00-\u1d22]{3}"
)
_I_FOR_L = re.compile(r"\b[A-Za-z][a-z]*+I(?:(?<=[a-z]{3}I)I?\b|I?[aeiouy][a-z]{2,}+\b)")
_EMPTY_GROUP = re.compile(r":\s*;|undisclosed", re.I)
_OLD_MAILER = re.compile(r"Outlook Express [456]|Outlook,? (?:IMO|CWS|Build)|Foxmail [3-6]\b", re.I)
_OLD_MAILERS_GONE = 2015
_REPLY_PREFIX = re.compile(r"(?:\[[^\]]*+\] *+)?re *+:", re.I)
_LIST_TAG = re.compile(r"^\[[^\]]*+\] *+")
_LOUD_LETTERS = 8


def disguise(view: View) -> Test | None:
    shown = f"{view.name} {view.subject}"
    if not shown.isascii() and _DISGUISED.search(unicodedata.normalize("NFC", shown)):
        return DISGUISED_TEXT
    return DISGUISED_TEXT if "I" in shown and _I_FOR_L.search(shown) else None


def addressing(view: View) -> Test | None:
    # Reports and bounces may name our domain too, but have no link to click.
    if "." in (subject := view.subject.lower()) and view.calls:
        own = [domain for domain in view.recipient_domains if not view.is_senders(domain)]
        is_in_subject = any("." in each and each in subject for each in (*view.recipients, *own))
        if is_in_subject:
            return TO_IN_SUBJECT
    if (to := view.fields.get("to")) is None:
        is_hidden = "message-id" in view.fields and "cc" not in view.fields
    else:
        is_to_self = bool(view.domain) and to.lower().endswith(f"<{view.address}>")
        is_hidden = bool(_EMPTY_GROUP.search(to)) or (
            is_to_self and to.count("<") == 1 and view.reply_to not in ("", view.address)
        )
    return HIDDEN_TO if is_hidden else None


def forged_program(view: View) -> Test | None:
    written = view.fields.get("date")
    date = parsedate(written) if written else None
    if (
        date
        and date[0] >= _OLD_MAILERS_GONE
        and _OLD_MAILER.search(view.fields.get("x-mailer", ""))
    ):
        return OLD_MAILER
    is_bad = (written and ":" not in written) or "@" not in (view.fields.get("sender") or "@")
    return BAD_HEADER if is_bad else None


def pushy_subject(view: View) -> Test | None:
    if "message-id" not in view.fields:
        return None
    if _REPLY_PREFIX.match(view.subject) and not {"in-reply-to", "references"} & view.fields.keys():
        return FAKE_REPLY
    if ALARM_PHRASES.lines_in(view.name_words + view.subject_words) and not view.is_named:
        return ALARM_SUBJECT
    subject = _LIST_TAG.sub("", view.subject)
    is_loud = subject.isupper() and sum(map(str.isupper, subject)) >= _LOUD_LETTERS
    return LOUD_SUBJECT if is_loud or not subject else None
