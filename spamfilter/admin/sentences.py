"""A verdict in sentences that a postmaster can send to a user."""

from collections.abc import Iterator, Sequence

from spamfilter.admin.wording import short_time
from spamfilter.checks import named_test
from spamfilter.checks.antivirus import VIRUS
from spamfilter.checks.base import Test
from spamfilter.checks.senders import (
    ALLOW_LIST,
    ALLOW_OVERRULED,
    ALLOW_UNPROVEN,
    REPORTED_HAM,
    REPORTED_SPAM,
)
from spamfilter.classifier.explanation import HEADINGS, UNFAMILIAR
from spamfilter.classifier.reports import CHECK, HAM, SPAM
from spamfilter.history.row import HistoryRow
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.precedence import StoredEntry
from spamfilter.policy.decision import BY_RULE, UNSCANNED
from spamfilter.policy.logins import OVER_LIMIT
from spamfilter.reputation.aliases import id_of
from spamfilter.reputation.overrides import Override

LABEL_WORDS = {SPAM: "spam", HAM: "good mail"}
_LEAST_SCORE = 0.005  # about a twentieth of a point; a link that weighs less is not named
_LINKS_NAMED = 3
_SPEAKING_FOR_ALL = {CHECK: "a check", "folder": "a teaching folder"}
_WHY_UNSCANNED = {
    "authenticated": "it came from a user who had logged in, or was a report",
    "no-model": "the filter had no model at that moment",
    "scan-error": "the filter failed on it",
}
_HOW_TO_UNSETTLE = {
    "allow-list": "Only the postmaster can change that, by removing the entry from policy.allow.",
    "deny-list": "Only the postmaster can change that, by removing the entry from policy.deny.",
    "gtube": "That string is always spam, so the message must be sent without it.",
}
_RULE_ACTIONS = {
    "deliver": "deliver it",
    "warn": "deliver it with a warning",
    "junk": "mark it as spam",
    "hold": "hold it",
    "defer": "defer it",
    "reject": "reject it",
}
_IF_EXEMPT = "It came from a user who had logged in, and no score marks such mail."
_RETRY = (
    "The server that has it will try again. If this goes on, the postmaster should run "
    "`spamfilter doctor`."
)
_IF_VIRUS = (
    "Do not open its attachments, and tell the sender by another way. Neither moving it out of "
    "Junk nor policy.allow lets such mail through. If the scanner is wrong, the postmaster can "
    "have ClamAV ignore that signature."
)
_IF_PAYLOAD = (
    "Open the file only if you expected it, since a sender whom you know may have been hijacked. "
    "Neither moving it out of Junk nor policy.allow lets such mail through. Only the postmaster "
    "can change that, by removing that kind of file from policy.dangerous_attachments."
)


def sentences(row: HistoryRow, ledger: Ledger | None) -> list[str]:
    """Without a ledger, a report that settled the verdict is not named."""
    if row.verdict == UNSCANNED:
        return [*_fate(row), f"It got no score, since {_WHY_UNSCANNED[row.reason]}.", *_rules(row)]
    if _is_deferred_by_us(row):
        if failures := [test.description for test in _known(row) if test.defers]:
            return [*_fate(row), *failures, _RETRY]
        return [*_fate(row), *_rules(row), _score(row), "The sender's server will try again."]
    warning = [f'The warning is: "{row.warning}"'] if row.warning else []
    verdict = [*_fate(row), *warning, _score(row), *_tests(row), *_rules(row)]
    if row.is_exempt:
        return [*verdict, *_words_and_links(row), _IF_EXEMPT]
    if row.virus:
        verdict.append(f'The virus scanner calls what it found "{row.virus}".')
    if row.override and row.reason != BY_RULE:
        is_overruled = row.override.label == HAM and row.verdict == SPAM and row.has_danger
        effect = "but that does not excuse this danger" if is_overruled else "which settles it"
        verdict.append(_report(row.override, effect, ledger))
    return [*verdict, *_words_and_links(row), *_remedy(row)]


def parts_of(row: HistoryRow) -> list[tuple[str, float]]:
    """The model's points under plain headings, the highest first."""
    parts = zip(HEADINGS, row.reasons.parts, strict=False)
    return sorted((part for part in parts if abs(part[1]) >= 0.05), key=lambda part: -part[1])


def reporter(report: StoredEntry) -> str:
    return report.user or _SPEAKING_FOR_ALL.get(report.source, "the postmaster")


def _known(row: HistoryRow) -> list[Test]:
    """Those of its tests that this version has."""
    return list(filter(None, map(named_test, row.test_names)))


def _winning_rule(row: HistoryRow) -> tuple[str, str]:
    """Its name and its action, or two empty strings."""
    name, effect = row.rules[0] if row.rules else ("", "")
    return (name, effect) if effect in _RULE_ACTIONS and ":" not in name else ("", "")


def _rules(row: HistoryRow) -> Iterator[str]:
    for name, effect in row.rules:
        if ":" in name:
            yield "The entry of policy.{} that matches is {}.".format(*name.split(":", 1))
        elif name == OVER_LIMIT.name:
            yield f"Its login had sent to as many recipients in an hour as {name} allows."
        elif effect in _RULE_ACTIONS:
            yield f'The rule "{name}" says to {_RULE_ACTIONS[effect]}.'
        else:
            yield f'The rule "{name}" gives it {effect}.'


def _is_deferred_by_us(row: HistoryRow) -> bool:
    is_trial = bool(row.other_verdict)
    is_ours = _winning_rule(row)[1] == "defer" or any(test.defers for test in _known(row))
    return row.action == "deferred" and not is_trial and is_ours


def _fate(row: HistoryRow) -> Iterator[str]:
    subject = f'The message "{row.subject}"' if row.subject else "The message with no subject"
    message = f"{subject} from {row.address or 'an unknown sender'}"
    passed = "passed on with a warning" if row.warning else "passed on unmarked"
    verdict = "marked as spam" if row.verdict == SPAM and not row.is_exempt else passed
    if not row.action:
        yield f"{message} would be {verdict} today."
        return
    arrived = f"{message} arrived on {short_time(row.time)}"
    if _is_deferred_by_us(row):
        yield f"{arrived} and was deferred, so this copy reached no mailbox."
        return
    if row.action == "rejected":
        yield f"{arrived} and was rejected as spam, so it reached no mailbox."
    elif row.other_verdict:
        other = "marked it as spam" if row.other_verdict == SPAM else "did not mark it"
        yield f"{arrived}, during a trial. This filter would have had it {verdict}."
        yield f"The other filter, whose verdict counted, {other}."
    else:
        yield f"{arrived} and was {verdict}."
    if row.action in ("deferred", "refused"):
        reply = next((reply for reply in row.replies if not reply.startswith("2")), "")
        outlook = "It may have come again later" if row.action == "deferred" else "That is final"
        yield f'The next server did not take it, and said "{reply}". {outlook}.'


def _score(row: HistoryRow) -> str:
    score = f"Its score is {row.score:.1f}, and mail is spam from {row.threshold:.1f}."
    if row.missing:
        return f"{score} The filter had learned too little to judge the text, so only tests count."
    if dict(parts_of(row)).get(UNFAMILIAR):
        return f"{score} The filter has seen little mail like this, so it went mostly by its tests."
    return score


def _tests(row: HistoryRow) -> Iterator[str]:
    for name, points, is_deciding in row.tests:
        test = named_test(name)
        sentence = test.description if test else f"It has the test {name}."
        if test == ALLOW_LIST and row.reason != ALLOW_LIST.reason and row.has_danger:
            yield f"{sentence} That does not excuse what the message carries."
        elif is_deciding and test not in (REPORTED_HAM, REPORTED_SPAM):  # `_report` tells of those
            yield f"{sentence} That decided the verdict."
        elif points and sentence == row.warning:
            yield f"The reason for the warning counts {points:+.1f}."
        elif points:
            yield f"{sentence} That counts {points:+.1f}."
        elif test in (ALLOW_LIST, ALLOW_UNPROVEN, ALLOW_OVERRULED):
            yield sentence
    if row.has_danger and row.reason != BY_RULE:
        yield "With such a danger, nothing in the message's favour counts."


def _report(override: Override, effect: str, ledger: Ledger | None) -> str:
    what = "an earlier message from this sender" if override.is_of_sender else "the same message"
    label = LABEL_WORDS[override.label]
    for report in reversed(ledger.about_range(*override.message_range) if ledger else []):
        is_that_label = report.label == override.label and not report.inferred
        if is_that_label and id_of(report.user) == override.user:
            when = short_time(report.time)
            return f"On {when}, {reporter(report)} reported {what} as {label}, {effect}."
    return f"Someone reported {what} as {label}, {effect}. That report is not at hand."


def _words_and_links(row: HistoryRow) -> Iterator[str]:
    reasons = row.reasons
    links = sorted(zip(reasons.link_scores, row.link_domains, strict=False), reverse=True)
    sides = [
        ("spam", reasons.spam_words, [d for score, d in links if score > _LEAST_SCORE]),
        ("good mail", reasons.ham_words, [d for s, d in links[::-1] if s < -_LEAST_SCORE]),
    ]
    for label, words, domains in sides if row.verdict == SPAM else sides[::-1]:
        signs = []
        if words:
            signs.append(f"the word{'s' * (len(words) > 1)} " + _listed([f'"{w}"' for w in words]))
        if domains:
            signs.append(f"links to {_listed(domains[:_LINKS_NAMED])}")
        if signs:
            yield f"Signs of {label}: {'; '.join(signs)}."


def _remedy(row: HistoryRow) -> Iterator[str]:
    payloads = [test for test in _known(row) if test.is_payload and row.verdict == SPAM]
    if row.reason == BY_RULE:
        yield "Only the postmaster can change that, by changing the rule."
    elif payloads:
        yield _IF_VIRUS if VIRUS in payloads else _IF_PAYLOAD
    elif row.reason in _HOW_TO_UNSETTLE:
        yield _HOW_TO_UNSETTLE[row.reason]
    elif (row.other_verdict or row.verdict) != SPAM:  # in a trial, the other filter filed it
        yield "If it is spam, move it into Junk, and the filter will learn to mark such mail."
        if row.warning and row.is_authenticated:
            yield "If it is good mail, keep it or answer it, and the sender will become known."
    elif row.action == "rejected":
        yield "If it is good mail, the postmaster can add the sender to policy.allow."
        yield "The sender must then send it again."
    else:
        covered = "this sender's mail" if row.is_authenticated else "such mail from this sender"
        yield (
            f"If it is good mail, move it out of Junk, and the filter will let {covered} through."
        )
    if row.verdict == SPAM and ALLOW_UNPROVEN.name in row.test_names and not payloads:
        yield "The sender can also set up SPF or DKIM, so that the allow list counts."


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
