"""Time and memory of deployed runs. Needs root, nginx, nftables and iproute2, as `make test-deployment` does."""

import json
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from benchmarks import datasets
from benchmarks.deployment import cases

CASES = {"hospitals": cases.hospitals, "twenty-sites": cases.twenty_sites, "memory": cases.memory}


def main() -> None:
    parser = datasets.parser(__doc__)
    parser.add_argument("case", nargs="?", choices=CASES, default="hospitals")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):  # the services' logs
        rows = CASES[arguments.case](arguments.data.absolute(), Path(scratch))
    Path("runs").mkdir(exist_ok=True)
    Path(f"runs/deployment-{arguments.case}.json").write_text(json.dumps(rows, indent=1))
    header = list(dict.fromkeys(key for row in rows for key in row))
    print(datasets.markdown(header, ([row.get(key, "") for key in header] for row in rows)))


if __name__ == "__main__":
    main()
