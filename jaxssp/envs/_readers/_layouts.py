"""The forms in which a table over states, actions and next states may come."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from jaxssp.envs import _checks

LAYOUTS = ("SAS", "ASS")


@dataclasses.dataclass(frozen=True)
class Table:
    """An [S, A, ·] or [A, S, ·] table, whose order of axes may not be known yet."""

    rows: sparse.coo_array  # The first two axes, flattened into one.
    shape: tuple[int, ...]
    layout: str | None  # None if neither the caller nor the input's form gives it.
    precision: float

    def sizes(self, layout: str) -> tuple[int, ...]:
        """S and A."""
        return self.shape[:2] if layout == "SAS" else self.shape[1::-1]

    def by_pair(self, layout: str) -> sparse.coo_array:
        """[S·A, columns] The rows in state-major order, if the table is in `layout`."""
        if layout == "SAS":
            return self.rows
        (states, actions), rows = self.sizes(layout), self.rows
        action, state = np.divmod(rows.row, states)
        return sparse.coo_array((rows.data, (state * actions + action, rows.col)), rows.shape)


def is_sparse_list(table: Any) -> bool:
    is_list = isinstance(table, Sequence) or getattr(table, "dtype", None) == np.dtype(object)
    return is_list and np.iterable(table) and any(map(sparse.issparse, table))


def read(name: str, table: Any, layout: str | None, named_goal: bool) -> Table:
    """Read a dense or sparse array, a list of sparse matrices, or a matrix with a row per pair."""
    if is_sparse_list(table):
        if len({np.shape(block) for block in table}) > 1:
            raise ValueError(f"the sparse matrices in {name} differ in shape")
        rows = sparse.vstack([sparse.coo_array(block) for block in table], format="coo")
        shape = (len(table), *np.shape(table[0]))
        if len(table) != shape[1]:  # Otherwise it may as well be a matrix for each state.
            layout = layout or ("ASS" if shape[2] - shape[1] in (0, 1) else None)
        return Table(rows, shape, layout, _checks.precision_of(rows))
    is_flat = (sparse.issparse(table) or name == "costs") and np.ndim(table) == 2
    table = table if sparse.issparse(table) else _checks.numbers(name, table)
    shape, precision = table.shape, _checks.precision_of(table)
    if is_flat:
        states = max(shape[1] if named_goal else shape[1] - 1, 1)
        actions, rest = divmod(shape[0], states)
        if rest:
            raise ValueError(
                f"a sparse {name} matrix must have shape [S·A, S + 1], or [S·A, S] with "
                f"goal=[...], not {list(shape)}"
            )
        layout = layout or "SAS"
        shape = (states, actions, shape[1]) if layout == "SAS" else (actions, states, shape[1])
    if len(shape) != 3:
        raise ValueError(f"{name} must have three axes, not shape {list(shape)}")
    flat = table.reshape(shape[0] * shape[1], shape[2])
    flat = flat.astype(np.float32) if flat.dtype == np.float16 else flat  # SciPy has no float16.
    return Table(sparse.coo_array(flat), shape, layout, precision)


def layout_of(table: Table, cost_shape: tuple[int, ...], named_goal: bool) -> str:
    """The layout that the shapes of the table and the costs imply. Raises if none or both fit."""
    shape = table.shape
    candidates = LAYOUTS if table.layout is None else (table.layout,)
    spare = {name: shape[2] - table.sizes(name)[0] for name in candidates}
    fits = [name for name in candidates if spare[name] in (0, 1) and 0 not in shape]
    if not fits:
        forms = {"SAS": "[S, A, S + 1]", "ASS": "[A, S, S + 1]"}
        raise ValueError(
            f"transitions must have shape {' or '.join(forms[name] for name in candidates)} "
            f"(or S columns, with goal=[...]), not {list(shape)}"
        )
    if len(fits) == 1 or shape[:2] == (1, 1):
        return fits[0]
    # One layout has a column for the goal, and the other is square; or else both are alike.
    square = [name for name in fits if spare[name] == 0]
    by_costs = [n for n in fits if cost_shape and table.sizes(n)[: len(cost_shape)] == cost_shape]
    if len(square) == 1 and named_goal and by_costs in ([], square):
        return square[0]
    # Costs may come as [A, S], so they do not rule out a square table that has an end state.
    is_settled = len(square) == len(by_costs) == 1 and not named_goal
    if is_settled and (by_costs == square or not _has_end_state(table, square[0])):
        return by_costs[0]
    raise ValueError(
        f"the shape {list(shape)} fits two layouts: pass layout='SAS' for [S, A, ·] or "
        "layout='ASS' for [A, S, ·], and goal=[...] unless the last column is the goal"
    )


def _has_end_state(table: Table, layout: str) -> bool:
    """Whether there are several actions, and a state that none of them leaves."""
    (states, actions), rows = table.sizes(layout), table.by_pair(layout)
    leaves = (rows.col != rows.row // actions) & (rows.data != 0)
    return actions > 1 and len(np.unique(rows.row[leaves] // actions)) < states
