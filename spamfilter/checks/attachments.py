"""Attachments that run when they are opened, or that ask for a password."""

from collections.abc import Iterator

from spamfilter.checks.base import Check, Evidence, Kind, Test
from spamfilter.mail.attachments.formats import ending
from spamfilter.mail.attachments.reading import File

_POINTS = 10.0
DANGEROUS_ATTACHMENT = Test(
    "DANGEROUS_ATTACHMENT",
    "A program, script, shortcut or disk image is attached, or is inside an attached archive.",
    _POINTS,
    Kind.DANGER,
    is_payload=True,
)
PASSWORD_PAGE = Test(
    "PASSWORD_PAGE", "An attached page asks for a password.", _POINTS, Kind.DANGER, is_payload=True
)
# The entry of `policy.dangerous_attachments` that a file's content stands for, whatever its name.
_ENTRY_OF_TYPE = {
    "application/x-msdownload": "exe",
    "application/x-executable": "elf",
    "application/x-ms-shortcut": "lnk",
    "application/x-iso9660-image": "iso",
    "application/x-vhd": "vhd",
}


def _find(mail: Evidence) -> Iterator[Test]:
    if not (files := mail.extract.files):
        return
    listed = {entry.lower().lstrip(".") for entry in mail.config.policy.dangerous_attachments}
    if any(not listed.isdisjoint(_kinds(file)) for file in files):
        yield DANGEROUS_ATTACHMENT
    if "password-page" in listed and any(file.asks_for_password for file in files):
        yield PASSWORD_PAGE


def _kinds(file: File) -> set[str]:
    endings = map(ending, (file.name, *file.inner_names))
    return {_ENTRY_OF_TYPE.get(file.sniffed_type, ""), *endings} - {""}


CHECK = Check((DANGEROUS_ATTACHMENT, PASSWORD_PAGE), _find)
