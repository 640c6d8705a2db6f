"""What each condition of a rule means.

A message gives some *values* of each kind, and an entry of a condition becomes a `Pattern` for one
kind. Both are written so that one comparison serves them all: literal pieces, in order, with
anything between them. A value begins and ends with a line break, by which a piece is tied to its
start or end. Nothing backtracks, so a pattern costs one pass over the value. A `regex:` entry is
no `Pattern`: it sees a value as it was written.
"""

import ipaddress
import re
import socket
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote

from spamfilter.checks.base import Evidence
from spamfilter.classifier.reports import fold_user
from spamfilter.config.rules import BOUNCE
from spamfilter.mail.attachments.formats import as_saved
from spamfilter.mail.decoding import decode_field, without_invisible
from spamfilter.mail.domains import canonical
from spamfilter.mail.folding import folded
from spamfilter.mail.links import split_url
from spamfilter.mail.text import squeezed

_AS_WRITTEN = "written "  # prefix of a kind whose values are not folded
_FREE_TEXT = ("subject", "text", "link", "attachment", "header")
_PHONE_DIGITS = 7  # at least
_PHONE_NUMBER = re.compile(rf"[ ()+./-]*([0-9][ ()+./-]*){{{_PHONE_DIGITS},}}")
_DASHES = re.compile(r"[\u2010-\u2015\u2212]")
_ALL_BUT_DIGITS_TO_SPACES = bytes(byte if byte in b"0123456789" else 32 for byte in range(256))
_NOT_IN_A_LOGIN = re.compile("[*\0-\x1f\ud800-\udfff]")
_IPV4_MAPPED = bytes(10) + b"\xff\xff"
_DIGIT_SEPARATORS = b" ()+./-"


class Pattern(NamedTuple):
    kind: str  # of the values that it is compared with
    pieces: tuple[str, ...]

    @classmethod
    def of(cls, kind: str, form: str) -> "Pattern":
        return cls(kind, tuple(filter(None, form.split("*"))))

    def matches(self, values: Iterable[str]) -> bool:
        return any(map(self._is_in, values))

    def _is_in(self, value: str) -> bool:
        at = 0
        for piece in self.pieces:
            if (at := value.find(piece, at)) < 0:
                return False
            at += len(piece)
        return True


def patterns(key: str, entry: str) -> list[Pattern]:
    """One of them must match."""
    kind, forms = _forms(key, entry)
    return [Pattern.of(kind, form) for form in forms]


def _forms(key: str, entry: str) -> tuple[str, list[str]]:
    match key:
        case "to" | "from" | "mail_from":
            address = canonical(entry.lower().removeprefix("@"))
            if "@" in address or address == BOUNCE:
                return key, [f"\n{address}\n"]
            return key, [f"@{address}\n", f".{address}\n"]
        case "login":
            return key, [f"\n{entry.lower()}\n"]
        case "client":
            network = ipaddress.ip_network(entry, strict=False)
            return key, [f"\n{_bits(network.network_address.packed)[: 2 + network.prefixlen]}"]
        case "link":
            host, rest = _split_link(entry if "://" in entry else f"http://{entry}")
            return key, [f".{host}\t{rest}"]
        case "attachment":
            name = _plain(entry)
            ending = [] if "*" in name else [f".{name.removeprefix('.')}\n"]
            return key, [f"\n{name}\n", *ending]
        case "header":
            name, _, text = entry.partition(":")
            return f"header {name.lower()}", [_plain(text)]
        case "test":
            return key, [f"\n{entry.upper()}\n"]
    if _PHONE_NUMBER.fullmatch(entry):
        return f"digits {key}", _numbers(entry)
    return key, [_plain(entry)]


class Values(dict[str, list[str]]):
    """Of each kind, worked out when a rule first asks for them."""

    def __init__(self, read: Callable[[str], Iterable[str]]) -> None:
        self._read = read
        self.settled: dict[object, bool] = {}  # whether a condition holds

    def replace(self, kind: str, raw: Iterable[str]) -> None:
        self[kind] = [f"\n{value}\n" for value in _written(kind, raw)]

    def __missing__(self, kind: str) -> list[str]:
        if kind.startswith("digits "):
            self[kind] = _numbers("".join(self[kind.removeprefix("digits ")]))
        else:
            self.replace(kind, self._read(kind.removeprefix(_AS_WRITTEN)))
        return self[kind]


def texts_for_regexes(kind: str, values: Values) -> Iterator[str]:
    written = f"{_AS_WRITTEN}{kind}" if kind in _FREE_TEXT else kind
    return (value[1:-1] for value in values[written])


def login_name(login: str) -> str:
    """With nothing that a rule could not store, or would take for a wildcard."""
    return _NOT_IN_A_LOGIN.sub("?", login.lower())


def _written(kind: str, raw: Iterable[str]) -> Iterable[str]:
    match kind:
        case "to":
            addresses = [canonical(address.lower()) for address in raw]
            return {*addresses, *map(fold_user, addresses)}
        case "from" | "mail_from" | "author" | "signer":
            return [canonical(address.lower()) for address in raw]
        case "login":
            return map(login_name, raw)
        case "client":
            return _client_bits(raw)
        case "link":
            return [f".{host}\t{rest}" for host, rest in map(_split_link, raw) if host]
        case "test":
            return raw
        case "text":  # its spaces are tidy already, and it is long
            return [folded(text).replace("\n", " ") for text in raw]
    if kind.startswith(_AS_WRITTEN):
        return [" ".join(without_invisible(text).split()) for text in raw]
    return map(_plain, raw)


def read_message(mail: Evidence, kind: str) -> Iterable[str]:
    """The raw values that are the same for all recipients."""
    envelope, extract = mail.envelope, mail.extract
    match kind:
        case "from":  # mail programs differ in which address they show
            return {mail.sender.address, *mail.authors.addresses}
        case "author":
            return [mail.sender.address]
        case "signer":
            return [f"@{signer}" for signer in mail.sender.signers]
        case "mail_from":
            return [] if envelope.mail_from is None else [envelope.mail_from or BOUNCE]
        case "client":
            return filter(None, [envelope.client])
        case "login":
            return filter(None, [envelope.account])
        case "subject":
            return [value for name, value in extract.headers if name == "subject"]
        case "text":
            return [f"{squeezed(mail.fields.get('subject', ''))} {extract.text} {extract.hidden}"]
        case "link":
            return {url for url, _ in extract.links}.union(extract.redirects)
        case "attachment":
            inner = (name for file in extract.files for name in (file.name, *file.inner_names))
            return {as_saved(name.rpartition("/")[2]) for name in (*extract.attachments, *inner)}
        case "header":
            return [f"{name}: {decode_field(value)}" for name, value in mail.message.header.fields]
    wanted = kind.removeprefix("header ")
    return [decode_field(value) for name, value in mail.message.header.fields if name == wanted]


def _plain(text: str) -> str:
    return " ".join(folded(text if text.isascii() else without_invisible(text)).split())


def _numbers(text: str) -> list[str]:
    """The long numbers in the text, without separators, so that any grouping of digits matches."""
    data = (text if text.isascii() else _DASHES.sub("", text)).encode(errors="replace")
    numbers = data.translate(_ALL_BUT_DIGITS_TO_SPACES, _DIGIT_SEPARATORS).split()
    return [number.decode() for number in numbers if len(number) >= _PHONE_DIGITS]


def _split_link(url: str) -> tuple[str, str]:
    _, host, rest = split_url(url)
    return host, unquote(rest).lower() or "/"


def _client_bits(clients: Iterable[str]) -> Iterator[str]:
    for client in clients:
        family = socket.AF_INET6 if ":" in client else socket.AF_INET
        try:
            yield _bits(socket.inet_pton(family, client).removeprefix(_IPV4_MAPPED))
        except (OSError, ValueError):
            continue


def _bits(address: bytes) -> str:
    """The address as a string of bits, so that matching a network is matching a prefix."""
    return f"{4 if len(address) == 4 else 6}:{int.from_bytes(address):0{8 * len(address)}b}"
