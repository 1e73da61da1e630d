"""One cell of TabFedSL's experiments: the paper's rows, an encoder trained on them, and the test accuracy of a head.

The two stages of `hedgerow train` are called one by one, so that the encoder can learn from one site's rows alone, and
so that it is kept.
"""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from benchmarks import datasets
from benchmarks.papers.problems import Problem
from benchmarks.papers.results import Cell, Figures
from hedgerow.engines.embedded import run_at_sites
from hedgerow.exchange.site import Site
from hedgerow.models.base import Predictor
from hedgerow.models.tabfedsl.encoder import SubsetEncoder, encoder_inputs, input_order
from hedgerow.models.tabfedsl.fit.training import agree_features, fit_on_features, pretrain
from hedgerow.models.tabfedsl.head import HeadFeatures
from hedgerow.models.tabfedsl.plan import plan_encoder
from hedgerow.models.tabfedsl.settings import TabFedSLSettings
from hedgerow.outcomes.task import Task
from hedgerow.storage.files import write_atomically
from hedgerow.storage.records import pack, unpack

T = TypeVar("T")
SITES = 10
SKEWED_SITES = {"mnist": 10, "adult": 2, "blogfeedback": 2}
# The training rows and the units in a layer. None leaves the paper's.
SIZES = {"full": (None, None), "narrow": (None, 256), "small": (6000, 128)}


def published_rows(name: str, part: str, folder: Path) -> pd.DataFrame:
    """The rows as SubTab prepares them. Adult's columns are numbered, since Hedgerow orders columns by name."""
    frame = datasets.read(f"{name}-{part}", folder)
    if name == "adult":
        return frame.dropna().rename(columns={column: f"{place} {column}" for place, column in enumerate(frame)})
    return frame.assign(comments=(frame["comments"] > 0).astype(int)) if name == "blogfeedback" else frame


@lru_cache(maxsize=1)
def problem_of(name: str, rows: int | None, folder: Path) -> Problem:
    training, test = (published_rows(name, part, folder) for part in ("train", "test"))
    training = training.sample(rows, random_state=0) if rows else training
    return Problem.of(training, test, {"method": "tabfedsl", "target": training.columns[-1]})


def at_sites(function: Callable[[Site, Task], T], tasks: list[Task], settings: TabFedSLSettings) -> T:
    """The result of a stage that ends the same at all sites."""
    keys = {"perturb": settings.perturb, "seed": settings.seed}
    return run_at_sites(lambda site: site.shared(function, site, tasks[site.index]), len(tasks), **keys)[0]


def train_encoder(tasks: list[Task], settings: TabFedSLSettings) -> SubsetEncoder:
    """By FedAvg. One site has nothing to average, so it trains all its epochs with one optimiser."""
    if len(tasks) == 1 and (rounds := plan_encoder(tasks[0].schema, settings).rounds):
        settings = settings.model_copy(update={"rounds": 1, "local_epochs": rounds})
    return at_sites(lambda site, own: pretrain(site, own, settings), tasks, settings)


def find_features(tasks: list[Task], settings: TabFedSLSettings, encoder: SubsetEncoder | None) -> HeadFeatures:
    return at_sites(lambda site, own: agree_features(site, own, settings, encoder), tasks, settings)


def fit_head(tasks: list[Task], settings: TabFedSLSettings, features: HeadFeatures) -> Predictor:
    def at_site(site: Site, own: Task) -> Predictor:
        return fit_on_features(site, own, settings, [np.ones(len(own.rows), bool)], features)[0]

    return at_sites(at_site, tasks, settings)


def logistic_accuracy(problem: Problem, settings: TabFedSLSettings) -> float:
    """Of scikit-learn's regression on the pooled inputs of the encoder, with next to no penalty."""
    schema = problem.test.schema
    scaling, order = plan_encoder(schema, settings).scaling, input_order(schema)
    known, unseen = (encoder_inputs(schema, task.rows, scaling, order) for task in (problem.training, problem.test))
    model = LogisticRegression(C=1e4, solver="newton-cholesky").fit(known.astype(float), problem.training.labels[:, 0])
    return round(100 * float(model.score(unseen, problem.test.labels[:, 0])), 2)


def run(cell: Cell, data: Path, out: Path) -> Figures:
    """A site alone has one class, so its encoder is judged by a head that all the sites fit."""
    (rows, units), training = SIZES[cell["size"]], cell["training"]
    problem = problem_of(cell["set"], rows, data)
    keys = {key: cell[key] for key in ("noise", "scaling", "dropout", "perturb") if key in cell}
    keys |= {"width": units, "projection-width": units} if units else {}
    settings = problem.settings(keys | ({"rounds": 0} if training == "untrained" else {}))
    if training == "logistic":
        return {"accuracy": logistic_accuracy(problem, settings)}
    if training in ("label-skew", "alone"):
        tasks = problem.dealt(SKEWED_SITES[cell["set"]], "label-skew")
    else:
        tasks = problem.dealt(1 if training == "centralised" else SITES)
    kept = out / "tabfedsl-encoders" / "-".join(map(str, cell.values()))
    if not kept.exists():
        kept.parent.mkdir(exist_ok=True)
        write_atomically(kept, pack(train_encoder([tasks[cell["site"]]] if "site" in cell else tasks, settings)))
    right = problem.right(fit_head(tasks, settings, HeadFeatures(unpack(kept.read_bytes()), None)))
    return {"accuracy": round(100 * float(right.mean()), 2)}
