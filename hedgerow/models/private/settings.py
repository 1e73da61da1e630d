"""The keys of a differentially private run."""

from typing import Self

from pydantic import Field, model_validator

from hedgerow.settings.common import Settings
from hedgerow.settings.methods import Method

# A key that is not listed here is refused, so that a new one cannot slip under the guarantee unexamined.
_COVERED = {
    *("method", "seed", "epsilon", "delta", "codebook", "rows", "target", "outcome", "positive", "threshold", "by"),
    *("ignore", "use", "categorical", "missing", "recode", "columns", "optional_columns", "group", "where"),
    *("date_order", "decimal_mark", "sheet", "encoding", "keep_rare_classes", "baselines"),
    *("topology", "links", "masking", "timeout", "max_message_mb", "checkpoint_seconds"),
    *("site_column", "sites", "split", "dirichlet_alpha"),
}
_ALSO_COVERED = {"folds": 0, "empty_group": "alone"}


class PrivateSettings(Settings):
    """Logistic or linear regression on ramps and categories, by clipped and noisy gradient steps."""

    trains_under = ("strays-missing",)  # since no cell may stop a private run

    rows: int | None = Field(None, ge=1, le=10**9, description="For `check`: the labelled rows to forecast for.")

    @model_validator(mode="after")
    def _check_private(self) -> Self:
        if self.epsilon is None:  # a saved model is being scored in the ordinary way
            return self
        for name, field in type(self).model_fields.items():
            if name not in _COVERED and getattr(self, name) not in (field.default, _ALSO_COVERED.get(name)):
                raise ValueError(f"Differential privacy does not cover {field.alias!r}. Leave it out, or --epsilon")
        return self


METHOD = Method(PrivateSettings, "hedgerow.models.private.fit", ("classes", "number"), baselines={})
