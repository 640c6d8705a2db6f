"""Scores a message that is given to a command, as the daemon would now, and stores nothing."""

import asyncio
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from spamfilter.admin.inputs import files_at, messages_in
from spamfilter.admin.scanning import fetch_rules
from spamfilter.config import Config
from spamfilter.config.dns import Dns
from spamfilter.errors import InputProblem
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.history.entries import Specimen, specimen_of_row
from spamfilter.history.row import HistoryRow
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.trainer import current_model
from spamfilter.mail.attachments.reading import File
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.message import Message, to_crlf
from spamfilter.mailboxes.messages import SKIP_TEXTS
from spamfilter.scan.recording import draft_row
from spamfilter.scan.scan import Scan
from spamfilter.scan.scanner import Scanner


class Inspection(NamedTuple):
    mail: ReturnedMail
    scan: Scan
    row: HistoryRow  # as the history would have it

    @property
    def reading(self) -> dict[str, str]:
        """What was read of the message, under titles for people."""
        extract = self.scan.extract
        texts = {
            "subject": self.scan.fields.get("subject", ""),
            "text": extract.text,
            "hidden": extract.hidden,
            "link hosts": " ".join(extract.link_hosts),
            "attachments": ", ".join(map(_described, extract.files)),
        }
        return {title: text for title, text in texts.items() if text}


class Inspector:
    def __init__(self, config: Config) -> None:
        fetch_rules(config)
        self._scanner = Scanner(config, current_model(config))
        self._runner = asyncio.Runner()  # one loop for all messages: the DNS cache belongs to it

    def __enter__(self) -> "Inspector":
        return self

    def __exit__(self, *error: object) -> None:
        self._runner.close()

    def inspect(self, content: bytes, recipient: str = "") -> Inspection:
        envelope, message = Envelope(recipients=(recipient,)), Message(to_crlf(content))
        (scan,) = self._runner.run(self._scanner.scan_saved(envelope, [message]))
        mail = ReturnedMail(content, scan.model.key)
        scan.identity = mail.identity
        return Inspection(mail, scan, draft_row(scan).finished())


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


def row_number(argument: str) -> int | None:
    """Where a command takes a path or a row's id. A file of that name comes first."""
    is_number = re.fullmatch("[0-9]{1,15}", argument) and not Path(argument).exists()
    return int(argument) if is_number else None


def specimen_at(argument: str, config: Config, ledger: Ledger) -> Specimen:
    if (number := row_number(argument)) is not None:
        return specimen_of_row(ledger, number)
    (_, content), *others = islice(messages_at(argument, config), 2)
    if others:
        raise InputProblem(f"{argument} holds several messages, and --like takes one")
    with Inspector(replace(config, dns=Dns())) as inspector:
        inspection = inspector.inspect(content)
    return Specimen(inspection.row, inspection.mail)
