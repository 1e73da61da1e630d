"""The demo's table: Alpaydin and Kaynak's handwritten digits, as scikit-learn bundles them, with few of their labels.

`python -m hedgerow.data.demo FILE` writes it as CSV.
"""

import sys

import numpy as np
import pandas as pd

TARGET = "digit"
LABELS = 450


def demo_table() -> pd.DataFrame:
    """Load the 1,797 images of 8 by 8 pixels. A random `LABELS` of them have their digit in the column `TARGET`."""
    from sklearn.datasets import load_digits

    bundled = load_digits(as_frame=True)
    pixels: pd.DataFrame = bundled.data.astype(int)
    is_labelled = np.random.default_rng(0).permutation(len(pixels)) < LABELS
    return pixels.assign(**{TARGET: bundled.target.astype("Int64").where(is_labelled)})


if __name__ == "__main__":
    demo_table().to_csv(sys.argv[1], index=False)
