"""The daemon between a real client and a next hop that records what it gets."""

import socket
import ssl

import pytest

from tests.support.mail import below_our_headers, gtube, ham, header, spam, verdict
from tests.support.servers import Certificates
from tests.support.smtp import SILENCE, STALL, Client, NextHop
from tests.support.system import eventually, run


@pytest.fixture
def proxy(trained, hop):
    return trained.configure({"smtp.next_hop": hop.url})


def envelope(hop):
    return [line for line in hop.commands if line[:4] in (b"MAIL", b"RCPT", b"XFOR")]


def test_mail_is_marked_counted_logged_and_otherwise_unchanged(proxy, hop):
    odd = ham(99, body="." + "x" * 60_000 + "\n.\n\0é", subject="private words")
    client = Client(proxy.start().port)
    assert client.send(b"X-Spam-Flag: YES\r\n" + odd) == "250 2.0.0 Queued as 42"
    client.send(spam(99))
    assert list(map(below_our_headers, hop.messages)) == [odd, spam(99)]
    assert [header(m, "X-Spam-Flag") for m in hop.messages] == [None, "YES"]
    assert header(hop.messages[1], "X-Spam-Status").startswith("Yes, score=")
    assert header(hop.messages[1], "X-Spam-Level").startswith("*****")
    assert hop.connections == 1
    assert proxy.metric("messages_total", verdict="spam", action="accepted") == 1
    assert proxy.metric("messages_total") == proxy.metric("scan_seconds_count") == 2
    assert proxy.metric("open_connections") == 1
    assert [event["verdict"] for event in proxy.events("message")] == ["ham", "spam"]
    assert "private words" not in proxy.log_file.read_text()


def test_the_envelope_passes_byte_for_byte(proxy, hop):
    client = Client(proxy.start().port)
    addresses = [
        b'"a..b"@x', b"a,b@x", b"a:b@x", b"=?utf-8?q?a=0D=0Ab?=@x", b"@r:a(c)@X", b'"a> b"@x',
        "ü@x".encode(), b"\xff@x", b"Postmaster",
    ]  # fmt: skip
    commands = [
        b"XFORWARD NAME=[UNAVAILABLE] ADDR=192.0.2.1 IDENT=4A SOURCE=REMOTE",
        b"MAIL FROM:<> size=10 body=8bitmime SMTPUTF8 RET=HDRS ENVID=aB+2B AUTH=<>",
        *(b"RCPT TO:<%b>" % address for address in addresses),
        b"RCPT TO:<a@x> NOTIFY=success,FAILURE ORCPT=rfc822;" + b"a" * 490 + b"@x",
    ]
    assert {client.ask(command)[:3] for command in commands} == {"250"}
    assert envelope(hop) == commands
    assert client.ask(b"RCPT TO:<a@").startswith("501 5.1.3")


def test_pipelined_commands_and_a_half_close_lose_nothing(proxy, hop):
    client = Client(proxy.start().port)
    transaction = b"MAIL FROM:<a@b>\r\nRCPT TO:<c@d>\r\nDATA\r\n" + ham() + b".\r\n"
    client.socket.sendall(
        b"XFORWARD IDENT=1\r\nXFORWARD HELO=h\r\n" + transaction * 2 + b"QUIT\r\n"
    )
    client.socket.shutdown(socket.SHUT_WR)
    codes = [client.reply()[:3] for _ in range(11)]
    assert codes == ["250"] * 2 + ["250", "250", "354", "250"] * 2 + ["221"]
    assert [line for line in envelope(hop) if line.startswith(b"XF")] == [
        b"XFORWARD IDENT=1 HELO=h"
    ]
    assert len(hop.messages) == 2


def in_one_group(client, *commands):
    client.socket.sendall(b"".join(command + b"\r\n" for command in commands))
    return [client.reply()[:3] for _ in commands]


def test_a_pipelined_envelope_goes_on_in_one_group(proxy, hop):
    hop.script = dict.fromkeys(("XFORWARD", "MAIL", "RCPT TO:<b"), SILENCE)
    hop.script["RCPT TO:<c"] = "250 A\r\n250 B\r\n550 Who?\r\n250 C"
    client = Client(proxy.start({"limits.next_hop_seconds": 5}).port)
    commands = (b"XFORWARD IDENT=1", b"MAIL FROM:<a@x>", b"RCPT TO:<b@x>", b"RCPT TO:<c@x>")
    assert in_one_group(client, *commands) == ["250", "250", "550", "250"]


def test_no_pipelined_recipient_goes_on_that_the_client_was_refused(proxy, hop):
    client = Client(proxy.start({"limits.recipients": 100}).port)
    rcpts = [b"RCPT TO:<%d@x>" % number for number in range(102)]
    assert in_one_group(client, b"MAIL FROM:<a@x>", *rcpts) == ["250"] * 101 + ["452"] * 2
    assert envelope(hop)[1:] == rcpts[:100]


def test_late_replies_to_recipients_are_not_taken_for_others(proxy, hop):
    client = Client(proxy.start().port)
    rcpts = (b"RCPT TO:<b@x>", b"RCPT TO:<c@x>")
    hop.script = {"MAIL FROM:<no": "550 No", "RCPT TO:<b": STALL}
    assert in_one_group(client, b"MAIL FROM:<no@x>", *rcpts) == ["550", "503", "503"]
    assert client.send(ham()) == "250 2.0.0 Queued as 42"

    hop.script = {"RCPT TO:<c": "421 Too many errors"}
    codes = in_one_group(client, b"MAIL FROM:<a@x>", *rcpts, b"RCPT TO:<d@x>")
    assert codes == ["250", "250", "451", "451"]


@pytest.mark.parametrize("extensions", [("PIPELINING",), ()])
def test_each_pipelined_command_gets_its_own_reply(proxy, hop, extensions):
    hop.extensions, hop.script = extensions, {"MAIL FROM:<no": "450 No", "RCPT TO:<no": "550 No"}
    client = Client(proxy.start().port)
    assert in_one_group(client, b"MAIL FROM:<no@x>", b"RCPT TO:<lost@x>") == ["450", "503"]
    if extensions:  # the proxy has not waited for the next hop to read this one
        eventually(lambda: b"RCPT TO:<lost@x>" in hop.commands)
    for first, code in ((b"<no@x>", "550"), (b"<>", "501"), (b"<%b>" % (b"a" * 5000), "500")):
        hop.commands.clear()
        commands = (b"MAIL FROM:<a@x>", b"RCPT TO:" + first, b"RCPT TO:<yes@x>", b"DATA")
        assert in_one_group(client, *commands) == ["250", code, "250", "354"]
        assert client.ask(ham() + b".").startswith("250")
        passed_on = [line for line in envelope(hop) if b"<no@" not in line]
        assert passed_on == [b"MAIL FROM:<a@x>", b"RCPT TO:<yes@x>"]


@pytest.mark.parametrize("fake_end", [b"\n.\n", b"\r.\r", b"\n.\r\n", b"\r\n.\n"])
def test_nothing_inside_a_message_ends_it_downstream(proxy, hop, fake_end):
    client = Client(proxy.start().port).begin()
    assert client.ask(ham() + b"x" + fake_end + b"MAIL FROM:<evil@x>\r\n.").startswith("250")
    (message,) = hop.messages
    assert message.endswith(b"MAIL FROM:<evil@x>\r\n")


def test_the_next_hops_refusals_come_back(proxy, hop):
    hop.script = {
        "RCPT TO:<no": "550 5.1.1 Who?",
        "MAIL FROM:<no": "450 Later",
        ".": "554 5.7.0 Never",
    }
    client = Client(proxy.start().port)
    assert client.ask(b"MAIL FROM:<no@x>") == "450 4.0.0 Later"
    client.ask(b"MAIL FROM:<a@x>")
    assert client.ask(b"RCPT TO:<no@x>") == "550 5.1.1 Who?"
    assert client.ask(b"DATA").startswith("503")
    client.ask(b"RSET")
    assert client.send(ham(), recipients=[b"no@x", b"yes@x"]) == "554 5.7.0 Never"
    assert proxy.metric("messages_total", action="refused") == 1


def test_rejecting_and_the_subject_tag_are_options(proxy, hop):
    settings = {
        "smtp.position": "before-queue",
        "policy.reject_score": 50,
        "policy.subject_tag": "[SPAM]",
    }
    client = Client(proxy.start(settings).port)
    assert client.send(gtube()).startswith("550 5.7.1")
    client.send(spam(99, subject="cash"))
    client.send(ham(99, subject="notes"))
    assert [header(message, "Subject") for message in hop.messages] == ["[SPAM] cash", "notes"]
    assert proxy.metric("messages_total", action="rejected") == 1


def test_what_the_next_hop_lacks_is_not_offered_and_is_never_converted(proxy, hop):
    hop.extensions = ()
    client = Client(proxy.start().port)
    assert not {"8BITMIME", "SMTPUTF8", "DSN"} & set(client.offers.replace("250-", " ").split())
    sender = b"<a@x> SIZE=1 BODY=8BITMIME SMTPUTF8 RET=FULL AUTH=<>"
    assert client.send(ham(), sender=sender).startswith("250")
    assert envelope(hop)[0] == b"MAIL FROM:<a@x>"
    assert client.send(ham(body="é"), sender=b"<a@x> BODY=8BITMIME").startswith("554 5.6.3")
    assert client.send(ham(subject="é"), sender=b"<a@x> SMTPUTF8").startswith("554 5.6.9")
    assert client.ask("MAIL FROM:<é@x> SMTPUTF8".encode()).startswith("553 5.6.7")


def test_lmtp_has_one_reply_for_each_accepted_recipient(proxy, hop):
    hop.script = {"RCPT TO:<no": "550 Who?", ".": "250 One\r\n552 5.2.2 Full\r\n250 Three"}
    proxy.start({"smtp.next_hop": hop.url.replace("smtp", "lmtp"), "limits.message_bytes": 5000})
    client, recipients = Client(proxy.port, b"LHLO client"), [b"a@x", b"no@x", b"b@x", b"a@x"]

    def codes(content):
        return [
            client.send(content, recipients=recipients)[:3],
            client.reply()[:3],
            client.reply()[:3],
        ]

    assert codes(ham()) == ["250", "552", "250"]
    assert Client(proxy.port).send(ham(), recipients=recipients).startswith("552")
    assert codes(ham(body="x" * 6000)) == ["552"] * 3
    hop.script["."] = "250 Onehang up"
    assert codes(ham()) == ["250", "451", "451"]


def test_limits_are_refused_clearly_and_the_connection_goes_on(proxy, hop):
    size = len(ham())
    limits = {
        "message_bytes": size,
        "recipients": 2,
        "connections": 2,
        "bytes_in_flight": size + 100,
    }
    client = Client(proxy.start({"limits": limits}).port)
    assert f"SIZE {size}" in client.offers
    assert client.ask(b"MAIL FROM:<a@x> SIZE=%d" % (size + 1)).startswith("552 5.3.4")
    assert client.send(b"x" + ham()).startswith("552 5.3.4")
    assert client.ask(b"NOOP " + b"x" * 200_000).startswith("500 5.5.2")
    assert client.send(ham()).startswith("250")
    other = Client(proxy.port).begin()
    assert Client(proxy.port, greet=None).banner.startswith("421 4.3.2")
    other.socket.sendall(b"x" * 200)
    eventually(lambda: proxy.metric("in_flight_bytes") == 200)
    assert client.send(ham()).startswith("452 4.3.1")
    client.ask(b"MAIL FROM:<a@x>")
    assert [client.ask(b"RCPT TO:<a@x>")[:9] for _ in range(3)][1:] == ["250 2.0.0", "452 4.5.3"]
    other.close()
    eventually(lambda: proxy.metric("in_flight_bytes") == 0)
    assert len(hop.messages) == 1


def test_a_client_outside_the_list_is_refused(proxy):
    proxy.start({"allowed_clients": ["127.0.0.1"]})
    stranger = Client(proxy.port, greet=None, source=("127.0.0.2", 0))
    assert (stranger.banner[:9], stranger.reply()) == ("554 5.7.1", "")
    assert Client(proxy.port).banner.startswith("220")
    assert proxy.metric("refusals_total", reason="client-not-allowed") == 1


def test_unix_sockets_on_both_sides_outlast_a_reload(site, scratch, running):
    inner = running(type(site)(scratch / "inner")).start({"smtp.listen": f"unix:{scratch}/in"})
    site.start({"smtp.listen": f"unix:{scratch}/out", "smtp.next_hop": f"lmtp://unix:{scratch}/in"})
    site.reload({})
    eventually(lambda: len(site.children()) == 4)
    assert Client(scratch / "out").send(ham()).startswith("250")
    assert [verdict(file.read_bytes()) for file in inner.delivered()] == ["unsure"]
    assert (scratch / "out").stat().st_mode & 0o777 == 0o660


def test_starttls_on_both_sides_and_clear_commands_do_not_cross_it(proxy, hop, scratch):
    certificates = Certificates(scratch / "tls")
    hop.tls = certificates.server
    proxy.start({"smtp.tls_certificate": certificates.pem, "smtp.next_hop_ca": certificates.ca})
    client = Client(proxy.port)
    assert "STARTTLS" in client.offers
    assert client.ask(b"STARTTLS\r\nEHLO injected").startswith("220")
    client.start_tls(certificates.client)
    assert client.ask(b"MAIL FROM:<a@x>").startswith("503")
    assert "STARTTLS" not in client.ask(b"EHLO client")
    big = ham(body="word " * 400_000)
    assert client.send(big).startswith("250")
    assert hop.commands[1] == b"STARTTLS"
    assert below_our_headers(hop.messages[0]) == big


def test_a_next_hop_on_another_host_needs_tls_that_verifies(add_address, trained, scratch):
    add_address("192.0.2.7/32")
    hop, wrong, right = (
        NextHop("192.0.2.7"),
        Certificates(scratch / "a"),
        Certificates(scratch / "b", "192.0.2.7"),
    )
    trained.start({"smtp.next_hop": hop.url})
    for hop.tls in (None, right.server):
        assert Client(trained.port).ask(b"MAIL FROM:<a@x>").startswith("451")
    for certificates, code in ((wrong, "451"), (right, "250")):
        hop.tls = certificates.server
        trained.reload({"smtp.next_hop_ca": certificates.ca})
        eventually(lambda: len(trained.children()) == 4)
        assert Client(trained.port).ask(b"MAIL FROM:<a@x>").startswith(code)
    assert trained.metric("relay_errors_total", reason="tls") == 3
    hop.close()


def test_an_authority_from_a_plain_openssl_command_is_trusted(need, proxy, hop, scratch):
    need("openssl")
    new = "openssl req -newkey ec -pkeyopt group:P-256 -nodes"
    script = f"""
        {new} -x509 -subj /CN=ca -keyout ca.key -out ca.pem
        {new} -subj /CN=hop -addext subjectAltName=IP:127.0.0.1 -keyout key.pem |
          openssl x509 -req -CA ca.pem -CAkey ca.key -copy_extensions copy -out hop.pem
    """
    run("sh", "-ec", script, cwd=scratch)
    hop.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    hop.tls.load_cert_chain(scratch / "hop.pem", scratch / "key.pem")
    assert proxy.start({"smtp.next_hop_ca": scratch / "ca.pem"}).send(ham()) == {}
    assert b"STARTTLS" in hop.commands


def test_loops_get_a_clear_error(proxy, hop):
    client, message = Client(proxy.start().port), ham()
    for _ in range(5):
        assert client.send(message).startswith("250")
        message = hop.messages[-1]
    assert client.send(message).startswith("451 4.4.6 Mail loop")
    assert client.send(b"Received: by x\r\n" * 102 + ham()).startswith("554 5.4.6 Mail loop")
    proxy.stop()
    proxy.start({"smtp.next_hop": f"smtp://localhost:{proxy.port}"})
    assert Client(proxy.port).ask(b"MAIL FROM:<a@x>").startswith("451 4.4.6 Mail loop")


def test_the_embedded_maildir_files_spam_into_junk(trained):
    trained.start()
    for content in (ham(99), spam(99)):
        assert below_our_headers(trained.deliver(content)) == content.replace(b"\r\n", b"\n")
    assert [verdict(f.read_bytes()) for f in trained.maildir.glob(".Junk/new/*")] == ["spam"]
