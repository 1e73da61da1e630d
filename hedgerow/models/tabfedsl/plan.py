"""What a run will do, and its description. Both follow from the settings and the schema, so all sites agree."""

from dataclasses import fields, replace

from hedgerow.data.schema import Schema
from hedgerow.errors import BadInput
from hedgerow.models.tabfedsl.encoder import input_order
from hedgerow.models.tabfedsl.neighbourhoods import CENTRES_PER_COORDINATE, MOST_COORDINATES
from hedgerow.models.tabfedsl.recipe import Recipe, default_recipe, paper_recipe
from hedgerow.models.tabfedsl.settings import MOST_HEAD_EXCHANGES, TabFedSLSettings

MOST_INPUTS = 20_000
MOST_STACKED_ROWS = 8192  # the contrastive loss holds a matrix of this many squared
FEWEST_PACKED_INPUTS = 4
# Past this many numbers over all sites, encoded rows are made afresh for each pass instead of being kept.
MOST_KEPT_NUMBERS = 2**27

ROWS_PER_CENTRE, FEWEST_CENTRES, MOST_CENTRES = 40, 32, 1024
SMALL_TABLE_ROWS = 5000
SMALL_TABLE_EXCHANGES = 16
READS = {
    "both": "the embedding beside the piecewise-linear encoded columns",
    "embedding": "the embedding",
    "columns": "the piecewise-linear encoded columns, with no encoder",
}


def plan_encoder(schema: Schema, settings: TabFedSLSettings) -> Recipe:
    """Gives the preset's recipe for this table, with the keys that were set laid over it.

    Raises
    ------
    BadInput
        If the table has too many inputs, or if the keys leave the encoder nothing that it can learn.
    """
    inputs = len(input_order(schema, published=settings.preset == "paper"))
    if inputs > MOST_INPUTS:
        raise BadInput(
            f"The columns and their categories make {inputs} inputs, and tabfedsl takes at most {MOST_INPUTS}. "
            "Leave out the columns with the most categories, with --ignore."
        )
    recipe = paper_recipe(inputs) if settings.preset == "paper" else default_recipe(inputs, schema.rows)
    recipe = replace(recipe, subsets=settings.subsets or min(recipe.subsets, inputs))
    if inputs < FEWEST_PACKED_INPUTS * recipe.subsets:
        # Under shared weights, the mean over very short subsets loses which column held which value.
        recipe = replace(recipe, in_place=True)
    if recipe.subsets == 1:
        recipe = replace(recipe, contrastive_loss=False, distance_loss=False)
    if settings.perturb:
        # Noisy steps follow only the largest gradients. That of an uncentred mean would switch most units off.
        recipe = replace(recipe, contrastive_loss=False, centred=True)
    keys = settings.model_dump(include={field.name for field in fields(recipe)}, exclude_none=True)
    recipe = replace(recipe, **keys)
    if schema.most_features is not None:  # the head reads the embedding, and the columns get the other half
        recipe = replace(recipe, width=min(recipe.width, schema.most_features // 2))
    return _checked(recipe)


def _checked(recipe: Recipe) -> Recipe:
    compares = recipe.contrastive_loss or recipe.distance_loss
    if recipe.subsets > recipe.inputs:
        raise BadInput(
            f"The table is too narrow for subsets={recipe.subsets}: its columns make {recipe.inputs} inputs. "
            f"Set subsets to at most {recipe.inputs}, or leave it unset."
        )
    if compares and recipe.subsets == 1:
        raise BadInput(
            "The contrastive and distance losses compare subsets, and this run has only one. "
            "Raise subsets, or leave contrastive-loss and distance-loss unset."
        )
    if not (recipe.reconstruction_loss or recipe.contrastive_loss):
        raise BadInput(
            "With reconstruction-loss and contrastive-loss both off the encoder has nothing to learn: "
            "the distance loss alone is least when every row has the same embedding. Switch one of them on."
        )
    if recipe.contrastive_loss and recipe.subsets * recipe.batch_size > MOST_STACKED_ROWS:
        raise BadInput(
            f"The contrastive loss compares subsets x batch-size = {recipe.subsets * recipe.batch_size} projections "
            f"with each other, and the most is {MOST_STACKED_ROWS}. Lower batch-size."
        )
    return recipe


def plan_neighbourhoods(schema: Schema, settings: TabFedSLSettings, other_features: int) -> tuple[int, int]:
    """How many centres the neighbourhoods have, and the most features that they give. Both are 0 if there are none."""
    centres = settings.centres
    if centres is None:
        centres = 0 if settings.head == "embedding" else min(schema.rows // ROWS_PER_CENTRE, MOST_CENTRES)
    width = min(centres // CENTRES_PER_COORDINATE, MOST_COORDINATES)
    if schema.most_features is not None:
        width = min(width, schema.most_features - other_features - 1)
    return (centres, width) if centres >= FEWEST_CENTRES and width > 1 else (0, 0)


def head_steps(schema: Schema, settings: TabFedSLSettings) -> int:
    """How many gradients the head may sum. One more exchange finds its features' means."""
    usual = SMALL_TABLE_EXCHANGES if schema.rows < SMALL_TABLE_ROWS else MOST_HEAD_EXCHANGES
    return (settings.head_exchanges or usual) - 1


def describe(recipe: Recipe, settings: TabFedSLSettings, centres: int = 0) -> str:
    """Says how the encoder and the heads were fitted, for the report's methods paragraph."""
    sentences = [] if settings.head == "columns" else [_encoder(recipe), _training(recipe, settings)]
    if not settings.target:
        return " ".join([*sentences, "There was no target, so no head was fitted."])
    model = "Logistic regression" if settings.outcome == "classes" else "Ridge regression"
    if settings.family:
        model += f" under the family {settings.family!r}"
    sentences.append(f"{model} read {READS[settings.head]}.")
    if centres:
        sentences.append(f"It also read each row's place in a graph of {centres} centres, found without labels.")
    return " ".join([*sentences, "Its penalty was the one that the evidence supports."])


def _encoder(recipe: Recipe) -> str:
    scaling = f"{recipe.scaling} scaling, centred" if recipe.centred else f"{recipe.scaling} scaling"
    return (
        f"TabFedSL cut each row's {recipe.inputs} inputs ({scaling}) into subsets ({recipe.subsets}, "
        f"overlap {recipe.overlap:g}) and embedded it as the mean output of an encoder of depth {recipe.depth} and "
        f"width {recipe.width}."
    )


def _training(recipe: Recipe, settings: TabFedSLSettings) -> str:
    if not recipe.rounds:
        return "The encoder was left untrained, at its random weights."
    switches = {
        "reconstruction": recipe.reconstruction_loss,
        "contrastive": recipe.contrastive_loss,
        "distance": recipe.distance_loss,
    }
    losses = " + ".join(name for name, on in switches.items() if on)
    noise = "no noise" if recipe.noise == "none" else f"{recipe.noise} noise in {recipe.noise_share:.0%} of cells"
    strategy = f"FedProx (mu {settings.proximal_mu:g})" if settings.proximal_mu else "FedAvg"
    return (
        f"The encoder was trained on all rows, without labels, on the {losses} loss with {noise}, by {strategy} "
        f"(rounds {recipe.rounds}, local epochs {recipe.local_epochs}, participation {settings.participation:.0%}, "
        f"batch size {recipe.batch_size}, AdamW at {recipe.learning_rate:g}, dropout {recipe.dropout:g})."
    )
