"""Made-up mail. The same number always gives the same message."""

import email
import random

from spamfilter.mail.extract import extract
from spamfilter.mail.message import Message, to_crlf

GTUBE = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"
_COMMON = "the a to and of you for this is with we on your it"
_WORDS = {
    "ham": "meeting agenda minutes review patch build release notes lunch thursday draft budget "
    "thanks attached comments schedule team branch test deadline question garden weekend",
    "spam": "WINNER prize cash FREE pills casino bonus offer click claim million lottery cheap "
    "unsubscribe guaranteed credit loan urgent $999 discount exclusive jackpot crypto",
    "receipt": "invoice receipt order total paid subtotal tax shipping billing card item quantity",
    "newsletter": "edition weekly digest headlines editor column readers stories issue podcast",
    "birds": "heron plover warbler estuary binoculars migration nesting plumage marsh sightings",
}


def message(kind, number=0, *, sender=None, subject=None, body=None, headers=""):
    chance = random.Random(f"{kind}{number}")
    words = (_WORDS[kind] + " " + _COMMON).split()
    sender = sender or f"{kind}{chance.randrange(1000)}@{kind}.example"
    subject = subject or " ".join(chance.choices(words, k=4))
    if body is None:
        body = "\n".join(" ".join(chance.choices(words, k=10)) for _ in range(6))
    text = (
        f"{headers}From: {sender}\nTo: alice@example.org\nSubject: {subject}\n"
        f"Date: Mon, 3 Mar 2025 10:{number % 60:02}:00 +0000\n"
        f"Message-ID: <{kind}.{number}@mail.example>\n\n{body}\n"
    )
    return text.replace("\n", "\r\n").encode()


def ham(number=0, **parts):
    return message("ham", number, **parts)


def spam(number=0, **parts):
    return message("spam", number, **parts)


def gtube(number=0):
    return message("spam", number, body=GTUBE)


def phish(number, name="Alice", host="login.parcel.example", **parts):
    """One copy of a campaign."""
    body = (
        f"Dear {name},\n\nwe could not deliver parcel {4711 * number} this morning, because a "
        f"customs fee of {number}.99 is unpaid.\nConfirm your address within two days at\n"
        f"https://{host}/p/{name}/x{number}y or it goes back to the sender.\n\n"
        f"Kind regards,\n{name[::-1]} from the depot"
    )
    given = {"sender": f"depot{number}@post{number}.example", "body": body}
    return ham(500 + number, **given | {"subject": f"Parcel {number} for {name}"} | parts)


def forwarding(*contents, sender="alice@example.org", to="spam@example.org", headers=""):
    """A message that has these as attachments."""
    start = f"{headers}From: {sender}\nTo: {to}\nSubject: Fwd\n".replace("\n", "\r\n")
    part = b"--fwd\r\nContent-Type: message/rfc822\r\n\r\n%b\r\n"
    return (
        start.encode()
        + b"Content-Type: multipart/mixed; boundary=fwd\r\n\r\n--fwd\r\n\r\nSee this.\r\n"
        + b"".join(part % to_crlf(content) for content in contents)
        + b"--fwd--\r\n"
    )


def write_folder(folder, messages):
    folder.mkdir(parents=True, exist_ok=True)
    for number, content in enumerate(messages):
        (folder / f"{number:04}.eml").write_bytes(content)
    return folder


def mbox(messages):
    separator = b"From someone@example.org Mon Mar  3 10:00:00 2025\n"
    bodies = (m.replace(b"\r\n", b"\n").replace(b"\nFrom ", b"\n>From ") for m in messages)
    return b"".join(separator + body + b"\n" for body in bodies)


def header(content, name):
    value = email.message_from_bytes(content)[name]
    return value and str(value).strip()


def verdict(content):
    return header(content, "X-Spam-Status").split("verdict=")[1].split()[0]


def below_our_headers(content):
    return content.partition(b"X-Spam-Stamp: ")[2].partition(b"\n")[2]


def extract_of(content):
    return extract(Message(to_crlf(content)))
