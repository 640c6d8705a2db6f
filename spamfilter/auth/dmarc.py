"""Whose domains a message's From fields claim, and their DMARC policies."""

import re
from typing import NamedTuple

from dmarc import DMARC, DMARCAlignment, RecordSyntaxError

from spamfilter.auth import limits
from spamfilter.auth.resolver import Queries
from spamfilter.auth.results import DmarcPolicy
from spamfilter.mail.budgets import FIELD_CHARACTERS, HEADER_BYTES
from spamfilter.mail.domains import domain_name, registered_domain
from spamfilter.mail.extract import Extract
from spamfilter.mail.message import Message, without_comments
from spamfilter.mail.sender import read_sender

# Whose domains a message's From fields claim.

_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*+("?)')
_SPACE_AROUND_AT = re.compile(r"\s*+@\s*+")  # RFC 5322, section 4.4
_ADDRESS = re.compile(r'(?<![^\s<>,;:])[^\s<>,;:@]*+@[^\s<>,;:"]*+')
_READ_CHARACTERS = 4 * FIELD_CHARACTERS  # of each end of a From field; names may be encoded words


class Authors(NamedTuple):
    domains: list[str]
    is_sole: bool  # one From field with one address, which every mail client would show


def read_authors(message: Message, extract: Extract) -> Authors:
    """The first domain is that of the address which the other checks take for the sender's."""
    sender = read_sender(extract.headers, ()).address
    values = [value for name, value in message.header.fields if name == "from"]
    texts = list(map(_without_prose, values[: limits.AUTHOR_DOMAINS]))
    addresses = [address for text in texts for address in _ADDRESS.findall(text.lower())]
    domains = dict.fromkeys(
        domain_name(address.rpartition("@")[2])
        for address in [sender, *addresses[: 2 * limits.AUTHOR_DOMAINS]]
        if "@" in address
    )
    is_sole = (
        message.is_well_formed
        and message.header.end <= HEADER_BYTES  # or some fields were not read
        and len(values) == 1
        and len(values[0]) < FIELD_CHARACTERS
        and set(addresses) == {sender}
        and sender.count("@") == 1
        and texts[0].count("<") <= 1
    )
    return Authors(list(filter(None, domains))[: limits.AUTHOR_DOMAINS], is_sole)


def _without_prose(value: str) -> str:
    """A From field without its comments and quoted names, in which an address is only text."""
    if len(value) > 2 * _READ_CHARACTERS:
        value = f"{value[:_READ_CHARACTERS]} {value[-_READ_CHARACTERS:]}"
    text = _QUOTED.sub(lambda found: " " if found[1] else found[0], without_comments(value))
    return _SPACE_AROUND_AT.sub("@", " ".join(text.split()))


# Finds the DMARC policy of a From domain (RFC 7489, section 6.6.3).

_VERSION = re.compile(r"[vV][ \t]*=[ \t]*DMARC1[ \t]*(;|\Z)")
_MILDER = {"reject": "quarantine", "quarantine": "none", "none": "none"}


async def find_policy(queries: Queries, domain: str) -> DmarcPolicy:
    for owner in dict.fromkeys([domain, registered_domain(domain)]):
        texts = await queries.lookup(f"_dmarc.{owner}", "TXT")
        if texts is None:
            return DmarcPolicy(domain, strict_spf=True, strict_dkim=True)  # as the record might say
        if records := list(filter(_VERSION.match, texts)):
            return _read(records[0], domain, owner) if len(records) == 1 else DmarcPolicy(domain)
    return DmarcPolicy(domain)


def _read(text: str, domain: str, owner: str) -> DmarcPolicy:
    # The library refuses a whole record for one piece that is no tag, which the RFC ignores.
    tags = ";".join(piece for piece in text.split(";") if piece.find("=") > 0)
    try:
        record = DMARC().parse_record(tags, domain, strict=False)
    except RecordSyntaxError:
        return DmarcPolicy(domain)
    action = (owner != domain and record.sp.value) or record.p.value
    # Mail outside the sample of pct= gets the next milder action (section 6.6.4). We draw no
    # lots, so that a message always gets the same verdict. The library reads t=y as pct=0.
    return DmarcPolicy(
        domain,
        _MILDER[action] if record.pct < 100 else action,
        record.aspf is DMARCAlignment.STRICT,
        record.adkim is DMARCAlignment.STRICT,
    )
