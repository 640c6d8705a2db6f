"""A rule as the postmaster writes it, and the rules that are refused."""

import datetime
import re
import unicodedata
from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, field

from spamfilter.config.addresses import is_network
from spamfilter.config.section import Points, Section, Strings, about

CONDITIONS = (
    *("to", "from", "mail_from", "client", "login"),
    *("subject", "text", "link", "attachment", "header", "test"),
)
BOUNCE = "<>"  # as `mail_from`
ENTRY_CHARACTERS = 500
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
        return is_of_logins and "*" not in "".join(self.conditions["login"])

    def rests_on(self, *keys: str) -> bool:
        """Whether it has one of these conditions, and that does not match just anybody."""
        conditions = self.conditions
        return any(all(map(_is_narrow, conditions[key])) for key in keys if key in conditions)

    def lets_in(self, spam_score: float) -> bool:
        is_milder = (self.points or 0) < 0 or (self.spam_score or 0) > spam_score
        return self.then == "deliver" or is_milder

    def needs_authentication(self, spam_score: float) -> bool:
        is_vouched_for = self.rests_on("client") or self.login is not None
        return self.from_ is not None and self.lets_in(spam_score) and not is_vouched_for


def _is_narrow(entry: str) -> bool:
    return bool(entry.strip("*@.")) and not entry.endswith("/0")


def rule_faults(rule: Rule, spam_score: float, can_authenticate: bool) -> Iterator[str]:
    if not re.fullmatch(_NAME, rule.name):
        yield "expected a name of up to 128 letters, digits and . _ @ + -"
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
    return bool(re.search(r"(^|[@.])[\w-]+\.[\w-]+\.?$", entry))


def _expected(key: str, entry: str) -> str:
    """Empty if the entry is good."""
    if (
        not any(unicodedata.category(char)[0] in "LNPS" for char in entry)
        or len(entry) > ENTRY_CHARACTERS
        or re.search("[\0-\x1f\ud800-\udfff]", entry)
    ):
        return f"one line of 1 to {ENTRY_CHARACTERS} characters"
    if key == "client":
        return "" if is_network(entry) else "an IP address or a network"
    form, expected = _FORMS.get(key, (".*", ""))
    return "" if re.fullmatch(form, entry) else expected
