"""Each predictor in ONNX. A function here gives what its namesake's `predict` does: a tensor for each target."""

from typing import Any

import numpy as np

from hedgerow.data.encoding import MISSING, input_names
from hedgerow.export import network
from hedgerow.export.encoding import Rows
from hedgerow.export.forest import forest_scores
from hedgerow.export.graph import Tensor, refusal, side_by_side, where
from hedgerow.export.outcomes import expected, interval_ends, probabilities, read_out
from hedgerow.models.adaptation import (
    MOST_SLOPES,
    AdaptedPredictor,
    SiteCorrection,
    StoredClassCorrection,
    StoredScoreCorrection,
)
from hedgerow.models.base import Predictor
from hedgerow.models.boosting.predictor import BoostingPredictor
from hedgerow.models.glm.predictor import Equation, RegressionPredictor
from hedgerow.models.linear.predictor import LinearPredictor, LogisticPredictor
from hedgerow.models.rvfl.calibration import KNEE, CalibrationCurve
from hedgerow.models.rvfl.predictor import BlendPredictor, RVFLPredictor, ScoreHead
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.families import LARGEST_LOG_MEAN, CountFamily, NumberFamily
from hedgerow.outcomes.guards import SMALLEST
from hedgerow.outcomes.quantities.agreement import WILD
from hedgerow.outcomes.regression import LOG_FACTORS
from hedgerow.outcomes.survival.hazards import Hazards
from hedgerow.regression.design import LEAST_EXPOSURE, Absence, Factor
from hedgerow.regression.intervals import Readout
from hedgerow.regression.splines import Bend
from hedgerow.storage.records import Floats


def predictions(predictor: Predictor, rows: Rows) -> list[Tensor]:
    """Give each target's predictions, in the form that its kind of outcome reads."""
    schema, inputs = rows.schema, rows.standardised()
    match predictor:
        case BlendPredictor():
            return _blends(predictor, rows)
        case RVFLPredictor():
            return _heads(predictor, rows)
        case BoostingPredictor():
            pairs = zip(predictor.forests, predictor.intervals, strict=True)
            return [read_out(Readout(f.guard, ends), schema, inputs, forest_scores(f, rows)) for f, ends in pairs]
        case RegressionPredictor():
            return _regressions(predictor, rows)
        case LinearPredictor():
            return [read_out(each.readout, schema, inputs, _linear(inputs, each.weights)) for each in predictor.scores]
        case LogisticPredictor():
            fits = zip(predictor.weights, schema.targets, strict=True)
            return [probabilities(_linear(inputs, weights), len(target.classes)) for weights, target in fits]
        case AdaptedPredictor():
            joint = zip(predictor.adaptation.effects, predictions(predictor.joint, rows), strict=True)
            return [values if each is None else _corrected(each, values, rows) for each, values in joint]
    raise refusal(f"its part {type(predictor).__name__!r}")


def _linear(features: Tensor, weights: Floats) -> Tensor:
    """The scores under a weight for each feature and then the intercept, in a column for each score."""
    weights = weights.reshape(len(weights), -1)
    return features @ features.like(weights[:-1]) + features.like(weights[-1])


def _blends(predictor: BlendPredictor, rows: Rows) -> list[Tensor]:
    fitted, found = predictor.network, []
    features = network.features_of(fitted.features, fitted.backbone, network.encoded(rows, fitted.scaling))
    for blend in predictor.blends:
        scores = _linear(features, blend.score.weights)
        if blend.forest is not None:
            scores += blend.factor * forest_scores(blend.forest, rows)
        found.append(read_out(blend.score.readout, rows.schema, rows.standardised(), scores))
    return found


def _heads(predictor: RVFLPredictor, rows: Rows) -> list[Tensor]:
    inputs, found = network.encoded(rows, predictor.scaling), {}
    for head in predictor.heads:
        features = network.features_of(head.features, predictor.backbone, inputs)
        if isinstance(head, ScoreHead):
            found[head.target] = read_out(head.readout, rows.schema, inputs, network.affine(head.scores, features))
        else:
            for target, layer, curve in zip(head.targets, head.scores, head.curves, strict=True):
                found[target] = _calibrated(curve, network.affine(layer, features))
    return [found[place] for place in range(len(rows.schema.targets))]


def _calibrated(curve: CalibrationCurve, scores: Tensor) -> Tensor:
    odds = (scores / KNEE).clip(-30, 30).op("Exp")
    softplus = where(odds < 1e-8, odds, (1 + odds).op("Log"))  # ONNX has no log1p
    return (curve.slope * scores + curve.bend * softplus.op("Log") + curve.offsets).op("Softmax", axis=1)


def _regressions(predictor: RegressionPredictor, rows: Rows) -> list[Tensor]:
    terms, offsets = [], rows.zeros()
    for term in predictor.terms:
        terms.append(rows.zeros() + 1)
        for factor in term:
            terms[-1] *= _factor(factor, rows)
    if predictor.exposure is not None:
        ratios = rows.numbers[predictor.exposure] / rows.schema.numeric[predictor.exposure].centre
        offsets = ratios.filled(1).at_least(LEAST_EXPOSURE).op("Log")
    design, pairs = side_by_side(terms), zip(predictor.equations, rows.schema.targets, strict=True)
    return [_equation(each, target, rows, design @ each.weights[:, None] + offsets) for each, target in pairs]


def _factor(factor: Factor, rows: Rows) -> Tensor:
    if isinstance(factor, Absence):
        if factor.level is None:
            return rows.numbers[factor.place].is_nan().cast()
        return rows.codes[factor.place].equals(MISSING).cast()
    if factor.level is not None:
        codes, counts = rows.codes[factor.place], rows.schema.categorical[factor.place].counts
        return where(codes < 0, counts[factor.level] / counts.sum(), codes.equals(factor.level).cast())
    column, numbers = rows.schema.numeric[factor.place], rows.numbers[factor.place]
    values = (numbers - column.centre) / column.scale
    if isinstance(factor, Bend):
        values = factor.mix[0] + factor.mix[1] * values
        start, *_, before_last, last = factor.knots
        within = numbers.at_most(last)
        for first, multiple in zip(factor.knots, factor.mix[2:], strict=False):
            cubes = (within - first).at_least(0) ** 3
            cubes -= (within - before_last).at_least(0) ** 3 * (last - first) / (last - before_last)
            line = 3 * (last - first) * (before_last - first) * (numbers - within)
            values += multiple * (cubes + line) / (last - start) ** 2
    return where(numbers.is_nan(), 0, values)


def _equation(equation: Equation, target: Any, rows: Rows, scores: Tensor) -> Tensor:
    kind = kind_of(rows.schema)
    family = kind.family(target)
    if not family.has_intercept:
        return expected(Hazards(equation.level), scores)
    scores += equation.level
    if equation.intervals is None:
        return probabilities(scores if target.positive else -scores, 2)
    means = scores + kind.null_score(target)
    if type(family).mean is CountFamily.mean:
        means = means.at_most(LARGEST_LOG_MEAN).op("Exp")
    elif type(family).mean is not NumberFamily.mean:
        raise refusal(f"its family {target.family!r}, which has a link of its own")
    means = means.clip(*target.to_labels(target.centre + np.array([-WILD, WILD]) * target.scale))
    shift = means - expected(equation.intervals.spread.likelihood, scores)
    lower, upper = interval_ends(equation.intervals, rows.schema, rows.standardised(), scores)
    return side_by_side([means, (lower + shift).at_most(means), (upper + shift).at_least(means)])


def _corrected(correction: object, values: Tensor, rows: Rows) -> Tensor:
    """Apply one site's correction of one target, as `SiteCorrection` does."""
    if isinstance(correction, StoredClassCorrection):
        correction = SiteCorrection("classes", correction.trust, correction.weights)
    elif isinstance(correction, StoredScoreCorrection):
        correction = SiteCorrection("count" if correction.logarithmic else "number", 1.0, correction.weights[None])
    assert isinstance(correction, SiteCorrection)
    weights, doubt = correction.weights.T, 1 - correction.trust
    has_slopes = len(input_names(rows.schema)) <= MOST_SLOPES
    line = _linear(rows.standardised(), weights) if has_slopes else rows.zeros() + weights[-1]
    if correction.kind == "classes":
        scores = values.at_least(1e-12).op("Log")
        scores = scores.columns(1) - scores.columns(0) if weights.shape[1] == 1 else scores
        return probabilities(correction.trust * scores + line, max(weights.shape[1], 2))
    if correction.kind == "number":
        values += line - doubt * values.columns(0)
    else:
        values *= (line - doubt * values.columns(0).at_least(SMALLEST).op("Log")).clip(*LOG_FACTORS).op("Exp")
    return (
        values if correction.kind == "survival" else values + (correction.widening - 1) * (values - values.columns(0))
    )
