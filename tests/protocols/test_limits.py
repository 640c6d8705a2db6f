"""What clients can make a worker hold, and for how long."""

import asyncio
import socket
import threading
import time
import unicodedata
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from spamfilter.classifier.words import plain
from spamfilter.config import Config
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.message import Message
from tests.support.mail import ham, verdict
from tests.support.milter import MilterClient, packet
from tests.support.service import ONE_COPY, Worker
from tests.support.smtp import STALL, Client
from tests.support.system import eventually, free_port

MIB = 1 << 20
LINE = b".many different words 0123456789 in a line of ordinary length, and so on\r\n"


@pytest.fixture
def ports(trained, hop):
    ports = {"milter": free_port(), "spamd": free_port()}
    trained.configure({f"{name}.listen": f"127.0.0.1:{port}" for name, port in ports.items()})
    trained.configure({"smtp.next_hop": hop.url})
    return ports


def peak_memory(site):
    (pid,) = site.events("ready")[-1]["workers"]
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])


def warmed_up(site, limits):
    """Returns the worker's peak memory once it has scanned a message of every budget's size."""
    site.start({"limits": limits}).send(ham() + b"".join(b"%d\r\n" % n for n in range(200_000)))
    return peak_memory(site)


def ask_spamd(port, content):
    connection = socket.create_connection(("127.0.0.1", port))
    connection.sendall(b"PROCESS SPAMC/1.5\r\nContent-length: %d\r\n\r\n" % len(content) + content)
    return connection


@pytest.mark.parametrize("protocol", ["smtp", "milter", "spamd"])
def test_mail_in_flight_takes_little_more_memory_than_its_limit(trained, hop, ports, protocol):
    limit, content = 64 * MIB, ham() + LINE * (15 * MIB // len(LINE))
    before = warmed_up(trained, {"message_bytes": 16 * MIB, "bytes_in_flight": limit})
    hop.script = {"DATA": STALL}
    clients = []
    for _ in range(4):
        if protocol == "smtp":
            clients.append(Client(trained.port).begin())
            clients[-1].socket.sendall(content.replace(b"\n.", b"\n..") + b".\r\n")
        elif protocol == "milter":
            clients.append(MilterClient(ports["milter"]))
            clients[-1].begin(content)
        else:
            clients.append(ask_spamd(ports["spamd"], content.replace(b"\r\n", b"\n")))
    eventually(lambda: trained.metric("in_flight_bytes") >= 4 * (len(content) - 100))
    hop.go_on.set()
    for client in clients:
        if protocol == "milter":
            client.socket.sendall(packet(b"E"))
        elif protocol == "spamd":
            assert client.makefile("rb").read().count(LINE[:-2]) == content.count(LINE)
    eventually(lambda: trained.metric("messages_total", action="accepted") == 5)
    assert peak_memory(trained) - before < 1.5 * limit


@pytest.mark.parametrize("start", [b"X-Spam-Flag: NO\r\n", b"X-Other: a\r\n"])
def test_one_huge_folded_field_is_held_once(trained, hop, ports, start):
    before = warmed_up(trained, {})
    trained.send(start + b" a\r\n" * (20 * MIB // 4) + ham(99))
    assert verdict(hop.messages[-1][:1000]) == "ham"
    assert (len(hop.messages[-1]) < MIB) == start.startswith(b"X-Spam")
    assert peak_memory(trained) - before < 1.5 * 20 * MIB


def test_a_spamd_client_that_never_reads_is_dropped_with_its_reply(trained, ports):
    trained.start({"limits.client_seconds": 1})
    (worker,) = map(psutil.Process, trained.events("ready")[0]["workers"])
    client = ask_spamd(ports["spamd"], ham() + LINE * 300_000)
    eventually(lambda: trained.metric("refusals_total", reason="client-timeout"))
    eventually(lambda: all(c.status == psutil.CONN_LISTEN for c in worker.net_connections("tcp")))
    assert trained.metric("in_flight_bytes") == trained.metric("open_connections") == 0
    client.close()


@pytest.mark.parametrize("protocol", ["smtp", "milter", "spamd"])
def test_a_client_that_trickles_bytes_loses_its_share(trained, ports, protocol):
    trained.start({"limits.client_seconds": 1})
    drop = b"x"
    if protocol == "smtp":
        connection = Client(trained.port).begin().socket
    elif protocol == "milter":
        (client := MilterClient(ports["milter"])).begin(ham())
        connection, drop = client.socket, packet(b"B", data=b"x")
    else:
        connection = socket.create_connection(("127.0.0.1", ports["spamd"]))
        connection.sendall(b"CHECK SPAMC/1.5\r\n\r\n")
    connection.sendall(drop * 50_000)

    def is_timed_out():
        with suppress(OSError):
            connection.sendall(drop)
        return trained.metric("refusals_total", reason="client-timeout")

    eventually(is_timed_out, 20)
    assert trained.metric("in_flight_bytes") == 0


def test_a_slow_but_steady_client_is_not_cut_off(trained, ports):
    client = Client(trained.start({"limits.client_seconds": 2}).port).begin()
    client.socket.sendall(ham())
    for _ in range(30):
        client.socket.sendall(b"x" * 2000 + b"\r\n")
        time.sleep(0.1)
    assert client.ask(b".").startswith("250")


def test_a_next_hop_that_replies_before_the_end_has_not_accepted_the_message(trained):
    listener = socket.create_server(("127.0.0.1", 0))

    def reply_early():
        connection, _ = listener.accept()
        connection.sendall(b"220 hop\r\n")
        lines = connection.makefile("rb")
        while lines.readline() != b"DATA\r\n":
            connection.sendall(b"250 Ok\r\n")
        connection.sendall(b"354 Go ahead\r\n")
        lines.readline()
        connection.sendall(b"250 Taken\r\n")
        done.wait()

    done = threading.Event()
    threading.Thread(target=reply_early, daemon=True).start()
    trained.start({"smtp.next_hop": f"smtp://127.0.0.1:{listener.getsockname()[1]}"})
    assert Client(trained.port).send(ham() + LINE * 300_000).startswith("451")
    done.set()


def test_each_scan_shows_that_the_worker_is_alive(taught):
    beats = []
    service = Worker(Config(state_dir=str(taught.state)), lambda: beats.append(1))

    async def burst():
        await asyncio.gather(
            *(service.scan(Envelope(), Message(ham(n)), ONE_COPY) for n in range(80))
        )

    asyncio.run(burst())
    assert len(beats) == 80


def test_no_character_multiplies_the_text_that_is_scanned():
    for char in map(chr, (*range(0x80, 0xD800), *range(0xE000, 0x20000))):
        if len(unicodedata.normalize("NFKD", char)) > 3:
            assert len(plain(char * 10).decode().replace(" ", "")) <= 30, hex(ord(char))
