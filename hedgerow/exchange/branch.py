"""A view of a site under which a method can be fitted a second time in one run."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any, TypeVar

from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site

T = TypeVar("T")


class Branch(Site):
    """Passes every call on to a site. It has a cache of its own, and its `purpose` starts each tag in the ledger.

    Examples
    --------
    >>> site = Site.alone("north")
    >>> site.cached("rows", lambda: 100), Branch(site, "again").cached("rows", lambda: 20)
    (100, 20)
    """

    def __init__(self, site: Site, purpose: str) -> None:
        super().__init__(**{each.name: getattr(site, each.name) for each in fields(Site)})
        self.memo = site.cached(("branch", purpose), dict)
        self._site, self._purpose = site, purpose

    def perturbed(self, release: Release, term: T, draw: str = "") -> T:
        return self._site.perturbed(self._tagged(release), term, draw)

    def once(self, function: Callable[..., T], *arguments: Any) -> T:
        return self._site.once(function, *arguments)

    def shared(self, function: Callable[..., T], *arguments: Any) -> T:
        return self._site.shared(function, *arguments)

    def loop(self, tag: str, step: Callable[[T], T], state: T, max_steps: int, shared: bool = False) -> T:
        return self._site.loop(tag, step, state, max_steps, shared)

    def together(self, *functions: Callable[[], Any]) -> list[Any]:
        return self._site.together(*functions)

    def _exchange(self, route: str, release: Release, payload: Any) -> Any:
        return self._site._exchange(route, self._tagged(release), payload)

    def _tagged(self, release: Release) -> Release:
        return replace(release, tag=f"{self._purpose}: {release.tag}")
