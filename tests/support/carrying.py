"""Made-up mail with a file."""

from spamfilter.mail.message import to_crlf
from tests.support.files import attachment, mixed


def carrying(message, content, name="report.dat"):
    """The plain message, with that file attached."""
    header, _, body = message.partition(b"\r\n\r\n")
    parts = mixed(f"\n{body.decode()}", attachment(content, name))
    return to_crlf(header + b"\n" + parts.encode())
