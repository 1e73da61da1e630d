"""The digits of the cohort table."""

import pytest

from hedgerow.jobs.describe.cohort import Cell, Group
from hedgerow.report.cohort_table import lines

STATISTICS = ("mean", "sd", "median", "q1", "q3")


def printed(*groups):
    cells = [
        Cell(str(place), "x", "", *figure)
        for place, values in enumerate(groups)
        for figure in zip(STATISTICS, values, strict=True)
    ]
    return [line.texts[-1] for line in lines(cells, [Group(str(place), "", 99) for place in range(len(groups))])]


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        ((62.44, 9.07, 63, 56, 69), ["62.4 (9.1)", "63.0 [56.0, 69.0]"]),
        ((81.2, 495.3, 0.36, 0.19, 0.754), ["81 (495)", "0.36 [0.19, 0.75]"]),
        ((0.42, 310.0, 2.5, 0.004, 900), ["0.42 (310)", "2.5 [0.004, 900]"]),
        ((7.9, 140.0, 7.41, 7.38, 7.44), ["7.9 (140)", "7.41 [7.38, 7.44]"]),
        ((3e-17, 1.0, 0, 0, 0), ["0.0 (1.0)", "0.0 [0.0, 0.0]"]),
        ((2.5e-12, 1e-12, 2e-12, 1e-12, 3e-12), ["2.5e-12 (1e-12)", "2e-12 [1e-12, 3e-12]"]),
    ],
)
def test_each_figure_keeps_its_digits(values, texts):
    assert printed(values) == texts


def test_a_subgroup_on_a_smaller_scale_keeps_its_own():
    assert printed((500, 900, 300, 12, 800), (12.34, 0.52, 12.31, 12.02, 12.66)) == [
        "12.34 (0.52)",
        "12.31 [12.02, 12.66]",
    ]


def test_a_rare_level_is_not_none_of_the_rows():
    shares = [("rare", "count", 4), ("rare", "percent", 0.02), ("rest", "count", 19996), ("rest", "percent", 99.98)]
    found = lines([Cell("all", "x", *each) for each in shares], [Group("all", "All", 20000)])
    assert [line.texts for line in found][1:] == [["4 (<0.1)"], ["19,996 (>99.9)"]]
