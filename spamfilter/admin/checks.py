"""What each check is doing: whether it is on, its tests' weights, and how they fared."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from spamfilter.checks import (
    CHECKS,
    antivirus,
    attachments,
    authentication,
    bounces,
    dns_lists,
    impersonation,
    named_test,
    senders,
)
from spamfilter.checks.base import Check, Test
from spamfilter.config import Config
from spamfilter.history.counts import Correction, TestHits
from spamfilter.history.summary import TestUse, contradicted_tests, names_in, uses_of_tests
from spamfilter.learning.model import Model
from spamfilter.mail.attachments.formats import PASSWORD_PAGE_ENTRY
from spamfilter.scan.stages import weight_of


class TestState(NamedTuple):
    test: Test  # its points are the default weight
    needs: str  # the setting without which it is off; empty if it is on
    weight: float
    use: TestUse

    @property
    def is_reweighed(self) -> bool:
        return round(self.weight, 2) != round(self.test.points, 2)


class CheckState(NamedTuple):
    title: str
    tests: list[TestState]  # the busiest first
    messages: int  # on which any of them fired
    corrected: int  # messages on which a user contradicted any of them

    @property
    def tests_on(self) -> int:
        return sum(not state.needs for state in self.tests)

    @property
    def needs(self) -> list[str]:
        return list(dict.fromkeys(state.needs for state in self.tests if state.needs))


def check_states(
    config: Config, model: Model, hits: Sequence[TestHits], corrections: Sequence[Correction]
) -> list[CheckState]:
    uses = {use.name: use for use in uses_of_tests(hits, corrections)}
    fired = [(names_in(group.tests), group.messages) for group in hits]
    contradicted = [contradicted_tests(each) for each in corrections if each.is_made_in_period]
    missing, states = _missing_settings(config), []
    for check in CHECKS:
        tests = [
            TestState(test, needs, weight_of(test, model), uses.get(test.name, TestUse(test.name)))
            for test, needs in _tests_of(check, config, missing, uses)
        ]
        tests.sort(key=lambda state: (-state.use.hits, bool(state.needs)))
        names = {state.test.name for state in tests}
        messages = sum(count for found, count in fired if not names.isdisjoint(found))
        corrected = sum(not names.isdisjoint(found) for found in contradicted)
        states.append(CheckState(check.title, tests, messages, corrected))
    return states


def _tests_of(
    check: Check, config: Config, missing: dict[Test, str], fired: Collection[str]
) -> Iterable[tuple[Test, str]]:
    """Each with the setting that it lacks."""
    if check is not dns_lists.CHECK:
        return [(test, missing.get(test, "")) for test in check.tests]
    # A list may have a name and points of its own, and may have left the config since it fired.
    tests = {test.name: (test, "") for test in map(dns_lists.list_test, config.dns.lists)}
    kinds_on = set(map(named_test, tests))
    for name in (*(test.name for test in check.tests if test not in kinds_on), *fired):
        if (test := named_test(name)) and test in check.tests:
            tests.setdefault(name, (test._replace(name=name), "dns.lists"))
    return tests.values()


def _missing_settings(config: Config) -> dict[Test, str]:
    """The tests that cannot fire with this config."""
    policy, hosted = config.policy, config.hosted
    people = any(each.people for each in (hosted.unnamed, *hosted.named))
    listed = {entry.lower().lstrip(".") for entry in policy.dangerous_attachments}
    own_domain = {
        authentication.FORGED_DOMAIN,
        authentication.FORWARDED_OWN_DOMAIN,
        authentication.UNCHECKED_OWN_DOMAIN,
    }
    by_dns = set(authentication.CHECK.tests) - own_domain - {authentication.UNREADABLE_FROM}
    by_domains = (*own_domain, *impersonation.CHECK.tests, *bounces.CHECK.tests)
    by_allow = (senders.ALLOW_LIST, senders.ALLOW_UNPROVEN, senders.ALLOW_OVERRULED)
    by_type = (attachments.DANGEROUS_ATTACHMENT, attachments.ARCHIVED_SCRIPT)
    proof, types = "dns.resolver or model.trusted_servers", "policy.dangerous_attachments"
    requirements: list[tuple[str, object, Iterable[Test]]] = [
        ("policy.allow", policy.allow, by_allow),
        ("policy.deny", policy.deny, (senders.DENY_LIST, senders.ALLOW_OVERRULED)),
        ("feedback.traps", config.feedback.traps, (senders.TRAP,)),
        (proof, config.can_authenticate, (senders.REPLY, senders.CORRESPONDENT)),
        ("dns.resolver", config.dns.resolver, by_dns),
        ("site.people", people, (impersonation.FORGED_NAME,)),
        ("site.domains", hosted.domains, by_domains),
        (types, listed, by_type),
        (
            types,
            PASSWORD_PAGE_ENTRY in listed,
            (attachments.PASSWORD_PAGE, attachments.SIGN_IN_PAGE),
        ),
        (types, "url" in listed, (attachments.WEB_SHORTCUT,)),
        ("antivirus.clamd", config.antivirus.clamd, antivirus.CHECK.tests),
    ]
    return {test: name for name, value, tests in requirements if not value for test in tests}
