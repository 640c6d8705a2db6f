"""Against the real clamd, with a signature of our own for a harmless text."""

import asyncio
import binascii
import gzip
import os
import random
import signal
import socketserver
import subprocess
import threading
import time
import tracemalloc

import pytest

from spamfilter.checks import clamd as client
from spamfilter.checks.antivirus import is_text_only
from spamfilter.config import Address, parse_address
from spamfilter.mail.message import Message, to_crlf
from tests.support.carrying import carrying
from tests.support.files import attachment, mixed, zip_of
from tests.support.mail import ham, header, verdict
from tests.support.milter import MilterClient, added_headers
from tests.support.postfix import POSITIONS, swaks
from tests.support.servers import Clamd, snippet
from tests.support.smtp import Client
from tests.support.system import eventually, free_port, open_directory, run

CLEAN, INFECTED = carrying(ham(98), b"figures"), carrying(ham(99), Clamd.VIRUS)
SMALL_LIMITS = {"StreamMaxLength": "1M", "MaxFileSize": "2M", "MaxScanSize": "2M"}


@pytest.fixture
def clamd(need, scratch, running, request):
    """Not yet started."""
    need("clamd")
    return running(Clamd(scratch / "clamd", **getattr(request, "param", {})))


@pytest.fixture
def guarded(trained, clamd):
    return trained.configure({"antivirus.clamd": clamd.addresses[0], "history.days": 1})


@pytest.mark.parametrize("form", [0, 1], ids=["unix", "tcp"])
def test_a_virus_is_junked_from_anyone_and_named(guarded, clamd, form):
    clamd.start()
    guarded.start({"antivirus.clamd": clamd.addresses[form], "policy.allow": ["192.0.2.0/24"]})
    received = b"Received: from a.example (a.example [192.0.2.1])\r\n\tby mx.example.org\r\n"
    assert "reason=allow-list" in header(guarded.deliver(received + CLEAN), "X-Spam-Status")
    stored = guarded.deliver(received + INFECTED)
    assert header(stored, "X-Spam-Flag") == "YES"
    assert b"StandIn" not in stored
    assert [event.get("virus") for event in guarded.events("message")] == [None, Clamd.NAME]
    row = guarded.history(count=2)[1]
    assert (row["virus"], row["tests"]) == (Clamd.NAME, ["ALLOW_LIST", "VIRUS"])
    assert Clamd.NAME in guarded.run("history").stdout
    for argument in (row["id"], "-"):
        (explained,) = guarded.objects("explain", argument, stdin=stored)
        assert f'"{Clamd.NAME}"' in explained["why"]
        assert "Do not open its attachments" in explained["why"]
    assert guarded.metric("virus_scans_total", outcome="virus") == 1


def test_no_padding_or_disguise_keeps_a_virus_from_clamd(guarded, clamd):
    clamd.start()
    file = attachment(Clamd.VIRUS, "a.dat")
    uuencoded = "".join(binascii.b2a_uu(Clamd.VIRUS[n : n + 45]).decode() for n in (0, 45))
    contents = [
        mixed(*["\nx"] * 1100, file),
        mixed(*["\nx"] * 1100, file).replace("mixed", "alternative"),
        mixed("\n" + "--\n" * 100_001, file),
        f"GIF89a: x\n{mixed(file)}",
        f"%PDF-1.4: x\n{mixed(file)}",
        f"From: a@example.com\nstray line\n{mixed(file)}",
        attachment(Clamd.VIRUS, "", "text/plain"),
        f"From: a@example.com\n\nSee this.\nbegin 644 a.dat\n{uuencoded}`\nend\n",
    ]
    guarded.start()
    for content in contents:
        guarded.send(to_crlf(content.encode()))
    results = [event.get("virus") for event in guarded.events("message")]
    assert results == [Clamd.NAME] * len(contents)


@pytest.mark.parametrize(
    ("part", "is_text"),
    [
        ('Content-Type: text/html;\n charset="UTF-8"\n\n<meta name="viewport">', True),
        ("Content-Transfer-Encoding: Quoted-Printable\nContent-Disposition: inline\n\nHi", True),
        ("Content-Type: text/plain;\n\tname=a.bat\n\necho", False),
        ("CONTENT-TYPE : text/plain; name*0=a.bat\n\necho", False),
        ("Content-Type: text/plain\nContent-Type: image/png\n\nx", False),
        ("Content-Disposition: attachment\n\nx", False),
        ("Content-Transfer-Encoding: x-uuencode\n\nx", False),
        ("Content-Type: multipart/digest; boundary=d\n\n--d\n\nx", False),
        ("\n=ybegin line=128 size=1 name=a", False),
    ],
)
def test_what_counts_as_text_only(part, is_text):
    content = mixed("\nHello", part).replace("mixed", "alternative")
    assert is_text_only(Message(to_crlf(content.encode()))) == is_text


@pytest.mark.parametrize("clamd", [SMALL_LIMITS], indirect=True)
@pytest.mark.parametrize("form", [0, 1], ids=["unix", "tcp"])
def test_mail_past_a_limit_of_clamd_passes_with_a_warning(guarded, clamd, form):
    clamd.start()
    guarded.start({"antivirus.clamd": clamd.addresses[form]})
    nested = Clamd.VIRUS
    for _ in range(20):
        nested = gzip.compress(nested)
    long_file = zip_of({"a": bytes(3 << 20) + Clamd.VIRUS})
    for file in (random.Random(1).randbytes(3 << 20), long_file, nested):
        stored = guarded.deliver(carrying(ham(99), file))
        assert "VIRUS_SCAN_INCOMPLETE" in header(stored, "X-Spam-Status")
        assert (verdict(stored), bool(header(stored, "X-Spam-Warning"))) == ("ham", True)


@pytest.mark.parametrize("position", POSITIONS)
def test_postfix_loses_nothing_while_clamd_is_down(start, dovecot, guarded, clamd, position):
    postfix = start(position)
    is_queued = position in ("after-queue", "delivery")
    assert ("451 4.7.1" in swaks(INFECTED)) != is_queued
    (row,) = guarded.history(count=1)
    assert (row["action"], row["warning"]) == ("deferred", "")
    assert "was deferred, so this copy reached no mailbox" in row["why"]
    clamd.start()
    if is_queued:
        eventually(lambda: "status=deferred" in postfix.log_file.read_text())
        eventually(lambda: postfix.flush() or guarded.metric("messages_total", action="accepted"))
    else:
        swaks(INFECTED)
    row = guarded.history(count=2)[-1]
    assert (row["action"], row["virus"]) == ("accepted", Clamd.NAME)
    eventually(lambda: not postfix.queued())


def test_spamd_makes_exim_defer_while_clamd_is_down(need, guarded, clamd, scratch):
    need("exim4", "spamc")
    port, spool = free_port(), open_directory(scratch / "exim", "Debian-exim")
    guarded.start({"spamd.listen": f"127.0.0.1:{port}"})
    (scratch / "exim.conf").write_text(
        f"primary_hostname = mx.example.org\nspamd_address = 127.0.0.1 {port}\nkeep_environment =\n"
        f"spool_directory = {spool}\nlog_file_path = {spool}/%slog\nqueue_only\n"
        "acl_smtp_rcpt = accept\nacl_smtp_data = data\nbegin acl\ndata:\n"
        f"{snippet('exim/acl_check_data.conf')}\n  accept\n"
    )
    exim = ("exim4", "-C", scratch / "exim.conf", "-bs")
    envelope = "EHLO a\r\nMAIL FROM:<a@example.com>\r\nRCPT TO:<alice@example.org>\r\nDATA\r\n"
    session = f"{envelope}{CLEAN.decode()}.\r\nQUIT\r\n"
    assert "\n451 " in run(*exim, input=session)
    spamc = ["spamc", "-x", "-d", "127.0.0.1", "-p", str(port)]
    assert subprocess.run(spamc, input=CLEAN, capture_output=True).returncode == os.EX_IOERR
    assert guarded.metric("messages_total", action="deferred") == 2
    clamd.start()
    assert "250 OK id=" in run(*exim, input=session)


def test_while_clamd_is_down_text_flows_and_a_command_warns(guarded):
    smtp = Client(guarded.start().port)
    assert [smtp.send(content)[:3] for content in (CLEAN, ham(97))] == ["451", "250"]
    assert len(guarded.delivered()) == 1
    assert guarded.metric("virus_scans_total", outcome="failed") == 1
    result = guarded.check(CLEAN)
    assert (result["verdict"], result["tests"]) == ("ham", ["VIRUS_SCAN_FAILED"])
    assert "not checked for viruses" in result["warning"]


def test_a_trial_defers_nothing(guarded):
    guarded.start({"policy.shadow": True})
    assert header(guarded.deliver(CLEAN), "X-Spam-Warning") is None


def test_a_deferred_message_teaches_nothing(guarded, clamd):
    trap = "old@example.org"
    guarded.start({"feedback.traps": [trap]})
    before = len(guarded.reports())
    assert Client(guarded.port).send(INFECTED, recipients=[trap.encode()]).startswith("451")
    clamd.start()
    guarded.send(CLEAN, [trap])
    guarded.stop()
    assert len(guarded.reports()) == before + 1


def test_mail_of_a_login_is_checked_for_viruses_and_dangerous_files(guarded, clamd, scratch):
    guarded.start({"milter.listen": f"unix:{scratch}/milter"})
    milter = MilterClient(scratch / "milter")
    assert milter.send(CLEAN, b"alice")[0][1].startswith(b"451 ")
    clamd.start()
    contents = (CLEAN, carrying(ham(97), b"echo", "a.bat"), INFECTED)
    verdicts = [verdict(added_headers(milter.send(content, b"alice"))) for content in contents]
    assert verdicts == ["unscanned", "spam", "spam"]
    assert guarded.metric("login_spam_total") == 1


@pytest.mark.parametrize(
    ("clamd", "said"),
    [({}, "says when a file is past"), ({"AlertExceedsMax": "no"}, "set AlertExceedsMax yes")],
    indirect=["clamd"],
)
def test_doctor_says_whether_clamd_is_down_or_hides_its_limits(guarded, clamd, said):
    assert "start clamd" in guarded.run("doctor", codes=(69,)).stdout
    clamd.start()
    assert said in guarded.run("doctor", codes=(0, 69)).stdout


def test_a_clamd_that_hangs_is_down(clamd, monkeypatch):
    monkeypatch.setattr(client, "SCAN_SECONDS", 0.05)
    monkeypatch.setattr(client, "PROBE_SECONDS", 0.05)
    clamd.start().process.send_signal(signal.SIGSTOP)
    result = asyncio.run(client.Clamd(parse_address(clamd.addresses[0])).scan(CLEAN))
    assert result == ("failed", "no answer in time")


def test_a_message_is_not_copied(clamd):
    message = ham() + b"a line of text\r\n" * (1 << 19)
    scanner = client.Clamd(parse_address(clamd.start().addresses[0]))
    tracemalloc.start()
    result, peak = asyncio.run(scanner.scan(message)), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.outcome == "clean"
    assert peak < len(message) / 4


def ask_a_stand_in(scratch, answer, count=1):
    """For answers that the real clamd cannot be made to give."""

    async def converse(reader, writer):
        await reader.readuntil(b"zINSTREAM\0")
        writer.write(await answer(await reader.readuntil(bytes(4))))
        writer.close()

    async def scan():
        async with await asyncio.start_unix_server(converse, scratch / "socket"):
            scanner = client.Clamd(Address(path=str(scratch / "socket")))
            return await asyncio.gather(*(scanner.scan(b"Subject: a") for _ in range(count)))

    return asyncio.run(scan())


@pytest.mark.parametrize(
    ("reply", "result"),
    [
        (b"stream: A\r\n\x1b\xff FOUND\0", ("virus", "A????")),
        (b"stream: %b FOUND\0" % (b"x" * 999), ("virus", "x" * client.NAME_CHARACTERS)),
        (b"stream: Heuristics.Phishing FOUND\0", ("suspect", "Heuristics.Phishing")),
        (b"stream: No memory ERROR\0", ("failed", "stream: No memory ERROR")),
        (b"UNKNOWN COMMAND OK\0", ("failed", "UNKNOWN COMMAND OK")),
    ],
    ids=range(5),
)
def test_answers_are_read_with_care(scratch, reply, result):
    assert ask_a_stand_in(scratch, lambda _: asyncio.sleep(0, reply)) == [result]


def test_a_message_that_alone_is_too_slow_is_not_deferred_for_ever(scratch, monkeypatch):
    monkeypatch.setattr(client, "SCAN_SECONDS", 0.05)

    def answer(request):
        return asyncio.sleep(60 * (b"Subject" in request), b"stream: OK\0")

    assert ask_a_stand_in(scratch, answer) == [("incomplete", "no answer in time")]


def test_connections_are_bounded(scratch):
    waiting, counts = [], []

    async def answer(request):
        waiting.append(request)
        counts.append(len(waiting))
        await asyncio.sleep(0.02)
        waiting.pop()
        return b"stream: OK\0"

    assert ask_a_stand_in(scratch, answer, 20) == [("clean", "")] * 20
    assert max(counts) <= client.CONNECTIONS


@pytest.mark.parametrize("form", [0, 1], ids=["unix", "tcp"])
def test_a_full_temporary_folder_is_clamds_fault(need, trained, scratch, running, form):
    need("clamd", "unshare")
    small = open_directory(scratch / "small")
    clamd = running(Clamd(scratch / "clamd", TemporaryDirectory=small))
    mount = f'mount -t tmpfs -o size=1M none {small} && exec "$@"'
    clamd.command = ("unshare", "--mount", "sh", "-c", mount, "sh", *clamd.command)
    trained.start({"antivirus.clamd": clamd.start().addresses[form]})
    noise, smtp = random.Random(1).randbytes, Client(trained.port)
    # No room for the message, for its decoded file, and for that file's content.
    packed = zip_of({"a": bytes(3 << 20) + Clamd.VIRUS})
    for file in (noise(3 << 20) + Clamd.VIRUS, noise(600_000) + Clamd.VIRUS, packed):
        assert [smtp.send(carrying(ham(99), file))[:3] for _ in range(3)] == ["451"] * 3
    assert trained.metric("virus_scans_total", outcome="failed") == 9
    assert smtp.send(CLEAN).startswith("250")
    assert "make room in its TemporaryDirectory" in trained.run("doctor", codes=(69,)).stdout


def test_nothing_in_front_of_a_virus_uses_up_its_scan(guarded, clamd):
    with (clamd.directory / "signatures/test.ndb").open("a") as signatures:
        signatures.write(f"Example.Junk.1:0:*:{b'an advertisement'.hex()}\n")
    clamd.start()
    crowd = zip_of({f"{n}": b"file %d" % n for n in range(10_100)})
    guarded.start()
    for decoy in (crowd, b"an advertisement"):
        parts = attachment(decoy, "a.zip"), attachment(Clamd.VIRUS, "b.dat")
        guarded.send(to_crlf(f"From: a@example.com\n{mixed(*parts)}".encode()))
    assert [event.get("virus") for event in guarded.events("message")] == [Clamd.NAME] * 2


def test_doctor_says_whether_clamd_opens_rar_files(guarded, clamd):
    clamd.start()
    has_library = "libclamunrar" in run("ldconfig", "-p")
    assert ("install libclamunrar" in guarded.run("doctor", codes=(0, 69)).stdout) != has_library


class Mortal(socketserver.BaseRequestHandler):
    """No message is known to crash the real clamd. Behind this proxy, one seems to."""

    def handle(self):
        request = b""
        while not request.endswith(bytes(4)):
            request += self.request.recv(1 << 16)
        self.server.seen += b"fatal" in request
        self.server.is_up &= b"fatal" not in request
        if self.server.is_up:
            self.request.sendall(b"stream: OK\0")


def test_a_message_that_clamd_dies_on_twice_passes_with_a_warning(trained):
    with socketserver.TCPServer(("127.0.0.1", 0), Mortal) as clamd:
        threading.Thread(target=clamd.serve_forever, daemon=True).start()
        trained.start({"workers": 2, "antivirus.clamd": f"127.0.0.1:{clamd.server_address[1]}"})
        clamd.seen, fatal = 0, carrying(ham(97, body="fatal"), b"figures")

        def send(content, is_up):
            clamd.is_up = is_up
            return Client(trained.port).send(b"Received: at %f\r\n" % time.time() + content)[:3]

        assert [send(fatal, up) for up in (True, False, True, True)] == ["451", "451", "250", "250"]
        assert clamd.seen == 2
        assert all(b"VIRUS_SCAN_INCOMPLETE" in file.read_bytes() for file in trained.delivered())
        assert [send(CLEAN, False) for _ in range(3)] == ["451"] * 3
        clamd.shutdown()
