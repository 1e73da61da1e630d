"""What the noise costs the schema: `python -m benchmarks.schema`. Each figure is over many draws of the noise."""

import numpy as np
import pandas as pd

from hedgerow.counting.distributions import NumberColumn, count_numbers
from hedgerow.counting.levels import count_levels
from hedgerow.data.table import load_table
from hedgerow.disclosure.floor import Floor
from hedgerow.settings import Settings
from tests.counting.noisy_site import NoisySite
from tests.counting.test_distributions import COLUMNS

FLOOR, DRAWS = Floor(3), 400


def chance_to_be_named(rows: int, is_class: bool) -> float:
    """The share of the draws in which a category or a class of so many rows is named, among 60."""
    names = [f"x{draw}" for draw in range(DRAWS)]
    table = load_table(pd.DataFrame(dict.fromkeys(names, ["rare"] * rows + ["usual"] * (60 - rows))), Settings())
    found = count_levels(
        NoisySite.seeded(rows), table, None, names, 1, 256, FLOOR, classes=names if is_class else (), unspelled=names
    )
    return float(np.mean(["rare" in own.keys for own in found]))


def errors(rows: int) -> tuple[float, float]:
    """The errors that nine draws in ten stay within: of the centre or scale in deviations, and as rows clipped."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({f"x{at}": make(rng, rows) * 1.0 for at, make in enumerate([*COLUMNS.values()] * 25)})
    found = count_numbers(
        NoisySite.seeded(rows), load_table(frame, Settings()), None, [*map(NumberColumn, frame)], 4096
    )
    figures = []
    for values, own in zip(frame.to_numpy().T, found, strict=True):
        (low, high), moments = own.range(FLOOR), np.array([values.mean(), values.std()])
        error = np.abs(own.centre_and_scale(FLOOR) - moments).max() / values.std()
        figures.append([error, np.mean((values < low) | (values > high))])
    return tuple(np.quantile(figures, 0.9, axis=0))


def main() -> None:
    for rows in (1, 2, 3, 4, 5, 6, 7, 9, 12):
        category, of_a_class = (chance_to_be_named(rows, is_class) for is_class in (False, True))
        print(f"With {rows} rows, a category is named in {category:.1%} of the draws, and a class in {of_a_class:.1%}.")
    for rows in (30, 200, 5000):
        print("At {} rows, the centre and scale are within {:.2f}, and {:.1%} is clipped.".format(rows, *errors(rows)))


if __name__ == "__main__":
    main()
