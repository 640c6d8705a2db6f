"""Takes a campaign out of the mailboxes that it has reached, and puts it back.

The history says which messages are like the specimen. Dovecot says where their copies lie. Each
copy is read, and counts only if it has the identity of such a message, so one that merely shares a
Message-ID is never touched. Each move is noted in the ledger first, which tells the feedback
sources that no user made it. A copy in a public folder goes to the Junk of one user who can see it.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

from msgspec.structs import replace

from spamfilter.classifier.reports import (
    HAM,
    RECALL,
    SPAM,
    fold_user,
    is_same_user,
    user_names,
)
from spamfilter.config import Config
from spamfilter.errors import InputProblem
from spamfilter.feedback.folders import Role
from spamfilter.feedback.meaning import RECALL_UNDONE, RECALLED
from spamfilter.feedback.returned_mail import ReturnedMail
from spamfilter.feedback.sources.doveconf import (
    DoveconfFails,
    inbox_prefix,
    local_folder_roles,
    read_doveconf,
)
from spamfilter.history.campaign import Choice, has_stated, newest_of_each, why_spared
from spamfilter.history.doveadm import Doveadm, DoveadmProblem, Stored
from spamfilter.history.entries import HistoryEntry, Specimen
from spamfilter.ledger import recalls
from spamfilter.ledger.intake import submit
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.precedence import StoredEntry
from spamfilter.ledger.recalls import Move, Recall

MOST_TAUGHT = 5  # copies; the model takes more of them for a run of spam, and learns no more
_CLOCK_SLACK_SECONDS = 3600  # between this host's clock and the mail store's
_FOLDER_SOURCES = ("maildir", "imap")
_IDENTITY = re.compile(r"\bid=([0-9a-f]{32})")


class Copy(NamedTuple):
    entry: HistoryEntry
    stored: Stored
    why_left: str  # empty if it is to be moved


class Recalled(NamedTuple):
    number: int  # of the recall; 0 if it changed nothing
    moved: int
    taught: int


class Recaller:
    def __init__(self, config: Config, ledger: Ledger) -> None:
        self.search_fault = ""  # why `locate` may have missed a folder
        self._ledger = ledger
        self._key = ledger.stamp_key()
        self._doveadm = Doveadm(config)
        self._roles = local_folder_roles(config)
        self._junk = "Junk"
        with suppress(DoveconfFails):  # and then doveadm will say why
            self._junk = inbox_prefix(read_doveconf(config.feedback.dovecot_config)) + "Junk"
        self._folders = cache(self._doveadm.folders)

    def locate(self, entries: list[HistoryEntry], specimen: Specimen, choice: Choice) -> list[Copy]:
        if not entries:
            return []
        # An alias hides who got a message, so all mailboxes are searched if Dovecot lists them.
        users = self._doveadm.all_users() or _possible_users(entries)
        since = int(min(entry.row.time for entry in entries)) - _CLOCK_SLACK_SECONDS
        by_message = newest_of_each(entries)
        message_ids = {entry.row.message_id for entry in entries} - {""}

        def is_candidate(stored: Stored) -> bool:
            return stored.message_id in message_ids or bool(by_message.keys() & _claimed(stored))

        query = "savedsince", str(since)
        visible = self._doveadm.visible_messages(users, *query)
        own = list(filter(is_candidate, self._doveadm.messages(users, *query)))
        self.search_fault = self._doveadm.search_fault
        # A folder that its owner shares is dealt with as the owner's.
        private = {stored.folder_guid for stored in own}
        public = _by_copy(
            stored for stored in filter(is_candidate, visible) if stored.folder_guid not in private
        )
        copies = []
        for views, is_public in (*(([s], False) for s in own), *((v, True) for v in public)):
            if entry := by_message.get(self._read(views[0]).identity):
                stored, why = self._choose(entry, views) if is_public else (views[0], "")
                why, readers = why or self._why_left(stored), {view.owner for view in views}
                why = why or why_spared(entry, readers, specimen, choice)
                copies.append(Copy(entry, stored, why))
        return copies

    def apply(self, specimen: Specimen, copies: Iterable[Copy], teaches: bool) -> Recalled:
        to_move = [copy for copy in copies if not copy.why_left]
        # Noted first, so that a recall that is cut short can be undone too.
        moves = [Move(c.entry.row.message, c.stored.owner, c.stored.folder) for c in to_move]
        recall = recalls.add_recall(self._ledger, moves)
        distinct = list({copy.entry.row.message: copy.stored for copy in to_move}.values())
        mails = [specimen.mail] if specimen.mail and teaches else []
        mails += map(self._read, distinct[: MOST_TAUGHT - len(mails)] if teaches else [])
        reports = [replace(mail.report(SPAM, RECALL), time=recall.time) for mail in mails]
        tally = submit(self._ledger, reports)
        advice = f"run it again for the rest, or undo it with --undo {recall.number}"
        _move_each(
            [(c.stored, self._move_to_junk) for c in to_move], f"The recall is unfinished: {advice}"
        )
        # A report that only confirms a guess counts as known, but is stored, and so can be undone.
        if not to_move and not self._ledger.stated_at(recall.time, RECALL):
            recalls.drop_recall(self._ledger, recall.number)
            return Recalled(0, 0, 0)
        return Recalled(recall.number, len(to_move), tally.total() - tally[SPAM, "known"])

    def undo(self, number: int) -> Recalled:
        """Copies that a user has since moved, deleted or reported as spam stay as they are."""
        if not (recall := recalls.find_recall(self._ledger, number)):
            known = ", ".join(map(str, recalls.recall_numbers(self._ledger))) or "none"
            raise InputProblem(
                f"recall {number} is unknown, or undone; those that can be undone: {known}"
            )
        misread = self._misread_moves(recall)
        erased = self._ledger.erase([], without_tombstones=misread)
        to_move = self._still_in_junk(recall)
        recalls.add_moves_back(self._ledger, number, [move for _, move in to_move])
        back = [(stored, partial(self._move_back, folder=move.folder)) for stored, move in to_move]
        _move_each(back, "Run it again for the rest")
        if self._doveadm.search_fault:
            raise DoveadmProblem(f"a mailbox failed ({self._doveadm.search_fault}): run it again")
        taught = self._ledger.stated_at(recall.time, RECALL)
        erased += self._ledger.erase([], without_tombstones=taught)
        recalls.drop_recall(self._ledger, number)
        return Recalled(number, len(to_move), erased)

    def _misread_moves(self, recall: Recall) -> list[StoredEntry]:
        """The spam reports that were really this recall's own moves into Junk.

        Older versions stored such a report where a Maildir hid the recall's keyword. They can be
        recognised because an owner cannot move a recalled copy into Junk without first rescuing it.
        """
        entries, misread = self._ledger.stored_about(m.message for m in recall.moves), set()
        for message, owner, _ in recall.moves:
            by_owner = [
                r for r in entries[message] if r.time >= recall.time and is_same_user(owner, r.user)
            ]
            if not any(report.label == HAM and not report.inferred for report in by_owner):
                misread |= {r for r in by_owner if r.label == SPAM and r.source in _FOLDER_SOURCES}
        return list(misread)

    def _still_in_junk(self, recall: Recall) -> list[tuple[Stored, Move]]:
        moves = defaultdict(list)
        for move in recall.moves:
            moves[move.owner, move.message].append(move)
        reports = self._ledger.about(message for _, message in moves)
        owners, messages = sorted({owner for owner, _ in moves}), {m for _, m in moves}
        since = str(int(recall.time) - _CLOCK_SLACK_SECONDS)
        saved = self._doveadm.messages(owners, "savedsince", since) if owners else []
        in_junk = []
        # Junk may also hold a copy that was there before the recall, and so has a lower UID.
        for stored in sorted(saved, key=lambda s: (RECALLED in s.flags, int(s.uid)), reverse=True):
            claimed = _claimed(stored)
            is_candidate = RECALLED in stored.flags or not claimed or claimed & messages
            is_in_junk = self._roles.of(stored.folder).role is Role.JUNK
            if is_candidate and is_in_junk and "\\deleted" not in stored.flags:
                message = self._read(stored).identity
                left = moves[stored.owner, message]
                if left and not has_stated(SPAM, reports[message], user_names(stored.owner)):
                    in_junk.append((stored, left.pop()))
        return in_junk

    def _choose(self, entry: HistoryEntry, views: list[Stored]) -> tuple[Stored, str]:
        """Picks who moves a public copy, a recipient if possible, or says why nobody may."""
        recipients = _possible_users([entry])
        views = sorted(
            views, key=lambda view: (fold_user(view.owner) not in recipients, view.owner)
        )
        mover = next(filter(self._doveadm.may_move, views), None)
        return mover or views[0], "" if mover else "no user may take it out of this folder"

    def _move_to_junk(self, stored: Stored) -> None:
        self._doveadm.change_keyword("add", RECALLED, stored.owner, *stored.query)
        if RECALL_UNDONE in stored.flags:
            self._doveadm.change_keyword("remove", RECALL_UNDONE, stored.owner, *stored.query)
        self._doveadm.move(stored, self._junk_folder(stored.owner))

    def _move_back(self, stored: Stored, folder: str) -> None:
        owner = stored.owner
        self._doveadm.change_keyword("add", RECALL_UNDONE, owner, *stored.query)
        self._doveadm.move(stored, folder if folder in self._folders(owner) else "INBOX")
        # Remove the keyword only after the move. In Junk without it, the copy would look like the
        # owner's own spam report.
        self._doveadm.change_keyword("remove", RECALLED, owner, "keyword", RECALL_UNDONE)

    def _why_left(self, stored: Stored) -> str:
        folder = self._roles.of(stored.folder)
        if folder.role is Role.JUNK:
            return "it is in Junk already"
        if folder.is_silent or "\\deleted" in stored.flags:
            return "it is deleted, or among the sent"
        return ""

    def _read(self, stored: Stored) -> ReturnedMail:
        return ReturnedMail(self._doveadm.content(stored), self._key)

    def _junk_folder(self, user: str) -> str:
        folders = self._folders(user)
        junk = [name for name in folders if self._roles.of(name).role is Role.JUNK]
        if not junk:
            self._doveadm.create_folder(user, self._junk)
            folders.append(self._junk)
        return self._junk if self._junk in junk or not junk else junk[0]


def _move_each(moves: Sequence[tuple[Stored, Callable[[Stored], None]]], advice: str) -> None:
    """A mailbox that fails does not keep the copies in the others from being moved."""
    problems = {}
    for stored, move in moves:
        try:
            move(stored)
        except DoveadmProblem as problem:
            problems[stored.owner] = problem
    if problems:
        cause = next(iter(problems.values()))
        raise DoveadmProblem(
            f"all copies were moved but those of {', '.join(problems)}, where {cause}. {advice}"
        )


def _claimed(stored: Stored) -> set[bytes]:
    """The identities that its stamps give, unverified."""
    return set(map(bytes.fromhex, _IDENTITY.findall(stored.stamp)))


def _by_copy(views: Iterable[Stored]) -> list[list[Stored]]:
    """Groups the users' views of a public folder by message.

    With per-user control files, the folder's GUID and UIDs differ between users, so the key is the
    folder's name and the message's GUID.
    """
    grouped: defaultdict[tuple[str, str], list[Stored]] = defaultdict(list)
    for view in views:
        grouped[view.folder, view.guid].append(view)
    return list(grouped.values())


def _possible_users(entries: Iterable[HistoryEntry]) -> list[str]:
    addresses = {address for entry in entries for address in entry.row.recipients}
    return sorted({name for address in addresses for name in user_names(address)})
