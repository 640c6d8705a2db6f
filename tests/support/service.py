"""A worker's service in this process, with a list in place of the channel to the writer."""

import asyncio

from spamfilter.mail.message import Message, to_crlf
from spamfilter.policy.copies import Abilities
from spamfilter.protocols.service import Service

ONE_COPY = Abilities()


class Handed(list):
    def add(self, kind, item):
        self.append((kind, item))


class Worker(Service):
    def __init__(self, config, *heartbeat):
        self.handed = Handed()
        super().__init__(config, self.handed, *heartbeat)

    def copies(self, content, envelope, abilities=ONE_COPY):
        return asyncio.run(self.scan(envelope, Message(to_crlf(content)), abilities))
