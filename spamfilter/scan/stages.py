"""The stages that every protocol and command runs.

    read -> gather -> score -> check -> decide -> act      and, once its fate is known, record

Each fills in its fields of the one `Scan`. Up to the decision, a fault in a stage loses only what
that stage would have found, and the message gets a doubt for it. `scanner.py` has the parts that
wait.
"""

import copy
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import TypeVar

from spamfilter.checks import CHECKS
from spamfilter.checks.base import Kind, Recipient, Test
from spamfilter.checks.content import SCAN_FAILED
from spamfilter.classifier.features import NO_FEATURES, Example, prepare
from spamfilter.classifier.reports import EVERYONE, HAM, SPAM
from spamfilter.config.organisations import Organisation
from spamfilter.learning.model import Model
from spamfilter.mail import stamp
from spamfilter.mail.authors import Authors, read_authors
from spamfilter.mail.extract import Extract
from spamfilter.mail.sender import Authentication, Sender, read_sender
from spamfilter.policy import decision as policy
from spamfilter.policy.case import Action, Case, Finding, Match
from spamfilter.policy.copies import Abilities, Copy, copies
from spamfilter.policy.direction import may_speak_for, other_organisation
from spamfilter.policy.rules import RuleSet, is_postmaster
from spamfilter.reputation.aliases import id_of
from spamfilter.reputation.senders import Record
from spamfilter.scan.scan import Scan

T = TypeVar("T")

# With fewer good messages, we cannot know that under one in several hundred would be rejected.
HAM_TO_REJECT = 1000
_LOOP_SECONDS = 60  # less than any server waits before a retry, so a deferral ends the count
_MOST_PASSES = 99  # the stamp has two digits for them
_NOBODY = Sender("", "", "", "")
_ONE_COPY = Abilities()


def attempt(scan: Scan, step: Callable[[], T], otherwise: T) -> T:
    try:
        return step()
    except Exception as error:
        scan.note_fault(error)
        return otherwise


def note_reading(scan: Scan, model: Model, extract: Extract) -> None:
    scan.extract, scan.fields = extract, dict(reversed(extract.headers))
    recipients, envelope, config = scan.envelope.recipients, scan.envelope, scan.config
    scan.organisation = config.hosted.of(recipients[0] if recipients else "")
    scan.model = model.seen_by(scan.organisation.name)
    scan.is_crossing = any(other_organisation(to, envelope, config) for to in recipients)
    scan.authors = attempt(scan, lambda: read_authors(scan.message), Authors())


def score(scan: Scan, prepared: Example | None = None) -> None:
    authors = scan.authors
    if (
        scan.is_crossing
        and authors.is_sole
        and may_speak_for(authors.domains[0], scan.envelope, scan.config)
    ):
        # The login proves From. The message has no signature yet.
        scan.authentication = Authentication(author="pass")
    options, known = scan.model.spec.options, (scan.authentication, scan.envelope.client)
    try:
        scan.example = prepared or prepare(scan.extract, options, *known)
        scan.points, scan.weighing = scan.model.classifier.opinion(scan.example.features)
    except Exception as error:
        scan.note_fault(error)
        arguments = scan.extract.headers, options.trusted_servers, *known
        sender = attempt(scan, lambda: read_sender(*arguments), _NOBODY)
        scan.example = Example(NO_FEATURES, sender, b"")
    scan.sender = scan.example.sender
    scan.record = Record(scan.model.senders, scan.fields, scan.sender)


def check(scan: Scan) -> None:
    """Runs the checks that do not wait, and makes each recipient's case."""
    views = list(_views(scan))
    for _, view in views:
        _check_for_one_organisation(view)
    for name in ("recipients", "found", "cases") if views[0][1] is not scan else ():
        placed = {
            p: item for at, view in views for p, item in zip(at, getattr(view, name), strict=True)
        }
        setattr(scan, name, [placed[place] for place in sorted(placed)])
    scan.has_failed = any(view.has_failed for _, view in views)


def _views(scan: Scan) -> Iterator[tuple[list[int], Scan]]:
    """Yields, for each organisation, its recipients' indexes and its own view of the scan."""
    envelope, config = scan.envelope, scan.config
    groups = defaultdict[tuple[Organisation, bool], list[int]](list)
    for place, to in enumerate(envelope.recipients if config.organisations else ()):
        is_crossing = scan.is_crossing and bool(other_organisation(to, envelope, config))
        groups[config.hosted.of(to), is_crossing].append(place)
    if len(groups) <= 1 and not scan.is_crossing:
        yield [], scan
        return
    for (organisation, is_crossing), places in groups.items():
        view = copy.copy(scan)
        view.organisation, view.model = organisation, scan.model.seen_by(organisation.name)
        view.record = Record(view.model.senders, scan.fields, scan.sender)
        view.envelope = envelope._replace(recipients=tuple(envelope.recipients[p] for p in places))
        view.is_crossing, view.is_own = is_crossing, scan.is_own and not is_crossing
        yield places, view


def _check_for_one_organisation(scan: Scan) -> None:
    def recipient_at(address: str) -> Recipient:
        users = scan.model.aliases.users_behind(address)
        return Recipient(address, users, scan.record.word_of(users, scan.example, scan.points))

    addresses = scan.envelope.recipients or (EVERYONE,)
    nobody = [Recipient(address, [], None) for address in addresses]
    scan.recipients = attempt(scan, lambda: list(map(recipient_at, addresses)), nobody)
    for_all = _found(scan, [each.find for each in CHECKS if each.find])
    for_each = [each.find_for for each in CHECKS if each.find_for]
    scan.found = [(*for_all, *_found(scan, for_each, to), *scan.gathered) for to in scan.recipients]
    make_cases(scan)


def _found(scan: Scan, finders: list[Callable[..., Iterable[Test]]], *more: object) -> list[Test]:
    tests: list[Test] = []
    for find in finders:
        try:
            tests += find(scan, *more)
        except Exception as error:
            scan.note_fault(error)
    return tests


def make_cases(scan: Scan) -> None:
    """From the tests that were found: matches the rules, and weighs and excuses the tests."""
    config, classifier = scan.config, scan.model.classifier
    ruled: list[tuple[tuple[Test, ...], tuple[Match, ...]]] = [(tests, ()) for tests in scan.found]

    def match_rules() -> None:
        rules = (scan.rules or RuleSet(config)).for_message(scan, scan.is_own)
        addresses = (recipient.address for recipient in scan.recipients)
        ruled[:] = map(rules.for_recipient, addresses, scan.found)

    attempt(scan, match_rules, None)
    scan.found = [(*tests, SCAN_FAILED) if scan.has_failed else tests for tests, _ in ruled]
    fault = "no-model" if not scan.has_model else "" if scan.weighing else "scan-error"
    missing = "" if fault else ",".join(f"{c}:{n}" for c, n in classifier.missing.items())
    is_stranger = scan.is_stranger and not scan.has_known_carrier
    reject_score = config.policy.reject_score
    scan.cases = [
        Case(
            tuple([_finding(scan, recipient, test) for test in tests]),
            matches,
            scan.points,
            config.policy.spam_score,
            None if reject_score and is_postmaster(recipient.address, config) else reject_score,
            bool(reject_score) and not ham_missing_to_reject(scan.model),
            missing,
            fault,
            scan.is_own,
            is_stranger,
        )
        for recipient, tests, (_, matches) in zip(scan.recipients, scan.found, ruled, strict=True)
    ]


def _finding(scan: Scan, recipient: Recipient, test: Test) -> Finding:
    if test.kind is Kind.SIGN or test.is_payload or test.defers:
        return Finding(test.name, weight_of(test, scan.model))
    word = recipient.word
    is_rescued_itself = bool(word and word.label == HAM and not word.is_of_sender)
    is_excused = is_rescued_itself or scan.record.is_excused(recipient.users, test.name)
    return Finding(test.name, test.points, is_excused)


def weight_of(test: Test, model: Model) -> float:
    is_fixed = test.reason or test.kind is not Kind.SIGN
    return test.points if is_fixed else model.weights.of(test.name, test.points)


def ham_missing_to_reject(model: Model) -> int:
    return max(HAM_TO_REJECT - model.classifier.learned[HAM], 0)


def make_copies(scan: Scan, abilities: Abilities = _ONE_COPY) -> list[Scan]:
    """Returns a scan for each copy of the message. If there is only one, that is `scan` itself."""
    scan.decisions, scan.possible = [], abilities.actions
    for case, alike in groupby(scan.cases):  # most are alike
        scan.decisions += [policy.decide(case)] * len(list(alike))
    if scan.is_trial:
        (whole,) = copies(scan.decisions, Abilities(abilities.actions))
        unmarked = whole.decision._replace(actions=frozenset([Action.DELIVER]))
        return [_as_copy(scan, whole._replace(decision=unmarked))]
    if len(planned := copies(scan.decisions, abilities)) == 1:
        return [_as_copy(scan, planned[0])]
    return [_narrowed(_as_copy(copy.copy(scan), each)) for each in planned]


def _as_copy(scan: Scan, planned: Copy) -> Scan:
    scan.places, leader, decision = planned
    scan.decision, scan.recipient = decision, scan.recipients[leader]
    pairs = zip(scan.found[leader], decision.case.findings, strict=True)
    scan.tests = tuple([test for test, finding in pairs if not finding.is_excused])
    if scan.model.spec.categories and decision.verdict not in (SPAM, policy.UNSCANNED):
        scan.category = scan.model.classifier.categories.confident_choice(scan.example.features)
    return scan


def _narrowed(scan: Scan) -> Scan:
    share = len(scan.places) / len(scan.recipients)
    for name in ("recipients", "found", "cases", "decisions"):
        setattr(scan, name, [getattr(scan, name)[place] for place in scan.places])
    scan.envelope = scan.envelope._replace(recipients=tuple(r.address for r in scan.recipients))
    if whole := scan.submission:  # a deferral takes only this copy's share off the account's count
        scan.submission = whole._replace(
            recipients=round(whole.recipients * share), strangers=round(whole.strangers * share)
        )
    return scan


def act(scan: Scan, key: bytes) -> None:
    """Makes the stamp. The protocol then passes the marked message on, or refuses it."""
    decision, recipients, now = scan.decision, scan.envelope.recipients, int(time.time())
    scan.identity = scan.identity or stamp.identity(scan.message)
    if not key or (decision.reason == policy.OWN_MAIL and decision.action is not Action.HOLD):
        return
    earlier = stamp.read_stamp(scan.message, key)
    if earlier and now - earlier.time < _LOOP_SECONDS:
        scan.passes = min(earlier.passes + 1, _MOST_PASSES)
    is_of_user = scan.envelope.login or scan.envelope.has_login
    unsigned = stamp.Stamp(
        decision.verdict,
        decision.shown_score,
        now,
        scan.category,
        len(scan.subject_tag),
        scan.passes,
        scan.identity,
        id_of(recipients[0]) if len(recipients) == 1 else b"",
        scan.recorded_tests,
        scan.authentication,
        "" if is_of_user else scan.envelope.client,  # never disclose a user's IP address
        scan.is_trial,
        held_by=decision.rule_name if decision.action is Action.HOLD else "",
    )
    scan.stamp = stamp.sign(unsigned, scan.message, key)
