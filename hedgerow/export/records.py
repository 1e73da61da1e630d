"""The stored records that the export understands. A model that holds any other is refused, and never exported wrongly.

To export a new record or field, mirror what it does to a prediction in this package, and then list it here.
"""

from dataclasses import fields, is_dataclass

import numpy as np

from hedgerow.export.graph import refusal
from hedgerow.storage.records import stored_name

_FIELDS = {
    "Model": "schema predictor config model_id reading_rules bounds",
    "Schema": "numeric categorical targets rows left_out floor most_features units",
    "Numeric": "name centre scale low high knots ranks missing source part",
    "Categorical": "name levels counts missing other",
    # Outcomes
    "Target": "name classes counts positive has_unnamed",
    "Quantity": "name kind counts centre scale low high signed family",
    "FollowUp": "name event counts cells edges horizon whole onset discrete has_untimed unit",
    "GuardedClasses": "classes level",
    "Normal": "low high shift deviation threshold family_name",
    "Poisson": "rate high tempering family_name",
    "Hazards": "hazards",
    "Readout": "likelihood intervals",
    "Intervals": "spread ends",
    "Spread": "likelihood weights",
    # rvfl
    "BlendPredictor": "network blends description",
    "Network": "scaling backbone features",
    "Blend": "score forest factor",
    "RVFLPredictor": "scaling backbone heads description",
    "RVFLScorePredictor": "scaling backbone heads description",
    "Head": "targets features scores curves",
    "ScoreHead": "target features scores readout",
    "Curve": "slope bend offsets",
    "Backbone": "buckets signs encoders dense kernel",
    "Kernel": "centre metric landmarks",
    "Features": "hinges waves steps boxes rules factors",
    "Layer": "weights biases",
    # boosting
    "BoostingPredictor": "forests intervals",
    "Forest": "guard trees rounds",
    "Trees": "roots children columns turns values",
    # glm
    "RegressionPredictor": "terms exposure equations exchanges converged description",
    "Equation": "weights level intervals",
    "Factor": "place level",
    "Absence": "place level",
    "Bend": "place level knots mix",
    "LinearPredictor": "scores exchanges converged",
    "LinearScore": "weights readout sums converged",
    "GLMPredictor": "weights exchanges converged",
    # Adaptations
    "AdaptedPredictor": "joint adaptation",
    "Adaptation": "effects",
    "SiteCorrection": "kind trust weights widening",
    "SiteEffects": "trust weights",
    "Correction": "weights logarithmic",
}
_WITHOUT_EFFECT = {"ErrorBound", "LeftOut"}  # on what is exported


def require_known(value: object) -> None:
    """Refuse a value that holds an unlisted record, or an unlisted field that is not at its default."""
    if isinstance(value, tuple | list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            require_known(part)
    name = stored_name(value)
    if not is_dataclass(value) or name in _WITHOUT_EFFECT:
        return
    if name not in _FIELDS:
        raise refusal(f"its part {name or type(value).__name__!r}")
    for field in fields(value):
        held = getattr(value, field.name)
        if field.name in _FIELDS[name].split():
            require_known(held)
        elif isinstance(held, np.ndarray) or held != field.default:
            raise refusal(f"the field {field.name!r} of its part {name!r}")
