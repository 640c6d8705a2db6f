"""Mail that was decoded for a person to read, and then pasted or saved as UTF-8.

Its header still names the charsets in which it was sent, so it would be decoded a second time.
"""

import codecs
from contextlib import suppress

import webencodings

from spamfilter.mail.decoding import to_text
from spamfilter.mail.message import Message, to_crlf
from spamfilter.mail.mime import parts


def as_sent(content: bytes, is_certain: bool = True) -> bytes:
    """Encodes each part back into its declared charset, which restores the original message.

    Unless `is_certain`, a part that decodes correctly as it is stays unchanged.
    """
    if content.isascii():
        return content
    message = Message(to_crlf(content))
    data, header = message.data, message.strict_header
    pieces, done = [], 0
    for part in parts(data, header.fields, header.body_start):
        body = part.body
        if body and body.data is data and body.encoding != "base64" and done <= body.start:
            text = _encoded(data[body.start : body.end], part.charset, is_certain)
            pieces += [data[done : body.start], text]
            done = max(body.start, body.end)
    return b"".join([*pieces, data[done:]])


def _encoded(saved: bytes, charset: str, is_certain: bool) -> bytes:
    try:
        text = saved.decode()
    except UnicodeDecodeError:  # so nobody has decoded it
        return saved
    if text.isascii() or (not is_certain and to_text(saved, charset) == text):
        return saved
    forms = [saved]
    with suppress(LookupError, UnicodeError):
        forms.insert(0, webencodings.encode(text, charset))
    fitting = (form for form in forms if to_text(to_crlf(form), charset) == text)
    # Where the charset lacks a character, a byte-order mark overrules the label.
    return next(fitting, codecs.BOM_UTF8 + saved)
