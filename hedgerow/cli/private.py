"""`hedgerow codebook`, and the forecast that `check` makes under differential privacy. Neither asks any site."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from hedgerow.cli.job import JobRequest
from hedgerow.cli.options import job_command, option
from hedgerow.errors import BadInput
from hedgerow.formatting import counted

if TYPE_CHECKING:
    from hedgerow.settings import Settings


@job_command(
    *("target", "outcome", "keys", "group", "site_column"),
    *("ignore", "use", "categorical", "missing", "recode", "columns"),
    out=Annotated[Path | None, option("FILE.toml", "The codebook to write.", show_default=False)],
    overwrite=Annotated[bool | None, option(None, "Replace FILE.toml.", "--overwrite")],
)
def codebook(job: JobRequest) -> None:
    """Draft a codebook for --epsilon from a public or pilot table, and write it to --out. The draft is not private."""
    from hedgerow.data.harmonise import SiteReading
    from hedgerow.data.table import load_table
    from hedgerow.jobs.codebook import NOT_PRIVATE, draft
    from hedgerow.report.terminal import print_left_out
    from hedgerow.settings import resolve_run
    from hedgerow.storage.files import write_atomically

    launch, settings = resolve_run(job.config)
    if len(job.files) != 1 or launch.out is None:
        raise BadInput(
            "Give one table, and name the file to write, as in: hedgerow codebook pilot.csv --out codebook.toml"
        )
    if settings.outcome not in ("classes", "number"):
        raise BadInput(f"Differential privacy covers classes and numbers, and the outcome is {settings.outcome!r}.")
    out = Path(launch.out)
    if out.exists() and (not launch.overwrite or out.suffix.lower() != ".toml"):
        raise BadInput(f"{out} exists. Name another file or, to replace a .toml file, add --overwrite.")
    text, left_out = draft(load_table(job.files[0], settings, site=SiteReading(job.files[0].stem)))
    write_atomically(out, text.encode())
    print_left_out(left_out)
    print(f"Wrote {out}. {NOT_PRIVATE} If they need protection, replace those by what is known without them.")


def forecast(job: JobRequest) -> None:
    """Say whether so many rows are enough for the epsilon. No site is asked, so no budget is spent."""
    from hedgerow.jobs.private.forecast import LARGE_LOSS, SMALL_LOSS, Forecast
    from hedgerow.jobs.private.reading import prepared, training_columns
    from hedgerow.settings import resolve_run

    _, settings = resolve_run(prepared(job.config))
    columns = training_columns(settings)
    rows, sites = _count_rows(job, settings)
    shared = settings.masks(False, sites)
    expected = Forecast(settings, sites, shared)
    private, nearly_exact = expected.scores(rows)
    loss = nearly_exact - private
    if loss <= SMALL_LOSS:
        verdict = "large enough"
    elif loss <= LARGE_LOSS:
        verdict = "barely large enough"
    else:
        verdict = "too small"
    noise = ""
    if sites > 1:
        noise = " that share the noise" if shared else " that each add all the noise"
    people = counted(rows, "labelled " + ("person" if settings.group else "row"))
    print(f"A table of {people} at {counted(sites, 'site')}{noise} is {verdict} for epsilon {settings.epsilon:g}.")
    print(
        f"On made-up rows with the codebook's {counted(len(columns) - 1, 'column')}, the private model's "
        f"{expected.score_name} was {private:.3f}. It was {nearly_exact:.3f} with ample rows and next to no noise."
    )
    if loss > SMALL_LOSS:
        needed = expected.rows_needed(rows)
        more = f"About {needed:,} rows would be enough" if needed else "A thousand times the rows would not be enough"
        print(f"{more} to lose under {SMALL_LOSS}. Fewer columns, tighter ranges or a larger epsilon also help.")
    print("A rare class or weak columns need more rows than this. No site was asked, so no privacy budget was spent.")


def _count_rows(job: JobRequest, settings: "Settings") -> tuple[int, int]:
    """Count the labelled rows and the sites: as stated, or else in files that are on this machine anyway."""
    from hedgerow.data.criteria import included
    from hedgerow.jobs import JOBS
    from hedgerow.node.simulated import Simulation, name_files
    from hedgerow.report.terminal import warn
    from hedgerow.settings import Launch

    stated, sites = settings.as_config()["rows"], settings.sites or 1
    if job.federation is not None:
        from hedgerow.federation.folder import Federation

        sites = len(Federation.open(job.federation).sites())
    if not job.files:
        if stated is None:
            raise BadInput("With --epsilon, check asks no site. State the labelled rows of all sites with --rows N.")
        return stated, max(sites, 1)
    simulation = Simulation(Launch.model_validate({}), settings, name_files(job.files), JOBS["train"])
    rows, sites = 0.0, simulation.count_sites()
    for place in range(sites):
        table = included(simulation.coded_table(place, sites))
        warn(f"Site {simulation.site_name(place, sites)!r}: {note}" for note in table.notes())
        rows += table.person_weights()[table.filled(settings.target[0])].sum()
    return stated or max(round(rows), 1), sites
