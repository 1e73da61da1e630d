"""`hedgerow export`, which writes a saved model as one ONNX file."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hedgerow.cli.options import Horizon, Threshold, option
from hedgerow.errors import BadInput, listing

if TYPE_CHECKING:
    from hedgerow.models.model import Model


def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The run folder.")],
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", help="Where to write the model.")],
    site: Annotated[str | None, option("NAME", "Export the model adapted to this site of the run.")] = None,
    threshold: Threshold = None,
    horizon: Horizon = None,
    all_classes: Annotated[bool, typer.Option("--all-classes", help="Add every class's probability.")] = False,
) -> None:
    """Write a model as one ONNX file, which takes raw columns and needs no Hedgerow."""
    if out.suffix.lower() != ".onnx":
        raise BadInput(f"--out is {out}, but the model is written as ONNX. Give a name that ends in .onnx.")
    if find_spec("onnx") is None:
        raise BadInput("Exporting needs the package onnx, which is not installed. Run `pip install onnx`.")
    from hedgerow.export import to_onnx
    from hedgerow.formatting import size
    from hedgerow.report.terminal import warn
    from hedgerow.run_folder import load
    from hedgerow.settings import resolve
    from hedgerow.storage.files import write_atomically

    model = load(folder, site).at_horizon(horizon)
    if threshold is not None and not model.takes_threshold:
        raise BadInput("--threshold needs a target with two classes, and this model has none. Leave it out.")
    content = to_onnx(model, resolve({"threshold": threshold}).threshold, all_classes)
    write_atomically(out, content, private=model.is_adapted)

    warn(_rules_left_out(model))
    print(f"Model {model.model_id} is now in {out} ({size(len(content))}).")
    if model.is_adapted:
        print("It is adapted to one site, so keep it as private as that site's table.")
    elif model.settings.site_column and site is None:
        print(
            f"It is the joint model, which `predict` uses for rows without the column {model.settings.site_column!r}. "
            "Add --site NAME for one site's adapted model."
        )


def _rules_left_out(model: "Model") -> list[str]:
    from hedgerow.data.cells import name_key
    from hedgerow.data.expressions import derivations
    from hedgerow.data.rules import parse_rules

    settings = model.settings
    sources = [key for each in derivations(settings.derive).values() for key in each.sources]
    keys = {*map(name_key, model.schema.columns), *sources}
    endings = ("/", *(f"/{key}" for key in keys))
    rules = [rule for rule in parse_rules(settings.missing, settings.recode) if rule.endswith(endings)]
    limited = [rule for rule in rules if rule not in keys]
    if "site" in model.config or not limited:
        return []
    return [f"The rules for {listing(limited)} hold at one site, and are not in the file. For its rows, add --site."]
