"""The checks that every scan runs. Each is a module here with a function named `check`."""

from importlib import import_module

from spamfilter.scan.checks.base import Check, Context, Test
from spamfilter.scan.checks.dns_findings import recorded_findings

# Of two tests that would each settle the verdict, the one from the earlier check does.
_MODULES = (
    "gtube",
    "sender_lists",
    "overrides",
    "dns_findings",
    "replies",
    "impersonation",
    "attachments",
    "html_too_complex",
    "traps",
)
_LOADED = [import_module(f"{__name__}.{name}") for name in _MODULES]
_CHECKS: list[Check] = [module.check for module in _LOADED]


def run_checks(context: Context) -> tuple[Test, ...]:
    return tuple([test for check in _CHECKS for test in check(context)])


def named_test(name: str) -> Test | None:
    """None if this version has no such test."""
    defined = (item for module in _LOADED for item in vars(module).values())
    tests = (*defined, *recorded_findings([(name, 0.0)]).tests)
    return next((test for test in tests if isinstance(test, Test) and test.name == name), None)


def describe(name: str) -> str:
    test = named_test(name)
    return test.description if test else ""
