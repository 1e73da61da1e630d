"""The settings of D-sdRVFL."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from hedgerow.settings.common import REGRESSION_OUTCOMES, Settings
from hedgerow.settings.methods import Method

ROUNDS_FOR_TREES = 8  # the fewest that they need, after those of the autoencoders and of the features' means


class RVFLSettings(Settings):
    """The default fits the likelihood from summed gradients and blends in trees; the paper runs ADMM over DAC."""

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
        None, ge=0, le=4096, description="Random units for the classifier. Unset: from 32 to 512, by the labels."
    )
    trees: bool | None = Field(
        None, description="Whether to blend in boosted trees. Unset: if the labels can feed them."
    )
    rounds: int = Field(
        50, ge=3, le=200, description="The most rounds that fitting may take. It stops once they no longer pay."
    )
    penalty: float | None = Field(
        None, ge=1e-6, le=1e9, description="A fixed penalty, for plain ridge regression on one-hot labels."
    )
    solver: Literal["exact", "admm"] = Field(
        "exact", description="Solve from sums over all the sites, or by ADMM, which exchanges only weights."
    )
    admm_steps: int = Field(100, ge=1, le=10**6, description="The most steps that one ADMM solve may take.")
    admm_tolerance: float = Field(1e-3, gt=0, lt=1, description="The relative residual at which ADMM stops.")

    @property
    def uses_likelihood(self) -> bool:
        """Otherwise the classifier is the paper's ridge regression on one-hot labels."""
        return self.solver == "exact" and self.penalty is None and (self.preset != "paper" or self.features != 0)

    @model_validator(mode="after")
    def _check_solver(self) -> Self:
        if self.solver == "exact" and self.sum != "tree":
            raise ValueError(f"solver=exact needs exact sums, and sum={self.sum} is not. Set sum=tree or solver=admm")
        if self.outcome != "classes" and not self.uses_likelihood:
            raise ValueError(
                "preset=paper, solver=admm and a fixed penalty fit classes only. Leave them unset for this outcome"
            )
        if self.trees and not self.uses_likelihood:
            raise ValueError("trees=true needs solver=exact, no fixed penalty and not preset=paper")
        needed = self.layers + 1 + ROUNDS_FOR_TREES
        if self.trees and self.rounds < needed:
            raise ValueError(f"trees=true needs rounds={needed} or more. Raise rounds, or leave trees unset")
        if self.connections == "dense" and self.layers * self.width > 1024:
            raise ValueError("connections=dense allows 1024 autoencoder units in all. Lower layers or width")
        return self


METHOD = Method(
    RVFLSettings,
    "hedgerow.models.rvfl.fit",
    ("classes", *REGRESSION_OUTCOMES),
    default_folds=5,
    exchanges=8,
    without_unlabelled={},
)
