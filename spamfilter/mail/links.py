"""Where links lead. A URL is parsed as a browser would, by the WHATWG URL standard.

A host has one spelling: lower case, punycode, an IPv4 address in dotted decimal, and an IPv6
address in brackets. A redirector is known by its shape: a link that holds another link.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from urllib.parse import parse_qs, unquote

from upa_url import URL

from spamfilter.mail import budgets
from spamfilter.mail.decoding import without_invisible

Link = tuple[str, str]  # the target, and the text that stands for it

_HOST_CHARACTERS = 253  # the longest name in the DNS
# Nearly every link has this form, which the standard leaves as it is.
_PLAIN = re.compile(r"(https?)://((?:[a-z0-9-]{1,63}+\.){1,6}[a-z]{2,24}+)([/?#].*|\Z)", re.S)
_AUTHORITY = re.compile(r"([^:]*+:[/\\]*+)(?:[^/\\?#]*@)?([^/\\?#:]*+)(.*)", re.S)
_DROPPED_FROM_URLS = re.compile(r"[\t\r\n]+")
# A search is several times faster for a fixed start, so this one looks back for the scheme.
_IN_TEXT = re.compile(
    r"://(?:(?<=((?i:http))://)|(?<=((?i:https))://))"
    r"""(?:\[[\w:.]{2,45}\]|(?=[^\s<>"')\]]))[^\s<>"')\]]*"""
)
_INNER_START = re.compile(r":[/\\](?i:(?<=http:.)|(?<=https:.))|=(?://|www\.)")
_WEB_SCHEMES = ("http", "https", "ftp")
# By host and path, the parameter to which each of these redirects.
_LINK_SCANNERS = {
    (".safelinks.protection.outlook.com", "/"): "url",
    (".urldefense.proofpoint.com", "/v2/url"): "u",
    (".linkprotect.cudasvc.com", "/url"): "a",
}
_PROOFPOINT = str.maketrans("-_", "%/")
_NO_URL = ("", "", "")


def split_url(url: str) -> tuple[str, str, str]:
    """The scheme, the host, and what follows. All are empty if a browser would refuse the link.

    Only a web link has a host, and a mailto: link, whose host is the domain of its address.
    """
    if plain := _PLAIN.match(url):
        return plain[1], plain[2], plain[3]
    url = url.strip()
    start = url[:7].lower()
    if start == "mailto:":
        address, _, query = url.partition("?")
        _, at, domain = address.rpartition("@")
        return "mailto", split_url(f"http://{domain}")[1] if at else "", query
    if start.startswith(("//", "\\\\", "www.")):
        url = f"http://{url}"  # as webmail does
    return _parsed(_with_short_host(url)) if ":" in url else _NO_URL


def _parsed(url: str) -> tuple[str, str, str]:
    if not (parsed := URL.parse(url.encode(errors="replace").decode())):
        return _NO_URL
    scheme = parsed.protocol.removesuffix(":")[: budgets.LINK_CHARACTERS]
    if scheme not in _WEB_SCHEMES:
        return scheme, "", ""
    host = parsed.hostname.rstrip(".,;!")[-_HOST_CHARACTERS:]  # a sentence may end behind it
    return scheme, host, parsed.pathname + parsed.search + parsed.hash


def _with_short_host(url: str) -> str:
    """Keeps the end of an overlong host, since punycode takes quadratic time."""
    if len(url) <= _HOST_CHARACTERS:
        return url
    match = _AUTHORITY.match(_DROPPED_FROM_URLS.sub("", url))
    if not match or len(match[2]) <= _HOST_CHARACTERS:
        return url
    return match[1] + without_invisible(unquote(match[2]))[-_HOST_CHARACTERS:] + match[3]


def web_hosts(urls: Iterable[str]) -> list[str]:
    """The distinct hosts that a browser would visit."""
    split = map(split_url, urls)
    return list(dict.fromkeys(host for scheme, host, _ in split if host and scheme in _WEB_SCHEMES))


def split_text(text: str) -> tuple[str, list[Link]]:
    """The text without the URLs that are written out in it, and those URLs as links."""
    if "://" not in text:
        return text, []
    pieces, links, end = [], [], 0
    for match in _IN_TEXT.finditer(text):
        start = match.start(match.lastindex or 0)
        pieces.append(text[end:start])
        end = match.end()
        links.append((text[start:end], ""))
    return " ".join([*pieces, text[end:]]), links


def unwrapped(url: str) -> str:
    """Where a link leads that a known link scanner has wrapped. Any other is given back."""
    _, host, rest = split_url(url)
    if host == "urldefense.com" and rest.startswith("/v3/__"):
        return rest.removeprefix("/v3/__").partition("__;")[0]
    path, _, query = rest.partition("?")
    for (scanner, at), parameter in _LINK_SCANNERS.items():
        targets = parse_qs(query).get(parameter, [])
        if f".{host}".endswith(scanner) and path == at and len(targets) == 1:
            is_proofpoint = parameter == "u"
            return unquote(targets[0].translate(_PROOFPOINT)) if is_proofpoint else targets[0]
    return url


def chosen(links: Iterable[Link], limit: int) -> list[Link]:
    """The distinct links. If they are too many, the first to each host comes before the others."""
    distinct = list(dict.fromkeys(links))
    if len(distinct) <= limit:
        return distinct
    half = budgets.LINKS_COMPARED // 2
    firsts: dict[str, Link] = {}
    for link in distinct[:half] + distinct[half:][-half:]:
        firsts.setdefault(split_url(link[0])[1], link)
    return list(dict.fromkeys([*firsts.values(), *distinct[:limit]]))[:limit]


def shortened(url: str) -> str:
    """A link as it is stored. It is cut so that no padding can push its host out."""
    if len(url) <= budgets.LINK_CHARACTERS:
        return url
    scheme, host, path = split_url(url)
    if scheme not in _WEB_SCHEMES:
        return url.lstrip()[: budgets.LINK_CHARACTERS]
    start = f"{scheme}://{host}"
    return start + path[: max(budgets.LINK_CHARACTERS - len(start), 0)]


def redirects(urls: Iterable[str]) -> list[str]:
    """The links inside these links, one for each host."""
    by_host: dict[str, str] = {}
    for url in filter(_may_hold_link, urls):
        for inner in _inner_links(url):
            if host := split_url(inner)[1]:
                by_host.setdefault(host, inner)
    return list(map(shortened, by_host.values()))[: budgets.LINKS]


def _may_hold_link(url: str) -> bool:
    """Rules out most links at little cost."""
    return "%" in url or url.count(":") > 1 or "=//" in url or "=www." in url


def _inner_links(url: str) -> Iterator[str]:
    path = split_url(url)[2][: budgets.REDIRECT_CHARACTERS]
    for _ in range(budgets.REDIRECT_DEPTH + 1):
        for match in islice(_INNER_START.finditer(path), budgets.REDIRECTS):
            yield "http://" + path[match.start() + 1 :].partition("&")[0].lstrip("/\\")
        if "%" not in path or (decoded := unquote(path)) == path:
            return
        path = decoded
