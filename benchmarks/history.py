"""The history: searches in a million rows, its share of a message's CPU, and errors of likeness."""

import argparse
import random
import time
from collections import Counter
from pathlib import Path

import msgspec
import numpy as np

from benchmarks import load
from benchmarks.common import (
    cpu_seconds,
    on_the_wire,
    print_table,
    read_index,
    sandbox,
    timed,
    write_index,
)
from spamfilter.admin.inspection import Inspector
from spamfilter.classifier.features import prepare
from spamfilter.classifier.likeness import Fingerprint, Vocabulary
from spamfilter.config import load as load_config
from spamfilter.config.settings import ModelOptions
from spamfilter.history.search import Query, search
from spamfilter.history.table import History
from spamfilter.ledger.database import batches
from spamfilter.ledger.ledger import Ledger
from spamfilter.mail.extract import Extract
from spamfilter.mail.message import first_values
from tests.support.console import Console
from tests.support.mail import extract_of
from tests.support.product import COMMAND, Site
from tests.support.servers import Postgresql
from tests.support.short_mail import FOR_A_MILLION_PAIRS, alike_pairs, notes
from tests.support.system import free_port

DAYS = 30
USERS = 2000
CAMPAIGN_COPIES = 5000
PAGES = {
    "overview of a month": "/?period=month",
    "a search that finds nothing": "/messages?from=nobody@example.net",
    "six short words, which no subject has together": "/messages?subject=re+the+for+in+you+zq",
    "a name and two words": "/messages?from=john+smith&subject=the+meeting",
    "a message": "/messages/1",
    f"a campaign of {CAMPAIGN_COPIES:,}": "/messages/{campaign}/campaign",
    "held mail": "/held",
    "reports": "/reports",
    "a search of reports that finds nothing": "/reports?subject=zebra+crossing",
    "all users": "/reports/users",
    "rules": "/rules",
    "a rule's preview": "/rules/new?then=junk&subject=the",
}
TURNS, SCANS_PER_TURN = 64, 64


def rows_of(site, index):
    """The label and the row of each message, as a site that has learned them would make it."""
    site.run("train", "--index", index)
    with Inspector(load_config(site.config)) as inspector:
        return [(label, inspector.inspect(on_the_wire(f)).row) for label, f in read_index(index)]


def many(rows, count):
    """The corpus once, as the oldest rows, and then its rows with other people and words.

    The newest row is one of a campaign, whose copies are spread over the later half.
    """
    copies = range(count - 1, 0, -max(count // 2 // CAMPAIGN_COPIES, 1))[:CAMPAIGN_COPIES]
    chance, start = random.Random(0), time.time() - (DAYS - 1) * 86400
    for number in range(count):
        row = rows[-1 if number in copies else number % len(rows)]
        user = f"user{chance.randrange(USERS)}@example.org" if number else "first@example.org"
        sender = row.address.replace("@", f"{chance.randrange(99)}@") if number else "a@b.example"
        changes = {
            "time": start + (DAYS - 1) * 86400 * number / count,
            "recipients": [user],
            "mail_from": sender,
            "client": "192.0.2.177",
            "helo": "mail.client.example",
            "queue_id": chance.randbytes(5).hex().upper(),
            "action": "accepted",
            "other_verdict": row.verdict
            if chance.random() > 0.02
            else chance.choice(("ham", "spam")),
            "replies": [f"250 2.0.0 Ok: queued as {chance.randbytes(5).hex().upper()}"],
        }
        if number >= len(rows):
            changes["message"] = chance.randbytes(16)
            changes["fingerprint"] = Fingerprint(chance.randbytes(32), chance.randbytes(32))
        if number in copies:
            changes["fingerprint"] = Fingerprint(bytes(range(32)), bytes(range(1, 33)))
        yield msgspec.msgpack.encode(msgspec.structs.replace(row, **changes))


def fill(site, rows):
    """Returns the bytes by which the database grew, and those that the size limit counts."""
    config = load_config(site.config)
    with Ledger.open(config) as ledger:
        run, history = ledger.database.run, History(ledger)
        in_pages = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        size = "SELECT pg_database_size(current_database())" if config.ledger else in_pages
        before = run(size)[0][0]
        history.set_limits(config.history)
        for batch in batches(rows, 20_000):
            history.add(batch)
        if config.ledger:
            run("VACUUM ANALYZE")  # as autovacuum would have by now
        return run(size)[0][0] - before, run("SELECT bytes_so_far FROM history_state")[0][0]


def site_in(directory, url=""):
    return Site(directory).configure({"history.days": DAYS, "ledger": url})


def pages(site, paths):
    """The seconds that the console's slowest pages take. All of the history is from a trial."""
    site.start({"console.listen": f"127.0.0.1:{free_port()}"})
    console, seconds = Console(site).sign_in(), {}
    for title, path in paths.items():
        runs = []
        for _ in range(3):
            started = time.perf_counter()
            assert console.get(path).status == 200
            runs.append(time.perf_counter() - started)
        seconds[f"console: {title}, s"] = f"{np.median(runs):.2f}"
    site.stop()
    return seconds


def refresh_seconds(site):
    """For recomputing the columns of all rows, as after an upgrade."""
    with Ledger.open(load_config(site.config)) as ledger:
        ledger.database.run("UPDATE history SET domains = NULL")
        ledger.database.run("UPDATE history_state SET outdated_below = last_id + 1")
        started = time.perf_counter()
        while History(ledger).refresh():
            pass
        return time.perf_counter() - started


def searches(scratch, index, count):
    paths = {title: path.format(campaign=count) for title, path in PAGES.items()}
    commands = {
        "a sender whose one row is the oldest": ("history", "--from", "a@b.example"),
        "such a recipient": ("history", "--to", "first@example.org"),
        "a recipient's newest 100": ("history", "--to", "user7@example.org"),
        "a subject that no row has": ("history", "--subject", "zebra crossing"),
        "four words, in any order": ("history", "--subject", "the for re zebra"),
        "likeness to the oldest row": ("history", "--like", read_index(index)[0][1]),
        "a search that ends at once": ("history", "--limit", 1),
        "`summary` of all rows": ("summary",),
    }
    postgresql = Postgresql(scratch / "postgresql").start()
    columns = []
    for name, url in (("sqlite", ""), ("postgresql", postgresql.new_database())):
        site = site_in(scratch / f"{name}-site", url)
        grown, counted = fill(site, many([row for _, row in rows_of(site, index)], count))
        column = {
            "bytes a row": grown // count,
            "as `history.megabytes` counts it": counted // count,
        }
        for title, command in commands.items():
            runs = [timed([*COMMAND, *command, "--config", site.config])[1] for _ in range(3)]
            column[f"{title}, s"] = f"{np.median(runs):.2f}"
        column |= pages(site, paths)
        forget = ("forget", "--user", "user7@example.org", "--config", site.config)
        column["`forget` of a user, s"] = f"{timed([*COMMAND, *forget])[1]:.1f}"
        columns.append(column | {"refreshing after an upgrade, s": f"{refresh_seconds(site):.1f}"})
    table = [(title, *(column[title] for column in columns)) for title in columns[0]]
    print_table((f"{count:,} rows", "SQLite", "PostgreSQL"), table)


def cpu(scratch, index):
    """Of all the daemon's processes. Two daemons of each kind take short turns, in random order."""
    rows = read_index(index)
    messages = [on_the_wire(file) for _, file in rows]
    sink, postgresql = load.start_sink(scratch / "sink"), Postgresql(scratch / "postgresql").start()
    sites = []
    for number, name in enumerate(("off", "SQLite", "PostgreSQL") * 2):
        site = load.proxy_to(sink, scratch / f"site{number}")
        site.configure({} if name == "off" else {"history.days": DAYS})
        site.configure({"ledger": postgresql.new_database()} if name == "PostgreSQL" else {})
        site.run("train", "--index", write_index(scratch / "index", rows[::5]))
        load.send(site.start().port, messages[::20], 300, 1)
        sites.append((name, site))
    costs, lost = Counter(), Counter()
    for name, site in sites:
        costs[name] -= cpu_seconds(site.process)
    chance = random.Random(0)
    for _ in range(TURNS):
        chosen = chance.sample(messages, SCANS_PER_TURN)
        for _, site in chance.sample(sites, len(sites)):
            load.send(site.port, chosen, SCANS_PER_TURN, 1)
    time.sleep(1)  # for the last rows
    for name, site in sites:
        costs[name] += cpu_seconds(site.process)
        lost[name] += int(site.metric("history_rows_total", outcome="lost"))
    scans = 2 * TURNS * SCANS_PER_TURN
    print_table(
        ("history", "CPU ms a message", "to off", "rows lost"),
        [
            (n, f"{1000 * s / scans:.2f}", f"{s / costs['off']:.3f}", lost[n])
            for n, s in costs.items()
        ],
    )


def likeness(scratch, index):
    site = site_in(scratch / "site")
    labelled = rows_of(site, index)
    fill(site, (msgspec.msgpack.encode(row) for _, row in labelled))
    crossed = accompanied = 0
    with Ledger.open(load_config(site.config)) as ledger:
        for label, row in labelled:
            found = [n for n, _ in search(History(ledger), Query(like=row.fingerprint))]
            crossed += any(labelled[number - 1][0] != label for number in found)
            accompanied += label == "spam" and len(found) > 1
    spam = sum(label == "spam" for label, _ in labelled)
    print(f"{crossed} of {len(labelled)} tries found mail of the other class.")
    print(f"{accompanied} of {spam} spam found a near-copy.")
    for name, texts in (("notes", notes(FOR_A_MILLION_PAIRS)), ("lines", short_lines(index))):
        pairs = len(texts) * (len(texts) - 1) // 2
        print(f"{len(alike_pairs(texts))} of {pairs:,} pairs of unrelated short {name} are alike.")


def short_lines(index):
    """Subjects and first lines of one to nine words. No two share over two thirds of them."""
    lines = set()
    for _, file in read_index(index):
        extract = extract_of(file.read_bytes())
        lines |= {first_values(extract.headers).get("subject", ""), extract.text.partition("\n")[0]}
    chosen = {}
    for line in random.Random(0).sample(sorted(lines), len(lines)):
        words = set(Vocabulary.of(prepare(Extract(text=line), ModelOptions())).words)
        is_new = (3 * len(words & other) <= 2 * len(words | other) for other in chosen.values())
        if len(chosen) < FOR_A_MILLION_PAIRS and 0 < len(words) < 10 and all(is_new):
            chosen[line] = words
    return list(chosen)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=("searches", "cpu", "likeness"))
    parser.add_argument("index", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    with sandbox() as scratch:
        if arguments.measure == "searches":
            searches(scratch, arguments.index, arguments.rows)
        else:
            {"cpu": cpu, "likeness": likeness}[arguments.measure](scratch, arguments.index)


if __name__ == "__main__":
    main()
