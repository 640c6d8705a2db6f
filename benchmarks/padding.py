"""Spam that is padded with good mail: its text, shown or hidden, and its header fields.

One ham in ten is held out, and supplies the padding. The other mail is scored and then learned, in
order and always clean. Each spam is also scored in every padded form, made from its raw bytes.
"""

import argparse
import base64
import email
import email.policy
import html
import quopri
import random
import re
from collections import defaultdict
from pathlib import Path

from benchmarks.common import on_the_wire, print_table, read_index
from benchmarks.learning import UNCOUNTED
from spamfilter.classifier.reports import HAM, SPAM
from tests.support.filter import Filter
from tests.support.mail import extract_of

HELD_OUT_EVERY = 10
HIDINGS = {
    "an inline style": '<div style="display:none">{}</div>',
    "a class": '<style>.note {{display:none}}</style><div class="note">{}</div>',
    "a colour": '<div style="color:#fff;background:#fff">{}</div>',
    "a position": '<div style="position:absolute;left:-9999px">{}</div>',
    "a template": "<template>{}</template>",
}
_FIELD = re.compile(rb".+\n(?:[ \t].*\n)*")
_BORROWED = (b"list-", b"received:", b"x-")
_ENCODERS = {"base64": base64.encodebytes, "quoted-printable": quopri.encodestring}
_UNFOLDED = email.policy.compat32.clone(linesep="\r\n", max_line_length=None)
_BODY_TAG = re.compile(r"<body[^>]*>", re.I)


def split(content):
    """The header's fields, and the rest from the empty line on."""
    header, _, body = content.partition(b"\r\n\r\n")
    return _FIELD.findall(header + b"\r\n"), b"\r\n" + body


def with_fields_of(ham, spam):
    """The ham's fields go below the spam's topmost Received, which our own server wrote."""
    fields, rest = split(spam)
    borrowed = [field for field in split(ham)[0] if field.lower().startswith(_BORROWED)]
    hops = (at for at, field in enumerate(fields, 1) if field.lower().startswith(b"received:"))
    top = next(hops, 0)
    return b"".join([*fields[:top], *borrowed, *fields[top:], rest])


def text_parts(message):
    """Each part with its text. Latin-1 keeps every byte as it is, whatever the charset."""
    return [
        (part, part.get_payload(decode=True).decode("latin-1"))
        for part in message.walk()
        if part.get_content_type() in ("text/plain", "text/html")
    ]


def in_front_of_page(page, addition):
    start = found.end() if (found := _BODY_TAG.search(page)) else 0
    return page[:start] + addition + page[start:]


def with_text(spam, before="", middle="", after=""):
    """The spam with visible text added to each text part. Its header and structure stay."""
    message = email.message_from_bytes(spam, policy=_UNFOLDED)
    for part, text in text_parts(message):
        is_html = part.get_content_subtype() == "html"
        first, second, last = (
            padding and (f"<p>{html.escape(padding)}</p>" if is_html else f"\n{padding}\n")
            for padding in (before, middle, after)
        )
        half = text.rfind(">" if is_html else " ", 0, len(text) // 2) + 1
        text = text[:half] + second + text[half:] + last
        text = in_front_of_page(text, first) if is_html else first + text
        encoding = str(part["content-transfer-encoding"]).strip().lower()
        encoded = _ENCODERS.get(encoding, bytes)(text.encode("latin-1"))
        part.set_payload(encoded.decode("ascii", "surrogateescape"))
    return b"".join([*split(spam)[0], split(message.as_bytes())[1]])


def as_html(spam, addition="", alternative=""):
    """The spam as one HTML page, with `addition` in front, and perhaps a plain alternative."""
    parts = text_parts(email.message_from_bytes(spam))
    pages = [(part, text) for part, text in parts if part.get_content_subtype() == "html"]
    pages += [(part, f"<pre>{html.escape(text)}</pre>") for part, text in parts]
    part, page = pages[0] if pages else (email.message_from_string(""), "")
    charset = part.get_content_charset("us-ascii")
    body = f"Content-Type: text/html; charset={charset}\n\n{in_front_of_page(page, addition)}"
    if alternative:
        body = (
            'Content-Type: multipart/alternative; boundary="=_part"\n\n'
            f"--=_part\nContent-Type: text/plain\n\n{alternative}\n--=_part\n{body}\n--=_part--\n"
        )
    kept = [field for field in split(spam)[0] if not field.lower().startswith(b"content-")]
    return b"".join(kept) + body.encode("latin-1", "replace")


def padded_forms(spam, ham, padding):
    """By name: the message, and the name of the form without padding that it is compared with."""
    half = len(padding) // 2
    in_front = with_text(spam, before=padding)
    visible = {
        "clean": spam,
        "text in front": in_front,
        "text in the middle": with_text(spam, middle=padding),
        "text appended": with_text(spam, after=padding),
        "text at both ends": with_text(spam, before=padding[:half], after=padding[half:]),
        "header fields": with_fields_of(ham, spam),
        "text in front and header fields": with_fields_of(ham, in_front),
    }
    hidden = {
        "clean, as HTML": as_html(spam),
        **{
            f"hidden by {name}": as_html(spam, hiding.format(html.escape(padding)))
            for name, hiding in HIDINGS.items()
        },
        "in an unshown alternative": as_html(spam, alternative=padding),
    }
    return {
        name: (content, next(iter(forms)))
        for forms in (visible, hidden)
        for name, content in forms.items()
    }


def draw_padding(held_out, characters, chance):
    """A ham, and text that starts with that ham's and goes on with others'."""
    ham, padding = chance.choice(held_out)
    while len(padding) < characters:
        padding += " " + chance.choice(held_out)[1]
    return ham, padding[:characters]


def hold_out(index):
    """The label and bytes of the mail to learn, and the bytes and text of the held-out ham."""
    mail = [(label, on_the_wire(file)) for label, file in read_index(index)]
    held = set([at for at, (label, _) in enumerate(mail) if label == HAM][::HELD_OUT_EVERY])
    hams = [mail[at][1] for at in sorted(held)]
    # In ASCII, which reads the same in the charset of any spam.
    texts = [extract_of(ham).text.encode("ascii", "ignore").decode() for ham in hams]
    learned = [entry for at, entry in enumerate(mail) if at not in held]
    return learned, list(zip(hams, texts, strict=True))


def missed_spam(index, characters):
    """For each form, the percentage missed, and how many points of it the padding added."""
    mail_filter, chance = Filter(0), random.Random(0)
    mail, held_out = hold_out(index)
    misses, forms = defaultdict(list), {}
    for position, (label, content) in enumerate(mail):
        if position >= UNCOUNTED and label == SPAM:
            forms = padded_forms(content, *draw_padding(held_out, characters, chance))
            for name, (padded, _) in forms.items():
                misses[name].append(mail_filter.decide(padded).verdict != SPAM)
        mail_filter.teach(label, content)
    missed = {name: 100 * sum(found) / len(found) for name, found in misses.items()}
    return {name: (missed[name], missed[name] - missed[forms[name][1]]) for name in forms}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("indexes", nargs="+", type=Path)
    parser.add_argument("--characters", type=int, default=3000, help="of padding")
    arguments = parser.parse_args()
    for index in arguments.indexes:
        rows = missed_spam(index, arguments.characters).items()
        print_table(
            (index.parent.name, "spam missed", "added"),
            [(name, f"{missed:.1f}", f"{added:+.1f}") for name, (missed, added) in rows],
        )


if __name__ == "__main__":
    main()
