"""Finds the mail files at a path: in a Maildir, a mail program's tree, or a plain folder."""

import errno
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

FOLDER_DEPTH = 100
_INDEX_FILE = re.compile(
    r"\..*|dovecot[.-].*|courier.*|cyrus\..*|maildir(?:folder|size)|subscriptions|index"
    r"|table_of_contents|thumbs\.db|desktop\.ini|.*\.(?:msf|lock|idx|index|toc|swp|plist|emlxpart)",
    re.I | re.S,
)
_UNFINISHED_FILE = re.compile(r".*(?:\.(?:tmp|part|partial|crdownload|filepart)|~)", re.I | re.S)
# Apple Mail keeps attachments beside their messages, and Thunderbird a copy for desktop search.
_PARTS_OF_MAIL = re.compile(r"(?:^|/)Data/(?:\d/)*Attachments/|\.mozmsgs/")
_MAILBOX_FOLDER = re.compile(r"([^/]+)\.(?:mbox|sbd)(?=/)")


class MailFile(NamedTuple):
    path: str
    is_single: bool  # known to be one message, whatever it looks like
    skipped: str = ""
    is_delivered: bool = False  # into a Maildir, so whole and never to change
    mailboxes: tuple[str, ...] = ()  # see `mailboxes_in`
    must_be_mail: bool = False  # or else text without a header is read as a body


def split_maildir_name(name: str) -> tuple[str, str]:
    """The key, which lasts through a rename, and the letters of the flags."""
    key, _, letters = name.partition(":2,")
    return key, letters


def _is_maildir(path: str) -> bool:
    return any(os.path.isdir(os.path.join(path, name)) for name in ("cur", "new"))


def mail_files(path: str) -> Iterator[MailFile]:
    """In the order of their names. Of a Maildir, only its own mail: its .Junk is not its inbox."""
    if os.path.isdir(path):
        return _files_below(path, "")
    return iter([MailFile(path, path.lower().endswith(".eml"))])


def skip_by_path(relative: str) -> str:
    name = relative.rpartition("/")[2]
    if _INDEX_FILE.fullmatch(name) or _PARTS_OF_MAIL.search(relative):
        return "index-file"
    return "half-written" if _UNFINISHED_FILE.fullmatch(name) else ""


def mailboxes_in(relative: str) -> tuple[str, ...]:
    """The names of the mailboxes that a file's path shows, below the folder that was given.

    Apple Mail has Junk.mbox/, and Thunderbird has Junk.sbd/ and a file named Junk.
    """
    own_name = relative.rpartition("/")[2].removesuffix(".mbox")
    return (*_MAILBOX_FOLDER.findall(relative), *[own_name] * ("." not in own_name))


def _files_below(path: str, relative: str) -> Iterator[MailFile]:
    if _is_maildir(path):
        yield from _maildir_files(path, mailboxes_in(relative.removesuffix("/")))
    elif relative.count("/") > FOLDER_DEPTH:
        raise OSError(errno.ELOOP, f"Has more than {FOLDER_DEPTH} levels of folders", path)
    else:
        for entry in _entries(path):
            below = relative + entry.name
            if entry.is_dir(follow_symlinks=False):
                if not entry.name.startswith("."):
                    yield from _files_below(entry.path, f"{below}/")
            elif _is_file(entry):
                is_single = entry.name.lower().endswith(".eml")
                yield MailFile(
                    entry.path, is_single, skip_by_path(below), mailboxes=mailboxes_in(below)
                )


def _maildir_files(path: str, mailboxes: tuple[str, ...]) -> Iterator[MailFile]:
    for folder in (os.path.join(path, name) for name in ("cur", "new")):
        for entry in _entries(folder) if os.path.isdir(folder) else ():
            skipped = "index-file" if entry.name.startswith(".") else ""
            if "T" in split_maildir_name(entry.name)[1]:
                yield MailFile(entry.path, True, "deleted")
            else:
                skipped = skipped if _is_file(entry) else "not-mail"
                yield MailFile(entry.path, True, skipped, True, mailboxes)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    return sorted(os.scandir(folder), key=lambda entry: entry.name)


def _is_file(entry: os.DirEntry[str]) -> bool:
    """Reading a pipe would wait for ever. A link that leads nowhere is no file either."""
    return os.path.isfile(entry.path) if entry.is_symlink() else entry.is_file()
