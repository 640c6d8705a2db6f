"""Numbered mail through a real Postfix, while the daemon is killed and its next hop restarts.

Postfix queues the mail, and the filter relays it to Dovecot's LMTP, which is the next hop.
The DNS checks, the history and the console are on, and the resolver fails at times.
"""

import argparse
import random
import re
import signal
import smtplib
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from benchmarks.common import print_table, sandbox
from tests.support.dns import DnsServer, Relay, block_list
from tests.support.dovecot import Dovecot
from tests.support.mail import ham, spam
from tests.support.product import Site
from tests.support.servers import Postfix, snippet
from tests.support.system import eventually, free_port

TEACHING_PAUSE = 2  # seconds
_AFTER_THE_DOT = re.compile(r"status=deferred .*(?:end of data|end of DATA)")


class Run:
    def __init__(self, scratch, count, kills):
        self.count, self.kills, self.sent = count, kills, 0
        self.acknowledged = []  # subjects that `train` said it had learned
        self.dropped = []  # subjects put into the feedback folder
        self.is_over = threading.Event()
        self.allowed = threading.Semaphore(0)
        self.folder = scratch / "teach"
        self.folder.mkdir()
        self.dovecot = Dovecot(scratch / "dovecot").start()
        self.postfix = Postfix(
            scratch / "postfix", main=snippet("postfix/delivery.main.cf")
        ).start()
        records = [("example.com", "TXT", "v=spf1 ?all"), *block_list("list.example")]
        self.resolver = Relay(DnsServer(scratch / "dns", records, ttl=1).start())
        self.site = Site(scratch / "site").start(
            {
                "workers": 2,
                "smtp.listen": "127.0.0.1:10024",
                "smtp.position": "delivery",
                "smtp.next_hop": "lmtp://127.0.0.1:10026",
                "feedback.spam_folders": [self.folder],
                "dns.resolver": self.resolver.address,
                "dns.seconds": 0.5,
                "dns.lists": [{"zone": "list.example", "of": "client"}],
                "site.networks": [],  # so that the sender counts as outside, and is looked up
                "history.days": 1,
                "console.listen": f"127.0.0.1:{free_port()}",
            }
        )

    def send(self):
        with smtplib.SMTP("127.0.0.1", 25, "client.example") as client:
            for number in range(self.count):
                self.allowed.acquire()
                content = (ham, spam)[number % 2](number, subject=f"number {number}")
                client.sendmail("sender@example.com", "alice@example.org", content)
                self.sent += 1

    def teach(self):
        while not self.is_over.wait(TEACHING_PAUSE):
            number = len(self.acknowledged)
            (self.folder / str(number)).write_bytes(spam(number, subject=f"dropped {number}"))
            self.dropped.append(f"dropped {number}")
            self.site.run("train", "--ham", "-", stdin=ham(number, subject=f"taught {number}"))
            self.acknowledged.append(f"taught {number}")

    def disturb(self):
        chance = random.Random(0)
        for kill in range(self.kills):
            # Mail is let in by shares, so that every kill falls among deliveries.
            share = self.count // self.kills
            self.resolver.silent = ("",) * (kill % 20 == 3)
            self.resolver.failing = ("",) * (kill % 5 == 1)
            goal = self.site.metric("messages_total") + chance.randrange(share // 4, 3 * share // 4)
            self.allowed.release(share)
            eventually(lambda goal=goal: self.site.metric("messages_total") >= goal, 120)
            if kill % 10 == 5:
                self.dovecot.stop()
                self.dovecot.start()
            self.site.stop(signal.SIGKILL)
            self.site.start()
            eventually(lambda total=(kill + 1) * share: self.sent == total, 120)
            self.drain()
            # Dovecot's deliveries slow down as a mailbox grows, so each share gets a new one.
            mailbox = self.dovecot.homes / "example.org/alice/Maildir"
            mailbox.rename(mailbox.with_name(f"Maildir{kill}"))
        self.resolver.silent = self.resolver.failing = ()
        self.allowed.release(self.count)

    def drain(self):
        while self.postfix.queued():
            self.postfix.flush()
            time.sleep(0.5)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=100_000)
    parser.add_argument("--kills", type=int, default=200)
    arguments = parser.parse_args()
    with sandbox() as scratch, ThreadPoolExecutor() as pool:
        run = Run(scratch, arguments.messages, arguments.kills)
        jobs = [pool.submit(run.send), pool.submit(run.teach)]
        try:
            run.disturb()
        finally:
            run.is_over.set()
            run.allowed.release(run.count)
        for job in jobs:
            job.result()
        run.drain()
        site, labels = run.site, {*run.acknowledged, *run.dropped}
        eventually(
            lambda: (
                site.metric("learned_messages") >= len(labels) and site.status()["model_is_current"]
            )
        )
        model = site.model_bytes()
        site.run("rebuild")

        files = run.dovecot.homes.glob("example.org/alice/Maildir*/**/*,S=*")
        copies = Counter(
            int(re.search(rb"Subject: number (\d+)", f.read_bytes())[1]) for f in files
        )
        log = run.postfix.log_file.read_text()
        queue_ids = {int(n): q for q, n in re.findall(r"(\w+): message-id=<\w+\.(\d+)@", log)}
        in_doubt = {line.split(": ")[1] for line in log.splitlines() if _AFTER_THE_DOT.search(line)}
        twice = [number for number, count in copies.items() if count > 1]
        faults = {
            "lost": run.count - len(copies),
            "bounced": log.count("status=bounced"),
            "duplicates with no deferral after the final dot": sum(
                queue_ids[n] not in in_doubt for n in twice
            ),
            "labels lost": len(labels - {report["subject"] for report in site.reports()}),
            "models that differ from a rebuild": int(model != site.model_bytes()),
        }
        facts = {
            "messages": run.count,
            "kills": run.kills,
            "deferrals": log.count("status=deferred"),
            "DNS queries": len(run.resolver.names),
            "labels given": len(labels),
            "duplicates": sum(copies.values()) - len(copies),
        }
        print_table(("", "count"), (facts | faults).items())
        assert not any(faults.values())


if __name__ == "__main__":
    main()
