"""The declaration of the ridge baseline."""

from pydantic import Field

from hedgerow.settings.common import REGRESSION_OUTCOMES, Settings
from hedgerow.settings.methods import Method


class LinearSettings(Settings):
    """The settings of the ridge baseline. They follow from the method beside it, and no user sets them."""

    exchanges: int = Field(16, ge=1, description="The most sums that the fit may take. It stops once converged.")


METHOD = Method(LinearSettings, "hedgerow.models.linear.fit", ("classes", *REGRESSION_OUTCOMES), baselines={})
