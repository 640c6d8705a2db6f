"""CPU beside rspamd when both check SPF, DKIM, DMARC and two lists, and memory with two workers.

Each message is signed for its From domain, and comes from an address that no cache has seen. Every
round has messages of its own, so no filter has met a message before it is timed.

Memory is the PSS of the daemon with all its descendants, the mapped model included. "At rest" is
that figure after five and a half minutes without mail or a page, and is taken with everything on.
The part that is mapped files stands beside it, since that shrinks if the kernel drops idle pages,
or if another process maps the same libraries.
"""

import argparse
import ipaddress
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from dkim import MessageFormatError

from benchmarks import load
from benchmarks.common import (
    corpora_of,
    family,
    on_the_wire,
    print_table,
    pss_mib,
    read_index,
    sandbox,
)
from benchmarks.peers import Rspamd
from benchmarks.speed import ROUNDS, SCANS, daemon_round, medians
from tests.support.console import Console
from tests.support.dns import DnsServer, block_list
from tests.support.product import COMMAND
from tests.support.servers import DkimKey
from tests.support.system import free_port

LISTS = ("clients.example", "links.example")
NETWORK = ipaddress.ip_network("198.18.0.0/15")
REST_SECONDS = 330
_MOST = ROUNDS * SCANS
_FROM = re.compile(rb"^From:.*\n(?:[ \t].*\n)*", re.I | re.M)
_FROM_DOMAIN = re.compile(rb"^From:.*@((?:[a-z0-9-]{1,63}\.){1,5}[a-z]{2,9})\b", re.I | re.M)


def signed(rows, key, folder):
    """The domain and the file of each message."""
    folder.mkdir()
    for number, (_, file) in enumerate(rows[:: max(len(rows) // _MOST, 1)][:_MOST]):
        content = on_the_wire(file)
        found = _FROM_DOMAIN.search(content.partition(b"\r\n\r\n")[0])
        domain = found[1].decode().lower() if found else f"sender{number}.example"
        if not found:  # some corpora have had their addresses removed
            content = b"From: a@%b\r\n%b" % (domain.encode(), _FROM.sub(b"", content, 1))
        with suppress(MessageFormatError):  # a malformed header goes unsigned
            content = key.sign(content, domain)
        (copy := folder / str(number)).write_bytes(content)
        yield domain, copy


def records(domains, key):
    yield from (record for zone in LISTS for record in block_list(zone))
    for domain in domains:
        yield domain, "TXT", f"v=spf1 ip4:{NETWORK} -all"
        yield f"_dmarc.{domain}", "TXT", "v=DMARC1; p=reject"
        yield f"s._domainkey.{domain}", "TXT", key.record


def compare(corpus, mail, site, rspamd, clients):
    count = len(mail) // ROUNDS
    our_rounds, their_rounds = ((mail[n::ROUNDS][:count] for n in range(ROUNDS)) for _ in "ab")

    def ours():
        domains, files = zip(*next(our_rounds), strict=True)
        envelopes = (load.envelope(next(clients), f"a@{domain}") for domain in domains)
        messages = [file.read_bytes() for file in files]
        result = load.send(site.port, messages, count, 1, envelopes=envelopes)
        time.sleep(1)  # for the history's last rows
        return result

    def theirs():
        latencies, verified = [], 0
        for domain, file in next(their_rounds):
            envelope = {"IP": str(next(clients)), "From": f"a@{domain}", "Helo": "client.example"}
            started = time.perf_counter()
            rspamd.score(file, envelope)
            latencies.append(time.perf_counter() - started)
            verified += {"R_SPF_ALLOW", "R_DKIM_ALLOW", "DMARC_POLICY_ALLOW"} <= rspamd.symbols
        assert verified > count / 2, rspamd.symbols
        return load.Result(sum(latencies), 0, latencies)

    peer = [server.process for server in rspamd.servers]
    found = medians(
        {
            "ours": daemon_round([site.process], count, ours),
            "theirs": daemon_round(peer, count, theirs),
        }
    )
    assert sum("SENDER_VERIFIED" in e.get("tests", ()) for e in site.events("message")[-100:]) > 50
    cpu, their_cpu = (figures[0] for figures in found.values())
    return corpus, f"{cpu:.2f}", f"{their_cpu:.2f}", f"{cpu / their_cpu:.2f}"


def files_mib(process):
    """The PSS of the model and the libraries."""
    maps = (each for member in family(process) for each in member.memory_maps())
    return sum(each.pss for each in maps if Path(each.path).is_file()) / 2**20


def memory(site, messages, settings):
    """Right after mail and a page, at rest, and at its highest during a rebuild."""
    site.start(settings | {"workers": 2})
    load.send(site.port, messages, 3 * len(messages), 8)
    if has_everything := "console.listen" in settings:
        assert Console(site).sign_in().get("/").status == 200
    sizes, at_rest = [pss_mib(site.process)], ""
    if has_everything:
        time.sleep(REST_SECONDS)
        at_rest = f"{pss_mib(site.process):.0f} ({files_mib(site.process):.0f} of files)"
    rebuild = subprocess.Popen(
        [*COMMAND, "rebuild", "--config", site.config], stdout=subprocess.DEVNULL
    )
    while rebuild.poll() is None:
        load.send(site.port, messages, 300, 4)
        sizes.append(pss_mib(site.process))
    site.stop()
    return f"{sizes[0]:.0f}", at_rest, f"{max(sizes):.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("training", type=Path, help="the index on which both are trained")
    parser.add_argument("corpora", nargs="+", help="each an index, or several joined by commas")
    parser.add_argument("--cpu-only", action="store_true", help="leave out the memory")
    arguments = parser.parse_args()
    with sandbox() as scratch:
        key, site = DkimKey(), load.proxy_to(load.start_sink(scratch / "sink"), scratch / "site")
        site.run("train", "--index", arguments.training)
        corpora = {
            name: list(signed(rows, key, scratch / name))
            for name, rows in corpora_of(arguments.corpora).items()
        }
        domains = {domain for mail in corpora.values() for domain, _ in mail}
        resolver = DnsServer(scratch / "dns", list(records(domains, key)), port=53).start()
        lists = [
            {"zone": zone, "of": of} for zone, of in zip(LISTS, ("client", "link"), strict=True)
        ]
        checks = {"dns.resolver": resolver.address, "dns.lists": lists, "history.days": 30}
        messages = [file.read_bytes() for _, file in next(iter(corpora.values()))[:SCANS]]
        console = {"console.listen": f"127.0.0.1:{free_port()}"}
        steps = {"two workers": {}, "with DNS and history": checks, "and the console": console}
        if not arguments.cpu_only:
            rows = [(name, *memory(site, messages, settings)) for name, settings in steps.items()]
            print_table(("PSS, MiB", "after mail", "at rest", "during a rebuild"), rows)

        rspamd = Rspamd(scratch / "rspamd", LISTS)
        for label, file in read_index(arguments.training)[::4]:
            rspamd.train(file, label)
        site.start(checks | {"workers": 1, "console.listen": "off"})
        clients = NETWORK.hosts()
        rows = [compare(name, mail, site, rspamd, clients) for name, mail in corpora.items()]
        print_table(("CPU ms a message", "spamfilter, with history", "rspamd", "ratio"), rows)


if __name__ == "__main__":
    main()
