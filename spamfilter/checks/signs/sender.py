"""Signs in who a message says it is from. Each function gives the strongest sign of one cause."""

import re

from spamfilter.checks.base import Test
from spamfilter.checks.impersonation import has_borrowed_name
from spamfilter.checks.signs.lists import CHEAP_ENDINGS, MAILING_SERVICES, TENANT_DOMAINS, label_of
from spamfilter.checks.signs.names import brand_in, has_word_of, is_named
from spamfilter.checks.signs.view import READ_CHARACTERS, View
from spamfilter.mail.domains import is_within
from spamfilter.mail.sender import UNCHECKED, addresses_in, leaves_author_unproven, without_prose
from spamfilter.reputation.free_mail import is_free_mail

TENANT_DOMAIN = Test(
    "TENANT_DOMAIN", "The sender's domain is one that a cloud gives to every new account.", 3.5
)
RANDOM_DOMAIN = Test("RANDOM_DOMAIN", "The sender's domain is made of random letters.", 3.5)
CHEAP_DOMAIN = Test(
    "CHEAP_DOMAIN", "The sender's domain has an ending that is cheap, and common in spam.", 3.5
)
DISPOSABLE_DOMAIN = Test(
    "DISPOSABLE_DOMAIN", "The sender is named after a domain of a kind that costs nothing.", 1.5
)
RANDOM_ADDRESS = Test("RANDOM_ADDRESS", "A part of the sender's address is random letters.", 1.0)
BRAND_NAME = Test(
    "BRAND_NAME", "It has a well-known brand's name, but not that brand's domain or links.", 4.0
)
HOST_AS_NAME = Test("HOST_AS_NAME", "The sender's name holds the recipient's own domain.", 3.0)
ODD_DOMAIN = Test("ODD_DOMAIN", "Neither the sender's name nor the text explains its domain.", 3.0)
BAD_FROM = Test("BAD_FROM", "From is not one well-formed address.", 3.0)
PADDED_FROM = Test("PADDED_FROM", "From is padded, which pushes its domain out of sight.", 3.0)
ODD_NAME = Test("ODD_NAME", "The sender's name has its words joined, or its letters spaced.", 1.0)
FREE_REPLY_TO = Test("FREE_REPLY_TO", "Replies go to another address, at a free mail host.", 3.5)
FREE_CONTACT = Test(
    "FREE_CONTACT", "It comes from one free mail address, and its text gives another.", 1.0
)
UNPROVEN = Test("UNPROVEN", "The sender was checked, and nothing confirms its domain.", 2.0)

# Each letter, and those that seldom follow it in any language that is written in Latin letters.
_RARELY_AFTER = {
    "b": "fgkpqvwxz", "c": "bfgjvwx", "d": "kqx", "f": "bdghkmnpqvwxz", "g": "cfjkpqvxz",
    "h": "bcdfgjkpqvxz", "i": "wy", "j": "bcdfghlmpqrtvwxyz", "k": "bcdfgjpqxz", "l": "qx",
    "m": "gjkqvxz", "n": "x", "p": "bgjkqvwxz", "q": "bcdefghjklmnopqrstvwxyz", "r": "qx",
    "s": "x", "t": "qx", "u": "qu", "v": "bcdfghjkmpqtwxz", "w": "bcfgjkmpqvxz",
    "x": "bdfgjklmnqrsvwz", "y": "jqxy", "z": "fgjpqrvx",
}  # fmt: skip
_RARE_PAIR = re.compile("|".join(f"{first}(?=[{then}])" for first, then in _RARELY_AFTER.items()))
_LETTERS = re.compile(r"[a-z]{7,}")  # a shorter run may well be a firm's initials
_CONSONANTS = re.compile(r"[^aeiouy]{5}")
_SOUNDS = re.compile(r"s[cz]h|[cgkpstz]h|[crs]z|ck|ng")  # several letters for one consonant
_INSTITUTION = re.compile(r"\.(?:gov|edu|mil|int|(?:gov|gouv|gob|go|gv|edu|ac|mil|nhs)\.[a-z]{2})$")
# The addresses from which forms, calendars and booking services write for someone.
_SERVICE_ADDRESS = re.compile(
    r"no.?reply|not.?reply|notif|^(?:www|apache|wordpress|web|mailer|system|invit|calendar|booking)"
    r"|forms?(?![a-z])"
)
_GOOD_ADDRESS = re.compile(r"[^@<>]+@[\w-]+(?:\.[\w-]+)+")
_DAEMON = re.compile(r"[^@]*(?:mail(?:er.daemon| delivery)|postmaster)[^@]*", re.I)
_PADDING = re.compile(r"\S(?: {10}|[\xa0\u2000-\u200a\u2800\u3000\u3164_]{5})")
_LONG_LOCAL_PART = 45
_RESULTS_FIELDS = 4  # a server may write one each for SPF, DKIM, DMARC and ARC
_JOINED_OR_SPACED = re.compile(r"[A-Za-z]_+[A-Z]|^(?:[A-Za-z][ .]){4}[A-Za-z]\b")


def unfitting_domain(view: View) -> Test | None:
    """One sign for a disposable or unexplained domain, since both have the same cause."""
    if not view.domain or view.domain in MAILING_SERVICES:
        return None
    if view.domain in TENANT_DOMAINS:
        kind = TENANT_DOMAIN
    elif view.is_free_mail:
        return None
    elif _is_random(label_of(view.domain)):
        kind = RANDOM_DOMAIN
    elif view.domain in CHEAP_ENDINGS and view.link_hosts:
        kind = CHEAP_DOMAIN
    else:
        return ODD_DOMAIN if _has_odd_domain(view) and not borrowed_name(view) else None
    return DISPOSABLE_DOMAIN if view.is_explained or view.is_personal else kind


def random_address(view: View) -> Test | None:
    parts = (view.local_part, *view.domain.removesuffix(view.registered).split("."))
    is_random = any(part.isalpha() and _is_random(part) for part in parts)
    return RANDOM_ADDRESS if is_random and not has_word_of(view.address, view.name_words) else None


def _is_random(label: str) -> bool:
    """Whether the label looks random. One rare letter pair is normal where two words join."""
    for run in () if label.startswith("xn--") else _LETTERS.findall(label):
        if rare := len(_RARE_PAIR.findall(run)):
            is_unspeakable = bool(_CONSONANTS.search(_SOUNDS.sub("s", run)))
            if rare + (is_unspeakable and rare > 1) >= 2 + len(run) // 10:
                return True
    return False


def borrowed_name(view: View) -> Test | None:
    if not view.domain:
        return None
    return BRAND_NAME if _borrows_brand(view) else HOST_AS_NAME if _names_recipient(view) else None


def _has_odd_domain(view: View) -> bool:
    if not view.calls or _INSTITUTION.search(view.domain):
        return False
    is_on_behalf = not view.is_senders(view.reply_to.rpartition("@")[2]) and has_word_of(
        view.reply_to, view.name_words
    )
    if is_on_behalf or "via" in view.name_words or view.is_personal or view.is_explained:
        return False
    if all(is_named(host, view.name_words) for host in view.calls):  # a firm with two domains
        return False
    return not has_borrowed_name(view.mail)  # that has a warning of its own


def _borrows_brand(view: View) -> bool:
    if f"@{view.domain}" in view.name.lower():  # people give their address as their name
        return False
    is_bulk = bool(view.extract.markup and view.link_hosts) and not view.is_free_mail
    if not (brand := brand_in(view.name_words, is_bulk, view.local_part)):
        return False
    if view.is_free_mail:
        # A free mail provider's own notices use its domain too, but not its brand as the local
        # part.
        if brand.owns(view.domain) and not has_word_of(view.local_part, view.name_words):
            return False
    elif brand.owns(view.domain) or view.is_mentioned:
        return False  # a bank that issues a shop's card says who it is
    own = sum(brand.owns(host) for host, _, _ in view.web_links)
    return 4 * own <= 3 * len(view.web_links)


def _names_recipient(view: View) -> bool:
    """Whether the display name holds the recipient's domain.

    Exempt are services that write "jane@example.org via Drive", and mail that links to that domain.
    """
    name = view.name.lower()
    if "." not in name or "via" in view.name_words or not view.link_hosts:
        return False
    return any(
        domain in name and not view.is_senders(domain) and not _links_to(view, domain)
        for domain in view.recipient_domains
    )


def _links_to(view: View, domain: str) -> bool:
    return any(is_within(host, domain) for host in view.link_hosts)


def misshapen_from(view: View) -> Test | None:
    if (field := view.fields.get("from")) is None:
        return None
    bare = without_prose(field)
    is_one = bare.count("<") <= 1 and bare.rpartition("<")[2].count("@") <= 1
    # A machine's own mail comes from addresses such as root@localhost.
    is_local = view.domain.replace("-", "").isalnum() and view.local_part
    is_machine = (is_local or _DAEMON.fullmatch(field)) and not view.calls
    if not (is_one and (is_machine or _GOOD_ADDRESS.fullmatch(view.address))):
        return BAD_FROM
    # Relays and ticket systems make long local parts too, but with one of these separators.
    is_long = len(view.local_part) >= _LONG_LOCAL_PART and not any(
        mark in view.local_part for mark in ("+", "=", "_at_")
    )
    if _PADDING.search(view.name) or (is_long and view.calls and not view.is_explained):
        return PADDED_FROM
    return None


def odd_name(view: View) -> Test | None:
    return ODD_NAME if _JOINED_OR_SPACED.search(view.name) else None


def diverted_replies(view: View) -> Test | None:
    if not _is_other_free_mail(view, view.reply_to):
        return None
    if view.reply_to.partition("@")[0] == view.local_part:  # one person's two mailboxes
        return None
    is_firms = not view.is_free_mail and view.address not in view.recipients
    return None if is_firms and _writes_for_someone(view) else FREE_REPLY_TO


def _writes_for_someone(view: View) -> bool:
    """Whether a free Reply-To is plausible: from a web form, a service, or a small firm."""
    has_own_links = bool(view.link_hosts) and all(map(view.is_senders, view.link_hosts))
    is_service = _SERVICE_ADDRESS.search(view.local_part) or "via" in view.name_words
    if is_service or has_own_links or view.domain in MAILING_SERVICES:
        return True
    domains = view.recipient_domains
    is_our_form = any(
        view.is_senders(d) or d in view.subject or _links_to(view, d) for d in domains
    )
    return is_our_form or has_word_of(view.reply_to, [label_of(view.domain)])


def other_contact(view: View) -> Test | None:
    if not view.is_free_mail or _is_other_free_mail(view, view.reply_to):
        return None
    words = (word for word in view.extract.text[-READ_CHARACTERS:].split() if "@" in word)
    addresses = (address.rstrip(".") for address in addresses_in(" ".join(words)))
    return FREE_CONTACT if any(_is_other_free_mail(view, each) for each in addresses) else None


def _is_other_free_mail(view: View, address: str) -> bool:
    if "@" not in address or address == view.address or address in view.recipients:
        return False
    return is_free_mail(address.rpartition("@")[2])


def unproven(view: View) -> Test | None:
    """Anyone can write Authentication-Results, but here that can only cancel a sign."""
    mail, ours = view.mail, view.mail.authentication
    if view.list_address or mail.sender.is_authenticated:  # a list breaks the proof
        return None
    if mail.config.dns.resolver or ours != UNCHECKED:
        has_own_test = ours.dmarc != "none" or ours.spf in ("fail", "softfail")
        return None if has_own_test or ours.author == "unknown" else UNPROVEN
    headers = view.extract.headers
    values = [value for name, value in headers if name == "authentication-results"]
    # The first clause is taken for the server's name, which some servers leave out.
    results = ";".join(["", *values[:_RESULTS_FIELDS], ""])
    is_checked = "spf=" in results and bool(view.domain)
    return UNPROVEN if is_checked and leaves_author_unproven(results, view.domain) else None
