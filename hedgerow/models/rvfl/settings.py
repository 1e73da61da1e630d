"""The settings of D-sdRVFL."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from hedgerow.settings.common import REGRESSION_OUTCOMES, Settings
from hedgerow.settings.methods import Method


class RVFLSettings(Settings):
    """The default searches for its features and solves from summed Gram matrices; the paper runs ADMM over DAC."""

    paper: ClassVar[dict[str, Any]] = {
        "inputs": "min-max",
        "layers": 3,
        "width": 32,
        "sparsity": 1e-5,
        "features": 0,
        "solver": "admm",
        "sum": "dac",
    }

    inputs: Literal["ranked", "min-max"] = Field(
        "ranked", description="How numbers are scaled: halfway between their z-score and their rank, or from 0 to 1."
    )
    layers: int = Field(1, ge=0, le=16, description="Stacked sparse autoencoders.")
    width: int = Field(32, ge=1, le=512, description="Units in each autoencoder.")
    connections: Literal["direct", "dense"] = Field(
        "direct", description="Whether a layer, and the classifier, read the last layer or all earlier ones."
    )
    sparsity: float = Field(0.01, gt=0, le=10, description="The L1 penalty on an autoencoder's decoder, per row.")
    features: int | None = Field(
        None, ge=0, le=4096, description="Random units for the classifier. Unset: as many as pay, from 64 to 1,000."
    )
    search_rounds: int | None = Field(
        None,
        ge=0,
        le=32,
        description="Small fits that size the model, weight the columns and grow rules. Unset: up to 4, by the labels.",
    )
    landmarks: int | None = Field(
        None, ge=0, le=1024, description="The kernel's features. Unset: up to 200 with few labels or many classes."
    )
    penalty: float | None = Field(
        None, ge=1e-6, le=1e9, description="A fixed penalty, for plain ridge regression on one-hot labels."
    )
    solver: Literal["exact", "admm"] = Field(
        "exact", description="Solve from Gram matrices summed once, or by ADMM, which exchanges only weights."
    )
    admm_steps: int = Field(100, ge=1, le=10**6, description="The most steps that one ADMM solve may take.")
    admm_tolerance: float = Field(1e-3, gt=0, lt=1, description="The relative residual at which ADMM stops.")

    @property
    def uses_likelihood(self) -> bool:
        """Otherwise the classifier is the paper's ridge regression on one-hot labels."""
        return self.solver == "exact" and self.penalty is None and (self.preset != "paper" or self.features != 0)

    @property
    def can_search(self) -> bool:
        """The search reads summed Gram matrices, and chooses penalties of its own."""
        return self.uses_likelihood and self.features != 0

    @model_validator(mode="after")
    def _check_solver(self) -> Self:
        if self.solver == "exact" and self.sum != "tree":
            raise ValueError(f"solver=exact needs exact sums, and sum={self.sum} is not. Set sum=tree or solver=admm")
        if self.outcome != "classes" and not self.uses_likelihood:
            raise ValueError(
                "preset=paper, solver=admm and a fixed penalty fit classes only. Leave them unset for this outcome"
            )
        for key, value in (("search-rounds", self.search_rounds), ("landmarks", self.landmarks)):
            if value and not self.can_search:
                raise ValueError(f"{key} needs solver=exact, some features and no fixed penalty")
        if self.connections == "dense" and self.layers * self.width > 1024:
            raise ValueError("connections=dense allows 1024 autoencoder units in all. Lower layers or width")
        return self


METHOD = Method(
    RVFLSettings, "hedgerow.models.rvfl.fit", ("classes", *REGRESSION_OUTCOMES), default_folds=5, exchanges=6
)
