"""Who gets what from the console, and that nothing in it can stop mail."""

import os
import select
import signal
import socket
import time
from collections import defaultdict
from contextlib import ExitStack

import pytest

from spamfilter.config import Config, load
from spamfilter.console.app import create_app
from spamfilter.console.server import REQUESTS
from spamfilter.errors import ConfigProblem
from tests.support.console import Console
from tests.support.mail import ham
from tests.support.servers import Certificates
from tests.support.system import eventually, is_listening


def test_a_stranger_gets_nothing_from_any_address(trained, console):
    trained.start().send(ham(99, subject="secret plans"))
    trained.history(count=1)
    rules = create_app(Config(), "").url_map.iter_rules()
    values = defaultdict(lambda: 1, filename="console.css")
    paths = {rule.build({name: values[name] for name in rule.arguments})[1] for rule in rules}
    assert {"/", "/messages/1", "/static/console.css", "/reports/undo"} < paths
    link_token = console.link().partition("=")[2]
    name = Console(trained).sign_in().cookie.partition("=")[0]
    for path in (*paths, "/sign-in?token=", "/nowhere", "/static/../passes.py"):
        for method in ("GET", "HEAD", "POST", "OPTIONS", "PUT"):
            for cookie in ("", f"{name}=", f"{name}={link_token}", f"{name}=../ledger.db"):
                reply = console.request(method, path, "label=spam", {"Cookie": cookie})
                assert (reply.status, reply.headers["Set-Cookie"]) == (403, None), (method, path)
                assert "<" not in reply.text and "secret" not in reply.text
    assert len(trained.reports()) == 80
    assert "secret plans" in console.sign_in().get("/messages").text


def test_a_link_works_once_and_links_and_sessions_end(trained, console):
    trained.start()
    used, old = ("/" + console.link().split("/", 3)[3] for _ in range(2))
    assert [console.request(method, used).status for method in ("HEAD", "GET", "GET")] == [
        403,
        303,
        403,
    ]
    assert "HttpOnly" in console.sign_in().cookie and "SameSite" in console.cookie
    trained.reload({})
    assert console.get("/").status == 200
    for file in trained.state.glob("console-*"):
        os.utime(file, (0, 0))
    assert (console.get(old).status, console.get("/").status) == (403, 403)
    assert console.sign_in().post("/sign-out").status == 200
    assert console.get("/").status == 403


def test_signing_in_leads_on_only_to_an_address_of_the_console(trained, console):
    trained.start()
    asked = "/messages?subject=caf%C3%A9+%26&to=a%40b"
    refusal = console.get(asked, {"Sec-Fetch-Dest": "document"})
    cookie = refusal.headers["Set-Cookie"].partition(";")[0]
    name = cookie.partition("=")[0]
    elsewhere = (
        "//evil.example",
        '"/\\134evil.example"',
        '"/\\011/evil.example"',
        "https://a.example",
    )
    for given, target in ((cookie, asked), *((f"{name}={each}", "/") for each in elsewhere)):
        link = "/" + console.link().split("/", 3)[3]
        assert console.get(link, {"Cookie": given}).headers["Location"] == target


def test_other_sites_and_other_names_change_nothing(trained, console):
    trained.start()
    console.sign_in()
    undo = {"user": "", "first": 1, "last": 1}
    for headers, fields in (
        ({}, {"token": ""}),
        ({}, {"token": Console(trained).sign_in().token}),
        ({"Origin": "https://evil.example"}, {}),
        ({"Origin": "http://127.0.0.1:1"}, {}),
        ({"Sec-Fetch-Site": "same-site"}, {}),
    ):
        assert console.post("/reports/undo", headers, **undo | fields).status == 403
    for host in ("evil.example", f"127.0.0.1.evil.example:{console.port}", "[", ""):
        assert console.get("/messages", {"Host": host}).status == 400
    assert console.get("/reports/undo?first=1&last=1").status == 200
    assert len(trained.reports()) == 80
    assert console.post("/reports/undo", **undo).status == 303
    assert len(trained.reports()) == 79


def test_bad_input_gets_advice_and_uploads_have_the_limit_of_mail(trained, console):
    trained.start({"limits.message_bytes": 2000})
    console.sign_in()
    for reply, status, advice in (
        (console.submit("/try", text="x" * 2001), 200, "limits.message_bytes"),
        (
            console.request(
                "POST",
                "/try",
                None,
                {"Content-Length": "9999999", "Content-Type": "multipart/form-data; boundary=x"},
            ),
            413,
            "2,000",
        ),
        (console.submit("/try", text=" "), 200, "Paste a message"),
        (console.submit("/try", text="\0\0"), 200, "not mail"),
        (console.post("/try/forgotten", label="spam"), 410, "Try it again"),
        (console.post("/reports/undo", user="a"), 400, "preview"),
        (console.get("/messages?since=soon"), 400, "an age (36h"),
        (console.get("/messages?before=" + "9" * 30), 400, "Start again"),
        (console.get("/messages?to=%00%ff&verdict=%27"), 200, "The history is empty"),
        (console.get("/messages/7"), 404, "expired"),
        (console.get("/messages"), 200, "Send a message"),
        (console.get("/reports?user=nobody"), 200, "Check the name"),
    ):
        assert (reply.status, advice in reply.text) == (status, True), advice
        assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
    (trained.state / "ledger.db").write_bytes(b"damaged" * 999)
    for journal in trained.state.glob("ledger.db-*"):
        journal.unlink()
    advice = console.get("/messages").text
    assert f"spamfilter doctor --config {trained.config}" in advice and "flows" not in advice
    eventually(lambda: "restore a backup" in console.get("/").text)
    assert not trained.events("console failed")


def test_it_serves_tls_or_one_stated_proxy(trained, console, scratch):
    certificates = Certificates(scratch / "tls")
    trained.start({"console.tls_certificate": certificates.pem})
    secure = Console(trained, certificates.client).sign_in()
    assert secure.link().startswith("https://127.0.0.1:") and "Secure" in secure.cookie
    with ExitStack() as stack:
        address = ("127.0.0.1", secure.port)
        idle = [stack.enter_context(socket.create_connection(address)) for _ in range(3 * REQUESTS)]
        for connection in idle[REQUESTS:]:
            connection.sendall(b"\x16\x03")  # the start of a handshake
        assert secure.get("/try").status == 200
        # The page did not have to wait until the server gave up on one of them.
        assert select.select(idle, [], [], 0)[0] == []
    behind = {"console.proxy": "127.0.0.9", "console.url": "https://filter.example.org"}
    trained.reload(behind | {"console.tls_certificate": ""})
    proxy = Console(trained, source="127.0.0.9").sign_in()
    assert proxy.post("/check", {"Origin": behind["console.url"]}).status == 303
    assert console.get("/", proxy.headers).status == 403
    stranger = proxy.get("/", {"Cookie": ""}).text
    assert "the daemon's --config" in stranger and str(trained.config) not in stranger


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"listen": "192.0.2.1:9826"}, "not loopback"),
        ({"listen": "0.0.0.0:9826", "tls_certificate": "a.pem"}, "console.url: needed"),
        ({"listen": "192.0.2.1:9826", "proxy": "192.0.2.2", "url": "http://a.example"}, "https://"),
        ({"listen": "[::1]:9826", "url": "https://a.example/path"}, "console.url: expected"),
        ({"listen": "9826"}, "HOST:PORT"),
    ],
)
def test_an_unsafe_console_is_refused(settings, complaint):
    with pytest.raises(ConfigProblem, match=complaint):
        load(None, {f"console.{key}": value for key, value in settings.items()})


def test_it_is_off_unless_configured(taught):
    assert "console.listen" in taught.run("console", codes=(78,)).stderr


def test_mail_flows_while_its_port_is_taken(trained, console):
    with socket.create_server(("127.0.0.1", console.port)):
        assert trained.start().deliver(ham(99))
        assert trained.events("console waits")
    eventually(lambda: is_listening(console.port))
    assert console.sign_in().get("/").status == 200


def test_a_request_that_is_under_way_outlasts_a_reload(trained, console):
    trained.start()
    headers = "".join(f"{name}: {value}\r\n" for name, value in console.sign_in().headers.items())
    with socket.create_connection(("127.0.0.1", console.port)) as client:
        client.sendall(f"GET /try HTTP/1.1\r\n{headers}".encode())
        assert console.get("/try").status == 200  # so the first has been accepted too
        trained.process.send_signal(signal.SIGHUP)
        eventually(lambda: trained.events("reloading"))
        time.sleep(0.5)  # in which a server that did not wait would end
        client.sendall(b"\r\n")
        assert client.recv(100).startswith(b"HTTP/1.1 200")
