"""The comparison's tables and plot, from the stored results."""

from dataclasses import asdict
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from benchmarks.datasets import markdown
from benchmarks.peers import results
from benchmarks.peers.cases import DEALT_SETS, SEEDS, cells
from benchmarks.peers.contenders import ALONE, EVERYONE, FEDERATED, METHODS, POOLED

DEFAULT = METHODS[0]
CONDITIONS = {
    "Dirichlet, all labels": ("dirichlet", 1.0),
    "IID, all labels": ("iid", 1.0),
    "Dirichlet, a tenth": ("dirichlet", 0.1),
    "IID, a tenth": ("iid", 0.1),
    "Hospitals, all labels": ("natural", 1.0),
    "Hospitals, a tenth": ("natural", 0.1),
}
COMPARISONS = (
    ("Dirichlet, all labels", "best federated peer", FEDERATED),
    ("Dirichlet, all labels", "pooled boosting", ["pooled-boosting"]),
    ("Dirichlet, a tenth", "better pooled model", POOLED),
    ("IID, a tenth", "better pooled model", POOLED),
)
KINDS = {
    "Hedgerow": (METHODS, "#1b7837"),
    "federated peer": (FEDERATED, "#2166ac"),
    "pooled": (POOLED, "#d6604d"),
    "alone": ([ALONE], "#777777"),
}


def collect() -> pd.DataFrame:
    """Every stored result, with accuracy in per cent."""
    found = [(name, cell, results.stored(name, cell)) for name in EVERYONE for cell in cells()]
    table = pd.DataFrame([{"name": name, **asdict(cell), **asdict(result)} for name, cell, result in found if result])
    return table.assign(accuracy=100 * table["accuracy"])


def by_set(table: pd.DataFrame, condition: str, measure: str) -> pd.DataFrame:
    """Contenders by datasets, averaged over seeds; NaN unless every seed was run, so that all figures compare."""
    split, share = CONDITIONS[condition]
    groups = table[(table["split"] == split) & (table["labelled"] == share)].groupby(["name", "dataset"])[measure]
    means = groups.mean().where(groups.size() == len(SEEDS)).unstack()
    return means.reindex(index=EVERYONE, columns=["hospitals"] if split == "natural" else DEALT_SETS)


def mean(sets: pd.DataFrame, glass: bool = True) -> "pd.Series[float]":
    return (sets if glass else sets.drop(columns="glass")).mean(axis=1, skipna=False)


def text(table: pd.DataFrame) -> str:
    return markdown(["", *table.columns], table.dropna(how="all").fillna("not run").itertuples())


def formatted(values: "pd.Series[float]", form: str) -> "pd.Series[str]":
    return values.map(form.format, na_action="ignore").astype("str")


def overview(table: pd.DataFrame, measure: str, form: str) -> str:
    columns = {}
    for condition in CONDITIONS:
        sets = by_set(table, condition, measure)
        if mean(sets).drop(list(POOLED)).isna().all():
            continue
        columns[condition] = formatted(mean(sets), form)
        if "glass" in sets:
            columns[condition] += " (" + formatted(mean(sets, glass=False), form) + ")"
    return text(pd.DataFrame(columns))


def costs(table: pd.DataFrame) -> str:
    def means(measure: str) -> "pd.Series[float]":
        return mean(by_set(table, "Dirichlet, all labels", measure))

    unit = means("seconds")["pooled-boosting"]
    columns = {
        "Rounds": formatted(means("rounds"), "{:.0f}"),
        "MB sent by a site": formatted(means("bytes_per_site") / 1e6, "{:.2f}"),
        "CPU time, pooled boosting = 1": formatted(means("seconds") / unit, "{:.1f}"),
        "The same with tuning": formatted((means("seconds") + means("tuning_seconds")) / unit, "{:.1f}"),
    }
    return text(pd.DataFrame(columns))


def margins(table: pd.DataFrame) -> str:
    """The default's lead, with the rival picked afresh with and without glass, and its range over the seeds."""
    rows = []
    for condition, rival, names in COMPARISONS:
        split, share = CONDITIONS[condition]
        row = [condition, rival]
        for glass in (True, False):
            means = mean(by_set(table, condition, "accuracy"), glass)
            if means[[DEFAULT, *names]].isna().any():
                row.append("not run")
                continue
            best = means[list(names)].idxmax()
            kept = (table["split"] == split) & (table["labelled"] == share) & (glass | (table["dataset"] != "glass"))
            seeds = table[kept].pivot_table("accuracy", "seed", "name")
            leads = seeds[DEFAULT] - seeds[best]
            row.append(f"{leads.mean():+.2f} over {best} ({leads.min():+.1f} to {leads.max():+.1f})")
        rows.append(row)
    return markdown(["Condition", "Against", "Lead in points (range over seeds)", "Without glass"], rows)


def gaps() -> str:
    """Which experiments have no result yet."""
    rows = []
    for name in EVERYONE:
        missing = [cell for cell in cells() if results.stored(name, cell) is None]
        if len(missing) == len(cells()):
            rows.append(f"\n- `{name}` lacks all.")
        elif sets := list(dict.fromkeys(cell.dataset for cell in missing)):
            splits = dict.fromkeys(cell.split for cell in missing)
            rows.append(f"\n- `{name}` lacks {len(missing)}, on {', '.join(sets)} (splits: {', '.join(splits)}).")
    return f"Of the {len(cells())} experiments:\n{''.join(rows)}" if rows else ""


def tables(table: pd.DataFrame) -> str:
    parts = {
        "The default's lead": margins(table),
        "Mean accuracy, % (without glass)": overview(table, "accuracy", "{:.1f}"),
        "Mean AUC (without glass)": overview(table, "auc", "{:.3f}"),
        "Mean cost: Dirichlet, all labels": costs(table),
    }
    for condition in ("Dirichlet, all labels", "Dirichlet, a tenth"):
        sets = by_set(table, condition, "accuracy")
        parts[f"Accuracy by dataset, %: {condition}"] = text(sets.apply(formatted, form="{:.1f}"))
    parts["Experiments not run"] = gaps()
    return "\n\n".join(f"### {title}\n\n{body}" for title, body in parts.items() if body)


def plot(table: pd.DataFrame, path: Path) -> None:
    """Accuracy under skew and at the hospitals, and what it costs in rounds and bytes."""
    shown = [name for name in EVERYONE if name in set(table["name"])]
    figure = Figure(figsize=(11, 6.4), layout="constrained")
    axes = figure.subplots(2, 3, sharey=True)
    panels = [
        ("Dirichlet, all labels", "accuracy", "accuracy, %"),
        ("Dirichlet, a tenth", "accuracy", "accuracy, %"),
        ("Hospitals, all labels", "accuracy", "accuracy, %"),
        ("Dirichlet, all labels", "rounds", "Flower rounds"),
        ("Dirichlet, all labels", "bytes_per_site", "bytes sent by a site"),
        ("Dirichlet, all labels", "seconds", "CPU seconds, without tuning"),
    ]
    for axis, (condition, measure, label) in zip(axes.flat, panels, strict=True):
        sets = by_set(table, condition, measure)
        for kind, (names, colour) in KINDS.items():
            own = sets.loc[[name for name in names if name in shown]]
            places = [shown.index(name) for name in own.index]
            if measure == "accuracy" and "glass" in own:
                axis.plot(mean(own, glass=False), places, "o", color=colour, fillstyle="none")
            axis.plot(mean(own).where(mean(own) > 0), places, "o", color=colour, label=kind)
        axis.set(xlabel=label, xscale="log" if measure == "bytes_per_site" else "linear")
        if measure in ("rounds", "seconds"):
            axis.set_xlim(left=0)
        axis.set_title(condition, fontsize="medium")
        axis.grid(color="0.9")
        axis.spines[["top", "right"]].set_visible(False)
    first = axes[0, 0]
    first.set_yticks(range(len(shown)), shown)
    first.invert_yaxis()
    first.plot([], [], "o", color="black", fillstyle="none", label="without glass")
    figure.legend(*first.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=110)
