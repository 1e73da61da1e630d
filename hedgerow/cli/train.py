"""`hedgerow train` and `hedgerow check`, its dry run. They take the same options, and each ends with its tables."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hedgerow.cli import private
from hedgerow.cli.job import Job
from hedgerow.cli.options import warn
from hedgerow.cli.printing import Line, print_left_out, print_table
from hedgerow.errors import BadInput, RunFailed, listing
from hedgerow.formatting import HIDDEN, counted

if TYPE_CHECKING:
    from hedgerow.data.schema import Schema
    from hedgerow.jobs.check.summary import SiteSummary

MOST_SITES = 12
MOST_DETAILED_TARGETS = 3
_MOST_CHECKED_SITES = 100


def train(job: Job) -> None:
    """Train one model across the sites, score it on held-out rows, and write its run folder."""
    if not job.config.get("out"):
        raise BadInput("Name the run folder with --out.")
    out = Path(job.config["out"])
    try:
        metrics = job.run("train").metrics
    except (RunFailed, OSError) as error:
        from hedgerow.run_folder.ownership import is_unfinished

        hint = " Once that is put right, run the same command with --resume." if is_unfinished(out) else ""
        raise RunFailed(f"{str(error).rstrip('.')}.{hint}") from error
    print_left_out(metrics)
    warn(metrics["warnings"])
    _print_inclusion(metrics)
    _print_coefficients(metrics, out)
    if "privacy" in metrics:
        private.print_scores(metrics)
    elif metrics["scores"] or "coefficients" not in metrics:
        print_scores(metrics)
    if len(metrics["sites"]) > 1 and metrics["settings"]["target"]:
        where = f"its work folder, under runs/{metrics['run']}" if metrics["deployed"] else f"{out}.sites"
        print(f"Each site's adapted model, for predict --site, is in {where}. It is as private as the site's table.")
    print(f"Saved model {metrics['model_id']} in {out}. Its report is {out / 'report.html'}.")


def _print_inclusion(metrics: dict[str, Any]) -> None:
    from hedgerow.report import wording

    if sentence := wording.inclusion(metrics):
        print(sentence, end="\n\n")


def _print_coefficients(metrics: dict[str, Any], out: Path) -> None:
    from hedgerow.report import effects

    for target, entry in list(metrics.get("coefficients", {}).items())[:MOST_DETAILED_TARGETS]:
        print(_printable(effects.headline(metrics, target)))
        header = "Term", f"{effects.measure(entry)} (95% interval)", "p"
        lines = effects.forest_lines(entry, [term for term in entry["terms"] if term["column"]])
        print_table(header, [(line["label"], line["text"], line["p"]) for line in lines])
        for sentence in effects.checks(entry):
            print(sentence)
        if by_site := entry.get("by_site"):
            sites = [(line["label"], line["text"], line["p"]) for line in effects.site_lines(entry)]
            print_table((f"{by_site['term']} at", *header[1:]), sites)
            print(effects.heterogeneity(by_site))
    if "coefficients" in metrics:
        print(f"The coefficients are in {out / 'coefficients.csv'}.", end="\n\n")
    elif "complete_rows" in metrics:
        print(effects.dropped(metrics), end="\n\n")


def print_scores(metrics: dict[str, Any]) -> None:
    """The held-out scores of a training run, and what to bear in mind about them."""
    from hedgerow.outcomes import KINDS
    from hedgerow.report import wording

    headings = KINDS[metrics["settings"]["outcome"]].headings
    if not metrics["scores"]:
        lines = [wording.unanswered(metrics)]
    elif len(metrics["scores"]) <= MOST_DETAILED_TARGETS:
        lines = [line for target in metrics["scores"] for line in _one_target(metrics, target, headings)]
    else:
        rows = list(metrics["scores"].items())
        lines = [f"Held-out scores ({wording.design(metrics)})", *_table(rows, headings), ""]
    if len(metrics["scores"]) > 1 and "all_targets" in metrics:
        overall = metrics["all_targets"]
        hamming, exact, semi = overall["hamming_loss"], overall["exact_match"], overall["semi_exact_match"]
        lines.append(f"Hamming loss {_figure(hamming)}, exact match {_figure(exact)}, semi-exact match {_figure(semi)}")
    lines += [f"Note: {caution}" for caution in wording.cautions(metrics)]
    print("\n".join(map(_printable, lines)).rstrip())


def _one_target(metrics: dict[str, Any], target: str, headings: Mapping[str, str]) -> list[str]:
    from hedgerow.report import wording

    scores, sites = metrics["scores"][target], metrics["site_scores"]
    rows = [("All sites", scores)]
    if 1 < len(sites) <= MOST_SITES:
        rows += [(f"  {name}", site and site["scores"][target]) for name, site in sites.items()]
    for column, groups in metrics.get("subgroups", {}).items():
        if len(groups) <= MOST_SITES:
            rows += [(f"  {column}={name}", own and own["scores"][target]) for name, own in groups.items()]
    for name, baseline in wording.other_models(metrics, target).items():
        rows.append((wording.MODELS.get(name, name), baseline | {"rows": scores["rows"]}))
    lines = [f"Held-out scores for {target} ({wording.design(metrics)})", *_table(rows, headings)]
    lines += _withheld(metrics)
    if "joining" in metrics:
        headline, detail = wording.answer(metrics["joining"][target])
        lines += [f"Was joining worth it? {headline}", detail]
    return [*lines, ""]


def _withheld(metrics: dict[str, Any]) -> list[str]:
    from hedgerow.report import wording

    by_reason: dict[str, list[str]] = {}
    for name in metrics["withheld"]:
        by_reason.setdefault(wording.withheld(metrics, name), []).append(name)
    return [
        f"Site {listing(names)} is {reason}." if len(names) == 1 else f"Sites {listing(names)} are {reason}."
        for reason, names in by_reason.items()
    ]


def _figure(value: float | None, key: str = "") -> str:
    """A score in the target's own unit may be of any size."""
    if value is None:
        return "-"
    return f"{value:.3g}" if key in ("rmse", "mae") and not 0.1 <= value < 1e9 else f"{value:z.3f}"


def _table(named: Sequence[tuple[str, dict[str, Any] | None]], headings: Mapping[str, str]) -> list[str]:
    rows = [["", "rows", *headings.values()]]
    for name, scores in named:
        cells = [counted(scores["rows"]), *(_figure(scores[key], key) for key in headings)] if scores else ["withheld"]
        rows.append([_printable(name), *cells, *[""] * (len(rows[0]) - len(cells) - 1)])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in rows]


def _printable(text: str) -> str:
    """A name from a user's file must not reach the terminal as a control sequence."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def check(job: Job) -> None:
    """Show what train would make of the sites' tables, where they disagree and what the run would cost."""
    from hedgerow.formatting import size
    from hedgerow.report import wording

    if "epsilon" in job.config:
        private.forecast(job)
        return
    if "rows" in job.config:
        raise BadInput("--rows is for a forecast under differential privacy. Add --epsilon and --codebook.")
    result = job.run("check")
    schema, metrics = result.schema, result.metrics
    assert result.findings is not None
    floor = metrics["settings"]["min-category-count"]
    _print_inclusion(metrics)
    sites = list(_sites(schema, result.findings.sites, len(metrics["sites"]), floor))
    print_table(("Site", "Rows", "Labels", "Missing cells"), sites)
    print_table(
        ("Site", "Own figures"),
        [(name, wording.withheld(metrics, name)) for name in metrics["withheld"]][:_MOST_CHECKED_SITES],
    )
    print_table(("Column", "Type", "Missing", "Values"), columns := list(_columns(schema, floor)))
    if any(HIDDEN in line for line in (*sites, *columns)):
        print(wording.hidden_note(metrics), end="\n\n")
    if floor > 1:
        print(f"A column's missing cells are not counted when they lie in {wording.under_floor(metrics)}.", end="\n\n")
    print_table(("Target", "Labels", metrics["settings"]["outcome"].capitalize()), list(_targets(schema)))
    passed_over = [
        (f"{count:,} of the rows of {site}", reason)
        for site, counts in metrics["rows_left_out"].items()
        for reason, count in counts.items()
    ]
    print_table(("Left out", "Why"), [*metrics["left_out"].items(), *passed_over])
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


def _sites(schema: "Schema", shown: Sequence["SiteSummary"], count: int, floor: int) -> Iterator[Line]:
    import numpy as np

    from hedgerow.disclosure.tables import hidden_cells

    def line(name: str, rows: int, labels: Sequence[int], missing: int | None) -> Line:
        least, most = min(labels, default=0), max(labels, default=0)
        labelled = f"{least:,}" if least == most else f"{least:,} to {most:,}"
        return name, f"{rows:,}", labelled, _share(missing, rows * len(schema.columns), floor)

    whole = [column for column in schema.numeric if column.name == column.column]
    missing = sum(column.missing for column in whole) + sum(column.missing for column in schema.categorical)
    kept_back = 1  # stands for any count under the floor
    cells = [kept_back if site.missing_cells is None else site.missing_cells for site in shown]
    hidden_at = hidden_cells(np.array([*cells, max(missing - sum(cells), 0)]), floor)
    for site, gap in zip(shown[:_MOST_CHECKED_SITES], hidden_at, strict=False):
        yield line(site.name, site.rows, site.labels, None if gap else site.missing_cells)
    if count > 1 or not shown:
        hidden = f", {count - len(shown)} not showing their own" if count > len(shown) else ""
        labels = [target.labelled for target in schema.targets]
        yield line(f"All {count} sites{hidden}", schema.rows, labels, missing)


def _columns(schema: "Schema", floor: int) -> Iterator[Line]:
    import numpy as np

    from hedgerow.disclosure.tables import hidden_cells

    counts = {column.name: column.missing for column in schema.numeric if column.name == column.column}
    counts |= {column.name: column.missing for column in schema.categorical}
    gaps = zip(counts.items(), hidden_cells(np.array(list(counts.values())), floor), strict=True)
    shares = {name: _share(None if gap else count, schema.rows, floor) for (name, count), gap in gaps}
    for column in schema.numeric:
        missing = shares.get(column.name, "")
        low, high = column.low, column.high
        if not column.part:
            yield column.name, "number", missing, f"about {_range(low, high)}"
        elif column.name == column.column:
            first, last = (np.datetime64(round(days), "D").astype("M8[M]") for days in (low, high))
            yield column.name, "date", missing, f"about {first} to {last}"
    for category in schema.categorical:
        commonest = [category.levels[place] for place in np.argsort(-category.counts, kind="stable")]
        yield category.name, "category", shares[category.name], listing(commonest, most=4)


def _targets(schema: "Schema") -> Iterator[Line]:
    from hedgerow.outcomes import kind_of

    return ((target.name, f"{target.labelled:,}", kind_of(schema).describe(target)) for target in schema.targets)


def _range(low: float, high: float) -> str:
    """Rounded outwards to one digit of its width, since an exact extreme is one row's value.

    >>> _range(28, 77), _range(-0.26, 0.31)
    ('20 to 80', '-0.3 to 0.4')
    """
    step = 10.0 ** math.floor(math.log10(high - low or abs(low) or 1))
    ends = math.floor(round(low / step, 1)), math.ceil(round(high / step, 1))  # a histogram's cell may pass a round end
    return " to ".join(f"{end * step:,.15g}" for end in ends)


def _share(part: int | None, whole: int, floor: int) -> str:
    if part is None or 0 < part < floor:
        return HIDDEN
    return f"{part:,} ({part / whole:.0%})" if part else "0"
