"""Every address that a message's From fields claim, however they are disguised.

Mail programs differ in which one they show, so a check for forgery or a deny entry must see all.
"""

import re
from itertools import islice
from typing import NamedTuple

from spamfilter.mail import budgets
from spamfilter.mail.decoding import decode_field
from spamfilter.mail.domains import domain_name
from spamfilter.mail.message import Message, without_comments

_FROM_FIELD = re.compile(rb"\nfrom\s*+:(.*+(?:\n[ \t].*+)*+)", re.I)
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*+("?)')
_SPACE_AROUND_SIGNS = re.compile(r" ?([@.]) ?")  # RFC 5322, section 4.4
_ADDRESS = re.compile(r'(?<![^\s<>(),;:"@])([^\s<>(),;:"@]*+)(?=@([\w.\x80-\U0010ffff-]++))')
_ASCII_START = re.compile(r"[a-z0-9._-]*")


class Authors(NamedTuple):
    addresses: tuple[str, ...] = ()  # in lower case, with their domains as `domain_name` gives them
    is_sole: bool = False  # one From field with one address, which every mail program would show
    is_complete: bool = True  # if not, there is more in From than the budgets allow

    @property
    def domains(self) -> list[str]:
        return list(dict.fromkeys(address.rpartition("@")[2] for address in self.addresses))


def read_authors(message: Message) -> Authors:
    """From the header's own bytes, since the parsed fields of a long header are only a part."""
    end = message.header.end if message.header.fields else 0
    matches = islice(_FROM_FIELD.finditer(b"\n" + message.data[:end]), budgets.AUTHORS + 1)
    values = [match[1][: budgets.FROM_BYTES + 1] for match in matches]
    texts = [" ".join(value.decode(errors="surrogateescape").split()) for value in values]
    addresses = tuple(dict.fromkeys(address for text in texts for address in _claimed(text)))
    authors = Authors(addresses)
    is_sole = (
        message.is_well_formed
        and end <= budgets.HEADER_BYTES
        and len(values) == len(addresses) == 1
        and len(values[0]) < budgets.FIELD_CHARACTERS
        and (bare := without_prose(texts[0])).count("@") == 1 >= bare.count("<")
    )
    is_complete = max(len(values), len(authors.domains)) <= budgets.AUTHORS and all(
        len(value) <= budgets.FROM_BYTES for value in values
    )
    return Authors(addresses, is_sole, is_complete)


def without_prose(value: str) -> str:
    """A From field without its comments and quoted names, in which an address is only text."""
    value = without_comments(value)
    return _QUOTED.sub(lambda match: "" if match[1] else match[0], value) if '"' in value else value


def _claimed(value: str) -> list[str]:
    """Where a field has no address, a reader is shown its name, so an address in that counts."""
    return _addresses(without_prose(value)) or _addresses(decode_field(value))


def _addresses(text: str) -> list[str]:
    text = _SPACE_AROUND_SIGNS.sub(r"\1", " ".join(text.lower().split()))
    pairs = ((local, _domain(domain)) for local, domain in _ADDRESS.findall(text))
    return [
        f"{local}@{domain}".encode(errors="replace").decode() for local, domain in pairs if domain
    ]


def _domain(text: str) -> str:
    """If the whole is no domain, a reader takes its start for one."""
    start = _ASCII_START.match(text)
    return domain_name(text.rstrip(".")) or domain_name(start[0].rstrip(".") if start else "")
