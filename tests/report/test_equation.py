"""A reader who works out the report's equation by hand gets the value of `predict`."""

import html
import math
import re

import numpy as np
import pytest

from tests.export.studies import awkward_rows, trained

NOTATION = {"\u2212": "-", "\u00d7": "*", "³": "**3", "^": "**", "S(t)": "survival"}


def calculated(formula, variables, **names):
    formula = re.sub(r"\[.*?\]", lambda name: f"({variables[name[0]]})", formula)
    for written, python in NOTATION.items():
        formula = formula.replace(written, python)
    return eval(formula, {"exp": math.exp, "ln": math.log, **names})


def by_hand(page, row, time):
    """It reads nothing but the page's text."""
    section = html.unescape(re.search('<section id="equation">(.*?)</section>', page, re.DOTALL)[1])
    _, prediction, score = (code.rpartition(" = ")[2] for code in re.findall("<code>(.*?)</code>", section))
    variables = {}
    for name, meaning, if_missing in re.findall("<tr><th>(.*?)</th><td.*?>(.*?)</td><td>(.*?)</td>", section):
        column, _, level = name.strip("[']").partition("=")
        cell = row[column].strip(" .").lower() if level else row[column]
        if cell not in ("north", "south", "east") if level else math.isnan(cell):
            variables[name] = if_missing
        elif level:
            variables[name] = int(cell == level)
        else:
            variables[name] = calculated(meaning, variables) if "max(" in meaning else cell
    score, survival = calculated(score.replace("<br>", " "), variables), None
    if time:
        table = [
            [calculated(cell, {}) for cell in line] for line in re.findall("<tr><td>(.*?)</td><td>(.*?)<", section)
        ]
        times, baseline = np.transpose(table)
        score, survival = np.clip(score, -8, 8), np.exp(np.interp(time, times, np.log(baseline)))
    return calculated(prediction, {}, score=score, survival=survival)


@pytest.mark.parametrize(
    ("outcome", "column"),
    [
        ("survival", "days_risk"),
        pytest.param("two classes", "y_probability", marks=pytest.mark.slow),
        pytest.param("number", "cost_predicted", marks=pytest.mark.slow),
        pytest.param("count", "visits_predicted", marks=pytest.mark.slow),
    ],
)
def test_the_equation_gives_the_prediction(outcome, column, tmp_path):
    run = trained("glm", outcome)
    run.save(tmp_path / "run")
    page, rows = (tmp_path / "run/report.html").read_text("utf-8"), awkward_rows(run.model)[::-3]
    for time in [run.model.schema.targets[0].horizon, 1.5, 77] if outcome == "survival" else [None]:
        predicted = run.model.at_horizon(time).predict_table(rows)[column]
        np.testing.assert_allclose([by_hand(page, row, time) for _, row in rows.iterrows()], predicted, 1e-6, 1e-7)
