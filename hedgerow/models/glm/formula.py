"""Reads the settings `use`, `reference`, `interaction`, `spline`, `exposure` and `term` as a model's named terms."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from hedgerow.data.cells import in_order, name_key, natural, value_key
from hedgerow.data.schema import Schema
from hedgerow.errors import BadInput, listing, suggestion
from hedgerow.models.glm.settings import GLMSettings
from hedgerow.regression.design import Absence, Factor, Term
from hedgerow.regression.splines import bends, usual_knots
from hedgerow.storage.records import Booleans

INTERCEPT = "intercept"


def has_effects(schema: Schema) -> bool:
    """Whether each term has one effect on each target. On a target of more than two classes it has not."""
    return all(target.kind != "classes" or len(target.classes) == 2 for target in schema.targets)


@dataclass(frozen=True)
class Formula:
    """The terms that a run's settings make of its schema.

    Its properties raise `BadInput` for a setting that names no column, level or term of the model.

    Attributes
    ----------
    schema, settings
        The agreed columns, and the run's keys.
    spellings
        For each categorical column, how the files spell each level, by its key and in the files' own order.
    sites
        How many sites take part.
    gaps
        In a model that only predicts, the columns that have a further term for a missing cell.
    """

    schema: Schema
    settings: GLMSettings
    spellings: Mapping[str, Mapping[str, str]]
    sites: int = 1
    gaps: Collection[str] = ()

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

    @property
    def has_distinct_sites(self) -> bool:
        """Whether the sites may differ by more than chance, or are taken to."""
        return self.sites > 1 and (self.stratified or self.settings.sites is None)

    @cached_property
    def terms(self) -> list[Term]:
        """The intercept unless sites have their own, the columns' terms, the interactions' and the gaps'."""
        intercept: list[Term] = [] if self.stratified else [()]
        main: list[Term] = [(factor,) for factors in self.factors.values() for factor in factors]
        products: list[Term] = [
            term for first, second in self.interactions for term in product(self.factors[first], self.factors[second])
        ]
        if not intercept and not main:
            raise BadInput("The model has no term: the exposure is its only column. Add one, or drop site-effects.")
        gapped = [factors[0] for name, factors in self.factors.items() if name in self.gaps]
        absences: list[Term] = [(Absence(each.place, None if each.level is None else 0),) for each in gapped]
        return [*intercept, *main, *products, *absences]

    @cached_property
    def factors(self) -> dict[str, list[Factor]]:
        """Each column's factors, with the columns in the order of `use`, or else by name. A date counts in days."""
        found = {name: [Factor(place)] for name, place in self._numbers.items()}
        for name, knots in self.knots.items():
            found[name] += bends(self.schema.numeric[self._numbers[name]], self._numbers[name], knots)
        for place, (column, reference) in enumerate(zip(self.schema.categorical, self.references, strict=True)):
            found[column.name] = [Factor(place, level) for level in self.level_order(place) if level != reference]
        ranks = {key: rank for rank, key in enumerate(dict.fromkeys(map(name_key, self.settings.use)))}
        order = sorted(found, key=lambda name: (ranks.get(name_key(name), len(ranks)), natural(name_key(name))))
        return {name: found[name] for name in order}

    @cached_property
    def knots(self) -> dict[str, tuple[float, ...]]:
        """The knots of each column that has a spline."""
        return dict(self._read_spline(*pair) for pair in self.settings.splines.items())

    @cached_property
    def holds(self) -> Booleans:
        """Whether each term, in a row, has a factor of each column of `factors`."""
        held = [{factor.column(self.schema) for factor in term} for term in self.terms]
        return np.array([[name in own for name in self.factors] for own in held], bool)

    @cached_property
    def exposure(self) -> int | None:
        """The exposure's place among the numeric columns."""
        name = self.settings.exposure
        if name is None:
            return None
        places = {name_key(column.name): place for place, column in enumerate(self.schema.numeric) if not column.part}
        if name_key(name) not in places:
            raise BadInput(f"--exposure needs a column of numbers, and {name!r} {self._absence(name)}")
        return places[name_key(name)]

    @cached_property
    def references(self) -> list[int]:
        """Each categorical column's reference level."""
        chosen = dict(map(self._read_reference, self.settings.reference))
        return [chosen.get(place, self.level_order(place)[0]) for place in range(len(self.schema.categorical))]

    @cached_property
    def interactions(self) -> list[tuple[str, str]]:
        """The pairs of columns whose products are terms. A pair that is named twice counts once."""
        pairs: dict[frozenset[str], tuple[str, str]] = {}
        for pair in map(self._read_interaction, self.settings.interaction):
            pairs.setdefault(frozenset(pair), pair)
        return list(pairs.values())

    @cached_property
    def named_term(self) -> int | None:
        """The place of the term that the key `term` names. A column with a single term names it too."""
        name = self.settings.term
        if name is None:
            return None
        terms = {place: term for place, term in enumerate(self.terms) if term}
        for name_of in (self.name, self.column):
            matches = [place for place, term in terms.items() if name_key(name_of(term)) == name_key(name)]
            if any(factor.column(self.schema) in self.knots for place in matches for factor in terms[place]):
                raise BadInput(f"--term {name!r} is part of a spline, whose terms mean nothing alone. Choose another.")
            if len(matches) == 1:
                return matches[0]
        names = [self.name(term) for term in terms.values()]
        raise BadInput(
            f"--term {name!r} is not one term of the model.{suggestion(name, names)} They are {listing(names)}."
        )

    def level_order(self, place: int) -> list[int]:
        """A categorical column's levels in the files' own order, or else sorted."""
        column = self.schema.categorical[place]
        ranks = {key: rank for rank, key in enumerate(self.spellings.get(column.name, ()))}
        return sorted(in_order(column.levels), key=lambda level: ranks.get(column.levels[level], len(ranks)))

    def level_name(self, place: int, level: int) -> str:
        """A level of a categorical column, as the files spell it."""
        column = self.schema.categorical[place]
        return self.spellings.get(column.name, {}).get(column.levels[level], column.levels[level])

    def name(self, term: Term) -> str:
        """A term's name, such as `age`, `age'`, `sex=male` or `age:sex=male`."""
        return ":".join(map(self._factor_name, term)) or INTERCEPT

    def column(self, term: Term) -> str:
        """The column that a term comes from, or the two of an interaction."""
        return ":".join(factor.column(self.schema) for factor in term) or INTERCEPT

    def _factor_name(self, factor: Factor) -> str:
        column = factor.column(self.schema)
        if factor.level is None:
            return column + "'" * factor.order
        return f"{column}={self.level_name(factor.place, factor.level)}"

    @cached_property
    def _numbers(self) -> dict[str, int]:
        """The places of the numeric columns that have a term."""
        numeric = enumerate(self.schema.numeric)
        return {each.name: place for place, each in numeric if each.name == each.column and place != self.exposure}

    def _read_spline(self, name: str, knots: int | tuple[float, ...]) -> tuple[str, tuple[float, ...]]:
        """The column as the schema names it, and its knots."""
        places = {name_key(each): place for each, place in self._numbers.items()}
        if name_key(name) not in places:
            is_exposure = name_key(name) == name_key(self.settings.exposure or "")
            why = "is the --exposure." if is_exposure else self._absence(name)
            raise BadInput(f"--spline needs a column of numbers, and {name!r} {why}")
        column = self.schema.numeric[places[name_key(name)]]
        if isinstance(knots, int):
            knots = usual_knots(column, knots)
        elif column.part:
            raise BadInput(f"--spline takes only the number of knots for {name!r}, which holds dates.")
        elif not column.knots[0] < knots[1] <= knots[-2] < column.knots[-1]:
            raise BadInput(
                f"--spline needs the inner knots of {name!r} among its usual values, which lie between about "
                f"{column.knots[0]:g} and {column.knots[-1]:g}. Move them."
            )
        if not 2 < len(knots) <= len(column.knots):
            raise BadInput(
                f"{name!r} has too few common values for a spline with so many knots. Use --categorical, or at least 3 "
                "knots and no more than it has values."
            )
        return column.name, knots

    def _read_reference(self, rule: str) -> tuple[int, int]:
        """The places of the column and the level in `COL=LEVEL`."""
        places = {name_key(column.name): place for place, column in enumerate(self.schema.categorical)}
        splits = _splits(rule, "=")
        if not splits:
            raise BadInput(f"--reference {rule!r} is not of the form COL=LEVEL.")
        name, level = next((split for split in splits if name_key(split[0]) in places), splits[0])
        if name_key(name) not in places:
            raise BadInput(f"--reference needs a column of categories, and {name!r} {self._absence(name)}")
        place = places[name_key(name)]
        levels = self.schema.categorical[place].levels
        if value_key(level) not in levels:
            spelled = [self.level_name(place, each) for each in self.level_order(place)]
            raise BadInput(f"--reference {rule!r} names no level of the complete rows. They have {listing(spelled)}.")
        return place, levels.index(value_key(level))

    def _read_interaction(self, rule: str) -> tuple[str, str]:
        """The two columns in `A:B`, as the schema names them."""
        names = {name_key(name): name for name in self.factors}
        splits = _splits(rule, ":")
        known = [split for split in splits if set(map(name_key, split)) <= names.keys()]
        if not known and len(splits) != 1:
            raise BadInput(f"--interaction {rule!r} is not of the form A:B, with two columns.")
        if not known:
            absent = next(name for name in splits[0] if name_key(name) not in names)
            raise BadInput(f"--interaction needs two of the model's columns, and {absent!r} {self._absence(absent)}")
        first, second = (names[name_key(name)] for name in known[0])
        if first == second and self.factors[first][0].level is not None:
            raise BadInput(f"--interaction {rule!r} crosses a category with itself. Name two columns.")
        if first == second and first in self.knots:
            raise BadInput(f"--interaction {rule!r} squares a column that has a spline. Keep one of the two.")
        return first, second

    def _absence(self, name: str) -> str:
        """The end of a sentence on why a column cannot play a part."""
        key, schema = name_key(name), self.schema
        for column, reason in schema.left_out.items():
            if name_key(column) == key:
                return f"was left out, since {reason}."
        if key in (name_key(column.name) for column in schema.categorical):
            return "holds categories."
        if key in (name_key(column.name) for column in schema.numeric):
            return "holds numbers. If they are codes, add --categorical."
        return f"is not a column of the model.{suggestion(name, schema.columns)} If there is a --use, add it there."


def _splits(rule: str, sign: str) -> list[tuple[str, str]]:
    """Every way to cut a rule in two at a sign, which a column's name or a level may hold too."""
    return [(rule[:place], rule[place + 1 :]) for place, character in enumerate(rule) if character == sign]
