"""What a run will cost, and what it did, in words."""

from hedgerow.data.schema import Schema
from hedgerow.methods.rvfl.plan import Plan, plans
from hedgerow.methods.rvfl.search import FINAL_POOL, POOL
from hedgerow.methods.rvfl.solvers import KERNEL_SHARES, PAPER_PENALTIES, folds_left_out
from hedgerow.methods.task import INNER_FOLDS, Forecast
from hedgerow.models.calibration import EDGES
from hedgerow.models.rvfl.backbone import MOST_DIRECT
from hedgerow.models.rvfl.features import steps_of
from hedgerow.models.rvfl.growth import CANDIDATES, FINE_BINS, PARENTS
from hedgerow.models.rvfl.inputs import inputs_of
from hedgerow.models.rvfl.predictor import Head
from hedgerow.models.rvfl.rules import cuts_of
from hedgerow.settings.rvfl import RVFLSettings

NUMBER_BYTES = 8


def forecast(schema: Schema, settings: RVFLSettings, fits: int) -> Forecast:
    """An upper estimate: the pool of rules may not fill, and ADMM may stop early."""
    inputs, budgets = inputs_of(schema, settings.inputs), plans(schema, settings)
    link = min(len(inputs.names), MOST_DIRECT)
    codes = settings.width * (settings.layers if settings.connections == "dense" else min(settings.layers, 1))
    layer = settings.width * (link + codes + settings.width)
    landmarks = max(plan.landmarks for plan in budgets)
    covariance = (link + 1) * (link + 2) // 2 if landmarks else 0
    searching, solving, self_training = [], [], 0
    for plan in budgets:
        classes = sum(plan.classes)
        size = link + plan.search_features + len(steps_of(inputs, plan.search_features)) + POOL + 1
        trial = 2 * PARENTS * (min(CANDIDATES, len(cuts_of(inputs, FINE_BINS).column)) + 2)
        searching.append(fits * (size * (size // 2 + 1 + classes) + trial) * (plan.search_rounds > 0))
        size = link + codes + landmarks + plan.features + len(steps_of(inputs, plan.features)) + 1
        size += FINAL_POOL * (plan.search_rounds > 0)
        parts = min(folds_left_out(plan, settings.group is not None) + 1, INNER_FOLDS)
        per_feature = (
            parts * (size // 2 + 1 + classes) if settings.solver == "exact" else 2 * len(PAPER_PENALTIES) * classes
        )
        solving.append(fits * size * per_feature)
        size = (landmarks + classes + 1) * (plan.unlabelled_sample > 0)
        self_training += fits * size * (size // 2 + 1 + classes)
    rivals = len(PAPER_PENALTIES) * (len(KERNEL_SHARES) if landmarks else 1)
    finishing = fits * len(schema.targets) * rivals * 2 * len(EDGES) + self_training
    steps = 1 if settings.solver == "exact" else settings.admm_steps + 1
    rounds = max(settings.layers * steps, *(plan.search_rounds for plan in budgets)) + steps + 1
    searched = sum(plan.search_rounds * size for plan, size in zip(budgets, searching, strict=True))
    total = steps * (settings.layers * layer + sum(solving)) + covariance + searched + finishing
    largest = max(layer + covariance + sum(searching), sum(solving), finishing)
    return Forecast(rounds, NUMBER_BYTES * total, NUMBER_BYTES * largest)


def describe(settings: RVFLSettings, budgets: list[Plan], heads: tuple[Head, ...]) -> str:
    """The sentences for the report's methods paragraph."""
    features, rounds = max(plan.features for plan in budgets), max(plan.search_rounds for plan in budgets)
    read = ["the inputs, " + ("min-max scaled" if settings.inputs == "min-max" else "scaled by z-score and rank")]
    if settings.layers:
        layers = f"{settings.layers} sparse autoencoder layer{'s' * (settings.layers > 1)}"
        read.append(f"the codes of {layers} of {settings.width} units, with {settings.connections} connections")
    if landmarks := max(plan.landmarks for plan in budgets):
        read.append(f"a kernel on {landmarks} random landmarks, shaped by the covariance of all rows")
    if features:
        read.append(
            f"a piecewise-linear encoding of the numbers, as far as the budget allowed; {features} random features"
        )
    sentences = [f"The classifier was D-sdRVFL, a ridge regression on one-hot labels, which read {'; '.join(read)}."]
    if rounds:
        kept = sum(len(head.features.rules) for head in heads)
        sentences.append(
            f"A search of {rounds} rounds on the training labels weighted the columns; grown rules kept: {kept}."
        )
    if len(budgets) < sum(len(plan.targets) for plan in budgets):
        sentences.append(f"The targets shared {len(budgets)} sets of features.")
    if settings.solver == "exact":
        sentences.append("The weights were solved from Gram matrices summed over the sites.")
    else:
        sentences.append(
            f"The weights were found by ADMM over {settings.sum} sums, in at most {settings.admm_steps} steps a solve."
        )
    if any(plan.unlabelled_sample for plan in budgets):
        sentences.append("One step of self-training moved the scores towards the unlabelled rows' predicted labels.")
    unseen = "leave-one-out scores" if settings.solver == "exact" and settings.group is None else "held-out inner folds"
    chosen = (
        "The penalty and the calibration were"
        if settings.penalty is None
        else f"The penalty was {settings.penalty:g}, and the calibration was"
    )
    return " ".join([*sentences, f"{chosen} chosen by log-loss on {unseen}."])
