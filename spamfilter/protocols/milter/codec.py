"""The milter protocol's packets, version 6, without I/O. The numbers are those of mfdef.h.

The milter libraries for Python are immature or lack unix sockets, and the codec is small.
"""

import struct
from typing import NamedTuple

from spamfilter.protocols.admission import Refusal

VERSION = 6
PACKET_BYTES = 1 << 20  # the largest size that the protocol can negotiate
_LENGTH = struct.Struct(">I")

# Commands
NEGOTIATE, MACROS, CONNECT, HELO, MAIL, RCPT, DATA = b"O", b"D", b"C", b"H", b"M", b"R", b"T"
HEADER, END_OF_HEADER, BODY, END_OF_MESSAGE, UNKNOWN = b"L", b"N", b"B", b"E", b"U"
ABORT, QUIT, QUIT_AND_REUSE = b"A", b"Q", b"K"

NEEDED_ACTIONS = 0x01 | 0x10  # add headers; change headers
QUARANTINE = 0x20  # an action that we can do without
LEADING_SPACE = 0x100000  # header values keep the space after the colon
SKIP_DATA_AND_UNKNOWN = 0x200 | 0x100
# For each command, the option that tells the server not to expect a reply.
NO_REPLY = {
    HEADER: 0x80,
    CONNECT: 0x1000,
    HELO: 0x2000,
    MAIL: 0x4000,
    RCPT: 0,  # always answered, so that one recipient too many is deferred alone
    DATA: 0x10000,
    UNKNOWN: 0x20000,
    END_OF_HEADER: 0x40000,
    BODY: 0x80000,
}


class Packet(NamedTuple):
    command: bytes
    data: bytes = b""

    def __bytes__(self) -> bytes:
        return struct.pack(">Ic", len(self.data) + 1, self.command) + self.data

    def strings(self, least: int) -> list[bytes]:
        *strings, rest = self.data.split(b"\0")
        if rest or len(strings) < least:
            raise Refusal("malformed", f"packet {self.command!r} lacks a string")
        return strings


CONTINUE = Packet(b"c")
TEMPORARY_FAILURE = Packet(b"t")


class Decoder:
    def __init__(self) -> None:
        self._buffer = bytearray()

    @property
    def is_between_packets(self) -> bool:
        return not self._buffer

    def feed(self, data: bytes) -> list[Packet]:
        self._buffer += data
        packets, start = [], 0
        with memoryview(self._buffer) as view:
            while start + 4 <= len(view):
                (length,) = _LENGTH.unpack_from(view, start)
                if not 0 < length <= PACKET_BYTES:
                    raise Refusal("malformed", f"a packet of {length} bytes")
                if (end := start + 4 + length) > len(view):
                    break
                packets.append(Packet(view[start + 4].to_bytes(), view[start + 5 : end].tobytes()))
                start = end
        del self._buffer[:start]
        return packets


def negotiate(offer: Packet) -> tuple[int, int, Packet]:
    """The actions and the options that both sides have, and our answer."""
    if len(offer.data) < 12:
        raise Refusal("malformed", "a short negotiation")
    version, actions, options = struct.unpack_from(">III", offer.data)
    if version < 2 or actions & NEEDED_ACTIONS != NEEDED_ACTIONS:
        raise Refusal("malformed", "the server does not let milters change headers")
    options &= LEADING_SPACE | SKIP_DATA_AND_UNKNOWN | sum(NO_REPLY.values())
    actions &= NEEDED_ACTIONS | QUARANTINE
    answer = struct.pack(">III", min(version, VERSION), actions, options)
    return actions, options, Packet(NEGOTIATE, answer)


def client_of(connect: Packet) -> tuple[bytes, int, bytes]:
    """The client's host name, port and address. A byte for the family follows the name."""
    name, separator, rest = connect.data.partition(b"\0")
    if not separator or not rest:
        raise Refusal("malformed", "a short connect packet")
    return name, int.from_bytes(rest[1:3]), rest[3:].partition(b"\0")[0]


def insert_header(name: bytes, value: bytes) -> Packet:
    """At the very top."""
    return Packet(b"i", struct.pack(">I", 0) + b"%b\0%b\0" % (name, value))


def change_header(name: bytes, occurrence: int, value: bytes) -> Packet:
    """`occurrence` counts from 1. An empty value deletes the header."""
    return Packet(b"m", struct.pack(">I", occurrence) + b"%b\0%b\0" % (name, value))


def quarantine(reason: str) -> Packet:
    """Postfix puts the message into its hold queue."""
    return Packet(b"q", reason.encode() + b"\0")


def smtp_reply(line: str) -> Packet:
    return Packet(b"y", line.encode() + b"\0")
