"""How often the labels that `--max-error` accepts are wrong too often, and how many it accepts.

A simulated study draws its held-out predictions, and passes them through the product's own counts, noise and limits.
A whole run trains on a sample of a real table, and labels the rest.
"""

import logging
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, softmax

from benchmarks import datasets
from hedgerow.engines.embedded import train
from hedgerow.exchange.perturbation import Perturbation
from hedgerow.jobs.validation.acceptance import Decisions, Tally
from hedgerow.jobs.validation.scored_rows import Census
from hedgerow.jobs.validation.scoring import PerturbedSite
from hedgerow.models.error_bound import ErrorBound

RATES = (0.02, 0.05, 0.1)
NEW_ROWS = 5000


@dataclass(frozen=True)
class Scenario:
    """A model of so many `classes`, whose log-odds are `sharpness` times the true ones.

    Each fold's model, and the saved one, is sharper or flatter again by chance. A share `slips` of the labels is wrong
    whatever the row. The rows of a person are all the same. With `kinds`, rows have only so many different readings.
    """

    name: str
    signal: float
    classes: int = 2
    sharpness: float = 1.0
    slips: float = 0.0
    rows_of_a_person: int = 1
    kinds: int = 0

    def draw(self, rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Give some rows' true log-odds, and the chance that the likeliest class is wrong."""
        size = self.kinds or rows
        source = np.random.default_rng(0) if self.kinds else rng
        readings = source.normal(size=(size, self.classes)) + self.signal * np.eye(self.classes)[0]
        odds = self.signal * (readings[rng.integers(size, size=rows)] if self.kinds else readings)
        return odds, self.slips + (1 - self.slips) * (1 - softmax(odds, axis=1).max(axis=1))

    def study(self, people: int, seed: int) -> tuple[ErrorBound, Decisions, np.ndarray, np.ndarray]:
        """Give the bound, its held-out people, and new rows' confidences and chances of being wrong."""
        rng, size = np.random.default_rng(seed), self.rows_of_a_person
        *of_folds, of_saved = self.sharpness * np.exp(rng.normal(0, 0.15, 6))
        odds, chances = self.draw(people, rng)
        held_out = softmax(odds * rng.choice(of_folds, (people, 1)), axis=1).max(axis=1)
        own = held_out, rng.random(people) < chances, softmax(odds * of_saved, axis=1).max(axis=1), np.ones(people)
        decisions = Decisions(*(each.repeat(size) for each in own))
        site = PerturbedSite("simulated", perturbation=Perturbation(str(seed).encode()))
        tally = Tally(site, Census(people * size, people, size), people)
        bound = tally.bound(*tally.agree_bands(lambda: decisions.confidences), lambda: decisions)
        odds, chances = self.draw(NEW_ROWS, rng)
        return bound, Decisions(*own), softmax(odds * of_saved, axis=1).max(axis=1), chances


SCENARIOS = (
    Scenario("Two classes, 86% right", 1.53),
    Scenario("Two classes, 95% right", 2.33),
    Scenario("Two classes, 78% right", 1.1),
    Scenario("Seven classes, 87% right", 2.65, classes=7),
    Scenario("Too sure of itself", 1.53, sharpness=2.5),
    Scenario("Not sure enough", 1.53, sharpness=0.5),
    Scenario("5.1% wrong at any confidence", 5.0, sharpness=0.15, slips=0.051),
    Scenario("Four rows a person", 1.53, rows_of_a_person=4),
    Scenario("Six kinds of row", 1.8, kinds=6),
)


def judged(accepted: np.ndarray, confidences: np.ndarray, wrong: np.ndarray, rate: float) -> tuple[bool, float, float]:
    """Say whether the accepted labels pass the rate, their share of the rows, and the best share with hindsight."""
    order = np.argsort(-confidences)
    sizes = np.arange(1, len(order) + 1)
    is_allowed = (np.cumsum(wrong[order]) <= rate * sizes) & (np.diff(confidences[order], append=-1) < 0)
    is_over = wrong[accepted].sum() > rate * accepted.sum()
    return bool(is_over), float(accepted.mean()), sizes[is_allowed].max(initial=0) / len(order)


def exact_share(held_out: Decisions, rate: float) -> float:
    """Give the share of rows that exact binomial tests accept, without noise or bands.

    The surest n rows are tested for each n in turn until one fails, from the least n that could pass with two mistakes.
    """
    order = np.argsort(-held_out.confidences)
    sizes = np.arange(1, len(order) + 1)
    tested = bdtr(np.minimum(sizes, 2), sizes, rate) <= 0.05
    passes = bdtr(np.cumsum(held_out.mistakes[order]), sizes, rate) <= 0.05
    return float(sizes[tested][np.logical_and.accumulate(passes[tested])].max(initial=0) / len(order))


def simulate(scenario: Scenario, people: int, studies: int) -> np.ndarray:
    """Give what `judged` and `exact_share` say of each study at each rate, as (studies, rates, 4)."""
    found = np.empty((studies, len(RATES), 4))
    for seed in range(studies):
        bound, held_out, confidences, chances = scenario.study(people, seed)
        wrong = np.random.default_rng([seed, 1]).random(len(chances)) < chances
        for at, rate in enumerate(RATES):
            accepted = bound.accepts(confidences, rate)
            found[seed, at] = *judged(accepted, confidences, wrong, rate), exact_share(held_out, rate)
    return found


def whole_runs(frame, labels: int, seeds: int, method: str) -> np.ndarray:
    """Give what `judged` says of real runs at five sites, each on so many rows of a table."""
    found, target = [], frame.columns[-1]
    for seed in range(seeds):
        shuffled = frame.sample(frac=1, random_state=seed)
        keys = {"target": target, "sites": 5, "seed": seed, "method": method, "baselines": False}
        model, new = train([shuffled[:labels]], keys).model, shuffled[labels : labels + NEW_ROWS]
        tables = [model.predict_table(new, max_error=rate) for rate in RATES]
        wrong = (tables[0][f"{target}_predicted"] != new[target].astype(str)).to_numpy()
        confidences = tables[0][f"{target}_confidence"].to_numpy()
        accepted = [(table[f"{target}_accepted"] == "yes").to_numpy() for table in tables]
        found.append([judged(own, confidences, wrong, rate) for own, rate in zip(accepted, RATES, strict=True)])
    return np.array(found)


def shown(over: float, share: float, best: float, *exact: float) -> str:
    """Write one cell of the table."""
    return f"{over:.1%} over; {share:.0%} of {best:.0%}" + "".join(f"; exact {each:.0%}" for each in exact)


def main() -> None:
    """Print a line for each scenario or, with `--tables`, for each table."""
    parser = datasets.parser(__doc__)
    parser.add_argument("--labels", type=int, default=1000)
    parser.add_argument("--studies", type=int, default=500)
    parser.add_argument("--tables", nargs="*", help="make whole runs on these, and simulate nothing")
    parser.add_argument("--method", default="rvfl")
    given = parser.parse_args()
    logging.getLogger("hedgerow").setLevel(logging.ERROR)
    if given.tables:
        frames = {name: datasets.read(name, given.data) for name in given.tables}
        found = {name: whole_runs(each, given.labels, given.studies, given.method) for name, each in frames.items()}
    else:
        found = {each.name: simulate(each, given.labels, given.studies) for each in SCENARIOS}
    lines = [[name, *(shown(*cell) for cell in each.mean(axis=0))] for name, each in found.items()]
    print(datasets.markdown(["", *(f"E = {rate:.0%}" for rate in RATES)], lines))


if __name__ == "__main__":
    main()
