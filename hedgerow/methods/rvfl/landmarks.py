"""The kernel's landmarks, from one sum over every row, labelled or not."""

import numpy as np

from hedgerow.data.encoding import Rows
from hedgerow.methods.site import Site
from hedgerow.models.rvfl.backbone import MOST_FEATURE, Backbone, link_names
from hedgerow.models.rvfl.draws import Draws
from hedgerow.models.rvfl.inputs import Inputs
from hedgerow.models.rvfl.kernel import Kernel
from hedgerow.models.rvfl.ridge import Sums


def place_landmarks(site: Site, rows: Rows, inputs: Inputs, bare: Backbone, count: int, draws: Draws) -> Kernel | None:
    """Draw them from a Gaussian with the shape of the network's rows."""
    if not count:
        return None

    def own_term() -> Sums:
        links = (bare.link(encoded) for encoded, _ in inputs.chunks(rows, np.arange(len(rows))))
        return Sums.over(((link, np.zeros((link.shape[1], 0))) for link in links), bare.link_size, 0)

    gram, means, total = site.sum("covariance", own_term, inputs.schema.rows * MOST_FEATURE**2).about_mean()
    return Kernel.drawn(means, gram / total, draws.normal(count, link_names(inputs)))
