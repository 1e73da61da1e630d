"""What a private run promises, as figures and as a paragraph."""

import math

from hedgerow.numerics.intervals import Json
from hedgerow.numerics.noise import rho_of
from hedgerow.settings import Settings

_LARGEST_SPELLED_OUT = 14  # from about this epsilon, e to its power passes a million


def guarantee(settings: Settings, sites: int, honest_sites: int, shares: dict[str, float]) -> Json:
    """State the guarantee of a finished run, as the key `privacy` of metrics.json has it.

    Parameters
    ----------
    settings
        The run's settings, with its epsilon and delta.
    sites, honest_sites
        The number of sites, and the number whose noise is enough by itself.
    shares
        How the run's privacy loss was divided among its sums, by their tags.
    """
    epsilon, delta = settings.epsilon, settings.delta
    assert epsilon is not None
    unit = (
        f"one person at one site, which is all of its rows with one {settings.group!r}" if settings.group else "one row"
    )
    against = _adversary(sites, honest_sites)
    factor = (
        f"{math.ceil(100 * math.exp(epsilon)) / 100:,.2f}"
        if epsilon < _LARGEST_SPELLED_OUT
        else f"e to the power of {epsilon:g}"
    )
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


def _adversary(sites: int, honest_sites: int) -> str:
    if sites == 1:
        return "the coordinator"
    if honest_sites == 1:
        return "the coordinator, even together with all the other sites"
    colluding = sites - honest_sites
    return f"the coordinator, even together with any {'one' if colluding == 1 else colluding} of the other sites"
