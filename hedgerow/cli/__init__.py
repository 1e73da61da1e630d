"""The `hedgerow` command. Each subcommand imports what is heavy inside itself, so that `--help` is quick."""

from hedgerow.cli.commands import app, main

__all__ = ["app", "main"]
