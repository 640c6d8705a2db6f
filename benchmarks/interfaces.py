"""The daemon's CPU for a message on each way in, with the history on.

Each figure is also given as a ratio to the proxy with one recipient, on a reused connection. The
ways take turns, so that a busy machine slows them alike. The large mail is made up, with a file
of a megabyte.
"""

import argparse
import itertools
import random
import socket
import time
from collections import Counter
from functools import partial
from pathlib import Path

from benchmarks import load
from benchmarks.common import cpu_seconds, on_the_wire, print_table, read_index, sandbox
from spamfilter.mail.message import Message
from tests.support.carrying import carrying
from tests.support.mail import ham
from tests.support.milter import negotiation, packet
from tests.support.system import free_port

SMALL_BYTES, FILE_BYTES = 8_000, 1_000_000
SETTLING_SECONDS = 1.2  # until the history and the ledger have what the scans left
ONE, TEN = ["alice@example.org"], [f"user{n}@example.org" for n in range(10)]
_numbers = itertools.count()


def proxy(port, messages, to=ONE, reuse=True):
    *start, _, data = load.envelope()
    commands = (*start, *(f"RCPT TO:<{address}>\r\n".encode() for address in to), data)
    load.send(port, messages, len(messages), 1, reuse, envelopes=itertools.repeat(commands))


def milter(port, messages, to=ONE, logs_in=False):
    """As Postfix: a connection for each client, and macros ahead of each command."""
    for content in messages:
        # A login for each message, since none may reach a limit.
        login = (b"{auth_authen}", b"user%d" % next(_numbers)) if logs_in else ()
        with _connect(port) as peer, peer.makefile("rb") as answers:
            for group in _milter_groups(content, to, login):
                peer.sendall(group)
                while (answer := answers.read(int.from_bytes(answers.read(4)))[:1]) in (b"i", b"m"):
                    pass
                assert answer in (b"O", b"c"), answer
            peer.sendall(packet(b"A") + packet(b"Q"))


def _milter_groups(content, to, login):
    """The packets that go out together, each group up to one that gets an answer."""

    def command(letter, *strings, data=b"", macros=(b"i", b"4F2A81C0D3")):
        macro_packet = packet(b"D", data=letter + b"".join(text + b"\0" for text in macros))
        return macro_packet + packet(letter, *strings, data=data)

    yield negotiation()
    client = b"client.example\x004\x00\x19192.0.2.1\0"
    start = command(b"C", data=client, macros=(b"j", b"mx.example.org", b"v", b"Postfix"))
    start += command(b"H", b"client.example", macros=())
    start += command(b"M", b"<sender@example.com>", macros=(b"{mail_addr}", b"sender", *login))
    for address in map(str.encode, to):
        yield start + command(b"R", b"<%b>" % address, macros=(b"{rcpt_addr}", address))
        start = b""
    head, _, body = content.partition(b"\r\n\r\n")
    fields = head.replace(b"\r\n ", b"\n ").replace(b"\r\n\t", b"\n\t").split(b"\r\n")
    packets = [command(b"L", *field.partition(b":")[::2]) for field in fields] + [command(b"N")]
    packets += [command(b"B", data=body[at : at + 65535]) for at in range(0, len(body), 65535)]
    yield b"".join([*packets, command(b"E")])


def spamd(port, messages, verb):
    for content in messages:
        head = f"{verb} SPAMC/1.5\r\nUser: {ONE[0]}\r\nContent-length: {len(content)}\r\n\r\n"
        with _connect(port) as peer, peer.makefile("rb") as answer:
            peer.sendall(head.encode() + content)
            peer.shutdown(socket.SHUT_WR)
            assert b" 0 EX_OK\r\n" in answer.read()


def _connect(port):
    peer = socket.create_connection(("127.0.0.1", port))
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return peer


def start(scratch, index):
    """A trained daemon, and a function for each way to send it messages."""
    site = load.proxy_to(load.start_sink(scratch / "sink"), scratch / "site")
    site.run("train", "--index", index)
    milter_port, spamd_port = free_port(), free_port()
    site.start(
        {
            "milter.listen": f"127.0.0.1:{milter_port}",
            "spamd.listen": f"127.0.0.1:{spamd_port}",
            "site.domains": ["example.org"],
            "history.days": 30,
        }
    )
    return site, {
        "proxy": partial(proxy, site.port),
        "proxy, fresh connections": partial(proxy, site.port, reuse=False),
        "proxy, ten recipients": partial(proxy, site.port, to=TEN),
        "milter": partial(milter, milter_port),
        "milter, ten recipients": partial(milter, milter_port, to=TEN),
        "milter, a login's mail": partial(milter, milter_port, logs_in=True),
        "spamd, CHECK": partial(spamd, spamd_port, verb="CHECK"),
        "spamd, PROCESS": partial(spamd, spamd_port, verb="PROCESS"),
    }


def mail_of(index, count):
    """Small good mail, and a tenth as many large messages."""
    good = (on_the_wire(path) for label, path in read_index(index) if label == "ham")
    fit = (each for each in good if len(each) < SMALL_BYTES and Message(each).is_well_formed)
    small = list(itertools.islice(fit, count))
    file = random.Random(0).randbytes(FILE_BYTES)
    return {"small": small, "large": [carrying(ham(n), file) for n in range(count // 10)]}


def as_new(messages):
    """The ledger would store a login's message only once."""
    return [b"Message-ID: <%d@client.example>\r\n" % next(_numbers) + each for each in messages]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", type=Path)
    parser.add_argument("--messages", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    mail, costs = mail_of(arguments.index, arguments.messages), Counter()
    with sandbox() as scratch:
        site, ways = start(scratch, arguments.index)
        for send, messages in itertools.product(ways.values(), mail.values()):
            send(messages[:5])
        ways["proxy"](mail["small"])
        time.sleep(SETTLING_SECONDS)
        for _, size, way in itertools.product(range(arguments.rounds), mail, ways):
            before = cpu_seconds(site.process)
            ways[way](as_new(mail[size]))
            time.sleep(SETTLING_SECONDS)
            spent = cpu_seconds(site.process) - before
            costs[way, size] += 1000 * spent / len(mail[size]) / arguments.rounds

    def cells(way):
        for size in mail:
            yield from (f"{costs[way, size]:.2f}", f"{costs[way, size] / costs['proxy', size]:.2f}")

    heads = ("way", "small mail, ms", "to the proxy", "large mail, ms", "to the proxy")
    print_table(heads, ((way, *cells(way)) for way in ways))


if __name__ == "__main__":
    main()
