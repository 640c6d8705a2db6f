"""Domain names, and their registered domains by the public suffix list that a library ships."""

import re
from collections import defaultdict
from functools import cache, lru_cache
from pathlib import Path

from publicsuffixlist import PSLFILE, PublicSuffixList

from spamfilter.mail.links import split_url

_RULE = re.compile(r"\n([^/\s]\S*\.(\S+))")
_PUNYCODE_LABEL = re.compile(r"(?<![^.])xn--([a-z0-9-]{1,59})(?![^.])")


def in_unicode(host: str) -> str:
    """A label that is not valid punycode stays as it is."""
    return _PUNYCODE_LABEL.sub(_decoded, host) if "xn--" in host else host


def _decoded(label: re.Match[str]) -> str:
    try:
        return label[1].encode().decode("punycode").encode().decode()  # no lone surrogate
    except UnicodeError:
        return label[0]


def canonical(address: str) -> str:
    """One spelling for an address in lower case: its domain in punycode, with no final dot."""
    if address.isascii() and not address.endswith("."):
        return address
    local, at, domain = address.rpartition("@")
    return local + at + (domain_name(domain) or domain)


def is_within(domain: str, parent: str) -> bool:
    return domain == parent or domain.endswith(f".{parent}")


def is_aligned(one: str, other: str, is_strict: bool = False) -> bool:
    """RFC 7489, section 3.1."""
    return one == other if is_strict else registered_domain(one) == registered_domain(other)


def is_ip_address(host: str) -> bool:
    """For a host from `links.split_url`. No top-level domain is a number."""
    return host.startswith("[") or host.rpartition(".")[2].isdigit()


@lru_cache(maxsize=4096)
def registered_domain(host: str) -> str:
    """The host's public suffix and one label more. An IP address, or a suffix, is its own."""
    if is_ip_address(host):
        return host
    name = in_unicode(host)
    domain = _suffixes(name.removesuffix(".").rpartition(".")[2].lower()).privatesuffix(name)
    return ".".join(host.split(".")[-1 - domain.count(".") :]) if domain else host


@lru_cache(maxsize=256)
def _suffixes(top_level: str) -> PublicSuffixList:
    """One list for each top-level domain, since the library is slow to parse them all."""
    return PublicSuffixList(_rules().get(top_level, []), accept_encoded_idn=False)


@cache
def _rules() -> dict[str, list[str]]:
    """By their last label. A rule of one label is left out: any top-level domain is a suffix."""
    rules = defaultdict(list)
    for rule, top_level in _RULE.findall(Path(PSLFILE).read_text(encoding="utf-8")):
        rules[top_level].append(rule)
    return rules


# Domain names from a message, made fit for a query.

NAME_CHARACTERS = 253  # RFC 1035, section 2.3.4, without the lengths at both ends
_DOMAIN = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_URL_SYNTAX = re.compile(r"(?=[\0-\x7f])[^\w.-]")


def domain_name(text: str) -> str:
    """In lower case and punycode, with no final dot. Empty if the text is no domain."""
    if len(text) > NAME_CHARACTERS:
        return ""
    if not text.isascii():
        text = "" if _URL_SYNTAX.search(text) else split_url(f"http://{text}")[1]
    name = text.lower().removesuffix(".")
    return name if _DOMAIN.fullmatch(name) else ""
