"""Lists, adds and removes rules, and puts them and their previews into words."""

import math
import re
import time
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from spamfilter.admin.doctor.diagnosis import Diagnosis, failed, ok, warning
from spamfilter.admin.times import short_time
from spamfilter.admin.wording import counted
from spamfilter.checks import named_test
from spamfilter.config import Config
from spamfilter.config.reference import explain_error
from spamfilter.config.rules import FILE, REGEX, Rule, rule_faults
from spamfilter.errors import InputProblem
from spamfilter.history.rule_preview import RulePreview
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.rules import Hits, StoredRules, copied_rules
from spamfilter.policy.list_files import files_of, last_copy, parse, read
from spamfilter.policy.rules import list_entry, short_rules, unknown_tests
from spamfilter.reputation.free_mail import is_free_mail

REFUSED = "the rule is refused: "
_FOLLOWED_SECONDS = 5  # within which the daemon reads a changed file
_EFFECTS = {
    "deliver": "Let it in",
    "warn": "Add a warning",
    "junk": "Mark as spam",
    "hold": "Hold it",
    "defer": "Defer it",
    "reject": "Reject it",
}
_CONDITIONS = {
    "to": "it is to",
    "from": "it is from",
    "mail_from": "its envelope sender is",
    "client": "it comes from the host",
    "login": "it is sent by the login",
    "subject": "its subject has",
    "text": "its text has",
    "link": "it links to",
    "attachment": "it has a file like",
    "header": "its header has",
    "test": "it fails the test",
}


class ListedRule(NamedTuple):
    rule: Rule
    origin: str  # "added", "config", "policy.allow" or "policy.deny"
    hits: Hits
    ended: float = 0.0

    @property
    def is_stopped_login(self) -> bool:
        return self.origin == "added" and self.rule.stops_login

    @property
    def last_matched(self) -> str:
        return short_time(self.hits.last) if self.hits.messages else "never"

    @property
    def until(self) -> str:
        ends = self.ended or self.rule.ends
        return short_time(ends) + " (ended)" * (ends < time.time()) if ends < math.inf else ""


def list_rules(config: Config, ledger: Ledger) -> list[ListedRule]:
    """In the order in which they are tried."""
    stored = StoredRules(ledger.database)
    rules = [(rule, "added") for rule in stored.in_force()]
    rules += [(rule, "config") for rule in config.rules]
    rules += [(r, f"policy.{e.setting}") for r in short_rules(config) if (e := list_entry(r.name))]
    hits = stored.hits([rule.name for rule, _ in rules])
    return [ListedRule(*rule, each) for rule, each in zip(rules, hits, strict=True)]


def ended_rules(ledger: Ledger) -> list[ListedRule]:
    stored = StoredRules(ledger.database)
    ended = stored.ended()
    hits = stored.hits([rule.name for rule, _ in ended])
    return [
        ListedRule(rule, "added", each, at) for (rule, at), each in zip(ended, hits, strict=True)
    ]


def with_free_name(rule: Rule, config: Config, ledger: Ledger) -> Rule:
    """Numbers a generated name until it is free.

    An identical rule keeps its name, so that it is not added twice.
    """
    taken = {each.rule.name: each.rule for each in list_rules(config, ledger)}
    named = (replace(rule, name=f"{rule.name}-{n}" if n > 1 else rule.name) for n in count(1))
    return next(each for each in named if is_same(taken.get(each.name, each), each))


def is_same(one: Rule, other: Rule) -> bool:
    """Apart from the time at which they end."""
    return (one.name, in_words(one)) == (other.name, in_words(other))


def new_rule(config: Config, table: dict[str, Any]) -> Rule:
    """From the keys of a `[[rules]]` table. Raises if the config would refuse it."""
    try:
        rule = msgspec.convert(table, Rule)
    except (msgspec.ValidationError, UnicodeError) as error:
        key, text = explain_error(str(error).replace("`$.", "`$.rules."))
        raise InputProblem(f"{REFUSED}{key.removeprefix('rules.') or 'it'}: {text}") from None
    if "name" not in table:
        first = next((entry for entries in rule.conditions.values() for entry in entries), "")
        words = re.findall(r"[\w.@]+", f"{rule.then or 'score'} {first}".lower())
        rule = replace(rule, name="-".join(words)[:60])
    faults = rule_faults(rule, config.policy.spam_score, config.can_authenticate)
    if fault := next(faults, "") or next(unknown_tests(rule), ""):
        raise InputProblem(f"{REFUSED}{fault}")
    for fault in _file_faults(rule, config):
        raise InputProblem(f"{REFUSED}{fault}")
    return rule


def _file_faults(rule: Rule, config: Config) -> Iterator[str]:
    for part, key, path in files_of([rule], config):
        try:
            faults = parse(read(path), part, key, config.policy.spam_score).faults
        except ValueError as error:
            yield f"{path} cannot be read: {error}"
            continue
        if faults:
            lines = counted(len(faults), "line")
            yield f"{path} has {lines} that cannot be used, such as {faults[0]}"


def examine_lists(config: Config, is_running: bool) -> Iterator[Diagnosis]:
    """Checks the files that rules name, and that the daemon's copies of them are current.

    Root may be able to read a file that the daemon cannot.
    """
    for rule in (*copied_rules(Path(config.state_dir)), *config.rules):
        subject, effect = f"rule {rule.name}", "the entries that could be read stay in force"
        faults = list(_file_faults(rule, config))
        yield from (failed(subject, f"{fault}; {effect}") for fault in faults)
        for _, _, path in () if faults else files_of([rule], config):
            is_settled = is_running and Path(path).stat().st_ctime < time.time() - _FOLLOWED_SECONDS
            if is_settled and last_copy(path, config) != read(path):
                yield failed(subject, f"the daemon has not read {path}: let it, or reload it")
            else:
                yield ok(subject, f"{path} can be read")


def examine_order(config: Config) -> Iterator[Diagnosis]:
    """Finds an exception that lies below the broader rule, where it lets nothing in."""
    rules = (*copied_rules(Path(config.state_dir)), *config.rules)
    stopping: dict[object, Rule] = {}
    for rule in rules:
        conditions = rule.conditions.items()
        if rule.then == "deliver" and len(conditions) > 1:
            if above := next(filter(None, map(stopping.get, conditions)), None):
                text = f"it lets nothing in, since the rule {above.name} comes first: move it up"
                yield warning(f"rule {rule.name}", text)
        elif (
            len(conditions) == 1 and rule.then not in ("deliver", "warn", None) and not rule.unless
        ):
            stopping.setdefault(next(iter(conditions)), rule)


def exception_from(lines: Iterable[str]) -> dict[str, list[str]]:
    """The table for `unless`, from lines such as from=example.org."""
    table: dict[str, list[str]] = {}
    for key, equals, entry in (line.partition("=") for line in lines):
        if not equals:
            raise InputProblem(f"{REFUSED}unless: expected CONDITION=TEXT, as in from=example.org")
        table.setdefault(key.strip().lower().replace("-", "_"), []).append(entry.strip())
    return table


def refuse_taken_name(config: Config, ledger: Ledger, name: str) -> None:
    if any(rule.name == name for rule in config.rules) or StoredRules(ledger.database).has(name):
        raise _taken(name)


def _taken(name: str) -> InputProblem:
    return InputProblem(f"there is a rule named {name}; remove it, or choose another name")


def add_rule(config: Config, ledger: Ledger, rule: Rule) -> None:
    refuse_taken_name(config, ledger, rule.name)
    stored = StoredRules(ledger.database)
    if not stored.add(rule):  # another host was quicker
        raise _taken(rule.name)
    stored.copy_to(Path(config.state_dir))


def change_rule(config: Config, ledger: Ledger, rule: Rule) -> None:
    stored = StoredRules(ledger.database)
    stored.change(rule)
    stored.copy_to(Path(config.state_dir))


def remove_rule(config: Config, ledger: Ledger, name: str) -> None:
    stored = StoredRules(ledger.database)
    if not (name.isprintable() and stored.remove(name)):
        if any(rule.name == name for rule in (*config.rules, *short_rules(config))):
            raise InputProblem(f"{name} is in the config: remove it there, and reload the daemon")
        raise InputProblem(f"there is no rule named {name}; `spamfilter rules list` shows them")
    stored.copy_to(Path(config.state_dir))


def in_words(rule: Rule) -> str:
    """What it does, as a sentence."""
    if rule.spam_score is not None:
        effect = f"Mark as spam only from {rule.spam_score:g} points"
    elif rule.points is not None:
        effect = f"{'Add' if rule.points >= 0 else 'Take off'} {abs(rule.points):g} points"
    else:
        effect = _EFFECTS[rule.then or ""]
    exception = rule.exception(0)
    unless = f", unless {_conditions(exception)}" if exception else ""
    return f"{effect} if {_conditions(rule)}{unless}."


def _conditions(rule: Rule) -> str:
    return " and ".join(
        f"{_CONDITIONS[key]} {' or '.join(_entry(key, each) for each in entries)}"
        for key, entries in rule.conditions.items()
    )


def _entry(key: str, entry: str) -> str:
    if entry.startswith(FILE):
        return f"an entry of {entry.removeprefix(FILE)}"
    if entry.startswith(REGEX):
        return f"the pattern {entry.removeprefix(REGEX)}"
    return f'"{entry}"' if key in ("subject", "text", "header", "attachment") else entry


def preview_sentences(preview: RulePreview) -> Iterator[str]:
    at_most = "at most " * bool(preview.unanswered)
    yield (
        f"The rule would have matched {at_most}{counted(preview.messages, 'message')} "
        f"of {preview.searched:,} in the history, and changed the outcome of {preview.changed:,}."
    )
    yield (
        f"Of the matches, {preview.marked:,} were marked as spam. "
        f"Users kept {preview.kept:,}, and reported {preview.reported:,} as spam."
    )
    if preview.unproven:
        yield (
            f"It would have missed {counted(preview.unproven, 'message')} with that From, "
            "since nothing authenticates the address there."
        )
    for key in preview.unanswered:
        instead = "at most its registered domain was tried" if key == "link" else "it was left out"
        yield f"The history cannot answer the condition {key}, so {instead}."
    if preview.unread:
        yield (
            f"This covers only the mail since {short_time(preview.oldest)}, "
            f"and leaves out about {counted(preview.unread, 'older message')}."
        )


def cautions(rule: Rule, config: Config) -> Iterator[str]:
    """What a rule does that its author may not expect, and that a preview may not show."""
    named = filter(None, (named_test(name.upper()) for name in rule.conditions.get("test", ())))
    if rule.then == "deliver" and any(test.is_payload for test in named):
        yield "Mail that it matches gets in despite that test, also from a thief of the mailbox."
    if rule.needs_authentication(config.policy.spam_score):
        yield (
            "It counts only where SPF or DKIM authenticates the From address. "
            "For a sender that has neither, also give the client that their mail comes from."
        )
    exception = rule.exception(config.policy.spam_score)
    if exception and exception.needs_authentication(config.policy.spam_score):
        yield "The exception counts only where SPF or DKIM authenticates the From address."
    for key in ("from", "mail_from"):
        for entry in rule.conditions.get(key, ()):
            local, _, domain = entry.lower().rpartition("@")
            if not local.strip("*") and is_free_mail(domain):
                yield f"Anyone can have an address at {domain}, and this names them all."
