"""What the history keeps of one message, and the columns by which it is searched."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct

from spamfilter.checks import named_test
from spamfilter.checks.base import Kind
from spamfilter.classifier.explanation import Reasons, link_scores, telling_words
from spamfilter.classifier.features import Example
from spamfilter.classifier.learner import Weighing
from spamfilter.classifier.likeness import Fingerprint, Vocabulary, sketch_of_start
from spamfilter.classifier.reports import fold_user
from spamfilter.mail.domains import canonical, in_unicode, registered_domain
from spamfilter.mail.extract import Extract
from spamfilter.mail.folding import folded
from spamfilter.mail.sender import split_mailbox
from spamfilter.policy.case import Action, Case, Finding, Match
from spamfilter.reputation.senders import Word

TEXT_CHARACTERS = 256  # of an address, a subject, a name or a reply; a sender cannot swell a row
LINK_DOMAINS, ATTACHMENTS = 20, 10
DECIDING = "*"  # behind a test's name in the `tests` column
ID_DIGITS = 12  # of the row's id, behind each key of its fingerprint: see `search._alike`
_NAMED = re.compile(r'(?:^|,)\s*+("[^"]*+"|[^,<>"]*+)\s*+<([^<>]++)>')
_QUEUED_AS = re.compile(r"\bqueued as (\S+)")  # as Postfix answers


class TestResult(NamedTuple):
    name: str
    points: float
    is_deciding: bool  # without it, the verdict would have been the other


class HoldEnd(NamedTuple):
    time: float
    is_released: bool  # or discarded


class HistoryRow(Struct, array_like=True):
    """Stored in ledgers: a field may be appended, with a default, but never moved or dropped."""

    time: float
    message: bytes  # its identity, which reports on it have too
    client: str
    helo: str
    login: str
    mail_from: str | None
    recipients: Sequence[str]
    queue_id: str
    author: str  # the From field
    subject: str
    message_id: str
    size: int
    verdict: str
    score: float
    threshold: float
    reason: str
    missing: str = ""
    category: str = ""
    is_authenticated: bool = False
    link_domains: Sequence[str] = ()
    attachments: Sequence[str] = ()
    fingerprint: Fingerprint = Fingerprint()
    tests: Sequence[TestResult] = ()
    reasons: Reasons = Reasons()
    word: Word | None = None  # the report that settled it
    other_verdict: str = ""  # of the filter in front; set only in a trial
    action: str = ""  # a label of `metrics.MESSAGES`; empty for a message that is only looked at
    replies: Sequence[str] = ()  # of the next hop: one for all recipients, or one for each
    warning: str = ""
    virus: str = ""  # the scanner's name for what it found
    rules: Sequence[tuple[str, str]] = ()  # the name and the effect of each that had a say
    is_exempt: bool = False  # own mail, which passed unmarked whatever its verdict
    hold_end: HoldEnd | None = None  # noted later, by `release` or `discard`
    table_row: int = 0  # that decided
    possible: Sequence[Action] = tuple(Action)  # in the protocol's position
    cases: Sequence[Case] = ()  # the decisions' inputs; recipients with equal inputs share one
    case_of: Sequence[int] = ()  # for each recipient, if there are several cases
    start: bytes = b""  # a sketch of the first words of a short text
    names: dict[str, str] = {}  # that To and Cc give the recipients

    def __post_init__(self) -> None:
        self.fingerprint = self.fingerprint.upgraded(self.message)

    def case_for(self, place: int) -> Case:
        """The case of the recipient at this index. An old row's is rebuilt from other fields."""
        if self.cases:
            return self.cases[self.case_of[place] if self.case_of else 0]
        findings = tuple(Finding(test.name, test.points) for test in self.tests)
        rules = tuple(Match.of_effect(*rule) for rule in self.rules)
        known = findings, rules, sum(self.reasons.parts), self.threshold or Case().spam_score
        return Case(*known, missing=self.missing, is_own=self.is_exempt)

    @property
    def address(self) -> str:
        return split_mailbox(self.author)[1]

    @property
    def sender_name(self) -> str:
        return split_mailbox(self.author)[0] if self.address else ""

    @property
    def hold_id(self) -> str:
        return hold_id(self.queue_id, self.replies) if self.action == "held" else ""

    @property
    def has_danger(self) -> bool:
        return any(test and test.kind is Kind.DANGER for test in map(named_test, self.test_names))

    @property
    def has_payload(self) -> bool:
        return any(test and test.is_payload for test in map(named_test, self.test_names))

    @property
    def test_names(self) -> list[str]:
        return [test.name for test in self.tests]


def hold_id(queue_id: str, replies: Sequence[str]) -> str:
    """The id of held mail in Postfix's queue, which is safe in a command. Empty if it is unknown.

    A milter holds the message under the id that it came with. Behind the proxy it gets a new one.
    """
    if replies:
        queue_id = queued[1] if (queued := _QUEUED_AS.search(replies[0])) else ""
    return queue_id if queue_id.isascii() and queue_id.isalnum() else ""


COLUMNS = (
    "time, hour, message, verdict, other_verdict, action, is_warned, sketch,"
    " tests, address, senders, recipients, subject, ids, is_outbound, domains"
)


def to_columns(number: int, row: HistoryRow) -> tuple[object, ...]:
    address = row.address
    return (
        *(row.time, int(row.time // 3600), row.message, row.verdict, row.other_verdict, row.action),
        bool(row.warning),
        "".join([f"{key.hex()}{number:0{ID_DIGITS}x}" for key in row.fingerprint.keys]),
        ",".join([test.name + DECIDING * test.is_deciding for test in row.tests]),
        address.replace("\0", ""),
        _lines([address, row.mail_from or "", row.login], split_mailbox(row.author)[0]),
        _lines(row.recipients, "\n".join(row.names.values())),
        folded(row.subject),
        # Each kind of next hop words its own id differently, so all of its reply is searched.
        folded("\n".join([row.message_id, row.queue_id, *row.replies])),
        bool(row.login),
        "" if row.login else "\n".join(sorted(domains_in(row.recipients))),
    )


def domains_in(addresses: Iterable[str]) -> set[str]:
    """Each with its @ in front."""
    domains = (each.rpartition("@")[2] for each in addresses if "@" in each)
    return {"@" + canonical(domain.lower().replace("\0", "")) for domain in domains}


def _lines(addresses: Iterable[str], name: str = "") -> str:
    """Each on a line of its own, also without its +tag, and with its domain in Unicode."""
    forms = []
    for address in filter(None, addresses):
        forms += [address.lower(), fold_user(address)]
        if "xn--" in forms[-1]:
            local, at, domain = forms[-1].rpartition("@")
            forms.append(local + at + in_unicode(domain))
    return folded("\n".join(["", *dict.fromkeys(forms), name]))


class DraftRow(NamedTuple):
    """A row that still lacks its costliest fields, with what is needed to compute them.

    Those fields do not depend on the model, so they can wait. Computing them for many rows in a
    batch costs much less than during each scan, because the code stays in the CPU cache.
    """

    row: HistoryRow
    scored: tuple[Example, Weighing] | None = None
    extract: Extract = Extract()

    def finished(self) -> HistoryRow:
        row, extract = self.row, self.extract
        row.names = _names_of(row.recipients, extract)
        if self.scored:
            example, weighing = self.scored
            domains = sorted(set(map(registered_domain, extract.link_hosts)))[:LINK_DOMAINS]
            vocabulary = Vocabulary.of(example)
            row.link_domains, row.attachments = domains, extract.attachments[:ATTACHMENTS]
            row.fingerprint = Fingerprint.of(extract, example, vocabulary, row.recipients)
            row.start = sketch_of_start(extract.text) if row.fingerprint.digests else b""
            if parts := row.reasons.parts:
                words = telling_words(example.features, weighing, vocabulary)
                row.reasons = Reasons(
                    parts, *words, link_scores(example.features, weighing, domains)
                )
        return row


def _names_of(recipients: Sequence[str], extract: Extract) -> dict[str, str]:
    """The display name that To or Cc gives each recipient, where there is one."""
    fields = " , ".join([value for name, value in extract.headers if name in ("to", "cc")])
    named = {address.lower(): name for name, address in _NAMED.findall(fields)}
    names = ((to, named.get(to.lower(), "").strip('" ')) for to in recipients if named)
    return {to: name[:TEXT_CHARACTERS] for to, name in names if name and "@" not in name}


def storable(text: str) -> str:
    """What a protocol gave us may hold bytes that are not UTF-8."""
    text = text[:TEXT_CHARACTERS]
    return text if text.isascii() else text.encode(errors="replace").decode()
