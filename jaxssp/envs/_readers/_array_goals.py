"""The options `goal` and `terminal_costs` of `from_arrays`."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from jaxssp._core._arguments import integer
from jaxssp.envs import _checks
from jaxssp.envs._readers._terminal_costs import Goals, mean_costs


def goal_states(goal: Any, states: int) -> np.ndarray:
    """[S] bool, from a state, a list of states or a mask."""
    named = np.atleast_1d(_checks.numbers("goal", list(goal) if isinstance(goal, set) else goal))
    if named.dtype == bool and named.shape == (states,) and named.any():
        return named
    if named.dtype == bool or not named.size or not np.isin(named, np.arange(states)).all():
        raise ValueError(
            f"goal must name states from 0 to {states - 1}, or be {states} booleans of which one "
            f"is true, not {np.array2string(named, threshold=20)}"
        )
    if named.size == states > 1 and np.isin(named, [0, 1]).all():
        raise ValueError(
            "goal has a 0 or a 1 for each state, so it may be a mask or a list of states: pass "
            "booleans, or only the numbers of the goal states"
        )
    return np.isin(np.arange(states), named)


def terminal_costs(
    given: Any,
    goal: Any,
    is_goal: np.ndarray,
    rows: sparse.coo_array,
    costs: np.ndarray,
    paid: np.ndarray | None,
) -> np.ndarray:
    """[S + 1] The cost of arriving at each goal, from the option `given`.

    Arrays accept the forms of `Goals.terminal_costs`, and also a vector with a cost for each state.
    """
    (states, actions), columns = costs.shape, rows.shape[1]
    if given is None and paid is not None and _is_paid_on_arrival(rows, paid, is_goal, actions):
        return np.zeros(states + 1)
    own = mean_costs(rows, costs.ravel()[rows.row] if paid is None else paid, actions)
    has_no_moves = is_goal & np.isnan(own).all(axis=1)
    own[has_no_moves] = np.where(np.isfinite(costs), costs, np.nan)[has_no_moves]

    keys = [states]
    if isinstance(goal, set):
        keys = []
    elif goal is not None:
        named = np.ravel(goal)
        keys = (np.flatnonzero(named) if named.dtype == bool else named.astype(int)).tolist()
    if not isinstance(given, str | Mapping | None) and np.ndim(given) > 0:
        given = _checks.numbers("terminal_costs", given)
        if given.ndim > 1:
            raise ValueError(f"terminal_costs must have one axis, not shape {list(given.shape)}")
        if len(given) != len(keys) and len(given) in (states, columns):
            given = {int(state): given[state] for state in np.flatnonzero(given)}
    return Goals(is_goal, own, functools.partial(_state, columns), keys).terminal_costs(given)


def _is_paid_on_arrival(
    rows: sparse.coo_array, paid: np.ndarray, is_goal: np.ndarray, actions: int
) -> bool:
    """True if goals stay put, and the cost of a move depends only on its next state.

    A move into a goal then pays the goal's own cost already.
    """
    used = rows.data > 0
    state = rows.row[used] // actions
    target = rows.col[used]
    paid = paid[used]
    by_target = np.zeros(rows.shape[1])
    by_target[target] = paid
    have_rows = np.isin(np.flatnonzero(is_goal), state).all()
    stay_put = (state == target)[is_goal[state]].all()
    return bool(have_rows and stay_put and (by_target[target] == paid).all())


def _state(columns: int, key: Any) -> list[int]:
    """The state that a key of `terminal_costs` names. From TOML, it comes as text."""
    key = int(key) if isinstance(key, str) and key.isdecimal() else key
    return [integer("a state in terminal_costs", key, 0, columns - 1)]
