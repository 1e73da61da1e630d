"""A small model of each method and kind of outcome, and rows that are awkward to predict."""

from functools import cache

import numpy as np
import pandas as pd

from hedgerow.engines.embedded import train
from tests.support import QUICK, patients, shares

OUTCOMES = {
    "two classes": {"target": "y", "positive": "no", "threshold": 0.3},
    "classes": {"target": ["grade", "y"]},
    "number": {"target": "cost", "outcome": "number"},
    "count": {"target": "visits", "outcome": "count"},
    "survival": {"target": "days", "event": "died"},
}
USED = {"use": ["dose", "age", "ward"], **QUICK}
BENT = {"spline": ["dose"], "interaction": ["dose:ward", "age:age"]}


def study(rows=400, seed=0):
    frame, rng = patients(rows, seed), np.random.default_rng(seed + 1)
    risk = np.sin(2 * frame.dose) + (frame.ward == "north") * (frame.age > 50)
    return frame.assign(
        y=np.where(risk + rng.logistic(size=rows) / 2 > 0, "yes", "no"),
        grade=pd.qcut(risk + rng.normal(size=rows) / 2, 3, ["low", "mid", "high"]).astype(str),
        cost=5 + 3 * risk + rng.normal(size=rows) * np.exp(frame.dose / 3),
        visits=rng.poisson(np.exp(risk)),
        days=np.ceil(rng.exponential(100 * np.exp(-risk))),
        died=1 * (rng.random(rows) < 0.7),
        years=rng.uniform(0.5, 3, rows),
        dose=frame.dose.mask(rng.random(rows) < 0.1),
    )


@cache
def trained(method, outcome):
    keys = BENT if method == "glm" and outcome != "classes" else {}
    keys = keys | {"exposure": "years"} if (method, outcome) == ("glm", "count") else keys
    return train(shares(study(), 2), {"method": method, **OUTCOMES[outcome], **USED, **keys})


def awkward_rows(model):
    """New rows with gaps, unseen and respelled categories, far values, and values at and beside every cut."""
    knots = next(each.knots for each in model.schema.numeric if each.name == "dose")
    cuts = knots[:-1] / 2 + knots[1:] / 2
    doses = [*knots, *cuts, *np.nextafter(cuts, np.inf), 30, -30, *[np.nan] * 9]
    frame = study(len(doses), seed=5).assign(dose=doses)
    frame["ward"] = np.resize([" NORTH", "south", "west", "", "East.", "north", "NA"], len(frame))
    return frame.assign(age=frame.age.mask(frame.index % 11 == 0), years=frame.years.mask(frame.index % 5 == 0))
