"""Follows one folder of a user's mailbox, be it a Maildir or IMAP: what came, and what changed."""

import time
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

from spamfilter.classify.report import IMPORT
from spamfilter.feedback.desk import Desk, delivery_of
from spamfilter.feedback.meaning import ANSWERED, FLAGGED, KEYWORDS, SEEN, Folder, Place, Sighting
from spamfilter.feedback.notebook import Item

# Mail older than this that is in an ordinary folder when we first look is left to the import.
FIRST_LOOK_DAYS = 30
_DAY = 86400


class Listed(NamedTuple):
    """A folder as it is now. Messages flagged as deleted are left out."""

    id: str
    mailbox: str
    user: str
    folder: Folder
    flags: Mapping[str, frozenset[str]]  # by each message's key
    arrival: Callable[[str], float]
    fetch: Callable[[str], bytes | None]  # empty if unfit to learn; None to try again later
    version: str = ""


def reconcile(desk: Desk, listed: Listed) -> bool:
    """Returns whether every message could be read."""
    return _Reconciliation(desk, listed).run()


class _Reconciliation:
    def __init__(self, desk: Desk, listed: Listed) -> None:
        self._desk = desk
        self._listed = listed
        self._now = time.time()
        self._known = desk.notebook.items(listed.id)
        self._is_first_look = desk.notebook.version(listed.id) is None
        self._kept_seconds = desk.config.feedback.kept_days * _DAY

    def run(self) -> bool:
        desk, listed = self._desk, self._listed
        is_complete = True
        for key, flags in listed.flags.items():
            old = self._known.get(key)
            if old and old.flags == flags and not 0 < old.due <= self._now:
                continue
            if item := self._update(key, flags, old):
                desk.note(desk.notebook.put_items, listed.id, {key: item})
            else:
                is_complete = False
        if gone := self._known.keys() - listed.flags.keys():
            desk.note(desk.notebook.drop_items, listed.id, gone)
        desk.note(desk.notebook.set_version, listed.id, listed.version if is_complete else "")
        return is_complete

    def _update(self, key: str, flags: frozenset[str], old: Item | None) -> Item | None:
        listed = self._listed
        if not old and self._is_left_to_import(key):
            return Item(flags)
        new_flags = flags - old.flags if old else flags
        due = old.due if old and SEEN in flags else 0.0
        if SEEN in new_flags and listed.folder.place is not Place.JUNK:
            due = max((self._now if old else listed.arrival(key)) + self._kept_seconds, 1.0)
        is_kept = 0 < due <= self._now
        if old and not is_kept and not new_flags & (KEYWORDS | {ANSWERED, FLAGGED}):
            return Item(flags, old.delivery, due)
        content = listed.fetch(key)
        if not content:
            return None if content is None else Item(flags)
        message = self._desk.read(content)
        delivery = delivery_of(message)
        # A message may get a new key without moving, as when UIDVALIDITY changes.
        twin = old or self._by_delivery.get(delivery)
        if twin:
            new_flags = flags - twin.flags
        elif self._is_first_look:
            new_flags = frozenset()  # nobody knows who set them, or when
        seen = Sighting(listed.folder, not twin, flags, new_flags, is_kept)
        self._desk.observe(listed.mailbox, listed.user, message, seen)
        return Item(flags, delivery, 0.0 if is_kept else due)

    @cached_property
    def _by_delivery(self) -> dict[bytes, Item]:
        return {item.delivery: item for item in self._known.values()}

    def _is_left_to_import(self, key: str) -> bool:
        listed = self._listed
        if not self._is_first_look or self._desk.source == IMPORT:
            return False
        if listed.folder.place is Place.JUNK or listed.folder.category:
            return False
        return listed.arrival(key) < self._now - FIRST_LOOK_DAYS * _DAY
