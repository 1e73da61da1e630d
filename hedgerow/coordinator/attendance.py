"""Which sites a run has, how long it waits for one that is missing, and when it may go on without one."""

import time
from collections.abc import Callable, Sequence

from flwr.serverapp import Grid

from hedgerow.coordinator.checkpoint import ServerCheckpoint
from hedgerow.coordinator.transport import SETTLE_SECONDS, Missing, SiteLost, await_nodes, names_of
from hedgerow.errors import BadInput, RunFailed, listing
from hedgerow.exchange.protocol import wrong_node_count
from hedgerow.formatting import counted
from hedgerow.settings import Launch, Settings
from hedgerow.strategies.places import CONNECT_SECONDS

MOST_FRUITLESS = 5  # losses in a row with no round gained, as when a site runs out of memory every time
_LOOK_SECONDS = 0.5  # between two looks at who is connected
_NOWHERE = (-1, 0)  # less than any session reaches, in rounds answered and rounds of FedAvg


class Attendance:
    """Keeps track of a run's sites across its sessions, under the keys `wait`, `only` and `quorum`.

    Attributes
    ----------
    invited
        The names of the sites that the run asked for. A simulation's nodes have none.
    sites
        Those that it still counts on.
    """

    def __init__(
        self, grid: Grid, launch: Launch, settings: Settings, embedded: bool, say: Callable[[str], None]
    ) -> None:
        self._grid, self._launch, self._settings, self._embedded, self._say = grid, launch, settings, embedded, say
        self.invited = self.sites = list(launch.only or launch.members)
        self._patience = max(0 if embedded else CONNECT_SECONDS, launch.wait)
        self._has_lost_a_site = False
        self._reached, self._fruitless = _NOWHERE, 0

    def nodes(self, saved: ServerCheckpoint) -> list[int]:
        """Wait for the nodes of the next session, and raise `SiteLost` if the run cannot do without those absent."""
        if not self.sites:
            nodes, names = self._whoever_comes(), names_of(self._grid)
            if not all(map(names.get, nodes)) or len(set(names.values())) < len(nodes):
                return nodes
            self.invited = self.sites = sorted(names[node] for node in nodes)
        quorum = self._launch.quorum
        if quorum is not None and quorum > len(self.invited):
            raise BadInput(f"--quorum is {quorum}, but the run has only {counted(len(self.invited), 'site')}.")
        if quorum is not None and saved.fingerprints:  # a run never takes in a site that it began without
            self.sites = [name for name in self.sites if name in saved.fingerprints]
        online = self._await_sites(None if saved.fingerprints else quorum)
        absent = [name for name in self.sites if name not in online]
        if absent:
            if quorum is not None and not saved.fingerprints and len(online) >= quorum:
                fault = "is not connected"
            else:
                verb = "connect again" if self._has_lost_a_site else "connect"
                waited = f"within {self._patience:g} seconds" if self._patience else "in time"
                fault = f"did not {verb} {waited}"
            self._leave_out(SiteLost(f"Site {listing(absent)} {fault}.", absent), saved)
        return [online[name] for name in self.sites]

    def recover(self, missing: Missing, saved: ServerCheckpoint, reached: tuple[int, int]) -> None:
        """Prepare to begin another session, or raise what ends the run. `reached` is how far the last one came."""
        self._fruitless = 1 if reached > self._reached else self._fruitless + 1
        self._reached = max(reached, self._reached)
        self._patience = wait = self._launch.wait
        if not self.sites:
            raise missing
        if not (isinstance(missing, SiteLost) and wait):
            self._leave_out(missing, saved)
        elif self._fruitless >= MOST_FRUITLESS:
            self._leave_out(missing.further(f"That has happened {MOST_FRUITLESS} times with no round gained."), saved)
        else:
            self._has_lost_a_site = True
            self._say(f"{missing} The run waits up to {wait:g} seconds, and then resumes by itself.")
            time.sleep(min(wait, 2**self._fruitless - 2))  # no pause at first, and then ever longer ones

    def _whoever_comes(self) -> list[int]:
        launch, settings = self._launch, self._settings
        if self._embedded:
            return list(self._grid.get_node_ids())
        expected = settings.sites or (len(launch.files) if len(launch.files) > 1 else None)
        nodes = await_nodes(self._grid, expected)
        if not nodes:
            raise RunFailed(f"No node connected within {CONNECT_SECONDS} seconds.")
        if expected is not None and len(nodes) != expected:
            raise wrong_node_count(expected, len(nodes))
        return nodes

    def _await_sites(self, enough: int | None) -> dict[str, int]:
        """Give the nodes by name, once all are there, or `enough` are and no more are coming, or time is up."""
        start = changed = time.monotonic()
        before: dict[str, int] | None = None
        while True:
            now = time.monotonic()
            online = {name: node for node, name in names_of(self._grid).items() if name in self.sites}
            if len(online) == len(self.sites) or now - start >= self._patience:
                return online
            if online != before:
                before, changed = online, now
                self._say(f"Waiting for site {listing(name for name in self.sites if name not in online)} to connect")
            if enough is not None and len(online) >= enough and now - changed > SETTLE_SECONDS:
                return online
            time.sleep(_LOOK_SECONDS)

    def _leave_out(self, missing: Missing, saved: ServerCheckpoint) -> None:
        """Go on without these sites if the quorum and their consent allow it, and otherwise raise `missing`."""
        quorum, left = self._launch.quorum, [name for name in self.sites if name not in missing.sites]
        if quorum is None or len(left) == len(self.sites):
            raise missing
        if len(left) < quorum:
            raise missing.further(f"That leaves {counted(len(left), 'site')}, and --quorum is {quorum}.")
        if saved.fingerprints:
            unmasks = self._settings.masks(True, len(self.sites)) and not self._settings.masks(True, len(left))
            self._require_consent(missing, saved.consenting, unmasks)
            saved.start_again_without(missing.sites)
        how = "starts again" if saved.fingerprints else "goes on"
        self._say(f"{missing} The run {how} without it, at {counted(len(left), 'site')}.")
        self.sites, self._fruitless, self._reached = left, 0, _NOWHERE

    def _require_consent(self, missing: Missing, consenting: Sequence[str], unmasks: bool) -> None:
        if self._settings.epsilon is not None:
            raise missing.further("With other sites, a private run costs its epsilon again. Start anew with --only.")
        unwilling = [name for name in missing.sites if name not in consenting]
        if unwilling:
            raise missing.further(
                f"Site {listing(unwilling)} has contributed to the run, so totals without it would give its own sums "
                "away. Its policy does not set `allow-going-on-without`."
            )
        if unmasks:
            raise missing.further("The run is masked, and the other sites are too few for it to stay so.")
