"""Whether a rule's conditions hold, and which of many rules' conditions do."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from spamfilter.config.regexes import compiled, regex_fault
from spamfilter.config.rules import REGEX, Rule
from spamfilter.policy.conditions import Pattern, Values, patterns, texts_for_regexes
from spamfilter.policy.index import Index
from spamfilter.policy.list_files import ListFiles

_OF_A_RECIPIENT = ("to", "test")  # kinds of values
_IN_ONE_PASS = 200  # regular expressions; a changed list compiles only the groups that differ
_LONG_LIST = 100  # patterns; a longer condition gets an index of its own


class AnyOf:
    """A condition: one of its patterns or regular expressions must match."""

    def __init__(self, kind: str, plain: list[Pattern], expressions: tuple[str, ...] = ()) -> None:
        self.kind, self.patterns = kind, plain
        starts = range(0, len(expressions), _IN_ONE_PASS)
        self.regexes = [compiled(expressions[at : at + _IN_ONE_PASS]) for at in starts]
        self._index = Index(zip(plain, count())) if len(plain) > _LONG_LIST else None

    @classmethod
    def of(cls, key: str, entries: list[str], kind: str = "") -> "AnyOf":
        """With a `kind`, the entries are compared with other values than those of their key."""
        plain = [p for e in entries if not e.startswith(REGEX) for p in patterns(key, e)]
        plain = [pattern._replace(kind=kind) for pattern in plain] if kind else plain
        expressions = [e.removeprefix(REGEX) for e in entries if e.startswith(REGEX)]
        # Skip invalid expressions: an old stored rule may have any text after "regex:".
        return cls(kind or key, plain, tuple(e for e in expressions if not regex_fault(e)))

    @property
    def can_be_filed(self) -> bool:
        return not (self.regexes or self._index)

    def holds(self, values: Values) -> bool:
        if self.kind in _OF_A_RECIPIENT:
            return self._holds(values)
        if self not in values.settled:  # once, however many recipients the message has
            values.settled[self] = self._holds(values)
        return values.settled[self]

    def _holds(self, values: Values) -> bool:
        tried: Iterable[Pattern] = self.patterns
        if self._index:
            tried = (self.patterns[number] for number in self._index.candidates(values))
        if any(pattern.matches(values[pattern.kind]) for pattern in tried):
            return True
        return any(each.match(texts_for_regexes(self.kind, values)) for each in self.regexes)


def conditions_of(rule: Rule, lists: ListFiles, spam_score: float) -> dict[str, AnyOf]:
    # If From must be authenticated, match only the one From address that can be.
    kinds = {"from": "author"} if rule.needs_authentication(spam_score) else {}
    return {k: AnyOf.of(k, lists.entries(rule, k), kinds.get(k, "")) for k in rule.conditions}


def all_hold(conditions: Iterable[AnyOf], values: Values) -> bool:
    return all(condition.holds(values) for condition in conditions)


class Exemption:
    """A rule's `unless`."""

    def __init__(self, exception: Rule, lists: ListFiles, spam_score: float) -> None:
        self.conditions = conditions_of(exception, lists, spam_score)
        self._needs_authentication = exception.needs_authentication(spam_score)

    def applies(self, values: Values, is_authenticated: bool) -> bool:
        is_proven = is_authenticated or not self._needs_authentication
        return is_proven and all_hold(self.conditions.values(), values)


class Matcher:
    """Finds the sets of conditions that hold. Each set is indexed by its rarest condition."""

    def __init__(self, sets: Sequence[Iterable[AnyOf]]) -> None:
        self._sets = [list(each) for each in sets]
        choices = [[c.patterns for c in each if c.can_be_filed] for each in self._sets]
        uses = Counter(pattern for each in choices for any_of in each for pattern in any_of)

        def commonness(any_of: list[Pattern]) -> int:
            return max(map(uses.__getitem__, any_of), default=0)

        filed = [
            (pattern, number)
            for number, each in enumerate(choices)
            for pattern in min(each, key=commonness, default=[])
        ]
        self._unfiled = [number for number, each in enumerate(choices) if not each]
        self._by_message = Index(each for each in filed if each[0].kind not in _OF_A_RECIPIENT)
        self._by_recipient = Index(each for each in filed if each[0].kind in _OF_A_RECIPIENT)

    def candidates(self, values: Values) -> list[int]:
        """The part of a search that all recipients of a message share."""
        return self._by_message.candidates(values) + self._unfiled

    def matching(self, candidates: list[int], values: Values) -> Iterator[int]:
        numbers = sorted({*candidates, *self._by_recipient.candidates(values)})
        return (number for number in numbers if all_hold(self._sets[number], values))
