"""Whether OpenDKIM and rspamd verify what we sign, and what a signed message costs beside rspamd.

Each message gets our user as its author, and goes through a real Postfix with a real login.
"""

import argparse
import json
import re
import smtplib
import subprocess
from collections import Counter
from pathlib import Path

from benchmarks import load
from benchmarks.common import on_the_wire, print_table, read_index, sandbox, write_index
from benchmarks.peers import Rspamd
from benchmarks.speed import SCANS, daemon_round, medians, peer_round
from tests.support.dns import DnsServer
from tests.support.dovecot import Dovecot
from tests.support.postfix import POSITIONS, SETTINGS
from tests.support.product import Site
from tests.support.servers import Postfix
from tests.support.smtp import NextHop
from tests.support.system import eventually

ALICE = "alice@example.org"
_RECEIVED = f"Received: from a (a [192.0.2.1])\r\n\t(Authenticated sender: {ALICE})\r\n\tby mx\r\n"


def as_alices(file):
    head, gap, body = on_the_wire(file).partition(b"\r\n\r\n")
    head = re.sub(rb"(?im)^(from|dkim-signature)([ \t]*:)", rb"X-Old-\1\2", head)
    return f"From: {ALICE}\r\n".encode() + head + gap + body + b"\r\n"


def site_with_key(directory, algorithm):
    site = Site(directory)
    site.run("dkim", "add", "example.org", "--algorithm", algorithm, "--selector", algorithm)
    return site, json.loads(site.run("dkim", "list", "--json").stdout)


def as_sent(site, position, messages, scratch, sasl):
    """What leaves Postfix."""
    hop = NextHop()
    main = POSITIONS[position].get("main", "") + "smtpd_sasl_auth_enable = yes\n"
    main += f"smtpd_sasl_type = dovecot\nsmtpd_sasl_path = {sasl}\n"
    main += f"default_transport = smtp:[127.0.0.1]:{hop.server_address[1]}\n"
    postfix = Postfix(scratch, **POSITIONS[position] | {"main": main}).start()
    site.start(SETTINGS[position])
    with smtplib.SMTP("127.0.0.1", 25, "laptop") as client:
        client.login(ALICE, "secret")
        for content in messages:
            client.sendmail(ALICE, ["pat@example.net"], content)
    eventually(lambda: len(hop.messages) == len(messages))
    for server in (site, postfix):
        server.stop()
    return hop.messages


def verification(files, scratch):
    sites = [site_with_key(scratch / name, name) for name in ("rsa", "ed25519")]
    DnsServer(
        scratch / "dns", [(key["name"], "TXT", key["record"]) for _, key in sites], 53
    ).start()
    (scratch / "opendkim.conf").write_text("Mode v\nNameservers 127.0.0.1\n")
    rspamd = Rspamd(scratch / "verifier", ("clients.example", "links.example"))
    sasl, rows = Dovecot(scratch / "dovecot").start().directory / "sasl", []
    messages, file = list(map(as_alices, files)), scratch / "sent.eml"
    for position in ("milter", "after-queue", "before-queue"):
        for site, key in sites:
            passes = Counter()
            for content in as_sent(site, position, messages, site.directory / position, sasl):
                file.write_bytes(content)
                rspamd.score(file, {"IP": "192.0.2.1"})
                test = ["opendkim", "-x", scratch / "opendkim.conf", "-t", file]
                by_opendkim = b"succeeded" in subprocess.run(test, capture_output=True).stdout
                passes.update(opendkim=by_opendkim, rspamd="R_DKIM_ALLOW" in rspamd.symbols)
            rows.append((position, key["algorithm"], passes["opendkim"], passes["rspamd"]))
    rspamd.stop()
    print_table((f"of {len(files)} verified", "key", "by OpenDKIM", "by rspamd"), rows)


def cost(rows, scratch):
    rows = rows[:: len(rows) // SCANS or 1][:SCANS]
    site, key = site_with_key(scratch / "signer", "rsa")
    site.configure({"smtp.next_hop": f"smtp://127.0.0.1:{load.start_sink(scratch / 'sink').port}"})
    site.run("train", "--index", write_index(scratch / "index", rows))
    (copy := scratch / "key.pem").write_bytes(next((site.state / "dkim").iterdir()).read_bytes())
    rspamd = Rspamd(scratch / "rspamd", signing=(copy, key["selector"]))
    files = []
    for number, (label, file) in enumerate(rows):
        rspamd.train(file, label)
        files.append(scratch / f"{number}.eml")
        files[-1].write_bytes(_RECEIVED.encode() + as_alices(file))
    messages = [file.read_bytes() for file in files]
    site.start()
    ours = daemon_round([site.process], SCANS, lambda: load.send(site.port, messages, SCANS, 1))
    results = medians({"spamfilter": ours, "rspamd": peer_round(rspamd, files, SCANS)})
    assert "DKIM_SIGNED" in rspamd.symbols and site.events("message")[-1]["login"] == ALICE
    cpu = {name: figures[0] for name, figures in results.items()}
    table = [(name, f"{ms:.2f}", f"{ms / cpu['rspamd']:.2f}") for name, ms in cpu.items()]
    print_table(("scanned, and signed with RSA-2048", "CPU ms", "to rspamd"), table)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mime", type=Path, help="a folder with .eml files, to verify")
    parser.add_argument("index", type=Path, help="of the mail to time")
    arguments = parser.parse_args()
    with sandbox() as scratch:
        verification(sorted(arguments.mime.rglob("*.eml")), scratch)
        cost(read_index(arguments.index), scratch)


if __name__ == "__main__":
    main()
