"""About how much an ordinary run will make a site send, worked out from its own table before it has agreed."""

from dataclasses import dataclass, replace
from typing import Any

from hedgerow.disclosure.floor import Floor
from hedgerow.exchange.fixed_point import Vector
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site, evaluated
from hedgerow.jobs.check.subject import Subject
from hedgerow.jobs.check.tallies import talliers_of
from hedgerow.jobs.cost import cost_of_run
from hedgerow.jobs.job import Inputs
from hedgerow.jobs.schema.agreement import agree_schema
from hedgerow.jobs.schema.columns import plan_columns
from hedgerow.node.local import LocalSite
from hedgerow.storage.records import pack


@dataclass(eq=False)
class _Meter(Site):
    """A network of one, which adds up the sizes that its payloads would have among `masked_sites`."""

    masked_sites: int = 0
    sent: int = 0

    def _exchange(self, route: str, release: Release, payload: Any) -> Any:
        payload = evaluated(payload)
        if route == "sum":
            vector = Vector(self.masked_sites)
            vector.add(release.tag, payload, release.bound)
            self.sent += 8 * len(vector)
        elif route != "fedavg":
            self.sent += len(pack(payload))
        return super()._exchange(route, release, payload)


def expected_bytes(site: LocalSite, inputs: Inputs, sites: int) -> int:
    """Estimate the bytes that this site will send in an ordinary run among so many `sites`.

    Training is forecast as if every site had as many rows as this one. Other jobs are cheap enough to rehearse.
    """
    rehearsal = _Meter(site.name, floor=site.floor, masked_sites=sites if site.masked else 0)
    comparing = _bytes_to_compare(replace(inputs, table=site.job.roles(inputs.table))) if sites > 1 else 0
    if site.job.name != "train":
        site.job.run(rehearsal, inputs)
        return rehearsal.sent + comparing
    plan = plan_columns(inputs.introductions(), site.settings)
    agreement = agree_schema(rehearsal, inputs.table, plan, inputs.limits, site.settings.estimates_effects)
    own = agreement.schema
    network = replace(
        own,
        rows=own.rows * sites,
        targets=tuple(replace(target, counts=target.counts * sites) for target in own.targets),
        most_features=own.most_features and own.most_features * sites,
    )
    unmasked = cost_of_run(network, site.settings, 1 + agreement.use.design.fits)["bytes_per_site"]
    floats = unmasked - min(rehearsal.sent, unmasked)
    for_masks = floats if site.masked else 0  # a masked float takes two words
    return unmasked + for_masks + comparing


def _bytes_to_compare(inputs: Inputs) -> int:
    """Measure the counts by which the data check compares the sites, which a network of one does not send."""
    if inputs.model is None:
        subject = Subject.of_plan(inputs.table, plan_columns(inputs.introductions(), inputs.table.settings))
    else:
        subject = Subject.of_schema(inputs.table, inputs.model.schema, reports_features=False)
    vector = Vector()
    vector.add("counts", [each.tally() for each in talliers_of(subject, Floor(1))])
    return 8 * len(vector)
