"""Turning callers' numbers into a checked `Model`. Every finite problem passes through here."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from jaxssp._exact._model import Model
from jaxssp._exact._names import Names, place

MAX_ENTRIES = 2**27
"""The most numbers in any one table of a problem: 1 GiB in float64."""


def require_size(what: str, *shape: int) -> None:
    """Refuse a table over the size limit, before it is allocated."""
    entries = int(np.prod(shape, dtype=object))
    if entries > MAX_ENTRIES:
        sizes = " × ".join(f"{size:,}" for size in shape)
        raise ValueError(f"{what} would hold {sizes} numbers; the limit is {MAX_ENTRIES:,}")


def numbers(name: str, value: Any) -> np.ndarray:
    """`value` as an array of real numbers, in the caller's own precision."""
    if sparse.issparse(value):
        require_size(name, *value.shape)
        value = value.toarray()
    try:
        array = np.asarray(value)
        array = np.array(array.tolist()) if array.dtype == object else array
    except ValueError:
        raise ValueError(f"{name} is ragged: its rows differ in length") from None
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    require_size(name, *array.shape)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def precision_of(*arrays: Any) -> float:
    """The relative rounding of the coarsest of `arrays`."""
    floats = [array.dtype for array in arrays if array.dtype.kind == "f"]
    return max(float(np.finfo(dtype).eps) for dtype in [np.float64, *floats])


def require_finite(name: str, array: np.ndarray, axes: Sequence[str]) -> None:
    """Refuse a NaN or an infinity, naming its place along `axes`."""
    _refuse(name, array, ~np.isfinite(array), axes, "finite")


def _refuse(name: str, array: np.ndarray, bad: np.ndarray, axes: Sequence[str], rule: str) -> None:
    if bad.any():
        index = np.unravel_index(bad.argmax(), bad.shape)
        where = ", ".join(f"{axis} {i}" for axis, i in zip(axes, index, strict=True))
        raise ValueError(f"{name} at {where} is {array[index]:g}; it must be {rule}")


def sum_tolerance(terms: Any, precision: float = 0.0) -> Any:
    """How far from 1 a sum of probabilities may be, if typed to six decimals or held coarsely."""
    return np.clip(2e-6 + 5e-7 * terms, precision, 1e-3)


def checked_features(features: Any, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """[S, A, d] finite features in float64."""
    table = numbers("features", features).astype(np.float64)
    if table.ndim != 3 or 0 in table.shape or shape not in (None, table.shape[:2]):
        expected = "S, A" if shape is None else f"{shape[0]}, {shape[1]}"
        raise ValueError(f"features must have shape [{expected}, d], not {list(table.shape)}")
    require_finite("the feature", table, ("state", "action", "coordinate"))
    return table


def checked_initial(initial: Any, states: int, first: int = 0) -> np.ndarray:
    """[S] probabilities, from a distribution or from a state, counted from `first`."""
    start = numbers("initial", initial)
    start, precision = start.astype(np.float64), precision_of(start)
    if start.ndim == 0:
        last = first + states - 1
        if not (first <= start <= last and start == np.round(start)):
            raise ValueError(f"initial is {start:g}; it must be a state from {first} to {last}")
        return (np.arange(states) == start - first).astype(np.float64)
    if start.shape != (states,):
        raise ValueError(
            f"initial must be a state or {states} probabilities, not of shape {list(start.shape)}"
        )
    _refuse("the initial probability", start, ~(start >= 0), ("state",), "at least 0")
    if not abs(start.sum() - 1) <= sum_tolerance(np.count_nonzero(start), precision):
        raise ValueError(f"the initial probabilities sum to {start.sum():.9g}, not 1")
    return start / start.sum()


def require_probabilities(rows: sparse.coo_array, actions: int) -> None:
    """Refuse a negative or non-finite entry of [S·A, next states]."""
    _require_entries("the probability", rows.data, rows, actions, "from 0 to 1")


def _require_entries(
    name: str, values: np.ndarray, rows: sparse.coo_array, actions: int, rule: str
) -> None:
    bad = ~(np.isfinite(values) & (values >= 0))
    if bad.any():
        entry = bad.argmax()
        state, action = divmod(rows.row[entry], actions)
        raise ValueError(
            f"{name} at state {state}, action {action} of next state {rows.col[entry]} "
            f"is {values[entry]:g}; it must be {rule}"
        )


def entries_at(table: sparse.coo_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`table[rows, columns]` as a NumPy vector, even if the lists of indices are empty."""
    return table.tocsr()[rows, columns] if len(rows) else np.zeros(0)


def _slot_costs(
    rows: sparse.coo_array, paid: np.ndarray, table: sparse.csr_array, actions: int
) -> np.ndarray:
    """The cost of each entry of `table`: the weighted mean of `paid` over its repeats in `rows`."""
    paid = np.where(rows.data > 0, paid, 0).astype(np.float64)
    _require_entries("the cost", paid, rows, actions, "finite and at least 0")
    shares = rows.data / np.where(rows.data > 0, entries_at(table, *rows.coords), 1)
    return entries_at(
        sparse.coo_array((shares * paid, rows.coords), rows.shape), *table.tocoo().coords
    )


def checked_model(
    rows: sparse.coo_array,
    costs: np.ndarray,
    initial: Any,
    *,
    precision: float,
    features: Any = None,
    hubs: np.ndarray | None = None,
    paid: np.ndarray | None = None,
    names: Names | None = None,
) -> Model:
    """Check and normalise a problem.

    Args:
        rows: [S·A, targets] probabilities, as in `Model`. Repeated entries add up, and a zero row
            is an unavailable action, whose cost is ignored.
        costs: [S, A].
        initial: A state, or [S] probabilities.
        precision: The relative rounding of the input.
        features: [S, A, d], or None for one-hot features.
        hubs: As in `Model`, already normalised.
        paid: The cost of each entry of `rows`, in place of `costs`.
        names: What the caller calls the states and the actions.
    """
    states, actions = costs.shape
    require_probabilities(rows, actions)
    rows = sparse.coo_array((rows.data.astype(np.float64), rows.coords), rows.shape)
    table = rows.tocsr()
    table.eliminate_zeros()
    lengths = np.diff(table.indptr)
    mask = (lengths > 0).reshape(states, actions)

    sums = table.sum(axis=1)
    defects = np.where(lengths > 0, np.abs(sums - 1), 0.0)
    wrong = defects > sum_tolerance(lengths, precision)
    if wrong.any():
        state, action = divmod(wrong.argmax(), actions)
        raise ValueError(
            f"the probabilities at {place(names, state, action)} sum to "
            f"{sums[wrong.argmax()]:.9g}, not 1"
        )
    costs = np.where(mask, costs, 0).astype(np.float64)
    bad_cost = ~(np.isfinite(costs) & (costs >= 0))
    if bad_cost.any():
        state, action = np.argwhere(bad_cost)[0]
        raise ValueError(
            f"the cost at {place(names, state, action)} is {costs[state, action]:g}; it must be "
            "finite and at least 0"
        )

    slots = max(int(lengths.max()), 1)
    require_size("the table of next states", states, actions, slots)
    used = np.arange(slots) < lengths[:, None]
    targets = np.zeros(used.shape, np.int32)
    probabilities = np.zeros(used.shape)
    targets[used] = table.indices
    probabilities[used] = table.data / np.repeat(sums, lengths)
    move_costs = None
    if paid is not None:
        move_costs = np.zeros(used.shape)
        move_costs[used] = _slot_costs(rows, paid, table, actions)
        costs = (move_costs * probabilities).sum(axis=1).reshape(states, actions)
        move_costs = move_costs.reshape(states, actions, slots)
    return Model(
        costs=costs,
        mask=mask,
        targets=targets.reshape(states, actions, slots),
        probabilities=probabilities.reshape(states, actions, slots),
        hubs=hubs,
        initial=checked_initial(initial, states),
        features=None if features is None else checked_features(features, costs.shape),
        precision=max(precision, float(defects.max())),
        move_costs=move_costs,
        names=names,
    )
