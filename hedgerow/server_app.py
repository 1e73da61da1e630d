"""The ServerApp: it reads the run config, serves the sites' exchanges and writes the run folder."""

import logging
from functools import partial
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from hedgerow.coordinator.events import Events
from hedgerow.coordinator.run import coordinate
from hedgerow.jobs import JOBS
from hedgerow.jobs.results import RunResult
from hedgerow.messages import to_record
from hedgerow.outcomes import kind_of
from hedgerow.settings import resolve_run
from hedgerow.storage.records import pack

app = ServerApp()
logger = logging.getLogger("hedgerow")


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Coordinate one run, and hand its progress and result to whoever started it.

    That is the embedded engine in this process, a `hedgerow` command that follows a file of events, or a person at a
    stock `flwr run`.
    """
    launch, settings = resolve_run(context.run_config)
    embedded = "embedded" in context.node_config
    out = JOBS[launch.job].folder(launch, context.run_id, embedded)
    run = partial(coordinate, grid, launch, settings, out, embedded)
    if embedded:
        context.state["result"] = to_record({"result": pack(run(logger.info))})
    elif launch.events:
        events = Events(Path(launch.events))
        try:
            events.finished(run(events.progress))
        except Exception as error:  # `flwr run` exits 0 whatever happens here
            events.failed(error)
            raise
    else:
        result = run(partial(print, flush=True))
        if result is not None:
            _print_summary(result, out)


def _print_summary(result: RunResult, out: Path | None) -> None:
    for target, scores in result.metrics.get("scores", {}).items():
        kind = kind_of(result.schema)
        for key in (key for key in kind.compared if scores.get(key) is not None):
            bound = "at least " if key in scores.get("lower_bounds", ()) else ""
            print(f"{kind.formats[key].title} for {target}: {bound}{scores[key]}")
    if out is not None:
        print(f"The run folder is {out.absolute()}")
