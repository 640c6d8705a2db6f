"""The registry of all checks and their tests.

To add a check:

1. Write a `Check` with its `Test`s in a file of this package. `bounces.py` is a short example. A
   sender writes all of a message, so nothing in it may earn negative points.
2. Add it to `CHECKS` below, and run `make reference`.
3. Test it in `tests/checks/`, where `Filter(0)` is a filter in memory that has learned nothing.

`find` and `find_for` must not wait. A check that asks a server has a `prepare` in their place, as
in `antivirus.py`. Its function runs before the score, so it sees only the envelope and what was
read. It needs a deadline of its own, and a test that says when the server failed. Its setting goes
into `config/settings.py`, `_texts_to_parse` in `config/loading.py`, and `_missing_settings` in
`admin/checks.py`.
"""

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
