"""From a user's keys to what Flower needs: a run config of scalars, and a number of nodes."""

import json
from collections.abc import Mapping
from typing import Any

from flwr.app import UserConfig

from hedgerow.errors import BadInput
from hedgerow.settings import Settings, resolve_run


def scalar_config(config: Mapping[str, Any]) -> UserConfig:
    """The keys that were given, checked and typed, with lists as JSON."""
    launch, settings = resolve_run(config)
    given = {key.replace("_", "-") for key in config}
    return {
        key: json.dumps(value) if isinstance(value, list) else value
        for key, value in (launch.as_config() | settings.as_config()).items()
        if key in given and value is not None
    }


def count_sites(files: int, settings: Settings) -> int:
    """How many sites a simulation has."""
    if files == 0:
        raise BadInput("Give at least one data file.")
    if files > 1 and settings.sites not in (None, files):
        raise BadInput(
            f"--sites deals out one file, but {files} were given, each of which is a site. Leave --sites out."
        )
    return settings.sites or files
