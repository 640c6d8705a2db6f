"""What `doctor` finds of clamd. It cannot be asked for its settings, so it is given test mail."""

import asyncio
import base64
import gzip
import struct
import zlib
from collections.abc import Iterator

from spamfilter.admin.doctor.diagnosis import Diagnosis, failed, ok, warning
from spamfilter.checks.clamd import Clamd, Result
from spamfilter.config import Config, parse_address

_SUBJECT = "antivirus"
_PAST_MAX_RECURSION = 200  # archives in each other; clamd's default is 17
_LARGE_BYTES = 5 << 20  # of a file


def examine_antivirus(config: Config) -> Iterator[Diagnosis]:
    if not config.antivirus.clamd:
        return
    address, nested = parse_address(config.antivirus.clamd), b"nothing but a test"
    for _ in range(_PAST_MAX_RECURSION):
        nested = gzip.compress(nested)

    def scanned(file: bytes) -> Result:
        header = b"Content-Type: application/octet-stream\nContent-Transfer-Encoding: base64\n\n"
        return asyncio.run(Clamd(address).scan(header + base64.encodebytes(file)))

    effect = "mail with attachments is deferred"
    if (result := scanned(nested)).outcome == "failed":
        advice = f"start clamd, or correct antivirus.clamd ({effect})"
        yield failed(_SUBJECT, f"no answer from {address} ({result.text}): {advice}")
    elif result.outcome == "clean":
        advice = "set AlertExceedsMax yes in clamd.conf, as docs/protection.md says"
        yield failed(_SUBJECT, f"{address} calls files clean that it did not scan: {advice}")
    elif (result := scanned(bytes(_LARGE_BYTES))).outcome == "failed":
        advice = f"make room in its TemporaryDirectory (large {effect})"
        yield failed(_SUBJECT, f"{address} fails on a large message ({result.text}): {advice}")
    else:
        yield ok(_SUBJECT, f"{address} answers, and says when a file is past its limits")
        if scanned(_in_a_rar(nested)).outcome == "clean":
            yield warning(_SUBJECT, "clamd does not look into RAR files: install libclamunrar")


def _in_a_rar(content: bytes) -> bytes:
    """Stored, in the format of RAR 4."""

    def block(kind: int, flags: int, fields: bytes) -> bytes:
        header = struct.pack("<BHH", kind, flags, 7 + len(fields)) + fields
        return struct.pack("<H", zlib.crc32(header) & 0xFFFF) + header

    fields = (len(content), len(content), 2, zlib.crc32(content), 0x210000, 20, 0x30, 1, 0x20)
    entry = block(0x74, 0x8000, struct.pack("<IIBIIBBHI", *fields) + b"a") + content
    return b"Rar!\x1a\x07\0" + block(0x73, 0, bytes(6)) + entry + block(0x7B, 0x4000, b"")
