"""Pools the sites' published scores by a meta-analysis, to say what a new site can expect. It needs no exchange."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from hedgerow.jobs.results import EXTERNAL, Validation
from hedgerow.numerics.intervals import NORMAL_QUANTILE, Json
from hedgerow.numerics.meta_analysis import FEWEST_SITES, pool

_DIGITS = 4
_LARGEST_LOG = 50  # a prediction interval of three rough figures must not overflow


class _Scale(NamedTuple):
    """A scale on which a score's error is about normal: its `name`, the way there, and the way back."""

    name: str
    there: Callable[[Any], Any]
    back: Callable[[Any], Any]


_PLAIN = _Scale("plain", np.asarray, np.asarray)
_LOGIT = _Scale("logit", logit, expit)
_LOG = _Scale("log", np.log, lambda values: np.exp(np.minimum(values, _LARGEST_LOG)))
_SCALES = {
    "auc": _LOGIT,
    "c_index": _LOGIT,
    "calibration_slope": _PLAIN,
    "calibration_intercept": _PLAIN,
    "calibration_ratio": _LOG,
    "rmse": _LOG,
    "mean_error": _PLAIN,
}


def meta_analysis(validation: Validation) -> Json:
    """Give the key `meta_analysis` of metrics.json.

    It is empty where the model learned from the sites that it is scored at, since those say little of a new site.
    """
    if validation.design not in ("leave-site-out", *EXTERNAL):
        return {}
    found = {}
    for target in validation.overall.scores:
        sites = [sheet.scores[target] for sheet in validation.sites.values() if sheet]
        pooled = {key: _pooled(sites, key, scale) for key, scale in _SCALES.items()}
        if any(pooled.values()):
            found[target] = {key: each for key, each in pooled.items() if each}
    return found


def _pooled(sites: list[Json], key: str, scale: _Scale) -> Json | None:
    usable = [each for each in (_estimate(scores, key, scale) for scores in sites) if each]
    if len(usable) < FEWEST_SITES:
        return None
    found = pool(*np.transpose(usable))

    def shown(*values: float) -> list[float]:
        return [_rounded(value) for value in scale.back(values).tolist()]

    return {
        "sites": len(usable),
        "value": shown(found.mean)[0],
        "interval": shown(*found.interval),
        "prediction_interval": shown(*found.prediction),
        "scale": scale.name,
        "tau_squared": _rounded(found.tau_squared),
        "i_squared": _rounded(found.i_squared),
    }


def _estimate(scores: Json, key: str, scale: _Scale) -> tuple[float, float] | None:
    """Give a site's score on the scale, and the standard error that its interval implies."""
    value, interval = scores.get(key), (scores.get("intervals") or {}).get(key)
    if value is None or not interval or None in interval:
        return None
    with np.errstate(divide="ignore"):
        # A perfect score has no logit. To leave its site out would bias the mean, so it moves into its interval.
        middle = float(scale.there(value if np.isfinite(scale.there(value)) else sum(interval) / 2))
        margins = np.abs(scale.there(interval) - middle)
    # Noise widens an interval evenly, which on these scales stretches the side nearer a bound without limit.
    error = float(margins.mean() if scale is _PLAIN else margins.min()) / NORMAL_QUANTILE
    return (middle, error) if 0 < error < math.inf else None


def _rounded(value: float) -> float:
    return round(value, _DIGITS) if abs(value) >= 1 else float(f"{value:.{_DIGITS}g}")
