"""The ledger's entries as rows of its `reports` table.

Beside reports, the table holds *observations*: samples, sent mail and aliases. Each kind has a
fixed label in brackets. Fields without a column go into `extract`, in one map with the fields of
the `Extract`.
"""

import copyreg
from collections.abc import Callable
from functools import partial

import msgspec
from msgspec.structs import asdict

from spamfilter.classifier.reports import Report, Sample
from spamfilter.learning.model import Entry
from spamfilter.ledger.database import Row
from spamfilter.mail.extract import Extract
from spamfilter.mail.sender import UNCHECKED, Authentication
from spamfilter.reputation.aliases import Alias
from spamfilter.reputation.correspondents import SentMail

_KINDS: dict[str, type[Entry]] = {kind.label: kind for kind in (Sample, SentMail, Alias)}
OBSERVATIONS = tuple(_KINDS)  # the labels of all entries but reports
# For each field that has a column: the column, and its value for an entry without that field.
_COLUMN_OF = {
    "message": ("message", b""),
    "label": ("label", ""),
    "user": ("reporter", ""),
    "source": ("source", ""),
    "time": ("time", 0.0),
    "inferred": ("weak", False),
    "bulk": ("bulk", False),
    "verdict": ("verdict", ""),
    "category": ("category", ""),
    "scanned": ("scanned", 0),
}
BOOLEAN_COLUMNS = ("weak", "bulk")
COLUMNS = ", ".join(("seq", "size", "extract", *(column for column, _ in _COLUMN_OF.values())))


class _Others(msgspec.Struct):
    """The fields that have no column. A field may be added, with a default."""

    tests: tuple[tuple[str, float], ...] = ()
    authentication: Authentication | None = None
    recipients: tuple[bytes, ...] = ()
    client: str = ""
    features: bytes = b""
    facts: tuple[bytes, ...] = ()
    stray_in: bytes = b""
    network: bytes = b""


_encode = msgspec.msgpack.Encoder().encode
_decode_extract = msgspec.msgpack.Decoder(Extract).decode
_decode_others = msgspec.msgpack.Decoder(_Others).decode


def _pickled(results: Authentication) -> tuple[Callable[[], Authentication], tuple[()]]:
    """Keeps a report's row the same when a worker process has read the message.

    msgspec leaves out a field that is its default by identity, which a pickled string would lose.
    """
    given = {k: v for k, v in asdict(results).items() if v is not getattr(UNCHECKED, k)}
    return partial(Authentication, **given), ()


copyreg.pickle(Authentication, _pickled)


def to_row(seq: int, entry: Entry) -> Row:
    others = {name: getattr(entry, name, None) for name in _Others.__struct_fields__}
    extract = asdict(entry.extract) if isinstance(entry, Report | Sample) else {}
    data = _encode(extract | {name: value for name, value in others.items() if value})
    values = (getattr(entry, field, absent) for field, (_, absent) in _COLUMN_OF.items())
    return (seq, len(data), data, *values)


def from_row(row: Row) -> Entry:
    """Raises `ValueError` if the row is damaged."""
    _, _, data, *values = row
    fields = dict(zip(_COLUMN_OF, values, strict=True))
    fields |= {"inferred": bool(fields["inferred"]), "bulk": bool(fields["bulk"])}
    try:
        others = _decode_others(data)
        fields |= asdict(others) | {"extract": _decode_extract(data)}
    except (msgspec.DecodeError, TypeError) as error:
        raise ValueError(error) from None
    if others.authentication is None:
        fields["authentication"] = Authentication.from_older_format(dict(others.tests))
    kind = _KINDS.get(fields["label"], Report)
    return kind(**{name: fields[name] for name in kind.__struct_fields__ if name in fields})
