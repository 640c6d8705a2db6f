"""Which rules match a message for a recipient, and which of them wins.

Rules are tried in order, and the first that has an action wins. But a rule that rests only on what
a sender can write gives way to a harsher one below it, or a sender could choose the milder.
The allow and deny entries are short rules, which come after all others.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, get_args

from msgspec.structs import replace

from spamfilter.checks import named_test
from spamfilter.checks.base import Evidence, Test
from spamfilter.checks.senders import ALLOW_LIST, ALLOW_OVERRULED, ALLOW_UNPROVEN, DENY_LIST
from spamfilter.classifier.reports import fold_user
from spamfilter.config import Config
from spamfilter.config.addresses import is_network
from spamfilter.config.rules import Rule, Then
from spamfilter.errors import ConfigProblem
from spamfilter.mail.domains import canonical, is_own_domain
from spamfilter.policy.conditions import Pattern, Values, all_match, patterns, read_message
from spamfilter.policy.index import Index

_HARSHNESS = get_args(Then)
_POSTMASTERS = ("postmaster", "abuse")  # RFC 5321, section 4.5.1, and RFC 2142
_OF_A_RECIPIENT = ("to", "test")  # kinds of values
Tests = tuple[Test, ...]
Conditions = list[list[Pattern]]  # one pattern of each list must match


class Ruling(NamedTuple):
    """What the rules say for one recipient."""

    winner: Rule | None = None  # of those with an action
    scoring: tuple[Rule, ...] = ()  # all with points, and the first with a spam_score
    is_postmaster: bool = False
    entry: Rule | None = None  # of the allow or the deny list, which speaks through its test

    @property
    def effects(self) -> list[tuple[str, str]]:
        """The name and the effect of each rule that had a say, the winner first."""
        return [(r.name, r.effect) for r in (self.winner, *self.scoring, self.entry) if r]

    @property
    def points(self) -> float:
        return sum(rule.points or 0.0 for rule in self.scoring)

    def threshold(self, default: float) -> float:
        return next((rule.spam_score for rule in self.scoring if rule.spam_score), default)

    @property
    def spares_postmaster(self) -> bool:
        """Only a rule that names such an address keeps mail from it."""
        return self.is_postmaster and not (self.winner and _names_postmaster(self.winner))


NO_RULING = Ruling()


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
        policy = config.policy
        self._domains = config.site.domains
        self.rules = (*added, *config.rules)
        self._matcher = _Matcher(
            [list(conditions_of(rule, policy.spam_score).values()) for rule in self.rules]
        )
        self._needs_authentication = [r.needs_authentication(policy.spam_score) for r in self.rules]
        self._entries = [entry for rule in short_rules(config) for entry in _entries_of(rule)]
        self._entry_matcher = _Matcher([[entry.patterns] for entry in self._entries])

    def for_message(self, mail: Evidence) -> "MessageRules":
        return MessageRules(self, mail)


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

    def __init__(self, rules: RuleSet, mail: Evidence) -> None:
        self._set, self._is_authenticated = rules, mail.sender.is_authenticated
        self._values = Values(partial(read_message, mail))
        self._candidates = rules._matcher.by_message.candidates(self._values)
        self._entries: list[_Entry] = []
        if candidates := rules._entry_matcher.by_message.candidates(self._values):
            numbers = rules._entry_matcher.matching(candidates, self._values)
            self._entries = [rules._entries[number] for number in numbers]

    def for_recipient(self, recipient: str, tests: Tests) -> tuple[Tests, Ruling]:
        """Gives back the tests with those of the allow and deny entries."""
        is_postmaster = self._is_postmaster(recipient)
        listed, entry = self._listed(is_postmaster) if self._entries else ([], None)
        tests = (*listed, *tests)
        if not (matching := self._matching(recipient, tests) if self._set.rules else []):
            return tests, Ruling(None, (), is_postmaster, entry)
        scoring = [rule for rule in matching if rule.points is not None]
        scoring += [rule for rule in matching if rule.spam_score][:1]
        named = _winner(filter(_names_postmaster, matching)) if is_postmaster else None
        return tests, Ruling(named or _winner(matching), tuple(scoring), is_postmaster, entry)

    def _listed(self, is_postmaster: bool) -> tuple[list[Test], Rule | None]:
        proven = [e for e in self._entries if self._is_authenticated or not e.needs_authentication]
        is_allowed = any(entry.allows for entry in proven)
        unproven = [ALLOW_UNPROVEN] * (not is_allowed and len(proven) < len(self._entries))
        counting = (entry for entry in proven if entry.allows or not is_postmaster)
        closest = max(counting, key=lambda entry: (entry.closeness, entry.allows), default=None)
        if not closest:
            return unproven, None
        tests = [ALLOW_LIST] if closest.allows else [DENY_LIST, *[ALLOW_OVERRULED] * is_allowed]
        return tests + unproven, closest.rule

    def _matching(self, recipient: str, tests: Tests) -> list[Rule]:
        rules, values, now = self._set, self._values, time.time()
        values.replace("to", filter(None, [recipient]))
        values.replace("test", [test.name for test in tests])
        if not (candidates := self._candidates + rules._matcher.by_recipient.candidates(values)):
            return []
        return [
            rules.rules[number]
            for number in rules._matcher.matching(candidates, values)
            if self._is_authenticated or not rules._needs_authentication[number]
            if now < rules.rules[number].ends
        ]

    def _is_postmaster(self, recipient: str) -> bool:
        if _local_part(recipient) not in _POSTMASTERS:
            return False
        domain, ours = canonical(recipient.lower()).partition("@")[2], self._set._domains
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


def is_final(rule: Rule) -> bool:
    """Whether a sender cannot choose to match it, so that it may stand against a harsher result."""
    return rule.then == "deliver" or rule.rests_on("to", "client", "login")


def _winner(matching: Iterable[Rule]) -> Rule | None:
    winner = None
    for rule in matching:
        if rule.then:
            if not winner or _HARSHNESS.index(rule.then) > _HARSHNESS.index(winner.then):
                winner = rule
            if is_final(rule):
                break
    return winner
