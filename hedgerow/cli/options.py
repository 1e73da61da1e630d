"""The options that several commands share. Each stands for the run-config key of the same name."""

from collections.abc import Callable, Collection
from enum import StrEnum
from functools import partial
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any

import typer

from hedgerow.cli.job import JobRequest
from hedgerow.errors import BadInput


class Engine(StrEnum):
    """What runs a simulation."""

    EMBEDDED = "embedded"
    FLOWER = "flower"


def option(metavar: str | None, text: str, *flags: str, **style: Any) -> Any:
    """Declare an option with its help `text`. The `metavar` stands for its value there."""
    return typer.Option(*flags, metavar=metavar, help=text, **style)


# Each of these declares an option in one panel of a command's help.
_run = partial(option, rich_help_panel="Run", show_default=False)
_study = partial(option, rich_help_panel="Study", show_default=False)
_columns = partial(option, rich_help_panel="Columns", show_default=False)
_validation = partial(option, rich_help_panel="Validation", show_default=False)
_privacy = partial(option, rich_help_panel="Differential privacy", show_default=False)
_experiments = partial(option, rich_help_panel="Experiments", show_default=False)
_deployment = partial(option, rich_help_panel="With --federation", show_default=False)

WHERE = "Use only the rows that meet this comparison. Repeatable."
BY = "Also report each value of COL. Repeatable."
CHOSEN = "Says why each row was labelled. Rows marked `chosen` are not scored. Default: label_reason."
GROUP = "Identifies the patient, if one can have several rows. Its values stay at the site."
Many = list[str] | None
Text = str | None
Threshold = Annotated[float | None, option("P", "Predict the event from this probability, not the saved one.")]
Horizon = Annotated[float | None, option("T", "Give the risk of the event by this time, not the saved one.")]
Wait = Annotated[float | None, _deployment("SECONDS", "Wait this long for a lost site or coordinator.")]
Only = Annotated[Many, _deployment("SITE", "Run only at the sites so named. Repeatable.")]
Quorum = Annotated[int | None, _deployment("N", "Start with the sites that are there, if at least N.")]


# Every option of the commands that `job_command` makes, in the order of their help. Each is None unless it is given.
_OPTIONS: dict[str, Any] = {
    "target": Annotated[Many, _run("COL", "A column to predict. Repeat it for several.")],
    "outcome": Annotated[Text, _run("KIND", "What every target is: classes (the default), number or count.")],
    "event": Annotated[Many, _run("COL", "The target is a follow-up time, and COL says if the event ended it.")],
    "censored": Annotated[Many, _run("COL", "In place of --event: COL says that the row was censored.")],
    "competing": Annotated[Many, _run("VALUE", "This value of --event is a competing event. Repeatable.")],
    "entry": Annotated[Text, _run("COL", "The time at which a row comes under observation.")],
    "horizon": Annotated[float | None, _run("T", "For a follow-up time, give the risk by this time.")],
    "out": Annotated[Path | None, _run("DIR", "The folder to write the results in.")],
    "overwrite": Annotated[bool | None, _run(None, "Replace DIR once the run has succeeded.", "--overwrite")],
    "resume": Annotated[bool | None, _run(None, "Complete DIR's unfinished run.", "--resume")],
    "method": Annotated[Text, _run("NAME", "rvfl (the default), boosting, tabfedsl, smudc or glm.")],
    "engine": Annotated[Engine | None, _run("NAME", "What simulates the sites: embedded (the default) or flower.")],
    "federation": Annotated[
        Path | None, _run("DIR", "Run at real sites, not on FILES. DIR is the federation's folder.")
    ],
    "topology": Annotated[
        Text, _run("NAME", "The sites' links: complete (the default), ring, star, random or a file.")
    ],
    "seed": Annotated[int | None, _run("N", "Seeds every random choice.")],
    "keys": Annotated[
        Many, _run("KEY=VALUE", "Any key of docs/settings.md, such as preset=paper. Repeatable.", "--set")
    ],
    "where": Annotated[Many, _study("'COL>=18'", WHERE)],
    "by": Annotated[Many, _study("COL", BY)],
    "weight": Annotated[Text, _study("COL", "Sampling weights, or counts with --set weights=frequency.")],
    "reference": Annotated[Many, _study("COL=LEVEL", "glm: compare COL's other levels with this. Repeatable.")],
    "interaction": Annotated[Many, _study("A:B", "glm: add the product of two columns. Repeatable.")],
    "spline": Annotated[Many, _study("COL[=KNOTS]", "glm: let COL's effect bend, as a spline. Repeatable.")],
    "exposure": Annotated[Text, _study("COL", "glm: the time or size at risk, which makes a count a rate.")],
    "term": Annotated[Text, _study("TERM", "glm: also show each consenting site's own estimate of TERM.")],
    "impute": Annotated[int | None, _study("M", "glm: impute missing cells M times, and pool the estimates.")],
    "ignore": Annotated[Many, _columns("COL", "Leave a column out. Repeatable.")],
    "use": Annotated[Many, _columns("COL", "Read only the named columns as features. Repeatable.")],
    "categorical": Annotated[Many, _columns("COL", "Read a column's numbers as categories. Repeatable.")],
    "missing": Annotated[Many, _columns("[COL=]VALUE", "Read a value as missing. COL may be SITE/COL. Repeatable.")],
    "recode": Annotated[Many, _columns("COL:OLD,OLD=NEW", "Replace values in a column, or in SITE/COL. Repeatable.")],
    "derive": Annotated[Many, _columns("'NAME=EXPRESSION'", "Make a column, such as 'old=age>=65'. Repeatable.")],
    "real": Annotated[
        Many, _columns("COL[=VALUE]", "Overrule the data check on COL or SITE/COL: it is right. Repeatable.")
    ],
    "sd_suffix": Annotated[Text, _columns("SUFFIX", "Column x+SUFFIX holds the standard deviation of x.")],
    "columns": Annotated[Text, _columns("A,B,C", "The column names, for files without a header.")],
    "group": Annotated[Text, _validation("COL", GROUP)],
    "chosen": Annotated[Text, _validation("COL", CHOSEN)],
    "folds": Annotated[int | None, _validation("K", "Cross-validate in K folds. 1 holds out a fifth, and 0 nothing.")],
    "leave_site_out": Annotated[
        bool | None, _validation(None, "Score each site with a model of the other sites.", "--leave-site-out")
    ],
    "positive": Annotated[Text, _validation("CLASS", "The class that counts as the event.")],
    "threshold": Annotated[float | None, _validation("P", "Predict the event from this probability.")],
    "epsilon": Annotated[float | None, _privacy("E", "Make all that leaves a site differentially private.")],
    "codebook": Annotated[Text, _privacy("FILE", "The columns, ranges and categories that --epsilon needs.")],
    "rows": Annotated[int | None, _privacy("N", "Forecast whether this many labelled rows are enough.")],
    "site_column": Annotated[Text, _experiments("COL", "Split one file into a site for each value of COL.")],
    "sites": Annotated[int | None, _experiments("N", "Deal one file out to N simulated sites.")],
    "split": Annotated[Text, _experiments("NAME", "iid (the default), label-skew or dirichlet.")],
    "labelled": Annotated[float | None, _experiments("FRACTION", "Hide all but this share of the labels.")],
    "wait": Wait,
    "only": Only,
    "quorum": Quorum,
}
# The options of `check`, `describe` and `train`, and those that only training and its dry run add.
OF_ANY_STUDY = (
    *("target", "event", "censored", "horizon", "where", "by", "group", "chosen", "epsilon", "codebook"),
    *("out", "overwrite", "resume", "engine", "federation", "topology", "seed", "keys", "wait", "only", "quorum"),
    *("ignore", "use", "categorical", "missing", "recode", "derive", "real", "sd_suffix", "columns"),
    *("site_column", "sites", "split", "weight", "entry", "competing"),
)
OF_TRAINING = (
    *("outcome", "method", "reference", "interaction", "spline", "exposure", "term", "impute"),
    *("folds", "leave_site_out", "positive", "threshold", "labelled"),
)
_Files = Annotated[list[Path] | None, typer.Argument(help="The tables, one for each site.")]


def job_command(*names: str, **own: Any) -> Callable[[Callable[[JobRequest], None]], Callable[..., None]]:
    """Make a decorator that turns a function of a `JobRequest` into a command.

    Parameters
    ----------
    names
        The shared options that the command takes, besides the sites' files.
    own
        The annotation of each option that means something else in this command, by its name.
    """
    annotations = {"files": _Files} | {name: each for name, each in _OPTIONS.items() if name in names} | own
    parameters = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=each) for name, each in annotations.items()
    ]

    def decorate(act: Callable[[JobRequest], None]) -> Callable[..., None]:
        def command(**given: Any) -> None:
            act(_job_of(given))

        command.__name__, command.__doc__ = act.__name__, act.__doc__
        vars(command)["__signature__"] = Signature(parameters)  # Typer reads a command's options from this
        return command

    return decorate


def _job_of(given: dict[str, Any]) -> JobRequest:
    """Turn a command's options into the run-config keys of the same names."""
    flags = {name.replace("_", "-"): value for name, value in given.items() if _is_given(value)}
    if "overwrite" in flags and "resume" in flags:
        raise BadInput("Choose one of --overwrite, which starts again, and --resume, which goes on.")
    files, pairs = flags.pop("files", []), flags.pop("keys", [])
    engine, federation = flags.pop("engine", Engine.EMBEDDED), flags.pop("federation", None)
    if "out" in flags:
        flags["out"] = str(flags["out"])
    if flags.get("columns"):
        flags["columns"] = flags["columns"].split(",")
    return JobRequest(files, flags | parse_keys(pairs, flags), engine is Engine.FLOWER, federation)


def _is_given(value: object) -> bool:
    return value is not None and value is not False and value not in ((), [])


def parse_keys(pairs: list[str], flags: Collection[str]) -> dict[str, str]:
    """Read the KEY=VALUE pairs of `--set`. A key that is also among the `flags` is refused with `BadInput`."""
    keys = {}
    for pair in pairs:
        name, equals, value = (part.strip() for part in pair.partition("="))
        key = name.replace("_", "-")
        if not equals:
            raise BadInput(f"--set takes KEY=VALUE, not {pair!r}.")
        if key in flags:
            raise BadInput(f"{key!r} is given both by --{key} and by --set. Keep one.")
        is_quoted = value.startswith(("'", '"')) and value[0] == value[-1]
        keys[key] = value.strip("\"'") if is_quoted else value
    return keys
