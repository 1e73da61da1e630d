"""Declares `glm` and its keys."""

import math
from itertools import pairwise
from typing import Literal, Self

from pydantic import Field, model_validator

from hedgerow.settings.common import REGRESSION_OUTCOMES, Settings, Texts
from hedgerow.settings.methods import Method

KNOTS, USUAL_KNOTS = range(3, 8), 4


class GLMSettings(Settings):
    """Logistic, linear, Poisson or Cox regression, from summed gradients."""

    coefficients: bool = Field(
        True,
        description="Estimate effects, on complete rows. If false, only predict, by ridge regression on every row.",
    )
    reference: Texts = Field(
        (), description="`COL=LEVEL`: the level that the others are compared with. Unset: the first."
    )
    interaction: Texts = Field((), description="`A:B`: add the products of two columns' terms.")
    spline: Texts = Field(
        (), description="`COL`, `COL=COUNT` or `COL=KNOT,KNOT,...`: a restricted cubic spline, by default with 4 knots."
    )
    exposure: str | None = Field(None, description="For a count: the column of time or size at risk, for rates.")
    site_effects: Literal["none", "fixed", "random"] | None = Field(
        None,
        description="`fixed` gives each site its own intercept, and `random` one from a normal distribution. Unset: "
        "`fixed`, unless there is one site or `sites` dealt the rows. Cox regression is always stratified by site.",
    )
    impute: int | None = Field(
        None, ge=2, le=200, description="Impute the missing cells this many times, and pool by Rubin's rules."
    )
    errors: Literal["model", "robust"] | None = Field(
        None,
        description="`robust` gives sandwich standard errors. Unset: `robust` for `weight`, overdispersed counts and "
        "an installed family of numbers, and otherwise `model`. With `group` they are always cluster-robust.",
    )
    penalty: float = Field(0.0, ge=0, le=1e9, description="A ridge penalty on the standardised terms' coefficients.")
    term: str | None = Field(None, description="A term whose estimate at each consenting site is reported too.")
    exchanges: int = Field(
        20, ge=2, le=1000, description="The most sums that the fit may take. It stops once converged."
    )

    @property
    def estimates_effects(self) -> bool:
        return self.coefficients

    @property
    def imputations(self) -> int:
        return self.impute or 0

    @property
    def compares_sites(self) -> bool:
        return self.site_effects == "random"

    @property
    def derives_features(self) -> bool:
        return False

    @property
    def offsets(self) -> tuple[str, ...]:
        return (self.exposure,) if self.exposure else ()

    @property
    def splines(self) -> dict[str, int | tuple[float, ...]]:
        """The knots of each column that has a spline, or their number."""
        return dict(map(_read_spline, self.spline))

    @property
    def stated_knots(self) -> dict[str, tuple[float, ...]]:
        return {name: knots for name, knots in self.splines.items() if isinstance(knots, tuple)}

    @property
    def asks_robust_errors(self) -> bool:
        """Whether errors are the sandwich's: by request, under sampling weights, or for a family without a scale."""
        if self.errors is None:
            return self.sampling_weight is not None or (self.family is not None and self.outcome == "number")
        return self.errors == "robust"

    @property
    def effect_keys(self) -> list[str]:
        """The keys that were given and that only a fit with coefficients reads."""
        given = {
            "reference": self.reference,
            "interaction": self.interaction,
            "spline": self.spline,
            "exposure": self.exposure,
            "site-effects": self.site_effects in ("fixed", "random"),
            "impute": self.impute,
            "errors": self.errors == "robust",
            "penalty": self.penalty,
            "term": self.term,
            "weight": self.sampling_weight,
        }
        return [key for key, value in given.items() if value]

    @model_validator(mode="after")
    def _check_effects(self) -> Self:
        if not self.coefficients and self.effect_keys:
            raise ValueError(f"{self.effect_keys[0]!r} shapes the coefficients, which this run turns off. Keep one")
        if len({name.casefold() for name in self.splines}) < len(set(self.spline)):
            raise ValueError("--spline names a column twice. Keep one")
        if self.sampling_weight and self.errors == "model":
            raise ValueError("Sampling weights need robust errors. Leave out errors=model, or set weights=frequency")
        if self.unscorable and (self.folds or self.leave_site_out):
            raise ValueError(f"Held-out scores make no allowance for --{self.unscorable}. Set --folds 0")
        if self.exposure and self.outcome != "count":
            raise ValueError("--exposure turns a count into a rate. Add --outcome count, or leave it out")
        others = [*self.label_columns, *self.ignore, self.group or "", self.site_column or ""]
        if self.exposure and self.exposure.casefold() in map(str.casefold, others):
            raise ValueError(f"{self.exposure!r} cannot be the --exposure and have another role too")
        self._check_extensions()
        return self

    def _check_extensions(self) -> None:
        """Refuse what `--impute` or a random intercept makes no allowance for."""
        both: dict[str, object] = {"--weight": self.weight, "--entry": self.entry, "--competing": self.competing}
        of_imputing = both | {"several targets": len(self.target) > 1, "--term": self.term}
        of_random = both | {"a follow-up time": self.status_columns, "--group": self.group, "--impute": self.impute}
        of_random |= {
            "an installed family": self.family,
            "errors=robust": self.errors == "robust",
            "a penalty": self.penalty,
        }
        for name, is_used, others in (
            ("--impute", self.impute, of_imputing),
            ("site-effects=random", self.site_effects == "random", of_random),
        ):
            for other in (other for other, is_given in others.items() if is_used and is_given):
                raise ValueError(f"{name} makes no allowance for {other}. Leave out one of the two")


def _read_spline(rule: str) -> tuple[str, int | tuple[float, ...]]:
    name, _, numbers = rule.rpartition("=")
    try:
        knots = tuple(map(float, numbers.split(","))) if name else ()
    except ValueError:  # the = is part of a column's name
        knots = ()
    if not knots:
        return rule, USUAL_KNOTS
    if len(knots) == 1 and knots[0] in KNOTS:
        return name, int(knots[0])
    if len(knots) not in KNOTS or not all(-math.inf < low < high < math.inf for low, high in pairwise(knots)):
        raise ValueError(f"--spline {rule!r} needs 3 to 7 knots: their number, or their values in rising order")
    return name, knots


# It has no baseline, since it is the plain model itself.
METHOD = Method(
    GLMSettings, "hedgerow.models.glm.fit", ("classes", *REGRESSION_OUTCOMES), default_folds=5, baselines={}
)
