"""Stores and finds the sites' adaptations: beside a simulation's run folder, or with a site's copy of the model."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from hedgerow.data.cells import value_key
from hedgerow.errors import BadInput, listing, suggestion
from hedgerow.formatting import argument
from hedgerow.models.adaptation import Adaptation
from hedgerow.models.model import Model
from hedgerow.run_folder.ownership import (
    ADAPTATION,
    ADAPTATION_ARRAYS,
    METRICS,
    MODEL,
    site_folder,
    site_roots,
    sites_beside,
)
from hedgerow.run_folder.stored import decode, encode, undamaged
from hedgerow.storage.files import write_atomically
from hedgerow.storage.records import join, record

_FIRST_FORMAT = 2  # of the stored formats, the first with adaptations
_MOST_SITES_LISTED = 40
_ADAPT_ANEW = "run `hedgerow adapt` on the site's labelled rows"


@record(stored="SiteAdaptation")
class SiteAdaptation:
    """An adaptation, with its site's name and the id of the one joint model that it corrects.

    `reading` has the keys of a deployed site's `site.toml` that say how its files are read.
    """

    site: str
    model_id: str
    adaptation: Adaptation
    reading: dict[str, Any]


class _RunRecord(NamedTuple):
    sites: list[str]
    deployed: bool
    run: str


def write_adaptation(stored: SiteAdaptation, folder: Path) -> None:
    """Write an adaptation's two files into its site's folder."""
    text, arrays = encode("adaptation", stored)
    write_atomically(folder / ADAPTATION, text)
    write_atomically(folder / ADAPTATION_ARRAYS, arrays)


@dataclass(frozen=True)
class StoredAdaptations:
    """The adaptations that a folder holds for its `model`. Each is read when it is asked for."""

    folder: Path
    model: Model

    @cached_property
    def own_site(self) -> str | None:
        """The deployed site whose own copy of the model this is, if any."""
        if (self.folder / METRICS).exists() or not (self.folder / ADAPTATION).exists():
            return None
        return self._read(self.folder).site

    @cached_property
    def sites(self) -> list[str]:
        """The names of the sites that the folder knows."""
        return self._run.sites if self.own_site is None else [self.own_site]

    def of(self, site: str) -> SiteAdaptation | None:
        """Read the adaptation of one of the `sites`, if the folder holds it."""
        # Those within the run folder come first, since nothing but their own run can have put them there.
        simulated = [site_folder(root, site) for root in reversed(site_roots(self.folder))]
        places = [self.folder] if site == self.own_site else simulated
        place = next((each for each in places if (each / ADAPTATION).exists()), None)
        if place is None:
            return None
        stored = self._read(place)
        if (stored.site, stored.model_id) != (site, self.model.model_id):
            raise BadInput(
                f"{place / ADAPTATION} adapts model {stored.model_id} to site {stored.site!r}, and not model "
                f"{self.model.model_id} to site {site!r}. Put back this run's own file, or {_ADAPT_ANEW}."
            )
        return stored

    def model_of(self, name: str) -> tuple[str, Model]:
        """Find the site that a user's `name` means, and give its name and its model.

        Raises
        ------
        BadInput
            If the folder has no model for that site. The message says where that model is, or how to get one.
        """
        if self.model.is_adapted:
            raise BadInput(f"The model in {self.folder} is already adapted to one site. Leave --site out.")
        reason = self._why_none()
        if reason:
            raise BadInput(f"{self.folder} holds no adapted model: {reason}. Leave --site out, or {_ADAPT_ANEW}.")
        site = self._named(name)
        stored = self.of(site)
        if stored is not None:
            return site, self.model.adapted(stored.adaptation).at_site(site, stored.reading)
        if len(self.sites) == 1 or not self.model.schema.targets:  # there was nothing to adapt
            return site, self.model.at_site(site)
        if self._run.deployed:
            raise BadInput(
                f"{self.folder} is the coordinator's copy, and an adapted model never leaves its site. At {site!r}, "
                f"run `hedgerow predict work/runs/{self._run.run} FILE --site {argument(site)} --out FILE.csv` on the "
                "copy in its work folder. Here, leave --site out to use the joint model."
            )
        raise BadInput(
            f"The adaptation of site {site!r} is not in {site_folder(sites_beside(self.folder), site)}. If the run "
            f"folder was moved or copied, bring that folder along. Otherwise {_ADAPT_ANEW}, or leave --site out to "
            "use the joint model."
        )

    @cached_property
    def _run(self) -> _RunRecord:
        if not (self.folder / METRICS).exists():
            return _RunRecord([], False, "")
        with undamaged(str(self.folder / METRICS), "train again"):
            metrics = json.loads((self.folder / METRICS).read_bytes())
            return _RunRecord([site["name"] for site in metrics["sites"]], metrics["deployed"], metrics["run"])

    def _why_none(self) -> str:
        if json.loads((self.folder / MODEL).read_bytes())["format"] < _FIRST_FORMAT:
            return "Hedgerow 0.1.0 trained it, and that release did not adapt models to sites"
        return "" if self.sites else f"its run had one site, or its {METRICS} or {ADAPTATION} was removed"

    def _named(self, name: str) -> str:
        alike = [name] if name in self.sites else [site for site in self.sites if value_key(site) == value_key(name)]
        if len(alike) == 1:
            return alike[0]
        if self.own_site is not None:
            raise BadInput(
                f"{self.folder} is the copy of site {self.own_site!r}, and holds only that site's adapted model. It "
                f"has none for {name!r}."
            )
        raise BadInput(
            f"The run in {self.folder} had no site {name!r}.{suggestion(name, self.sites)} Its sites are "
            f"{listing(self.sites, _MOST_SITES_LISTED)}. For a new site, {_ADAPT_ANEW}."
        )

    def _read(self, place: Path) -> SiteAdaptation:
        with undamaged(f"The adaptation in {place}", _ADAPT_ANEW):
            stored, arrays = decode("adaptation", place / ADAPTATION, place / ADAPTATION_ARRAYS)
            found: SiteAdaptation = join(stored["adaptation"], arrays)
        return found
