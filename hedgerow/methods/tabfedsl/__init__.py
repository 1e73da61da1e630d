"""TabFedSL at one site: pre-train the encoder on all rows by FedAvg, then fit the head on the labelled ones."""

from hedgerow.data.schema import Schema
from hedgerow.methods.site import Site
from hedgerow.methods.tabfedsl.description import describe
from hedgerow.methods.tabfedsl.head import LabelledRows, fit_heads
from hedgerow.methods.tabfedsl.plan import head_size, plan_encoder, plan_head
from hedgerow.methods.tabfedsl.pretraining import pretrain
from hedgerow.methods.task import Forecast, Task
from hedgerow.models.predictor import Predictor
from hedgerow.models.tabfedsl import TabFedSLPredictor
from hedgerow.models.tabfedsl.encoder import SubsetEncoder
from hedgerow.models.tabfedsl.features import ColumnPieces, HeadFeatures
from hedgerow.models.tabfedsl.logistic import SHARPENINGS
from hedgerow.records import Booleans
from hedgerow.settings.tabfedsl import TabFedSLSettings


def fit(site: Site, task: Task, settings: TabFedSLSettings, trainings: list[Booleans]) -> list[Predictor]:
    """The encoder sees no label, so all fits share it."""
    encoder = site.shared(pretrain, site, task, settings) if settings.head != "columns" else None
    return fit_on_encoder(site, task, settings, trainings, encoder)


def fit_on_encoder(
    site: Site, task: Task, settings: TabFedSLSettings, trainings: list[Booleans], encoder: SubsetEncoder | None
) -> list[Predictor]:
    schema = task.schema
    recipe = site.cached("tabfedsl recipe", lambda: plan_encoder(schema, settings))
    if not schema.targets:
        return [TabFedSLPredictor(HeadFeatures(encoder, None), (), describe(recipe, settings, []))] * len(trainings)
    features = HeadFeatures(encoder, site.shared(_pieces, schema, settings))
    plan = plan_head(schema, settings, features.width)
    heads = site.shared(fit_heads, LabelledRows(site, task, features, trainings), plan)
    return [
        TabFedSLPredictor(features, tuple(head.weights for head in own), describe(recipe, settings, list(own)))
        for own in zip(*heads, strict=True)
    ]


def forecast(schema: Schema, settings: TabFedSLSettings, fits: int) -> Forecast:
    """An upper bound: the head stops early when it converges, and a site that sits a round out sends nothing."""
    recipe, pretrains = plan_encoder(schema, settings), settings.head != "columns"
    messages = [4 * recipe.weight_count] * (recipe.rounds * pretrains)
    if schema.targets:
        pieces = _pieces(schema, settings)
        width = recipe.width * pretrains + (pieces.width if pieces else 0) + 1
        plan = plan_head(schema, settings, width)
        # Each output's weights travel with a curvature and at most one loss.
        final = 8 * fits * head_size(schema, width + 2)
        search = final * len(plan.penalties) * len(plan.shares) * plan.folds
        messages += [4 * width * (width + 1), *[final] * plan.final_steps]
        validation = search // head_size(schema, width + 2) * len(schema.targets) * len(SHARPENINGS)
        messages += [*[search] * plan.search_steps, validation] if plan.folds else []
    return Forecast(len(messages), sum(messages), max(messages, default=0))


def _pieces(schema: Schema, settings: TabFedSLSettings) -> ColumnPieces | None:
    return ColumnPieces.of(schema, settings.seed) if settings.head != "embedding" else None
