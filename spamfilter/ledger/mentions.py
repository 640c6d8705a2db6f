"""Finds where a text may mention an address: plainly, inside a link, or inside a bounce address.

Only hashes of forgotten addresses are kept, so the text cannot be searched for them. Instead, this
yields each address that the text around an @ could stand for, and the caller hashes those. It does
not yield a part of somebody else's address, such as alice@ in mary.alice@.
"""

import re
from collections.abc import Iterator

_LOCAL_PART_CHARACTERS = 200  # 64 by RFC 5321, and a link may have escaped some
_ESCAPE = r"%(?:25)*"  # a link inside a link is escaped again
_ESCAPED = re.compile(rf"{_ESCAPE}([0-9A-Fa-f]{{2}})")
_LABEL = rf"(?>[^\W_]|-|{_ESCAPE}2[Dd])++"
_DOMAIN = rf"{_LABEL}(?:(?:\.|{_ESCAPE}2[Ee]){_LABEL})"
# VERP writes alice=example.org@, and SRS writes =example.org=alice@.
_PLAIN = re.compile(rf"(?:@|{_ESCAPE}40)({_DOMAIN}*)")
_IN_VERP = re.compile(rf"(?:=|{_ESCAPE}3[Dd])({_DOMAIN}+)(?=[@%+=])")
_IN_SRS = re.compile(r"=([\w.-]++)=([\w.+'-]++)(?=@)")
# Backwards from the @, since a search forwards would try each start. Some of it may be escaped.
_LOCAL_PART = re.compile(r"(?>(?:[BDEbde7]2|[Ff]5)(?:52)*%|[\w.+'-])*+")
_ASCII_DOMAIN = re.compile(r"(?:[A-Za-z0-9-]+\.)+[A-Za-z]+(?![A-Za-z0-9])")
# Where a name may begin in a run of such characters: behind an escape, dots or another script.
_START = re.compile(r"^[_.+'-]*|\.\.+|(?<=[^\0-\u052f])[_.+'-]*(?=[A-Za-z0-9])")
_SEPARATOR = re.compile(r"[_.+-]")
_REST_OF_ESCAPE = re.compile(r"(?:25)*[0-9A-Fa-f]{2}")

Mention = tuple[int, int, str]  # the start, the end and the address


def mentions(text: str) -> Iterator[Mention]:
    """They may overlap. Searching for the domain first is many times faster."""
    for domain in _PLAIN.finditer(text):
        yield from _readings(text, domain, is_joined=text.startswith("_", domain.end()))
    if "=" in text or "%" in text:
        for domain in _IN_VERP.finditer(text):
            yield from _readings(text, domain, is_joined=True)
        for found in _IN_SRS.finditer(text):
            yield found.start(1), found.end(), f"{found[2]}@{found[1]}"


def _readings(text: str, domain: re.Match[str], is_joined: bool) -> Iterator[Mention]:
    """Yields the addresses that may end in this domain.

    With `is_joined`, the address is embedded in other words, and may start after any separator.
    """
    at = domain.start()
    backwards = _LOCAL_PART.match(text[max(at - _LOCAL_PART_CHARACTERS, 0) : at][::-1])
    run = text[(first := at - (backwards.end() if backwards else 0)) : at]
    starts = [each.end() for each in _START.finditer(run)]
    starts += [each.end() for each in _SEPARATOR.finditer(run)] if is_joined else []
    if text.endswith("%", 0, first) and (escape := _REST_OF_ESCAPE.match(run)):
        starts.append(escape.end())
    shorter = _ASCII_DOMAIN.match(domain[1])
    for name in dict.fromkeys([domain[1], shorter[0] if shorter else domain[1]]):
        for start in dict.fromkeys(starts):
            address = _unescaped(f"{run[start:]}@{name}")
            yield first + start, domain.start(1) + len(name), address


def _unescaped(text: str) -> str:
    return _ESCAPED.sub(lambda each: chr(int(each[1], 16)), text) if "%" in text else text
