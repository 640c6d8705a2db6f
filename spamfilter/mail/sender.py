"""Who a message says it is from, and what we and trusted servers found out about that."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from spamfilter.mail.budgets import FIELD_CHARACTERS
from spamfilter.mail.decoding import decode_field
from spamfilter.mail.domains import canonical, is_aligned, is_within
from spamfilter.mail.envelope import read_received
from spamfilter.mail.message import Fields, without_comments

ADDRESS_CHARACTERS = 256  # RFC 5321, section 4.5.3.1.3
_ANGLE_ADDRESS = re.compile(r"<([^<>]*)>[^<>]*$")
_BARE_ADDRESS = re.compile(r'(?<![^\s<>(),;:"])[^\s<>(),;:"@]+@[^\s<>(),;:"]+')
_COMMENT_OR_QUOTED = re.compile(r'\((?:[^()\\]|\\.)*\)|"(?:[^"\\]|\\.)*"')
_QUOTED = re.compile(r'"(?>[^"\\]|\\.)*+("?)')
_RESULT = re.compile(r"\s*([a-z-]+)\s*=\s*([a-z]+)")
_VOUCHED_FOR = {
    "dkim": re.compile(r"\sheader\.[di]=(\S+)"),
    "spf": re.compile(r"\ssmtp\.mailfrom=(\S+)"),
    "dmarc": re.compile(r"\sheader\.from=(\S+)"),
}


# "none" is known to be neither a pass nor a failure. Only SPF has "softfail".
Result = Literal["pass", "fail", "softfail", "none", "unknown"]
# A pass, or else what the From domain's policy asks for; "fail" if it asks for nothing.
DmarcResult = Literal["none", "pass", "fail", "quarantine", "reject"]


class Authentication(Struct, frozen=True, omit_defaults=True):
    """What our own DNS checks found. Stored in ledgers, under the same rule as `Extract`."""

    author: Result = "none"  # whether SPF or DKIM confirms the From domain
    spf: Result = "none"
    dkim: Result = "none"
    arc: Result = "none"
    dmarc: DmarcResult = "none"
    signers: tuple[str, ...] = ()  # the domains of the valid DKIM signatures
    spf_domain: str = ""  # if SPF passed
    forwarder: str = ""  # the domain that proves that it passed the message on, by ARC or SRS

    @classmethod
    def from_older_format(cls, test_names: Collection[str]) -> "Authentication":
        """Stamps and reports up to ledger format 3 recorded only the names of the tests."""
        results: dict[str, Any] = {}
        for name, (field, result) in _OLDER_FORMAT.items():
            if name in test_names:
                results[field] = result
        return cls(**results)


UNCHECKED = Authentication()
_OLDER_FORMAT = {
    "SENDER_VERIFIED": ("author", "pass"),
    "SENDER_UNKNOWN": ("author", "unknown"),
    "SPF_PASS": ("spf", "pass"),
    "SPF_FAIL": ("spf", "fail"),
    "SPF_SOFTFAIL": ("spf", "softfail"),
    "DKIM_VALID": ("dkim", "pass"),
    "DKIM_INVALID": ("dkim", "fail"),
    "ARC_SEALED": ("arc", "pass"),
    "DMARC_PASS": ("dmarc", "pass"),
    "DMARC_FAIL": ("dmarc", "fail"),
    "DMARC_QUARANTINE": ("dmarc", "quarantine"),
    "DMARC_REJECT": ("dmarc", "reject"),
}


class Sender(NamedTuple):
    name: str
    address: str
    received: str  # the topmost Received field
    client: str  # the IP address that the message came from; empty if it is not known
    results: Sequence[str] = ()  # such as "dkim=pass", from trusted servers only
    is_authenticated: bool = False
    signers: tuple[str, ...] = ()  # the domains of signatures that we or a trusted server verified
    proven: tuple[str, ...] = ()  # those, and the domains that passed SPF
    forwarder: str = ""

    @property
    def domain(self) -> str:
        return self.address.rpartition("@")[2]


def read_sender(
    fields: Fields,
    trusted_servers: Collection[str],
    ours: Authentication = UNCHECKED,
    client: str = "",
) -> Sender:
    """Without a `client`, it is the one that the topmost Received field names."""
    authors = [value for name, value in fields if name == "from"]
    name, address = split_mailbox(authors[0] if authors else "")
    received = next((value for field, value in fields if field == "received"), "")
    sender = Sender(name, canonical(address), received, client or read_received(received).client)
    if not trusted_servers and ours is UNCHECKED:
        return sender
    results, vouched = _trusted_results(fields, {server.lower() for server in trusted_servers})
    is_vouched_for = (
        any(is_within(sender.domain, domain) for _, domain in vouched if "." in domain)
        # With two authors, a reader may be shown the one that nobody vouched for.
        and set(addresses_in(" ".join(map(without_prose, authors)))) == {address}
        and all(len(author) < FIELD_CHARACTERS for author in authors)  # not cut short
    )
    signers = (*ours.signers, *(domain for method, domain in vouched if method == "dkim"))
    by_spf = (ours.spf_domain, *(domain for method, domain in vouched if method == "spf"))
    return sender._replace(
        results=results,
        is_authenticated=is_vouched_for or ours.author == "pass",
        signers=signers,
        proven=(*signers, *filter(None, by_spf)),
        forwarder=ours.forwarder,
    )


def addresses_in(text: str) -> list[str]:
    """In lower case."""
    return _BARE_ADDRESS.findall(text.lower())


def without_prose(value: str) -> str:
    """A From field without its comments and quoted names, in which an address is only text."""
    return _QUOTED.sub(lambda match: " " if match[1] else match[0], without_comments(value))


def split_mailbox(value: str) -> tuple[str, str]:
    """The display name, and the address in lower case."""
    if "(" in value and (address := _address_beside_comments(value)):
        has_name = "<" in without_comments(value)
        return value.partition("<")[0].strip(' "') if has_name else "", address
    if angle := _ANGLE_ADDRESS.search(value):
        return value[: angle.start()].strip(' "'), angle[1].strip().lower()
    bare = _BARE_ADDRESS.search(value)
    return ("", bare[0].lower()) if bare else (value.strip(), "")


def _address_beside_comments(value: str) -> str:
    """A comment may hold brackets or an address of its own, as in: a@example.org (<>)."""
    text = without_comments(value)
    if angle := _ANGLE_ADDRESS.search(text):
        return angle[1].strip().lower()
    return next(iter(addresses_in(text)), "")


def decode_mailbox(value: str, charset: str) -> str:
    """Decodes and cuts a field such as From, so that `split_mailbox` still finds its real address.

    An encoded word is only ever a name (RFC 2047, section 5), even if it decodes to an address.
    """
    decoded = decode_field(value, charset)
    address = split_mailbox(value)[1][:ADDRESS_CHARACTERS].encode(errors="replace").decode()
    if split_mailbox(decoded[:FIELD_CHARACTERS])[1] == address:
        return decoded[:FIELD_CHARACTERS]
    ending = f" <{address}>"
    return decoded[: FIELD_CHARACTERS - len(ending)] + ending


def _read_results(value: str) -> tuple[str, list[str]]:
    """The server's id and the clauses of an Authentication-Results value (RFC 8601)."""
    text = _COMMENT_OR_QUOTED.sub(_without_syntax, value)
    server, *clauses = text.lower().split(";")
    if len(value) >= FIELD_CHARACTERS:
        clauses = clauses[:-1]  # the cut may have turned a.example.evil.example into a.example
    return server.strip().partition(" ")[0], clauses


def _without_syntax(found: re.Match[str]) -> str:
    """A comment becomes a space, and a quoted string one word that cannot end its clause."""
    return " " if found[0].startswith("(") else re.sub(r'[";\s]', "", found[0])


def _trusted_results(fields: Fields, servers: set[str]) -> tuple[list[str], list[tuple[str, str]]]:
    """The results, and each method that passed with the domain that it vouches for.

    A sender can forge any server's id, but only below our own server's Received field. So only the
    fields above that count, and for each method the topmost.
    """
    results: list[str] = []
    vouched = []
    for name, value in takewhile(lambda field: field[0] != "received", fields):
        server, clauses = _read_results(value) if name == "authentication-results" else ("", [])
        if server not in servers:
            continue
        settled = {result.partition("=")[0] for result in results}
        for method, result, domain in _results_in(clauses):
            if method not in settled:
                results.append(f"{method}={result}")
                vouched += [(method, domain)] if domain else []
    return results, vouched


def _results_in(clauses: list[str]) -> Iterator[tuple[str, str, str]]:
    """Each method, its result, and the domain that it vouches for if it passed."""
    for clause in clauses:
        if result := _RESULT.match(clause):
            pattern = _VOUCHED_FOR.get(result[1]) if result[2] == "pass" else None
            identity = pattern and pattern.search(clause)
            yield result[1], result[2], identity[1].rpartition("@")[2] if identity else ""


def leaves_author_unproven(results_field: str, domain: str) -> bool:
    """Whether a server checked the sender of mail from this domain, and nothing confirmed it."""
    value = " ".join(results_field.split())[:FIELD_CHARACTERS]
    checked = [each for each in _results_in(_read_results(value)[1]) if each[0] in _VOUCHED_FOR]
    is_cut = len(value) == FIELD_CHARACTERS  # a failure may lie behind the cut
    return bool(checked or is_cut) and not any(
        is_aligned(vouched, domain) if vouched else (method, result) == ("dmarc", "pass")
        for method, result, vouched in checked
    )
