"""How far a stolen login gets with the spam of a corpus, and whether its ham stops any login."""

import argparse
from collections import defaultdict
from email.utils import getaddresses
from pathlib import Path

import numpy as np

from benchmarks.common import on_the_wire, print_table, read_index
from spamfilter.config import Config
from spamfilter.ledger.submissions import Event, Submission
from spamfilter.mail.envelope import Envelope
from spamfilter.policy.logins import Activity
from spamfilter.scan.accounts import login_verdict
from tests.support.filter import Filter

ENVELOPE = Envelope(login="alice", recipients=("bob@example.net",))


def judged(mail_filter, rows):
    """By label: the author of each message, its To and Cc, and its verdict."""
    messages, config = defaultdict(list), Config()
    for label, path in rows:
        scan = mail_filter.scan(on_the_wire(path), config, ENVELOPE)
        named = sum(len(getaddresses([scan.fields[n]])) for n in ("to", "cc") if n in scan.fields)
        messages[label].append((scan.sender.address, named or 1, login_verdict(scan)))
    return messages


def sent_until_stopped(messages):
    """The recipients that a login reaches, all within a day. None if it is never stopped."""
    activity, sent = Activity(), 0
    for _, recipients, verdict in messages:
        if verdict == "spam" and activity.is_stolen_with(recipients):
            return sent
        activity.add(Submission.now(b"", recipients, Event.of(verdict)))
        sent += recipients
    return None


def honest_cells(ham):
    by_author = defaultdict(list)
    for message in ham:
        by_author[message[0]].append(message)
    stopped = sum(sent_until_stopped(each) is not None for each in by_author.values())
    all_by_one = "stopped" if sent_until_stopped(ham) is not None else "goes on"
    marked = sum(verdict == "spam" for *_, verdict in ham)
    return [f"{marked} of {len(ham)}", f"{stopped} of {len(by_author)}", all_by_one]


def thief_cell(spam, recipients):
    """A thief starts at every tenth spam, and sends those that follow."""
    mail = [(author, recipients, verdict) for author, _, verdict in spam]
    runs = [sent_until_stopped(mail[at:] + mail[:at]) for at in range(0, len(mail), 10)]
    reached = np.array([np.inf if run is None else run for run in runs])
    return f"{np.median(reached):.0f}; {np.mean(reached <= 200):.0%}" if runs else ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("indexes", nargs="+", type=Path)
    table = []
    for index in parser.parse_args().indexes:
        rows, mail_filter = read_index(index), Filter(0)
        runs = {"empty": judged(mail_filter, rows)}
        if len({label for label, _ in rows}) > 1:
            for label, path in rows[: len(rows) // 2]:
                mail_filter.teach(label, on_the_wire(path))
            runs["first half"] = judged(mail_filter, rows[len(rows) // 2 :])
        for model, mail in runs.items():
            thieves = [thief_cell(mail["spam"], recipients) for recipients in (1, 10, 50)]
            table.append([index.parent.name, model, *honest_cells(mail["ham"]), *thieves])
    heads = ["corpus", "model", "ham as spam", "authors stopped", "one login with all ham"]
    heads += [f"thief, {n} a message: median reached; within 200" for n in (1, 10, 50)]
    print_table(heads, table)


if __name__ == "__main__":
    main()
