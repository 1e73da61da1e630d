"""Each case brings up a federation, runs the default job or a long one, and returns a table's rows."""

import json
import os
import re
import shutil
import statistics
import time
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import tomli_w

from benchmarks import datasets
from hedgerow import load
from hedgerow.engines.services import environment_with
from tests.deployment.harness import REPOSITORY, Command, without_a_network
from tests.deployment.network import Network

Row = dict[str, Any]
EMPTY_ROUNDS = 7
JOBS = 3
FEDAVG_ROUNDS = 220
_WINDOW = 20
_STROKE_OUTCOME = "dead_or_dependent6m"
_OTHER_OUTCOMES = ["HOSPNUM", "dead14", "outcome6m", "days", "died"]


def hospitals(data: Path, scratch: Path) -> list[Row]:
    """The default job with the quick workers, against empty rounds of stock SuperNodes in the same federation."""
    with _federation(_hospitals(data), scratch, "--trusting") as network:
        jobs = [_timed_job(network, "num", f"run-{number}") for number in range(JOBS)]
        _check_model(network, "run-0", {"target": "num"})
        empty = _stock_empty_rounds(network)
    unit = statistics.median(empty)
    rows = [{"": f"A stock empty round ({min(empty):.1f} to {max(empty):.1f})", "Seconds": unit}]
    for number, job in enumerate(jobs, start=1):
        rows.append({"": f"Run {number}"} | job | {"Stock empty rounds": job["Seconds"] / unit})
    return rows


def twenty_sites(data: Path, scratch: Path, sites: int = 20) -> list[Row]:
    """The default job at the countries with the most patients in the International Stroke Trial."""
    tables = _countries(data, sites)
    with _federation(tables, scratch) as network:
        job = _timed_job(network, _STROKE_OUTCOME, "run")
        _check_model(network, "run", {"target": _STROKE_OUTCOME})
    return [{"Sites": len(tables), "Rows": sum(map(len, tables.values()))} | job]


def against(data: Path, scratch: Path, earlier: Path, sites: int = 20, runs: int = JOBS) -> list[Row]:
    """The default job of an earlier checkout and of this one, at the hospitals and at the trial's countries.

    Each has a federation of its own, while no other is running. The hospitals' figures are medians of `runs` runs.
    """
    studies = {"hospitals": (_hospitals(data), "num", runs), "trial": (_countries(data, sites), _STROKE_OUTCOME, 1)}
    rows = []
    for study, (tables, target, count) in studies.items():
        found = {}
        for version, checkout in {"earlier": earlier, "this": REPOSITORY}.items():
            (folder := scratch / f"{study}-{version}").mkdir()
            with environment_with({"PYTHONPATH": str(checkout)}), _federation(tables, folder) as network:
                jobs = [_timed_job(network, target, f"run-{number}") for number in range(count)]
            found[version] = {key: statistics.median(job[key] for job in jobs) for key in jobs[0]}
        found["ratio"] = {key: value / found["earlier"][key] for key, value in found["this"].items() if key != "Load"}
        rows += [{"": f"{study}, {len(tables)} sites: {version}"} | job for version, job in found.items()]
    return rows


def memory(data: Path, scratch: Path) -> list[Row]:
    """The resident megabytes of each site's processes, early and late in a long masked FedAvg."""
    tables = dict(list(_hospitals(data).items())[:3])
    keys = {"method": "tabfedsl", "rounds": FEDAVG_ROUNDS, "width": 64, "head-exchanges": 8}
    keys |= {"folds": 0, "baselines": False}
    peaks: dict[tuple[str, str], dict[int, int]] = defaultdict(dict)
    with _federation(tables, scratch) as network:
        processes = {name: _lasting_processes(site) for name, site in network.sites.items()}
        run = _train(network, "num", "run", *(f"--set={key}={value}" for key, value in keys.items()))
        while run.running:
            done = re.search(rf"(\d+) of {FEDAVG_ROUNDS}", run.lines[-1]) if run.lines else None
            for site, own in processes.items() if done else ():
                for role, resident in _resident(own):
                    seen = peaks[role, site]
                    seen[int(done[1])] = max(seen.get(int(done[1]), 0), resident)
            time.sleep(0.03)
        run.ends(0)
        _check_model(network, "run", keys | {"target": "num"})
    rows = []
    for (role, site), seen in sorted(peaks.items()):
        row: Row = {"Process": role, "Site": site}
        for first in (1, FEDAVG_ROUNDS // 2 - _WINDOW // 2 + 1, FEDAVG_ROUNDS - _WINDOW):
            peak = max(seen.get(number, 0) for number in range(first, first + _WINDOW))
            row[f"Rounds {first} to {first + _WINDOW - 1}"] = round(peak / 1e6, 1)
        rows.append(row)
    return rows


def _hospitals(data: Path) -> dict[str, pd.DataFrame]:
    return {name.removeprefix("heart-"): frame for name, frame in datasets.hospitals(data).items()}


def _countries(data: Path, count: int) -> dict[str, pd.DataFrame]:
    trial = datasets.read("multicentre/ist", data).drop(columns=_OTHER_OUTCOMES)
    countries = trial.pop("COUNTRY")
    return {f"site-{country}": trial[countries == country] for country in countries.value_counts().index[:count]}


@contextmanager
def _federation(tables: Mapping[str, pd.DataFrame], scratch: Path, *site_options: str) -> Iterator[Network]:
    """Its sites keep the rules that `site create` gives them, but wait for no approval."""
    files = {name: scratch / f"{name}.csv" for name in tables}
    for name, path in files.items():
        tables[name].to_csv(path, index=False)
    with ExitStack() as stack:
        network = Network(stack, scratch, files, *site_options)
        for name, site in network.sites.items():
            site.says("is connected")
            config = tomllib.loads((path := scratch / name / "site.toml").read_text("utf-8"))
            config.setdefault("policy", {})["require-approval"] = False
            path.write_text(tomli_w.dumps(config), "utf-8")
        yield network


def _train(network: Network, target: str, out: str, *options: str) -> Command:
    return network.hub.hedgerow("train", "--federation", "hub", "--target", target, "--out", out, *options)


def _timed_job(network: Network, target: str, out: str) -> Row:
    """`Seconds` run from the first message to the last reply. The CPU seconds are those of the whole command."""

    def used() -> np.ndarray:
        (link,) = (
            each for each in psutil.Process(network.coordinator.process.pid).children() if each.name() != "nginx"
        )
        at_sites = sum(map(_cpu_seconds, network.sites.values()))
        return np.array([sum(link.cpu_times()[:2]), _cpu_seconds(network.coordinator), at_sites / len(network.sites)])

    start, before = time.monotonic(), used()
    _train(network, target, out).ends(0)
    command, (link, coordinator, site) = time.monotonic() - start, used() - before
    metrics = json.loads((network.folder / out / "metrics.json").read_bytes())
    return {
        "Command, seconds": command,
        "Seconds": metrics["seconds"],
        "Rounds": metrics["rounds"],
        "Seconds a round": metrics["seconds"] / metrics["rounds"],
        "CPU seconds: SuperLink": link,
        "ServerApp and nginx": coordinator - link,
        "A site": site,
        "Load": os.getloadavg()[0],
    }


def _cpu_seconds(service: Command) -> float:
    """Of a service's processes, and of the workers that have ended."""
    total = 0.0
    top = psutil.Process(service.process.pid)
    for process in (top, *top.children(recursive=True)):  # with those that have ended and await their parent
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def _check_model(network: Network, out: str, keys: dict[str, Any]) -> None:
    """A model's id is a checksum of all that it holds."""
    assert json.loads((network.folder / out / "metrics.json").read_bytes())["masked"]
    expected = without_a_network([network.folder / name for name in network.files], keys).model
    assert load(network.folder / out).model_id == expected.model_id


def _stock_empty_rounds(network: Network) -> list[float]:
    """The seconds of each empty round but the first, in which the sites also fetch the app."""
    for site in network.sites.values():
        site.stop()
    for node in [network.start_stock_supernode(name) for name in network.sites]:
        node.says("SuperNode ID")
    (app := network.folder / "empty").mkdir()
    shutil.copy(Path(__file__).with_name("empty.py"), app)
    components = {"serverapp": "empty:server", "clientapp": "empty:client"}
    flower = {"publisher": "hedgerow", "components": components, "config": {"rounds": EMPTY_ROUNDS + 1}}
    project = {"project": {"name": "empty", "version": "1.0.0"}, "tool": {"flwr": {"app": flower}}}
    (app / "pyproject.toml").write_text(tomli_w.dumps(project))
    run = network.hub.start("flwr", "run", app, "--stream", FLWR_HOME="hub/flower").ends(0)
    rounds = re.findall(r"empty round at (\d+) sites: (\S+)", run.output)[1:]
    assert [int(sites) for sites, _ in rounds] == [len(network.sites)] * EMPTY_ROUNDS
    return [float(seconds) for _, seconds in rounds]


def _lasting_processes(site: Command) -> dict[str, psutil.Process]:
    (node,) = (service := psutil.Process(site.process.pid)).children()
    (template,) = node.children()
    return {"hedgerow site start": service, "SuperNode": node, "hedgerow-forks": template}


def _resident(processes: dict[str, psutil.Process]) -> Iterator[tuple[str, int]]:
    for role, process in processes.items():
        yield role, process.memory_info().rss
    template = processes["hedgerow-forks"].pid
    for worker in Path(f"/proc/{template}/task/{template}/children").read_text().split():
        with suppress(psutil.NoSuchProcess):
            yield "hedgerow-worker", psutil.Process(int(worker)).memory_info().rss
