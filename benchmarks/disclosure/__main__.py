"""What a partner site can read of other sites' people from a run. It exits with 1 if a case passes a limit.

With `--undefended` the runs have no noise, and the readings should succeed.
"""

import itertools
import logging
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks import datasets
from benchmarks.disclosure.auditing import Findings, audit
from benchmarks.disclosure.marking import READERS, Marks, People
from benchmarks.disclosure.runs import JOBS, STUDIES, Case

HEADER = ["Table", "Job", "Labels", "Sites", "Runs", "Knows the features of", "Reading", "Certain: right, wrong"]
HEADER += ["Gain over the model", "The same, left out", "Gain over the folder"]
HEADER += ["Model: members, left out", "Peer: the same", "Membership"]
# A small table's figures vary most from run to run, and its runs are the quickest.
REPEATS = {"hospitals": 2, "indo-rct": 3, "eicu-demo": 2, "ist": 1, "sharp": 1, "ist-9600": 1}
REPEATED_TWICE_OVER = ("rvfl",)


def lines(case: Case, sites: str, runs: Sequence[Marks], by_reading: bool) -> Iterator[tuple[list[object], bool]]:
    """Give the cells of each line about some runs, and whether it passes a limit."""
    groups = [People(runs, are_members) for are_members in (True, False)]
    aucs = [
        ", ".join(f"{own.auc(own.joined([getattr(run, name) for run in runs])):.3f}" for own in groups)
        for name in ("published", "peer")
    ]
    aucs.append(f"{np.mean([run.membership for run in runs]):.3f}")
    for reader in READERS:
        for only in ["", *(Findings(runs, reader).readings if by_reading else ())]:
            found = Findings(runs, reader, only)
            misses = reader == READERS[0] and found.misses
            names = [case.table, case.job, case.labels or "all", sites, len(runs), reader]
            figures = ["{}, {}".format(*found.certain), found.over_model, found.control, found.over_folder]
            yield [*names, (only or "all") + " (MISSES)" * misses, *figures, *aucs], misses


def main() -> int:
    parser = datasets.parser(__doc__)
    parser.add_argument("--tables", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--labels", nargs="+", type=int, default=[0, 60], help="0 stands for all of them")
    parser.add_argument("--sites", nargs="+", type=int, default=[2, 3], help="several are also marked together")
    parser.add_argument("--repeats", type=int, help="the runs of each case; unset, more for a smaller table")
    parser.add_argument("--by-reading", action="store_true", help="also mark each kind of message by itself")
    parser.add_argument("--undefended", action="store_true")
    given, any_misses = parser.parse_args(), False
    logging.getLogger("hedgerow").setLevel(logging.ERROR)
    print(datasets.markdown(HEADER, []))
    studies = {table: STUDIES[table](Path(given.data)) for table in given.tables}
    for job, table, labels in itertools.product(given.jobs, given.tables, given.labels):
        repeats, runs = given.repeats or REPEATS[table] * (1 + (job in REPEATED_TWICE_OVER)), {}
        for sites in given.sites:
            case = Case(table, job, labels or None, sites, not given.undefended)
            runs[str(sites)] = audit(studies[table], case, range(100 * sites, 100 * sites + repeats))
        runs[" and ".join(runs)] = [run for own in runs.values() for run in own]
        for sites, own in runs.items():
            for cells, misses in lines(case, sites, own, given.by_reading) if own else ():
                print("| " + " | ".join(map(str, cells)) + " |", flush=True)
                any_misses |= misses
    return int(any_misses)


if __name__ == "__main__":
    sys.exit(main())
