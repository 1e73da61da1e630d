"""One TabFedSL training step beside its matrix products alone, and beside ts3l's SubTab.

    python -m benchmarks.tabfedsl_step [--ts3l PYTHON]

PYTHON is the interpreter of an environment that has ts3l. Times are CPU milliseconds on one thread.
bfloat16 is timed only on a processor that has it natively, as training would use it only there.
"""

import argparse
import json
import subprocess
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from hedgerow.models.tabfedsl import recipe as defaults
from hedgerow.models.tabfedsl.autoencoder import Autoencoder, choose_hardware
from hedgerow.models.tabfedsl.recipe import Recipe

RECIPES = {
    "Adult, paper": defaults.ADULT,
    "BlogFeedback, paper": defaults.BLOG,
    "MNIST, paper": defaults.MNIST,
    "Adult, default": defaults.default_recipe(105, 32_561),
    "BlogFeedback, default": defaults.default_recipe(280, 52_397),
    "MNIST, default": defaults.default_recipe(784, 60_000),
}
SECONDS_EACH = 2
HEADER = "| Network | Precision | Step, ms | Products, ms | Ratio | ts3l, ms | ts3l / step |"


class Products(TorchDispatchMode):
    """Notes each matrix product with its real operands, leaving out the bias added to it."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.operands: list[tuple[torch.Tensor, torch.Tensor]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket in (torch.ops.aten.mm, torch.ops.aten.addmm):
            self.operands.append((args[-2], args[-1]))
        return func(*args, **(kwargs or {}))

    def repeat(self) -> None:
        for left, right in self.operands:
            torch.mm(left, right)


def milliseconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return 1000 * (time.process_time() - start)


def time_step(recipe: Recipe, precision: str) -> dict[str, float]:
    """The step and its products take turns, so that a busy machine slows both alike."""
    generator = np.random.default_rng(0)
    hardware = choose_hardware("cpu", precision)
    network = Autoencoder(recipe, recipe.initial_weights(0), generator, hardware)
    step = partial(network.step, generator.random((recipe.batch_size, recipe.inputs), np.float32))
    step()
    with Products() as products:
        step()
    turns: list[tuple[float, float]] = []
    while len(turns) < 7 or sum(map(sum, turns)) < 1000 * SECONDS_EACH:
        turns.append((milliseconds(step), milliseconds(products.repeat)))
    return {
        "step": median(whole for whole, _ in turns),
        "products": median(alone for _, alone in turns),
        "ratio": median(whole / alone for whole, alone in turns),
    }


def time_ts3l(python: str) -> dict[str, float]:
    """On the paper's networks: ts3l cannot keep columns in place, so it has no equal of the default's first layer."""
    script = Path(__file__).with_name("tabfedsl_ts3l.py")
    recipes = json.dumps({name: asdict(recipe) for name, recipe in RECIPES.items() if not recipe.in_place})
    return dict(json.loads(subprocess.check_output([python, script, recipes])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ts3l", metavar="PYTHON")
    python = parser.parse_args().ts3l
    torch.set_num_threads(1)
    peer = time_ts3l(python) if python else {}
    native_bfloat16 = choose_hardware("cpu", "auto")[1] == torch.bfloat16
    precisions, results = ["float32", *["bfloat16"] * native_bfloat16], []
    print(HEADER, "|---|---|---|---|---|---|---|", sep="\n")
    for name, recipe in RECIPES.items():
        for precision in precisions:
            own, theirs = time_step(recipe, precision), peer.get(name)
            results.append({"network": name, "precision": precision, "ts3l": theirs, **own})
            beside = f"{theirs:.1f} | {theirs / own['step']:.1f}" if theirs else "not run | "
            print(
                f"| {name} | {precision} | {own['step']:.1f} | {own['products']:.1f} | {own['ratio']:.2f} | {beside} |"
            )
    Path("runs").mkdir(exist_ok=True)
    Path("runs/tabfedsl-step.json").write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
