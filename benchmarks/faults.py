"""Numbered mail through a real Postfix, while the daemon is killed and its servers restart.

The DNS checks, clamd, rules, the history and the console are on, and the resolver fails at times.
One rule holds mail that is then released, and another holds the viruses, which stay in the queue.
A tenth of the mail is sent by a login, and must arrive signed. At delivery the filter's next hop is
Dovecot itself, the rules can only mark mail, and there is no login.
"""

import argparse
import os
import random
import re
import signal
import smtplib
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from benchmarks.common import print_table, sandbox
from tests.auth.test_signing import keys, verifies
from tests.support.carrying import carrying
from tests.support.dns import DnsServer, Relay, block_list
from tests.support.dovecot import Dovecot
from tests.support.mail import ham, spam
from tests.support.postfix import POSITIONS, SETTINGS
from tests.support.product import Site
from tests.support.servers import Clamd, Postfix
from tests.support.system import eventually, free_port

TEACHING_PAUSE, RELEASING_PAUSE = 2, 5  # seconds
BOB = "bob@example.org"
SUBMISSION = """submission inet n - n - - smtpd
  -o smtpd_sasl_auth_enable=yes
  -o smtpd_sasl_authenticated_header=yes
  -o content_filter=spamfilter:[127.0.0.1]:10024
"""
_AFTER_THE_DOT = re.compile(r"status=deferred .*(?:end of data|end of DATA)")


def is_for_review(number):
    return number % 50 == 2


def has_virus(number):
    return number % 500 == 100


def is_own(number):
    return number % 10 == 4


def numbered(number):
    """A fifth of the mail has a file, and so goes to clamd."""
    subject = f"number {number}" + " for review" * is_for_review(number)
    sender = {"sender": BOB} if is_own(number) else {}
    content = (ham, spam)[number % 2](number, subject=subject, **sender)
    file = Clamd.VIRUS if has_virus(number) else b"figures of day %d" % number
    return content if number % 5 else carrying(content, file, "figures.dat")


def number_in(text):
    return int(re.search(r"number (\d+)", text)[1])


class Run:
    def __init__(self, scratch, position, count, kills):
        self.count, self.kills, self.sent = count, kills, 0
        self.acknowledged = []  # subjects that `train` said it had learned
        self.dropped = []  # subjects put into the feedback folder
        self.released = Counter()  # copies of each number
        self.is_over = threading.Event()
        self.allowed = threading.Semaphore(0)
        self.folder = scratch / "teach"
        self.folder.mkdir()
        self.dovecot = Dovecot(scratch / "dovecot").start()
        self.clamd = Clamd(scratch / "clamd").start()
        files = POSITIONS[position]
        main = files.get("main", "") + "enable_long_queue_ids = yes\n"  # short ones are reused
        main += f"smtpd_sasl_type = dovecot\nsmtpd_sasl_path = {self.dovecot.directory}/sasl\n"
        self.signs = position == "after-queue"
        master = {"master": files["master"] + SUBMISSION} if self.signs else {}
        self.postfix = Postfix(scratch / "postfix", **files | master | {"main": main}).start()
        os.environ["MAIL_CONFIG"] = str(self.postfix.config)
        records = [("example.com", "TXT", "v=spf1 ?all"), *block_list("list.example")]
        self.resolver = Relay(DnsServer(scratch / "dns", records, ttl=1).start())
        self.site = Site(scratch / "site").configure({"site.domains": ["example.org"]})
        self.site.run("dkim", "add", "example.org")
        self.site.start(
            SETTINGS[position]
            | {
                "workers": 2,
                "antivirus.clamd": self.clamd.addresses[0],
                "rules": [
                    {"name": "viruses", "test": "VIRUS", "then": "hold"},
                    {"name": "review", "subject": "for review", "then": "hold"},
                    {"name": "lottery", "text": "lottery", "points": 1},
                ],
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
        with smtplib.SMTP("127.0.0.1", 25, "client.example") as client, smtplib.SMTP() as user:
            if self.signs:
                user.connect("127.0.0.1", 587)
                user.login(BOB, "secret")
            for number in range(self.count):
                self.allowed.acquire()
                if not is_own(number):
                    client.sendmail("sender@example.com", "alice@example.org", numbered(number))
                else:
                    (user if self.signs else client).sendmail(
                        BOB, "alice@example.org", numbered(number)
                    )
                self.sent += 1

    def teach(self):
        while not self.is_over.wait(TEACHING_PAUSE):
            number = len(self.acknowledged)
            (self.folder / str(number)).write_bytes(spam(number, subject=f"dropped {number}"))
            self.dropped.append(f"dropped {number}")
            self.site.run("train", "--ham", "-", stdin=ham(number, subject=f"taught {number}"))
            self.acknowledged.append(f"taught {number}")

    def keep_releasing(self):
        while not self.is_over.wait(RELEASING_PAUSE):
            self.release()

    def release(self):
        if due := [held for held in self.site.objects("held") if held["rule"] == "review"]:
            self.site.run("release", *(held["id"] for held in due))
            self.released.update(number_in(held["subject"]) for held in due)

    def await_scans(self, count):
        eventually(lambda: self.site.metric("messages_total") >= count, 120)

    def disturb(self):
        chance = random.Random(0)
        for kill in range(self.kills):
            # Mail is let in by shares, so that every kill falls among deliveries.
            share = self.count // self.kills
            self.resolver.silent = ("",) * (kill % 20 == 3)
            self.resolver.failing = ("",) * (kill % 5 == 1)
            before = self.site.metric("messages_total")
            until_the_kill = chance.randrange(share // 4, 3 * share // 4)
            self.allowed.release(share)
            if kill % 5 == 0:
                self.await_scans(before + until_the_kill // 4)
                self.clamd.stop()
                self.await_scans(before + until_the_kill // 2)
                self.clamd.start()
            self.await_scans(before + until_the_kill)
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


def account_for_mail(run, can_hold):
    """What became of the messages, and the counts that must be 0."""
    delivered, changed, unscanned, unmarked = Counter(), 0, 0, 0
    signed, unsigned, known = 0, 0, keys(run.site)
    for file in run.dovecot.homes.glob("example.org/alice/Maildir*/**/*,S=*"):
        head, _, body = file.read_text().partition("\n\n")
        delivered[number := number_in(head)] += 1
        changed += (
            body.splitlines() != numbered(number).decode().split("\r\n\r\n", 1)[1].splitlines()
        )
        if run.signs and is_own(number):
            is_signed = verifies(file.read_bytes().replace(b"\n", b"\r\n"), known)
            signed, unsigned = signed + is_signed, unsigned + (not is_signed)
        else:
            unscanned += "verdict=" not in head or "verdict=unscanned" in head
        if has_virus(number) or is_for_review(number):  # released mail loses its flag
            unmarked += ("X-Spam-Flag: YES" in head) == can_hold
    held = Counter(number_in(each["subject"]) for each in run.site.objects("held"))
    copies, never_held = delivered + held, delivered - run.released
    log = run.postfix.log_file.read_text()
    in_doubt = {line.split(": ")[1] for line in log.splitlines() if _AFTER_THE_DOT.search(line)}
    queued = re.findall(r"(\w+): message-id=<\w+\.(\d+)@", log)
    may_repeat = {int(number) for queue_id, number in queued if queue_id in in_doubt}
    escaped = [n for n in never_held if can_hold and (has_virus(n) or is_for_review(n))]
    facts = {
        "messages": run.count,
        "delivered at once": len(never_held),
        "held, released and delivered": len(run.released & delivered),
        "own mail, signed": signed,
        "still held": len(held),
        "kills": run.kills,
        "deferrals": log.count("status=deferred"),
        "deferrals while clamd was down": len(run.site.events("virus scan failed")),
        "duplicates": copies.total() - len(copies),
    }
    return facts, {
        "lost": run.count - len(copies),
        "released and not delivered": (run.released - delivered).total(),
        "bounced": log.count("status=bounced"),
        "changed": changed,
        "unscanned": unscanned,
        "own mail with no valid signature": unsigned,
        "not held or marked as a rule said": unmarked + len(escaped),
        "held for no reason": sum(
            not (has_virus(n) or is_for_review(n)) for n in held + run.released
        ),
        "duplicates with no deferral after the final dot": sum(
            count > 1 and number not in may_repeat for number, count in copies.items()
        ),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=100_000)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--position", choices=("after-queue", "delivery"), default="after-queue")
    arguments = parser.parse_args()
    with sandbox() as scratch, ThreadPoolExecutor() as pool:
        run = Run(scratch, arguments.position, arguments.messages, arguments.kills)
        jobs = [pool.submit(job) for job in (run.send, run.teach, run.keep_releasing)]
        try:
            run.disturb()
        finally:
            run.is_over.set()
            run.allowed.release(run.count)
        for job in jobs:
            job.result()
        run.drain()
        run.release()
        run.drain()
        site, labels = run.site, {*run.acknowledged, *run.dropped}
        eventually(
            lambda: (
                site.metric("learned_messages") >= len(labels) and site.status()["model_is_current"]
            )
        )
        model = site.model_bytes()
        site.run("rebuild")

        facts, faults = account_for_mail(run, can_hold=arguments.position != "delivery")
        facts |= {"DNS queries": len(run.resolver.names), "labels given": len(labels)}
        faults |= {
            "labels lost": len(labels - {report["subject"] for report in site.reports()}),
            "models that differ from a rebuild": int(model != site.model_bytes()),
        }
        print_table(("", "count"), (facts | faults).items())
        assert not any(faults.values())


if __name__ == "__main__":
    main()
