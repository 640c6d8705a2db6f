"""A month at a company of 200: which good mail is junked or warned of, and which fraud passes.

All runs in one process, through the real stages, stamps and `Model.learn`. The results of SPF,
DKIM, DMARC and ARC are given with each kind of mail in company.toml, and not looked up.
"""

import argparse
import html
import random
import re
import tomllib
from collections import Counter, defaultdict
from itertools import product
from pathlib import Path
from typing import NamedTuple

from benchmarks.common import print_table
from spamfilter.checks.base import Kind
from spamfilter.config.settings import Site
from spamfilter.mail.sender import Authentication
from spamfilter.policy.case import Action
from spamfilter.policy.decision import Decision
from tests.support.office import Office

KINDS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
DOMAIN = "harborline.example"
SITE = Site(domains=(DOMAIN,), people=("Jane Doe <janedoe71@icloud.com>", "Samuel Okafor"))
USERS, CUSTOMERS, DAYS, KEPT_DAYS = 200, 40, 30, 3
WEEKEND_SHARE = 0.1  # of a working day's mail
FRAUD_CHANCE = 0.3  # for each kind on each day; on the first and the last day, all kinds come
ANSWERED = 0.3  # of good mail that a person wrote
# For each class, what users do with mail in the inbox and in Junk, and how often.
HABITS = {
    "good": ({"keep": 0.6}, {"rescue": 0.8}),
    "fraud": ({"keep": 0.4, "junk": 0.3}, {"rescue": 0.03}),
    "spam": ({"keep": 0.05, "junk": 0.6}, {}),
}
SUPPLIERS = ("billing@acme-steel.example", "joerg@großhändler.example", "ute@bäckerei.example")
SHARED = (("Accounts Payable", "ap"), ("Customer Support", "support"), ("Service Client", "france"))

_FIRST = (
    "Ana Ben Carla David Elif Femi Greta Hugo Ines Jonas Kira Luis Mei Nils Olga Priya Rui Sara"
)
_LAST = "Adams Berg Costa Dubois Evans Fischer Garcia Haas Ito Jansen Khan Lopez Meyer Novak Smith"
_OTHER_LAST = "Olsen Park Quinn Rossi Silva Tanaka Unger Vidal Walsh Young Zeller Brandt Clarke"
_SYLLABLES = "al bri cor dan el fen gor hal is jun kel lum mar nor os pra ril sol tur ven"
_TOPICS = (
    "Rates for March,Delivery on Thursday,Damaged pallet,Contract renewal,Customs papers,"
    "Budget draft,Warehouse rota,Meeting notes,Tender for Lyon,Insurance claim"
)
_SENTENCES = (
    "The truck left Antwerp at six.|Could you check the figures in the second table?|"
    "We agreed to move the meeting to Thursday.|The invoice should go to our head office.|"
    "I have asked the driver to call ahead.|Two pallets were short, and one was wet.|"
    "Let me know if the new date suits you.|Thanks for turning this around so quickly.|"
    "The broker still needs the packing list.|I am out tomorrow, but will read my mail.|"
    "Can we talk about the fuel surcharge?|The payment went out on Monday."
)
_LINK = re.compile(r"\[([^\]]+)\]\(([^)]+)\)")
_PAGE = (
    '<!DOCTYPE html><html><body style="margin:0;font-family:Arial,sans-serif">\n'
    '<table width="600" align="center"><tr><td style="padding:24px">\n{}\n</td></tr></table>'
    "</body></html>"
)
_BOUNCE = (
    "--b\nContent-Type: text/plain\n\nYour message could not be delivered.\n"
    "--b\nContent-Type: message/delivery-status\n\nAction: failed\nStatus: 5.1.1\n"
    "--b\nContent-Type: text/rfc822-headers\n\n{}\n--b--"
)


class Outcome(NamedTuple):
    day: int
    decision: Decision
    is_authenticated: bool


class Company:
    def __init__(self, seed, slips):
        self.slips = slips
        self.chance = random.Random(seed)
        self.office = Office(SITE)
        names = self.chance.sample(list(product(_FIRST.split(), _LAST.split())), USERS)
        self.names = {f"{a}.{b}@{DOMAIN}".lower(): f"{a} {b}" for a, b in names}
        self.users = list(self.names)
        self.labels = list(map("".join, product(_SYLLABLES.split(), repeat=4)))
        self.chance.shuffle(self.labels)
        self.customers = [self.new_domain() for _ in range(CUSTOMERS)]
        self.contacts = {}  # for each user: a customer's name and address, and the id sent there
        self.outcomes = {label: defaultdict(list) for label in KINDS}
        self.due = defaultdict(list)  # what users will do, by day

    def new_domain(self):
        return f"{self.labels.pop()}.example"

    def outsider(self):
        name = f"{self.chance.choice(_FIRST.split())} {self.chance.choice(_OTHER_LAST.split())}"
        return name, name.lower().replace(" ", ".")

    def talk(self):
        return " ".join(self.chance.sample(_SENTENCES.split("|"), 3))

    def write(self, user, to, name=None):
        id = f"<{self.chance.getrandbits(64):x}@{DOMAIN}>"
        header = f"From: {name or self.names[user]} <{user}>\nTo: {to}\nMessage-ID: {id}\n"
        self.office.send(f"{header}Subject: Our call\n\n{self.talk()}\n".encode(), user, to)
        return id

    def install(self):
        """The filter has seen a little sent mail, and no other."""
        for user in self.users:
            name, handle = self.outsider()
            address = f"{handle}@{self.chance.choice(self.customers)}"
            self.contacts[user] = name, address, self.write(user, address)
        for (name, mailbox), supplier in zip(SHARED, SUPPLIERS, strict=True):
            self.write(f"{mailbox}@{DOMAIN}", supplier, name)
        self.write(self.users[0], "edi@lists.edi-users.example")

    def slots(self, user):
        colleague, (person, handle) = self.chance.choice(self.users), self.outsider()
        return {
            **dict(
                zip(("contact", "contact_address", "sent_id"), self.contacts[user], strict=True)
            ),
            "user": user,
            "own_name": self.names[user],
            "own_handle": user.partition("@")[0],
            "first": self.names[user].split()[0],
            "colleague": self.names[colleague],
            "colleague_address": colleague,
            "person": person,
            "handle": f"{handle}{self.chance.randrange(100)}",
            "customer": self.chance.choice(self.customers),
            "stranger": self.new_domain(),
            "topic": self.chance.choice(_TOPICS.split(",")),
            "talk": self.talk(),
            "n": self.chance.randrange(1000, 100_000),
        }

    def deliver(self, label, name):
        kind, user = KINDS[label][name], self.chance.choice(self.users)
        slots = self.slots(user)
        proof = kind.get("proof", "own").format(**slots)
        # A good sender keeps its server, and the others change theirs.
        host = random.Random(name) if label == "good" else self.chance
        client = f"198.{host.randrange(18, 20)}.{host.randrange(256)}.7"
        client = "10.0.0.9" if proof == "inside" else client
        content = composed(kind, slots, client, self.chance.getrandbits(64))
        scan = self.office.receive(content, user, results(proof), client)
        is_authenticated = scan.sender.is_authenticated or proof == "inside"
        self.outcomes[label][name].append(Outcome(self.office.day, scan.decision, is_authenticated))
        self.react(label, kind, scan)

    def react(self, label, kind, scan):
        is_junk, user = scan.decision.action >= Action.JUNK, scan.envelope.recipients[0]
        habits = HABITS[label][is_junk]
        if label == "good" and not is_junk:
            habits = habits | {"junk": self.slips}
        [act] = self.chance.choices([*habits, None], [*habits.values(), 1 - sum(habits.values())])
        if act:
            self.due[self.office.day + KEPT_DAYS * (act == "keep")].append((act, scan))
        is_personal = "form" not in kind and "headers" not in kind and "reply" not in kind["from"]
        is_seen = not is_junk or act == "rescue"
        if label == "good" and is_personal and is_seen and self.chance.random() < ANSWERED:
            self.write(user, scan.sender.address)

    def live_through(self, day):
        self.office.day = day
        share = WEEKEND_SHARE if day % 7 in (6, 0) else 1
        mail = [
            (label, name)
            for label in ("good", "spam")
            for name, kind in KINDS[label].items()
            for _ in range(int(kind["per_day"] * share + self.chance.random()))
        ]
        chance = 1 if day in (1, DAYS) else FRAUD_CHANCE
        mail += [("fraud", name) for name in KINDS["fraud"] if self.chance.random() < chance]
        self.chance.shuffle(mail)
        for label, name in mail:
            self.deliver(label, name)
        for act, scan in self.due.pop(day, ()):
            getattr(self.office, act)(scan)


def results(proof):
    """None stands for a pass of the From domain."""
    how, _, by = proof.partition(" ")
    carried = {"spf": "pass", "dkim": "pass", "signers": (by,), "spf_domain": by}
    return {
        "own": None,
        "none": Authentication(),
        "inside": Authentication(),
        "reject": Authentication(spf="fail", dmarc="reject"),
        "signed": Authentication(**carried),
        "list": Authentication(dmarc="fail", **carried),
        "forwarded": Authentication(arc="pass", dmarc="fail", forwarder=by, **carried),
    }[how]


def composed(kind, slots, client, serial):
    form, text = kind.get("form", "plain"), kind["text"].format(**slots)
    domain = re.findall(r"@([\w.-]+)", "@unknown.example " + kind["from"].format(**slots))[-1]
    fields = [
        f"Received: from mail.{domain} (mail.{domain} [{client}]) by mx.{DOMAIN} with ESMTPS",
        f"From: {kind['from']}",
        "To: {user}",
        f"Subject: {kind['subject']}",
        "Date: Mon, 18 Jan 2027 09:00:00 +0000",
        f"Message-ID: {kind.get('id', f'<{serial:x}@{domain}>')}",
        "MIME-Version: 1.0",
        *kind.get("headers", ()),
    ]
    content_type = "text/plain; charset=utf-8"
    if form == "bulk":
        fields.append(f"List-Unsubscribe: <https://{domain}/u/{serial:x}>")
        text += f"\n[Unsubscribe](https://{domain}/u/{serial:x})"
    if form in ("html", "bulk"):
        linked = _LINK.sub(r'<a href="\2">\1</a>', html.escape(text)).replace("\n", "<br>\n")
        content_type, text = "text/html; charset=utf-8", _PAGE.format(linked)
    elif form == "bounce":
        content_type = "multipart/report; report-type=delivery-status; boundary=b"
        text = _BOUNCE.format(text)
    header = "\n".join(fields).format(**slots)
    return f"{header}\nContent-Type: {content_type}\n\n{text}\n".encode()


def with_action(outcomes, action):
    return [each for each in outcomes if each.decision.action is action]


def doubts_and_dangers(decision):
    return [found.test for found in decision.case.counted if found.test.kind is not Kind.SIGN]


def has_finding(outcome):
    return bool(doubts_and_dangers(outcome.decision))


def is_junk_by_finding(outcome):
    decision = outcome.decision
    findings = doubts_and_dangers(decision)
    is_tipped = decision.score - sum(test.points for test in findings) < decision.threshold
    return is_tipped or any(test.kind is Kind.DANGER for test in findings)


def described(outcomes):
    """How many, until when, and why."""
    if not outcomes:
        return ""
    causes = Counter(
        "+".join(t.name for t in doubts_and_dangers(each.decision)) or each.decision.reason
        for each in outcomes
    )
    days = f"days {outcomes[0].day} to {outcomes[-1].day}"
    return f"{', '.join(f'{count} {cause}' for cause, count in causes.items())}; {days}"


def print_errors(outcomes):
    for label, actions in (("good", (Action.JUNK, Action.WARN)), ("fraud", (Action.DELIVER,))):
        rows = [
            (name, len(all), *(described(with_action(all, action)) for action in actions))
            for name, all in sorted(outcomes[label].items())
        ]
        heads = (label, "messages", *(action.name.lower() for action in actions))
        print_table(heads, [row for row in rows if any(row[2:])])


def print_figures(outcomes):
    good, fraud = ([o for all in outcomes[c].values() for o in all] for c in ("good", "fraud"))
    proven = [[o for o in all if o.is_authenticated] for all in outcomes["good"].values()]
    junked = [with_action(all, Action.JUNK) for all in proven]
    junked_mail = [each for all in junked for each in all]
    last_week = [each for each in good if each.day > DAYS - 7]
    warned = len(with_action(last_week, Action.WARN))
    rows = [
        ("kinds: good, fraud", f"{len(outcomes['good'])}, {len(outcomes['fraud'])}"),
        ("authenticated good kinds in Junk", f"{sum(map(any, junked))} of {sum(map(any, proven))}"),
        ("their messages in Junk", f"{len(junked_mail)} of {sum(map(len, proven))}"),
        ("of those, because of a doubt or a danger", sum(map(is_junk_by_finding, junked_mail))),
        (
            "good mail with a warning in the last week",
            f"{warned} of {len(last_week)} ({warned / len(last_week):.2%})",
        ),
    ]
    for period, days in (("first day", [1]), ("last day", [DAYS]), ("month", range(DAYS + 1))):
        mail = [each for each in fraud if each.day in days]
        caught = len(mail) - len(with_action(mail, Action.DELIVER))
        figure = f"{caught} of {len(mail)}; {sum(map(has_finding, mail))} by a doubt or a danger"
        rows.append((f"fraud junked or warned of: {period}", figure))
    print_table(("figure", "value"), rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--slips", type=float, default=0.002, help="share of good mail junked")
    company = Company(**vars(parser.parse_args()))
    company.install()
    for day in range(1, DAYS + 1):
        company.live_through(day)
    print_errors(company.outcomes)
    print_figures(company.outcomes)


if __name__ == "__main__":
    main()
