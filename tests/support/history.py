"""Made-up rows of the history."""

import time

import msgspec

from spamfilter.history.row import HistoryRow
from spamfilter.history.table import History
from spamfilter.mail.message import Message
from spamfilter.mail.stamp import identity


def row(content=b"", **fields):
    usual = {
        "time": time.time(),
        "message": identity(Message(content)),
        "mail_from": "sender@example.com",
        "recipients": ["alice@example.org"],
        "author": "sender@example.com",
        **dict.fromkeys(("client", "helo", "login", "queue_id", "subject", "message_id"), ""),
        "size": len(content),
        "verdict": "ham",
        "score": 0.0,
        "threshold": 5.0,
        "reason": "model",
        "action": "accepted",
    }
    return HistoryRow(**usual | fields)


def add_rows(ledger, *rows):
    History(ledger).add(list(map(msgspec.msgpack.encode, rows)))
