"""What the commands share. Each option of `train` and `check` stands for the run-config key of the same name."""

import sys
from collections.abc import Callable, Collection, Iterable
from enum import StrEnum
from functools import partial
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from hedgerow.cli.job import Job
from hedgerow.errors import BadInput

OVERVIEW = """Options of check and train, which `hedgerow train --help` explains:

Run: --target --out --overwrite --resume --method --engine --federation --topology --seed --set

Outcome: --outcome --event --censored --horizon

Study: --where --by --reference --interaction --exposure --term

Columns: --ignore --use --categorical --missing --recode --real --sd-suffix --columns

Validation: --group --folds --leave-site-out --positive --threshold

Differential privacy: --epsilon --codebook --rows

Experiments: --site-column --sites --split --labelled

With --federation: --wait --only --quorum"""


class Engine(StrEnum):
    EMBEDDED = "embedded"
    FLOWER = "flower"


def option(metavar: str | None, text: str, *flags: str, **style: Any) -> Any:
    return typer.Option(*flags, metavar=metavar, help=text, **style)


_run, _study, _columns, _validation, _experiments = (
    partial(option, rich_help_panel=panel, show_default=False)
    for panel in ("Run", "Study", "Columns", "Validation", "Experiments")
)
_deployment = partial(option, rich_help_panel="With --federation", show_default=False)
WHERE, BY = "Use only the rows that meet this comparison. Repeatable.", "Also report each value of COL. Repeatable."
_privacy = partial(option, rich_help_panel="Differential privacy", show_default=False)
Many = list[str] | None
Text = str | None
Threshold = Annotated[float | None, option("P", "Predict the event from this probability, not the saved one.")]
Horizon = Annotated[float | None, option("T", "Give the risk of the event by this time, not the saved one.")]
Wait = Annotated[float | None, _deployment("SECONDS", "Wait this long for a lost site or coordinator.")]
Only = Annotated[Many, _deployment("SITE", "Run only at the sites so named. Repeatable.")]
Quorum = Annotated[int | None, _deployment("N", "Start with the sites that are there, if at least N.")]


def job_command(act: Callable[[Job], None], without: Collection[str] = ()) -> Callable[..., None]:
    """A command that takes these options, but for those it does `without`, and hands the job to `act`."""

    def command(
        context: typer.Context,
        files: Annotated[list[Path] | None, typer.Argument(help="The tables, one for each site.")] = None,
        target: Annotated[Many, _run("COL", "A column to predict. Repeat it for several.")] = None,
        outcome: Annotated[Text, _run("KIND", "What every target is: classes (the default), number or count.")] = None,
        event: Annotated[
            Many, _run("COL", "The target is a follow-up time, and COL says if the event ended it.")
        ] = None,
        censored: Annotated[Many, _run("COL", "In place of --event: COL says that the row was censored.")] = None,
        horizon: Annotated[float | None, _run("T", "For a follow-up time, give the risk by this time.")] = None,
        out: Annotated[Path | None, _run("DIR", "The run folder to write.")] = None,
        overwrite: Annotated[bool, _run(None, "Replace DIR once the run has succeeded.", "--overwrite")] = False,
        resume: Annotated[bool, _run(None, "Complete DIR's unfinished run.", "--resume")] = False,
        method: Annotated[Text, _run("NAME", "rvfl (the default), tabfedsl, smudc or glm.")] = None,
        engine: Annotated[Engine, _run("NAME", "embedded (the default), or flower for `flwr run`.")] = Engine.EMBEDDED,
        federation: Annotated[Path | None, _run("DIR", "Run at this federation's sites, not on FILES.")] = None,
        topology: Annotated[Text, _run("NAME", "complete (the default), ring, star, random or an edge file.")] = None,
        seed: Annotated[int | None, _run("N", "Seeds every random choice.")] = None,
        keys: Annotated[Many, _run("KEY=VALUE", "Any setting, such as preset=paper. Repeatable.", "--set")] = None,
        where: Annotated[Many, _study("'COL>=18'", WHERE)] = None,
        by: Annotated[Many, _study("COL", BY)] = None,
        reference: Annotated[
            Many, _study("COL=LEVEL", "glm: compare COL's other levels with this. Repeatable.")
        ] = None,
        interaction: Annotated[Many, _study("A:B", "glm: add the product of two columns. Repeatable.")] = None,
        exposure: Annotated[Text, _study("COL", "glm: the time or size at risk, which makes a count a rate.")] = None,
        term: Annotated[Text, _study("TERM", "glm: also show each consenting site's own estimate of TERM.")] = None,
        ignore: Annotated[Many, _columns("COL", "Leave a column out. Repeatable, as are the next five.")] = None,
        use: Annotated[Many, _columns("COL", "Read only the columns so named as features.")] = None,
        categorical: Annotated[Many, _columns("COL", "Read a column's numbers as codes.")] = None,
        missing: Annotated[Many, _columns("[COL=]VALUE", "Read a value as missing. COL may be SITE/COL.")] = None,
        recode: Annotated[Many, _columns("COL:OLD,OLD=NEW", "Replace values in a column, or in SITE/COL.")] = None,
        real: Annotated[Many, _columns("COL[=VALUE]", "Accept what the check doubts. COL may be SITE/COL.")] = None,
        sd_suffix: Annotated[Text, _columns("SUFFIX", "Column x+SUFFIX holds the standard deviation of x.")] = None,
        columns: Annotated[Text, _columns("A,B,C", "The column names, for files without a header.")] = None,
        group: Annotated[Text, _validation("COL", "Ties a patient's rows. Never sent, modelled or split.")] = None,
        folds: Annotated[int | None, _validation("K", "Folds. 1 holds out a fifth, and 0 scores nothing.")] = None,
        leave_site_out: Annotated[bool, _validation(None, "Score each site unseen.", "--leave-site-out")] = False,
        positive: Annotated[Text, _validation("CLASS", "The class that counts as the event.")] = None,
        threshold: Annotated[float | None, _validation("P", "Predict the event from this probability.")] = None,
        epsilon: Annotated[float | None, _privacy("E", "Make all that leaves a site differentially private.")] = None,
        codebook: Annotated[Text, _privacy("FILE", "The columns, ranges and categories that --epsilon needs.")] = None,
        rows: Annotated[int | None, _privacy("N", "Forecast whether this many labelled rows are enough.")] = None,
        site_column: Annotated[Text, _experiments("COL", "Split one file into a site for each value of COL.")] = None,
        sites: Annotated[int | None, _experiments("N", "Deal one file out to N simulated sites.")] = None,
        split: Annotated[Text, _experiments("NAME", "iid (the default), label-skew or dirichlet.")] = None,
        labelled: Annotated[float | None, _experiments("FRACTION", "Hide all but this share of the labels.")] = None,
        wait: Wait = None,
        only: Only = None,
        quorum: Quorum = None,
    ) -> None:
        if overwrite and resume:
            raise BadInput("Choose one of --overwrite, which starts again, and --resume, which goes on.")
        flags = context.params | {"out": out and str(out), "columns": columns and columns.split(",")}
        for own in ("files", "engine", "federation", "keys"):
            flags.pop(own, None)
        config = {key.replace("_", "-"): value for key, value in flags.items() if _is_given(value)}
        act(Job(files or [], config | parse_keys(keys or [], config), engine is Engine.FLOWER, federation))

    command.__doc__ = act.__doc__
    taken = [parameter for name, parameter in signature(command).parameters.items() if name not in without]
    vars(command)["__signature__"] = Signature(taken)
    return command


def _is_given(value: object) -> bool:
    return value is not None and value is not False and value not in ((), [])


def parse_keys(pairs: list[str], flags: dict[str, Any]) -> dict[str, str]:
    keys = {}
    for pair in pairs:
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise BadInput(f"--set takes KEY=VALUE, not {pair!r}.")
        if (key := key.replace("_", "-")) in flags:
            raise BadInput(f"{key!r} is given both by --{key} and by --set. Keep one.")
        keys[key] = value.strip("\"'") if value[:1] in "\"'" and value[:1] == value[-1:] else value
    return keys


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"Warning: {warning}", file=sys.stderr)
