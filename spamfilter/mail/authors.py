"""Every address that a message's From fields claim, however they are disguised.

Mail programs differ in which one they show, so a check for forgery or a deny entry must see all.
"""

import re
from itertools import chain, islice
from typing import NamedTuple

from spamfilter.mail import budgets
from spamfilter.mail.decoding import decode_field
from spamfilter.mail.domains import canonical, domain_name
from spamfilter.mail.message import Message, without_comments
from spamfilter.mail.sender import ADDRESS_CHARACTERS, split_mailbox, without_prose

_FROM_FIELD = re.compile(rb"[Ff][Rr][Oo][Mm]\s*+:(.*+(?>\n[ \t].*+)*+)")
_LATER_FROM_FIELD = re.compile(b"\n" + _FROM_FIELD.pattern)
# Nearly all mail: one plain address, alone or behind a name that holds no syntax.
_USUAL = re.compile(
    r'(?P<name>(?:"[^"\\@]*+"|[^"\\@<>()]*+) ?<)?'
    r"(?P<address>[\w.+=-]{1,64}+@[\w-]{1,63}+(?>\.[\w-]{1,63}+)*+)(?(name)>)",
    re.ASCII,
)
_QUOTED_PART = re.compile(r'(?<![^\s<,])"([\w.+-]++)"(?=@)|(?<=@)["\[]([\w.-]++)["\]]')
_AFTER_AT = re.compile(r"@[^<>,;:@]*+")
_SPACE_AROUND_SIGNS = re.compile(r" ?([@.]) ?")  # RFC 5322, section 4.4
_ADDRESS = re.compile(r'(?<![^\s<>(),;:"@])([^\s<>(),;:"@]*+)(?=@\.*+([\w.\x80-\U0010ffff-]++))')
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
    data, end = message.data, message.header.end
    fields = chain([_FROM_FIELD.match(data, 0, end)], _LATER_FROM_FIELD.finditer(data, 0, end))
    matches = islice(filter(None, fields), budgets.AUTHORS + 1)
    values = [b" ".join(budgets.both_ends(match[1], budgets.FROM_BYTES)) for match in matches]
    texts = [" ".join(value.decode(errors="surrogateescape").split()) for value in values]
    is_one_field = (
        message.is_well_formed
        and end <= budgets.HEADER_BYTES
        and len(values) == 1
        and len(values[0]) < budgets.FIELD_CHARACTERS
    )
    usual = _USUAL.fullmatch(texts[0]) if is_one_field else None
    if usual and len(usual["address"]) <= ADDRESS_CHARACTERS:
        return Authors((usual["address"].lower(),), is_sole=True)
    claims = dict.fromkeys(claim for text in texts for claim in _claims(text))
    cleaned = (_address(*claim) for claim in islice(claims, budgets.AUTHOR_ADDRESSES))
    authors = Authors(tuple(dict.fromkeys(filter(None, cleaned))))
    return authors._replace(
        is_sole=is_one_field and _is_sole(texts[0], authors.addresses),
        is_complete=len(claims) <= budgets.AUTHOR_ADDRESSES
        and max(len(values), len(authors.domains)) <= budgets.AUTHORS
        and all(len(value) <= budgets.FROM_BYTES for value in values),
    )


def _is_sole(value: str, addresses: tuple[str, ...]) -> bool:
    """Whether the field has exactly one address, and `split_mailbox` finds the same one.

    Authentication of this address is credited to the address that `split_mailbox` gives.
    """
    sender, bare = split_mailbox(value)[1], without_prose(value)
    return (
        addresses == (canonical(sender),)
        and len(sender) <= ADDRESS_CHARACTERS
        and bare.count("@") == bare.lower().count(sender) > 0
        and bare.count("<") <= 1
        and value.count("<") == without_comments(value).count("<")  # not all programs know comments
    )


def _claims(value: str) -> list[tuple[str, str]]:
    """Each local part and domain. If the field has no address, those in its display name count."""
    value = _QUOTED_PART.sub(r"\1\2", value)
    # Some programs end a domain at a comment or a space, and others join what lies on both sides.
    apart = without_prose(value.replace("(", " ("))
    joined = _AFTER_AT.sub(lambda match: match[0].replace(" ", ""), apart)
    claims = [claim for text in dict.fromkeys([apart, joined]) for claim in _claims_in(text)]
    return claims or _claims_in(decode_field(value))


def _claims_in(text: str) -> list[tuple[str, str]]:
    return _ADDRESS.findall(_SPACE_AROUND_SIGNS.sub(r"\1", " ".join(text.lower().split())))


def _address(local: str, text: str) -> str:
    """The cleaned address, or empty if `text` does not begin with a valid domain.

    Where only the start of `text` is a domain, that is what a reader would see, so it is used.
    """
    start = _ASCII_START.match(text)
    domain = domain_name(text.rstrip(".")) or domain_name(start[0].rstrip(".") if start else "")
    return f"{local}@{domain}".encode(errors="replace").decode() if domain else ""
