"""Turns what callers of scikit-learn pass into the tables and keys that the engine takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array, check_consistent_length

from hedgerow.data.cells import name_key, spell
from hedgerow.data.codebook import inlined, read_codebook
from hedgerow.data.read.header import unique_names
from hedgerow.data.table import Covariances
from hedgerow.errors import BadInput, listing
from hedgerow.storage.records import AnyArray, Integers

SiteRows = Integers | slice
ROUNDING = 1e-5  # the most that single precision moves a correlation


def plain(value: Any) -> Any:
    """Rid a parameter of NumPy's types, in which a search's grid often comes. A dict becomes `KEY=VALUE` rules."""
    if isinstance(value, dict):
        return [f"{key}={spell(each)}" for key, each in value.items()]
    return value.tolist() if isinstance(value, np.generic | np.ndarray | pd.Index) else value


def has_names(X: Any) -> bool:
    """Whether a table names its columns, as scikit-learn understands that."""
    return isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns)


def as_frame(X: Any, least_rows: int = 1) -> pd.DataFrame:
    """Make a DataFrame of X, with its own column names or else x0, x1 and so on. Too few rows are refused."""
    if isinstance(X, pd.DataFrame):
        if len(X) < least_rows or X.empty:
            raise BadInput(f"X has {len(X)} sample(s) of {X.shape[1]} column(s), which is too few.")
        frame = X.reset_index(drop=True)
    else:
        frame = pd.DataFrame(check_array(X, dtype=None, ensure_all_finite="allow-nan", ensure_min_samples=least_rows))
    return frame if has_names(X) else frame.set_axis([f"x{place}" for place in range(frame.shape[1])], axis=1)


def as_labels(y: Any, names: Sequence[str] = ()) -> pd.DataFrame:
    """Make a DataFrame of y, with a column for each target. Any `names` are matched by name, or else in order."""
    if not isinstance(y, pd.Series | pd.DataFrame):
        y = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)  # or NaN among text becomes 'nan'
    if y.ndim not in (1, 2):
        raise BadInput(f"y has {y.ndim} dimensions. Give one label for each row, or a column for each target.")
    labels = pd.DataFrame(y).reset_index(drop=True).infer_objects()
    if not names:
        return labels
    if labels.shape[1] != len(names):
        raise BadInput(f"y has {labels.shape[1]} columns, but the targets are {listing(names)}.")
    return labels if set(labels.columns) == set(names) else labels.set_axis(list(names), axis=1)


def training_labels(y: Any, features: pd.DataFrame) -> pd.DataFrame:
    """Make a DataFrame of y under its own names, or else y or y0, y1 and so on. A name that X has is refused."""
    labels = as_labels(y)
    check_consistent_length(features, labels)
    taken = set(map(name_key, features.columns))
    if not has_names(labels):
        names = ["y"] if labels.shape[1] == 1 else [f"y{place}" for place in range(labels.shape[1])]
        while taken.intersection(names):
            names = [f"target_{name}" for name in names]
        labels = labels.set_axis(names, axis=1)
    labels = labels.set_axis(unique_names(list(labels.columns)), axis=1)
    for name in labels.columns:
        if name_key(name) in taken:
            raise BadInput(f"X holds the target {name!r} too. Drop that column from X, or rename y.")
    return labels


def named_by_codebook(labels: pd.DataFrame, given: Any) -> pd.DataFrame:
    """Give a y that has no name of its own the name of the codebook's one target."""
    codebook = read_codebook(inlined({"codebook": given})["codebook"])
    unnamed = list(labels.columns) == ["y"] and "y" not in map(name_key, [*codebook.columns, *codebook.targets])
    return labels.set_axis(list(codebook.targets), axis=1) if unnamed and len(codebook.targets) == 1 else labels


def rows_by_site(sites: Any, count: int) -> dict[str, SiteRows]:
    """Find each site's rows, in the order in which the sites first appear. Every row must have a site."""
    if sites is None:
        return {"X": slice(None)}
    if np.ndim(sites) != 1 or len(sites) != count:
        raise BadInput(f"sites must be a number of sites, or name the site of each of the {count} rows.")
    codes, names = pd.factorize(pd.Series(sites).map(spell, na_action="ignore"))
    if (codes < 0).any():
        raise BadInput(f"sites is missing for {(codes < 0).sum()} rows. Name the site of every row.")
    return {name: np.flatnonzero(codes == code) for code, name in enumerate(names)}


def as_covariances(given: Any, features: pd.DataFrame) -> Covariances | None:
    """Match the rows' covariance matrices to the columns, and refuse any that is not a true one."""
    if given is None:
        return None
    matrices = np.asarray(given, dtype=np.float64)
    numeric = [name for name, column in features.items() if column.dtype.kind in "iuf"]
    names = numeric if matrices.shape[1:] == (len(numeric),) * 2 else list(features.columns)
    if matrices.shape != (len(features), len(names), len(names)):
        size = len(numeric) or len(names)
        raise BadInput(f"covariances has shape {matrices.shape}, and must have {(len(features), size, size)}.")
    _refuse(~np.isfinite(matrices).all(axis=(1, 2)), "holds NaN or infinity")
    # As correlations, so that a column in small units is judged like one in large.
    scale = np.sqrt(np.abs(np.diagonal(matrices, axis1=1, axis2=2)))
    scale = np.where(scale > 0, scale, 1)
    scaled = matrices / scale[:, :, None] / scale[:, None, :]
    _refuse(np.abs(scaled - scaled.mT).max(axis=(1, 2)) > ROUNDING, "is not symmetric")
    _refuse(np.linalg.eigvalsh(scaled)[:, 0] < -ROUNDING, "has a negative variance in some direction")
    return Covariances(tuple(map(str, names)), matrices)


def _refuse(faulty: AnyArray | np.bool_, fault: str) -> None:
    if faulty.any():
        raise BadInput(f"covariances[{faulty.argmax()}] {fault}, so it is no covariance matrix.")


def as_weights(sample_weight: Any, features: pd.DataFrame, taken: list[str]) -> pd.DataFrame:
    """Give the rows' weights as one column with a name that is not `taken`, or no column if there are none."""
    if sample_weight is None:
        return features[[]]
    weights, name = np.asarray(sample_weight, np.float64), "sample_weight"
    if weights.shape != (len(features),):
        raise BadInput(f"sample_weight must have one number for each of the {len(features)} rows of X.")
    if not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
        raise BadInput("sample_weight must be finite and not negative, and some of it above zero.")
    while name in map(name_key, taken):
        name += "_"
    return pd.DataFrame({name: weights}, features.index)
