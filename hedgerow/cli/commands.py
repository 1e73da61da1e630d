"""Lists the subcommands of `hedgerow`, and turns their errors into an exit status."""

import io
import os
import signal
import sys
from typing import Annotated, NoReturn

import typer

from hedgerow import __version__
from hedgerow.cli import adapt, applying, export, federation, job_commands, labelling, private
from hedgerow.cli.options import OVERVIEW
from hedgerow.errors import BadInput, RunFailed

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, epilog=OVERVIEW)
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
