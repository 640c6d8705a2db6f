"""What the filter did in a period of the history, and how a trial beside another one went."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from spamfilter.classifier.reports import HAM, SPAM, UNSURE
from spamfilter.history.counts import Correction, Counts, Volume
from spamfilter.history.row import DECIDING, domains_in
from spamfilter.ledger.live_accuracy import LiveAccuracy
from spamfilter.policy.decision import UNSCANNED

VERDICTS = (HAM, UNSURE, SPAM, UNSCANNED)
SENDERS_SHOWN = 10
TRIAL_CAVEAT = (
    "Users see only the other filter's filing, so they correct its mistakes and never ours. "
    "Where they said nothing, either may be right: look at a sample."
)


class Totals(Struct):
    messages: int
    verdicts: dict[str, int]  # of the messages that were accepted or rejected
    actions: dict[str, int]
    rescued: int  # marked, and then reported as good
    missed: int  # passed, and then reported as spam
    accuracy: float | None  # an upper bound: see `live_accuracy`

    @classmethod
    def of(cls, volume: Iterable[Volume], corrections: Sequence[Correction]) -> "Totals":
        verdicts, actions = dict.fromkeys(VERDICTS, 0), Counter[str]()
        for group in volume:
            actions[group.action] += group.messages
            verdicts[group.verdict] += group.messages * group.took_effect
        pairs = [(c.verdict, c.label) for c in corrections if c.verdict != UNSCANNED]
        live = LiveAccuracy.of(verdicts[SPAM], verdicts[HAM] + verdicts[UNSURE], pairs)
        mistakes = live.false_positive, live.false_negative
        return cls(actions.total(), verdicts, dict(actions), *mistakes, live.ratios["accuracy"])


class Disagreement(Struct):
    messages: int = 0
    sided_with_us: int = 0
    sided_with_other: int = 0
    kept: int = 0  # nobody reported it, but a user answered, flagged or kept it


class Trial(Struct):
    both_spam: int
    neither_spam: int
    only_we_marked: Disagreement
    only_other_marked: Disagreement


class Sender(Struct):
    address: str
    messages: int
    spam: int


class TestUse(Struct):
    name: str
    hits: int = 0
    on_spam: int = 0
    decided: int = 0  # verdicts that would have been the other without it
    overturned: int = 0  # of those, by a report


class Flow(Struct):
    """A part of the mail."""

    messages: int = 0
    spam: int = 0  # of those that were not deferred
    deferred: int = 0
    rejected: int = 0


class Summary(Struct):
    totals: Totals
    top_senders: list[Sender]
    tests: list[TestUse]  # the most useful first
    trial: Trial | None
    outbound: Flow  # from users who logged in
    domains: dict[str, Flow]  # all other mail, by its recipients' domains, the busiest first


def summarise(counts: Counts) -> Summary:
    volume, corrections = counts.volume(), counts.corrections()
    return Summary(
        Totals.of(volume, corrections),
        [Sender(*row) for row in counts.top_senders(SENDERS_SHOWN)],
        _test_uses(counts, corrections),
        trial_of(counts, volume),
        *_flows(counts),
    )


def _flows(counts: Counts) -> tuple[Flow, dict[str, Flow]]:
    outbound, domains = Flow(), defaultdict[str, Flow](Flow)
    for is_outbound, lines, verdict, action, messages in counts.destinations():
        names = () if is_outbound else domains_in(lines.split("\n"))
        for flow in [outbound] if is_outbound else [domains[name[1:]] for name in names]:
            flow.messages += messages
            flow.spam += messages * (verdict == SPAM and action != "deferred")
            flow.deferred += messages * (action == "deferred")
            flow.rejected += messages * (action == "rejected")
    return outbound, dict(sorted(domains.items(), key=lambda each: (-each[1].messages, each[0])))


def timeline(
    volume: Iterable[Volume], corrections: Iterable[Correction], hours: range
) -> list[Totals]:
    """For each step of `hours`."""
    steps: list[tuple[list[Volume], list[Correction]]] = [([], []) for _ in hours]
    for group in volume:
        steps[(group.hour - hours.start) // hours.step][0].append(group)
    for correction in corrections:
        steps[(correction.hour - hours.start) // hours.step][1].append(correction)
    return [Totals.of(*step) for step in steps]


def trial_of(counts: Counts, volume: Iterable[Volume]) -> Trial | None:
    """None if no mail of the period came during a trial."""
    marked = Counter[tuple[bool, bool]]()  # by us, and by the other filter
    for group in volume:
        if group.other_verdict and group.took_effect:
            marked[group.verdict == SPAM, group.other_verdict == SPAM] += group.messages
    if not marked:
        return None
    ours, others = Disagreement(marked[True, False]), Disagreement(marked[False, True])
    for is_ours, label, inferred, messages in counts.words_on_disagreements():
        side = ours if is_ours else others
        if inferred:
            side.kept += messages
        elif (label == SPAM) == is_ours:
            side.sided_with_us += messages
        else:
            side.sided_with_other += messages
    return Trial(marked[True, True], marked[False, False], ours, others)


def _test_uses(counts: Counts, corrections: Iterable[Correction]) -> list[TestUse]:
    uses: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for tests, verdict, messages in counts.tests():
        for test in tests.split(","):
            uses[test.removesuffix(DECIDING)].update(
                hits=messages,
                on_spam=messages * (verdict == SPAM),
                decided=messages * test.endswith(DECIDING),
            )
    for test in (test for correction in corrections for test in correction.tests.split(",")):
        if test.endswith(DECIDING):
            uses[test.removesuffix(DECIDING)]["overturned"] += 1
    tests_used = [TestUse(name, **use) for name, use in uses.items()]
    return sorted(
        tests_used, key=lambda use: (2 * use.overturned - use.decided, -use.hits, use.name)
    )
