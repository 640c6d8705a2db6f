"""Takes a campaign out of the mailboxes that it has reached, and puts it back.

The history says which messages are like the specimen. Dovecot says where their copies lie. Each
copy is read, and counts only if it has the identity of such a message, so one that merely shares a
Message-ID is never touched. A keyword on each moved copy tells the feedback sources that no user
moved it: see `learning.meaning`.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from spamfilter.admin.history import HistoryEntry, Specimen, find
from spamfilter.admin.servers.doveadm import Doveadm, DoveadmProblem, Stored
from spamfilter.config import Config
from spamfilter.errors import InputProblem
from spamfilter.learning.folder_roles import Role
from spamfilter.learning.meaning import RECALL_UNDONE, RECALLED
from spamfilter.learning.returned_mail import ReturnedMail
from spamfilter.learning.sources.doveconf import local_folder_roles
from spamfilter.learning.submission import submit
from spamfilter.model.report import EVERYONE, HAM, RECALL, SPAM, fold_user
from spamfilter.scan.checks.replies import CORRESPONDENT, REPLY
from spamfilter.scan.checks.sender_lists import ALLOW_LIST
from spamfilter.store import recalls
from spamfilter.store.history_search import Query
from spamfilter.store.ledger import Ledger
from spamfilter.store.precedence import StoredReport
from spamfilter.store.recalls import Move

MOST_TAUGHT = 5  # copies; the model takes more of them for a run of spam, and learns no more
_CLOCK_SLACK_SECONDS = 3600  # between this host's clock and the mail store's
_TRUSTED_TESTS = {ALLOW_LIST.name, REPLY.name, CORRESPONDENT.name}
_IDENTITY = re.compile(r"\bid=([0-9a-f]{32})")


class Copy(NamedTuple):
    entry: HistoryEntry
    stored: Stored
    why_left: str  # empty if it is to be moved


class Outcome(NamedTuple):
    number: int  # of the recall; 0 if it changed nothing
    moved: int
    taught: int


def campaign(ledger: Ledger, specimen: Specimen) -> list[HistoryEntry]:
    return list(find(ledger, Query(like=specimen.row.fingerprint), sys.maxsize))


def why_no_copy(entry: HistoryEntry, specimen: Specimen, with_any_links: bool) -> str:
    """Why a message with the specimen's words may not be the campaign's. Empty if it is."""
    row = entry.row
    if row.message == specimen.row.message:
        return ""
    # A phish often has the very words of the mail that it imitates.
    if list(row.link_domains) != list(specimen.row.link_domains) and not with_any_links:
        return "its links lead elsewhere"
    if row.login != specimen.row.login:
        return "a user sent it" if row.login else "it came from outside"
    if row.address != specimen.row.address and not _TRUSTED_TESTS.isdisjoint(row.test_names):
        return "its sender is trusted"
    return ""


class Recaller:
    def __init__(self, config: Config, ledger: Ledger) -> None:
        self._ledger = ledger
        self._key = ledger.stamp_key()
        self._doveadm = Doveadm(config)
        self._roles = local_folder_roles(config)
        self._folders = cache(self._doveadm.folders)

    def locate(
        self, entries: list[HistoryEntry], specimen: Specimen, with_any_links: bool
    ) -> list[Copy]:
        if not entries:
            return []
        # An alias hides who got a message, so all mailboxes are searched if Dovecot lists them.
        users = self._doveadm.all_users() or _possible_users(entries)
        since = int(min(entry.row.time for entry in entries)) - _CLOCK_SLACK_SECONDS
        by_message = {entry.row.message: entry for entry in reversed(entries)}
        message_ids = {entry.row.message_id for entry in entries} - {""}
        copies = []
        for stored in self._doveadm.messages(users, "savedsince", str(since)):
            claimed = map(bytes.fromhex, _IDENTITY.findall(stored.stamp))
            is_candidate = stored.message_id in message_ids or by_message.keys() & set(claimed)
            if is_candidate and (entry := by_message.get(self._read(stored).identity)):
                why = self._why_left(entry, stored) or why_no_copy(entry, specimen, with_any_links)
                copies.append(Copy(entry, stored, why))
        return copies

    def apply(self, specimen: Specimen, copies: Iterable[Copy]) -> Outcome:
        to_move = [copy for copy in copies if not copy.why_left]
        # Noted first, so that a recall that is cut short can be undone too.
        moves = [Move(c.entry.row.message, c.stored.owner, c.stored.folder) for c in to_move]
        recall = recalls.add_recall(self._ledger, moves)
        distinct = list({copy.entry.row.message: copy.stored for copy in to_move}.values())
        mails = [specimen.mail] if specimen.mail else []
        mails += map(self._read, distinct[: MOST_TAUGHT - len(mails)])
        reports = [replace(mail.report(SPAM, RECALL), time=recall.time) for mail in mails]
        tally = submit(self._ledger, reports)
        try:
            for copy in to_move:
                self._move_to_junk(copy.stored)
        except DoveadmProblem as problem:
            advice = f"run it again for the rest, or undo it with --undo {recall.number}"
            raise DoveadmProblem(f"{problem}. The recall is unfinished: {advice}") from None
        # A report that only confirms a guess counts as known, but is stored, and so can be undone.
        if not to_move and not self._ledger.stated_at(recall.time, RECALL):
            recalls.drop_recall(self._ledger, recall.number)
            return Outcome(0, 0, 0)
        return Outcome(recall.number, len(to_move), tally.total() - tally[SPAM, "known"])

    def undo(self, number: int) -> Outcome:
        """Copies that a user has since moved, deleted or reported as spam stay as they are."""
        if not (recall := recalls.find_recall(self._ledger, number)):
            known = ", ".join(map(str, recalls.recall_numbers(self._ledger))) or "none"
            raise InputProblem(
                f"recall {number} is unknown, or undone; those that can be undone: {known}"
            )
        origins = defaultdict(list)
        for message, owner, folder in recall.moves:
            origins[owner, message].append(folder)
        reports = self._ledger.about(message for _, message in origins)
        owners, moved = sorted({owner for owner, _ in origins}), 0
        for stored in self._doveadm.messages(owners, "keyword", RECALLED) if owners else []:
            if self._roles.of(stored.folder).role is Role.JUNK:
                message = self._read(stored).identity
                folders = origins[stored.owner, message]
                if folders and not _has_said(SPAM, reports[message], _names(stored.owner)):
                    self._move_back(stored, folders.pop())
                    moved += 1
        taught = self._ledger.stated_at(recall.time, RECALL)
        erased = self._ledger.erase([], without_tombstones=taught)
        recalls.drop_recall(self._ledger, number)
        return Outcome(number, moved, erased)

    def _move_to_junk(self, stored: Stored) -> None:
        self._doveadm.change_keyword("add", RECALLED, stored.owner, *stored.query)
        if RECALL_UNDONE in stored.flags:
            self._doveadm.change_keyword("remove", RECALL_UNDONE, stored.owner, *stored.query)
        self._doveadm.move(stored, self._junk_folder(stored.owner))

    def _move_back(self, stored: Stored, folder: str) -> None:
        owner = stored.owner
        self._doveadm.change_keyword("add", RECALL_UNDONE, owner, *stored.query)
        self._doveadm.move(stored, folder if folder in self._folders(owner) else "INBOX")
        # Only now: in Junk without it, the copy could be taken for one that its owner put there.
        self._doveadm.change_keyword("remove", RECALLED, owner, "keyword", RECALL_UNDONE)

    def _why_left(self, entry: HistoryEntry, stored: Stored) -> str:
        folder = self._roles.of(stored.folder)
        if folder.role is Role.JUNK:
            return "it is in Junk already"
        if folder.is_silent or "\\deleted" in stored.flags:
            return "it is deleted, or among the sent"
        if _has_said(HAM, entry.reports, {*_names(stored.owner), EVERYONE}):
            return "it was reported as good"
        return ""

    def _read(self, stored: Stored) -> ReturnedMail:
        return ReturnedMail(self._doveadm.content(stored), self._key)

    def _junk_folder(self, user: str) -> str:
        folders = self._folders(user)
        junk = [name for name in folders if self._roles.of(name).role is Role.JUNK]
        if not junk:
            self._doveadm.create_folder(user, "Junk")
            folders.append("Junk")
        return "Junk" if "Junk" in junk or not junk else junk[0]


def _possible_users(entries: Iterable[HistoryEntry]) -> list[str]:
    addresses = {address for entry in entries for address in entry.row.recipients}
    return sorted({name for address in addresses for name in _names(address)})


def _names(address: str) -> set[str]:
    """A site may name its users with a domain or without."""
    return {fold_user(address), fold_user(address).partition("@")[0]} - {EVERYONE}


def _has_said(label: str, reports: Iterable[StoredReport], users: set[str]) -> bool:
    return any(r.label == label and not r.inferred and r.user in users for r in reports)
