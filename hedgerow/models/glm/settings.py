"""The settings of the generalised linear model."""

from pydantic import Field

from hedgerow.settings.common import REGRESSION_OUTCOMES, Settings
from hedgerow.settings.methods import Method


class GLMSettings(Settings):
    """Ridge regression on the standardised columns under the outcome's likelihood, from summed gradients."""

    exchanges: int = Field(
        20, ge=2, le=1000, description="The most sums that the fit may take. It stops once converged."
    )
    frugal: bool = Field(
        False,
        description="As the baseline: send large Hessians only for nearly separable classes, and fit no intervals.",
    )


METHOD = Method(
    GLMSettings, "hedgerow.models.glm.fit", ("classes", *REGRESSION_OUTCOMES), default_folds=5, baselines={}
)
