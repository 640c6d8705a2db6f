"""How far thieves get with a stolen login, and whether honest users are stopped.

Each run is a new site with an empty model, and `init`'s limit on recipients. Habits are made up.
"""

import random
import tempfile
from collections import Counter, defaultdict
from itertools import count

import numpy as np

from benchmarks.common import print_table
from spamfilter.admin.setup import RECIPIENTS_PER_HOUR
from tests.support.outgoing import DAY, HOUR, WEBMAIL, Outgoing, strangers

SEEDS = range(4)
USERS, DAYS = 40, 60
THEFT_DAYS = (0, 3, 20, 59)  # each to other users
NAMING, BLIND = "by a webmail that names the browser", "by a webmail that does not"
LIST = 2000  # addresses that a thief has


class User:
    """Writes from an office, from home and from a phone, or only through webmail."""

    def __init__(self, site, chance, number, fresh):
        self.site, self.chance, self.fresh = site, chance, fresh
        self.login = f"user{number}@example.org"
        self.desk, self.home = self.anywhere(), self.anywhere()
        self.phone = [self.anywhere() for _ in range(3)]
        if has_only_webmail := number % 5 == 0:
            self.desk, self.home, self.phone = WEBMAIL, WEBMAIL, [WEBMAIL]
        self.travels = not has_only_webmail
        self.contacts, self.members = self.new(30), self.new(chance.choice([100, 160, 500]))
        self.hotel, self.back_on, self.has_mailed = "", 0, False

    def anywhere(self):
        return f"{self.chance.randrange(11, 100)}.{self.chance.randrange(256)}.1.1"

    def new(self, number):
        return strangers(next(self.fresh) * LIST, number)

    def morning(self, day):
        """Yields the habit of each mail, and whether it got the account stopped."""
        chance, send = self.chance, self.site.send
        if self.travels and day >= self.back_on and chance.random() < 0.03:
            self.hotel, self.back_on = self.anywhere(), day + chance.randint(2, 14)
        is_away = day < self.back_on
        for _ in range(chance.randint(1, 6)):
            usual = [self.hotel] if is_away else [self.desk, self.desk, self.home]
            pool = chance.choice([self.contacts, self.contacts, ["team@example.org"], self.new(3)])
            to = chance.sample(pool, min(chance.randint(1, 3), len(pool)))
            yield (
                "daily mail",
                send(self.login, chance.choice(usual + self.phone[day % 3 :][:1]), to).is_stopped,
            )

    def afternoon(self, day):
        chance, is_away = self.chance, day < self.back_on
        if is_away and chance.random() < 0.1:
            yield "40 new contacts on a trip", self._mails([self.hotel], self.new(40), 1, None)
        if chance.random() < 0.04:
            where = self.hotel if is_away else chance.choice([self.desk, self.home])
            self.members[:10] = self.new(10)
            habit = f"{'a later' if self.has_mailed else 'a first'} mailing{' on a trip' * is_away}"
            self.has_mailed = True
            yield (
                habit,
                self._mails([where], self.members, chance.choice([1, 50, 500]), f"News {day}"),
            )

    def _mails(self, clients, to, batch, body):
        return self.site.reached(self.login, clients, to, batch, body) < len(to)

    def robbed(self):
        """The kind of thief, and the recipients that he reaches."""
        chance = self.chance
        clients = [self.anywhere() for _ in range(chance.choice([1, 1, 10]))]
        kind = chance.choice(["by SMTP"] * 3 + [NAMING, BLIND])
        clients = {NAMING: [f"{WEBMAIL} for {c}" for c in clients], BLIND: [WEBMAIL]}.get(
            kind, clients
        )
        body = chance.choice([None, "I shared a document with you."])
        if chance.random() < 0.5:  # he tries the account out
            self.site.send(self.login, clients[0], self.new(1))
        victims = chance.sample(self.contacts, chance.choice([0, 0, 10])) + self.new(LIST)
        batch = chance.choice([1, 5, 20, 50, 100, 500])
        reached = self.site.reached(
            self.login, clients, victims, batch, body, chance.choice([1, 30])
        )
        return kind, reached


def run(seed, honest, thieves):
    chance, fresh = random.Random(seed), count()
    with tempfile.TemporaryDirectory() as directory:
        site = Outgoing(directory, RECIPIENTS_PER_HOUR)
        users, start = [User(site, chance, n, fresh) for n in range(USERS)], site.now
        for day in range(DAYS):
            site.now = max(site.now + HOUR, start + day * DAY)
            for half in (User.morning, User.afternoon):
                site.now += 4 * HOUR
                for user in users[:]:
                    for habit, is_stopped in half(user, day):
                        honest[habit][is_stopped] += 1
                        if is_stopped:
                            users.remove(user)
                            break
            for _ in range(USERS // 8 if day in THEFT_DAYS else 0):
                kind, reached = users.pop().robbed()
                thieves[kind].append(reached)
        for user in users:
            kind, reached = user.robbed()
            thieves[kind].append(reached)


def main():
    honest, thieves = defaultdict(Counter), defaultdict(list)
    for seed in SEEDS:
        run(seed, honest, thieves)
    rows = [(habit, each.total(), each[True]) for habit, each in sorted(honest.items())]
    print_table(("honest users", "times", "stopped"), rows)
    rows = [
        (kind, len(each), f"{np.mean(np.array(each) <= 100):.0%}", f"{np.median(each):.0f}")
        for kind, each in sorted(thieves.items())
    ]
    print_table(("thieves", "number", "stopped within 100", "median reached"), rows)


if __name__ == "__main__":
    main()
