"""The weights of the tests that are signs, as the site's labels have adjusted them.

Most labels are corrections, so counting them would show only a test's failures. Instead, as in a
perceptron, each correction moves the weight of every test on that message one step towards the
right verdict. A step is 0.5 points. Each uncontested verdict that a weakened test agreed with
restores 0.05. So a test keeps its starting weight while it is right nine times in ten, and fades if
it is not.
"""

from spamfilter.classifier.hash_table import HashTable
from spamfilter.classifier.reports import SPAM, Report, Sample

STEP = 0.5  # points
RECOVERY = 0.05  # points
# A weight can grow to this multiple of its starting value, and never changes its sign. Most
# corrections are of missed spam, so with a higher limit, signs that good mail often has would soon
# junk it.
MOST_GAIN = 1.2
_UNIT = 1000  # the table holds whole numbers, so weights are stored in thousandths
_ZERO = 1 << 31


class Weights:
    def __init__(self, table: HashTable) -> None:
        self._table = table

    def of(self, name: str, start: float) -> float:
        if not start:
            return 0.0
        strength = min(max(abs(start) + self._change(name), 0.0), MOST_GAIN * abs(start))
        return strength if start > 0 else -strength

    def learn(self, report: Report | Sample, is_spam: bool, importance: float) -> None:
        """`is_spam` is the message's label or, if it has none, its uncontested verdict."""
        is_correction = is_spam != (report.verdict == SPAM)
        for name, start in report.tests:
            change, agrees = self._change(name), (start > 0) == is_spam
            if is_correction and not report.inferred:
                change += importance * (STEP if agrees else -STEP)
            elif agrees and change < 0:
                change = min(change + importance * RECOVERY, 0.0)
            change = min(max(change, -abs(start)), (MOST_GAIN - 1) * abs(start))
            self._table.put(b"test " + name.encode(), _ZERO + round(change * _UNIT))

    def _change(self, name: str) -> float:
        """How much stronger than at the start the test is, in points."""
        stored = self._table.get(b"test " + name.encode())
        return (stored - _ZERO) / _UNIT if stored else 0.0
