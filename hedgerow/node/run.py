"""The steps in which an ordinary run and a private run differ at a site.

The handler and the gate call these steps without knowing which kind of run they have. `ordinary.py` and `private.py`
each implement them, and `handler.choose_run` picks one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

from hedgerow.data.table import Table
from hedgerow.exchange.perturbation import Perturbation
from hedgerow.exchange.protocol import Hello, Peer, Turn
from hedgerow.exchange.releases import Release
from hedgerow.exchange.replay import Ask
from hedgerow.exchange.site import Site
from hedgerow.jobs.job import Inputs
from hedgerow.jobs.results import JobResult
from hedgerow.jobs.schema.columns import Introduction
from hedgerow.messages import Parts
from hedgerow.models.base import learner_of
from hedgerow.models.model import Model
from hedgerow.node.local import LocalSite
from hedgerow.settings import Settings
from hedgerow.settings.methods import require_packages
from hedgerow.storage.records import unpack


@dataclass(frozen=True)
class Greeting:
    """What a site says of itself in the first round, besides its name and its keys. The defaults say nothing.

    Attributes
    ----------
    release
        The declaration of all this, for the ledger.
    introduction
        The names, types and units of its columns. It is for the other sites alone.
    fingerprint, consent, colluding
        As in `Member`.
    """

    release: Release
    introduction: Introduction | None = None
    fingerprint: str = ""
    consent: str = ""
    colluding: int = 0


@dataclass(frozen=True)
class Released:
    """A payload in the form in which it may leave.

    Attributes
    ----------
    payload
        What the gate masks and sends. None stands for own figures that are withheld.
    terms
        What all sites must agree on. It goes into the masks, which then cancel only if they do.
    """

    payload: Any
    terms: bytes = b""


class SiteRun(ABC):
    """One site's part in a run, for the length of one message.

    The main steps are `read`, `admit`, `greet` and `release`. Making the object reads nothing and refuses nothing.

    Parameters
    ----------
    site
        The site, with the run's job and settings.
    hello
        What opened the session.
    parts
        The message's buffers, by their names.
    """

    def __init__(self, site: LocalSite, hello: Hello, parts: Parts) -> None:
        self.site, self.hello, self.parts = site, hello, parts

    @cached_property
    def model(self) -> Model | None:
        """The saved model, if the job takes one. It comes with every message."""
        learner_of(self.site.settings.method)  # which declares the records that the model and the journal hold
        return cast(Model, unpack(self.parts["model"])) if self.site.job.needs_model else None

    @cached_property
    def inputs(self) -> Inputs:
        """What the job reads. The rows can be had in no other way, so no job sees any that the policy refuses."""
        model = self.model
        with self.site.naming():
            rows = self._admitted_rows()
        return Inputs(rows, model, self._introductions, self.site.policy.limits, self.admit)

    @property
    def perturbation(self) -> Perturbation | None:
        """What draws the noise on this site's working totals, if the run has such noise."""
        return None

    @property
    def fingerprint(self) -> str:
        """The digest of the site's file by which a change is noticed, if the run may tell of that."""
        return ""

    @abstractmethod
    def read(self) -> Table:
        """Read the site's whole table, before any criterion of `where` is applied."""

    def admit(self, table: Table) -> None:
        """Refuse, with `BadInput`, a run on these rows that the site's policy does not allow."""
        self.admit_settings(table.settings)
        self.site.policy.admit_rows(table)
        self.admit_method()
        self._admit_table(table)

    @abstractmethod
    def admit_settings(self, settings: Settings) -> None:
        """Apply the rules that need no table, and whose refusal therefore tells nothing of it."""

    def admit_method(self) -> None:
        """Refuse a method that the policy does not list or that cannot be trained here, if the job uses one."""
        job, method = self.site.job, self.site.settings.method
        if job.uses_method:
            self.site.policy.admit_method(method)
            if not job.needs_model:
                require_packages(method)

    @abstractmethod
    def admit_round(self, turn: Turn) -> None:
        """Refuse a round that the site cannot go on with from its earlier ones."""

    @abstractmethod
    def greet(self) -> Greeting:
        """Work out what the site says in the first round. A wrong file is refused here."""

    @abstractmethod
    def work(self, network: Site) -> JobResult | None:
        """Run the job on the admitted rows."""

    @abstractmethod
    def release(self, ask: Ask, turn: Turn, peers: Callable[[], tuple[Peer, ...]]) -> Released:
        """Compute the payload of an exchange in the form in which it may leave, or refuse it.

        Parameters
        ----------
        ask
            The exchange, whose kind and route the gate has already allowed.
        turn
            The round.
        peers
            Gives the sites whose keys this one has taken.
        """

    @abstractmethod
    def withheld(self, turn: Turn) -> str:
        """Say why the site's own figures stay at home in this round. The answer is empty if they may leave."""

    @abstractmethod
    def at_home(self) -> AbstractContextManager[None]:
        """Enclose a deployed site's writing of its own files, and decide whether a fault there fails the run."""

    @abstractmethod
    def notes(self) -> list[str]:
        """Tell the site's people how its cells were read. These sentences must not leave the site."""

    @abstractmethod
    def identifier_names(self, table: Table) -> tuple[str, ...]:
        """Name the columns that will stay at home as identifiers, for whoever is asked to approve the run."""

    @abstractmethod
    def forecast(self, table: Table) -> int | None:
        """Estimate the bytes that the run will make the site send, for whoever is asked to approve it."""

    @abstractmethod
    def _admitted_rows(self) -> Table:
        """Read the table, admit it, and keep the rows that meet the run's criteria."""

    @abstractmethod
    def _admit_table(self, table: Table) -> None:
        """Apply the rules about the table that only this kind of run has."""

    def _introductions(self) -> dict[str, Introduction]:
        packed = unpack(self.parts["introductions"])
        return {name: unpack(introduction.tobytes()) for name, introduction in packed.items()}
