import re

from spamfilter.checks import TESTS
from tests.support.system import ROOT

_ROW = re.compile(r"^\| (`[A-Z_`, ]+`) \| (-?[\d.]+) \| (sign|doubt|danger) \|", re.M)


def test_the_manual_has_every_test_with_its_points_and_kind():
    rows = [row for page in ROOT.glob("docs/*.md") for row in _ROW.findall(page.read_text())]
    listed = {
        name: (float(points), kind)
        for names, points, kind in rows
        for name in re.findall(r"\w+", names)
    }
    assert listed == {name: (test.points, test.kind.value) for name, test in TESTS.items()}
