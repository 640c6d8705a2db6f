"""What reading a file gives: a message, or the reason why there is none."""

import re
from typing import NamedTuple

from spamfilter.mail.message import Fields, Message, to_crlf

SKIP_TEXTS = {
    "index-file": "an index or hidden file",
    "half-written": "not yet written to its end",
    "not-mail": "not mail: binary, or saved as UTF-16",
    "no-header": "not mail: it has no mail header",
    "outlook": "in Outlook's format: convert a .msg with msgconvert, and a .pst with readpst",
    "empty": "empty",
    "too-big": "larger than limits.message_bytes",
    "damaged": "compressed, and damaged",
    "bomb": "compressed so tightly that it may be a bomb: if you trust it, unpack it first",
    "password": "in a zip with a password: unpack it first",
    "encrypted": "encrypted by Dovecot's mail_crypt: learn through imapsieve instead",
    "unreadable": "cannot be read",
    "deleted": "deleted, though the mail program has not yet removed it",
    "spam-or-trash": "labelled or filed as Spam or Trash",
    "not-spam": "not labelled as Spam in Gmail",
    "own-verdict": "in Junk by the filter's own verdict",
    "unproven-user": "perhaps a forward, perhaps forged: give what is attached, or use --as-is",
}
HEAD_BYTES = 1 << 15  # in which a header must show that it is one
_FIELD = re.compile(rb"[\w-]+[ \t]*:")
_MAIL_CRYPT = b"CRYPTED\x03\x07"
_PST, _OFFICE = b"!BDN", b"\xd0\xcf\x11\xe0"
_MSG_STREAM = "__substg1.0_".encode("utf-16-le")  # other Office files have the same container


class SavedMessage(NamedTuple):
    name: str
    content: bytes = b""
    skipped: str = ""  # a key of `SKIP_TEXTS`
    gmail_labels: tuple[str, ...] = ()
    mailboxes: tuple[str, ...] = ()  # those that hold it, in a mail program's tree of folders


def checked(name: str, content: bytes, limit: int) -> SavedMessage:
    """The content as a message, unless it cannot be one."""
    is_msg = content.startswith(_OFFICE) and (name[-4:].lower() == ".msg" or _MSG_STREAM in content)
    # UTF-16 and binary files have NUL bytes early on. Mail may too, but it begins with a field.
    is_binary = b"\0" in content[:4096] and not _FIELD.match(content)
    reasons = (
        (content.startswith(_MAIL_CRYPT), "encrypted"),
        (is_msg or content.startswith(_PST), "outlook"),
        (len(content) > limit, "too-big"),
        (not content or content.isspace(), "empty"),
        (is_binary or content.startswith(b"%PDF-"), "not-mail"),
    )
    skipped = next((reason for applies, reason in reasons if applies), "")
    return SavedMessage(name, b"" if skipped else content, skipped)


def only_if_mail(message: SavedMessage) -> SavedMessage:
    is_text = not message.skipped and not mail_fields(message.content)
    return SavedMessage(message.name, skipped="no-header") if is_text else message


def mail_fields(content: bytes) -> Fields:
    """Empty if the content does not begin with a mail header."""
    return Message(to_crlf(content[:HEAD_BYTES])).header.fields
