"""The few things that a recall asks of Dovecot. No text from a message goes into a command."""

import json
import os
import subprocess
from collections.abc import Iterable
from typing import NamedTuple

from spamfilter.config import Config
from spamfilter.errors import Problem


class DoveadmProblem(Problem):
    exit_code = os.EX_UNAVAILABLE


class Stored(NamedTuple):
    """A message in a mailbox."""

    owner: str
    folder: str
    folder_guid: str
    uid: str
    flags: frozenset[str]  # in lower case
    stamp: str
    message_id: str

    @property
    def query(self) -> tuple[str, ...]:
        return "mailbox-guid", self.folder_guid, "uid", self.uid


class Doveadm:
    def __init__(self, config: Config) -> None:
        file = config.feedback.dovecot_config
        self._command = ["doveadm", *(("-c", file) if file else ())]

    def all_users(self) -> list[str]:
        """Empty if the user database cannot list them."""
        try:
            return os.fsdecode(self._run("user", "*")).splitlines()
        except DoveadmProblem:
            return []

    def messages(self, users: Iterable[str], *query: str) -> list[Stored]:
        """Users that Dovecot does not know are passed over."""
        fields = "mailbox mailbox-guid uid flags hdr.x-spam-stamp hdr.message-id"
        listed = os.fsencode("".join(f"{user}\n" for user in users if user.isprintable()))
        return [
            Stored(
                owner=row["username"],
                folder=row["mailbox"],
                folder_guid=row["mailbox-guid"],
                uid=str(row["uid"]),
                flags=frozenset(row["flags"].lower().split()),
                stamp=row["hdr.x-spam-stamp"],
                message_id=row["hdr.message-id"].strip(),
            )
            for row in self._rows("fetch", "-F", "-", fields, *query, stdin=listed)
        ]

    def content(self, stored: Stored) -> bytes:
        output = self._run("-f", "pager", "fetch", "-u", stored.owner, "text", *stored.query)
        return output.removeprefix(b"text:\n")

    def folders(self, user: str) -> list[str]:
        return [row["mailbox"] for row in self._rows("mailbox", "list", "-u", user)]

    def create_folder(self, user: str, folder: str) -> None:
        self._run("mailbox", "create", "-s", "-u", user, "--", folder)

    def change_keyword(self, how: str, keyword: str, user: str, *query: str) -> None:
        """`how` is add or remove."""
        self._run("flags", how, "-u", user, "--", keyword, *query)

    def move(self, stored: Stored, folder: str) -> None:
        self._run("move", "-u", stored.owner, "--", folder, *stored.query)

    def _rows(self, *arguments: str, stdin: bytes = b"") -> list[dict[str, str]]:
        output = self._run("-f", "json", *arguments, stdin=stdin).decode(errors="replace")
        rows: list[dict[str, str]] = json.loads(output or "[]", strict=False)
        return rows

    def _run(self, *arguments: str, stdin: bytes = b"") -> bytes:
        try:
            done = subprocess.run([*self._command, *arguments], input=stdin, capture_output=True)
        except FileNotFoundError:
            raise DoveadmProblem("doveadm is not installed: run this where Dovecot is") from None
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            advice = "run this as root, and name Dovecot's config in feedback.dovecot_config"
            raise DoveadmProblem(f"doveadm failed ({cause}): {advice}")
        return done.stdout
