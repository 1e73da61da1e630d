"""The ServerApp: it reads the run config, serves the sites' exchanges and writes the run folder."""

import logging
from functools import partial
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from hedgerow.coordinator.events import Events
from hedgerow.coordinator.run import coordinate
from hedgerow.messages import to_record
from hedgerow.settings import resolve_run
from hedgerow.storage.records import pack

app = ServerApp()
logger = logging.getLogger("hedgerow")


@app.main()
def main(grid: Grid, context: Context) -> None:
    launch, settings = resolve_run(context.run_config)
    embedded = "embedded" in context.node_config
    out = launch.folder(context.run_id, embedded)
    run = partial(coordinate, grid, launch, settings, out, embedded)
    if embedded:
        context.state["result"] = to_record({"outcome": pack(run(logger.info))})
    elif launch.events:
        events = Events(Path(launch.events))
        try:
            events.finished(run(events.progress))
        except Exception as error:  # `flwr run` exits 0 whatever happens here
            events.failed(error)
            raise
    elif outcome := run(partial(print, flush=True)):
        for target, scores in outcome.metrics.get("scores", {}).items():
            print(f"Accuracy for {target}: {scores['accuracy']}")
        if out is not None:
            print(f"The run folder is {out.absolute()}")
