"""A verdict, and what became of the message, in sentences that a postmaster can send to a user.

Each recipient has their own story. It names no other recipient, and nothing that one of them did.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from spamfilter.admin.servers.forwards import forwarded
from spamfilter.admin.times import short_time
from spamfilter.admin.wording import LABEL_WORDS
from spamfilter.checks import named_test
from spamfilter.checks.antivirus import VIRUS
from spamfilter.checks.base import Test
from spamfilter.checks.senders import (
    ALLOW_LIST,
    ALLOW_OVERRULED,
    ALLOW_UNPROVEN,
    CORRESPONDENT,
    REPLY,
    REPORTED_HAM,
    REPORTED_SPAM,
)
from spamfilter.classifier.explanation import HEADINGS, UNFAMILIAR, is_telling
from spamfilter.classifier.reports import (
    CHECK,
    EVERYONE,
    HAM,
    SPAM,
    is_same_user,
    user_names,
)
from spamfilter.history.entries import HistoryEntry, entry
from spamfilter.history.outcomes import Delivery, Event, Outcome, as_recorded, deliveries, retries
from spamfilter.history.row import HistoryRow
from spamfilter.ledger.ledger import Ledger
from spamfilter.ledger.precedence import StoredEntry
from spamfilter.policy.accounts import OVER_LIMIT
from spamfilter.policy.decision import BY_RULE, SCORED_REASONS, UNSCANNED, Row
from spamfilter.policy.rules import list_entry
from spamfilter.reputation.aliases import id_of
from spamfilter.reputation.senders import Word

ROWS = {
    Row.OUTAGE: "it needs a server of ours that is down",
    Row.PAYLOAD: "it carries a virus or a dangerous file",
    Row.ACCOUNT: "its account is stopped, or over its limit",
    Row.RULE: "it matches a rule",
    Row.OWN: "it is the site's own mail",
    Row.DANGER: "it fails a test that makes any mail spam",
    Row.REPORT: "it or its sender has been reported",
    Row.SCORE: "it scores at the threshold or above",
    Row.DOUBT: "it fails a test that brings a warning, or is near the threshold",
    Row.CLEAN: "nothing stops it",
}
_LEAST_SCORE = 0.005  # about a twentieth of a point; a link that weighs less is not named
_LINKS_NAMED = 3
_SPEAKING_FOR_ALL = {CHECK: "a check", "folder": "a teaching folder"}
_WHY_UNSCANNED = {
    "authenticated": "it was the site's own mail, or a report",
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
_IF_EXEMPT = "It is the site's own mail, and no score marks such mail."
_RETRY = "The server that has it should try again."
_IF_IT_LASTS = "If this goes on, the postmaster should run `spamfilter doctor`."
_RESCUE = "If it is good mail, move it out of Junk"
_SEND_AGAIN = "If you need it, the sender must send it again."
_NO_RESCUE = "Neither moving it out of Junk nor allowing its sender lets such mail through."
_IF_VIRUS = "Do not open its attachments, and tell the sender by another way."
_IF_PAYLOAD = (
    "Open the file only if you expected it, since a sender whom you know may have been hijacked."
)
_UNDO_VIRUS = "If the scanner is wrong, the postmaster can have ClamAV ignore that signature."
_UNDO_PAYLOAD = "Only the postmaster can let such a file through, by a rule that names the test."
_ON_ARRIVAL = {
    Outcome.INBOX: "passed on unmarked, for the inbox",
    Outcome.WARNED: "passed on with a warning, for the inbox",
    Outcome.SENT: "passed on unmarked",
    Outcome.JUNK: "marked as spam, for the Junk folder",
    Outcome.FORWARDED: "passed on to an address that forwards its mail elsewhere",
    Outcome.HELD: "held in the mail server's queue",
    Outcome.DEFERRED: "deferred, so this copy reached no mailbox",
    Outcome.REFUSED: "refused by the next server, so it did not reach your mailbox",
    Outcome.REJECTED: "rejected as spam, so it reached no mailbox",
}
_LATER = {
    Outcome.RELEASED: "the postmaster released it",
    Outcome.DISCARDED: "the postmaster discarded it, so it reached no mailbox",
    # A mail client's buttons and a user's own rules leave the same traces as a move.
    Outcome.MOVED_TO_JUNK: "you, or a rule of yours, moved it into Junk or marked it as junk",
    Outcome.RESCUED: "you moved it out of Junk, or marked it as not junk",
    Outcome.RECALLED: "the postmaster recalled it, which moved it into Junk",
    Outcome.PUT_BACK: "the postmaster undid a recall, which moved it from Junk back to its folder",
    Outcome.MAYBE_RECALLED: (
        "the postmaster recalled copies of it. If this address is an alias, yours may be in Junk"
    ),
}
_MAILBOX = re.compile(r"(?<=<)[^<>]+(?=>)|[^\s<>]*@[\w.-]*\w")  # as a server's reply names one


class Story(NamedTuple):
    recipients: list[str]  # all of whom it is true
    outcome: Outcome
    text: str
    retry: int | None  # of deferred mail, the row with which it came again


def stories(recorded: HistoryEntry, ledger: Ledger) -> list[Story]:
    """What each recipient of a row can be told today."""
    row, copies = recorded.row, deliveries(ledger, [recorded], forwarded)[recorded.id]
    again = retries(ledger, recorded) if row.action == Outcome.DEFERRED else {}
    retried = deliveries(ledger, [entry(ledger, number) for number in set(again.values())])
    later = {(number, each.recipient): each for number in retried for each in retried[number]}
    told: dict[tuple[Outcome, str, int | None], list[str]] = {}
    for copy in copies:
        retry = again.get(copy.recipient) if copy.outcome is Outcome.DEFERRED else None
        text = " ".join(_story(row, copy, ledger, later[retry, copy.recipient] if retry else None))
        told.setdefault((copy.outcome, text, retry), []).append(copy.recipient)
    return [Story(recipients, *story) for story, recipients in told.items()]


def stories_as_fields(recorded: HistoryEntry, ledger: Ledger) -> dict[str, object]:
    """For the commands' JSON. `why` has only what is true for all recipients."""
    row, told = recorded.row, stories(recorded, ledger)
    for_all = [f"{_named(row)} arrived on {short_time(row.time)}.", *_verdict(row, None, ledger)]
    return {
        "why": told[0].text if len(told) == 1 else " ".join(for_all),
        "stories": [
            {"recipients": list(filter(None, s.recipients)), "outcome": s.outcome, "why": s.text}
            for s in told
        ],
    }


def outcomes(entries: Sequence[HistoryEntry], ledger: Ledger) -> dict[int, list[str]]:
    """For a list, by each row's id. Where the recipients' outcomes differ, each has its count."""
    words = {}
    for number, copies in deliveries(ledger, entries, forwarded).items():
        counts = Counter(copy.outcome for copy in copies)
        words[number] = [f"{n} {name}" if len(counts) > 1 else name for name, n in counts.items()]
    return words


def sentences(row: HistoryRow, ledger: Ledger | None) -> list[str]:
    """Of a message that is only looked at. Without a ledger, no report is named."""
    return list(_story(row, as_recorded(row)[0], ledger, None))


def _story(
    row: HistoryRow, copy: Delivery, ledger: Ledger | None, retry: Delivery | None
) -> Iterator[str]:
    yield from _arrival(row, copy)
    yield from map(_later, copy.events[1:])
    if retry:
        (time, outcome), *since = retry.events
        yield f"It came again on {short_time(time)} and was {_ON_ARRIVAL[outcome]}."
        yield from map(_later, since)
    failures = [test.description for test in _known(row) if test.defers]
    if failures and _is_deferred_by_us(row):
        yield from failures
    elif _is_deferred_by_us(row):
        yield from (*_rules(row), _score(row))
    else:
        if row.warning and copy.events[0].outcome.is_delivered:
            yield f'The warning {"would have been" if row.other_verdict else "is"}: "{row.warning}"'
        yield from _verdict(row, copy, ledger)
    if copy.outcome is not Outcome.DEFERRED:
        yield from _remedy(row, copy.outcome)
    elif not retry:
        yield _RETRY
        if _winning_rule(row)[1] != "defer":
            yield _IF_IT_LASTS


def _verdict(row: HistoryRow, copy: Delivery | None, ledger: Ledger | None) -> Iterator[str]:
    if row.verdict == UNSCANNED:
        yield f"Its text got no score, since {_WHY_UNSCANNED[row.reason]}."
        yield from (*_tests(row, row.warning), *_rules(row))
        return
    is_warned = bool(copy and copy.events[0].outcome.is_delivered)
    yield from (_score(row), *_tests(row, row.warning if is_warned else ""), *_rules(row))
    yield from _unproven_rules(row, copy)
    if row.is_exempt:
        yield from (*_words_and_links(row), _IF_EXEMPT)
        return
    if row.virus:
        yield f'The virus scanner calls what it found "{row.virus}".'
    if row.word and row.reason != BY_RULE:
        effect = _effect(row, row.word.label)
        if not _is_shared(row) or _is_own(row.word, copy):
            yield _report(row.word, effect, ledger)
        else:
            label = LABEL_WORDS[row.word.label]
            yield f"The filter had been taught that such mail is {label}, {effect}."
    yield from _words_and_links(row)


def parts_of(row: HistoryRow) -> list[tuple[str, float]]:
    """The model's points under plain headings, the highest first."""
    parts = zip(HEADINGS, row.reasons.parts, strict=False)
    return sorted((part for part in parts if abs(part[1]) >= 0.05), key=lambda part: -part[1])


def sender_of(row: HistoryRow) -> str:
    """For a list. The address comes first, since a sender could push it out with a long name."""
    name = f" ({row.sender_name})" if row.sender_name else ""
    return (row.address or row.mail_from or "(no sender)") + name


def reporter(report: StoredEntry) -> str:
    return report.user or _SPEAKING_FOR_ALL.get(report.source, "the postmaster")


def _known(row: HistoryRow) -> list[Test]:
    """Those of its tests that this version has."""
    return list(filter(None, map(named_test, row.test_names)))


def _winning_rule(row: HistoryRow) -> tuple[str, str]:
    """Its name and its action, or two empty strings."""
    name, effect = row.rules[0] if row.rules else ("", "")
    return (name, effect) if effect in _RULE_ACTIONS and not list_entry(name) else ("", "")


def _rules(row: HistoryRow) -> Iterator[str]:
    for name, effect in row.rules:
        # Where recipients share a copy, the name may be that of a rule for one of the others.
        rule = "A rule" if _is_shared(row) else f'The rule "{name}"'
        if listed := list_entry(name):
            yield f"The entry of policy.{listed.setting} that matches is {listed.value}."
        elif name == OVER_LIMIT.name:
            yield f"Its account had sent to as many recipients in an hour as {name} allows."
        elif effect in _RULE_ACTIONS:
            yield f"{rule} says to {_RULE_ACTIONS[effect]}."
        else:
            yield f"{rule} gives it {effect}."


def _unproven_rules(row: HistoryRow, copy: Delivery | None) -> Iterator[str]:
    place = row.recipients.index(copy.recipient) if copy and copy.recipient else 0
    for rule in row.case_for(place).rules if copy or not _is_shared(row) else ():
        if rule.is_unproven:
            yield (
                f'The rule "{rule.name}" names this sender, but does not count: '
                "nothing authenticates the From address, and anyone can write it."
            )


def _is_deferred_by_us(row: HistoryRow) -> bool:
    is_trial = bool(row.other_verdict)
    is_ours = _winning_rule(row)[1] == "defer" or any(test.defers for test in _known(row))
    return row.action == "deferred" and not is_trial and is_ours


def _is_shared(row: HistoryRow) -> bool:
    """Whether the row has several recipients. Its tests, rules and report are those of only one."""
    return len(row.recipients) > 1


def _named(row: HistoryRow) -> str:
    subject = f'The message "{row.subject}"' if row.subject else "The message with no subject"
    return f"{subject} from {row.address or 'an unknown sender'}"


def _arrival(row: HistoryRow, copy: Delivery) -> Iterator[str]:
    passed = "passed on with a warning" if row.warning else "passed on unmarked"
    verdict = "marked as spam" if row.verdict == SPAM and not row.is_exempt else passed
    arrived, outcome = f"{_named(row)} arrived on {short_time(row.time)}", copy.events[0].outcome
    if not row.action:
        yield f"{_named(row)} would be {verdict} today."
    elif row.other_verdict and outcome.is_delivered:
        other = "marked it as spam" if row.other_verdict == SPAM else "did not mark it"
        yield f"{arrived}, during a trial. This filter would have had it {verdict}."
        yield f"The other filter, whose verdict counted, {other}."
    else:
        yield f"{arrived} and was {_ON_ARRIVAL[outcome]}."
    is_by_next_hop = outcome in (Outcome.DEFERRED, Outcome.REFUSED) and not _is_deferred_by_us(row)
    # One reply may stand for all recipients, and be about one of them.
    is_own = all(is_same_user(named, copy.recipient) for named in _MAILBOX.findall(copy.reply))
    if is_by_next_hop and copy.reply and is_own:
        yield f'The reply was "{copy.reply}".'


def _later(event: Event) -> str:
    return f"On {short_time(event.time)}, {_LATER[event.outcome]}."


def _score(row: HistoryRow) -> str:
    score = f"Its score is {row.score:.1f}, and mail is spam from {row.threshold:.1f}."
    if row.missing:
        return f"{score} The filter had learned too little to judge the text, so only tests count."
    if dict(parts_of(row)).get(UNFAMILIAR):
        return f"{score} The filter has seen little mail like this, so the text counts for less."
    return score


def _tests(row: HistoryRow, quoted_warning: str) -> Iterator[str]:
    for name, points, is_deciding in row.tests:
        test = named_test(name)
        sentence = test.description if test else f"It has the test {name}."
        if test in (REPLY, CORRESPONDENT) and _is_shared(row):
            sentence = "The sender is authenticated, and has had mail from this site."
        if test == ALLOW_LIST and row.reason != ALLOW_LIST.reason and row.has_danger:
            yield f"{sentence} That does not excuse what the message carries."
        elif is_deciding and test not in (REPORTED_HAM, REPORTED_SPAM):  # `_report` tells of those
            yield f"{sentence} That decided the verdict."
        elif points and sentence == quoted_warning:
            yield f"The reason for the warning counts {points:+.1f}."
        elif points:
            yield f"{sentence} That counts {points:+.1f}."
        elif test in (ALLOW_LIST, ALLOW_UNPROVEN, ALLOW_OVERRULED):
            yield sentence
    if row.has_danger and row.reason != BY_RULE:
        yield "Such a finding makes a message spam whatever its text."


def _is_own(word: Word, copy: Delivery | None) -> bool:
    """Whether the report is this recipient's, or speaks for everyone."""
    names = [EVERYONE]
    if copy:
        names += user_names(copy.recipient)
        names += copy.users if len(copy.users) == 1 else []
    return word.user in map(id_of, names)


def _effect(row: HistoryRow, label: str) -> str:
    """What a report with this label did to the verdict."""
    if row.verdict == label:
        has_say = row.reason in SCORED_REASONS and not row.has_danger
        return "which settles it" if has_say else "which agrees with the verdict"
    if label == HAM and row.has_danger:
        return "but that does not excuse what was found"
    return "but a report does not change this verdict"


def _report(word: Word, effect: str, ledger: Ledger | None) -> str:
    what = "an earlier message from this sender" if word.is_of_sender else "the same message"
    label = LABEL_WORDS[word.label]
    for report in reversed(ledger.about_range(*word.message_range) if ledger else []):
        is_that_label = report.label == word.label and not report.inferred
        if is_that_label and id_of(report.user) == word.user:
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
        signs, words = [], list(filter(is_telling, words))
        if words:
            signs.append(f"the word{'s' * (len(words) > 1)} " + _listed([f'"{w}"' for w in words]))
        if domains:
            signs.append(f"links to {_listed(domains[:_LINKS_NAMED])}")
        if signs:
            yield f"Signs of {label}: {'; '.join(signs)}."


def _remedy(row: HistoryRow, outcome: Outcome) -> Iterator[str]:
    """What the user can do about the copy where it is now."""
    payloads = [test for test in _known(row) if test.is_payload and row.verdict == SPAM]
    caution, change = (
        (_IF_VIRUS, _UNDO_VIRUS) if VIRUS in payloads else (_IF_PAYLOAD, _UNDO_PAYLOAD)
    )
    if outcome in (Outcome.REFUSED, Outcome.DISCARDED):
        yield _SEND_AGAIN
    elif outcome is Outcome.HELD:
        yield "It stays there until the postmaster releases or discards it."
    elif outcome is Outcome.RECALLED:
        yield "If it is good mail, move it out of Junk, and tell the postmaster."
    elif row.verdict == UNSCANNED or row.is_exempt or outcome is Outcome.FORWARDED:
        return
    elif row.reason == BY_RULE and not (payloads and outcome is Outcome.JUNK):
        if payloads and outcome.is_delivered:
            yield caution
        yield "Only the postmaster can change that, by changing the rule."
    elif payloads:
        yield from (caution, _NO_RESCUE, change) if outcome.is_delivered else (change,)
    elif row.reason in _HOW_TO_UNSETTLE:
        yield _HOW_TO_UNSETTLE[row.reason]
    elif outcome is Outcome.REJECTED:
        how = "add the sender to policy.allow" if row.is_authenticated else "let it in with a rule"
        yield f"If it is good mail, the postmaster can {how}."
        yield "The sender must then send it again."
    elif outcome in (Outcome.MOVED_TO_JUNK, Outcome.RESCUED):
        yield "If your move was a mistake, move it back."
    elif outcome is Outcome.JUNK and row.is_authenticated:
        yield f"{_RESCUE}, and the filter will let this sender's mail through."
    elif outcome is Outcome.JUNK and row.has_danger:
        yield f"{_RESCUE}, and tell the postmaster."
        yield "Nothing proves who sent it, so the next such message may be marked too."
    elif outcome is Outcome.JUNK:
        yield f"{_RESCUE}, and the filter will learn from that."
    else:
        yield "If it is spam, move it into Junk, and the filter will learn to mark such mail."
        if row.warning and row.is_authenticated:
            yield "If it is good mail, keep it or answer it, and the sender will become known."
    if row.verdict == SPAM and ALLOW_UNPROVEN.name in row.test_names and not payloads:
        yield "The sender can also set up SPF or DKIM, so that the allow list counts."


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
