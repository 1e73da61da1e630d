"""What a private run promises, as figures and as a paragraph."""

import math

from hedgerow.numerics.intervals import Json
from hedgerow.numerics.noise import rho_of
from hedgerow.settings import Settings


def guarantee(settings: Settings, sites: int, honest_sites: int, shares: dict[str, float]) -> Json:
    """The `privacy` of metrics.json. The noise of any `honest_sites` is enough, and `shares` divide the loss."""
    epsilon, delta = settings.epsilon, settings.delta
    assert epsilon is not None
    unit = (
        f"one person at one site, which is all of its rows with one {settings.group!r}" if settings.group else "one row"
    )
    colluding = sites - honest_sites
    against = "the coordinator" + (
        ""
        if sites == 1
        else ", even together with all the other sites"
        if honest_sites == 1
        else f", even together with any {'one' if colluding == 1 else colluding} of the other sites"
    )
    factor = f"{math.ceil(100 * math.exp(epsilon)) / 100:,.2f}" if epsilon < 14 else f"e to the power of {epsilon:g}"
    statement = [
        f"Everything that this run sent from a site, and so every result of it, is differentially private with epsilon "
        f"{epsilon:g} and delta {delta:g}.",
        f"The unit of protection is {unit}: adding or removing one multiplies the probability of any result by at most "
        f"{factor}, plus delta.",
        f"A person with rows at several sites{'' if settings.group else ', or with several rows,'} is protected less.",
        f"The guarantee holds against every reader of the results and against {against}.",
        "It assumes that the sites run unaltered Hedgerow, and that the codebook was not made from the protected rows.",
        "It does not hide which sites took part or how long they took, and every further run on these rows adds to the "
        "privacy loss.",
    ]
    return {
        "epsilon": epsilon,
        "delta": delta,
        "rho": rho_of(epsilon, delta),
        "unit": unit,
        "against": against,
        "shared_noise": honest_sites > 1,
        "shares": {tag: round(share, 9) for tag, share in shares.items() if share},
        "statement": " ".join(statement),
    }
