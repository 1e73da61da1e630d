"""Judge a deployed site's columns as its file has them, whatever a run calls them."""

from collections.abc import Callable

from hedgerow.data.cells import name_key
from hedgerow.data.criteria import side_columns
from hedgerow.data.original import columns_without_rules, header_is_a_row, own_names
from hedgerow.data.table import Table
from hedgerow.disclosure.identifiers import Identifiers, certain
from hedgerow.errors import BadInput, listing
from hedgerow.models.model import Model
from hedgerow.node.policy import Policy, refusal


def refuse_row_as_header(table: Table) -> None:
    """Column names go to the coordinator, in the greeting and in refusals, so they must not be someone's row."""
    given = {name_key(name) for names in table.settings.columns for name in names.split(",")}
    if not table.columns.keys() <= given and header_is_a_row(list(columns_without_rules(table).values())):
        raise BadInput(
            "The first row of its data file looks like data and not like column names. Add a header row.",
            f"The row starts {listing(map(table.spelling, table.columns), 3)}.",
        )


def admit_columns(policy: Policy, table: Table, model: Model | None, identifiers: Callable[[], Identifiers]) -> None:
    """Refuse a run that would read a column which the policy does not list. Only an identifier may group the rows."""
    if policy.columns is None:
        return
    allowed, names = set(map(name_key, policy.columns)), _header(table, "columns")
    keys = dict.fromkeys([*table.features, *read_by(table, model)])
    outside = {key for key in names if name_key(names[key]) not in allowed}
    if others := [names[key] for key in keys if key in outside]:
        way_out = "Leave such columns out with --ignore"
        if len(outside) < len(names):  # a row of data would hold none of the names that the site listed
            raise refusal("columns", f"it does not allow {listing(others)}. {way_out}")
        reason = f"it allows only {listing(policy.columns)}, and its file has none of them"
        raise refusal("columns", reason, f"The file has {listing(others)}.")
    group = table.settings.group
    if group and name_key(group) in outside and name_key(group) not in certain(identifiers()):
        raise refusal("columns", f"--group {group!r} is not among them, nor an identifier that the site finds or lists")


def require_declared(policy: Policy, table: Table, every_one: bool) -> None:
    """A declared identifier that matches no column would protect nothing, unnoticed."""
    if policy.identifiers:
        held = set(map(name_key, _header(table, "identifiers").values()))
        if every_one and (absent := [name for name in policy.identifiers if name_key(name) not in held]):
            raise refusal("identifiers", f"its file has no column {listing(absent)}. The site must correct the name")


def refuse_model(table: Table, model: Model, identifiers: Identifiers) -> None:
    """A model's scores and warnings would tell of the identifiers that it reads."""
    if read := [key for key in read_by(table, model) if key in certain(identifiers)]:
        raise BadInput(f"The model reads {listing(read)}, which is an identifier there. Train again without it.")


def read_by(table: Table, model: Model | None) -> list[str]:
    """A model reads its own columns, even those that the run ignores."""
    names = [*table.settings.label_columns, *table.deviation_columns.values(), *side_columns(table)]
    if model is not None:
        names += [*model.schema.columns, *(name for target in model.schema.targets for name in target.columns)]
    return list(dict.fromkeys(map(name_key, names)))


def _header(table: Table, rule: str) -> dict[str, str]:
    if (names := own_names(table)) is None:
        raise refusal(rule, "its file has no header, so the run could give any column any name. The site must add one")
    return names
