"""The demo's table: Wisconsin diagnostic breast cancer (Wolberg, Street and Mangasarian), as scikit-learn bundles it.

`python -m hedgerow.data.demo FILE` writes it as CSV.
"""

import sys

import pandas as pd

TARGET = "diagnosis"


def demo_table() -> pd.DataFrame:
    """Load the table, with its classes by name in the column `TARGET`."""
    from sklearn.datasets import load_breast_cancer

    bundled = load_breast_cancer(as_frame=True)
    table: pd.DataFrame = bundled.data.assign(**{TARGET: bundled.target_names[bundled.target]})
    return table


if __name__ == "__main__":
    demo_table().to_csv(sys.argv[1], index=False)
