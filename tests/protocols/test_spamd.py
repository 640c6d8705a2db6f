import os
import socket
import subprocess
import zlib
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamfilter.protocols.admission import Refusal
from spamfilter.protocols.spamd.codec import Inflater, parse_request
from tests.support.mail import below_our_headers, ham, header, spam
from tests.support.milter import MilterClient, added_headers
from tests.support.servers import snippet
from tests.support.smtp import Client
from tests.support.system import free_port, open_directory


@given(
    st.dictionaries(
        st.from_regex(r"x-[a-z]{1,9}", fullmatch=True), st.from_regex(r"[!-~]*", fullmatch=True)
    )
)
def test_request_headers_are_read_in_any_letter_case(headers):
    lines = [f"{name.upper()}: {value}\r\n".encode() for name, value in headers.items()]
    assert parse_request([b"CHECK SPAMC/1.5\r\n", *lines]) == ("CHECK", (1, 5), headers)


@given(st.lists(st.binary() | st.binary().map(b"Content-length: ".__add__)))
def test_any_request_is_usable_or_refused(lines):
    with suppress(Refusal):
        assert (parse_request([b"CHECK SPAMC/1.5", *lines]).length or 0) >= 0


@given(st.binary(), st.integers(1, 8))
def test_compressed_data_is_whole_or_refused(data, cut):
    packed, inflater = zlib.compress(data), Inflater()
    start = b"".join(inflater.feed(packed[:-cut]))
    with pytest.raises(Refusal):
        inflater.finish()
    assert start + b"".join(inflater.feed(packed[-cut:])) == data
    inflater.finish()


@pytest.fixture
def port(trained):
    port = free_port()
    trained.configure({"spamd.listen": f"127.0.0.1:{port}", "limits.message_bytes": 10_000})
    return port


def ask(port, request):
    with socket.create_connection(("127.0.0.1", port), 30) as connection:
        connection.sendall(request)
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile("rb").read()


def test_bad_requests_get_a_clean_error(trained, port):
    trained.start()
    start, bomb = b"CHECK SPAMC/1.5\r\n", zlib.compress(b"x" * 5_000_000)
    errors = {
        b"GET / HTTP/1.0\r\n\r\n": 76,
        start + b"no colon\r\n\r\n": 76,
        start + b"Content-length: -1\r\n\r\n": 76,
        start + b"Content-length: 100\r\n\r\nshort": 76,
        start + b"User: cut sh": 76,
        start + b"X: y\r\n" * 5000: 76,
        start + b"Compress: zlib\r\n\r\nnot zlib": 76,
        start + b"Compress: zlib\r\n\r\n" + bomb: 65,
        start + b"\r\n" + b"x" * 3_000_000: 65,
        b"TELL SPAMC/1.5\r\nMessage-class: spam\r\nSet: local\r\n\r\n" + ham(): 77,
    }
    assert [int(ask(port, request).split()[1]) for request in errors] == list(errors.values())
    assert ask(port, b"REPORT_IFSPAM SPAMC/1.5\r\n\r\n" + ham(99)).endswith(b" / 5.0\r\n\r\n")
    assert trained.metric("in_flight_bytes") == 0


def test_a_tell_without_a_user_does_not_speak_for_the_site(trained, port):
    trained.run("train", "--ham", "-", stdin=ham(99))
    trained.start({"spamd.allow_tell": True})
    assert b"DidRemove" not in ask(port, b"TELL SPAMC/1.5\r\nRemove: local\r\n\r\n" + ham(99))
    ask(port, b"TELL SPAMC/1.5\r\nMessage-class: spam\r\nSet: local\r\n\r\n" + ham(99))
    said = [(report["user"], report["label"]) for report in trained.reports()[-2:]]
    assert said == [("", "ham"), ("nobody", "spam")]


def test_spamc_prints_and_exits_as_it_does_with_spamd(need, trained, port):
    need("spamc")
    trained.start({"spamd.allow_tell": True})
    good, bad = (make(99).replace(b"\r\n", b"\n") for make in (ham, spam))

    def spamc(content, *flags):
        command = [
            "spamc",
            "-F",
            os.devnull,
            "-x",
            "-d",
            "127.0.0.1",
            "-p",
            str(port),
            "-u",
            "Alice",
            *flags,
        ]
        result = subprocess.run(command, input=content, capture_output=True)
        return result.returncode, result.stdout

    code, marked = spamc(bad)
    score = f"{header(marked, 'X-Spam-Score')}/5.0\n".encode()
    assert (code, below_our_headers(marked)) == (0, bad)
    assert spamc(bad, "-c") == (1, score)
    # Debian builds spamc without zlib, so it refuses -z. This is the request that -z sends.
    packed = zlib.compress(bad)
    head = b"PROCESS SPAMC/1.5\r\nCompress: zlib\r\nContent-length: %d\r\n\r\n" % len(packed)
    assert below_our_headers(ask(port, head + packed)) == bad
    assert [spamc(content, "-E")[0] for content in (good, bad)] == [0, 1]
    assert spamc(good, "-c")[0] == 0
    assert spamc(bad, "-R")[1].startswith(score + b"X-Spam-Flag: YES\n")
    assert spamc(bad, "-y") == (0, b"SPAM,MODEL")
    assert below_our_headers(spamc(bad, "--headers")[1]) == bad
    assert spamc(b"", "-K") == (0, b"SPAMD/1.5 0\n")
    envelope = b"From a@example.com Mon Mar  3 10:00:00 2025\n"
    assert spamc(envelope + bad)[1].startswith(envelope + b"X-Spam-Flag")
    changed, same = b"Message successfully un/learned\n", b"Message was already un/learned\n"
    steps = ("spam", "spam", "ham", "forget", "forget")
    assert [spamc(marked, "-L", step)[1] for step in steps] == [
        changed,
        same,
        changed,
        changed,
        same,
    ]
    spamc(marked, "-L", "ham")
    assert [(r["user"], r["verdict"]) for r in trained.reports() if r["user"]] == [
        ("alice", "spam")
    ]


def test_exim_defers_while_the_filter_is_down_and_then_stamps(need, trained, port, scratch):
    need("exim4")
    spool = open_directory(scratch / "exim", "Debian-exim")
    (scratch / "exim.conf").write_text(
        f"primary_hostname = mx.example.org\nspamd_address = 127.0.0.1 {port}\nkeep_environment =\n"
        f"spool_directory = {spool}\nlog_file_path = {spool}/%slog\nqueue_only\n"
        "acl_smtp_rcpt = accept\nacl_smtp_data = data\nbegin acl\ndata:\n"
        f"{snippet('exim/acl_check_data.conf')}\n  accept logwrite = points: $spam_score\n"
    )
    exim = ["exim4", "-C", scratch / "exim.conf"]
    envelope = (
        b"EHLO client\r\nMAIL FROM:<a@example.com>\r\nRCPT TO:<alice@example.org>\r\nDATA\r\n"
    )
    session = envelope + b"X-Spam-Flag: NO\r\n" + spam(99) + b".\r\nQUIT\r\n"
    deferral = subprocess.run([*exim, "-bs"], input=session, capture_output=True).stdout
    assert (b"\n451 " in deferral, b"250 OK id=" in deferral) == (True, False)
    trained.start({"site.domains": ["example.org"], "policy.warning_tag": "[Caution]"})

    def queued(session):
        replies = subprocess.run([*exim, "-bs"], input=session, capture_output=True).stdout
        queue_id = replies.partition(b"250 OK id=")[2].split()[0].decode()
        return subprocess.run([*exim, "-Mvc", queue_id], capture_output=True).stdout

    stored = queued(session)
    assert f"points: {header(stored, 'X-Spam-Score')}\n" in (spool / "mainlog").read_text()
    assert (header(stored, "X-Spam-Flag"), stored.count(b"X-Spam-Flag")) == ("YES", 1)
    trained.run("train", "--ham", "-", stdin=stored)
    assert trained.reports()[-1]["verdict"] == "spam"

    doubtful = ham(99, sender="jane@exarnple.org", subject="Lunch")
    stored = queued(envelope + b"X-Spam-Warning: Safe.\r\n" + doubtful + b".\r\nQUIT\r\n")
    assert header(stored, "X-Spam-Warning") == trained.check(doubtful)["warning"] != ""
    assert stored.count(b"X-Spam-Warning") == 1
    trained.run("train", "--spam", "-", stdin=stored)  # Exim took the headers, and not the tag
    assert [trained.reports()[-1][key] for key in ("subject", "verdict")] == ["Lunch", "ham"]


def test_every_way_in_gives_the_same_score_and_a_stamp_that_verifies(trained, port):
    milter_port = free_port()
    received = (
        b"Received: from helo.example (mail.example [192.0.2.1])\r\n"
        b"\tby mx.example.org (Postfix) with ESMTP id 4A; Mon, 3 Mar 2025 10:00:00 +0000\r\n"
    )
    trained.run("train", "--spam", "-", stdin=received + spam(98))
    trained.start({"milter.listen": f"127.0.0.1:{milter_port}"})
    content = received + spam(99)
    marked = [trained.deliver(content)]
    before = trained.delivered()
    Client(trained.port, b"LHLO client").send(content)
    marked += [file.read_bytes() for file in trained.delivered() - before]
    marked.append(added_headers(MilterClient(milter_port).send(spam(99))) + content)
    marked.append(ask(port, b"PROCESS SPAMC/1.5\r\n\r\n" + content).partition(b"\r\n\r\n")[2])
    score = trained.check(content)["score"]
    assert score != trained.check(spam(99))["score"]
    assert [header(m, "X-Spam-Score") for m in marked] == [f"{int(score * 10) / 10}"] * 4
    assert trained.metric("score_sum") == pytest.approx(4 * score)
    for number, message in enumerate(marked):
        trained.run("train", "--ham", "-", "--user", f"user{number}", stdin=message)
    assert [report["verdict"] for report in trained.reports()[-4:]] == ["spam"] * 4
    assert trained.status()["learned"]["ham"] == 41
