"""The embedded next hop: one Maildir for all recipients, with spam in .Junk."""

import asyncio
import os
import secrets
import time
from collections.abc import Sequence
from pathlib import Path

from spamfilter.ledger.state import sync_directory
from spamfilter.policy.case import Action
from spamfilter.protocols.smtp.codec import EnvelopePath, Reply
from spamfilter.protocols.smtp.hop import Extensions, HopFailure
from spamfilter.scan.scan import Scan

_OK = Reply.of("250 2.1.0 Ok")


class MaildirHop:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._recipients = 0
        self.extensions: Extensions = {"8BITMIME": "", "SMTPUTF8": ""}

    async def connect(self) -> None:
        """Needs no connection."""

    async def mail(
        self, sender: EnvelopePath, forwarded: dict[str, str], upcoming: Sequence[EnvelopePath]
    ) -> Reply:
        self._recipients = 0
        return _OK

    async def rcpt(self, recipient: EnvelopePath) -> Reply:
        self._recipients += 1
        return _OK

    async def data(self, scan: Scan) -> Sequence[Reply]:
        try:
            name = await asyncio.to_thread(self._deliver, scan)
        except OSError as error:
            raise HopFailure("disk", f"{self._root}: {error.strerror}") from None
        return [Reply.of(f"250 2.0.0 Delivered as {name}")] * self._recipients

    def close(self) -> None:
        """Holds nothing open."""

    def _deliver(self, scan: Scan) -> str:
        folder = self._root / ".Junk" if scan.decision.action is Action.JUNK else self._root
        if not (folder / "tmp").is_dir():
            create_maildir(self._root)
        name = f"{int(time.time())}.P{os.getpid()}R{secrets.token_hex(8)}.spamfilter"
        draft = folder / "tmp" / name
        try:
            with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.writelines(block.replace(b"\r", b"") for block in scan.marked_message())
                file.flush()
                os.fsync(file.fileno())
            draft.rename(folder / "new" / name)
        finally:
            draft.unlink(missing_ok=True)
        sync_directory(folder / "new")
        return name


def create_maildir(root: Path) -> None:
    for folder in (root, root / ".Junk"):
        for path in (folder, folder / "cur", folder / "new", folder / "tmp"):
            path.mkdir(0o700, parents=True, exist_ok=True)
            sync_directory(path.parent)
