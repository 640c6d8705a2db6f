"""One question to a recursive resolver: over UDP, and over TCP if the answer does not fit.

dnspython builds and parses the messages. The sockets are ours, so that an answer's size is checked
before it is parsed: a sender's zone can answer with thousands of records. Each query has its own
connected socket, which gives it a random port, and fails at once if nothing listens.
"""

import asyncio
import socket
import struct
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

import dns.flags
import dns.message
import dns.name
import dns.rcode
import dns.rdatatype
from dns.exception import DNSException

from spamfilter.auth import limits

Server = tuple[str, int]
_UDP_BYTES = 1232  # the most that is never fragmented (DNS Flag Day 2020)
_HEADER = struct.Struct("!6H")  # id, flags, and the records in each of four sections


class Answer(NamedTuple):
    records: tuple[str, ...]  # none if the name or the type does not exist
    ttl: int


async def ask(servers: Sequence[Server], name: str, kind: str, seconds: float) -> Answer | None:
    """None if no server answers in time. A silent one is asked again, a failing one is not."""
    try:
        # Not from_text, which would read a backslash in the name as an escape.
        labels = dns.name.Name([*name.encode(errors="replace").split(b"."), b""])
    except DNSException:
        return Answer((), 0)  # too long or malformed, so it cannot exist
    query = dns.message.make_query(labels, kind, use_edns=0, payload=_UDP_BYTES)
    waiting: set[asyncio.Task[Answer | None]] = set()
    untried = list(servers)
    loop = asyncio.get_running_loop()
    deadline = loop.time() + seconds
    try:
        while (untried or waiting) and (left := deadline - loop.time()) > 0:
            if untried:
                waiting.add(loop.create_task(_ask_server(untried.pop(0), query)))
            # The next server gets its turn in time, and the earlier ones may still answer.
            turn = min(limits.RESEND_SECONDS, left / 2) if untried else left
            done, waiting = await asyncio.wait(waiting, timeout=turn, return_when="FIRST_COMPLETED")
            if answer := next(filter(None, (task.result() for task in done)), None):
                return answer
        return None
    finally:
        for task in waiting:
            task.cancel()


async def _ask_server(server: Server, query: dns.message.Message) -> Answer | None:
    with suppress(OSError, EOFError, DNSException, struct.error):
        question = query.to_wire()
        reply = await _over_udp(server, question)
        if _HEADER.unpack_from(reply)[1] & dns.flags.TC:
            reply = await _over_tcp(server, question)
        records = sum(_HEADER.unpack_from(reply)[3:])
        if len(reply) <= limits.ANSWER_BYTES and records <= _most_records(query):
            return _read(query, dns.message.from_wire(reply))
    return None


def _most_records(query: dns.message.Message) -> int:
    question = query.question[0]
    is_key = b"_domainkey" in question.name.labels
    is_text = question.rdtype == dns.rdatatype.TXT and not is_key
    return limits.TEXT_RECORDS if is_text else limits.ANSWER_RECORDS


async def _over_udp(server: Server, question: bytes) -> bytes:
    loop = asyncio.get_running_loop()
    family = socket.AF_INET6 if ":" in server[0] else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as udp:
        udp.setblocking(False)
        udp.connect(_with_scope(server) if "%" in server[0] else server)
        for attempt in count():
            udp.send(question)
            with suppress(TimeoutError):
                async with asyncio.timeout(limits.RESEND_SECONDS * 2**attempt):
                    while (reply := await loop.sock_recv(udp, 4096))[:2] != question[:2]:
                        pass  # it has another query's id
                    break
    return reply


def _with_scope(server: Server) -> tuple[Any, ...]:
    """`connect` drops the interface of a link-local address, as in fe80::1%eth0, given as text."""
    return socket.getaddrinfo(*server, flags=socket.AI_NUMERICHOST)[0][4]


async def _over_tcp(server: Server, question: bytes) -> bytes:
    reader, writer = await asyncio.open_connection(*server)
    try:
        writer.write(len(question).to_bytes(2) + question)
        return await reader.readexactly(int.from_bytes(await reader.readexactly(2)))
    finally:
        writer.close()


def _read(query: dns.message.Message, response: dns.message.Message) -> Answer | None:
    if not isinstance(response, dns.message.QueryMessage) or not query.is_response(response):
        return None
    if response.rcode() not in (dns.rcode.NOERROR, dns.rcode.NXDOMAIN):
        return None
    chain = response.resolve_chaining()
    if chain.answer:
        return Answer(tuple(map(_text, chain.answer)), chain.minimum_ttl)
    authority = {records.rdtype for records in response.authority}
    if dns.rdatatype.SOA in authority:
        return Answer((), chain.minimum_ttl)
    # RFC 2308: without an SOA record there is no TTL, and NS records alone are a referral.
    is_referral = dns.rdatatype.NS in authority and response.rcode() == dns.rcode.NOERROR
    return None if is_referral else Answer((), 0)


def _text(record: Any) -> str:
    match record.rdtype:
        case dns.rdatatype.TXT:
            return b"".join(record.strings).decode("latin-1")
        case dns.rdatatype.MX:
            return b".".join(record.exchange.labels[:-1]).decode("latin-1")
        case dns.rdatatype.PTR:
            return b".".join(record.target.labels[:-1]).decode("latin-1")
    return str(record.address)
