"""The keys of TabFedSL. One left unset follows from the table's shape, under either preset."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from hedgerow.settings.common import Settings
from hedgerow.settings.methods import Method

MOST_HEAD_EXCHANGES = 30


class TabFedSLSettings(Settings):
    """A subset autoencoder trained by FedAvg, then a logistic head, or a linear one for numbers."""

    paper: ClassVar[dict[str, Any]] = {"head": "embedding"}
    needs_target: ClassVar[bool] = False

    rounds: int | None = Field(None, ge=0, le=1000, description="FedAvg rounds. 0 leaves the encoder untrained.")
    local_epochs: int | None = Field(None, ge=1, le=100, description="Passes over a site's rows in each round.")
    participation: float = Field(1.0, gt=0, le=1, description="The share of the sites that train in each round.")
    proximal_mu: float = Field(0.0, ge=0, le=1e6, description="Above 0, train by FedProx with this proximal weight.")
    batch_size: int | None = Field(None, ge=2, le=2048, description="The most rows in a training step.")
    learning_rate: float | None = Field(None, gt=0, le=1e9, description="AdamW's learning rate.")
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="Where to train. `auto` takes CUDA if present.")
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        "auto", description="Of the training products. `auto` takes bfloat16 where the hardware has it."
    )

    scaling: Literal["quantile", "standard", "min-max", "log"] | None = Field(
        None, description="How numbers are scaled for the encoder."
    )
    subsets: int | None = Field(None, ge=1, le=16, description="How many column subsets a row is cut into.")
    overlap: float | None = Field(None, ge=0, le=1, description="The share of its neighbour that a subset also reads.")
    in_place: bool | None = Field(
        None, description="Give each column its own encoder weights. In the paper, all subsets share one set."
    )
    width: int | None = Field(None, ge=1, le=1024, description="Units in each encoder layer, and so in the embedding.")
    depth: int | None = Field(None, ge=1, le=4, description="Layers in the encoder, and in the decoder.")
    projection_width: int | None = Field(None, ge=2, le=1024, description="Units in each of the two projection layers.")
    noise: Literal["swap", "gaussian", "zero", "none"] | None = Field(
        None, description="What happens to a masked cell: another row's value, added noise, or zero."
    )
    noise_share: float | None = Field(None, ge=0, lt=1, description="The chance that a cell is masked.")
    noise_sd: float | None = Field(None, ge=0, le=100, description="The standard deviation of `gaussian` noise.")
    dropout: float | None = Field(None, ge=0, le=0.9, description="The share of hidden encoder units dropped.")

    reconstruction_loss: bool | None = Field(None, description="Rebuild the whole clean row from each subset.")
    contrastive_loss: bool | None = Field(
        None, description="Tell a row's subsets from other rows'. It needs `perturb=false`."
    )
    distance_loss: bool | None = Field(None, description="Draw the projections of a row's subsets together.")
    temperature: float | None = Field(None, ge=0.02, le=100, description="The contrastive loss's temperature.")

    head: Literal["both", "embedding", "columns"] = Field(
        "both", description="What the head reads. `columns` trains no encoder."
    )
    centres: int | None = Field(
        None, ge=0, le=2048, description="Centres in the head's neighbourhoods. Under 32, it reads none."
    )
    head_exchanges: int | None = Field(
        None, ge=8, le=MOST_HEAD_EXCHANGES, description="The most exchanges that the head may take."
    )

    @model_validator(mode="after")
    def _check_tabfedsl(self) -> Self:
        if self.sum != "tree":
            raise ValueError(f"tabfedsl uses only FedAvg and exact sums, so sum={self.sum} has no use. Leave it unset")
        if self.contrastive_loss and self.perturb:
            raise ValueError(
                "contrastive-loss lets one row steer the gradients of its whole batch, which the noise cannot hide. "
                "Leave it unset, or set perturb=false"
            )
        if self.head == "columns" and not self.target:
            raise ValueError("head=columns trains no encoder, so it needs a target. Give --target, or leave head unset")
        return self


# FedAvg on the few labelled rows alone would teach the encoder little, and show the coordinator much of them.
METHOD = Method(
    TabFedSLSettings,
    "hedgerow.models.tabfedsl.fit",
    ("classes", "number"),
    requires=("torch",),
    without_unlabelled={"rounds": 0},
)
