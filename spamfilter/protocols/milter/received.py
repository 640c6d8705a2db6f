"""The Received field that the mail server hides from milters, and where in the header it lies.

Authentication results count only above our server's Received field, where no sender can write. A
milter is not shown that field, so it cannot tell the results that an earlier milter put on top
from a sender's first lines.

The one landmark is OpenDKIM's result. OpenDKIM reports on every signed message, and removes
incoming DKIM results that bear its id. But it leaves a result that it cannot parse, and it leaves
a message alone if it cannot parse a signature. So a result is taken for OpenDKIM's own only if it
has exactly the form that OpenDKIM writes, on a message whose signatures are all well formed. The
hidden field then lies just below it. Otherwise that field is put on top, and no result counts.
"""

import re
from collections.abc import Collection

from spamfilter.mail.budgets import FIELD_CHARACTERS, HEADER_BYTES

_SPACE = r"(?: |\r?\n\t)"  # OpenDKIM writes one of these, and never several
_COMMENT = rf"(?:{_SPACE}\([a-z0-9 ;/-]+\))?"
_VALUE = r'(?:"[\w+/=.@-]{1,128}"|[\w+/@-]{1,64}(?:\.[\w+/@-]{1,64}){0,8})'
OPENDKIM_CLAUSE = (
    rf"dkim=(?:pass|fail|neutral|policy|permerror|temperror)"
    rf'(?:{_SPACE}reason="[\w ,.-]+")?{_COMMENT}'
    rf"(?:{_SPACE}header\.[abdis]={_VALUE}){{1,5}}"
)
_OPENDKIM_RESULT = re.compile(
    rf" ?([\w.-]+)(?:;{_SPACE}{OPENDKIM_CLAUSE}){{1,8}}(?:;{_SPACE}dkim-atps=[a-z]+)?",
    re.ASCII,
)
# RFC 6376 section 3.5, as signers use it. An unusual signature costs only the sender's results.
_TAG = re.compile(r"\s*([a-z]+)=(.*)", re.ASCII | re.DOTALL)
_NAME = r"(?=.{1,100}\Z)[a-zA-Z0-9][\w-]{0,62}(?:\.[a-zA-Z0-9][\w-]{0,62})*"
_BASE64 = r"[a-zA-Z0-9+/][a-zA-Z0-9+/\s]*(?:=\s*){0,2}"
_REQUIRED_TAGS = {
    "v": "1",
    "a": "rsa-sha256|rsa-sha1|ed25519-sha256",
    "b": _BASE64,
    "bh": _BASE64,
    "d": _NAME,
    "s": _NAME,
    "h": r"[\w\s-]+(?::[\w\s-]+)*",
}
_TAGS = _REQUIRED_TAGS | {
    "c": "(?:simple|relaxed)(?:/simple|/relaxed)?",
    "q": "dns/txt",
    "i": r"[\w.+=-]{0,64}@[\w.-]{1,100}",
    **dict.fromkeys("txl", "[0-9]{1,12}"),
}
_OTHER_TAG = r"[!-~\s]+"


class Landmark:
    """Finds OpenDKIM's own result in a header. Call `note` for each field, in order."""

    def __init__(self, trusted_servers: Collection[str], hostname: str) -> None:
        # OpenDKIM removes only results with its own id. Of several trusted ids, take this host's.
        ids = {server.lower() for server in trusted_servers}
        self._ids = ids if len(ids) == 1 else ids & {hostname.lower()}
        self._result_end: int | None = None  # of the topmost DKIM result; 0 if it is not OpenDKIM's
        self._is_signed = self._has_bad_signature = False

    def note(self, name: bytes, value: bytes, end: int) -> None:
        """`name` is in lower case, and `end` is where the field ends in the header."""
        if not self._ids:
            return
        if name == b"dkim-signature":
            self._is_signed = True
            self._has_bad_signature |= not _is_well_formed(value.decode("latin-1"))
        elif name == b"authentication-results" and self._result_end is None and b"dkim=" in value:
            is_short = len(value) < FIELD_CHARACTERS and end < HEADER_BYTES
            match = is_short and _OPENDKIM_RESULT.fullmatch(value.decode("latin-1"))
            self._result_end = end if match and match[1].lower() in self._ids else 0

    @property
    def end(self) -> int:
        """Where the fields of earlier milters are known to end. 0 if nothing is known."""
        return self._result_end or 0 if self._is_signed and not self._has_bad_signature else 0


def received_field(host: bytes, address: str, helo: str) -> bytes:
    """As much of the field as the model scores, in Postfix's form."""
    if not address:
        return b"Received: by milter\r\n"
    name = b"unknown" if host.startswith(b"[") else host
    literal = f"IPv6:{address}" if ":" in address else address
    # As Postfix does, so that the client's own words cannot pass for the server's.
    safe_helo = re.sub(rb'[^!-~]|[<>()\\";@]', b"?", helo.encode() or name)
    return b"Received: from %b (%b [%b])\r\n" % (safe_helo, name, literal.encode())


def _is_well_formed(signature: str) -> bool:
    matches = [_TAG.fullmatch(tag) for tag in signature.rstrip().removesuffix(";").split(";")]
    tags = {tag[1]: tag[2].strip() for tag in matches if tag}
    return (
        len(tags) == len(matches)
        and tags.keys() >= _REQUIRED_TAGS.keys()
        and all(re.fullmatch(_TAGS.get(n, _OTHER_TAG), text, re.ASCII) for n, text in tags.items())
    )
