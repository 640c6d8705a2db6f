"""The few things that a recall asks of Dovecot. No text from a message goes into a command."""

import json
import os
import subprocess
from collections.abc import Iterable
from typing import NamedTuple

from spamfilter.config import Config
from spamfilter.errors import Problem

# Dovecot searches only private folders, unless the query speaks of a folder's GUID.
_IN_ALL_NAMESPACES = ("not", "mailbox-guid", "0" * 32)
_RIGHTS_TO_MOVE = {"read", "insert", "write-deleted", "expunge"}  # out, and back again


class DoveadmProblem(Problem):
    exit_code = os.EX_UNAVAILABLE


class _Failure(DoveadmProblem):
    def __init__(self, cause: str, output: bytes) -> None:
        advice = "it needs root, a running Dovecot, and its config in feedback.dovecot_config"
        super().__init__(f"doveadm failed ({cause}): {advice}")
        self.cause, self.output = cause, output


class Stored(NamedTuple):
    """A message in a mailbox."""

    owner: str  # or, in a public or shared folder, a user who can see it
    folder: str
    folder_guid: str
    uid: str
    flags: frozenset[str]  # in lower case
    stamp: str
    message_id: str
    guid: str

    @property
    def query(self) -> tuple[str, ...]:
        """Names the folder twice: a name alone is read as a pattern, and a GUID alone is slow.

        Without the name, Dovecot opens every folder to find the GUID.
        """
        return "mailbox", self.folder, "mailbox-guid", self.folder_guid, "uid", self.uid


class Doveadm:
    def __init__(self, config: Config) -> None:
        self.search_fault = ""
        file = config.feedback.dovecot_config
        self._command = ["doveadm", *(("-c", file) if file else ())]

    def all_users(self) -> list[str]:
        """Empty if the user database cannot list them."""
        try:
            return os.fsdecode(self._run("user", "*")).splitlines()
        except DoveadmProblem:
            return []

    def visible_messages(self, users: Iterable[str], *query: str) -> list[Stored]:
        """Also those in public and shared folders, once for each user who can see them."""
        return self.messages(users, *_IN_ALL_NAMESPACES, *query)

    def messages(self, users: Iterable[str], *query: str) -> list[Stored]:
        """In the users' own folders. Users that Dovecot does not know are passed over.

        A folder that cannot be opened does not end the search, but sets `search_fault`.
        """
        fields = "mailbox mailbox-guid uid guid flags hdr.x-spam-stamp hdr.message-id"
        listed = os.fsencode("".join(f"{user}\n" for user in users if user.isprintable()))
        try:
            output = self._run("-f", "json", "fetch", "-F", "-", fields, *query, stdin=listed)
        except _Failure as failure:
            if not failure.output.rstrip().endswith(b"]"):
                raise  # the output is incomplete
            output, self.search_fault = failure.output, failure.cause
        return _messages_in(output)

    def content(self, stored: Stored) -> bytes:
        output = self._run("-f", "pager", "fetch", "-u", stored.owner, "--", "text", *stored.query)
        return output.removeprefix(b"text:\n")

    def folders(self, user: str) -> list[str]:
        return [row["mailbox"] for row in self._rows("mailbox", "list", "-u", user)]

    def may_move(self, stored: Stored) -> bool:
        try:
            rows = self._rows("acl", "rights", "-u", stored.owner, "--", stored.folder)
        except DoveadmProblem:
            return True  # without the acl plugin there is no such command, and no limit
        return {right for row in rows for right in row["rights"].split()} >= _RIGHTS_TO_MOVE

    def create_folder(self, user: str, folder: str) -> None:
        self._run("mailbox", "create", "-s", "-u", user, "--", folder)

    def change_keyword(self, how: str, keyword: str, user: str, *query: str) -> None:
        """`how` is add or remove."""
        self._run("flags", how, "-u", user, "--", keyword, *query)

    def move(self, stored: Stored, folder: str) -> None:
        self._run("move", "-u", stored.owner, "--", folder, *stored.query)

    def _rows(self, *arguments: str) -> list[dict[str, str]]:
        return _rows_in(self._run("-f", "json", *arguments))

    def _run(self, *arguments: str, stdin: bytes = b"") -> bytes:
        try:
            done = subprocess.run([*self._command, *arguments], input=stdin, capture_output=True)
        except FileNotFoundError:
            raise DoveadmProblem("doveadm is not installed: run this where Dovecot is") from None
        if done.returncode:
            errors = done.stderr.decode(errors="replace").splitlines()
            cause = next((line for line in reversed(errors) if "Raw backtrace" not in line), "")
            raise _Failure(cause, done.stdout)
        return done.stdout


def _rows_in(output: bytes) -> list[dict[str, str]]:
    rows: list[dict[str, str]] = json.loads(output.decode(errors="replace") or "[]", strict=False)
    return rows


def _messages_in(output: bytes) -> list[Stored]:
    return [
        Stored(
            owner=row["username"],
            folder=row["mailbox"],
            folder_guid=row["mailbox-guid"],
            uid=str(row["uid"]),
            flags=frozenset(row["flags"].lower().split()),
            stamp=row["hdr.x-spam-stamp"],
            message_id=row["hdr.message-id"].strip(),
            guid=row["guid"],
        )
        for row in _rows_in(output)
    ]
