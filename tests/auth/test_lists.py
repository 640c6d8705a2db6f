import asyncio

import pytest
import uvloop
from msgspec.structs import replace

from spamfilter.admin.doctor.dns import examine_dns
from spamfilter.auth import limits
from spamfilter.config.dns import Dns, DnsList
from spamfilter.config.settings import Site
from spamfilter.metrics import LIST_UNUSABLE, declare_lists
from tests.auth.zone import PATIENCE, SPAMMER, SPAMMER_6, STRANGER, forged_signature, letter
from tests.support.dns import DnsServer, block_list

CLIENTS, LINKS = DnsList("bl.example", "client"), DnsList("bl.example", "link")


def linking(*hosts):
    return letter("a@plain.example", "".join(f"http://{host}/a\r\n" for host in hosts))


@pytest.mark.parametrize(
    ("client", "is_listed"),
    [
        (SPAMMER, True),
        (SPAMMER_6, True),
        (f"::ffff:{SPAMMER}", True),
        (STRANGER, False),
        ("", False),
        ("unknown", False),
        *((f"203.0.113.{refused}", False) for refused in (20, 21, 22)),
    ],
)
def test_clients(new_filter, server, client, is_listed):
    found = new_filter(server, lists=(CLIENTS,)).names(client=client)
    assert found - {"SENDER_UNKNOWN"} == ({"CLIENT_LISTED"} if is_listed else set())


@pytest.mark.parametrize(
    ("host", "is_listed"),
    [
        ("www.PILLS.example", True),
        ("a.b.pills.co.uk", True),
        (SPAMMER, True),
        ("3405803785", True),
        (f"[{SPAMMER_6}]", True),
        ("fine.example/?to=http://pills.example", True),
        ("pills.example.fine.example", False),
        ("127.0.0.2", False),
        ("test", False),
    ],
)
def test_links(new_filter, server, host, is_listed):
    found = new_filter(server, lists=(LINKS,)).names(linking(host))
    assert found == ({"LINK_LISTED"} if is_listed else set())


def test_codes_names_and_points(new_filter, server):
    dialup = DnsList("bl.example", "client", codes=("127.0.0.4/30",), points=2, name="dialup")
    lists = (DnsList("second.example", "client"), CLIENTS, dialup)
    findings = new_filter(server, lists=lists).findings

    def weights(client):
        return [(test.name, test.points) for test in findings(client=client).tests]

    assert weights(SPAMMER) == [("CLIENT_LISTED", 6)]
    assert weights("203.0.113.4") == [("CLIENT_LISTED", 6), ("CLIENT_LISTED_DIALUP", 2)]


@pytest.mark.parametrize(
    ("zone", "cause"),
    [
        ("everything.example", "no list may hold"),
        ("refusing.example", "refuses this resolver"),
        ("untested.example", "lacks the test entry"),
        ("second.example", "does not answer"),
    ],
)
def test_a_list_that_fails_its_test_entries_is_left_out(new_filter, relay, zone, cause):
    relay.failing = ("second.example",)
    lists = (DnsList(zone, "client", name="bad"), CLIENTS)
    declare_lists(entry.label for entry in lists)
    LIST_UNUSABLE.set("bad", to=0)
    assert new_filter(relay, lists=lists).names(client=SPAMMER) == {"CLIENT_LISTED"}
    assert f"9.113.0.203.{zone}" not in relay.names
    assert [LIST_UNUSABLE.cells[entry.label,].total() for entry in lists] == [1, 0]
    resolver, bad, good = examine_dns(Dns(relay.address, PATIENCE, lists=lists))
    assert resolver[0] == good[0] == "ok"
    assert bad[:2] == ("failed", "dns list bad") and cause in bad[2]


def test_a_list_of_domains_is_not_asked_about_addresses(new_filter, server):
    names = new_filter(server, lists=(DnsList("domains.example", "link"),)).names
    assert names(linking("pills.example")) == {"LINK_LISTED"}
    assert names(linking(SPAMMER)) == set()


def test_the_test_entries_are_checked_again(need, new_filter, scratch, running, monkeypatch):
    need("nsd")
    monkeypatch.setattr(limits, "LIST_TEST_SECONDS", 0)
    first = running(DnsServer(scratch / "1", block_list("bl.example", SPAMMER), ttl=0)).start()
    everything = {("*.bl.example", "A"): "127.0.0.2"}
    second = running(DnsServer(scratch / "2", everything, first.port, ttl=0))
    site = new_filter(first, lists=(CLIENTS,))
    assert site.names(client=SPAMMER) == {"CLIENT_LISTED"}
    first.stop()
    second.start()

    async def until_left_out():
        while (await site.run(client=SPAMMER)).tests:
            await asyncio.sleep(0.01)

    uvloop.run(asyncio.wait_for(until_left_out(), 20))
    assert site.names(client=STRANGER) == set()


def test_a_sender_cannot_suppress_the_client_list(new_filter, relay, run_to_deadline):
    relay.silent = ("slow.example", "slow.bl.example")
    content = b"".join(forged_signature(f"{n}.slow.example") for n in range(200))
    content += linking(*(f"{n}.slow" for n in range(200)))
    site = new_filter(relay, lists=(LINKS, CLIENTS))
    findings = run_to_deadline(site.run(content, SPAMMER, "a@slow.example"))
    assert [test.name for test in findings.tests] == ["CLIENT_LISTED"]


def test_no_name_of_an_intranet_is_sent_to_a_list(new_filter, relay):
    site = new_filter(relay, lists=(replace(LINKS, whole_hosts=True),))
    site.scanner.config = replace(site.scanner.config, site=Site(domains=("example.org",)))
    hosts = ("wiki.example.org", "git.acme.corp", "nas.local", "100.64.0.9", "[fd00::9]")
    assert site.names(linking(*hosts, "pills.example")) == {"LINK_LISTED"}
    asked = {name for name in relay.names if name.endswith(".bl.example")}
    assert asked == {f"{name}.bl.example" for name in ("pills.example", "test", "invalid")}


def test_links_are_capped_and_read_from_both_ends(new_filter, relay):
    content = linking(*(f"{n}.pad" for n in range(90)), "pills.example")
    assert new_filter(relay, lists=(LINKS,)).names(content) == {"LINK_LISTED"}
    assert sum(".pad." in name for name in relay.names) == limits.LINK_DOMAINS - 1


@pytest.mark.parametrize(
    ("host", "whole_hosts", "is_listed"),
    [
        ("shop.free.example", True, True),
        ("shop.free.example", False, False),
        ("other.free.example", True, False),
        ("www.pills.example", True, True),
        (f"{'a' * 57}." * 4 + "pills.example", True, True),  # too long to stand before the zone
        ("tracker.example", True, False),
    ],
    ids=range(6),
)
def test_masks_whole_hosts_and_a_named_test_entry(new_filter, server, host, whole_hosts, is_listed):
    options = {"whole_hosts": whole_hosts, "test_entry": "test.own.example"}
    multi = DnsList("multi.example", "link", ("&8", "&17"), **options)
    found = new_filter(server, lists=(multi,)).names(linking(host))
    assert found == ({"LINK_LISTED"} if is_listed else set())


@pytest.mark.parametrize(
    ("entry", "level", "text"),
    [
        (CLIENTS, "ok", "about IPv4 addresses and IPv6 addresses"),
        (DnsList("four.example", "client"), "ok", "about IPv4 addresses, but not IPv6"),
        (DnsList("six.example", "client"), "ok", "about IPv6 addresses, but not IPv4"),
        (DnsList("domains.example", "link"), "ok", "domains, but not IPv4 addresses or IPv6"),
        (DnsList("four.example", "link", test_entry="127.0.0.2"), "ok", "about IPv4 addresses,"),
        (DnsList("untested.example", "client", test_entry=SPAMMER), "ok", "about IPv4 addresses,"),
        (DnsList("multi.example", "link"), "failed", "IPv4 addresses, but not domains"),
    ],
)
def test_doctor_says_what_a_list_is_asked_about(server, entry, level, text):
    _, diagnosis = examine_dns(Dns(server.address, PATIENCE, (entry,)))
    assert diagnosis.level == level and text in diagnosis.text


def test_a_list_of_ipv6_addresses_alone_raises_no_alarm(new_filter, server):
    declare_lists(["six.example"])
    LIST_UNUSABLE.set("six.example", to=1)
    names = new_filter(server, lists=(DnsList("six.example", "client"),)).names
    assert names(client=SPAMMER) == set()
    assert LIST_UNUSABLE.cells["six.example",].total() == 0
    assert names(client=SPAMMER_6) == {"CLIENT_LISTED"}
