"""A site's record of the FedAvg rounds that it has answered in a run.

A round's noise follows from the weights that it begins with. So a coordinator that could ask for one round again and
again, with slightly other weights, could average the noise away.
"""

import json

from hedgerow.errors import RunFailed
from hedgerow.exchange.protocol import Hello
from hedgerow.node.checkpoints import CheckpointStore

MOST_REPEATS = 3  # in a whole run. A resume needs one only if a lost site has changed an average.


def admit_fedavg_round(store: CheckpointStore, hello: Hello, place: str, number: int, start: str) -> None:
    """Note a round before the site trains in it.

    Parameters
    ----------
    store, hello
        The site's store for the run, and what opened the session.
    place, number
        Where the job asked for FedAvg, and the round's number.
    start
        A digest of what the round begins from. With the same one, a resume gets the same noise, and may have it freely.

    Raises
    ------
    RunFailed
        If the site has answered the round in this session, or has too often answered one again from other weights.
    """
    record = json.loads(store.rounds() or '{"answered": {}, "repeats": 0}')
    key = f"{hello.sites} {place} {int(number)}"  # a run that goes on without a site begins anew
    session, earlier = record["answered"].get(key, (None, start))
    if session == hello.session:
        raise RunFailed(f"It was asked for FedAvg round {number} twice in one session.")
    record["repeats"] += earlier != start
    if record["repeats"] > MOST_REPEATS:
        raise RunFailed(
            f"It was asked for FedAvg round {number} again from other weights, and has repeated {MOST_REPEATS} rounds "
            "of this run already. Start a new run."
        )
    record["answered"][key] = hello.session, start
    store.keep_rounds(json.dumps(record).encode())
