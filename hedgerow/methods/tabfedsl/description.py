"""What really ran, for the report's methods paragraph."""

from hedgerow.methods.tabfedsl.head import FittedHead
from hedgerow.models.tabfedsl.recipe import Recipe
from hedgerow.settings.tabfedsl import TabFedSLSettings

READS = {
    "both": "the embedding beside the piecewise-linear encoded columns",
    "embedding": "the embedding",
    "columns": "the piecewise-linear encoded columns, with no encoder",
}


def describe(recipe: Recipe, settings: TabFedSLSettings, heads: list[FittedHead]) -> str:
    sentences = [] if settings.head == "columns" else [_encoder(recipe), _training(recipe, settings)]
    return " ".join([*sentences, _head(settings, heads) if heads else "There was no target, so no head was fitted."])


def _encoder(recipe: Recipe) -> str:
    return (
        f"TabFedSL cut each row's {recipe.inputs} inputs ({recipe.scaling} scaling) into subsets ({recipe.subsets}, "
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


def _head(settings: TabFedSLSettings, heads: list[FittedHead]) -> str:
    found = f"L2 penalty {_span([head.penalty for head in heads])}"
    if settings.head == "both":
        found += f", with {_span([head.embedding_share for head in heads])} of the variance given to the embedding"
    origin = "was given" if settings.penalty else "and a calibration were chosen by log-loss on validation rows"
    return f"Logistic regression ({found}) read {READS[settings.head]}. Its penalty {origin}."


def _span(values: list[float]) -> str:
    return f"{min(values):g}" if min(values) == max(values) else f"{min(values):g} to {max(values):g}"
