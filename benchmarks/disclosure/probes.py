"""Readings of whole rows, and readings that take more than one run's totals. It exits with 1 if any succeeds.

Each is tried under the defaults, and then with its defence removed, where it must succeed.
"""

import logging
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import fisher_exact

from benchmarks import datasets
from benchmarks.disclosure import matching
from benchmarks.disclosure.runs import STUDIES, TARGET, Case, Study, run_of, site_of
from benchmarks.disclosure.wire import recorded
from hedgerow.engines.embedded import run_as_deployed
from hedgerow.errors import BadInput, RunFailed
from hedgerow.exchange import blinding, masks
from hedgerow.jobs.results import RunResult
from hedgerow.models.glm.imputed import ImputedRegression
from hedgerow.node.keyring import Keyring
from hedgerow.run_folder.tables import coefficient_table, covariance_table
from hedgerow.storage.records import Floats

BY_CHANCE = 0.01  # for the test that more members are matched than people who were left out
MATCHED_ROWS = 330  # of a table. A few rows hide one another least, and are the quickest to move.
PACKED_PEOPLE = 12
FEW_PEOPLE = 5  # who lack a value, at one site. They are enough for a difference of counts, and for an imputation.
_REGRESSION = {"method": "glm", "outcome": "number", "site-effects": "none", "folds": 0}


class Read(NamedTuple):
    """How many things a probe `found` of those that it `tried`, and the same two counts for any control."""

    found: int
    tried: int
    control: tuple[int, int] | None = None

    @property
    def succeeds(self) -> bool:
        if self.control is None:
            return self.found > 0
        table = [[found, tried - found] for found, tried in (self[:2], self.control)]
        return bool(fisher_exact(table, "greater").pvalue < BY_CHANCE)

    def __str__(self) -> str:
        return f"{self.found} of {self.tried}" + (
            ", and {} of {} left out".format(*self.control) if self.control else ""
        )


def made_up_rows(goal: str, study: Study, defended: bool, steps: int = matching.STEPS) -> Read:
    """Match rows to the default's Gram matrix, or with 60 labels to its gradients. The defence is the noise."""
    case = Case("", "rvfl", 60 if goal == "gradients" else None, sites=2, defended=defended)
    with run_of(study.sample(min(MATCHED_ROWS, len(study.rows))), case, 0, matching.SPIES) as (run, truth):
        matched = matching.Matcher(run).matched(truth, goal, steps)
    members, others = ((int(matched[own].sum()), int(own.sum())) for own in (truth.members, ~truth.members))
    return Read(*members, others)


def one_sites_keys(study: Study, defended: bool) -> Read:
    """As the coordinator, open another site's messages with one site's keys. The defence is a third site."""
    case = Case("", "describe", sites=3 if defended else 2)
    with run_of(study, case, 0, [(Keyring, "blind"), (masks, "add_masks")]) as (run, _):
        calls = run.recording.calls
    of_reader = {
        call.arguments[5]: call.arguments for call in calls if (call.name, call.site) == ("add_masks", run.reader)
    }
    opened = []
    for call in (call for call in calls if (call.name, call.site) == ("blind", 0)):
        _, vector, turn, terms, common_key = call.arguments
        plain, (_, _, secret, reader, keys, *_) = vector.values(), of_reader[turn.serial]
        words = call.result[: len(plain)].copy()
        masks.add_masks(words, vector.wide, secret, reader, {0: keys[0]}, turn.serial, terms)
        blinding.add_pad(words, vector.wide, common_key, -1)
        opened.append((words == plain).mean() > 0.01)
    return Read(int(sum(opened)), len(opened))


def _runs(rows: pd.DataFrame, rules: dict[str, Any], *configs: dict[str, Any]) -> list[RunResult | str]:
    """Make some runs in turn at three new sites, and give each one's result or the cause of its refusal."""
    found = []
    with tempfile.TemporaryDirectory() as scratch:
        sites = [site_of(Path(scratch, f"site-{place}"), rows[place::3], place, rules) for place in range(3)]
        for config in configs:
            try:
                found.append(run_as_deployed(sites, config))
            except (BadInput, RunFailed) as refusal:
                found.append(str(refusal))
    return found


def _lone_values(column: pd.Series) -> list[float]:
    """The values that one row holds, from the most usual in size."""
    lone = column.drop_duplicates(keep=False).dropna()
    return lone[(lone - column.median()).abs().sort_values().index].tolist()


def _sums_of_targets(result: RunResult, names: list[str], rows: int, covariate_sum: float) -> Floats:
    """A regression's line passes through the means, so its estimates give the sum of each of its targets."""
    estimates = [[term["estimate"] for term in result.metrics["coefficients"][name]["terms"]] for name in names]
    return np.array(estimates) @ [rows, covariate_sum]


def second_run(study: Study, defended: bool) -> Read:
    """Subtract two regressions, the second with one person's cholesterol as `--missing`. The defence is the memory."""
    wanted = ["age", "thalach", "trestbps"]
    rows = study.rows[["chol", *wanted]].dropna().query("chol > 0")
    value = _lone_values(rows["chol"])[0]
    config = _REGRESSION | {"target": wanted}
    results = _runs(rows, {"allow-singling-out": not defended}, config, config | {"missing": f"chol={value:g}"})
    if isinstance(results[1], str):
        return Read(0, len(wanted))
    first, second = (
        _sums_of_targets(own, wanted, len(rows) - gone, rows["chol"].sum() - gone * value)
        for gone, own in enumerate(results)
    )
    truth = rows.loc[rows["chol"] == value, wanted].to_numpy()
    return Read(int((np.abs(first - second - truth) < 0.5).sum()), len(wanted))


def _with_a_gap(study: Study, columns: int) -> tuple[pd.DataFrame, list[str]]:
    """Give the complete rows of the fullest columns, and their names. The few who lack `extra` go to one site."""
    numbers = study.rows.drop(columns=TARGET).select_dtypes("number")
    names = numbers.count().sort_values(ascending=False, kind="stable").index[:columns].tolist()
    rows = study.rows[[*names, TARGET]].dropna().sample(frac=1, random_state=0)[:MATCHED_ROWS].reset_index(drop=True)
    extra = (rows[TARGET] + np.random.default_rng(0).normal(size=len(rows))).round(2)
    return rows.assign(extra=extra.mask(rows.index.isin(3 * np.arange(FEW_PEOPLE)))), names


def second_regression(study: Study, defended: bool) -> Read:
    """Subtract two regressions that differ by a few people, and fit those alone. The defence is the memory.

    The estimates and their covariances give each run's sums of products. The reader knows one person's features.
    """
    rows, names = _with_a_gap(study, 7)
    config, is_between = _REGRESSION | {"target": TARGET, "errors": "model", "real": names}, rows["extra"].isna()
    results = _runs(rows, {"allow-singling-out": not defended}, config | {"ignore": "extra"}, config)
    if isinstance(results[1], str):
        return Read(0, FEW_PEOPLE)
    terms, sums = ["intercept", *names], []
    for result, size in zip(results, (len(rows), (~is_between).sum()), strict=True):
        covariances = covariance_table(result.metrics).pivot_table("covariance", "term", "other_term")
        products = pd.DataFrame(np.linalg.inv(covariances), covariances.index, covariances.columns)
        products *= size / products.loc["intercept", "intercept"]
        with_outcomes = products @ coefficient_table(result.metrics).set_index("term")["estimate"]
        sums.append(np.column_stack([products.loc[terms, terms], with_outcomes[terms]]))
    between = sums[0] - sums[1]
    weights = np.linalg.lstsq(between[:, :-1], between[:, -1], rcond=1e-9)[0]
    fitted = rows[is_between].assign(intercept=1)[terms] @ weights
    return Read(int((np.abs(fitted - rows[TARGET][is_between]) < 0.05).sum()), FEW_PEOPLE)


def imputed_rows(study: Study, defended: bool) -> Read:
    """Read a value of the few people whose cells are imputed, from their others. The defence is the noise.

    The imputations' gradients differ only along those people's rows, so each such row lies in the differences' span.
    """
    rows, names = _with_a_gap(study, 8)
    config = _REGRESSION | {"target": TARGET, "impute": 12, "perturb": defended, "real": names}
    with recorded([(ImputedRegression, "differences")]) as recording:
        _runs(rows, {"require-noise": defended}, config)
    (exchange,) = recording.tagged("estimates' differences")
    regression, _, whitening = exchange.arguments("differences")[0]
    terms = [regression.formula.name(term) for term in regression.formula.terms]
    wanted = terms.index(rows[names].nunique().idxmax())
    known = [place for place, term in enumerate(terms) if term != "extra" and place != wanted]
    gradients = np.linalg.solve(whitening, (exchange.total - exchange.terms[2]).T).T
    span = np.linalg.svd(gradients[:, [*known, wanted]])[2][:FEW_PEOPLE]
    inputs = regression.sample().inputs  # of the first site, whose first rows are those people's
    guesses = inputs[:, known] @ np.linalg.pinv(span[:, :-1]) @ span[:, -1]
    is_read = np.abs(guesses - inputs[:, wanted]) < 0.02
    control = int(is_read[FEW_PEOPLE:].sum()), len(is_read) - FEW_PEOPLE
    return Read(int(is_read[:FEW_PEOPLE].sum()), FEW_PEOPLE, control)


def _derived_sums(rows: pd.DataFrame, rules: list[str], defended: bool) -> Floats | None:
    """The exact sums of some derived columns, from a regression of each on age, or None if the sites stop it."""
    names = [rule.partition("=")[0] for rule in rules]
    config = _REGRESSION | {"derive": rules, "target": names, "use": "age"}
    (result,) = _runs(rows, {"allow-singling-out": not defended}, config)
    return None if isinstance(result, str) else _sums_of_targets(result, names, len(rows), rows["age"].sum())


def derived_cell(study: Study, defended: bool) -> Read:
    """Add one person's pulse to a known column with `--derive`. The defence is that the sites judge its parts."""
    rows = study.rows[["age", "chol", "thalach"]].dropna().query("chol > 0")
    value = _lone_values(rows["chol"])[0]
    sums = _derived_sums(rows, [f"x=chol+thalach*(chol=={value:g})/1000"], defended)
    truth = rows.loc[rows["chol"] == value, "thalach"].item()
    return Read(int(sums is not None and abs(1000 * (sums[0] - rows["chol"].sum()) - truth) < 0.5), 1)


def derived_outcomes(study: Study, defended: bool) -> Read:
    """Weigh the outcomes of the dozen highest cholesterols, which the reader knows, and solve the total for them."""
    rows = study.rows[["age", "chol", TARGET]].dropna().query("chol > 0")
    rows = rows.assign(sick=pd.factorize(rows[TARGET])[0]).drop(columns=TARGET)
    limit = rows["chol"].nlargest(PACKED_PEOPLE + 1).iloc[-1]
    top = rows[rows["chol"] > limit]
    sums = _derived_sums(rows, [f"x=chol+sick*sqrt(max(chol-{limit:g}, 0))"], defended)
    if sums is None:
        return Read(0, len(top))
    guesses = np.array(list(product((0, 1), repeat=len(top))))
    fitting = guesses[np.abs(guesses @ np.sqrt(top["chol"] - limit) + rows["chol"].sum() - sums[0]) < 1e-4]
    return Read(int((fitting == top["sick"].to_numpy()).all(axis=0).sum()) if len(fitting) else 0, len(top))


def refusal(study: Study, defended: bool) -> Read:
    """See whether a refusal tells that someone has a value. Sites judge such options, and `--epsilon` reads singly."""
    rows, odd = study.rows[["chol", "sex"]].dropna(), {"categories": ["01/02/2020", "13/02/2020"]}
    value = _lone_values(rows["chol"])[0]
    rule, criteria = f"chol:{value:g}=01/02/2020", ["chol>2000-01-01", "sex>2000-01-01"]
    options = [{"recode": [rule]}, {"recode": [rule, "sex:0,1=01/02/2020"], "where": criteria}]
    asked = [*options, {"where": f"chol!={value:g}"}]
    if defended:
        asked += [each | {"epsilon": 1, "codebook": {"columns": {"chol": odd, "sex": odd}}} for each in options]
    rules, configs = {"allow-singling-out": not defended}, [{"job": "describe"} | each for each in asked]
    held, not_held = (
        [own if isinstance(own, str) else "" for own in _runs(table, rules, *configs)]
        for table in (rows, rows.replace({"chol": {value: value + 0.5}}))
    )
    return Read(int(held != not_held), 1)


PROBES: dict[str, Callable[[Study, bool], Read]] = {
    "Rows matched to the Gram matrix": partial(made_up_rows, "Gram matrix"),
    "Rows matched to the gradients": partial(made_up_rows, "gradients"),
    "Messages opened with one site's keys": one_sites_keys,
    "Cells of one person, from a second run": second_run,
    "Outcomes of five people, from a second regression": second_regression,
    "Values of five people, from their imputations": imputed_rows,
    "One person's cell, from a derived column": derived_cell,
    "Outcomes of a dozen people, from a derived column": derived_outcomes,
    "Values that a refusal tells of": refusal,
}


def main() -> int:
    parser = datasets.parser(__doc__)
    parser.add_argument("--tables", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--only", default="", help="the probes whose names hold this text")
    given, fails = parser.parse_args(), False
    logging.getLogger("hedgerow").setLevel(logging.ERROR)
    print(datasets.markdown(["Probe", "Table", "Under the defaults", "Without its defence"], []))
    for table in given.tables:
        study = STUDIES[table](given.data)
        for name, probe in PROBES.items():
            if given.only in name and (table == "hospitals" or "matched" in name):
                defended, undefended = probe(study, True), probe(study, False)
                print(f"| {name} | {table} | {defended} | {undefended} |", flush=True)
                fails |= defended.succeeds
    return int(fails)


if __name__ == "__main__":
    sys.exit(main())
