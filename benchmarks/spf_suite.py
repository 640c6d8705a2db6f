"""Runs the RFC 7208 test suite against our SPF check, through our resolver and real sockets.

The suite is test/rfc7208-tests.yml in pyspf's source package. Its zones need timeouts and
malformed names, so a small server here serves them. Explanations are not compared: we use none.
"""

import asyncio
import struct
import sys
from pathlib import Path

import dns.message
import dns.name
import dns.rcode
import dns.rdata
import dns.rdatatype
import dns.rrset
import yaml

from benchmarks.common import sandbox
from spamfilter.auth import spf
from spamfilter.auth.resolver import Queries, Resolver
from spamfilter.config.dns import Dns
from spamfilter.mail.envelope import Envelope

TIMEOUT = "TIMEOUT"


class Zone(asyncio.DatagramProtocol):
    def __init__(self, data):
        self.data = {name.lower().rstrip("."): rows for name, rows in data.items()}

    def connection_made(self, transport):
        self.transport = transport

    def datagram_received(self, data, client):
        response = dns.message.make_response(dns.message.from_wire(data))
        question = response.question[0]
        name, kind = question.name, dns.rdatatype.to_text(question.rdtype)
        seen = []
        while name not in seen:
            seen.append(name)
            rows = self.data.get(b".".join(name.labels[:-1]).decode().lower())
            if rows is None:
                response.set_rcode(dns.rcode.NXDOMAIN)
                break
            values, aliases = values_of(rows, kind), values_of(rows, "CNAME")
            if TIMEOUT in values or (TIMEOUT in rows and not values):
                return
            found, found_kind = (values, kind) if values else (aliases, "CNAME")
            if found:
                records = [record(found_kind, value) for value in found]
                response.answer.append(dns.rrset.from_rdata_list(name, 60, records))
            if values or not aliases:
                break
            name = wire_name(aliases[0])
        self.transport.sendto(response.to_wire(), client)


def values_of(rows, kind):
    values = [row[kind] for row in rows if row != TIMEOUT and kind in row]
    if kind == "TXT" and not values:
        return values_of(rows, "SPF")  # in the suite, SPF stands for TXT too unless there is one
    return [value for value in values if value != "NONE"]


def wire_name(text):
    return dns.name.Name([*filter(None, text.encode().split(b".")), b""])


def record(kind, value):
    if kind in ("A", "AAAA"):
        return dns.rdata.from_text("IN", kind, value)
    if kind == "TXT":
        texts = [text.encode() for text in ([value] if isinstance(value, str) else value)] or [b""]
        pieces = [text[at : at + 255] for text in texts for at in range(0, len(text) or 1, 255)]
        data = b"".join(bytes([len(piece)]) + piece for piece in pieces)
    elif kind == "MX":
        data = struct.pack("!H", value[0]) + wire_name(value[1]).to_wire()
    else:
        data = wire_name(value).to_wire()
    return dns.rdata.from_wire("IN", kind, data, 0, len(data))


async def run_scenario(scenario):
    """The name of each test, and what is wrong with its result."""
    server, _ = await asyncio.get_running_loop().create_datagram_endpoint(
        lambda: Zone(scenario["zonedata"]), ("127.0.0.1", 0)
    )
    resolver = Resolver(Dns(f"127.0.0.1:{server.get_extra_info('sockname')[1]}", seconds=0.5))
    faults = {}
    for name, test in scenario["tests"].items():
        envelope = Envelope(client=test["host"], helo=test["helo"], mail_from=test["mailfrom"])
        _, result = await spf.evaluate(Queries(resolver), envelope)
        expected = [test["result"]] if isinstance(test["result"], str) else test["result"]
        faults[name] = "" if result in expected else f"{result}, not {' or '.join(expected)}"
    server.close()
    return faults.items()


def main(path):
    with sandbox():
        scenarios = yaml.safe_load_all(path.read_bytes())
        results = [row for scenario in scenarios for row in asyncio.run(run_scenario(scenario))]
    failed = [f"{name}: {fault}" for name, fault in results if fault]
    print(*failed, f"{len(results) - len(failed)} of {len(results)} passed", sep="\n")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
