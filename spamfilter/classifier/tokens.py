"""What the model sees of a message: runs of tokens, each in a namespace and a group.

A namespace keeps "free" in a subject apart from "free" in a link. Each group gets a fixed share
of the score however many tokens it has, so no one part of a message can drown the others.
"""

import re
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from spamfilter.classifier.words import (
    CASED_WORDS,
    NAMES,
    OUTLINE,
    SHAPES,
    WORDS,
    plain,
    prose_words,
)
from spamfilter.config.settings import ModelOptions
from spamfilter.mail.domains import is_ip_address, registered_domain
from spamfilter.mail.extract import Extract
from spamfilter.mail.links import split_url
from spamfilter.mail.sender import Sender, split_mailbox


class Group(IntEnum):
    UNSHOWN = 0  # HTML tags, link paths, hidden text
    ROUTE = 1  # Received, list and tool headers, and their order
    HEADING = 2  # what the author's program wrote: subject, addresses, and their order
    SENDER = 3  # who it claims to be from, and what does not fit that
    STYLE = 4  # capitals, number shapes, emoticons, link hosts, parts
    OUTLINE = 5  # the look of the first lines, whatever their words
    TEXT = 6


# The group, the namespace, and the tokens. In PAIRED groups, neighbours also count as a pair.
Run = tuple[Group, str, list[bytes]]
PAIRED = (Group.ROUTE, Group.HEADING, Group.TEXT)

_ROUTE, _HEADING = Group.ROUTE, Group.HEADING  # looking up a member is slow in a loop

# These bound the work for one message.
TEXT_WORDS = 20_000  # must fit in the bands of `features`
TOKENS_PER_FIELD = 40
HIDDEN_WORDS = 40
OUTLINE_BYTES = 1000  # about the first screen of text
_STYLE_BYTES = 2000
_FIELD_OUTLINE_BYTES = 80  # about one line of a header
_SHORT_FIELD_CHARACTERS = 100  # a field up to this long is not searched for random strings

_HEADING_FIELDS = frozenset(("from", "to", "cc", "reply-to", "message-id", "date", "content-type"))
_AUTHOR_FIELDS = _HEADING_FIELDS | {"subject", "mime-version", "content-transfer-encoding"}
_OUTLINED_FIELDS = frozenset(("from", "to", "reply-to", "message-id", "date", "content-type"))
# A sender can forge these fields, so they give no tokens. Only `read_sender` reads them.
_RESULT_FIELDS = frozenset(("authentication-results", "arc-authentication-results"))
_SIGNATURE_FIELDS = ("signature", "-seal")
# Base64 or hex as long as a SHA-1 digest in hex, or longer: an ID that will not come again.
_RANDOM_STRING = re.compile(r"(?<![A-Za-z0-9+/=_-])[A-Za-z0-9+/=_-]{40,}")
_CONNECTION = re.compile(r"from \S+ (?:\([^)]*\))?")
_SIGNATURE_TAG = re.compile(r";\s*([acds])=([^;]*)")
_LINK_PATH_CHARACTERS = 1000
_HOST_IN_TEXT = re.compile(r"(?<![\w.-])(?:[a-z0-9-]+\.)+[a-z]{2,}")


class LinkTokens(NamedTuple):
    hosts: set[str]  # with their registered domains and endings
    domains: set[str]  # the registered domains alone
    paths: str
    traits: list[str]


def tokens(extract: Extract, sender: Sender, options: ModelOptions) -> tuple[list[Run], bytes]:
    """The runs, the text last, and the outline, of which every six bytes are a token."""
    text = plain(extract.text)
    # The subject counts as text too, so that each teaches the other.
    subject = plain(next((value for name, value in extract.headers if name == "subject"), ""))
    links = link_tokens(extract)
    runs = _header_runs(extract, options)
    runs += [
        (Group.SENDER, "sender", _encoded(_sender_traits(extract, sender, links.domains))),
        (Group.SENDER, "link", _encoded(links.traits)),
        (Group.STYLE, "style", _style(text[:_STYLE_BYTES])),
        (Group.STYLE, "host", _encoded(links.hosts)),
        (Group.STYLE, "part", _encoded(extract.parts)),
        (Group.STYLE, "attachment", plain(" ".join(extract.attachments)).translate(WORDS).split()),
        (Group.UNSHOWN, "markup", plain(extract.markup).translate(WORDS).split()),
        (Group.UNSHOWN, "path", plain(links.paths).translate(WORDS).split()),
        (Group.UNSHOWN, "hidden", _hidden_tokens(extract.hidden)),
        (Group.TEXT, "text", prose_words(subject + b"\n" + text, options)[:TEXT_WORDS]),
    ]
    return runs, text[:OUTLINE_BYTES].translate(OUTLINE)


def _header_runs(extract: Extract, options: ModelOptions) -> list[Run]:
    runs: list[Run] = []
    names = []
    is_first_hop = True
    for name, value in extract.headers:
        if name == "received":
            # Of our own server's Received field, use only the "from" clause: a milter sees no more.
            if is_first_hop and (connection := _CONNECTION.match(value)):
                value = connection[0]
            is_first_hop = False
            runs.append((_ROUTE, name, _field_words(value.rpartition(";")[0] or value)))
        elif name in _HEADING_FIELDS:
            if name in _OUTLINED_FIELDS:
                runs.append((_HEADING, f"{name}-outline", _field_outline(name, value)))
            if name != "date":
                runs.append((_HEADING, name, _field_words(_without_random_strings(value))))
        elif name == "subject":
            subject = plain(value)
            runs.append((_HEADING, name, prose_words(subject, options)))
            runs.append((Group.STYLE, "subject-style", _style(subject)))
        elif name in _RESULT_FIELDS:
            continue
        elif name.endswith(_SIGNATURE_FIELDS):
            tags = [text for _, text in _SIGNATURE_TAG.findall(f";{value}")]
            runs.append((_ROUTE, name, _field_words(" ".join(tags))))
        else:
            runs.append((_ROUTE, name, _field_words(_without_random_strings(value))))
        names.append(name)
    # The order of the author's fields is kept apart from that of the others, so that fields copied
    # from good mail do not change the HEADING group.
    runs.append((_HEADING, "field", [name.encode() for name in names if name in _AUTHOR_FIELDS]))
    runs.append((_ROUTE, "route", [name.encode() for name in names if name not in _AUTHOR_FIELDS]))
    return runs


def _field_words(value: str) -> list[bytes]:
    data = value.encode() if value.isascii() else plain(value)
    return data.translate(NAMES).split()[:TOKENS_PER_FIELD]


def _without_random_strings(value: str) -> str:
    return _RANDOM_STRING.sub("", value) if len(value) > _SHORT_FIELD_CHARACTERS else value


def _field_outline(name: str, value: str) -> list[bytes]:
    outline = value.encode()[:_FIELD_OUTLINE_BYTES].translate(OUTLINE)
    short = _without_repeats(outline)
    return [short, outline.partition(b"@")[0]] if name == "message-id" else [short]


@lru_cache(maxsize=4096)
def _without_repeats(outline: bytes) -> bytes:
    return bytes(map(itemgetter(0), groupby(outline)))


def _style(text: bytes) -> list[bytes]:
    """All-caps words, emoticons, and the shapes of numbers: $99.99, 999-999-9999, 99/99/9999."""
    shapes = {
        *text.translate(SHAPES).split(),
        *filter(bytes.isupper, text.translate(CASED_WORDS).split()),
    }
    # The shapes hold the emoticons that have no letter.
    return [*shapes, *(emoticon for emoticon in (b":D", b":P", b":-D", b":-P") if emoticon in text)]


def _hidden_tokens(hidden: str) -> list[bytes]:
    if not hidden:
        return []
    words = plain(hidden).translate(WORDS).split()
    return [b"about %d words" % (1 << len(words).bit_length()), *words[:HIDDEN_WORDS]]


def _encoded(texts: Iterable[str]) -> list[bytes]:
    return list(map(str.encode, texts))


def link_tokens(extract: Extract) -> LinkTokens:
    links = [(*_host_and_path(url), shown) for url, shown in extract.links]
    links += [(*_host_and_path(url), "") for url in extract.redirects]
    images = [_host_and_path(url) for url in extract.images]
    hosts = {host for host, *_ in (*links, *images)}
    domains = set(map(registered_domain, hosts))
    paths = " ".join([link[1] for link in (*links, *images)])[:_LINK_PATH_CHARACTERS]
    endings = {ending for domain in domains for ending in _endings(domain)}
    return LinkTokens(hosts | domains | endings, domains, paths, list(_link_traits(links)))


def _sender_traits(extract: Extract, sender: Sender, link_domains: set[str]) -> Iterator[str]:
    """Who the message claims to be from, and what does not fit that."""
    if not sender.address:
        return
    domain = registered_domain(sender.domain)
    yield from (sender.address, domain, *_endings(domain), *sender.results)
    if sender.is_authenticated:
        yield from ("authenticated", f"authenticated {domain}")
    name = sender.name.lower()
    if "." in name and (named := _HOST_IN_TEXT.findall(name.rpartition("@")[2])):
        yield _compared("address in name", domain, set(map(registered_domain, named)))
    elif name:
        fits = any(len(word) > 2 and word in sender.address for word in name.split())
        yield "name matches" if fits else "name differs"
    others: dict[str, set[str]] = {}
    for field, value in extract.headers:
        if field in ("reply-to", "message-id"):
            other = split_mailbox(value)[1].rpartition("@")[2]
        elif field == "dkim-signature":
            other = dict(_SIGNATURE_TAG.findall(f";{value}")).get("d", "").strip().lower()
        else:
            continue
        others.setdefault(field, set()).add(registered_domain(other))
    for field, domains in others.items():
        yield _compared(field, domain, domains)
    if link_domains:
        yield _compared("link host", domain, link_domains)


def _compared(what: str, domain: str, others: set[str]) -> str:
    return f"{what} matches" if domain in others else f"{what} differs"


def _link_traits(links: list[tuple[str, str, str]]) -> Iterator[str]:
    for host, _, shown in links:
        if is_ip_address(host):
            yield "numeric host"
        if "." in shown and (named := _HOST_IN_TEXT.findall(shown.lower())):
            domains = set(map(registered_domain, named))
            yield _compared("shown host", registered_domain(host), domains)


def _host_and_path(url: str) -> tuple[str, str]:
    """A link with no host, such as cid: or tel:, has its scheme in the host's place."""
    scheme, host, path = split_url(url)
    return (host, path) if host else (f"{scheme}:", "")


@lru_cache(maxsize=4096)
def _endings(domain: str) -> tuple[str, ...]:
    """The public suffix, which may be a free hosting service, and the top-level domain."""
    if is_ip_address(domain):
        return ()
    suffix, top = domain.partition(".")[2], domain.rpartition(".")[2]
    return (f".{suffix}", f".{top}") if "." in suffix else (f".{top}",)
