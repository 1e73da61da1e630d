"""Run-config keys that say what to do and where, and have no bearing on the model."""

from typing import Literal

from pydantic import Field

from hedgerow.settings.common import Keys, Texts
from hedgerow.storage.owned import RUN


class Launch(Keys):
    """What a run does, and where. The commands set these keys, and a stock `flwr run` needs absolute paths."""

    job: Literal["train", "check", "evaluate", "describe"] = Field("train", description="What the sites do.")
    files: Texts = Field((), description="A simulation's data files. A deployed site refuses a run that names any.")
    out: str | None = Field(None, description="The run folder. Unset: `runs/flower-<run id>`.")
    overwrite: bool = Field(False, description="Replace the run folder once the run has succeeded.")
    resume: bool = Field(False, description="Complete the unfinished run of this run folder.")
    model: str | None = Field(None, description="The run folder that `evaluate` scores.")
    members: Texts = Field((), description="The names of the sites that a deployed run waits for.")
    only: Texts = Field((), description="The only sites of a deployment that take part. Unset: all.")
    quorum: int | None = Field(
        None, ge=1, description="A deployed run starts with the sites that are there, if at least this many are."
    )
    wait: float = Field(
        0, ge=0, le=30 * 86400, description="Seconds for which a deployed run waits for a lost site or coordinator."
    )
    run: str | None = Field(None, pattern=f"^{RUN}$", description="The name of a new run. Unset: its time and a code.")
    events: str | None = Field(None, description="A file to which the server appends its progress, as JSON lines.")
