"""Signs in the links, pictures and text. Each function gives the strongest sign of one cause."""

import ipaddress
import re

from spamfilter.checks.base import Test
from spamfilter.checks.signs.lists import (
    CHEAP_ENDINGS,
    FORTUNE_PHRASES,
    FREE_HOSTING,
    LETTER_PHRASES,
    SHORTENERS,
    words_of,
)
from spamfilter.checks.signs.view import READ_CHARACTERS, View
from spamfilter.mail.domains import is_ip_address, registered_domain
from spamfilter.mail.links import web_hosts

IP_LINK = Test("IP_LINK", "A link or a picture is at a bare IP address.", 3.0)
HOSTED_LINK = Test("HOSTED_LINK", "One of its few links leads to free hosting.", 3.0)
SHORT_LINK = Test("SHORT_LINK", "One of its few links hides its target behind a shortener.", 2.0)
CHEAP_LINK = Test("CHEAP_LINK", "One of its few links leads to a cheap, disposable domain.", 2.0)
TO_IN_LINK = Test("TO_IN_LINK", "A link hands the recipient's address to another site.", 3.0)
PICTURE_ONLY = Test("PICTURE_ONLY", "It is a remote picture and a link, with few words.", 2.0)
HIDDEN_TEXT = Test("HIDDEN_TEXT", "It hides much text that is unlike what it shows.", 2.5)
FRAUD_STORY = Test("FRAUD_STORY", "It reads like a letter that promises a stranger a fortune.", 4.0)
FRAUD_WORDS = Test("FRAUD_WORDS", "It has some phrases of letters that promise a fortune.", 2.0)

_FEW_DOMAINS = 3  # a newsletter links to many sites, and one of them may be anything
_FEW_WORDS = 25
_FEW_LINKS = 6
_SHORT_TEXT = 1500  # characters
_MUCH_HIDDEN = 600  # characters; a newsletter's line for the preview is shorter
_COMPARED_WORDS = 30
_SOME_PHRASES, _MANY_PHRASES = 2, 4
_OPTING_OUT = re.compile(r"unsub|opt.?out|remove|prefer|manage|profile|subscri|abmeld|desinscri")
_FILE = re.compile(r"\.(?:pdf|csv|txt|log|ics|jpe?g|png|gif|mp[34]|[gx]z|xlsx|docx)(?:$|\?)")
_REFERENCE = re.compile(r"\d{6}|[A-Z#]-?\d{4}|\d[.,]\d\d\b")  # or an amount
_LARGE_SUM = re.compile(r"\d(?:[,. ]\d00[,. ]000\b| ?(?i:mill?i?[oó]n|milh[oõ]|bill?ion|m\b))")


def hidden_target(view: View) -> Test | None:
    if not (view.extract.links or view.extract.images):
        return None
    if len(set(map(registered_domain, view.link_hosts))) > _FEW_DOMAINS:
        return None
    # Long plain text is not just a pretext for its link, and a link to a file is no phishing page.
    if not view.extract.markup and len(view.extract.text) > _SHORT_TEXT:
        return None
    pages = {host for host, path, _ in view.web_links if not _FILE.search(path)}
    hosts = [host for host in pages if not view.is_senders(host)]
    if any(map(_is_public_address, (*hosts, *web_hosts(view.remote_images[:2])))):
        return IP_LINK
    listed = (test for test, domains in _LISTED_HOSTS if any(host in domains for host in hosts))
    return next(listed, None)


_LISTED_HOSTS = (HOSTED_LINK, FREE_HOSTING), (SHORT_LINK, SHORTENERS), (CHEAP_LINK, CHEAP_ENDINGS)


def _is_public_address(host: str) -> bool:
    try:
        return is_ip_address(host) and ipaddress.ip_address(host.strip("[]")).is_global
    except ValueError:
        return False


def addressed_link(view: View) -> Test | None:
    """Phishing links carry the victim's address to prefill a form. Unsubscribe links are exempt."""
    if len(view.extract.links) > _FEW_LINKS:
        return None
    for host, path, shown in view.web_links:
        if ("@" in path or "%40" in path) and not view.is_senders(host):
            path = path.lower().replace("%40", "@")
            is_addressed = not set(view.recipients).isdisjoint(re.split("[=#/?&]", path))
            is_offered = host in view.fields.get("list-unsubscribe", "")
            if is_addressed and not (is_offered or _OPTING_OUT.search(f"{path} {shown.lower()}")):
                return TO_IN_LINK
    return None


def unreadable_body(view: View) -> Test | None:
    text, hidden = view.extract.text, view.extract.hidden
    if not view.extract.markup:
        return None
    if len(hidden) >= _MUCH_HIDDEN and len(hidden) > len(text):
        # A responsive layout hides a copy of the visible text, so only different words count.
        words = hidden.split()
        sample = words[:: len(words) // _COMPARED_WORDS + 1]
        if 2 * sum(word in text for word in sample) < len(sample):
            return HIDDEN_TEXT
    if not view.remote_images or len(text) >= 20 * _FEW_WORDS or not view.calls:
        return None
    # A short invoice or parcel notice has a file, or gives its number.
    is_notice = view.extract.attachments or _REFERENCE.search(f"{view.subject} {text}")
    return PICTURE_ONLY if not is_notice and len(words_of(text)) < _FEW_WORDS else None


def fraud_letter(view: View) -> Test | None:
    if len(view.extract.links) > _FEW_LINKS:
        return None
    text = f"{view.subject} {view.extract.text[:READ_CHARACTERS]}"
    if len(text.encode(errors="replace")) > 1.5 * len(text):  # no phrase is in such a script
        return None
    words = words_of(text)
    if not (count := FORTUNE_PHRASES.lines_in(words)):
        return None
    # Solicitors and banks write of money too, but they do not plead, or promise millions.
    pleas = LETTER_PHRASES.lines_in(words) + bool(_LARGE_SUM.search(text))
    if pleas and count + pleas >= _MANY_PHRASES:
        return FRAUD_STORY
    return FRAUD_WORDS if count + pleas >= _SOME_PHRASES else None
