"""Exact diffusion (Yuan, Ying, Zhao and Sayed, 2019): adapt, correct, then combine.

Plain diffusion combines the adapted weights as they are. That is one hop of mixing, and it stops short of the pooled
solution by an amount in proportion to the step size.
"""

from collections.abc import Callable

from hedgerow.storage.records import Floats


def correct_and_combine(
    adapted: Floats, weights: Floats, previous: Floats, mix: Callable[[Floats], Floats], link_failure: float = 0.0
) -> tuple[Floats, Floats]:
    """The next `weights` and the next `previous`, after a local step from `weights` has led to `adapted`.

    `weights - previous` is the correction, which starts at zero and comes to cancel the site's own gradient at the
    pooled solution. Keeping half of the corrected weights makes the hop stable on any graph.

    Where links fail, the correction learns more slowly by the share that do. At full speed it would overshoot across a
    link that is seldom up, and diverge.
    """
    corrected = adapted + weights - previous
    combined = (corrected + mix(corrected)) / 2
    return combined, adapted + link_failure * (combined - corrected)
