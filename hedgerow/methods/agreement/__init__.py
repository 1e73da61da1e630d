"""Agree one schema, in three rounds after the sites have introduced their columns."""

from collections.abc import Callable

from hedgerow.data.schema import Schema
from hedgerow.data.table import Table
from hedgerow.errors import BadInput
from hedgerow.methods.agreement.categories import agree_categories
from hedgerow.methods.agreement.columns import Introduction, introduce, plan_columns
from hedgerow.methods.agreement.numbers import agree_numbers
from hedgerow.methods.site import Site

__all__ = ["Introduction", "agree_schema", "introduce"]


def agree_schema(site: Site, table: Table, introductions: Callable[[], dict[str, Introduction]]) -> Schema:
    """`introductions` gives every site's, by its name."""
    plan = site.shared(lambda: plan_columns(introductions(), table.settings))
    (numeric, rows, no_numbers), (categorical, targets, no_categories) = site.together(
        lambda: site.shared(agree_numbers, site, table, plan),
        lambda: site.shared(agree_categories, site, table, plan),
    )
    left_out = plan.left_out | no_numbers | no_categories
    if not numeric and not categorical:
        reasons = "".join(f" {name!r}: {reason}." for name, reason in list(left_out.items())[:5])
        raise BadInput(f"No column is left to learn from.{reasons}")
    return Schema(numeric, categorical, targets, rows, dict(sorted(left_out.items())))
