"""Scores a message that is given to a command, as the daemon would now, and stores nothing."""

import asyncio
from collections.abc import Iterator
from typing import NamedTuple

from spamfilter.admin.inputs import files_at, messages_in
from spamfilter.config import Config
from spamfilter.errors import InputProblem
from spamfilter.learning.returned_mail import ReturnedMail
from spamfilter.learning.updating import current_model
from spamfilter.mail.attachments.reading import File
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.files.found import SKIP_TEXTS
from spamfilter.mail.lines import to_crlf
from spamfilter.mail.message import Message
from spamfilter.scan.checks.base import Context
from spamfilter.scan.draft_row import scanned_row
from spamfilter.scan.pipeline import Scanner
from spamfilter.scan.policy import Decision, decide
from spamfilter.store.history_row import HistoryRow


class Inspection(NamedTuple):
    mail: ReturnedMail
    context: Context
    decision: Decision
    row: HistoryRow  # as the history would have it

    @property
    def reading(self) -> dict[str, str]:
        """What was read of the message, under titles for people."""
        found = self.context.extract
        texts = {
            "subject": self.context.field("subject"),
            "text": found.text,
            "hidden": found.hidden,
            "link hosts": " ".join(found.link_hosts),
            "attachments": ", ".join(map(_described, found.files)),
        }
        return {title: text for title, text in texts.items() if text}


class Inspector:
    def __init__(self, config: Config) -> None:
        self._scanner = Scanner(config, current_model(config))
        self._runner = asyncio.Runner()  # one loop for all messages: the DNS cache belongs to it

    def __enter__(self) -> "Inspector":
        return self

    def __exit__(self, *error: object) -> None:
        self._runner.close()

    def inspect(self, content: bytes, recipient: str = "") -> Inspection:
        message = Message(to_crlf(content))
        reading = self._scanner.read_stored(Envelope(recipients=(recipient,)), [message])
        (context,) = self._runner.run(reading)
        mail, decision = ReturnedMail(content, self._scanner.model_file.stamp_key), decide(context)
        row = scanned_row(context, decision, mail.identity, len(message.data)).finished()
        return Inspection(mail, context, decision, row)


def messages_at(path: str, config: Config) -> Iterator[tuple[str, bytes]]:
    """The name and content of each. Raises if there is none, or one cannot be read."""
    count = 0
    for file in (file for file in files_at(path) if not file.skipped):
        for name, content, skipped, *_ in messages_in(file, config.limits.message_bytes):
            if skipped not in ("", "index-file", "deleted", "no-header"):
                raise InputProblem(f"{name}: {SKIP_TEXTS[skipped]}")
            if not skipped:
                count += 1
                yield name, content
    if not count:
        raise InputProblem(f"no message in {path}")


def _described(file: File) -> str:
    notes = [file.sniffed_type or file.declared_type, *file.inner_names]
    if file.is_unread:
        notes.append("not read")
    return f"{file.name} ({', '.join(notes)})".lstrip()
