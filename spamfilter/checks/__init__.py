"""The registry of all checks and their tests. docs/architecture.md says how to add one."""

from collections.abc import Iterable

from spamfilter.checks import (
    antivirus,
    attachments,
    authentication,
    bounces,
    content,
    dns_lists,
    impersonation,
    senders,
    signs,
)
from spamfilter.checks.base import Test

CHECKS = (
    content.CHECK,
    senders.CHECK,
    authentication.CHECK,
    dns_lists.CHECK,
    impersonation.CHECK,
    bounces.CHECK,
    attachments.CHECK,
    antivirus.CHECK,
    signs.CHECK,
)
TESTS = {test.name: test for check in CHECKS for test in check.tests}
_GATHERED = {test for check in CHECKS if check.prepare and not check.find for test in check.tests}


def named_test(name: str) -> Test | None:
    """For a name that a stamp or the history has stored. None if this version has no such test."""
    named_lists = (test for test in dns_lists.CHECK.tests if name.startswith(f"{test.name}_"))
    return TESTS.get(name) or next(named_lists, None)


def describe(name: str) -> str:
    test = named_test(name)
    return test.description if test else ""


def gathered_earlier(recorded: Iterable[tuple[str, float]]) -> tuple[Test, ...]:
    """The tests in a stamp that came from a server's answer, so that it need not be asked again."""
    found = ((named_test(name), name, points) for name, points in recorded)
    return tuple(
        test._replace(name=name, points=test.points if test.reason else points)
        for test, name, points in found
        if test and test in _GATHERED
    )
