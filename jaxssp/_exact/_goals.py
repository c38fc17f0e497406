"""The optimum of one set of moves for each of many goals."""

import dataclasses

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from jaxssp._core._progress import bar
from jaxssp._core._tree import pytree
from jaxssp._exact._chains import EPSILON
from jaxssp._exact._model import Model
from jaxssp._exact._search import safe_actions
from jaxssp._exact._solver import optimum


@pytree
class Optima:
    """As the fields of a `Solution`, with a row for each goal. A goal's own value is 0."""

    values: np.ndarray  # [G, S]
    policy: np.ndarray  # [G, S]
    hitting_times: np.ndarray  # [G, S]
    error_bound: float


def toward(moves: Model, goal: int) -> Model:
    """The problem that ends on arriving at `goal`. In `moves`, nothing leads to state S."""
    end = moves.num_states
    if moves.hubs is None:
        targets = np.where(moves.targets == goal, np.int32(end), moves.targets)
        return dataclasses.replace(moves, targets=targets)
    hubs = moves.hubs.copy()
    hubs[:, [goal, end]] = hubs[:, [end, goal]]
    return dataclasses.replace(moves, hubs=hubs)


def solve_goals(moves: Model, goals: np.ndarray) -> Optima:
    """Solve `moves` for each of `goals`. A value is infinite where its goal may be missed."""
    is_sure = moves.hubs is None and moves.targets.shape[-1] == 1
    optima = (_by_shortest_paths if is_sure else _by_policy_iteration)(moves, goals)
    own = np.arange(len(goals)), goals
    optima.values[own] = optima.hitting_times[own] = 0
    return optima


def _by_policy_iteration(moves: Model, goals: np.ndarray) -> Optima:
    shape = len(goals), moves.num_states
    values, times = np.full(shape, np.inf), np.full(shape, np.inf)
    policy, error = np.tile(moves.mask.argmax(axis=1).astype(np.int32), (len(goals), 1)), 0.0
    for row, goal in enumerate(bar(len(goals), iterable=goals, desc="goals solved", delay=3)):
        model = toward(moves, goal)
        safe, sure = safe_actions(model)
        if safe.any():
            policy[row], values[row], times[row], own_error = optimum(model, safe, sure)
            error = max(error, own_error)
    return Optima(values, policy, times, error)


def _by_shortest_paths(moves: Model, goals: np.ndarray) -> Optima:
    """Dijkstra's algorithm, backward from each goal. Every move must have one outcome."""
    states, actions = moves.mask.shape
    pairs = np.flatnonzero(moves.mask)
    pairs = pairs[np.argsort(moves.costs.ravel()[pairs], kind="stable")]
    # Of the actions that join two states, the cheapest is the edge.
    joins = pairs // actions * np.int64(states) + moves.targets.ravel()[pairs]
    joins, first = np.unique(joins, return_index=True)
    pairs = pairs[first]
    edges = moves.costs.ravel()[pairs], (joins % states, joins // states)
    values, ahead = csgraph.dijkstra(
        sparse.csr_array(edges, shape=(states, states)), indices=goals, return_predecessors=True
    )
    here, goes_on = np.arange(states), ahead >= 0
    ahead = np.where(goes_on, ahead, here)
    edge = np.searchsorted(joins, here * np.int64(states) + ahead).clip(max=len(joins) - 1)
    policy = np.where(goes_on, pairs[edge] % actions, moves.mask.argmax(axis=1))

    steps = goes_on.astype(np.int32)
    while (more := np.take_along_axis(steps, ahead, axis=1)).any():  # Each pass doubles the reach.
        steps, ahead = steps + more, np.take_along_axis(ahead, ahead, axis=1)
    is_finite = np.isfinite(values)
    error = EPSILON * states * values.max(where=is_finite, initial=0)
    return Optima(values, policy.astype(np.int32), np.where(is_finite, steps, np.inf), error)
