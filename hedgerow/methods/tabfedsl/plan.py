"""What a run will do, from the settings and the schema alone, so that every site decides alike."""

from dataclasses import dataclass, fields, replace

from hedgerow.data.encoding import input_names
from hedgerow.data.schema import Schema
from hedgerow.errors import BadInput
from hedgerow.methods.task import INNER_FOLDS
from hedgerow.models.tabfedsl.defaults import default_recipe, paper_recipe
from hedgerow.models.tabfedsl.logistic import output_count
from hedgerow.models.tabfedsl.recipe import Recipe
from hedgerow.settings.tabfedsl import MOST_HEAD_EXCHANGES, TabFedSLSettings

MOST_INPUTS = 20_000
MOST_STACKED_ROWS = 8192
FEWEST_PACKED_INPUTS = 4

PENALTIES = (3.0, 0.6, 0.12, 0.024, 0.005, 0.001)
EMBEDDING_SHARES = {"both": (0.1, 0.9), "embedding": (1.0,), "columns": (0.0,)}
SEARCH_NUMBERS = 2**20
VALIDATION_ROWS = 2000
SMALL_TABLE_ROWS = 5000
SMALL_TABLE_EXCHANGES = 16


def plan_encoder(schema: Schema, settings: TabFedSLSettings) -> Recipe:
    """The preset's recipe for this table, with the keys that were set laid over it."""
    inputs = len(input_names(schema))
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
    keys = settings.model_dump(include={field.name for field in fields(recipe)}, exclude_none=True)
    return _checked(replace(recipe, **keys))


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


@dataclass(frozen=True)
class HeadPlan:
    """Each penalty is tried with each embedding share, on the first `folds` inner folds. No folds, no search."""

    penalties: tuple[float, ...]
    shares: tuple[float, ...]
    folds: int
    search_steps: int
    final_steps: int


def plan_head(schema: Schema, settings: TabFedSLSettings, width: int) -> HeadPlan:
    """The search is cut to what one fit may send, so the saved model does not depend on how it is validated."""
    exchanges = settings.head_exchanges or (
        SMALL_TABLE_EXCHANGES if schema.rows < SMALL_TABLE_ROWS else MOST_HEAD_EXCHANGES
    )
    shares = EMBEDDING_SHARES[settings.head]
    if settings.penalty is not None:
        return HeadPlan((settings.penalty,), (sum(shares) / len(shares),), 0, 0, exchanges - 1)
    affordable = SEARCH_NUMBERS // (head_size(schema, width) * len(shares))
    penalties = PENALTIES if affordable >= len(PENALTIES) else PENALTIES[1::2]
    fewest_labels = max(min(int(target.counts.sum()) for target in schema.targets), 1)
    wanted = -(-VALIDATION_ROWS * INNER_FOLDS // fewest_labels)
    folds = max(min(wanted, affordable // len(penalties), INNER_FOLDS), 1)
    # One exchange sums the Gram matrix, and one the validation losses.
    search_steps = (exchanges - 2) // 2
    return HeadPlan(penalties, shares, folds, search_steps, exchanges - 2 - search_steps)


def head_size(schema: Schema, width: int) -> int:
    """The weights of one head for every target."""
    return width * sum(output_count(len(target.classes)) for target in schema.targets)
