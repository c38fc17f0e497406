"""Features of finitely many states."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxssp._core._arguments import integer
from jaxssp.envs import _checks
from jaxssp.envs._features._base import MAX_SIZE
from jaxssp.envs._features._tilings import shifts_of
from jaxssp.envs._spaces import ActiveFeatures, StateFeatures

FeatureTable = np.ndarray | ActiveFeatures
"""[S, A, d]; or for each action to copy, [S, k] or the indices of its active features."""

_MOST_ACTIVE = 0.5  # The share of a state's features, up to which they count as sparse.


def checked_table(features: Any, shape: tuple[int, ...]) -> FeatureTable:
    """A caller's features in float64, or as indices if they are sparse. `shape` is S and A."""
    if isinstance(features, ActiveFeatures):
        return features
    is_reshifted = getattr(features, "is_reshifted", False)
    if not sparse.issparse(features):
        features = _checks.numbers("features", features)
    if features.ndim != 2:
        return _checks.checked_features(features, shape)
    if features.shape[0] != shape[0] or not features.shape[1]:
        raise ValueError(
            f"features must have shape [{shape[0]}, k] or [{shape[0]}, {shape[1]}, d], "
            f"not {list(features.shape)}"
        )
    if (active := _as_active(features)) is not None:
        return dataclasses.replace(active, is_reshifted=is_reshifted)
    features = _checks.numbers("features", features)
    _checks.require_finite("the feature", features, ("state", "coordinate"))
    return features.astype(np.float64)


class _Reshifted(np.ndarray):
    is_reshifted = True

    def __array_wrap__(self, array: Any, context: Any = None, is_scalar: bool = False) -> Any:
        return array[()] if is_scalar else np.asarray(array)  # What is computed from it is plain.


def _as_reshifted(table: Any) -> Any:
    """A dense or sparse table, marked as tilings that jaxssp 0.3 shifted otherwise."""
    if not sparse.issparse(table):
        return table.view(_Reshifted)
    table.is_reshifted = True
    return table


def _as_active(features: Any) -> ActiveFeatures | None:
    """The indices, if each state has the same few features that are not 0, and all are equal."""
    states, size = features.shape
    if not sparse.issparse(features) and np.count_nonzero(features[0]) > _MOST_ACTIVE * size:
        return None
    rows = sparse.csr_array(features, dtype=np.float64, copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    counts = np.diff(rows.indptr)
    if np.ptp(counts) or not 0 < counts[0] <= _MOST_ACTIVE * size:
        return None
    if not (np.isfinite(rows.data[0]) and (rows.data == rows.data[0]).all()):
        return None
    indices: Any = rows.indices.reshape(states, -1).astype(np.int32)
    return ActiveFeatures(indices, rows.data[0], integer("k", size, high=MAX_SIZE))


def on_device(features: FeatureTable | None) -> Any:
    """A checked table, as a `FiniteSpace` keeps it."""
    if features is None:
        return None
    if isinstance(features, ActiveFeatures):
        value = jnp.asarray(features.value, float)
        return dataclasses.replace(features, indices=jnp.asarray(features.indices), value=value)
    values = jnp.asarray(features, float)
    return StateFeatures(values) if values.ndim == 2 else values


def written_out(features: FeatureTable, actions: int) -> np.ndarray:
    """[S, A, d], from a checked table."""
    if isinstance(features, ActiveFeatures):
        active = features
        _checks.require_size("the features", len(active.indices), actions, actions * active.size)
        features = np.zeros((len(active.indices), active.size))
        np.add.at(features, (np.arange(len(features))[:, None], active.indices), active.value)
    if features.ndim == 3:
        return features
    _checks.require_size("the features", len(features), actions, actions * features.shape[1])
    return np.kron(np.eye(actions), features[:, None])


def aggregation(groups: Any) -> np.ndarray:
    """[S, k] One-hot features of each state's group, from [S] labels.

    >>> aggregation(["a", "b", "a"]).tolist()
    [[1.0, 0.0], [0.0, 1.0], [1.0, 0.0]]
    """
    if np.ndim(groups) != 1:
        raise ValueError(f"groups must hold one label a state, not shape {list(np.shape(groups))}")
    labels, numbers = np.unique(groups, return_inverse=True)
    _checks.require_size("the features", len(numbers), len(labels))
    return (numbers[:, None] == np.arange(len(labels))).astype(np.float64)


def tile_coding(
    coordinates: Any,
    tiles: Any = 4,
    tilings: int = 2,
    *,
    dense: bool = True,
    displacement: Any = None,
) -> Any:
    """[S, k] Tile coding of each state's coordinates, [S, n], with rows of norm 1.

    Each tiling cuts the coordinates' range into `tiles` parts an axis: one number, or one for each
    axis. It is shifted by `displacement` as in `tile_features`. Tiles that hold no state are left
    out. With `dense=False` the result is a SciPy sparse array, which `with_features` takes too, and
    which may have 2²⁰ columns.
    """
    points = _checks.numbers("coordinates", coordinates).astype(np.float64)
    points = points.reshape(len(points), -1)
    _checks.require_finite("the coordinate", points, ("state", "axis"))
    if np.shape(tiles) not in ((), points.shape[1:]):
        raise ValueError(f"tiles must be one number, or one for each of the {points.shape[1]} axes")
    tiles = np.array([integer("tiles", count) for count in np.ravel(tiles).tolist()])
    tilings = integer("tilings", tilings, high=1024)
    span = np.ptp(points, axis=0)
    scaled = (points - points.min(axis=0)) / np.where(span > 0, span, 1) * tiles * (1 - 1e-12)
    shifts = shifts_of(points.shape[1], tilings, displacement)
    groups = [
        np.unique(np.floor(scaled + shift), axis=0, return_inverse=True)[1].ravel()
        for shift in shifts
    ]
    firsts = np.cumsum([0, *(group.max() + 1 for group in groups)])
    columns = (np.stack(groups, axis=1) + firsts[:-1]).ravel()
    entries = (
        np.full(len(columns), 1 / np.sqrt(tilings)),
        (np.arange(len(columns)) // tilings, columns),
    )
    table = sparse.csr_array(entries, shape=(len(points), firsts[-1]))
    if dense:
        _checks.require_size("without dense=False, the features", *table.shape)
        table = table.toarray()
    return (
        _as_reshifted(table) if (shifts != shifts_of(points.shape[1], tilings, 1)).any() else table
    )
