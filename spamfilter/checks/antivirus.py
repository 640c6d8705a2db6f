"""What ClamAV says of a message that may carry a file."""

import re
from collections.abc import Iterable, Iterator

from spamfilter import metrics
from spamfilter.checks.base import DOUBT_POINTS, Ask, Check, Evidence, Kind, Servers, Test
from spamfilter.config import parse_address
from spamfilter.logs import log
from spamfilter.mail.decoding import Body
from spamfilter.mail.message import Message
from spamfilter.mail.mime import parts

VIRUS = Test("VIRUS", "The virus scanner found a virus.", 10.0, Kind.DANGER, is_payload=True)
VIRUS_SUSPECTED = Test(
    "VIRUS_SUSPECTED", "The virus scanner finds this message suspicious.", DOUBT_POINTS, Kind.DOUBT
)
VIRUS_SCAN_INCOMPLETE = Test(
    "VIRUS_SCAN_INCOMPLETE",
    "The message is too large or too complex to be checked for viruses in full.",
    DOUBT_POINTS,
    Kind.DOUBT,
)
# It has no points, because the fault is ours and says nothing of the message.
VIRUS_SCAN_FAILED = Test(
    "VIRUS_SCAN_FAILED",
    "The message was not checked for viruses, since the virus scanner did not answer.",
    kind=Kind.DOUBT,
    defers=True,
)

TEXT_ONLY_BYTES = 256 * 1024  # a larger message is sent to clamd without a look at it
_MIME_FIELD = re.compile(
    rb"\ncontent-(?:type|disposition|transfer-encoding)[ \t]*+:(.*+(?>\n[ \t].*+)*+)"
)
_OF_TEXT = re.compile(
    rb"\s*+(?:text/plain|text/html|multipart/alternative|inline|[78]bit|quoted-printable)"
    rb'(?>\s*+;\s*+(?:boundary|charset|delsp|format|reply-type)=(?:"[^";]*+"|[^\s";]++))*+[\s;]*+'
)
# Mail programs make a file of uuencode, yEnc and BinHex in the middle of a text.
_FILE_IN_TEXT = re.compile(rb"\n(?:begin(?:-base64)? +\d|=ybegin |\(this file must be converted)")


def is_text_only(message: Message) -> bool:
    """Whether each line that could be a MIME field, wherever it is, declares text with no name.

    It does not follow the message's structure, so that no padding or disguise can mislead it.
    """
    if len(message.data) > TEXT_ONLY_BYTES or not message.is_well_formed:
        return False
    lines = b"\n" + message.data.lower()
    is_declared_text = all(map(_OF_TEXT.fullmatch, _MIME_FIELD.findall(lines)))
    return is_declared_text and b"\0" not in lines and not _FILE_IN_TEXT.search(lines)


def _files(message: Message) -> Iterator[Body]:
    header = message.strict_header
    yield from (p.body for p in parts(message.data, header.fields, header.body_start) if p.body)


def virus_name(tests: Iterable[Test]) -> str:
    return next((test.virus for test in tests if test.virus), "")


def _prepare(servers: Servers) -> Ask | None:
    if not servers.config.antivirus.clamd:
        return None
    from spamfilter.checks.clamd import Clamd

    clamd = Clamd(parse_address(servers.config.antivirus.clamd))

    async def ask(mail: Evidence) -> list[Test]:
        if not mail.extract.files and is_text_only(mail.message):
            return []
        outcome, text = await clamd.scan(mail.message.data, _files(mail.message))
        metrics.VIRUS_SCANS.add(outcome)
        if outcome in ("incomplete", "failed"):
            log.warning(f"virus scan {outcome}", cause=text, queue_id=mail.envelope.queue_id)
        return {
            "clean": [],
            "virus": [VIRUS._replace(virus=text)],
            "suspect": [VIRUS_SUSPECTED._replace(virus=text)],
            "incomplete": [VIRUS_SCAN_INCOMPLETE],
            "failed": [VIRUS_SCAN_FAILED],
        }[outcome]

    return ask


CHECK = Check(
    "Viruses",
    (VIRUS, VIRUS_SUSPECTED, VIRUS_SCAN_INCOMPLETE, VIRUS_SCAN_FAILED),
    prepare=_prepare,
    asks_again=True,
)
