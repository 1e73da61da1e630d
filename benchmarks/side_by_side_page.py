"""Copy the latest tables and plot of side_by_side, race and scale from runs/ into their page."""

import re
import shutil
from pathlib import Path

from benchmarks.peers import results

PAGE = Path("docs/benchmarks/side-by-side.md")
PLOT = Path("runs/side-by-side/side-by-side.png")
BLOCK = re.compile(r"<!-- (runs/\S+) -->\n.*?<!-- end -->", re.DOTALL)


def refreshed(block: re.Match[str]) -> str:
    """A block whose benchmark has not been run here stays as it is."""
    source = Path(block[1])
    return f"<!-- {source} -->\n{source.read_text()}\n\n<!-- end -->" if source.exists() else block[0]


if __name__ == "__main__":
    results.tidy()
    PAGE.write_text(BLOCK.sub(refreshed, PAGE.read_text()))
    if PLOT.exists():
        shutil.copyfile(PLOT, PAGE.with_suffix(".png"))
