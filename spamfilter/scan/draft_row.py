"""Makes the history's row for a message. Each text is cut, so a sender cannot swell a row."""

import time
from typing import NamedTuple

from spamfilter.mail.domains import registered_domain
from spamfilter.mail.envelope import Envelope
from spamfilter.mail.extract import Extract
from spamfilter.mail.fields import kept_fields
from spamfilter.mail.headers import Fields, first_values
from spamfilter.mail.sender import split_mailbox
from spamfilter.model.example import Example
from spamfilter.model.learner import Weighing
from spamfilter.model.likeness import Fingerprint, Vocabulary
from spamfilter.model.reasons import Reasons, link_scores, parts_of_score, telling_words
from spamfilter.scan.checks.base import Context, Test
from spamfilter.scan.checks.overrides import REPORTED_HAM, REPORTED_SPAM, deciding_override
from spamfilter.scan.policy import Decision, is_deciding
from spamfilter.store.history_row import HistoryRow, TestResult

TEXT_CHARACTERS = 256  # of an address, a subject, a name or a reply
LINK_DOMAINS, ATTACHMENTS = 20, 10
_SCORED_REASONS = ("model", "tests", "reported")  # with the others, the model has no say


class DraftRow(NamedTuple):
    """A row, and what is needed for its dearest part.

    That part does not read the model, so it can wait. Made for many rows in a run, with its code in
    the processor's cache, it costs much less than in the middle of a scan.
    """

    row: HistoryRow
    scored: tuple[Example, Weighing] | None = None
    found: Extract = Extract()

    def finished(self) -> HistoryRow:
        row, found = self.row, self.found
        if self.scored:
            example, weighing = self.scored
            domains = sorted(set(map(registered_domain, found.link_hosts)))[:LINK_DOMAINS]
            vocabulary = Vocabulary.of(example)
            row.link_domains, row.attachments = domains, found.attachments[:ATTACHMENTS]
            row.fingerprint = Fingerprint.of(found, example, vocabulary, row.recipients)
            if parts := row.reasons.parts:
                words = telling_words(example.features, weighing, vocabulary)
                row.reasons = Reasons(
                    parts, *words, link_scores(example.features, weighing, domains)
                )
        return row


def scanned_row(context: Context, decision: Decision, identity: bytes, size: int) -> DraftRow:
    found, example = context.extract, context.example
    threshold = context.config.policy.spam_score
    row = _row(context.envelope, found.headers, decision, threshold, identity, size)
    row.is_authenticated = example.sender.is_authenticated
    if not decision.missing and decision.reason in _SCORED_REASONS:
        row.reasons = Reasons(parts_of_score(context.model, context.weighing))
    row.tests = [_test_result(test, context, decision) for test in decision.tests]
    if REPORTED_HAM in decision.tests or REPORTED_SPAM in decision.tests:
        row.override = deciding_override(context)
    return DraftRow(row, (example, context.weighing), found)


def unscanned_row(
    envelope: Envelope, fields: Fields, decision: Decision, identity: bytes, size: int
) -> DraftRow:
    return DraftRow(_row(envelope, kept_fields(fields, ""), decision, 0.0, identity, size))


def storable(text: str) -> str:
    """What a protocol gave us may hold bytes that are not UTF-8."""
    text = text[:TEXT_CHARACTERS]
    return text if text.isascii() else text.encode(errors="replace").decode()


def _row(
    envelope: Envelope,
    fields: Fields,
    decision: Decision,
    threshold: float,
    identity: bytes,
    size: int,
) -> HistoryRow:
    values = first_values(fields)
    author = values.get("from", "")
    if len(author) > TEXT_CHARACTERS:
        name, address = split_mailbox(author)
        author = f"{name[:TEXT_CHARACTERS]} <{address[:TEXT_CHARACTERS]}>"
    return HistoryRow(
        time.time(),
        identity,
        storable(envelope.client),
        storable(envelope.helo),
        storable(envelope.login),
        envelope.mail_from and storable(envelope.mail_from),
        [storable(recipient) for recipient in envelope.recipients if recipient],
        storable(envelope.queue_id),
        author,
        values.get("subject", "")[:TEXT_CHARACTERS],
        values.get("message-id", "")[:TEXT_CHARACTERS],
        size,
        decision.verdict,
        decision.shown_score,
        threshold,
        decision.reason,
        decision.missing,
        decision.category,
    )


def _test_result(test: Test, context: Context, decision: Decision) -> TestResult:
    points = test.points if test.reason else context.model.weights.of(test.name, test.points)
    can_decide = bool(points) or test in (REPORTED_HAM, REPORTED_SPAM)
    return TestResult(test.name, points, can_decide and is_deciding(test, context, decision))
