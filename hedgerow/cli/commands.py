"""Lists the subcommands of `hedgerow`, and turns their errors into an exit status."""

import inspect
import io
import os
import signal
import sys
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperArgument, TyperGroup

from hedgerow import __version__
from hedgerow.cli import adapt, applying, export, federation, job_commands, labelling, private
from hedgerow.errors import BadInput, RunFailed

_FIRST_STEPS = """Each file is one site. To begin:

hedgerow check north.csv south.csv east.csv --target outcome

hedgerow train north.csv south.csv east.csv --target outcome --out run

`hedgerow COMMAND --help` explains a command's options."""


class _Commands(TyperGroup):
    """All the commands, with the help of their arguments, which Click 8.5 erases under the Typer that Flower allows."""

    def __init__(self, **attributes: Any) -> None:
        super().__init__(**attributes)
        _restore_help(self)


def _restore_help(command: Any) -> None:
    for subcommand in getattr(command, "commands", {}).values():
        _restore_help(subcommand)
    for parameter in command.params:
        if isinstance(parameter, TyperArgument):
            annotation = inspect.signature(command.callback).parameters[str(parameter.name)].annotation
            parameter.help = annotation.__metadata__[0].help


app = typer.Typer(
    cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, epilog=_FIRST_STEPS
)
app.command()(job_commands.check)
app.command()(job_commands.describe)
app.command()(job_commands.train)
app.command(rich_help_panel="Differential privacy")(private.codebook)
app.command()(applying.predict)
app.command()(job_commands.evaluate)
app.command()(adapt.adapt)
app.command()(export.export)
app.command()(applying.embed)
app.command(rich_help_panel="Labelling")(labelling.suggest)
app.command(rich_help_panel="Labelling")(labelling.merge)
app.add_typer(federation.app, name="federation", rich_help_panel="Deployment")
app.add_typer(federation.site_app, name="site", rich_help_panel="Deployment")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"hedgerow {__version__}")
        raise typer.Exit


@app.callback()
def hedgerow(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Train models, estimate effects and describe cohorts across sites that may not pool their rows."""


def main() -> None:
    """Run the command. It exits 0 on success, 2 for bad input and 1 for a failed run."""
    os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that child processes are ended too
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # an ASCII terminal must not fail on a user's accents
    try:
        app(prog_name="hedgerow")
    except RunFailed as error:
        _stop(error, 1)
    except (BadInput, OSError) as error:
        _stop(error, 2)


def _stop(error: Exception, status: int) -> NoReturn:
    print(f"Error: {error}", file=sys.stderr)
    sys.exit(status)
