"""The coordinator's part of `metrics.json`: cost, network and audit trail."""

import platform
from collections import Counter
from importlib.metadata import version
from typing import cast

from hedgerow.coordinator.rounds import Session, Strategies
from hedgerow.disclosure.withholding import COVER
from hedgerow.errors import listing
from hedgerow.jobs.results import JobResult, RunResult
from hedgerow.messages import Parts
from hedgerow.models.base import learner_of
from hedgerow.report.metrics import metrics_of
from hedgerow.storage.records import unpack
from hedgerow.strategies import Consensus
from hedgerow.strategies.gossip import GossipStrategy

_MOST_LISTED_LINKS = 2000  # a complete graph has more from 64 sites on, and the list would swamp the file


def summarise(session: Session, strategies: Strategies, replies: list[Parts]) -> RunResult | None:
    """Take the result from the sites' last replies, and add the run's own figures to its metrics."""
    settings, saved, links = session.settings, session.saved, strategies["sum"].graph.links
    learner_of(settings.method)
    result, traces = cast(tuple[JobResult | None, dict[str, list[float]]], unpack(replies[0]["results"]))
    if result is None:
        return None
    if saved.fedavg:
        traces = {"FedAvg loss": [entry["loss"] for entry in saved.fedavg]} | traces
    rows_left_out = {
        name: unpack(reply["rows-left-out"])
        for name, reply in zip(session.names, replies, strict=True)
        if "rows-left-out" in reply
    }
    of_sites = metrics_of(result, settings)
    metrics = of_sites | {
        "rounds": len(saved.traffic),
        "hops": sum(entry["hops"] for entry in saved.traffic),
        "bytes_per_site": max(saved.sent),
        "seconds": round(saved.seconds, 3),
        "run": saved.run,
        "masked": session.masked,
        "deployed": session.roster.deployed,
        "warnings": of_sites["warnings"] + _warnings(session, strategies.get("consensus")),
        "versions": {"python": platform.python_version()} | {p: version(p) for p in ("hedgerow", "flwr", "numpy")},
        "sites": [
            {
                "name": member.name,
                "fingerprint": member.fingerprint,
                "bytes": None if member.name in session.withheld else sent,
            }
            for member, sent in zip(session.roster.members, saved.sent, strict=True)
        ],
        "withheld": _withheld(session, of_sites.get("withheld", {})),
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
    return RunResult(result.schema, metrics, result.findings, result.model, result.cohort)


def _withheld(session: Session, of_scores: dict[str, str]) -> dict[str, str]:
    """A site that was withheld from the greeting on keeps that reason, unless it was only covering for another."""
    reasons = session.withheld | of_scores | {name: why for name, why in session.withheld.items() if why != COVER}
    return {name: reasons[name] for name in session.names if name in reasons}


def _warnings(session: Session, consensus: GossipStrategy | None) -> list[str]:
    warnings = []
    if isinstance(consensus, Consensus) and consensus.hops_needed > consensus.hops:
        remedy = "raise 'max-hops'" if consensus.link_failure else "set sum=chebyshev"
        warnings.append(
            f"Consensus needs {consensus.hops_needed} hops on this graph, but 'max-hops' is {consensus.hops}, so the "
            f"sites agreed less closely than 'sum-tolerance' asks. Add links, or {remedy}."
        )
    prints = [member.fingerprint for member in session.roster.members]
    copies = Counter(prints)
    twins = [name for name, own in zip(session.names, prints, strict=True) if own and copies[own] > 1]
    if twins and not session.settings.shares_one_file and session.settings.target:
        warnings.append(f"The sites {listing(twins)} hold copies of one file, so held-out scores are too good.")
    if session.masked and session.settings.uses_neighbours:
        warnings.append("Only the exact sums were masked: consensus and diffusion cannot be.")
    if session.masked and len(session.names) == 2 and session.settings.epsilon is None:
        warnings.append("With two sites, masks hide a site's sums from the server, but not from the other site.")
    lost = sorted({name for entry in session.saved.fedavg for name in entry["lost"]})
    if lost:
        warnings.append(f"Some FedAvg rounds went on without site {listing(lost)}, which was lost at the time.")
    return warnings
