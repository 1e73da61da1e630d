"""Turn a model into one ONNX file that takes raw columns and needs no Hedgerow.

Each module mirrors the code that `hedgerow predict` runs, and `tests/export/` holds the two to the same results.
Importing this package needs the extra `onnx`.
"""

from hedgerow import __version__
from hedgerow.export.encoding import Rows
from hedgerow.export.graph import Graph, Tensor, refusal
from hedgerow.export.outcomes import input_flags, prediction_columns
from hedgerow.export.predictors import predictions
from hedgerow.export.records import require_known
from hedgerow.models.model import Model
from hedgerow.models.predictions import FLAG
from hedgerow.outcomes.regression import targets_of

METHODS = ("rvfl", "boosting", "glm")


def to_onnx(model: Model, threshold: float | None = None, all_classes: bool = False) -> bytes:
    """Give the content of a model's ONNX file.

    Parameters
    ----------
    model
        A joint or an adapted model.
    threshold
        The probability from which the event is predicted, in place of the saved one.
    all_classes
        Whether to add an output for every class's probability.

    Raises
    ------
    BadInput
        If the model has a part that ONNX cannot compute as `predict` does. The message names it.
    """
    method = model.config["method"]
    if method not in METHODS:
        cause = "its training under --epsilon" if method == "private" else f"its method, {method!r}"
        raise refusal(cause, f"Use `hedgerow predict`, or train with one of the methods {', '.join(METHODS)}.")
    if not model.schema.columns:
        raise refusal("its having no column to read")
    model.require_predictions()
    require_known(model)

    graph = Graph()
    outputs: dict[str, Tensor] = {}
    rows, targets = Rows.of(graph, model), targets_of(model.schema)
    for target, values in zip(targets, predictions(model.predictor, rows), strict=True):
        outputs |= prediction_columns(target, values, threshold or model.settings.threshold, all_classes)
    outputs[FLAG] = input_flags(rows)
    properties = {"model_id": model.model_id, "method": method, "hedgerow_version": __version__}
    properties |= {f"{each.name}_horizon": f"{each.horizon:g}" for each in targets if each.kind == "survival"}
    return bytes(graph.model(outputs, properties).SerializeToString())
