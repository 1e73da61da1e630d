"""The table of methods: the built-in ones, and those that other installed packages declare by an entry point.

A method is named here by the path of its declaration, so that reading the settings imports none of its mathematics.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from importlib.util import find_spec
from pkgutil import resolve_name

from hedgerow.errors import BadInput, listing
from hedgerow.settings.common import Settings

ENTRY_POINTS = "hedgerow.methods"
PRIVATE = "private"
_NAMES = ("rvfl", "boosting", "tabfedsl", "smudc", "glm", PRIVATE)
BUILT_IN = {name: f"hedgerow.models.{name}.settings:METHOD" for name in _NAMES}
BASELINES = {"linear": "hedgerow.models.linear.settings:METHOD"}  # fitted beside a method, and never chosen by a run


@dataclass(frozen=True)
class Method:
    """All that the rest of Hedgerow knows about a learning method.

    Attributes
    ----------
    settings
        The class that declares the method's keys.
    module
        The module that defines `fit(site, task, settings, trainings)`, which returns a `Predictor` for each mask in
        `trainings`, and `cost(schema, settings, fits)`, which returns a `Cost`. It is imported only when the method
        runs or its model is loaded, and must import the predictor's records.
    outcomes
        The kinds of outcome that it can predict.
    default_folds
        The validation folds of a small table, unless `folds` is set. A large table holds out a fifth of its labels.
    exchanges
        The most exchanges that a baseline may take beside it, so that baselines add few rounds or none.
    baselines
        The methods that it is compared with, by their names in `metrics.json`. Each has the key `exchanges`, and a
        `BaselinePredictor`. One that does not take the run's outcome is left out. The default is a ridge regression.
    local_baseline
        The method that a site fits by itself, where a linear model may not do, to learn whether joining paid.
    without_unlabelled
        For a method that learns from unlabelled rows: the keys that change when it is fitted again to the labelled rows
        alone, to show what the others added. Often none does, and this is `{}`.
    version
        Sites train together only if they have the same. Raise it with any change to the method's keys or their
        defaults, to its records, or to the order, shape, meaning or noise of what it exchanges.
    requires
        The packages that only its training imports, and that a lean installation may lack.

    Examples
    --------
    >>> Method(Settings, "centroids.fit", default_folds=5).local_baseline
    'rvfl'
    """

    settings: type[Settings]
    module: str
    outcomes: tuple[str, ...] = ("classes",)
    default_folds: int = 1
    exchanges: int = 16
    baselines: Mapping[str, str] = field(default_factory=lambda: {"logistic": "linear"})
    local_baseline: str = "rvfl"
    without_unlabelled: Mapping[str, object] | None = None
    version: int = 1
    requires: tuple[str, ...] = ()


def method_paths() -> dict[str, str]:
    """Say where each method that a run can choose is declared. Another package cannot replace a built-in one."""
    installed = {entry.name: entry.value for entry in entry_points(group=ENTRY_POINTS)}
    return BUILT_IN | {name: path for name, path in installed.items() if name not in BUILT_IN | BASELINES}


def method_named(name: str) -> Method:
    """Read a method's declaration, which loads none of its mathematics.

    Raises
    ------
    BadInput
        If no such method is installed, or if its package fails to declare it.
    """
    path = BUILT_IN.get(name) or BASELINES.get(name) or method_paths().get(name)
    if path is None:
        raise BadInput(f"There is no method {name!r}. Choose one of {listing(method_paths())}, or install its package.")
    with loading(name, path):
        method = resolve_name(path)
        if not isinstance(method, Method):
            raise TypeError("it is not a hedgerow.extend.Method")
        if not issubclass(method.settings, Settings):
            raise TypeError("its settings do not derive from hedgerow.extend.Settings")
    return method


def require_packages(name: str) -> None:
    """Refuse, with `BadInput`, to train by a method whose packages are not all installed."""
    for package in method_named(name).requires:
        if find_spec(package) is None:
            raise BadInput(
                f"The method {name!r} needs the package {package}, which is not installed. "
                f"Run `pip install {package}`, or choose another method."
            )


def usable_methods() -> dict[str, Method]:
    """Read every declaration that can be read. A broken package matters only to a run that chooses its method."""
    methods = {}
    for name in method_paths():
        with suppress(BadInput):
            methods[name] = method_named(name)
    return methods


@contextmanager
def loading(name: str, path: str) -> Iterator[None]:
    """Turn whatever another package does wrong on import into a refusal that names it."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if name in BUILT_IN or name in BASELINES:
            raise
        raise BadInput(
            f"The method {name!r} cannot be loaded from {path} ({type(error).__name__}: {error}). "
            "Repair or reinstall its package, or choose another method."
        ) from error
