"""The cells of a cohort table, and what pandas makes of the pooled rows."""

import numpy as np
import pandas as pd

from hedgerow.engines.embedded import run_job


def described(frames, **keys):
    return run_job(frames, {"job": "describe"} | keys)


def figures(cells):
    return {(cell.group, cell.column, cell.level, cell.statistic): cell.value for cell in cells}


def hidden(cells, **fields):
    """The suppressed cells that have these fields."""
    wanted = [cell for cell in cells if all(getattr(cell, name) == value for name, value in fields.items())]
    return {(cell.group, cell.level, cell.statistic) for cell in wanted if cell.value is None}


def visits(rows=300, seed=0):
    """Every type of column, with missing cells, in two arms."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "arm": random.choice(["Active", "Placebo"], rows),
            "age": random.integers(20, 90, rows).astype(float),
            "change": random.normal(-1, 3, rows),
            "time": 1.7e12 + random.normal(0, 50, rows).round(),
            "smoker": random.integers(0, 2, rows),
            "ward": random.choice(["North", "South", "East"], rows),
        }
    )
    frame.loc[::9, "age"], frame.loc[::11, "ward"] = np.nan, None
    return frame
