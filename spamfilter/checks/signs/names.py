"""Whether the sender's name and text explain its domain, and whether the name borrows a brand."""

import re
from itertools import combinations

from spamfilter.checks.signs.lists import Brand, brands, label_of, words_of
from spamfilter.classifier.words import WORDS
from spamfilter.reputation.names import is_role, spelled_out

_NOT_NAMES = frozenset(("the", "and", "for", "com", "net", "org", "www", "via", "email"))
# Firms send from domains such as example-mail.com, or emailexample.com.
_MAIL_AFFIX = re.compile(
    r"^(?:e?mails?|news|info|my|get|try|go|the)-?(?=.{4})|^e-"
    r"|(?<=.{3})-?(?:e?mails?|mailing|news|newsletters?|info|online|app|hq|inc|group|shop|store)$"
)
_NUMBERED = re.compile(r"(?<=[a-z]{4})(?:-\w*\d\w*|\d+)$")  # as in shop24, or app-4f2a1
_END_CHARACTERS = 500
_BRAND_FILLERS = frozenset(
    ["com", "co", "jp", "de", "inc", "llc", "ltd", "id", "pay", "bank", "card", "reward",
     "rewards", "notice", "update", "express", "parcel", "package", "tracking", "gift", "offer",
     "survey", "renewal", "cloud", "wallet", "live", "plus"]
)  # fmt: skip


def is_latin(word: str) -> bool:
    return max(word) < "\u0250" or "\u1e00" <= max(word) < "\u1f00"


def has_word_of(text: str, name: list[str]) -> bool:
    """Whether a word of the name that is no role, such as "support", is in a part of an address."""
    words = (word.replace("'", "") for word in name if len(word) > 2 and word not in _NOT_NAMES)
    return any(
        (word in text if len(word) > 3 else text.startswith(word)) and not is_role([word])
        for word in words
    )


def is_in_address(local_part: str, name: list[str]) -> bool:
    """Whether a person's name, or their initials, are in front of the @."""
    initials = "".join(word[0] for word in name)
    letters = re.sub("[^a-z]", "", local_part)
    return has_word_of(local_part, name) or (len(letters) > 1 and letters in (initials, *name))


def is_named(domain: str, name: list[str]) -> bool:
    """Whether the name, a word of it or its initials are in the domain."""
    label = label_of(domain).replace("-", "")
    initials = "".join(word[0] for word in name if word not in _NOT_NAMES)
    return bool(label) and (
        label in (*name, initials)
        or (len(label) > 3 and label in "".join(name))
        or (len(initials) > 2 and label.startswith(initials[:3]))
        or has_word_of(label, name)
        or has_word_of(domain.rpartition(".")[0], name)
    )


def is_mentioned(domain: str, text: str) -> bool:
    label = label_of(domain)
    core = _MAIL_AFFIX.sub("", _NUMBERED.sub("", label)).replace("-", "") or label

    def is_in(words: bytes) -> bool:
        if len(core) > 3:
            return core.encode() in words.replace(b" ", b"")
        return b" %b " % core.encode() in b" %b " % words

    if is_in(text.encode(errors="replace").translate(WORDS)):
        return True
    # Accents are slow to take off, so that is done only where a firm is likely to name itself.
    ends = f"{text[:_END_CHARACTERS]} {text[-_END_CHARACTERS:]}"
    return not ends.isascii() and is_in(" ".join(words_of(f"{ends} {spelled_out(ends)}")).encode())


def brand_in(name: list[str], is_bulk: bool, local_part: str) -> Brand | None:
    """The brand that the name claims to be. "Friends of Adobe Creek" only mentions one."""
    known = brands()
    for start, end in combinations(range(len(name) + 1), 2):
        if entry := known.get("".join(name[start:end])):
            brand, is_ordinary = entry
            rest = name[:start] + name[end:]
            others = [word for word in rest if not _is_filler(word)]
            # "Claire Marriott" is a person, unless the mail is bulk and her address lacks "claire".
            if others and end == len(name) and (not is_bulk or has_word_of(local_part, others)):
                continue
            # A brand that is an ordinary word, such as Chase, needs a filler word or bulk mail.
            if (not others and (rest or is_bulk)) if is_ordinary else len(others) <= 1:
                return brand
    return None


def _is_filler(word: str) -> bool:
    return len(word) == 1 or word in _BRAND_FILLERS or word.isdigit() or is_role([word])
