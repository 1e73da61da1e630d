"""What is believed of the labels' noise before a fit weighs the evidence."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Noise:
    """The variance of a response of unit weight, as it is believed before the fit, on the strength of `rows`."""

    variance: float
    rows: float

    @property
    def is_known(self) -> bool:
        """Whether no table could change the belief."""
        return self == KNOWN_NOISE


KNOWN_NOISE = Noise(1.0, 1e9)
