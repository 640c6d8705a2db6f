"""What the filter did in a period of the history, and how a trial beside another one went."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from spamfilter.checks import named_test
from spamfilter.classifier.reports import HAM, SPAM, UNSURE
from spamfilter.history.counts import FINAL_ACTIONS, Correction, Counts, TestHits, Volume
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
    messages: int  # that were accepted, held or rejected
    verdicts: dict[str, int]  # of those
    actions: dict[str, int]  # also the attempts that were deferred or refused
    warned: int  # accepted with a warning
    # These two were reported in the period, whenever the mail came.
    rescued: int  # marked, and then reported as good
    missed: int  # passed, and then reported as spam
    accuracy: float | None  # on the period's mail; an upper bound: see `live_accuracy`

    @classmethod
    def of(cls, volume: Iterable[Volume], corrections: Sequence[Correction]) -> "Totals":
        verdicts, actions, warned = dict.fromkeys(VERDICTS, 0), Counter[str](), 0
        for group in volume:
            actions[group.action] += group.messages
            verdicts[group.verdict] += group.messages * group.took_effect
            warned += group.warned * (group.action == "accepted")
        of_verdicts = [c for c in corrections if c.verdict != UNSCANNED]
        made = Counter(c.label for c in of_verdicts if c.is_made_in_period)
        pairs = [(c.verdict, c.label) for c in of_verdicts if c.mail_hour is not None]
        live = LiveAccuracy.of(verdicts[SPAM], verdicts[HAM] + verdicts[UNSURE], pairs)
        messages, accuracy = sum(verdicts.values()), live.ratios["accuracy"]
        return cls(messages, verdicts, dict(actions), warned, made[HAM], made[SPAM], accuracy)

    @property
    def is_empty(self) -> bool:
        return not (self.actions or self.rescued or self.missed)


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
    corrected: int = 0  # corrections made in the period that went against it


class Traffic(Struct):
    """A part of the mail."""

    messages: int = 0  # as in `Totals`
    spam: int = 0
    deferred: int = 0  # attempts, which are not among the messages
    rejected: int = 0


class Summary(Struct):
    totals: Totals
    top_senders: list[Sender]
    tests: list[TestUse]  # the most useful first
    trial: Trial | None
    outbound: Traffic  # from users who logged in
    domains: dict[str, Traffic]  # all other mail, by its recipients' domains, the busiest first


def summarise(counts: Counts) -> Summary:
    volume, corrections = counts.volume(), counts.corrections()
    return Summary(
        Totals.of(volume, corrections),
        [Sender(*row) for row in counts.top_senders(SENDERS_SHOWN)],
        uses_of_tests(counts.tests(), corrections),
        trial_of(counts, volume),
        *_flows(counts),
    )


def _flows(counts: Counts) -> tuple[Traffic, dict[str, Traffic]]:
    outbound, domains = Traffic(), defaultdict[str, Traffic](Traffic)
    for is_outbound, lines, verdict, action, messages in counts.destinations():
        names = () if is_outbound else domains_in(lines.split("\n"))
        for flow in [outbound] if is_outbound else [domains[name[1:]] for name in names]:
            flow.messages += messages * (action in FINAL_ACTIONS)
            flow.spam += messages * (action in FINAL_ACTIONS and verdict == SPAM)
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
    for each in corrections:
        # It counts in the step in which it was made, and lowers the accuracy in that of its mail.
        if each.is_made_in_period:
            steps[(each.hour - hours.start) // hours.step][1].append(each._replace(mail_hour=None))
        if each.mail_hour is not None:
            mistake = each._replace(is_made_in_period=False)
            steps[(each.mail_hour - hours.start) // hours.step][1].append(mistake)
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
    for is_ours, label, inferred, messages in counts.labels_on_disagreements():
        side = ours if is_ours else others
        if inferred:
            side.kept += messages
        elif (label == SPAM) == is_ours:
            side.sided_with_us += messages
        else:
            side.sided_with_other += messages
    return Trial(marked[True, True], marked[False, False], ours, others)


def names_in(tests: str) -> list[str]:
    """Takes a value of the history's `tests` column."""
    return tests.replace(DECIDING, "").split(",")


def contradicted_tests(correction: Correction) -> list[str]:
    """Those that decided the wrong verdict, or whose points spoke for it."""
    names = []
    for entry in correction.tests.split(","):
        name = entry.removesuffix(DECIDING)
        points = test.points if (test := named_test(name)) else 0
        if entry != name or (points < 0 if correction.label == SPAM else points > 0):
            names.append(name)
    return names


def uses_of_tests(hits: Iterable[TestHits], corrections: Iterable[Correction]) -> list[TestUse]:
    uses: dict[str, TestUse] = {}

    def use_of(entry: str) -> TestUse:
        name = entry.removesuffix(DECIDING)
        return uses.setdefault(name, TestUse(name))

    for tests, verdict, messages in hits:
        for entry in tests.split(","):
            use = use_of(entry)
            use.hits += messages
            use.on_spam += messages * (verdict == SPAM)
            use.decided += messages * entry.endswith(DECIDING)
    for correction in corrections:
        for entry in correction.tests.split(","):
            if entry.endswith(DECIDING) and correction.mail_hour is not None:
                use_of(entry).overturned += 1
        if correction.is_made_in_period:
            for name in contradicted_tests(correction):
                use_of(name).corrected += 1
    return sorted(
        uses.values(), key=lambda use: (2 * use.overturned - use.decided, -use.hits, use.name)
    )
