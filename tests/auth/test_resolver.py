import asyncio
import resource
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import uvloop

from spamfilter.admin.doctor.dns import examine_dns
from spamfilter.auth import limits, name_servers, resolver, transport
from spamfilter.auth.resolver import Queries, Resolver
from spamfilter.config import Config
from spamfilter.config.dns import Dns, DnsList, dns_faults
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.message import Message
from spamfilter.scan.scanner import Scanner
from tests.auth.zone import FRIEND, PATIENCE, RECORDS, STRANGER, forged_signature, letter, signed
from tests.support.dns import DnsServer, Relay
from tests.support.system import free_port


def look_up(source, *names):
    async def together():
        return await asyncio.gather(*(Queries(source).lookup(name, "A") for name in names))

    return uvloop.run(together())


@pytest.mark.parametrize(("name", "records"), [("mx.bank.example", (FRIEND,)), ("no.example", ())])
def test_an_answer_is_shared_and_kept_for_its_ttl(relay, monkeypatch, name, records):
    source, now = Resolver(Dns(relay.address, PATIENCE)), time.monotonic()
    assert look_up(source, name, name.upper(), name) == [records] * 3
    for later, queries in ((290, 1), (400, 2)):
        monkeypatch.setattr(resolver, "time", SimpleNamespace(monotonic=lambda t=later: now + t))
        assert look_up(source, name) == [records]
        assert relay.names == [name] * queries


def test_a_failure_is_not_kept(relay):
    source, relay.failing = Resolver(Dns(relay.address, PATIENCE)), ("",)
    assert look_up(source, "mx.bank.example") == [None]
    relay.failing = ()
    assert look_up(source, "mx.bank.example") == [(FRIEND,)]


def test_the_cache_drops_what_was_used_longest_ago(relay, monkeypatch):
    monkeypatch.setattr(limits, "CACHE_BYTES", 1000)  # two answers
    source = Resolver(Dns(relay.address, PATIENCE))
    for name in "abacab":
        look_up(source, name)
    assert relay.names == list("abcb")


def test_an_answer_with_too_many_records_is_a_failure(server):
    assert look_up(Resolver(Dns(server.address, PATIENCE)), "crowd.example") == [None]


def test_a_lost_query_is_sent_again(relay, monkeypatch):
    monkeypatch.setattr(limits, "RESEND_SECONDS", 0.05)
    relay.silent = ("",)

    async def ask():
        asking = asyncio.create_task(transport.ask([relay.server_address], "no.example", "A", 20))
        while len(relay.names) < 2:
            await asyncio.sleep(0.01)
        relay.silent = ()
        return await asking

    assert uvloop.run(ask()) == ((), 300)


def test_the_next_server_is_asked_after_a_dead_and_a_silent_one(server, relay, monkeypatch):
    monkeypatch.setattr(limits, "RESEND_SECONDS", 0.05)
    relay.silent = ("",)
    servers = [("127.0.0.1", free_port()), relay.server_address, ("127.0.0.1", server.port)]
    assert uvloop.run(transport.ask(servers, "mx.bank.example", "A", 20)).records == (FRIEND,)


def test_slow_zones_hold_up_no_other_message(new_filter, relay):
    relay.silent = ("slow.example",)
    site = new_filter(relay)

    async def overtake():
        slow = [asyncio.create_task(site.run(mail_from=f"a@{n}.slow.example")) for n in range(100)]
        findings = await site.run(signed(letter()))
        return findings.signers, any(task.done() for task in slow)

    assert uvloop.run(overtake()) == (("bank.example",), False)


def test_a_dead_resolver_counts_against_nobody_and_doctor_names_it(new_filter, server):
    dead = Relay(server)
    dead.stop()
    site = new_filter(dead, lists=(DnsList("bl.example", "client"),))
    assert site.names(signed(letter()), mail_from="a@bank.example") == {"SENDER_UNKNOWN"}
    ((level, _, text),) = examine_dns(Dns(dead.address))
    assert level == "failed" and dead.address in text


def test_doctor_names_a_resolver_with_no_upstream(relay):
    relay.failing = (".com",)  # and it answers for "invalid", as Unbound does
    ((level, _, text),) = examine_dns(Dns(relay.address, PATIENCE))
    assert level == "failed" and "cannot look up names on the internet" in text


def test_resolv_conf_is_read_again_and_may_name_a_link_local_address(
    need, add_address, scratch, running, monkeypatch
):
    need("nsd")
    add_address("fe80::53/64", "nodad")
    running(DnsServer(scratch / "dns", RECORDS, also="fe80::53%lo@53")).start()
    conf = scratch / "resolv.conf"
    monkeypatch.setattr(name_servers, "RESOLV_CONF", conf)
    monkeypatch.setattr(limits, "RESOLVER_SECONDS", 0)
    conf.write_text("nameserver 127.0.0.9\n")
    settings = Dns("system", PATIENCE)
    source = Resolver(settings)
    assert look_up(source, "mx.bank.example") == [None]
    conf.write_text("nameserver typo\nnameserver 127.0.0.9\nnameserver fe80::53%lo # router\n")
    assert look_up(source, "mx.bank.example") == [(FRIEND,)]
    for run in (uvloop.run, asyncio.run):  # an answer that needs TCP
        assert len(run(Queries(Resolver(settings)).lookup("long.example", "TXT"))) == 31
    working, dead = examine_dns(settings)
    assert working == ("ok", "dns", "[fe80::53%lo]:53 answers")
    assert dead.level == "warning" and "127.0.0.9:53" in dead.text


def test_a_resolver_given_by_name_is_followed_to_its_new_address(server, monkeypatch):
    hosts, real = {}, socket.getaddrinfo

    def getaddrinfo(host, port, *arguments):
        if host not in hosts:
            raise socket.gaierror
        return real(hosts[host], port, *arguments)

    def find(name):
        return asyncio.run(Queries(source).lookup(name, "A"))

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    monkeypatch.setattr(limits, "RESOLVER_SECONDS", 0)
    settings = Dns(f"unbound:{server.port}", PATIENCE)
    source = Resolver(settings)
    ((level, _, text),) = examine_dns(settings)
    assert level == "failed" and "no address for unbound" in text
    assert find("1.hosts.example") is None
    hosts["unbound"] = "127.0.0.9"
    assert find("1.hosts.example") is None
    hosts["unbound"] = "127.0.0.1"
    assert find("1.hosts.example") == (FRIEND,)
    hosts.clear()
    assert find("2.hosts.example") == (FRIEND,)


def test_the_time_of_a_scan_leaves_out_the_wait_for_dns(taught, relay, monkeypatch):
    def slow_clock():
        return time.perf_counter() + 1000 * len(relay.names)  # each query takes 1,000 seconds

    monkeypatch.setattr("spamfilter.scan.scanner.time", SimpleNamespace(perf_counter=slow_clock))
    scanner = Scanner(Config(state_dir=str(taught.state), dns=Dns(relay.address, PATIENCE)))
    scan = uvloop.run(scanner.scan(Envelope(FRIEND, mail_from="a@bank.example"), Message(letter())))
    assert relay.names and 0 < scan.seconds < 1000


def test_spf_has_a_cap_on_queries(new_filter, relay):
    assert new_filter(relay).names(mail_from="a@greedy.example") == {"SPF_FAIL"}
    relay.names.clear()
    assert new_filter(relay).names(letter("nobody"), mail_from="a@wide.example") == set()
    assert len(relay.names) == limits.SPF_QUERIES


def test_text_from_a_message_stays_text(new_filter, relay):
    new_filter(relay).names(mail_from="\\046 a@macro.example")
    assert "\\046 a.macro.example" in relay.names


def test_settings_tests_and_doctor_load_no_dns_library():
    modules = "admin.doctor metrics checks scan.scanner"
    code = "".join(f"import spamfilter.{name}\n" for name in modules.split())
    code += "import sys; print({'dns', 'dkim', 'dmarc', 'spftrace'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("settings", "keys"),
    [
        (Dns(), []),
        (Dns("[::1]:53", lists=(DnsList("a.example", "link", ("127.0.1.0/24",), 2, "a"),)), []),
        (Dns("unbound:53"), []),
        (Dns("[fe80::1%eth0]:53"), []),
        (Dns("a..example:53"), ["dns.resolver"]),
        (Dns("192.0.2.300:53"), ["dns.resolver"]),
        (
            Dns("system", lists=(DnsList("a", "link", ("&0", "&256", "8")),)),
            ["dns.lists.codes"] * 3,
        ),
        (Dns("system", lists=(DnsList("a", "client", test_entry="b"),)), ["dns.lists.test_entry"]),
        (
            Dns("system", lists=(DnsList("a", "client", whole_hosts=True),)),
            ["dns.lists.whole_hosts"],
        ),
        (Dns("unix:/run/dns"), ["dns.resolver"]),
        (Dns(lists=(DnsList("a.example", "link"),)), ["dns.lists"]),
        (Dns("system", lists=(DnsList("a..example", "link"),)), ["dns.lists.zone"]),
        (Dns("system", lists=(DnsList("a", "link", ("10.0.0.1",)),)), ["dns.lists.codes"]),
        (Dns("system", lists=(DnsList("a", "link", name="Bayes"),)), ["dns.lists.name"]),
        (
            Dns("system", lists=(DnsList("a", "link"), DnsList("b", "link", points=1))),
            ["dns.lists.points"],
        ),
    ],
)
def test_faults_in_the_settings(settings, keys):
    assert [key for key, _ in dns_faults(settings)] == keys


def test_a_silent_first_server_is_waited_for_once(server, relay, monkeypatch):
    async def both(seconds):
        return [relay.server_address, ("127.0.0.1", server.port)]

    monkeypatch.setattr(limits, "RESEND_SECONDS", 0.2)
    source, relay.silent = Resolver(Dns(relay.address, PATIENCE)), ("",)
    source.servers.current = both
    assert look_up(source, "0.hosts.example") == [(FRIEND,)]
    monkeypatch.setattr(limits, "RESEND_SECONDS", PATIENCE)
    assert [look_up(source, f"{n}.hosts.example") for n in range(1, 6)] == [[(FRIEND,)]] * 5
    assert relay.names == ["0.hosts.example"]


def test_a_reply_to_another_question_is_ignored(server):
    class Muddled(Relay):
        def finish_request(self, request, client):
            wrong = bytearray(request[0].replace(b"bank", b"bunk"))
            wrong[2] |= 0x80
            self.socket.sendto(wrong, client)
            super().finish_request(request, client)

    muddled = Muddled(server)
    assert look_up(Resolver(Dns(muddled.address, PATIENCE)), "mx.bank.example") == [(FRIEND,)]
    muddled.stop()


@pytest.mark.parametrize(("room", "found"), [(10_000, "DMARC_REJECT"), (100, "FILTER_BUSY")])
def test_mail_that_names_a_silent_zone_lets_no_forgery_pass(relay, monkeypatch, room, found):
    monkeypatch.setattr(limits, "OPEN_QUERIES", room)
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    scanner, relay.silent = Scanner(Config(dns=Dns(relay.address, PATIENCE))), ("slow.example",)

    def scan(content, sender):
        return scanner.scan(Envelope(STRANGER, mail_from=sender), Message(content))

    async def flood():
        slow = []
        for n in range(200):
            signatures = b"".join(forged_signature(f"{n}.{k}.slow.example") for k in range(5))
            slow.append(
                asyncio.create_task(scan(signatures + letter("a@x.example"), f"a@{n}.slow.example"))
            )
            await asyncio.sleep(0.001)
        return await scan(letter(), "a@bank.example")

    assert found in [finding.name for finding in uvloop.run(flood()).cases[0].findings]
