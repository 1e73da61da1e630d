"""The settings of dSMUDC."""

import math
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from hedgerow.settings.common import Settings, Texts
from hedgerow.settings.methods import Method


class SMUDCSettings(Settings):
    """Uncertain rows, codebook features and one-vs-one targets, learned by diffusion or summed steps."""

    paper: ClassVar[dict[str, Any]] = {"solver": "diffusion"}

    sd: Texts = Field((), description="`COL=SD`: the standard deviation of a column's cells that state none.")
    noise_level: float = Field(
        0.0, ge=0, le=100, description="Any other number has a deviation of this times a quarter of its column's range."
    )
    centres: int | None = Field(
        None, ge=1, le=500, description="The most cells in the codebook. Unset: 200 (paper: 30), fewer for few rows."
    )
    scales: int = Field(4, ge=1, le=8, description="Kernels on each cell, each twice as wide as the last.")
    penalty: float | None = Field(
        None, ge=1e-6, le=1e6, description="The weights' penalty. Unset: chosen for each target (paper: 0.01 a row)."
    )
    confidence_weight: float | None = Field(
        None,
        ge=0,
        le=1e6,
        description="How firmly a row follows its cell's label confidence. Unset: chosen for each target (paper: 1).",
    )
    label_weight: float | None = Field(
        None, ge=1e-3, le=1e3, description="Paper only: how firmly a row's confidence follows its label. Unset: 1."
    )
    loss_weight: float | None = Field(
        None, ge=1e-3, le=1e3, description="Paper only: the weight of the expected loss. Unset: 1."
    )
    bias_penalty: float | None = Field(
        None, ge=1e-6, le=1e6, description="Paper only: the penalty on each pair's bias, a row. Unset: as `penalty`."
    )
    steepness: float | None = Field(
        None, ge=0.05, le=5, description="Paper only: beta, the factor in the loss's exponent. Unset: 1."
    )
    solver: Literal["diffusion", "newton"] = Field(
        "newton", description="`newton` takes steps on sums over the network, and `diffusion` hops between neighbours."
    )
    steps: int | None = Field(
        None, ge=1, le=10**6, description="The solver's steps. Unset: 8, or 42 hops (paper: 30, or 300)."
    )

    @property
    def column_deviations(self) -> list[tuple[str, float]]:
        """The entries of `sd`."""
        return [_deviation(entry) for entry in self.sd]

    @field_validator("sd")
    @classmethod
    def _check_deviations(cls, entries: tuple[str, ...]) -> tuple[str, ...]:
        for entry in entries:
            _deviation(entry)
        return entries

    @model_validator(mode="after")
    def _check_paper_keys(self) -> Self:
        for key in ("label-weight", "loss-weight", "bias-penalty", "steepness"):
            if self.preset != "paper" and getattr(self, key.replace("-", "_")) is not None:
                raise ValueError(f"{key} is a term of the paper's objective. Set preset=paper, or leave {key} unset")
        return self


def _deviation(entry: str) -> tuple[str, float]:
    column, _, text = entry.rpartition("=")
    try:
        deviation = float(text)
    except ValueError:
        deviation = math.nan
    if not column.strip() or not 0 <= deviation < math.inf:
        raise ValueError(f"write {entry!r} as COL=SD, where SD is a number that is not negative, such as weight=0.5")
    return column.strip(), deviation


METHOD = Method(SMUDCSettings, "hedgerow.models.smudc.fit", without_unlabelled={})
