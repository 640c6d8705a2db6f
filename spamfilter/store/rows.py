"""A report as a row of the ledger's `reports` table."""

import msgspec
from msgspec.structs import asdict

from spamfilter.mail.extract import Extract
from spamfilter.model.report import Report
from spamfilter.store.database import Row

# The column that holds each plain field of a `Report`.
_COLUMN_OF = {
    "message": "message",
    "label": "label",
    "user": "reporter",
    "source": "source",
    "time": "time",
    "inferred": "weak",
    "bulk": "bulk",
    "verdict": "verdict",
    "category": "category",
    "scanned": "scanned",
}
BOOLEAN_COLUMNS = ("weak", "bulk")
COLUMNS = ", ".join(("seq", "size", "extract", *_COLUMN_OF.values()))


class _Extras(msgspec.Struct):
    """The fields of a `Report` that share the `extract` column, beside those of the `Extract`."""

    recipients: tuple[bytes, ...] = ()
    network: str = ""
    features: bytes = b""


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Extract).decode
_decode_extras = msgspec.msgpack.Decoder(_Extras).decode


def to_row(seq: int, report: Report) -> Row:
    extras = {name: value for name in _Extras.__struct_fields__ if (value := getattr(report, name))}
    data = _encode(asdict(report.extract) | extras)
    return (seq, len(data), data, *(getattr(report, field) for field in _COLUMN_OF))


def from_row(row: Row) -> Report:
    """Raises `ValueError` if the row is damaged."""
    _, _, data, *values = row
    fields = {
        field: bool(value) if column in BOOLEAN_COLUMNS else value
        for (field, column), value in zip(_COLUMN_OF.items(), values, strict=True)
    }
    try:
        return Report(extract=_decode(data), **asdict(_decode_extras(data)), **fields)  # type: ignore[arg-type]
    except (msgspec.DecodeError, TypeError) as error:
        raise ValueError(error) from None
