"""A rule as the postmaster writes it, and the rules that are refused."""

import datetime
import re
import unicodedata
from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, field

from spamfilter.config.addresses import is_network
from spamfilter.config.regexes import compiled, regex_fault
from spamfilter.config.section import Points, Section, Strings, about

CONDITIONS = (
    *("to", "from", "mail_from", "client", "login"),
    *("subject", "text", "link", "attachment", "header", "test"),
)
BOUNCE = "<>"  # as `mail_from`
REGEX, FILE = "regex:", "file:"  # begin an entry that is no plain text
ENTRY_CHARACTERS = 500
SLASHED = re.compile(r"/(.+)/[imsu]{0,4}")  # a pattern, as other filters write it
_NAME = r"\w[\w.@+-]{0,127}"
_HOST = r"[\w*-]+(\.[\w*-]+)*\.?"
_ADDRESS = rf"([^\s@<>]*@)?{_HOST}"
_FORMS = {
    "to": (_ADDRESS, "an address or a domain"),
    "from": (_ADDRESS, "an address or a domain"),
    "mail_from": (f"{_ADDRESS}|{BOUNCE}", f"an address, a domain or {BOUNCE}"),
    "link": (rf"(?i:https?://)?{_HOST}(:\d+)?([/?#]\S*)?", "a domain or the start of a URL"),
    "header": (r"[!-)+-9;-~]+(:.*)?", 'a name, or "Name: text"'),
    "test": (r"[\w*-]+", "the name of a test"),
}
_ENDING = r"\*?\.?\w{1,8}"
_RUN_TOGETHER = {
    "attachment": rf"{_ENDING}( *[,;|] *{_ENDING})+|\*?\.\w+( +\*?\.\w+)+",
    **dict.fromkeys(
        ("to", "from", "mail_from", "client", "login", "test"), r"[^\s,]+(, *[^\s,]+)+"
    ),
}
_IN_ALL_MAIL = ("to", "from", "mail_from", "client", "subject", "text")
_UNLIKE_TEXTS = ("qz@qz.qz", "jx7@vk.jx")  # a pattern that matches both will match anything

Condition = str | Strings | None
Then = Literal["deliver", "warn", "junk", "hold", "defer", "reject"]


class Rule(Section, frozen=True, omit_defaults=True):
    """A rule. Repeat the table for each. All conditions must match, and one entry of a list."""

    name: Annotated[str, about("Shown in the history, and in the log.", "parcel-scam")] = ""
    until: Annotated[
        datetime.datetime | None,
        about(
            "When the rule ends, in local time. A day with no time lasts to its end.",
            "2030-01-07",
        ),
    ] = None
    to: Annotated[Condition, about("A recipient's address or domain.", "example.org")] = None
    from_: Annotated[Condition, about("The address or domain in From.", "example.com")] = field(
        default=None, name="from"
    )
    mail_from: Annotated[
        Condition, about('The envelope sender or its domain. "<>" is a bounce.', "example.com")
    ] = None
    client: Annotated[Condition, about("The client's address or network.", "192.0.2.0/24")] = None
    login: Annotated[
        Condition, about("The sender's login, or the local user who called sendmail.", "alice")
    ] = None
    subject: Annotated[Condition, about("A part of the subject.", "your parcel")] = None
    text: Annotated[
        Condition, about("A part of the text, or a phone number.", "+1 202 555 0143")
    ] = None
    link: Annotated[
        Condition, about("A link's domain, or the start of its URL.", "example.net/track")
    ] = None
    attachment: Annotated[Condition, about("A file's name or ending.", "*.iso")] = None
    header: Annotated[
        Condition, about("A field's name, and maybe a part of its value.", "X-Mailer: bulk")
    ] = None
    test: Annotated[Condition, about("A test that was found.", "VIRUS")] = None
    unless: Annotated[
        dict[str, str | Strings] | None,
        about("Conditions, all of which exempt a message.", {"client": "192.0.2.80"}),
    ] = None
    then: Annotated[Then | None, about("What is done with the message.", "junk")] = None
    points: Annotated[
        Annotated[float, Meta(ge=-100, le=100)] | None,
        about("In place of `then`: added to the score.", 3.0),
    ] = None
    spam_score: Annotated[
        Points | None, about("In place of `then`: replaces `policy.spam_score`.", 8.0)
    ] = None

    @property
    def conditions(self) -> dict[str, Strings]:
        values = ((key, getattr(self, "from_" if key == "from" else key)) for key in CONDITIONS)
        return {key: (v,) if isinstance(v, str) else v for key, v in values if v is not None}

    @property
    def effect(self) -> str:
        if self.spam_score is not None:
            return f"spam_score {self.spam_score:g}"
        return self.then or f"{self.points:+g} points"

    @property
    def ends(self) -> float:
        return self.until.timestamp() if self.until else float("inf")

    @property
    def stops_login(self) -> bool:
        """Whether it holds or defers all mail of the accounts that it names."""
        is_of_logins = self.then in ("hold", "defer") and list(self.conditions) == ["login"]
        return is_of_logins and not self.unless and all(map(is_literal, self.conditions["login"]))

    @property
    def matches_all_mail(self) -> bool:
        conditions = self.conditions.items()
        return not self.unless and all(
            k in _IN_ALL_MAIL and not self.rests_on(k) for k, _ in conditions
        )

    def exception(self, spam_score: float) -> "Rule | None":
        """`unless`, as a rule with the opposite effect, whose proof it needs."""
        if not self.unless:
            return None
        then = "junk" if self.lets_in(spam_score) else "deliver"
        return msgspec.convert({"name": self.name, "then": then} | self.unless, Rule)

    def rests_on(self, *keys: str) -> bool:
        """Whether it has one of these conditions, and that does not match just anybody."""
        conditions = self.conditions
        return any(
            all(_is_narrow(key, e) for e in conditions[key]) for key in keys if key in conditions
        )

    def lets_in(self, spam_score: float) -> bool:
        is_milder = (self.points or 0) < 0 or (self.spam_score or 0) > spam_score
        return self.then == "deliver" or is_milder

    def needs_authentication(self, spam_score: float) -> bool:
        is_vouched_for = self.rests_on("client") or self.login is not None
        return self.from_ is not None and self.lets_in(spam_score) and not is_vouched_for


def is_literal(entry: str) -> bool:
    return "*" not in entry and not entry.startswith((REGEX, FILE))


def _is_narrow(key: str, entry: str) -> bool:
    """A file counts as narrow, since `listed_fault` leaves out the lines that are not."""
    if entry.startswith(REGEX):
        expression = entry.removeprefix(REGEX)
        return bool(regex_fault(expression)) or not all(
            compiled((expression,)).match([text]) for text in _UNLIKE_TEXTS
        )
    if key == "client":
        return not entry.endswith("/0")
    return bool(entry.strip("* " if key in ("subject", "text") else "*@."))


def rule_faults(rule: Rule, spam_score: float, can_authenticate: bool) -> Iterator[str]:
    if not re.fullmatch(_NAME, rule.name):
        yield "name: expected a name of up to 128 letters, digits and . _ @ + -"
    if [rule.then, rule.points, rule.spam_score].count(None) != 2:
        yield "expected exactly one of then, points and spam_score"
    if rule.until and not 1970 < rule.until.year < 9999:
        yield "until: expected a year from 1971 to 9998"
    if not rule.conditions:
        yield f"expected at least one condition: {', '.join(CONDITIONS)}"
    for key, entries in rule.conditions.items():
        for entry in entries or ("",):
            if expected := _expected(key, entry):
                yield f"{key}: expected {expected}, got {entry[:ENTRY_CHARACTERS]!r}"
    if rule.then == "reject" and rule.conditions and rule.matches_all_mail:
        yield "it would reject all mail; name what it is for, or add a condition"
    if unknown := [key for key in rule.unless or () if key not in CONDITIONS]:
        yield f"unless: expected some of {', '.join(CONDITIONS)}, got {unknown[0]!r}"
    elif exception := rule.exception(spam_score):
        yield from (
            f"unless: {fault}" for fault in rule_faults(exception, spam_score, can_authenticate)
        )
    if not rule.lets_in(spam_score):
        return
    # Only users who know a password have a login, so even "*" rests on something there.
    has_sender = all(map(_names_a_domain, rule.conditions.get("from", ("",))))
    if not (rule.rests_on("to", "client") or rule.login is not None or has_sender):
        yield (
            "it lets mail in on what any sender can write; "
            "add to, client, login, or a from that names a domain"
        )
    elif rule.needs_authentication(spam_score) and not can_authenticate:
        yield (
            "it lets mail in on a From that nothing authenticates; "
            "add client or login, or set dns.resolver or model.trusted_servers"
        )


def _names_a_domain(entry: str) -> bool:
    """With a wildcard in its last two labels, anybody could register a domain that matches."""
    if entry.startswith((REGEX, FILE)):
        return entry.startswith(FILE)
    return bool(re.search(r"(^|[@.])[\w-]+\.[\w-]+\.?$", entry))


def listed_fault(rule: Rule, key: str, entry: str, spam_score: float) -> str:
    """What is wrong with a line of a file that this condition names. It does not quote the line."""
    if entry.startswith(FILE):
        return "expected an entry, and not another file"
    if expected := _expected(key, entry):
        return f"expected {expected}"
    if key == "from" and rule.lets_in(spam_score) and not _names_a_domain(entry):
        return "it lets mail in, so it must name a domain"
    return "" if _is_narrow(key, entry) else "it would match all mail"


def _expected(key: str, entry: str) -> str:
    """Empty if the entry is good."""
    if (
        not any(unicodedata.category(char)[0] in "LNPS" for char in entry)
        or len(entry) > ENTRY_CHARACTERS
        or re.search("[\0-\x1f\ud800-\udfff]", entry)
    ):
        return f"one line of 1 to {ENTRY_CHARACTERS} characters"
    if entry.startswith(FILE):
        return (
            ""
            if entry.startswith(f"{FILE}/")
            else f"a whole path, as in {FILE}/etc/spamfilter/list"
        )
    if entry.startswith(REGEX) and key != "client":
        expression = entry.removeprefix(REGEX)
        if not expression or SLASHED.fullmatch(expression):
            return f"{REGEX}PATTERN with no slashes around it (write a slash of the text as \\/)"
        fault = regex_fault(expression)
        return fault and f"a pattern with no lookaround or backreference ({fault})"
    value = entry.partition(":")[2].strip() if key == "header" and entry[0] != "/" else entry
    if SLASHED.fullmatch(value) or (key == "header" and value.startswith(REGEX)):
        return f"a pattern in the form {REGEX}{'^Name: ' * (key == 'header')}PATTERN"
    if key in _RUN_TOGETHER and re.fullmatch(_RUN_TOGETHER[key], entry):
        return 'one name in each entry: repeat the flag, or write a list such as ["a", "b"]'
    if key == "client":
        return "" if is_network(entry) else "an IP address or a network"
    form, expected = _FORMS.get(key, (".*", ""))
    return "" if re.fullmatch(form, entry) else expected
