"""The DNS wire format (RFC 1035, section 4), without I/O, for the record types that checks ask for.

A reply's size is checked before it is read: a sender's zone can answer with thousands of records.

This is our own codec because dnspython takes a quarter of a millisecond for a query, and pycares
has a cache that cannot be bounded and hides the TTL of a negative answer.
"""

import os
import socket
import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from spamfilter.auth import limits
from spamfilter.mail.domains import NAME_CHARACTERS

_A, _NS, _CNAME, _SOA, _PTR, _MX, _TXT, _AAAA, _OPT = 1, 2, 5, 6, 12, 15, 16, 28, 41
_TYPES = {"A": _A, "AAAA": _AAAA, "MX": _MX, "PTR": _PTR, "TXT": _TXT}
_INTERNET = 1
_HEADER = struct.Struct("!6H")  # id, flags, and the entries in each of four sections
_RECORD = struct.Struct("!HHiH")  # behind its name: type, class, TTL, and the length of its data
_IS_REPLY, _IS_TRUNCATED, _WANTS_RECURSION, _RCODE = 0x8000, 0x200, 0x100, 0xF
_NOERROR, _NXDOMAIN = 0, 3
_POINTER = 0xC0
_LABEL_BYTES, _LABELS = 63, 128
_ALIASES = 16  # in one chain of CNAME records
_UDP_BYTES = 1232  # the most that is never fragmented (DNS Flag Day 2020)
_EDNS = b"\0" + _RECORD.pack(_OPT, _UDP_BYTES, 0, 0)


class Answer(NamedTuple):
    records: tuple[str, ...]  # none if the name or the type does not exist
    ttl: int


class _Record(NamedTuple):
    owner: bytes
    type: int
    ttl: int
    start: int  # of its data in the reply
    end: int


class Query:
    def __init__(self, name: str, kind: str) -> None:
        """Raises `ValueError` for a name that is too long or malformed, and so cannot exist."""
        self._name, self._type = name.encode(errors="replace").lower(), _TYPES[kind]
        labels = self._name.split(b".")
        if (
            len(self._name) > NAME_CHARACTERS
            or b"" in labels
            or max(map(len, labels)) > _LABEL_BYTES
        ):
            raise ValueError(name)
        self._question = b"".join([b"%c%b" % (len(label), label) for label in labels])
        self._question += struct.pack("!xHH", self._type, _INTERNET)
        header = _HEADER.pack(int.from_bytes(os.urandom(2)), _WANTS_RECURSION, 1, 0, 0, 1)
        self.packet = header + self._question + _EDNS

    def is_answered_by(self, reply: bytes) -> bool:
        """Any other packet must be ignored, since anyone can send one (RFC 5452, section 9.1)."""
        question = reply[_HEADER.size : _HEADER.size + len(self._question)].lower()
        is_reply = int.from_bytes(reply[2:4]) & _IS_REPLY and reply[4:6] == b"\0\1"
        return bool(is_reply) and (reply[:2], question) == (self.packet[:2], self._question)

    def read(self, reply: bytes) -> Answer | None:
        """None if the server failed, or if its reply is malformed or too large."""
        try:
            return self._read(reply)
        except (IndexError, ValueError, struct.error):
            return None

    def _read(self, reply: bytes) -> Answer | None:
        _, flags, _, answers, authorities, others = _HEADER.unpack_from(reply)
        rcode, start = flags & _RCODE, _HEADER.size + len(self._question)
        is_text = self._type == _TXT and b"._domainkey." not in self._name
        most = limits.TEXT_RECORDS if is_text else limits.ANSWER_RECORDS
        if len(reply) > limits.ANSWER_BYTES or answers + authorities + others > most:
            return None
        if not self.is_answered_by(reply) or rcode not in (_NOERROR, _NXDOMAIN):
            return None
        records = _records(reply, start)
        found, ttl = self._follow(reply, [next(records) for _ in range(answers)])
        if found:
            return Answer(found, ttl) if rcode == _NOERROR else None
        authority = {record.type: record for record in [next(records) for _ in range(authorities)]}
        if soa := authority.get(_SOA):
            return Answer((), min(ttl, soa.ttl, int.from_bytes(reply[soa.end - 4 : soa.end])))
        # RFC 2308: without an SOA record there is no TTL, and NS records alone are a referral.
        return None if _NS in authority and rcode == _NOERROR else Answer((), 0)

    def _follow(self, reply: bytes, answers: list[_Record]) -> Answer:
        """The records at the end of the name's aliases, and the least TTL on the way."""
        sets = defaultdict(list)
        for record in answers:
            sets[record.owner, record.type].append(record)
        name, ttl = self._name, limits.CACHE_SECONDS
        for _ in range(_ALIASES):
            records = sets[name, self._type]
            aliases = [] if records else sets[name, _CNAME]
            ttl = min([ttl, *[record.ttl for record in records or aliases]])
            if not aliases:
                texts = {reply[each.start : each.end]: _text(reply, each) for each in records}
                return Answer(tuple(texts.values()), ttl)
            name = _name(reply, aliases[0].start)[0].lower()
        raise ValueError("too many aliases")


def is_truncated(reply: bytes) -> bool:
    return bool(int.from_bytes(reply[2:4]) & _IS_TRUNCATED)


def _records(reply: bytes, at: int) -> Iterator[_Record]:
    while True:
        owner, at = _name(reply, at)
        kind, _, ttl, length = _RECORD.unpack_from(reply, at)
        start = at + _RECORD.size
        if (at := start + length) > len(reply):
            raise ValueError("a record is cut short")
        yield _Record(owner.lower(), kind, max(ttl, 0), start, at)  # RFC 2181, section 8


def _name(reply: bytes, at: int) -> tuple[bytes, int]:
    """The name that starts here, with dots, and the place behind it."""
    labels: list[bytes] = []
    end = 0
    for _ in range(2 * _LABELS):  # so that a loop of pointers ends
        if not (length := reply[at]):
            return b".".join(labels), end or at + 1
        if length >= _POINTER:
            end, at = end or at + 2, (length - _POINTER) << 8 | reply[at + 1]
        else:
            labels.append(reply[at + 1 : (at := at + 1 + length)])
    raise ValueError("a name has no end")


def _text(reply: bytes, record: _Record) -> str:
    _, kind, _, at, end = record
    if kind in (_A, _AAAA):
        return socket.inet_ntop(socket.AF_INET if kind == _A else socket.AF_INET6, reply[at:end])
    if kind != _TXT:
        return _name(reply, at + 2 if kind == _MX else at)[0].decode("latin-1")
    strings = []
    while at < end:
        strings.append(reply[at + 1 : (at := at + 1 + reply[at])])
    return b"".join(strings).decode("latin-1")
