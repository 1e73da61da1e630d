"""dSMUDC's experiments: its table on seven sets, a sweep of each parameter, and the convergence of diffusion.

    python -m benchmarks.papers.smudc [--table-only] [--full] [--repeats 50]

A cell is one cross-validation of `preset=paper`, with half the labels and noise of level 0.1 unless it varies those.
By default it has five folds, and a sweep's cells are solved at one site by summed steps, which find the minimum
that diffusion approaches. With --full, as in the paper, there are ten folds and the sweeps run by diffusion too.
"""

from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path

from matplotlib.axes import Axes

from benchmarks import datasets, smudc
from benchmarks.papers import plots
from benchmarks.papers.results import Results, parser, shown
from benchmarks.papers.smudc_runs import FOUR, HOPS, NETWORKS, NOISY, PARAMETERS, SWEEPS, Design, run

SCORES = {"hamming": "Hamming loss", "exact": "Exact match", "semi": "Semi-exact match"}
# The paper's Tables 3 to 5, in the order of smudc.SEVEN.
PUBLISHED = {
    ("hamming", "distributed"): (0.0505, 0.0564, 0.1915, 0.3512, 0.3685, 0.1265, 0.5761),
    ("hamming", "centralised"): (0.0507, 0.0551, 0.1907, 0.3503, 0.3656, 0.1236, 0.5742),
    ("exact", "distributed"): (0.8248, 0.7726, 0.3326, 0.0096, 0.0180, 0.5380, 0.0287),
    ("exact", "centralised"): (0.8267, 0.7761, 0.3318, 0.0098, 0.0202, 0.5412, 0.0298),
    ("semi", "distributed"): (0.9564, 0.9703, 0.6760, 0.0468, 0.0727, 0.9257, 0.1454),
    ("semi", "centralised"): (0.9578, 0.9722, 0.6796, 0.0466, 0.0748, 0.9275, 0.1470),
}


def table(design: Design) -> str:
    rows = []
    for (score, title), network in product(SCORES.items(), NETWORKS | NOISY):
        if network in NETWORKS:
            rows.append([title, f"{network}, paper", *(shown(figure, 4) for figure in PUBLISHED[score, network])])
        rows.append(
            ["", f"{network}, Hedgerow", *(shown(design.mean(score, name, network), 4) for name in smudc.SEVEN)]
        )
    return datasets.markdown(["Score", "Learner", *smudc.SEVEN], rows)


def draw_table(design: Design, out: Path) -> None:
    with plots.figure(out / "smudc-table.png", 1, len(SCORES), sharey=True) as (row,):
        for axes, (score, title) in zip(row, SCORES.items(), strict=True):
            ours = {network: [design.mean(score, name, network) for name in smudc.SEVEN] for network in NETWORKS}
            plots.beside(axes, smudc.SEVEN, {n.capitalize(): (PUBLISHED[score, n], ours[n]) for n in NETWORKS})
            axes.set(xlabel=title)


def draw_sweep(axes: Axes, design: Design, key: str, score: str, sets: Sequence[str]) -> None:
    sweep = SWEEPS[key]
    for name in sets:
        colour = plots.COLOURS[FOUR.index(name)]
        found = [design.mean(score, name, design.sweeping, key, value) for value in sweep.values]
        plots.curve(axes, sweep.values, found, colour, name)
        plots.published(axes, [sweep.usual], [PUBLISHED[score, design.sweeping][smudc.SEVEN.index(name)]], colour)


def draw_parameters(design: Design, out: Path) -> None:
    with plots.figure(out / "smudc-parameters.png", 2, len(PARAMETERS) // 2, sharey=True) as grid:
        for axes, (key, sweep) in zip(grid.flat, PARAMETERS.items(), strict=True):
            draw_sweep(axes, design, key, "hamming", sweep.sets)
            axes.set(xlabel=f"{sweep.title}: {key}", xscale="log")
            axes.set_xticks(sweep.values, [f"{value:g}" for value in sweep.values])
            axes.minorticks_off()
            if sweep.advised:
                axes.axvspan(*sweep.advised, color="0.9", label="The paper's advice")
        for axes in grid[:, 0]:
            axes.set(ylabel=SCORES["hamming"])


def draw_data(design: Design, out: Path) -> None:
    panels = [("level", "hamming"), *(("labelled", score) for score in SCORES)]
    with plots.figure(out / "smudc-data.png", 1, len(panels)) as (row,):
        for axes, (key, score) in zip(row, panels, strict=True):
            draw_sweep(axes, design, key, score, FOUR)
            axes.set(xlabel=SWEEPS[key].title, ylabel=SCORES[score], xticks=SWEEPS[key].values)


def draw_convergence(design: Design, out: Path) -> None:
    with plots.figure(out / "smudc-convergence.png", 2, len(FOUR), sharex=True) as grid:
        for name, loss, apart in zip(FOUR, *grid, strict=True):
            for axes, figure in ((loss, "hamming by hop"), (apart, "disagreement by hop")):
                if (found := design.mean(figure, name, "distributed")) is not None:
                    plots.curve(axes, HOPS, found, plots.COLOURS[1], "Each site's own weights, by diffusion")
            if (limit := design.mean("hamming", name, "centralised")) is not None:
                loss.axhline(limit, color=plots.COLOURS[0], linestyle="--", label="Centralised")
            loss.set(title=name, xscale="log", xlim=(0.8, 400))
            apart.set(xlabel="Hops", ylim=(0, None))
        grid[0, 0].set(ylabel=SCORES["hamming"])
        grid[1, 0].set(ylabel="Distance from the sites' mean,\nas a share of the weights")


def main() -> None:
    arguments = parser(__doc__, list(smudc.SEVEN))
    arguments.add_argument("--table-only", action="store_true", help="leave out the sweeps")
    arguments.add_argument("--full", action="store_true", help="ten folds, and diffusion in the sweeps")
    arguments.add_argument("--repeats", type=int, default=1, help="each has its own noise, labels, folds and graph")
    options = arguments.parse_args()
    design = Design(Results(options.out / "smudc.jsonl"), options.full, options.repeats)
    for cell in () if options.draw else design.cells(options.sets, sweeps=not options.table_only):
        design.results.ensure(cell, partial(run, data=options.data))
    print(table(design))
    for draw in (draw_table, draw_parameters, draw_data, draw_convergence):
        draw(design, options.out)


if __name__ == "__main__":
    main()
