"""A network of one whose sums get the noise of a whole network's, so that counting can be tried many times quickly."""

from dataclasses import dataclass

from hedgerow.exchange.perturbation import Perturbation
from hedgerow.exchange.site import Site, evaluated


@dataclass(eq=False)
class NoisySite(Site):
    sums: int = 0

    @staticmethod
    def seeded(seed):
        return NoisySite("north", perturbation=Perturbation(str(seed).encode(), rehearsed=True))

    def _exchange(self, route, release, payload):
        self.sums += 1
        term = evaluated(payload)
        return self.perturbation.share(release, term, str(self.sums), 0, 1) if release.per_row else term
