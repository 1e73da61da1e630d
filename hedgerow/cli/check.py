"""`hedgerow check`."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from hedgerow.cli.job import Job
from hedgerow.errors import listing

if TYPE_CHECKING:
    from hedgerow.data.schema import Schema
    from hedgerow.jobs.check.site_differences import SiteSummary

Line = tuple[str, ...]

_MOST_SITES = 100


def check(job: Job) -> None:
    """Show what train would make of the sites' tables, where they disagree and what the run would cost."""
    from hedgerow.formatting import size

    result = job.run("check")
    schema, metrics = result.schema, result.metrics
    assert result.findings is not None
    sites = _sites(schema, result.findings.sites, len(metrics["sites"]))
    _print_table(("Site", "Rows", "Labels", "Missing cells"), list(sites))
    _print_table(("Column", "Type", "Missing", "Values"), list(_columns(schema)))
    _print_table(("Target", "Labels", metrics["settings"]["outcome"].capitalize()), list(_targets(schema)))
    passed_over = [
        (f"{count:,} of the rows of {site}", reason)
        for site, counts in metrics["rows_left_out"].items()
        for reason, count in counts.items()
    ]
    _print_table(("Left out", "Why"), [*schema.left_out.items(), *passed_over])
    for warning in metrics["warnings"]:
        print(f"Warning: {warning}")
    if not metrics["warnings"]:
        print("No warnings.")
    forecast = metrics["forecast"]
    print(
        f"\nTraining will take about {forecast['rounds']:,} rounds. A site will send about "
        f"{size(forecast['bytes_per_site'])}, and {size(forecast['largest_message'])} in its largest message"
        + (", before masking." if metrics["masked"] else ".")
    )


def _sites(schema: "Schema", shown: Sequence["SiteSummary"], count: int) -> Iterator[Line]:
    def line(name: str, rows: int, labels: Sequence[int], missing: int) -> Line:
        least, most = min(labels, default=0), max(labels, default=0)
        labelled = f"{least:,}" if least == most else f"{least:,} to {most:,}"
        return name, f"{rows:,}", labelled, _share(missing, rows * len(schema.columns))

    whole = [column for column in schema.numeric if column.name == column.column]
    missing = sum(column.missing for column in whole) + sum(column.missing for column in schema.categorical)
    yield from (line(site.name, site.rows, site.labels, site.missing_cells) for site in shown[:_MOST_SITES])
    if count > 1 or not shown:
        hidden = f", {count - len(shown)} not showing their own" if count > len(shown) else ""
        labels = [target.labelled for target in schema.targets]
        yield line(f"All {count} sites{hidden}", schema.rows, labels, missing)


def _columns(schema: "Schema") -> Iterator[Line]:
    import numpy as np

    for column in schema.numeric:
        missing = _share(column.missing, schema.rows)
        low, high = column.low, column.high
        if not column.part:
            yield column.name, "number", missing, f"about {_range(low, high)}"
        elif column.name == column.column:
            first, last = (np.datetime64(round(days), "D") for days in (low, high))
            yield column.name, "date", missing, f"about {first} to {last}"
    for category in schema.categorical:
        commonest = [category.levels[place] for place in np.argsort(-category.counts, kind="stable")]
        yield category.name, "category", _share(category.missing, schema.rows), listing(commonest, most=4)


def _targets(schema: "Schema") -> Iterator[Line]:
    from hedgerow.outcomes import kind_of

    return ((target.name, f"{target.labelled:,}", kind_of(schema).describe(target)) for target in schema.targets)


def _range(low: float, high: float) -> str:
    """The schema knows a range from histograms, so only to a few digits of its width."""
    places = 2 - math.floor(math.log10(high - low or abs(low) or 1))
    return " to ".join(f"{round(end, places):,.15g}" for end in (low, high))


def _share(part: int, whole: int) -> str:
    return f"{part:,} ({part / whole:.0%})" if part else "0"


def _print_table(header: Line, lines: Sequence[Line]) -> None:
    """Plain text that never wraps, with any control character in a user's name spelled out."""
    if not lines:
        return
    cells = [[cell if cell.isprintable() else repr(cell) for cell in line] for line in (header, *lines)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for line in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
    print()
