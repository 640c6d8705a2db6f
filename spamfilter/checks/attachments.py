"""Attachments that run when they are opened, and whatever could not be checked for that."""

from collections.abc import Iterator
from functools import lru_cache

from spamfilter.checks import senders
from spamfilter.checks.base import DOUBT_POINTS, Check, Evidence, Kind, Recipient, Test
from spamfilter.mail.attachments.formats import (
    BOOKMARK,
    DOS_ENDING,
    ENTRY_OF_TYPE,
    PASSWORD_PAGE_ENTRY,
    ending,
)
from spamfilter.mail.attachments.reading import File

_POINTS = 10.0
DANGEROUS_ATTACHMENT = Test(
    "DANGEROUS_ATTACHMENT",
    "A program, script, shortcut or disk image is attached, or is inside an attached file.",
    _POINTS,
    Kind.DANGER,
    is_payload=True,
)
# Not a payload, so a user can excuse it: some banks and clinics send their mail as such a page.
PASSWORD_PAGE = Test("PASSWORD_PAGE", "An attached page asks for a password.", _POINTS, Kind.DANGER)


def _doubt(name: str, description: str) -> Test:
    return Test(name, description, DOUBT_POINTS, Kind.DOUBT)


ARCHIVED_SCRIPT = _doubt("ARCHIVED_SCRIPT", "An attached archive holds scripts, which can be run.")
MACROS = _doubt("MACROS", "An attached document has macros.")
SCRIPTED_PAGE = _doubt("SCRIPTED_PAGE", "An attached page or SVG picture has a script.")
SIGN_IN_PAGE = _doubt(
    "SIGN_IN_PAGE", "A page that a known sender has attached asks for a password."
)
WEB_SHORTCUT = _doubt("WEB_SHORTCUT", "An attached shortcut opens a web page.")
ENCRYPTED_FILE = _doubt(
    "ENCRYPTED_FILE", "An attachment from an unknown sender is encrypted, and could not be checked."
)
UNREAD_FILE = _doubt("UNREAD_FILE", "An attachment could not be checked in full.")
UNREAD_PARTS = _doubt("UNREAD_PARTS", "The message is too large or complex to be checked in full.")
# It starts without points, because much good mail is long or has large photographs.
ABRIDGED = Test("ABRIDGED", "Some of a long text, of many links or of the pictures was not read.")

# What software projects and saved web pages hold.
_SOURCE_CODE = frozenset(
    ("js", "bat", "cmd", "ps1", "psm1", "vbs", "py", "sh", PASSWORD_PAGE_ENTRY)
)
_ALSO_PICTURES = ("img", "one")  # as in a name that is made of a Content-ID


def _find(mail: Evidence) -> Iterator[Test]:
    if mail.extract.is_abridged:
        yield ABRIDGED


def _find_for(mail: Evidence, recipient: Recipient) -> list[Test]:
    if not mail.extract.files and not mail.extract.is_cut:
        return []
    usual, if_expected = mail.once(_both_ways)
    return if_expected if usual != if_expected and _is_expected(mail, recipient) else usual


def _both_ways(mail: Evidence) -> list[list[Test]]:
    return [list(_tests(mail, is_expected)) for is_expected in (False, True)]


def _tests(mail: Evidence, is_expected: bool) -> Iterator[Test]:
    files = mail.extract.files
    listed = _entries(mail.config.policy.dangerous_attachments)
    dangerous = listed & {kind for file in files for kind in _kinds(file)}
    archived = listed & {kind for file in files for kind in _archived_kinds(file)}
    is_encrypted = any(file.is_encrypted for file in files)
    has_page = PASSWORD_PAGE_ENTRY in dangerous
    dangerous |= archived - _SOURCE_CODE if is_expected else archived
    if dangerous - {PASSWORD_PAGE_ENTRY}:
        yield DANGEROUS_ATTACHMENT
    if PASSWORD_PAGE_ENTRY in dangerous and not is_expected:
        yield PASSWORD_PAGE
    seen = {
        SIGN_IN_PAGE: has_page and is_expected,
        MACROS: any(file.has_macros for file in files),
        ARCHIVED_SCRIPT: bool(archived - dangerous),
        SCRIPTED_PAGE: any(file.has_script for file in files),
        WEB_SHORTCUT: "url" in listed and any(file.sniffed_type == BOOKMARK for file in files),
    }
    unseen = {
        UNREAD_PARTS: mail.extract.is_cut,
        UNREAD_FILE: any(file.is_unread and not file.is_encrypted for file in files),
        ENCRYPTED_FILE: is_encrypted and not is_expected,
    }
    # Only the first doubt of each group: one odd archive can raise all, whose sum would junk it.
    for doubts in (seen, unseen):
        yield from [test for test, is_found in doubts.items() if is_found][:1]


def _is_expected(mail: Evidence, recipient: Recipient) -> bool:
    return mail.is_known or senders.is_reply(mail, recipient)


@lru_cache(maxsize=1)
def _entries(setting: tuple[str, ...]) -> frozenset[str]:
    return frozenset(entry.lower().lstrip(".") for entry in setting) - {""}


def _kinds(file: File) -> set[str]:
    if file.sniffed_type == BOOKMARK:
        return set()
    harmless = _ALSO_PICTURES if file.sniffed_type.startswith("image/") else ()
    by_name = {ending(file.name)} - {DOS_ENDING, *harmless}
    return {ENTRY_OF_TYPE.get(file.sniffed_type, ""), *by_name, *file.inner_kinds}


def _archived_kinds(file: File) -> set[str]:
    kinds = set(map(ending, file.inner_names)) - {DOS_ENDING}
    if ending(file.name) == "epub":  # a reader opens it, and nothing runs its pages' scripts
        kinds -= {"js"}
    return kinds | {PASSWORD_PAGE_ENTRY} if file.asks_for_password else kinds


_DOUBTS = (
    MACROS,
    ARCHIVED_SCRIPT,
    SIGN_IN_PAGE,
    SCRIPTED_PAGE,
    WEB_SHORTCUT,
    ENCRYPTED_FILE,
    UNREAD_PARTS,
    UNREAD_FILE,
)
CHECK = Check(
    "Attachments", (DANGEROUS_ATTACHMENT, PASSWORD_PAGE, *_DOUBTS, ABRIDGED), _find, _find_for
)
