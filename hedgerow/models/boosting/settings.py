"""The settings of boosted trees."""

from pydantic import Field

from hedgerow.settings.common import REGRESSION_OUTCOMES, Settings
from hedgerow.settings.methods import Method


class BoostingSettings(Settings):
    """The trees' number, size and noise follow the table, and held-out rows decide when they stop."""

    rounds: int | None = Field(
        None, ge=1, le=200, description="The most rounds of boosting. Unset: up to 48, by the number of labels."
    )


# One hold-out and not five folds, because every further fold needs more noise on all of them.
METHOD = Method(BoostingSettings, "hedgerow.models.boosting.fit", ("classes", *REGRESSION_OUTCOMES), exchanges=8)
