"""What was fitted, in sentences for the report's methods paragraph."""

from hedgerow.formatting import counted
from hedgerow.models.rvfl.backbone import Backbone
from hedgerow.models.rvfl.features import FeatureKind
from hedgerow.models.rvfl.plan import Plan
from hedgerow.models.rvfl.predictor import Head, ScoreHead
from hedgerow.models.rvfl.settings import RVFLSettings


def describe(settings: RVFLSettings, plans: list[Plan], backbone: Backbone, heads: tuple[Head, ...]) -> str:
    """Says what the heads read, how the search sized them, and how their weights were found and chosen."""
    read = ["the inputs, " + ("min-max scaled" if settings.inputs == "min-max" else "scaled by z-score and rank")]
    if settings.layers:
        layers = counted(settings.layers, "sparse autoencoder layer")
        read.append(f"the codes of {layers} of {settings.width} units, with {settings.connections} connections")
    if backbone.kernel and any(_reads_kernel(backbone, head) for head in heads):
        read.append(f"a kernel on up to {len(backbone.kernel)} random landmarks, shaped by the covariance of all rows")
    if any(len(head.features.steps) for head in heads):
        read.append("a piecewise-linear encoding of the numbers")
    waves = sorted({len(head.features.waves) for head in heads} - {0})
    if waves:
        most = f"up to {waves[-1]}" if len(waves) > 1 else waves[-1]
        read.append(f"{most} random features")
    model = "a penalised logistic regression" if settings.uses_likelihood else "a ridge regression on one-hot labels"
    noun, loss = "classifier", "log-loss"
    if isinstance(heads[0], ScoreHead) and settings.outcome != "classes":
        noun, model, loss = "model", f"a penalised {heads[0].readout.likelihood.title}", "the likelihood"
    sentences = [f"The {noun} was D-sdRVFL, {model}, which read {'; '.join(read)}."]
    rounds = max(plan.search_rounds.most for plan in plans)
    if rounds:
        kept = sum(len(head.features.rules) for head in heads)
        sentences.append(
            f"A search of {f'up to {rounds} rounds' if rounds > 1 else '1 round'} on the training labels sized the "
            f"model and weighted the columns; grown rules kept: {kept}."
        )
    if settings.solver == "admm":
        solved = f"found by ADMM over {settings.sum} sums, in at most {settings.admm_steps} steps a solve"
    elif settings.uses_likelihood:
        solved = "damped Newton steps, solved from Gram matrices summed over the sites"
    else:
        solved = "solved from Gram matrices summed over the sites"
    unit = "one" if settings.group is None else "group"
    unseen = f"leave-{unit}-out scores" if settings.solver == "exact" else "a held-out inner fold"
    if settings.uses_likelihood:
        chosen = "The model was blended with the linear one. The shares, the penalty and the calibration were"
    elif settings.penalty is None:
        chosen = "The penalty and the calibration were"
    else:
        chosen = f"The penalty was {settings.penalty:g}, and the calibration was"
    return " ".join([*sentences, f"The weights were {solved}.", f"{chosen} chosen by {loss} on {unseen}."])


def _reads_kernel(backbone: Backbone, head: Head) -> bool:
    scores = head.scores if isinstance(head, ScoreHead) else head.scores[0]
    return bool(scores.weights[:, head.features.kinds(backbone) == FeatureKind.KERNEL].any())
