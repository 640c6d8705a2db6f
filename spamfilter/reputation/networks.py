"""The networks from which each account usually sends. They are kept only as keyed hashes.

A network becomes usual an hour after the account has written from there only to people that the
site knows, which a thief has no reason to do. In a site's first 30 days, accounts have no such
history. Mail to anyone then counts, and each account's first network is usual at once.
"""

import hashlib

from spamfilter.classifier.hash_table import HashTable

NEW_SITE_DAYS = 30
SETTLING_SECONDS = 3600
_STARTED = b"started"


def network_id(key: bytes, account: bytes, network: str) -> bytes:
    return hashlib.blake2b(account + network.encode(), key=key, digest_size=8).digest()


class Networks:
    def __init__(self, table: HashTable) -> None:
        self._table = table

    def learn(self, account: bytes, network: bytes, time: float) -> None:
        table = self._table
        if not table.get(network):
            wait = 0 if self.takes_first_on_trust(account, time) else SETTLING_SECONDS
            table.put(network, int(time) + wait)
        table.put(b"has one " + account, 1)
        table.put(_STARTED, table.get(_STARTED) or int(time))

    def is_usual(self, network: bytes, time: float) -> bool:
        return 0 < self._table.get(network) <= time

    def takes_first_on_trust(self, account: bytes, time: float) -> bool:
        return self.is_new_site(time) and not self._table.get(b"has one " + account)

    def is_new_site(self, time: float) -> bool:
        return time < (self._table.get(_STARTED) or time) + NEW_SITE_DAYS * 86400
