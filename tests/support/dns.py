"""Debian's NSD, serving given records on loopback, and a relay in front of it that misbehaves."""

import ipaddress
import socket
import socketserver
import threading

import dns.message
import dns.rcode

from tests.support.servers import Server
from tests.support.system import free_port


class DnsServer(Server):
    """Answers for the whole DNS: a name that is not among the records does not exist.

    `records` is a list of (name, type, value), or a dict of (name, type) to a value or a list of
    them. A TXT value is plain text of any length, and an MX value is a host. A name may begin "*.".
    `also` is a second place to listen, as ADDRESS@PORT.
    """

    def __init__(self, directory, records, port=None, ttl=300, also=""):
        super().__init__(directory)
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        if isinstance(records, dict):
            records = [
                (*key, value)
                for key, values in records.items()
                for value in ([values] if isinstance(values, str) else values)
            ]
        lines = [f". {ttl} SOA ns. admin. 1 3600 600 86400 {ttl}", f". {ttl} NS ns."]
        lines += [f"{name}. {ttl} {kind} {_data(kind, value)}" for name, kind, value in records]
        (directory / "zone").write_text("\n".join(lines) + "\n")
        (directory / "nsd.conf").write_text(f"""
            server:
              ip-address: 127.0.0.1@{self.port}
              {also and "ip-address: " + also}
              username: ""
              zonesdir: "{directory}"
              xfrdir: "{directory}"
              database: ""
              pidfile: ""
              xfrdfile: ""
              zonelistfile: "{directory}/zone.list"
              rrl-ratelimit: 0
            remote-control:
              control-enable: no
            zone:
              name: "."
              zonefile: "zone"
        """)
        self.command = ("nsd", "-d", "-c", directory / "nsd.conf")


def _data(kind, value):
    if kind == "TXT":
        text = value.encode()
        pieces = (text[at : at + 255] for at in range(0, len(text) or 1, 255))
        return " ".join('"' + "".join(f"\\{byte:03}" for byte in piece) + '"' for piece in pieces)
    return {"MX": f"10 {value}.", "PTR": f"{value}.", "CNAME": f"{value}."}.get(kind, value)


def listing(zone, entry, code="127.0.0.2"):
    """The record that puts an IP address or a domain on a list."""
    try:
        address = ipaddress.ip_address(entry)
    except ValueError:
        return f"{entry}.{zone}", "A", code
    parts = address.packed.hex() if address.version == 6 else list(map(str, address.packed))
    return f"{'.'.join(reversed(parts))}.{zone}", "A", code


def block_list(zone, *entries):
    """The records of a list with these entries, and the test entries of RFC 5782."""
    return [listing(zone, entry) for entry in ("127.0.0.2", "::ffff:7f00:2", "test", *entries)]


class Relay(socketserver.UDPServer):
    """Passes UDP queries on to a server, and notes their names.

    A name that ends in one of `silent` gets no answer, and one in `failing` gets SERVFAIL.
    """

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), None)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.names, self.silent, self.failing = [], (), ()
        self._target = ("127.0.0.1", server.port)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def finish_request(self, request, client):
        query = dns.message.from_wire(request[0])
        name = b".".join(query.question[0].name.labels[:-1]).decode("latin-1")
        self.names.append(name)
        if name.endswith(self.failing):
            response = dns.message.make_response(query)
            response.set_rcode(dns.rcode.SERVFAIL)
            self.socket.sendto(response.to_wire(), client)
        elif not name.endswith(self.silent):
            with socket.socket(type=socket.SOCK_DGRAM) as upstream:
                upstream.settimeout(5)
                upstream.sendto(request[0], self._target)
                self.socket.sendto(upstream.recv(4096), client)

    def stop(self):
        self.shutdown()
        self.server_close()
