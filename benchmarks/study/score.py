"""Validate a made-up score, which predicts far too many deaths, on the stroke trial's countries and on its pooled rows.

python -m benchmarks.study.score --data DIR
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import statsmodels.api as sm
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from benchmarks import datasets
from benchmarks.study import cases
from hedgerow.engines.embedded import run_job

FORMULA = 'risk=expit(-5.6+0.05*AGE+1.9*(RCONSC!="F"))'
KEYS = {"job": "evaluate", "target": "dead14", "score": "risk", "derive": FORMULA, "site-column": "COUNTRY"}


def lines(data: Path) -> Iterator[list[object]]:
    """Give the score's figures by statsmodels, and by `evaluate --score` without noise and with it."""
    frame = cases.read(data, "ist")[["COUNTRY", "AGE", "RCONSC", "dead14"]].dropna()
    log_odds, died = -5.6 + 0.05 * frame["AGE"] + 1.9 * (frame["RCONSC"] != "F"), frame["dead14"]
    slope = sm.GLM(died, sm.add_constant(log_odds), sm.families.Binomial()).fit().params.iloc[1]
    intercept = sm.GLM(died, np.ones(len(died)), sm.families.Binomial(), offset=log_odds).fit().params.iloc[0]
    print(f"{expit(log_odds).mean():.1%} predicted and {died.mean():.1%} observed")
    yield ["Pooled rows", *(f"{each:.3f}" for each in (roc_auc_score(died, log_odds), slope, intercept)), "", ""]
    for title, perturb in (("Sites, without noise", False), ("Sites, with noise", True)):
        metrics = run_job([frame], KEYS | {"perturb": perturb}).metrics
        figures = (metrics["scores"]["dead14"][key] for key in ("auc", "calibration_slope", "calibration_intercept"))
        warns = any("miscalibrated" in warning for warning in metrics["warnings"])
        yield [title, *(f"{each:.3f}" for each in figures), "Yes" if warns else "No", metrics["rounds"]]


if __name__ == "__main__":
    header = ["Found from", "AUC", "Slope", "Intercept", "Called miscalibrated", "Rounds"]
    print(datasets.markdown(header, list(lines(datasets.parser(__doc__).parse_args().data))))
