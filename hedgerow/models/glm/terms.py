"""The terms of a regression: a number, a level against its reference, or a product of two of those.

They are fitted with each number centred and scaled, which keeps timestamps exact, and reported in the file's own units.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from hedgerow.data.cells import in_order, name_key, natural, value_key
from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.errors import BadInput, listing, suggestion
from hedgerow.models.glm.settings import GLMSettings
from hedgerow.storage.records import Floats, record

INTERCEPT = "intercept"


@record(stored="Factor")
class Factor:
    """The schema's numeric column at `place` or, given a `level`, that level of its categorical column there."""

    place: int
    level: int | None = None

    @property
    def key(self) -> tuple[int, int | None]:
        return self.place, self.level

    def column(self, schema: Schema) -> str:
        return (schema.numeric if self.level is None else schema.categorical)[self.place].name

    def values(self, schema: Schema, rows: Rows, unknown_as_average: bool, wild: float) -> Floats:
        """A missing number stands at the centre. One beyond `wild` deviations is drawn in to its column's range."""
        if self.level is not None:
            codes, counts = rows.codes[:, self.place], schema.categorical[self.place].counts
            unknown = unknown_as_average * counts[self.level] / counts.sum()
            return np.asarray(np.where(codes < 0, unknown, codes == self.level))
        column, values = schema.numeric[self.place], rows.numbers[:, self.place]
        values = np.where(
            np.abs(values - column.centre) > wild * column.scale, values.clip(column.low, column.high), values
        )
        return np.asarray(np.nan_to_num((values - column.centre) / column.scale))


Term = tuple[Factor, ...]


def has_effects(schema: Schema) -> bool:
    """Whether each term has one effect on each target. On a target of more than two classes it has not."""
    return all(target.kind != "classes" or len(target.classes) == 2 for target in schema.targets)


def matrix_of(
    schema: Schema, rows: Rows, terms: Sequence[Term], unknown_as_average: bool = False, wild: float = np.inf
) -> Floats:
    """The rows as an array of shape (rows, terms). The intercept is the term of no factors."""
    matrix = np.ones((len(rows), len(terms)), order="F")
    for place, term in enumerate(terms):
        for factor in term:
            matrix[:, place] *= factor.values(schema, rows, unknown_as_average, wild)
    return matrix


def offsets_of(schema: Schema, rows: Rows, exposure: int | None) -> Floats:
    """The logarithm of each row's exposure over the mean one, which also stands for a missing cell."""
    if exposure is None:
        return np.zeros(len(rows))
    ratios = np.nan_to_num(rows.numbers[:, exposure] / schema.numeric[exposure].centre, nan=1.0)
    return np.asarray(np.log(np.maximum(ratios, 1e-100)))


@dataclass(frozen=True)
class Formula:
    """The terms that the settings make of a schema, for a run at so many `sites`.

    `spellings` has each level as the files spell it and in their order, by column.
    """

    schema: Schema
    settings: GLMSettings
    spellings: Mapping[str, Mapping[str, str]]
    sites: int = 1

    @property
    def stratified(self) -> bool:
        """Whether each site has its own intercept, or baseline hazard.

        By default it has, since differences between sites would otherwise pass for effects. Sites that were dealt from
        one file differ only by the dealing, and a crude rate has no effect to adjust.
        """
        if self.settings.status_columns:
            return True
        if self.settings.site_effects is not None:
            return self.settings.site_effects == "fixed"
        return self.sites > 1 and self.settings.sites is None and bool(self.factors)

    @cached_property
    def exposure(self) -> int | None:
        """The exposure's place among the numeric columns."""
        if (name := self.settings.exposure) is None:
            return None
        places = {name_key(column.name): at for at, column in enumerate(self.schema.numeric) if not column.part}
        if name_key(name) not in places:
            raise BadInput(f"--exposure needs a column of numbers, and {name!r} {self._absence(name)}")
        return places[name_key(name)]

    @cached_property
    def references(self) -> list[int]:
        """Each categorical column's reference level."""
        categorical = self.schema.categorical
        found = [self.level_order(place)[0] for place in range(len(categorical))]
        places = {name_key(column.name): place for place, column in enumerate(categorical)}
        for rule in self.settings.reference:
            splits = [(rule[:at], rule[at + 1 :]) for at, sign in enumerate(rule) if sign == "="]
            if not splits:
                raise BadInput(f"--reference {rule!r} is not of the form COL=LEVEL.")
            name, level = next((each for each in splits if name_key(each[0]) in places), splits[0])
            if name_key(name) not in places:
                raise BadInput(f"--reference needs a column of categories, and {name!r} {self._absence(name)}")
            if value_key(level) not in (levels := categorical[place := places[name_key(name)]].levels):
                spelled = [self.level_name(place, at) for at in self.level_order(place)]
                raise BadInput(
                    f"--reference {rule!r} names no level of the complete rows. They have {listing(spelled)}."
                )
            found[place] = levels.index(value_key(level))
        return found

    @cached_property
    def factors(self) -> dict[str, list[Factor]]:
        """Each column's, with the columns in the order of `use`, or else by name. A date counts in days."""
        found = {
            column.name: [Factor(place)]
            for place, column in enumerate(self.schema.numeric)
            if column.name == column.column and place != self.exposure
        }
        for place, (column, reference) in enumerate(zip(self.schema.categorical, self.references, strict=True)):
            found[column.name] = [Factor(place, level) for level in self.level_order(place) if level != reference]
        first = {key: at for at, key in enumerate(dict.fromkeys(map(name_key, self.settings.use)))}
        order = sorted(found, key=lambda name: (first.get(name_key(name), len(first)), natural(name_key(name))))
        return {name: found[name] for name in order}

    @cached_property
    def interactions(self) -> list[tuple[str, str]]:
        names, pairs = {name_key(name): name for name in self.factors}, dict[frozenset[str], tuple[str, str]]()
        for rule in self.settings.interaction:
            splits = [(rule[:at], rule[at + 1 :]) for at, sign in enumerate(rule) if sign == ":"]
            known = [each for each in splits if set(map(name_key, each)) <= names.keys()]
            if not known and len(splits) != 1:
                raise BadInput(f"--interaction {rule!r} is not of the form A:B, with two columns.")
            if not known:
                absent = next(name for name in splits[0] if name_key(name) not in names)
                raise BadInput(
                    f"--interaction needs two of the model's columns, and {absent!r} {self._absence(absent)}"
                )
            first, second = (names[name_key(name)] for name in known[0])
            if first == second and self.factors[first][0].level is not None:
                raise BadInput(f"--interaction {rule!r} crosses a category with itself. Name two columns.")
            pairs.setdefault(frozenset((first, second)), (first, second))
        return list(pairs.values())

    @cached_property
    def terms(self) -> list[Term]:
        """The intercept unless sites have their own, the columns' terms, and then the interactions'."""
        main: list[Term] = [(factor,) for own in self.factors.values() for factor in own]
        products = [term for pair in self.interactions for term in product(*(self.factors[name] for name in pair))]
        if self.stratified and not main:
            raise BadInput("The model has no term: the exposure is its only column. Add one, or drop site-effects.")
        return [*[()] * (not self.stratified), *main, *products]

    @cached_property
    def named_term(self) -> int | None:
        """The place of the term that the key `term` names. A column with a single term names it too."""
        if (name := self.settings.term) is None:
            return None
        for naming in (self.name, self.column):
            if (
                len(
                    found := [
                        at for at, term in enumerate(self.terms) if term and name_key(naming(term)) == name_key(name)
                    ]
                )
                == 1
            ):
                return found[0]
        names = [self.name(term) for term in self.terms if term]
        raise BadInput(
            f"--term {name!r} is not one term of the model.{suggestion(name, names)} They are {listing(names)}."
        )

    def level_order(self, place: int) -> list[int]:
        """A categorical column's levels in the files' own order, or else sorted."""
        column = self.schema.categorical[place]
        ranks = {key: rank for rank, key in enumerate(self.spellings.get(column.name, ()))}
        return sorted(in_order(column.levels), key=lambda level: ranks.get(column.levels[level], len(ranks)))

    def level_name(self, place: int, level: int) -> str:
        column = self.schema.categorical[place]
        return self.spellings.get(column.name, {}).get(column.levels[level], column.levels[level])

    def name(self, term: Term) -> str:
        """Such as `age`, `sex=male` or `age:sex=male`."""
        parts = (
            each.column(self.schema) + ("" if each.level is None else f"={self.level_name(each.place, each.level)}")
            for each in term
        )
        return ":".join(parts) or INTERCEPT

    def column(self, term: Term) -> str:
        """The column that a term comes from, or the two of an interaction."""
        return ":".join(factor.column(self.schema) for factor in term) or INTERCEPT

    @cached_property
    def to_file_units(self) -> Floats:
        """The matrix that takes the fitted coefficients to those of the numbers as the file has them.

        A fitted factor is `(x - centre) / scale`, so each term multiplies out into terms of fewer factors.
        """
        places = {tuple(sorted((f.key for f in term), key=str)): at for at, term in enumerate(self.terms)}
        matrix = np.zeros((len(self.terms),) * 2)
        for place, term in enumerate(self.terms):
            for parts in product(*map(self._multiplied_out, term)):
                lower = tuple(sorted((key for key, _ in parts if key is not None), key=str))
                if lower in places:  # a site's own intercept takes up the constant
                    matrix[places[lower], place] += np.prod([share for _, share in parts])
        return matrix

    def _multiplied_out(self, factor: Factor) -> list[tuple[tuple[int, int | None] | None, float]]:
        if factor.level is not None:
            return [(factor.key, 1.0)]
        column = self.schema.numeric[factor.place]
        return [(factor.key, 1 / column.scale), (None, -column.centre / column.scale)]

    def _absence(self, name: str) -> str:
        """The end of a sentence on why a column cannot play a part."""
        key, schema = name_key(name), self.schema
        if reasons := [reason for column, reason in schema.left_out.items() if name_key(column) == key]:
            return f"was left out, since {reasons[0]}."
        if key in (name_key(column.name) for column in schema.categorical):
            return "holds categories."
        if key in (name_key(column.name) for column in schema.numeric):
            return "holds numbers. If they are codes, add --categorical."
        return f"is not a column of the model.{suggestion(name, schema.columns)} If there is a --use, add it there."
