"""Which rules match a message for a recipient, and which of them wins.

Rules are tried in order, and the first that has an action wins. But a rule that rests only on what
a sender can write gives way to a harsher one below it, or a sender could choose the milder.
The allow and deny entries are short rules, which come after all others.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, get_args

from spamfilter.checks.base import Evidence, Test
from spamfilter.checks.senders import ALLOW_LIST, ALLOW_OVERRULED, ALLOW_UNPROVEN, DENY_LIST
from spamfilter.classifier.reports import fold_user
from spamfilter.config import Config
from spamfilter.config.addresses import is_network
from spamfilter.config.rules import Rule, Then
from spamfilter.mail.domains import canonical, canonical_domains, is_within
from spamfilter.policy.conditions import Pattern, Values, patterns, read_message
from spamfilter.policy.index import Index

_HARSHNESS = get_args(Then)
_POSTMASTERS = ("postmaster", "abuse")  # RFC 5321, section 4.5.1, and RFC 2142
Conditions = list[list[Pattern]]  # one pattern of each list must match


class Ruling(NamedTuple):
    """What the rules say for one recipient."""

    winner: Rule | None = None  # of those with an action
    scoring: tuple[Rule, ...] = ()  # all with points, and the first with a spam_score
    is_postmaster: bool = False

    @property
    def rules(self) -> tuple[Rule, ...]:
        return (self.winner, *self.scoring) if self.winner else self.scoring

    @property
    def points(self) -> float:
        return sum(rule.points or 0.0 for rule in self.scoring)

    def threshold(self, default: float) -> float:
        return next((rule.spam_score for rule in self.scoring if rule.spam_score), default)

    @property
    def spares_postmaster(self) -> bool:
        """Only a rule that names such an address keeps mail from it."""
        named = self.winner.conditions.get("to", ()) if self.winner else ()
        return self.is_postmaster and not any(_local_part(each) in _POSTMASTERS for each in named)


NO_RULING = Ruling()


class _Matcher:
    """Each set of conditions is filed under the one that the fewest others share."""

    def __init__(self, sets: Sequence[Conditions]) -> None:
        self._sets = sets
        self._indexes: defaultdict[str, Index] = defaultdict(Index)
        uses = Counter(pattern for each in sets for condition in each for pattern in condition)
        for number, conditions in enumerate(sets):
            for pattern in min(conditions, key=lambda any_of: max(uses[p] for p in any_of)):
                self._indexes[pattern.kind].add(pattern, number)

    def candidates(self, values: Values, is_own: bool) -> list[int]:
        """By the kinds of values that are the recipient's own, or else by all the others."""
        return [
            number
            for kind, index in self._indexes.items()
            if (kind in ("to", "test")) == is_own
            for number in index.candidates(values[kind])
        ]

    def matching(self, candidates: Iterable[int], values: Values) -> Iterator[int]:
        for number in sorted(set(candidates)):
            if all(any(p.matches(values[p.kind]) for p in any_of) for any_of in self._sets[number]):
                yield number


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
        self._domains = canonical_domains(config.site.domains)
        self.rules = (*added, *config.rules)
        self._matcher = _Matcher(
            [list(conditions_of(rule, policy.spam_score).values()) for rule in self.rules]
        )
        self._needs_authentication = [r.needs_authentication(policy.spam_score) for r in self.rules]
        self._entries = list(_short_rules(config))
        self._entry_matcher = _Matcher([[entry.patterns] for entry in self._entries])

    def for_message(self, mail: Evidence) -> "MessageRules":
        return MessageRules(self, mail)


class _Entry(NamedTuple):
    """Of `policy.allow` or `policy.deny`."""

    test: Test
    patterns: list[Pattern]
    closeness: int  # an entry about the sender beats a network or a signer, and the longer wins
    needs_authentication: bool = False


def _short_rules(config: Config) -> Iterator[_Entry]:
    for entry in config.policy.deny:
        yield _Entry(DENY_LIST, patterns("from", entry), _closeness(entry))
    for entry in config.policy.allow:
        if is_network(entry):
            yield _Entry(ALLOW_LIST, patterns("client", entry), 1)
            continue
        for kind, closeness in (("author", _closeness(entry)), ("signer", 1)):
            of_kind = [pattern._replace(kind=kind) for pattern in patterns("from", entry)]
            yield _Entry(ALLOW_LIST, of_kind, closeness, kind == "author")


def _closeness(entry: str) -> int:
    return len(canonical(entry.lower().removeprefix("@")))


class MessageRules:
    """The rules, with the work that all recipients of one message share."""

    def __init__(self, rules: RuleSet, mail: Evidence) -> None:
        self._set, self._is_authenticated = rules, mail.sender.is_authenticated
        self._values = Values(partial(read_message, mail))
        self._candidates = rules._matcher.candidates(self._values, is_own=False)
        matcher = rules._entry_matcher
        numbers = matcher.matching(matcher.candidates(self._values, is_own=False), self._values)
        self._entries = [rules._entries[number] for number in numbers]

    def listed(self, recipient: str) -> list[Test]:
        """What the allow and deny entries say."""
        if not self._entries:
            return []
        proven = [e for e in self._entries if self._is_authenticated or not e.needs_authentication]
        allowed, denied = (
            max((entry.closeness for entry in proven if entry.test is test), default=0)
            for test in (ALLOW_LIST, DENY_LIST)
        )
        if denied > allowed and not self._is_postmaster(recipient):
            tests = [DENY_LIST, ALLOW_OVERRULED] if allowed else [DENY_LIST]
        else:
            tests = [ALLOW_LIST] if allowed and allowed >= denied else []
        return tests + [ALLOW_UNPROVEN] * (not allowed and len(proven) < len(self._entries))

    def ruling(self, recipient: str, tests: Iterable[Test]) -> Ruling:
        rules, is_postmaster = self._set, self._is_postmaster(recipient)
        if not rules.rules:
            return Ruling(is_postmaster=is_postmaster)
        values, now = self._values, time.time()
        values.replace("to", filter(None, [recipient]))
        values.replace("test", [test.name for test in tests])
        candidates = self._candidates + rules._matcher.candidates(values, is_own=True)
        matching = [
            rules.rules[number]
            for number in rules._matcher.matching(candidates, values)
            if self._is_authenticated or not rules._needs_authentication[number]
            if now < rules.rules[number].ends
        ]
        scoring = [rule for rule in matching if rule.points is not None]
        scoring += [rule for rule in matching if rule.spam_score][:1]
        return Ruling(_winner(matching), tuple(scoring), is_postmaster)

    def _is_postmaster(self, recipient: str) -> bool:
        if _local_part(recipient) not in _POSTMASTERS:
            return False
        domain, ours = canonical(recipient.lower()).partition("@")[2], self._set._domains
        return not domain or not ours or any(is_within(domain, own) for own in ours)


def _local_part(address: str) -> str:
    return (fold_user(address) if "+" in address else address.lower()).partition("@")[0]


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
