"""The exchanges of a regression under `--impute`: the imputations, the complete rows' fit, and Rubin's rules.

`regression/imputation.py` draws the cells, and `models/glm/imputed.py` says why only their mean is exact.
"""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np
from pandas.util import hash_array

from hedgerow.data.cells import name_key
from hedgerow.data.expressions import derivations
from hedgerow.disclosure.floor import count_units
from hedgerow.disclosure.gaps import are_enough, crowd_floor
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.formatting import argument
from hedgerow.models.glm.effects import Effects
from hedgerow.models.glm.fit.exact import find_effects, search_from
from hedgerow.models.glm.fit.lone_rows import first_products, fits_one_row, may_pick_out_one_row, picks_out_one_row
from hedgerow.models.glm.fit.support import Support
from hedgerow.models.glm.formula import Formula
from hedgerow.models.glm.imputed import ImputedRegression, PooledEffects, fields_of
from hedgerow.models.glm.site_regression import SiteRegression
from hedgerow.numerics.sums import symmetric
from hedgerow.outcomes import kind_of
from hedgerow.regression.exact import DAMPING, ExactSearch, cholesky
from hedgerow.regression.imputation import Gap, Imputer
from hedgerow.storage.records import Booleans, Floats, Integers

ROWS_PER_TERM = 3  # of the observed values behind an equation, and of the incomplete rows beside the complete ones
MOST_GROUP_ROWS = 2  # on average. With more, a person's other rows would say much of a missing value.
ROUGH_STEPS, MOST_STEPS = 3, 10  # of the complete rows' fit, which must not hold up the run for long
NOISE_SHARE = 0.01  # of an estimate's variance, under which the noise on the imputations' differences need not go
_COMPLETE = Release("complete rows, roughly", "counts", per_row=1)


def with_imputations(
    site: Site, regression: SiteRegression, columns: Collection[str], least_sites: int
) -> ImputedRegression:
    """Impute a regression's missing cells, and search for the complete rows' estimate in the same rounds.

    Parameters
    ----------
    site, regression
        This site, and the regression of all its rows, which have gaps. Each has the label.
    columns
        The columns in which some site has gaps.
    least_sites
        The fewest sites that any site's policy wants in a sum.

    Raises
    ------
    BadInput
        If one of the columns cannot be imputed.
    """
    imputer = site.cached("imputer", lambda: _imputer(site, regression, columns))
    is_complete = ~np.any(
        [np.zeros(len(imputer.rows), bool), *(np.isnan(gap.cells(imputer.rows)) for gap in imputer.gaps)], 0
    )
    values, (share, search) = site.together(
        lambda: site.once(imputer.run, site),
        lambda: site.shared(_search_complete, site, regression, imputer, is_complete, least_sites),
    )
    return ImputedRegression(
        **fields_of(regression, SiteRegression),
        imputation=lambda number: imputer.completed(values, slice(number, number + 1)),
        complete=_part(regression, is_complete, share),
        complete_search=search,
    )


def find_pooled_effects(site: Site, regression: ImputedRegression, search: ExactSearch) -> PooledEffects:
    """Take the final sums, and then those that show how the imputations' estimates differ, in one more round."""

    def of_complete_rows() -> Effects | None:
        if regression.complete_search is None:
            return None
        found = find_effects(site, regression.complete, regression.complete_search)
        return None if fits_one_row(site, found) else found

    def of_all_rows() -> tuple[Effects, Floats]:
        found = find_effects(site, regression, search)
        return found, _between(site, regression, found)

    (effects, between), complete = site.together(of_all_rows, of_complete_rows)
    return PooledEffects(**fields_of(effects, Effects), within=effects.covariances, between=between, complete=complete)


def _between(site: Site, regression: ImputedRegression, effects: Effects) -> Floats:
    """The covariances of the imputations' coefficients, less what the noise adds."""
    final, free, count = effects.final, effects.free, regression.formula.settings.imputations
    variance = 2 * final.likelihood.loss / max(final.rows, 1) if regression.family.has_dispersion else 1
    variance *= max(effects.dispersion.value, 1) if effects.dispersion else 1
    hessian = symmetric(final.likelihood.triangle) + DAMPING * effects.null + np.diag(effects.search.penalties)
    # The differences are random and add up to zero, so a reader gains from the root of their number.
    release = Release("estimates' differences", "moments", per_row=1, repeats=math.sqrt(count))

    # A large study can bear more noise, and so need not clip the few rows on which a rare level's estimate rests.
    units = min(max(final.units, 1), release.noise**2 / NOISE_SHARE)
    root = cholesky(hessian[np.ix_(free, free)]) * math.sqrt(max(variance, 1e-12) / units)
    whitening = np.asarray(np.linalg.solve(root, np.eye(len(free))[free]), np.float64)
    total = site.sum(release, lambda: regression.differences(effects.weights, whitening))
    # No direction's variance may be negative. Raising single terms' instead would spoil the contrasts of related ones.
    values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(total, rowvar=False)))
    whitened = (vectors * np.maximum(values - site.noise(release) ** 2, 0)) @ vectors.T
    _, unit = kind_of(regression.schema).label_scale(regression.target)
    spread = unit * effects.to_file_units @ effects.covariance[:, free] @ root
    return np.asarray(spread @ whitened @ spread.T)


def _imputer(site: Site, regression: SiteRegression, columns: Collection[str]) -> Imputer:
    formula, task, limit = regression.formula, regression.task, regression.limit
    settings, names = formula.settings, [name for name in formula.factors if name in columns]
    _require_imputable(formula, names)
    if limit and limit.rows > MOST_GROUP_ROWS:
        raise BadInput(
            f"--impute fills each row by itself, and {settings.group!r} has over {MOST_GROUP_ROWS} rows for each "
            "value, on average. Keep one row for each, fill in their values at the sites, or leave out --impute."
        )
    assert task.table is not None
    positions = task.table.positions.astype(np.uint64)
    return Imputer(
        task.schema,
        task.rows,
        [_gap(formula, name) for name in names],
        [term for term in formula.terms if term],
        regression.wild,
        regression.family,
        regression.sample(clipped=True),
        regression.null_curvature,
        settings.imputations,
        task.seed,
        has_site_intercepts=formula.has_distinct_sites,
        identities=hash_array(positions + np.uint64(0 if settings.shares_one_file else site.index << 40)),
        person_rows=limit.rows if limit else 1.0,
    )


def _require_imputable(formula: Formula, names: list[str]) -> None:
    """Refuse columns whose equations would contradict the model, or have too few values to rest on."""
    schema, derived = formula.schema, derivations(formula.settings.derive)
    lacking = {column.name: column.missing for column in schema.numeric}
    lacking |= {column.name: column.missing for column in schema.categorical}
    sources = {name: {name_key(name), *getattr(derived.get(name_key(name)), "sources", ())} for name in names}
    for name in names:
        if name in formula.knots or (name, name) in formula.interactions:
            low = schema.numeric[formula.factors[name][0].place]
            keep = argument(f"{name}>{'1000-01-01' if low.part else '-1e30'}")
            raise BadInput(
                f"--impute cannot fill {name!r}, whose effect bends: it imputes only numbers with a straight effect. "
                f"Cut it into bands with --derive, or keep only the rows that have it with --where {keep}."
            )
        related = [other for other in names if other != name and sources[name] & sources[other]]
        if related:
            raise BadInput(
                f"--impute cannot fill both {name!r} and {listing(related)}, since --derive ties them together and "
                "their imputed values would not agree. Keep one of them in the model."
            )
        if schema.rows - lacking[name] < ROWS_PER_TERM * (len(formula.terms) + 1):
            raise BadInput(
                f"--impute has too few values of {name!r} to impute the others from: it needs {ROWS_PER_TERM} for each "
                "of the model's terms. Leave that column out with --ignore, or choose fewer columns."
            )


def _gap(formula: Formula, name: str) -> Gap:
    categories = [column.name for column in formula.schema.categorical]
    return Gap(categories.index(name) if name in categories else formula.factors[name][0].place, name in categories)


def _part(regression: SiteRegression, rows: Booleans, share: float) -> SiteRegression:
    """The regression of some of the rows, which are about this share of the network's. Its noise is scaled to them."""
    schema, target = regression.schema, regression.target
    counts = (
        target.counts * share if target.counts.dtype.kind == "f" else np.ceil(target.counts * share).astype(np.int64)
    )
    schema = replace(schema, targets=(replace(target, counts=counts),), rows=math.ceil(schema.rows * share))
    return replace(regression, task=replace(regression.task, schema=schema), training=rows)


def _search_complete(
    site: Site, regression: SiteRegression, imputer: Imputer, is_complete: Booleans, least_sites: int
) -> tuple[float, ExactSearch | None]:
    """Give about the complete rows' share, and search for their estimate unless it would give someone away.

    Their sums, taken from those of all the rows, leave the sums of the incomplete ones. So both sets of rows must pass
    the checks that a regression of them alone would have to.
    """
    settings, family, terms = regression.formula.settings, regression.family, len(regression.formula.terms)
    person_rows, kept = (regression.limit.rows, regression.limit.kept) if regression.limit else (1.0, 1.0)

    def own_units() -> Integers:
        informs = [family.informs(each.sample()) for each in (replace(regression, training=is_complete), regression)]
        return np.asarray(count_units(1 - is_complete, 2, regression.task.groups) * informs)

    rows, enough, sites = site.together(
        lambda: site.sum(_COMPLETE, lambda: float(regression.sample(clipped=True).shares @ is_complete / person_rows)),
        lambda: are_enough(
            site, "complete rows and others", crowd_floor(settings.min_category_count, ROWS_PER_TERM * terms), own_units
        ),
        lambda: site.sum(
            Release("sites with such rows", "counts", exact="a count of sites"), lambda: 1 * (own_units() > 0)
        ),
    )
    share = float(np.clip(rows * person_rows / kept / regression.target.labelled, 1e-3, 1 - 1e-3))
    if not enough.all() or sites.min() < least_sites:
        return share, None

    def filled() -> SiteRegression:
        """The incomplete rows, with cells that are drawn at random and so pick nobody out."""
        task = replace(regression.task, rows=imputer.completed(imputer.start(site).values, slice(1)))
        return _part(replace(regression, task=task), ~is_complete, 1 - share)

    complete, incomplete = _part(regression, is_complete, share), site.cached("incomplete rows", filled)
    rough = complete.rough(share, 1)
    early, *passed = site.together(
        lambda: rough.advance(site, rough.start(), ROUGH_STEPS),
        lambda: site.shared(_stands_alone, site, complete),
        lambda: site.shared(_stands_alone, site, incomplete),
    )
    return share, search_from(site, complete, early.weights, MOST_STEPS) if all(passed) else None


def _stands_alone(site: Site, regression: SiteRegression) -> bool:
    """Say whether no term rests on a few of these rows, even once a site has subtracted its own."""
    support = Support(regression)

    def own_faults() -> Booleans:
        return np.array([support.faults_of_others(counts).any()])

    counts, products = site.together(lambda: support.count(site), lambda: first_products(site, regression))
    try:
        support.require(counts)
    except BadInput:
        return False
    (is_exposed,), is_in_doubt = site.together(
        lambda: site.anywhere("terms with few rows at the other sites", own_faults),
        lambda: may_pick_out_one_row(site, regression, products),
    )
    return not (is_exposed or (is_in_doubt and picks_out_one_row(site, regression, products)))
