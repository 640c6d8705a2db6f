"""Which rules match a message for a recipient. `decision.py` says which of them wins.

The allow and deny entries are short rules, which come after all others.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from spamfilter.checks import named_test
from spamfilter.checks.base import Evidence, Test
from spamfilter.checks.senders import ALLOW_LIST, ALLOW_OVERRULED, ALLOW_UNPROVEN, DENY_LIST
from spamfilter.classifier.reports import fold_user
from spamfilter.config import Config
from spamfilter.config.addresses import is_network
from spamfilter.config.rules import Rule
from spamfilter.errors import ConfigProblem
from spamfilter.mail.domains import canonical, is_own_domain
from spamfilter.policy.case import Action, Match
from spamfilter.policy.conditions import Pattern, Values, all_match, patterns, read_message
from spamfilter.policy.index import Index

_POSTMASTERS = ("postmaster", "abuse")  # RFC 5321, section 4.5.1, and RFC 2142
_OF_A_RECIPIENT = ("to", "test")  # kinds of values
Tests = tuple[Test, ...]
Conditions = list[list[Pattern]]  # one pattern of each list must match


class _Matcher:
    """Each set of conditions is filed under the one that the fewest others share."""

    def __init__(self, sets: Sequence[Conditions]) -> None:
        self._sets = sets
        uses = Counter(pattern for each in sets for condition in each for pattern in condition)
        filed = [
            (pattern, number)
            for number, conditions in enumerate(sets)
            for pattern in min(conditions, key=lambda any_of: max(uses[p] for p in any_of))
        ]
        self.by_message = Index(each for each in filed if each[0].kind not in _OF_A_RECIPIENT)
        self.by_recipient = Index(each for each in filed if each[0].kind in _OF_A_RECIPIENT)

    def matching(self, candidates: Iterable[int], values: Values) -> Iterator[int]:
        return (n for n in sorted(set(candidates)) if all_match(self._sets[n], values))


def conditions_of(rule: Rule, spam_score: float) -> dict[str, list[Pattern]]:
    compiled = {
        key: [pattern for entry in entries for pattern in patterns(key, entry)]
        for key, entries in rule.conditions.items()
    }
    if rule.needs_authentication(spam_score):
        compiled["from"] = [pattern._replace(kind="author") for pattern in compiled["from"]]
    return compiled


class RuleSet:
    """`added` are the rules from the ledger, the newest first."""

    def __init__(self, config: Config, added: Sequence[Rule] = ()) -> None:
        self._config = config
        self.rules = (*added, *config.rules)
        conditions = [conditions_of(rule, config.policy.spam_score) for rule in self.rules]
        self._matcher = _Matcher([list(each.values()) for each in conditions])
        self._to_matcher = _Matcher([[each["to"]] for each in conditions if "to" in each])
        self._entries = [entry for rule in short_rules(config) for entry in _entries_of(rule)]
        self._entry_matcher = _Matcher([[entry.patterns] for entry in self._entries])

    def for_message(self, mail: Evidence, is_own: bool = False) -> "MessageRules":
        return MessageRules(self, mail, is_own)

    def treat_alike(self, recipient: str, other: str) -> bool:
        """Whether the same rules apply to both, whatever the message."""
        return self._applying_to(recipient) == self._applying_to(other)

    def _applying_to(self, recipient: str) -> tuple[bool, list[int]]:
        policy, values = self._config.policy, Values(lambda _: [recipient])
        can_stop_mail = bool(self.rules or policy.deny or policy.reject_score)
        candidates = self._to_matcher.by_recipient.candidates(values)
        numbers = list(self._to_matcher.matching(candidates, values))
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
    patterns: list[Pattern]
    closeness: int  # an entry about the sender beats a network or a signer, and the longer wins
    needs_authentication: bool = False

    @property
    def allows(self) -> bool:
        return self.rule.then == "deliver"


def _entries_of(rule: Rule) -> Iterator[_Entry]:
    ((key, (entry,)),) = rule.conditions.items()
    compiled = patterns(key, entry)
    if key == "client":
        yield _Entry(rule, compiled, 1)
    elif rule.then == "deliver":
        yield _Entry(rule, [p._replace(kind="author") for p in compiled], _closeness(entry), True)
        yield _Entry(rule, [p._replace(kind="signer") for p in compiled], 1)
    else:
        yield _Entry(rule, compiled, _closeness(entry))


def _closeness(entry: str) -> int:
    return len(canonical(entry.lower().removeprefix("@")))


class MessageRules:
    """The rules, with the work that all recipients of one message share."""

    def __init__(self, rules: RuleSet, mail: Evidence, is_own: bool) -> None:
        self._set, self._is_authenticated = rules, mail.sender.is_authenticated
        self._values = Values(partial(read_message, mail))
        self._candidates = rules._matcher.by_message.candidates(self._values)
        self._entries: list[_Entry] = []
        # The lists are about other people's mail. A site may even deny its own domain.
        if not is_own and (found := rules._entry_matcher.by_message.candidates(self._values)):
            numbers = rules._entry_matcher.matching(found, self._values)
            self._entries = [rules._entries[number] for number in numbers]

    def for_recipient(self, recipient: str, tests: Tests) -> tuple[Tests, tuple[Match, ...]]:
        """Gives back the tests with those of the allow and deny entries."""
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
        candidates = self._candidates + rules._matcher.by_recipient.candidates(values)
        matching = (rules.rules[number] for number in rules._matcher.matching(candidates, values))
        return [rule for rule in matching if now < rule.ends]


def match_of(
    rule: Rule, config: Config, to_postmaster: bool = False, is_authenticated: bool = True
) -> Match:
    """What a rule whose conditions hold has to say."""
    action = Action[rule.then.upper()] if rule.then else None
    if to_postmaster and action in (Action.HOLD, Action.REJECT) and not _names_postmaster(rule):
        action = None if rule.stops_login else Action.JUNK  # its owner must be able to ask for help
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
    domain, ours = canonical(recipient.lower()).partition("@")[2], config.site.domains
    return not domain or not ours or is_own_domain(domain, ours)


def _local_part(address: str) -> str:
    return (fold_user(address) if "+" in address else address.lower()).partition("@")[0]


def _names_postmaster(rule: Rule) -> bool:
    return any(_local_part(entry) in _POSTMASTERS for entry in rule.conditions.get("to", ()))


def unknown_tests(rule: Rule) -> Iterator[str]:
    """A complaint for each, since a mistyped name would silently never match."""
    for name in rule.conditions.get("test", ()):
        if "*" not in name and not named_test(name.upper()):
            yield f"test: there is no test named {name}"


def refuse_unknown_tests(config: Config) -> None:
    for rule in config.rules:
        for fault in unknown_tests(rule):
            raise ConfigProblem(f"rules: {rule.name!r}: {fault}")
