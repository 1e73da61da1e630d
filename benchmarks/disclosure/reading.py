"""What a reading is. Each module of `readings/` lists its own in `READINGS`."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.disclosure.runs import Run


@dataclass(frozen=True)
class Found:
    """What a reading makes of a run. It fills in the parts that it has.

    Attributes
    ----------
    evidence
        Of shape (people, any): figures that tell of each person's outcome. The marking learns how to weigh them.
    certain
        Each person's outcome where the reader is sure of it, and otherwise -1.
    distances
        For a reading that makes up rows: takes people with their outcomes, and gives each one's distance from the
        nearest made-up row, in standard deviations over all the columns together.
    """

    evidence: np.ndarray | None = None
    certain: np.ndarray | None = None
    distances: Callable[[pd.DataFrame], np.ndarray] | None = None


@dataclass(frozen=True)
class Reading:
    """One way to read people out of a run.

    Attributes
    ----------
    name, jobs
        What the audit calls it, and the names of the jobs that it reads.
    read
        Takes the run and what `watch` gave.
    watch
        Encloses the run, to note what every site can work out from the totals, such as the folds' models.
    undefend
        Encloses a run with `perturb=false`, to remove any further defence against this reading.
    is_costly
        Whether it takes so long that it reads only a case's first run.
    is_control
        Whether it reads no message, and so shows what publishing the result gives away by itself.
    """

    name: str
    jobs: Collection[str]
    read: Callable[[Run, Any], Found]
    watch: Callable[[], AbstractContextManager[Any]] = nullcontext
    undefend: Callable[[], AbstractContextManager[Any]] = nullcontext
    is_costly: bool = False
    is_control: bool = False
