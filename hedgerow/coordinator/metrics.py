"""The coordinator's part of `metrics.json`: cost, network and audit trail."""

import platform
from collections import Counter
from dataclasses import replace
from importlib.metadata import version
from typing import cast

from hedgerow.coordinator.rounds import Session, Strategies
from hedgerow.errors import listing
from hedgerow.jobs.results import RunResult
from hedgerow.messages import Parts
from hedgerow.models.base import learner_of
from hedgerow.storage.records import unpack
from hedgerow.strategies import Consensus
from hedgerow.strategies.gossip import GossipStrategy

_MOST_LISTED_LINKS = 2000  # a complete graph has more from 64 sites on, and the list would swamp the file


def summarise(session: Session, strategies: Strategies, replies: list[Parts]) -> RunResult | None:
    """Take the result from the sites' last replies, and add the run's own figures to its metrics."""
    settings, saved, links = session.settings, session.saved, strategies["sum"].graph.links
    learner_of(settings.method)
    result, traces = cast(tuple[RunResult | None, dict[str, list[float]]], unpack(replies[0]["results"]))
    if result is None:
        return None
    if saved.fedavg:
        traces = {"FedAvg loss": [entry["loss"] for entry in saved.fedavg]} | traces
    rows_left_out = {
        name: unpack(reply["rows-left-out"])
        for name, reply in zip(session.names, replies, strict=True)
        if "rows-left-out" in reply
    }
    finished = dict(zip(session.names, (unpack(reply["finished"]) for reply in replies), strict=True))
    fingerprints = {name: fingerprint for name, (fingerprint, _) in finished.items()}
    withheld = {name: reason for name, (_, reason) in finished.items() if reason}
    of_sites = result.metrics
    reasons = of_sites.get("withheld", {}) | withheld
    metrics = of_sites | {
        "rounds": len(saved.traffic),
        "hops": sum(entry["hops"] for entry in saved.traffic),
        "bytes_per_site": max(saved.sent),
        "seconds": round(saved.seconds, 3),
        "run": saved.run,
        "masked": session.masked,
        "deployed": session.roster.deployed,
        "warnings": of_sites["warnings"] + _warnings(session, strategies.get("consensus"), fingerprints),
        "versions": {"python": platform.python_version()} | {p: version(p) for p in ("hedgerow", "flwr", "numpy")},
        "sites": [
            {"name": name, "fingerprint": fingerprints[name], "bytes": None if name in withheld else sent}
            for name, sent in zip(session.names, saved.sent, strict=True)
        ],
        "withheld": {name: reasons[name] for name in session.names if name in reasons},
        "network": {
            "topology": settings.topology,
            "link_count": len(links),
            "links": links.tolist() if len(links) <= _MOST_LISTED_LINKS else None,
        },
        "traffic": saved.traffic,
        "convergence": traces,
        "fedavg": saved.fedavg,
        "rows_left_out": {name: counts for name, counts in rows_left_out.items() if counts},
    }
    return replace(result, metrics=metrics)


def _warnings(session: Session, consensus: GossipStrategy | None, fingerprints: dict[str, str]) -> list[str]:
    warnings = []
    if isinstance(consensus, Consensus) and consensus.hops_needed > consensus.hops:
        remedy = "raise 'max-hops'" if consensus.link_failure else "set sum=chebyshev"
        warnings.append(
            f"Consensus needs {consensus.hops_needed} hops on this graph, but 'max-hops' is {consensus.hops}, so the "
            f"sites agreed less closely than 'sum-tolerance' asks. Add links, or {remedy}."
        )
    copies = Counter(fingerprints.values())
    twins = [name for name, own in fingerprints.items() if own and copies[own] > 1]
    if twins and not session.settings.shares_one_file and session.settings.target:
        warnings.append(f"The sites {listing(twins)} hold copies of one file, so held-out scores are too good.")
    if session.masked and len(session.names) == 2 and session.settings.epsilon is None:
        warnings.append("With two sites, masks hide a site's sums from the server, but not from the other site.")
    lost = sorted({name for entry in session.saved.fedavg for name in entry["lost"]})
    if lost:
        warnings.append(f"Some FedAvg rounds went on without site {listing(lost)}, which was lost at the time.")
    return warnings
