"""Stop a run with `--where` whose exact results would show whether the criteria keep one known person.

Suppose that one patient has an extreme cholesterol, or is the only one outside a large site to take some drug. Under
`--where sick=yes`, a regression would be refused, or its estimate would leap, just if he is sick. So such people are
looked for first, among all the rows, and the run is stopped whether or not the criteria keep them.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from hedgerow.data.rows import codes_of, numbers_of
from hedgerow.data.schema import Numeric, Schema
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Floor
from hedgerow.disclosure.tables import DOMINANCE, capped_counts
from hedgerow.disclosure.witnesses import whatever_else_is_asked
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.site import Site
from hedgerow.jobs.earlier_runs import Memory, stop_unless_approved
from hedgerow.jobs.inclusion import units_among
from hedgerow.outcomes.quantities.agreement import Quantity
from hedgerow.storage.records import Booleans, Integers

_SHARES = (1, 1 / 4)  # of the kept rows, whose sum of squares a far value would dominate


def stop_for_lone_values(site: Site, memory: Memory | None, table: Table, schema: Schema, of_features: bool) -> None:
    """Stop a run with criteria in which a few people, kept or not, have a far value or a level. It takes two rounds.

    Parameters
    ----------
    site, memory
        This site, and its memory if the sites stop runs that pick people out.
    table, schema
        Its rows that meet the criteria, and what the sites agreed of theirs.
    of_features
        Whether the run has exact totals of its features, and not only of its labels.

    Raises
    ------
    BadInput
        If such people are few in all or outside one site, and some site has not approved that.
    """
    targets: Sequence[object] = schema.targets
    numbers: list[Numeric | Quantity] = [target for target in targets if isinstance(target, Quantity)]
    numbers += [column for column in schema.numeric if of_features and not column.part]
    categories = schema.categorical if of_features else ()
    if memory is None or not table.settings.where or not (numbers or categories):
        return

    def cells() -> Iterator[tuple[str, int]]:
        for number in numbers:
            rows = whatever_else_is_asked(table, number.name)
            values = np.full(len(rows), np.nan)
            with suppress(BadInput):  # of rows that the run does not read
                values = numbers_of(rows, number.name)
            for share in _SHARES:
                is_far = (values - number.centre) ** 2 > DOMINANCE * share * schema.rows * number.scale**2
                yield number.name, units_among(rows, is_far)
            for level in number.knots if isinstance(number, Numeric) and len(number.knots) <= 2 else ():
                yield number.name, units_among(rows, values == level)
        for category in categories:
            rows = whatever_else_is_asked(table, category.name)
            codes = codes_of(rows, category.name, category.levels)
            yield from ((category.name, units_among(rows, codes == code)) for code in range(len(category.levels)))

    def own_counts() -> Integers:
        return np.array([count for _, count in cells()], np.int64)

    def own_flags() -> Booleans:
        others = counts - capped_counts(Site.alone(site.name), "", floor, own_counts)
        return floor.is_small(counts) | floor.is_small(others)

    def describe(are_few: Booleans) -> tuple[str, str]:
        names = dict.fromkeys(name for (name, _), few in zip(cells(), are_few, strict=True) if few)
        risk = (
            f"A few people, in all or outside one site, have an extreme value or a rare level of {listing(names)}. "
            "The results would show whether --where keeps them."
        )
        return risk, "Leave them out by a --where on that column, or join the level to another with --recode."

    floor = Floor(schema.floor)
    counts = capped_counts(site, "far values and levels before the criteria", floor, own_counts)
    stop_unless_approved(site, memory, "people who stand out before the criteria", own_flags, describe)
