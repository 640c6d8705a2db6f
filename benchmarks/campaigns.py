"""Hides generated campaigns among real mail, and looks at each from every one of its copies.

python -m benchmarks.campaigns CORPUS_INDEX...
"""

import random
import sys
import tempfile
import time
from pathlib import Path

from spamfilter.config import Config
from spamfilter.history.campaign import campaign
from spamfilter.history.entries import Specimen
from spamfilter.history.kinship import SURE, kinship
from spamfilter.ledger.ledger import Ledger
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.stamp import identity
from spamfilter.scan.recording import draft_row
from tests.support.filter import Filter
from tests.support.history import add_rows

COPIES, REAL_MAIL = 30, 1500  # in each campaign, and from each corpus
NAMES = (
    *("Ann", "bob", "Li Na", "Maria del Carmen de la Cruz", "Jean-Pierre van der Berg", "Will"),
    *("Dr Oluwaseun Adebayo Smith", "Søren", "MARK", "accounts payable team"),
)
TEXTS = (
    "Hi {name},\nyour mailbox is full. Free up space: {link}",
    "{name}, are you at your desk? I need a quick favour.",
    "Dear {name}\nA document was shared with you. Open {link} before Friday",
    "Hello {name}, we could not deliver your parcel {number} this morning, because a customs fee "
    "is unpaid. Confirm your address within two days at {link} or it goes back. Your depot",
)
SUBJECTS = ("Action needed", "Quick Favour", "Notice {number}", "For {name}", "Re: today", "Urgent")
KINDS = {  # what changes from copy to copy, beside the name
    "nothing else": (),
    "subjects": ("subject",),
    "link domains": ("link",),
    "senders and clients": ("sender",),
    "all of these": ("subject", "link", "sender"),
}
# Honest notes from strangers, some through the campaigns' own provider.
NOTES = (
    ("Quick Coffee", "Ann, are you at your desk? I need a quick Coffee."),
    ("Quick Favour", "bob, are you at your desk? I need a quick signature."),
    ("Action needed", "Hi Ann,\nyour timesheet is late. Fill it in: https://hr.example/t"),
)


def copy_of(text, changes, number, chance):
    def pick(what, count):
        return chance.randrange(count) if what in changes else 0

    name, sender = NAMES[number % len(NAMES)], pick("sender", 200)
    link = f"https://secure.login{pick('link', 200)}.example/{number}"
    words = {"name": name, "link": link, "number": chance.randrange(10**6)}
    subject = SUBJECTS[pick("subject", len(SUBJECTS))].format(**words)
    return message(f"help{sender}@gmail.com", subject, text.format(**words), number), sender


def message(sender, subject, body, number):
    header = (
        f"From: {sender}\nTo: u{number}@example.org\nSubject: {subject}\nMessage-ID: <{number}@x>"
    )
    return f"{header}\nContent-Type: text/plain; charset=utf-8\n\n{body}\n".encode()


def main():
    scanner, chance, now = Filter(0), random.Random(1), time.time()

    def row(content, client):
        scan = scanner.scan(content, Config(), Envelope(client, recipients=("u@example.org",)))
        scan.identity = identity(scan.message)
        made = draft_row(scan, "accepted").finished()
        made.time = now - chance.randrange(86400)
        return made

    others = [row(message("pat@gmail.com", *note, 999), "198.51.100.0") for note in NOTES]
    for index in map(Path, sys.argv[1:]):
        paths = [
            index.parent / line.split(maxsplit=1)[1] for line in index.read_text().splitlines()
        ]
        some = chance.sample(paths, min(REAL_MAIL, len(paths)))
        others += [row(path.read_bytes(), f"203.0.113.{chance.randrange(250)}") for path in some]
    print(f"among {len(others)} others | listed % | sure % | others sure | others likely, a page")
    for kind, changes in KINDS.items():
        listed = sure = wrong = noise = pages = 0
        for text in TEXTS:
            made = (copy_of(text, changes, number, chance) for number in range(COPIES))
            copies = [row(content, f"198.51.{100 + n % 100}.{n}") for content, n in made]
            own = {each.message for each in copies}
            with tempfile.TemporaryDirectory() as folder, Ledger.open(Config(folder)) as ledger:
                add_rows(ledger, *sorted(others + copies, key=lambda each: each.time))
                for specimen in copies:
                    pages += 1
                    for entry in campaign(ledger, Specimen(specimen, None)):
                        is_sure, is_own = (
                            kinship(entry.row, specimen) == SURE,
                            entry.row.message in own,
                        )
                        listed, sure = listed + is_own, sure + (is_own and is_sure)
                        wrong, noise = wrong + (is_sure and not is_own), noise + (not is_own)
        shares = (f"{100 * count / pages / COPIES:.1f}" for count in (listed, sure))
        print(kind, *shares, wrong, f"{noise / pages:.1f}", sep=" | ")


if __name__ == "__main__":
    main()
