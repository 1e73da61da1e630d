"""Time and memory of deployed runs. Needs root, nginx, nftables and iproute2, as `make test-deployment` does."""

import json
import sys
import tempfile
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

from benchmarks import datasets
from benchmarks.deployment import cases

CASES = ("hospitals", "twenty-sites", "memory", "against")


def main() -> None:
    parser = datasets.parser(__doc__)
    parser.add_argument("case", nargs="?", choices=CASES, default="hospitals")
    parser.add_argument("earlier", nargs="?", type=Path, help="for `against`: a checkout of an earlier release")
    parser.add_argument("--sites", type=int, default=20, help="how many of the trial's countries take part")
    parser.add_argument("--runs", type=int, default=cases.JOBS, help="for `against`: how many at the hospitals")
    arguments = parser.parse_args()
    if arguments.case == "against" and not (arguments.earlier and (arguments.earlier / "hedgerow").is_dir()):
        parser.error("`against` needs the folder of a checkout, such as one from `git worktree add`")
    case = {
        "hospitals": cases.hospitals,
        "twenty-sites": partial(cases.twenty_sites, sites=arguments.sites),
        "memory": cases.memory,
        "against": lambda *at: cases.against(*at, arguments.earlier.absolute(), arguments.sites, arguments.runs),
    }[arguments.case]
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):  # the services' logs
        rows = case(arguments.data.absolute(), Path(scratch))
    Path("runs").mkdir(exist_ok=True)
    Path(f"runs/deployment-{arguments.case}.json").write_text(json.dumps(rows, indent=1))
    header = list(dict.fromkeys(key for row in rows for key in row))
    print(datasets.markdown(header, ([_shown(row.get(key, "")) for key in header] for row in rows)))
    if arguments.case == "against":
        hospitals, trial = rows[2], rows[5]
        print(f"\nThe hospitals' whole command takes {hospitals['Command, seconds']:.2f} times as long as it did.")
        print(f"A round at {arguments.sites} sites takes {trial['Seconds a round']:.2f} times as long as it did.")


def _shown(value: object) -> object:
    return f"{value:.{2 if value < 10 else 1}f}" if isinstance(value, float) else value


if __name__ == "__main__":
    main()
