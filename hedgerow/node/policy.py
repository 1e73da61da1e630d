"""What a site allows: every rule of the `[policy]` in its `site.toml`.

The rules are checked on every message, before anything is computed. `ordinary.py` and `private.py` say which of them
apply to their kind of run, and in what order. Each `admit_` method returns nothing, or raises a `policy_refusal`.
"""

from collections.abc import Iterable
from typing import Self

from pydantic import Field, model_validator

from hedgerow.data.cells import name_key
from hedgerow.data.criteria import side_columns
from hedgerow.data.table import Table
from hedgerow.errors import listing, policy_refusal
from hedgerow.jobs.schema.limits import Limits
from hedgerow.models.model import Model
from hedgerow.settings.common import DEFAULT_FLOOR, Keys, Settings, Texts

# Beyond this, the noise on a count is under one row, so a private run would show what the floor hides.
LARGEST_UNBUDGETED_EPSILON = 10


class Policy(Keys):
    """The `[policy]` table of `site.toml`. A rule that is unset has its safe value. docs/privacy.md explains each."""

    require_masking: bool = True
    require_noise: bool = True
    min_sites: int = Field(default=3, ge=1)
    min_rows: int = Field(default=1, ge=1)
    min_labelled_rows: int = Field(default=1, ge=1)
    methods: Texts | None = None
    columns: Texts | None = None
    identifiers: Texts = ()
    min_category_count: int | None = Field(default=None, ge=1)
    max_levels: int | None = Field(default=None, ge=2)
    max_features_per_row: float | None = Field(default=None, gt=0)
    show_own_figures: bool = True
    allow_leave_site_out: bool = False
    allow_where: bool = True
    allow_singling_out: bool = False
    allow_going_on_without: bool = False
    installed_code_only: bool = True
    require_approval: bool = True
    require_differential_privacy: bool = False
    epsilon_budget: float | None = Field(default=None, ge=0.01, le=1e6)
    budget_delta: float = Field(default=1e-5, ge=1e-12, le=1e-3)
    colluding_sites: int = Field(default=1, ge=1, le=10_000)
    privacy_unit: str | None = None

    @model_validator(mode="after")
    def _check_budget(self) -> Self:
        if self.require_differential_privacy and self.epsilon_budget is None:
            raise ValueError("require-differential-privacy needs an epsilon-budget, or a run could choose any epsilon")
        return self

    @property
    def floor(self) -> int:
        """The lowest floor that a run may have, in rows of the whole network."""
        return self.min_category_count or DEFAULT_FLOOR

    @property
    def limits(self) -> Limits:
        """The rules that a job applies. Only a floor that the site has set itself applies to its own rows too."""
        return Limits(
            own_floor=self.min_category_count or 1,
            max_levels=self.max_levels,
            max_features_per_row=self.max_features_per_row,
            min_sites=self.min_sites,
            may_be_left_out=self.allow_going_on_without,
            accepts_any_risk=self.allow_singling_out,
        )

    def admit_exact_totals(self) -> None:
        """Refuse a run without noise, if the site takes part only in private ones."""
        if self.require_differential_privacy:
            raise policy_refusal(
                "require-differential-privacy", "it takes part only in train or describe with --epsilon"
            )

    def admit_noise(self, settings: Settings) -> None:
        """Refuse a run that turns off the noise on working totals, if the site requires it."""
        if self.require_noise and not settings.perturb:
            raise policy_refusal("require-noise", "this run has perturb=false. Leave that setting out")

    def admit_undeclared(self, tag: str) -> None:
        """Refuse a sum that is declared neither as a working total nor as an exact one, if the site requires noise."""
        if self.require_noise:
            raise policy_refusal("require-noise", f"the method does not declare what one row adds to {tag!r}")

    def admit_network(self, sites: int, masked: bool) -> None:
        """Refuse a run with too few sites, or one that would send anything unmasked where the site requires masks."""
        self.admit_site_count(sites)
        if self.require_masking and not masked:
            raise policy_refusal("require-masking", "this run is not masked. Set masking=true, with two sites or more")

    def admit_floor(self, settings: Settings, names_categories: bool) -> None:
        """Refuse every setting that would let an exact figure of fewer rows than the floor leave.

        `names_categories` says whether the job names the values that it finds. One that brings a model does not.
        """
        if self.floor == 1:
            return
        if settings.min_category_count < self.floor:
            raise policy_refusal("min-category-count", f"set min-category-count={self.floor} or more")
        if settings.keep_rare_classes and names_categories:
            raise policy_refusal("min-category-count", "keep-rare-classes would name classes that fewer rows hold")

    def admit_epsilon(self, epsilon: float) -> None:
        """Refuse so little noise that it would undo the floor, unless the site has set a budget of its own."""
        most = LARGEST_UNBUDGETED_EPSILON
        if self.floor > 1 and self.epsilon_budget is None and epsilon > most:
            raise policy_refusal("epsilon-budget", f"it has set none, and so takes an --epsilon of at most {most}")

    def admit_subsets(self, settings: Settings) -> None:
        """Refuse the options that add up only some of the sites or rows, unless the site allows them."""
        if settings.leave_site_out and not self.allow_leave_site_out:
            raise policy_refusal("allow-leave-site-out", "it does not allow --leave-site-out")
        if settings.where and not self.allow_where:
            raise policy_refusal("allow-where", "it does not allow --where")
        if settings.derive and not self.allow_where:
            raise policy_refusal("allow-where", "it does not allow --derive, which can choose rows as --where does")

    def admit_rows(self, table: Table) -> None:
        """Refuse a table with too few rows."""
        if self.min_rows > max(len(table), 1):  # `--where` may leave a site no row
            raise policy_refusal("min-rows", f"it takes part only with at least {self.min_rows} rows")

    def admit_method(self, method: str) -> None:
        """Refuse a method that is not listed."""
        if self.methods is not None and method not in self.methods:
            raise policy_refusal("methods", f"it allows {listing(self.methods)}, and this run uses {method!r}")

    def admit_labels(self, table: Table, targets: Iterable[str]) -> None:
        """Refuse a target with a few labels, which the site's scores would give away. With none, there is no risk."""
        least = max(self.min_labelled_rows, table.settings.min_labelled_rows)
        if least == 1:
            return
        for name in targets:
            if name in table and 0 < table[name].count() < least:
                raise policy_refusal(
                    "min-labelled-rows", f"it takes part only with at least {least} labels in {name!r}"
                )

    def admit_site_count(self, sites: int) -> None:
        """Refuse a sum, or a FedAvg round, among too few sites."""
        if sites < self.min_sites:
            raise policy_refusal("min-sites", f"it needs {self.min_sites} sites in every sum, and this run has {sites}")


# The rules of `site create --trusting`. A simulated site has them too, since its rows are the user's own.
TRUSTING_RULES = {
    "installed-code-only": False,
    "require-approval": False,
    "require-masking": False,
    "require-noise": False,
    "min-sites": 1,
    "min-category-count": 1,
    "allow-leave-site-out": True,
    "allow-going-on-without": True,
    "allow-singling-out": True,
}


def columns_read_by(table: Table, model: Model | None) -> list[str]:
    """List the keys of the columns that a run reads besides its features. A model reads its own, even if ignored."""
    names = [*table.settings.label_columns, *table.settings.design_columns, *table.deviation_columns.values()]
    names += [*side_columns(table), *table.sources]
    if model is not None:
        names += [*model.schema.columns, *(name for target in model.schema.targets for name in target.columns)]
    return list(dict.fromkeys(map(name_key, names)))
