"""Flags, labels and orders of levels, which the sites must read alike."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from hedgerow.data.flags import BLANK
from hedgerow.data.rows import rows_of
from hedgerow.engines.embedded import train
from tests.jobs.cohorts import described, figures

RANDOM = np.random.default_rng(0)
AGE, TICKED = RANDOM.integers(20, 90, 300), (RANDOM.random(300) < 0.4) & (np.arange(300) >= 100)
ILL = (RANDOM.random(300) < 0.2 + 0.4 * TICKED).astype(int)


def three_sites(**columns):
    frame = pd.DataFrame({"age": AGE, **columns})
    return [frame.iloc[start : start + 100] for start in (0, 100, 200)]


def counts(sites, column, **config):
    cells = described(sites, **config).cohort.cells
    return [(c.level, c.value) for c in cells if (c.group, c.column, c.statistic) == ("all", column, "count")][1:]


def saved_with_labels(path, codes, labels):
    pyreadstat.write_dta(
        pd.DataFrame({"x": codes, "age": AGE[: len(codes)]}), path, variable_value_labels={"x": labels}
    )
    return path


def test_blanks_are_a_level_only_where_the_whole_network_has_one_value():
    answers = np.where(TICKED, "Y", "")
    answers[:20] = "N"
    sites = three_sites(
        flag=np.where(TICKED, "Y", ""), one=np.where(TICKED, 1, np.nan), answer=answers, gap=np.where(TICKED, "F", "")
    )
    found = figures(described(sites, missing="gap=").cohort.cells)
    for column, level in (("flag", "Y"), ("one", "1")):
        assert found["all", column, level, "percent"] == pytest.approx(100 * TICKED.mean(), abs=0.06)
        assert found["all", column, BLANK, "count"] == (~TICKED).sum()
    assert found["all", "answer", "", "missing"] == (answers == "").sum()
    assert found["all", "gap", "", "missing"] == (~TICKED).sum()


@pytest.mark.slow
@pytest.mark.parametrize("tick", ["Asthma", 1.0])
def test_a_flag_has_the_odds_ratio_of_its_table_and_predicts_its_blank_rows(tick):
    sites = three_sites(flag=pd.Series(tick, range(300)).where(TICKED), ill=ILL)
    result = train(sites, {"target": "ill", "use": "flag", "method": "glm", "folds": 0, "site-effects": "none"})
    risks = result.model.probabilities(pd.concat(sites))["ill"][:, 1]
    np.testing.assert_allclose(risks, np.where(TICKED, ILL[TICKED].mean(), ILL[~TICKED].mean()), atol=1e-4)
    assert result.model.schema.rows == 300
    assert (rows_of(result.model.schema, result.model.table(sites[0])).codes >= 0).all()


def test_the_order_of_a_categorical_outlasts_a_site_without_one_and_a_recode():
    levels = ["none", "mild", "severe", "fatal"]
    sites = three_sites(x=pd.Categorical(np.resize(levels, 300), levels))
    sites[0] = sites[0].astype({"x": "str"}).replace("none", "absent")
    assert [level for level, _ in counts(sites, "x", recode="x:mild=slight")] == [
        "none",
        "slight",
        "severe",
        "fatal",
        "absent",
    ]


@pytest.mark.slow
def test_labels_keep_the_order_of_their_codes_and_yield_to_another_sites_bare_codes(tmp_path):
    first = saved_with_labels(tmp_path / "a.dta", [1.0, 2, 3] * 30, {1: "low", 2: "medium", 3: "high"})
    assert counts([first], "x") == [("low", 30), ("medium", 30), ("high", 30)]
    pd.DataFrame({"x": [1, 3] * 20, "age": AGE[:40]}).to_csv(second := tmp_path / "b.csv", index=False)
    assert counts([first, second], "x") == [("1", 50), ("2", 30), ("3", 50)]


@pytest.mark.slow
def test_a_scale_stays_numbers_although_one_site_holds_only_its_labelled_ends(tmp_path):
    ends, codes = {1: "never", 7: "always"}, [np.resize(np.arange(1.0, 8), 140), np.resize([1.0, 7, 7], 60)]
    sites = [saved_with_labels(tmp_path / f"{name}.dta", own, ends) for name, own in zip("ab", codes, strict=True)]
    assert figures(described(sites).cohort.cells)["all", "x", "", "mean"] == pytest.approx(4.3, abs=0.01)
