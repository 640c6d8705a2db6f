"""What a folder is for: by the config, else by the server's special use, else by its name."""

import re
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import NamedTuple, TypeVar

from spamfilter.classifier.reports import SPAM
from spamfilter.config import Config
from spamfilter.feedback import folder_names as names
from spamfilter.mailboxes.messages import SavedMessage

T = TypeVar("T")


class Role(Enum):
    INBOX = "inbox"
    ORDINARY = "ordinary"  # known to be for mail that the user wants
    UNKNOWN = "unknown"  # most likely ordinary, but it may be a trash folder in another language
    JUNK = "junk"
    TRASH = "trash"  # as the config or the server declares
    SENT = "sent"
    SILENT = "silent"  # drafts, and whatever is named like a trash folder


class Folder(NamedTuple):
    role: Role
    category: str = ""

    @property
    def is_silent(self) -> bool:
        """Whether a message in this folder gets no label."""
        return self.role in (Role.TRASH, Role.SENT, Role.SILENT)

    @property
    def keeps_mail(self) -> bool:
        return self.role in (Role.INBOX, Role.ORDINARY)


# RFC 6154, by precedence. All, Flagged and Important are views of mail in other folders.
_ROLE_OF_USE = {
    "\\trash": Role.TRASH,
    "\\sent": Role.SENT,
    **dict.fromkeys(("\\drafts", "\\all", "\\flagged", "\\important"), Role.SILENT),
    "\\junk": Role.JUNK,
    "\\archive": Role.ORDINARY,
}
_PREFIXES = ("inbox", "[gmail]", "[google mail]")
_SEPARATORS = re.compile(r"[./]")


class FolderRoles:
    def __init__(self, config: Config, special_uses: Mapping[str, Iterable[str]] = {}) -> None:
        """`special_uses` is by folder name, for a source that cannot ask the server each time."""
        feedback = config.feedback
        self._special_uses = {_levels(name): uses for name, uses in special_uses.items()}
        self._configured = {
            _levels(name): Folder(Role.ORDINARY, category)
            for category, folders in config.categories.items()
            for name in folders
            if not name.startswith("/")
        }
        for role, folders in (
            (Role.JUNK, feedback.junk_folders),
            (Role.TRASH, feedback.trash_folders),
        ):
            self._configured |= dict.fromkeys(map(_levels, folders), Folder(role))
        self._is_trash_configured = bool(feedback.trash_folders)

    def of(self, name: str, special_uses: Iterable[str] = ()) -> Folder:
        """`name` is as a mail client shows it, with either "." or "/" between levels."""
        levels = _levels(name)
        if levels in self._configured:
            return self._configured[levels]
        uses = {use.lower() for use in (*special_uses, *self._special_uses.get(levels, ()))}
        role = next((role for use, role in _ROLE_OF_USE.items() if use in uses), None)
        if role is None and len(levels) > 1 and self.of("/".join(levels[:-1])).role is Role.TRASH:
            role = Role.TRASH
        role = role or _by_name(levels)
        return Folder(Role.ORDINARY if role is Role.UNKNOWN and self._is_trash_configured else role)


def folders_to_watch(mailbox: Mapping[T, Folder]) -> dict[T, Folder]:
    """The folders of one mailbox that can give labels.

    If the mailbox has a declared trash folder, an unknown folder cannot be the trash, and counts as
    ordinary. Junk comes last, so that a message found in two places counts as copied into Junk.
    """
    has_trash = any(folder.role is Role.TRASH for folder in mailbox.values())
    return {
        key: Folder(Role.ORDINARY) if has_trash and folder.role is Role.UNKNOWN else folder
        for key, folder in sorted(mailbox.items(), key=lambda item: item[1].role is Role.JUNK)
        if folder.role is Role.SENT or not folder.is_silent
    }


def _by_name(levels: tuple[str, ...]) -> Role:
    if not levels:
        return Role.INBOX
    if len(levels) == 1 and levels[0] in names.JUNK:
        return Role.JUNK
    if levels[0] in names.UNSENT or not names.TRASH.isdisjoint(levels):
        return Role.SILENT
    if levels[0] in names.SENT:
        return Role.SENT
    words = {*levels, *re.findall(r"\w+", " ".join(levels))}
    if not names.JUNK.isdisjoint(words):
        # "Junk-2025" and "Projects/Spam" may hold spam or not, but "Not spam" is clear.
        return Role.SILENT if names.NOT_JUNK.isdisjoint(words) else Role.ORDINARY
    return Role.ORDINARY if levels[0] in names.ARCHIVE else Role.UNKNOWN


def _levels(name: str) -> tuple[str, ...]:
    levels = tuple(names.folded(level) for level in _SEPARATORS.split(name) if level)
    return levels[1:] if levels and levels[0] in _PREFIXES else levels


def as_labelled(message: SavedMessage, label: str) -> SavedMessage:
    """Returns the message, marked as skipped if its folder or Gmail label contradicts `label`.

    This keeps an export of a whole account from being learned under one label.
    """
    gmail_labels = set(map(names.folded, message.gmail_labels))
    places = gmail_labels.union(map(names.folded, message.mailboxes))
    if message.skipped:
        return message
    if label == SPAM and gmail_labels and gmail_labels.isdisjoint(names.JUNK):
        return SavedMessage(message.name, skipped="not-spam")
    if label != SPAM and not (places.isdisjoint(names.JUNK) and places.isdisjoint(names.TRASH)):
        return SavedMessage(message.name, skipped="spam-or-trash")
    return message
