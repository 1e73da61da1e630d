"""A lower bound on epsilon, from telling runs with a planted row from runs without it.

    python -m benchmarks.private.audit [--runs 300]

The auditor is the coordinator together with one of three sites. It reads the totals off the wire, takes that site's
noise out, knows every other row, and applies the likelihood-ratio test. A second build draws a tenth of the noise.
"""

import argparse
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.stats import beta

from benchmarks.datasets import markdown
from hedgerow.data.coded import load_coded
from hedgerow.data.harmonise import SiteReading
from hedgerow.engines.embedded import run_job
from hedgerow.exchange.protocol import Turn
from hedgerow.exchange.releases import Release
from hedgerow.exchange.replay import Journal
from hedgerow.exchange.row_terms import NoisyTerm, clipped_steps, in_part
from hedgerow.exchange.site import Site
from hedgerow.jobs.private import training
from hedgerow.jobs.private.reading import prepared, training_columns
from hedgerow.node.gate import Gate
from hedgerow.numerics import noise
from hedgerow.settings import resolve
from hedgerow.storage.records import Integers, unpack

EPSILON, DELTA, SITES, ROWS = 1.0, 1e-5, 3, 90
CODEBOOK = {"columns": {"dose": {"range": [0, 10]}}, "targets": {"y": {"classes": ["no", "yes"]}}}
CONFIG = {"target": "y", "epsilon": EPSILON, "codebook": CODEBOOK}
PLANTED = pd.DataFrame({"dose": [1e9], "y": ["no"]})  # far out, and labelled against the trend


@dataclass
class Transcript:
    """Each round's total as the first site read it, and the noise that each site drew, round by round."""

    totals: list[Integers] = field(default_factory=list)
    draws: list[Integers] = field(default_factory=list)


@contextmanager
def recorded(noise_factor: float = 1.0) -> Iterator[Transcript]:
    """Record the embedded runs within. A `noise_factor` under 1 makes a faulty build."""
    transcript, answers, draw = Transcript(), Gate.answers, noise.discrete_gaussian

    def read(gate: Gate, journal: Journal, turn: Turn) -> dict[str, bytes]:
        parts = answers(gate, journal, turn)
        if turn.index == 0 and "sum" in parts:
            transcript.totals.append(unpack(parts["sum"]).view(np.int64))
        return parts

    def drawn(scale: float, count: int) -> Integers:
        transcript.draws.append(draw(scale * noise_factor, count))
        return transcript.draws[-1]

    with patch.object(Gate, "answers", read), patch.object(noise, "discrete_gaussian", drawn):
        yield transcript


class Auditor(Site):
    """Replays the job on a table whose last row is the planted one, and weighs the evidence that it was there."""

    def __init__(self, transcript: Transcript, held_out: np.ndarray) -> None:
        super().__init__("auditor", count=SITES)
        self._rounds = zip(transcript.totals, transcript.draws[::SITES], strict=True)
        self._held_out, self._planted = held_out, np.arange(len(held_out)) == len(held_out) - 1
        self.evidence = 0.0

    def _exchange(self, route: str, release: Release, payload: Any) -> Any:
        words, own_noise = next(self._rounds)
        summed = in_part(release.part, self._held_out).astype(float)
        known, planted = (
            clipped_steps(payload, release.sensitivity, summed * w) for w in (~self._planted, self._planted)
        )
        total = words[: known.size].reshape(known.shape)
        variance = noise.full_scale(noise.rho_of(EPSILON, DELTA) * release.budget_share, known.size) ** 2
        left = total - own_noise.reshape(known.shape) - known
        self.evidence += float(np.sum((left - planted) * planted)) / variance
        return NoisyTerm(total, *words[known.size :].tolist())


def evidence(planted: bool, noise_factor: float) -> float:
    """The log likelihood ratio of one real run, less its mean with the planted row, so that false alarms are few."""
    doses = np.linspace(0, 6, ROWS)
    frame = pd.DataFrame({"dose": doses, "y": np.where(doses > 3, "yes", "no")})
    whole = pd.concat([frame, PLANTED], ignore_index=True)
    with recorded(noise_factor) as transcript:
        run_job([(whole if planted else frame)[site::SITES] for site in range(SITES)], CONFIG)
    settings = resolve(prepared(CONFIG))
    table = load_coded(whole, settings, training_columns(settings), SiteReading())
    training.train(auditor := Auditor(transcript, table.held_out()), table)
    return auditor.evidence


def audit(runs: int, noise_factor: float = 1.0) -> tuple[float, float]:
    """The lower bound on epsilon at 95%, by Clopper and Pearson, and the rho that the evidence's two means imply."""
    present, absent = (np.array([evidence(side, noise_factor) for _ in range(runs)]) for side in (True, False))
    hits, false_alarms = int((present > 0).sum()), int((absent > 0).sum())
    least_hits = beta.ppf(0.025, hits, runs - hits + 1) if hits else 0.0
    most_alarms = beta.ppf(0.975, false_alarms + 1, runs - false_alarms) if false_alarms < runs else 1.0
    separation = (present.mean() - absent.mean()) ** 2 / (present.var(ddof=1) + absent.var(ddof=1))
    return math.log(max((least_hits - DELTA) / most_alarms, 1)), float(separation)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300, help="with the planted row, and as many without")
    runs = parser.parse_args().runs
    rows = [[name, *(f"{x:.3g}" for x in audit(runs, factor))] for name, factor in (("As built", 1), ("A tenth", 0.1))]
    print(markdown(["Noise", "Epsilon is at least", "Estimated rho"], rows))
    print(f"\nStated: epsilon {EPSILON:g}, rho {noise.rho_of(EPSILON, DELTA):.3g}.")


if __name__ == "__main__":
    main()
