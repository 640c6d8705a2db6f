"""Which rules match a message for a recipient. `decision.py` says which of them wins.

The allow and deny entries are short rules, which come after all others.
"""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from spamfilter.checks import named_test
from spamfilter.checks.base import Evidence, Test
from spamfilter.checks.senders import ALLOW_LIST, ALLOW_OVERRULED, ALLOW_UNPROVEN, DENY_LIST
from spamfilter.classifier.reports import fold_user
from spamfilter.config import Config
from spamfilter.config.addresses import is_network
from spamfilter.config.rules import Rule, is_literal
from spamfilter.errors import ConfigProblem
from spamfilter.mail.domains import canonical
from spamfilter.policy.case import Action, Match
from spamfilter.policy.conditions import Values, read_message
from spamfilter.policy.list_files import ListFiles
from spamfilter.policy.matching import AnyOf, Exemption, Matcher, conditions_of

_POSTMASTERS = ("postmaster", "abuse")  # RFC 5321, section 4.5.1, and RFC 2142
Tests = tuple[Test, ...]


class RuleSet:
    """`added` are the rules from the ledger, the newest first."""

    def __init__(
        self, config: Config, added: Sequence[Rule] = (), lists: ListFiles | None = None
    ) -> None:
        self._config, spam_score = config, config.policy.spam_score
        self.rules = (*added, *config.rules)
        lists = lists or ListFiles.of(config, self.rules)
        conditions = [conditions_of(rule, lists, spam_score) for rule in self.rules]
        self._matcher = Matcher([each.values() for each in conditions])
        self._exceptions = {
            number: Exemption(exception, lists, spam_score)
            for number, rule in enumerate(self.rules)
            if (exception := rule.exception(spam_score))
        }
        conditions += [each.conditions for each in self._exceptions.values()]
        self._to_matcher = Matcher([[each["to"]] for each in conditions if "to" in each])
        self._entries = [entry for rule in short_rules(config) for entry in _entries_of(rule)]
        self._entry_matcher = Matcher([[entry.condition] for entry in self._entries])

    def for_message(self, mail: Evidence, is_own: bool = False) -> "MessageRules":
        return MessageRules(self, mail, is_own)

    def treat_alike(self, recipient: str, other: str) -> bool:
        """Whether the same rules apply to both, whatever the message."""
        return self._applying_to(recipient) == self._applying_to(other)

    def _applying_to(self, recipient: str) -> tuple[bool, list[int]]:
        policy, values = self._config.policy, Values(lambda _: [recipient])
        can_stop_mail = bool(self.rules or policy.deny or policy.reject_score)
        numbers = list(self._to_matcher.matching(self._to_matcher.candidates(values), values))
        return can_stop_mail and is_postmaster(recipient, self._config), numbers


def short_rules(config: Config) -> Iterator[Rule]:
    for entry in config.policy.allow:
        rule = Rule(f"allow:{entry}", then="deliver")
        yield replace(rule, client=entry) if is_network(entry) else replace(rule, from_=entry)
    for entry in config.policy.deny:
        yield Rule(f"deny:{entry}", from_=entry, then="junk")


class ListEntry(NamedTuple):
    setting: str  # "allow" or "deny"
    value: str


def list_entry(name: str) -> ListEntry | None:
    """The entry that a rule of this name stands for, if it is one of the `short_rules`."""
    setting, colon, value = name.partition(":")
    return ListEntry(setting, value) if colon else None


class _Entry(NamedTuple):
    """One way in which a short rule can match."""

    rule: Rule
    condition: AnyOf
    closeness: int  # an entry about the sender beats a network or a signer, and the longer wins
    needs_authentication: bool = False

    @property
    def allows(self) -> bool:
        return self.rule.then == "deliver"


def _entries_of(rule: Rule) -> Iterator[_Entry]:
    ((key, (entry,)),) = rule.conditions.items()
    if key == "client":
        yield _Entry(rule, AnyOf.of(key, [entry]), 1)
    elif rule.then == "deliver":
        yield _Entry(rule, AnyOf.of(key, [entry], "author"), _closeness(entry), True)
        yield _Entry(rule, AnyOf.of(key, [entry], "signer"), 1)
    else:
        yield _Entry(rule, AnyOf.of(key, [entry]), _closeness(entry))


def _closeness(entry: str) -> int:
    return len(canonical(entry.lower().removeprefix("@")))


class MessageRules:
    """The rules, with the work that all recipients of one message share."""

    def __init__(self, rules: RuleSet, mail: Evidence, is_own: bool) -> None:
        self._set, self._is_authenticated = rules, mail.sender.is_authenticated
        self._values = Values(partial(read_message, mail))
        self._candidates = rules._matcher.candidates(self._values)
        self._entries: list[_Entry] = []
        # Allow and deny entries apply only to incoming mail: a site may even deny its own domain.
        if not is_own and (found := rules._entry_matcher.candidates(self._values)):
            numbers = rules._entry_matcher.matching(found, self._values)
            self._entries = [rules._entries[number] for number in numbers]

    def for_recipient(self, recipient: str, tests: Tests) -> tuple[Tests, tuple[Match, ...]]:
        """Returns the tests, with those of the allow and deny entries added, and the matches."""
        config = self._set._config
        if not self._entries and not self._set.rules:
            return tests, ()
        to_postmaster = is_postmaster(recipient, config)
        listed, entry = self._listed(to_postmaster)
        tests = (*listed, *tests)
        matching = self._matching(recipient, tests)
        if to_postmaster:
            matching.sort(key=lambda rule: not _names_postmaster(rule))
        matches = [match_of(r, config, to_postmaster, self._is_authenticated) for r in matching]
        return tests, (*matches, *([match_of(entry, config)] if entry else []))

    def _listed(self, to_postmaster: bool) -> tuple[list[Test], Rule | None]:
        proven = [e for e in self._entries if self._is_authenticated or not e.needs_authentication]
        is_allowed = any(entry.allows for entry in proven)
        unproven = [ALLOW_UNPROVEN] * (not is_allowed and len(proven) < len(self._entries))
        counting = (entry for entry in proven if entry.allows or not to_postmaster)
        closest = max(counting, key=lambda entry: (entry.closeness, entry.allows), default=None)
        if not closest:
            return unproven, None
        tests = [ALLOW_LIST] if closest.allows else [DENY_LIST, *[ALLOW_OVERRULED] * is_allowed]
        return tests + unproven, closest.rule

    def _matching(self, recipient: str, tests: Tests) -> list[Rule]:
        rules, values, now = self._set, self._values, time.time()
        values.replace("to", filter(None, [recipient]))
        values.replace("test", [test.name for test in tests])
        return [
            rules.rules[number]
            for number in rules._matcher.matching(self._candidates, values)
            if now < rules.rules[number].ends and not self._is_exempt(number)
        ]

    def _is_exempt(self, number: int) -> bool:
        exception = self._set._exceptions.get(number)
        return bool(exception and exception.applies(self._values, self._is_authenticated))


def match_of(
    rule: Rule, config: Config, to_postmaster: bool = False, is_authenticated: bool = True
) -> Match:
    """The `Match` for a rule whose conditions hold."""
    action = Action[rule.then.upper()] if rule.then else None
    if to_postmaster and action in (Action.HOLD, Action.REJECT) and not _names_postmaster(rule):
        # A stopped account's owner must still be able to ask the postmaster for help.
        action = None if rule.stops_login else Action.JUNK
    return Match(
        rule.name,
        rule.effect,
        action,
        rule.points or 0.0,
        rule.spam_score or 0.0,
        tuple(name.upper() for name in rule.conditions.get("test", ())),
        rule.login is not None,
        rule.stops_login,
        not is_authenticated and rule.needs_authentication(config.policy.spam_score),
    )


def is_postmaster(recipient: str, config: Config) -> bool:
    """Mail to such an address is marked at most, unless a rule names that address."""
    if _local_part(recipient) not in _POSTMASTERS:
        return False
    domain = recipient.partition("@")[2]
    return not domain or not config.hosted.domains or bool(config.hosted.owner_of(domain))


def _local_part(address: str) -> str:
    return (fold_user(address) if "+" in address else address.lower()).partition("@")[0]


def _names_postmaster(rule: Rule) -> bool:
    return any(_local_part(entry) in _POSTMASTERS for entry in rule.conditions.get("to", ()))


def unknown_tests(rule: Rule) -> Iterator[str]:
    """A complaint for each, since a mistyped name would silently never match."""
    exempt = (rule.unless or {}).get("test", ())
    for name in (
        *rule.conditions.get("test", ()),
        *([exempt] if isinstance(exempt, str) else exempt),
    ):
        if is_literal(name) and not named_test(name.upper()):
            yield f"test: there is no test named {name}"


def refuse_unknown_tests(config: Config) -> None:
    for rule in config.rules:
        for fault in unknown_tests(rule):
            raise ConfigProblem(f"rules: {rule.name!r}: {fault}")
