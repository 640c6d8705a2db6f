"""Lists, adds and removes rules."""

import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from spamfilter.config import Config
from spamfilter.config.rules import Rule, rule_faults
from spamfilter.errors import InputProblem, Problem
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.rules import Hits, StoredRules
from spamfilter.ledger.state import DAEMON_LOCK, is_locked
from spamfilter.policy.rules import short_rules, unknown_tests


class ListedRule(NamedTuple):
    rule: Rule
    origin: str  # "added", "config", "policy.allow" or "policy.deny"
    hits: Hits


def list_rules(config: Config, ledger: Ledger) -> list[ListedRule]:
    """In the order in which they are tried."""
    stored = StoredRules(ledger.database)
    rules = [(rule, "added") for rule in stored.in_force()]
    rules += [(rule, "config") for rule in config.rules]
    rules += [(rule, f"policy.{rule.name.partition(':')[0]}") for rule in short_rules(config)]
    hits = stored.hits([rule.name for rule, _ in rules])
    return [ListedRule(*rule, each) for rule, each in zip(rules, hits, strict=True)]


def new_rule(config: Config, table: dict[str, Any]) -> Rule:
    """From the keys of a `[[rules]]` table. Raises if the config would refuse it."""
    try:
        rule = msgspec.convert({"name": f"rule-{secrets.token_hex(3)}"} | table, Rule)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputProblem(f"the rule is refused: {error}") from None
    faults = rule_faults(rule, config.policy.spam_score, config.can_authenticate)
    if fault := next(faults, "") or next(unknown_tests(rule), ""):
        raise InputProblem(f"the rule is refused: {fault}")
    return rule


def add_rule(config: Config, ledger: Ledger, rule: Rule) -> None:
    stored = StoredRules(ledger.database)
    if any(other.name == rule.name for other in config.rules) or not stored.add(rule):
        raise InputProblem(f"there is a rule named {rule.name}; remove it, or choose another name")
    stored.copy_to(Path(config.state_dir))


def remove_rule(config: Config, ledger: Ledger, name: str) -> None:
    stored = StoredRules(ledger.database)
    if not (name.isprintable() and stored.remove(name)):
        if any(rule.name == name for rule in (*config.rules, *short_rules(config))):
            raise InputProblem(f"{name} is in the config: remove it there, and reload the daemon")
        raise InputProblem(f"there is no rule named {name}; `spamfilter rules list` shows them")
    stored.copy_to(Path(config.state_dir))


def fetch_rules(config: Config) -> None:
    """For a command that scans. If no daemon keeps this host's copy fresh, the command does."""
    state_dir = Path(config.state_dir)
    with suppress(Problem, OSError):  # the copy that is there serves
        if not is_locked(state_dir / DAEMON_LOCK):
            with Ledger.open(config) as ledger:
                StoredRules(ledger.database).copy_to(state_dir)
