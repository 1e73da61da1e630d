"""The settings of the generalised linear model."""

from pydantic import Field

from hedgerow.settings.common import Settings
from hedgerow.settings.methods import Method


class GLMSettings(Settings):
    """Ridge logistic regression on the standardised columns, from summed gradients."""

    exchanges: int = Field(
        20, ge=2, le=1000, description="The most sums that the fit may take. It stops once converged."
    )
    frugal: bool = Field(
        False, description="Send large Hessians only where the classes are nearly separable, as the baseline does."
    )


METHOD = Method(GLMSettings, "hedgerow.models.glm.fit", default_folds=5, baselines={})
