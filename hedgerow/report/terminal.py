"""Prints results on the terminal, as plain text that never wraps.

A name from a user's file must not reach the terminal as a control sequence, so all such text goes through `printable`.
"""

import math
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from hedgerow.data.schema import Schema
from hedgerow.disclosure.floor import Floor
from hedgerow.errors import listing, printable
from hedgerow.formatting import HIDDEN, counted, significant, size
from hedgerow.jobs.check.findings import SiteSummary
from hedgerow.jobs.describe.cohort import Cohort
from hedgerow.numerics.intervals import Json
from hedgerow.outcomes import KINDS, kind_of
from hedgerow.outcomes.base import OutcomeKind, ScoreFormat
from hedgerow.report import cohort_table, few_labels, headlines, tables, wording
from hedgerow.report.cautions import cautions
from hedgerow.report.tables import EstimateLine, ScoreLine

Texts = Sequence[str]

# Past these, the terminal leaves the rest to the page.
_MOST_LEFT_OUT = 10
_MOST_SITES = 12  # or subgroups of one column
_MOST_DETAILED_TARGETS = 3
_MOST_COHORT_GROUPS = 4
_MOST_CHECKED_SITES = 100


def warn(warnings: Iterable[str]) -> None:
    """Print warnings on standard error, after all that has been printed so far."""
    sys.stdout.flush()
    for warning in warnings:
        print(printable(f"Warning: {warning}"), file=sys.stderr)


def print_left_out(left_out: Mapping[str, object]) -> None:
    """Say on standard error why the first few columns were left out."""
    sys.stdout.flush()
    for name, reason in list(left_out.items())[:_MOST_LEFT_OUT]:
        print(f"Left out {name!r}: {reason}.", file=sys.stderr)


def print_training(metrics: Json, coefficients_file: str) -> None:
    """Print what `train` found: any coefficients, the scores, and the rows that it used."""
    if "coefficients" in metrics:
        for target in list(metrics["coefficients"])[:_MOST_DETAILED_TARGETS]:
            _print_estimates(metrics, target)
        _print_paragraph(f"The coefficients are in {coefficients_file}.")
    if "privacy" in metrics:
        _print_noisy_scores(metrics)
        _print_guarantee(metrics["privacy"])
    elif metrics["scores"] or "coefficients" not in metrics:
        print_scores(metrics)
    if "inclusion" in metrics:
        print(printable(wording.inclusion(metrics)))
    if "complete_rows" in metrics and "coefficients" not in metrics:
        print(printable(wording.dropped(metrics)))


def print_evaluation(metrics: Json) -> None:
    """Print what `evaluate` found, overall and by site."""
    kind = KINDS[metrics["settings"]["outcome"]]
    lines = [line for target in metrics["scores"] for line in _scores_of(metrics, target, kind)]
    lines += filter(None, (headlines.about_score(metrics), wording.inclusion(metrics)))
    print("\n".join(map(printable, lines)).rstrip())


def print_headlines(metrics: Json) -> None:
    """Sum up an evaluation on standard error, where standard output holds its JSON."""
    for target in list(metrics["scores"])[:_MOST_DETAILED_TARGETS]:
        print("\n".join(map(printable, _headlines(metrics, target))), file=sys.stderr)


def _headlines(metrics: Json, target: str) -> list[str]:
    title = f"{'Scores' if 'evaluation' in metrics else 'Held-out scores'} for {target} ({wording.design(metrics)})"
    return [title, *(f"{each.topic}: {each.text}" for each in headlines.of_target(metrics, target))]


def _print_estimates(metrics: Json, target: str) -> None:
    estimates = metrics["coefficients"][target]

    def print_lines(first_heading: str, lines: list[EstimateLine]) -> None:
        headings = first_heading, f"{wording.measure(estimates)} (95% interval)", "p"
        _print_table(headings, [(line.label, line.text, line.p) for line in lines])

    print(printable(wording.regression_headline(metrics, target)))
    print_lines("Term", tables.term_lines(estimates))
    within, tests = tables.within_subgroup_lines(estimates), tables.joint_test_lines(estimates)
    if within:
        print_lines("Within subgroups", within)
    if tests:
        _print_table(("Joint test of", "Chi-squared", "df", "p"), tests)
    if tables.imputation_lines(estimates):
        _print_table(("Term", "Imputed", "Complete rows", "Missing information"), tables.imputation_lines(estimates))
        _print_paragraph(wording.about_imputation(estimates["imputation"]))
    for sentence in wording.assumptions(estimates):
        print(sentence)
    if estimates.get("by_site"):
        print_lines(f"{estimates['by_site']['term']} at", tables.site_estimate_lines(estimates))
        print(wording.heterogeneity(estimates["by_site"]))


def print_scores(metrics: Json) -> None:
    """Print the held-out scores of a training run, and what to bear in mind about them."""
    kind, targets = KINDS[metrics["settings"]["outcome"]], list(metrics["scores"])
    if not targets:
        lines = [wording.unanswered(metrics)]
    elif len(targets) <= _MOST_DETAILED_TARGETS:
        lines = [line for target in targets for line in _scores_of(metrics, target, kind)]
    else:
        table = _score_table(tables.target_lines(metrics), kind, kind.compared)
        lines = [f"Held-out scores ({wording.design(metrics)})", *table, ""]
    if len(targets) > 1 and "all_targets" in metrics:
        hamming, exact, semi_exact = (
            _figure(metrics["all_targets"][key], kind.formats[key])
            for key in ("hamming_loss", "exact_match", "semi_exact_match")
        )
        lines.append(f"Hamming loss {hamming}, exact match {exact}, semi-exact match {semi_exact}")
    lines += [f"Note: {caution}" for caution in cautions(metrics)]
    print("\n".join(map(printable, lines)).rstrip())


def _scores_of(metrics: Json, target: str, kind: OutcomeKind) -> Iterator[str]:
    divisions = {"  ": tables.site_lines(metrics, target)}
    for column in metrics.get("subgroups", {}):
        divisions[f"  {column}="] = tables.subgroup_lines(metrics, target, column)
    lines = [tables.overall_line(metrics, target)]
    for prefix, parts in divisions.items():
        if len(parts) <= _MOST_SITES:
            lines += [replace(line, title=prefix + line.title) for line in parts]
    keys = tables.score_keys(metrics) if "evaluation" in metrics else kind.compared
    yield from (*_headlines(metrics, target), "")
    yield from _score_table(lines + tables.rival_lines(metrics, target), kind, keys)
    if len(divisions["  "]) <= _MOST_SITES:
        yield from filter(None, [wording.about_site_scores(metrics)])
    yield from wording.withheld_sites(metrics)
    if "joining" in metrics:
        headline, detail = wording.answer(metrics["joining"][target])
        yield f"Was joining worth it? {headline}"
        yield detail
    if target in metrics.get("learning_curve", ()):
        yield " ".join(("Did the unlabelled rows help?", *few_labels.unlabelled_answer(metrics, target)))
        yield few_labels.more_labels(metrics, target)
    yield ""


def _score_table(lines: Sequence[ScoreLine], kind: OutcomeKind, keys: Sequence[str]) -> list[str]:
    rows = [["", "rows", *(kind.formats[key].heading for key in keys)]]
    for line in lines:
        if line.scores is None:
            rows.append([line.title, "withheld", *("" for _ in keys)])
        else:
            marks = dict.fromkeys(line.scores.get("lower_bounds", ()), "≥")
            figures = [marks.get(key, "") + _figure(line.scores[key], kind.formats[key]) for key in keys]
            rows.append([line.title, counted(line.scores["rows"]), *figures])
    return _aligned(rows, to_the_right=True)


def _figure(value: float | None, score: ScoreFormat) -> str:
    """Write a score with three decimals, so that a column lines up, unless its size would make that useless."""
    if value is None:
        return "-"
    return f"{value:.3g}" if score.has_any_size and not 0.1 <= value < 1e9 else f"{value:z.3f}"


def _print_noisy_scores(metrics: Json) -> None:
    kind = KINDS[metrics["settings"]["outcome"]]
    for target, scores in metrics["scores"].items():
        drowned, rows = tables.drowned_scores(scores), []
        for key in tables.noisy_keys(scores):
            estimate, (low, high) = None if key in drowned else scores[key], scores["intervals"][key]
            rows.append((kind.formats[key].title, significant(estimate), f"{significant(low)} to {significant(high)}"))
        _print_table((f"Scores for {target}", "Estimate", "95% interval"), rows)
        _print_paragraph(wording.about_noisy_scores(scores, bool(drowned)))


def _print_guarantee(privacy: Json) -> None:
    print(textwrap.fill(printable(privacy["statement"]), 120), end="\n\n")
    print("Each site's ledger counts its cells that lay outside the codebook.")


def print_description(cohort: Cohort, metrics: Json) -> None:
    """Print what `describe` found: the cohort table, and the summary of any survival curves."""
    _print_cohort(cohort, metrics)
    for name, entry in metrics.get("survival", {}).items():
        _, *headings = cohort_table.curve_headings(entry)
        rows = [
            (group, *cohort_table.curve_texts(curve, entry["decimals"])) for group, curve in entry["curves"].items()
        ]
        _print_table(
            (cohort_table.with_unit(f"{cohort_table.curves_name(entry)} over {name}", entry["unit"]), *headings), rows
        )
        for column in entry["by"]:
            print(f"{name!r} by {column!r}. {cohort_table.comparison(entry, column)}")
    if "inclusion" in metrics:
        print(wording.inclusion(metrics))
    if "privacy" in metrics:
        _print_guarantee(metrics["privacy"])


def _print_cohort(cohort: Cohort, metrics: Json) -> None:
    """Divide the table by the first `--by` column, if its groups fit on a line."""
    title, groups, differences = "", [cohort.everyone], None
    if cohort.by:
        column, subgroups = next(iter(cohort.by.items()))
        found = metrics["cohort"]["by"][column]["standardised_differences"]
        if found and len(subgroups) <= _MOST_COHORT_GROUPS:
            title, groups, differences = f"By {column}", [*groups, *subgroups], found
    rows = [
        (f"  {line.label}" if line.within else line.label, *line.texts, line.difference)
        for line in cohort_table.lines(cohort.cells, groups, differences, cohort.units)
    ]
    _print_table((title, *cohort_table.headings(groups), "SMD" if differences else ""), rows)
    if note := wording.cohort_note(metrics):
        print(note)


def print_check(schema: Schema, shown: Sequence[SiteSummary], metrics: Json) -> None:
    """Print what `check` found: the sites, columns and targets, the warnings, and what training would cost.

    `shown` has the sites that show their own figures.
    """
    settings = metrics["settings"]
    floor = settings["min-category-count"]
    _print_paragraph(wording.inclusion(metrics))

    sites = list(_checked_sites(schema, shown, len(metrics["sites"]), floor))
    withheld = [(name, wording.withheld(metrics, name)) for name in metrics["withheld"]]
    columns = list(_checked_columns(schema, floor))
    _print_table(("Site", "Rows", "Labels", "Missing cells"), sites)
    _print_table(("Site", "Own figures"), withheld[:_MOST_CHECKED_SITES])
    _print_table(("Column", "Type", "Missing", "Values"), columns)
    if any(HIDDEN in cells for cells in (*sites, *columns)):
        _print_paragraph(wording.hidden_note(metrics))
    if wording.has_floor(metrics):
        _print_paragraph("A column's missing cells are not counted when they lie in only a few rows.")

    targets = [(target.name, f"{target.labelled:,}", kind_of(schema).describe(target)) for target in schema.targets]
    _print_table(("Target", "Labels", settings["outcome"].capitalize()), targets)
    left_out = list(metrics["left_out"].items())
    for site, counts in metrics["rows_left_out"].items():
        left_out += [(f"{count:,} of the rows of {site}", reason) for reason, count in counts.items()]
    _print_table(("Left out", "Why"), left_out)

    for warning in metrics["warnings"]:
        print(printable(f"Warning: {warning}"))
    if not metrics["warnings"]:
        print("No warnings.")
    forecast = metrics["forecast"]
    print(
        f"\nTraining will take up to about {forecast['rounds']:,} rounds. A site will send up to "
        f"{size(forecast['bytes_per_site'])}, and {size(forecast['largest_message'])} in its largest message"
        f"{', before masking' if metrics['masked'] else ''}."
    )


def _missing_cells(schema: Schema) -> dict[str, int]:
    """Count each column's missing cells. A date's further parts are not columns."""
    numbers = {column.name: column.missing for column in schema.numeric if column.name == column.column}
    return numbers | {column.name: column.missing for column in schema.categorical}


def _checked_sites(schema: Schema, shown: Sequence[SiteSummary], count: int, floor: int) -> Iterator[Texts]:
    def cells_of(name: str, rows: int, labels: Sequence[int], missing: int | None) -> Texts:
        least, most = min(labels, default=0), max(labels, default=0)
        labelled = f"{least:,}" if least == most else f"{least:,} to {most:,}"
        return name, f"{rows:,}", labelled, _share(missing, rows * len(schema.columns), floor)

    missing = sum(_missing_cells(schema).values())
    for site in shown[:_MOST_CHECKED_SITES]:
        yield cells_of(site.name, site.rows, site.labels, site.missing_cells)
    if count > 1 or not shown:
        unshown = f", {count - len(shown)} not showing their own" if count > len(shown) else ""
        labels = [target.labelled for target in schema.targets]
        yield cells_of(f"All {count} sites{unshown}", schema.rows, labels, missing)


def _checked_columns(schema: Schema, floor: int) -> Iterator[Texts]:
    shares = {name: _share(cells, schema.rows, floor) for name, cells in _missing_cells(schema).items()}
    for column in schema.numeric:
        if not column.part:
            yield (
                column.name,
                "number",
                shares.get(column.name, ""),
                f"about {_range(column.knots[0], column.knots[-1])}",
            )
        elif column.name == column.column:
            first, last = (np.datetime64(round(days), "D").astype("M8[M]") for days in column.knots[[0, -1]])
            yield column.name, "date", shares[column.name], f"about {first} to {last}"
    for category in schema.categorical:
        commonest = [category.levels[place] for place in np.argsort(-category.counts, kind="stable")]
        yield category.name, "category", shares[category.name], listing(commonest, most=4)


def _range(low: float, high: float) -> str:
    """Write a range rounded outwards to one digit of its width, since an exact extreme is one row's value.

    >>> _range(28, 77), _range(-0.26, 0.31)
    ('20 to 80', '-0.3 to 0.4')
    """
    step = 10.0 ** math.floor(math.log10(high - low or abs(low) or 1))
    ends = math.floor(round(low / step, 1)), math.ceil(round(high / step, 1))  # a histogram's cell may pass a round end
    return " to ".join(f"{end * step:,.15g}" for end in ends)


def _share(part: int | None, whole: int, floor: int) -> str:
    if part is None or Floor(floor).is_small(part):
        return HIDDEN
    return f"{part:,} ({part / whole:.0%})" if part else "0"


def print_adapting(scores: Json, kind: OutcomeKind) -> None:
    """Print whether `adapt` helped, from each target's cross-validated scores."""
    for target, own in scores.items():
        if not own["rows"]:
            print(f"{target!r} has no labels here, so it keeps the joint model.")
            continue
        for key, smallest_gain in kind.deciding.items():
            joint, adapted = own["joint"][key], own["adapted"][key]
            if joint is not None and adapted is not None:
                subject = f"{kind.formats[key].title} of {target!r} on {counted(own['rows'], 'labelled row')}"
                print(f"{subject}: joint {joint:.3f}, adapted {adapted:.3f} (cross-validated).")
                print(wording.adapting_answer(own["differences"][key]["interval"], smallest_gain > 0))


def _print_paragraph(text: str) -> None:
    if text:
        print(printable(text), end="\n\n")


def _print_table(headings: Texts, rows: Sequence[Texts]) -> None:
    if rows:
        print("\n".join(_aligned([headings, *rows])), end="\n\n")


def _aligned(rows: Sequence[Texts], to_the_right: bool = False) -> list[str]:
    """Pad each column to one width. With `to_the_right`, all the columns but the first end together."""
    cells = [[printable(cell) for cell in row] for row in rows]
    first_width, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    pad = str.rjust if to_the_right else str.ljust
    return ["  ".join([first.ljust(first_width), *map(pad, others, widths)]).rstrip() for first, *others in cells]
