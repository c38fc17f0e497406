"""A policy's value in each state, also where some states take very long to reach the goal.

LU loses its digits on a chain that stays in a trap for over 10¹³ steps. So a few nodes of each trap
are held at 0, which makes the rest of the chain quick. The held nodes then form a small chain of
their own, and that is solved by an elimination that never subtracts, and so keeps its digits.
"""

import contextlib

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from jaxssp._exact._chains import (
    ALWAYS_FACTORED,
    MAX_HITTING_TIME,
    TINY,
    TooSlow,
    classes_of,
    require_quick,
)
from jaxssp._exact._evaluation import Evaluation
from jaxssp._exact._model import Model
from jaxssp._exact._pairs import Pairs

_MAX_HELD = 1024
_MAX_HELD_TIMES_NODES = 2**25  # Each held node takes one solution of the whole chain.
_MAX_TIME = 1e250  # Below this, a chance that underflows cannot matter.
_MAX_VALUE = 1e295
_ROUNDS, _SPARING_ROUNDS = 16, 3
_LIKELY = 1e-3  # As a share of the moves away from a node.


def policy_values(model: Model, policy: np.ndarray) -> np.ndarray:
    """[S] The value of `policy`, [S, A] probabilities.

    It is infinite where the policy may never end, and NaN where float64 cannot give it.
    """
    states, played = model.num_states, policy > 0
    proper = np.isinf(model.distances(played, model.toward_goal(played) < 0))
    pairs = Pairs.of(model, model.by_state(policy * proper[:, None]), np.arange(states))
    durations = np.append(proper, np.zeros(pairs.num_nodes - states))  # A hub takes no step.
    unit = 2.0**128 if pairs.costs.max() > 1e250 else 1.0  # Scales huge costs against overflow.
    costs = pairs.costs / unit
    try:
        first = (durations > 0) & (pairs.outflows < 1 / MAX_HITTING_TIME)
        if model.hubs is None and states > ALWAYS_FACTORED:
            # A trap makes the iterative solver fail, and LU on the whole chain may fill in.
            others = ~_in_small_loops(pairs)
            first |= _without_traps(pairs, durations, first | others, False)[0] & ~others
        is_held, quick, times = _without_traps(pairs, durations, first, model.hubs is not None)
        held = np.flatnonzero(is_held)
        known = np.zeros(pairs.num_nodes + 1)
        known[held] = _held_values(pairs, held, quick, costs, times)
        unknown, known = np.isnan(known), np.nan_to_num(known)
        values = quick.totals(costs + pairs.moves @ known) + known[:-1]
    except TooSlow:
        return np.where(proper, np.nan, np.inf)
    is_known = values[:states] < np.finfo(float).max / unit
    if unknown.any():
        is_known &= np.isinf(model.distances(played, unknown))
    return np.where(proper, unit * np.where(is_known, values[:states], np.nan), np.inf)


def _in_small_loops(pairs: Pairs) -> np.ndarray:
    """[N] bool: the node is in a small class of nodes that reach each other by likely moves."""
    likely = (sparse.diags_array(1 / np.maximum(pairs.outflows, TINY)) @ pairs.moves) > _LIKELY
    labels, _ = classes_of(likely[:, :-1])
    sizes = np.bincount(labels)[labels]
    return (sizes > 1) & (sizes <= ALWAYS_FACTORED)


def _without_traps(
    pairs: Pairs, durations: np.ndarray, held: np.ndarray, in_order: bool
) -> tuple[np.ndarray, Evaluation, np.ndarray]:
    """Add trap nodes to `held` [N] until the chain that stops at held nodes is quick to end.

    Returns the held nodes as a mask, that chain, and its [N] hitting times.
    """
    takes_time, held = durations > 0, held.copy()
    for number in range(_ROUNDS):
        quick = Evaluation(pairs.chosen(np.where(held, -1, np.arange(len(held)))), in_order)
        with contextlib.suppress(TooSlow), np.errstate(over="ignore", invalid="ignore"):
            times = quick.totals(durations)
            require_quick(times[takes_time & ~held])
            return held, quick, times
        traps = np.flatnonzero(quick.traps(durations) & takes_time)
        if number < _SPARING_ROUNDS:  # Hold one node of each trap, which is usually enough.
            inside = np.append(traps, np.flatnonzero(~takes_time & quick.plays))  # With the hubs.
            _, labels = csgraph.connected_components(quick.chain.moves[inside][:, inside])
            traps = traps[np.unique(labels[: len(traps)], return_index=True)[1]]
        held[traps] = True
    raise TooSlow


def _held_values(
    pairs: Pairs, held: np.ndarray, quick: Evaluation, costs: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """The values of the `held` nodes, from the small chain that moves from one of them to the next.

    A value that float64 cannot give is NaN. All are NaN if too many nodes are held.
    """
    if not 0 < len(held) <= min(_MAX_HELD, _MAX_HELD_TIMES_NODES / pairs.num_nodes):
        return np.full(len(held), np.nan)
    first = pairs.moves[held][:, :-1]
    arrivals = pairs.moves[:, np.append(held, pairs.num_nodes)].tocsc()
    columns = (arrivals[:, [end]].toarray()[:, 0] for end in range(len(held) + 1))
    chances = np.column_stack([direct[held] + first @ quick.totals(direct) for direct in columns])
    rewards = np.column_stack([costs[held] + first @ quick.totals(costs), 1 + first @ times])
    values, steps = _eliminated(chances, rewards).T
    return np.where((steps < _MAX_TIME) & (values < _MAX_VALUE), values, np.nan)


@np.errstate(all="ignore")
def _eliminated(chances: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """[n, k] The totals of `rewards` [n, k] under `chances` [n, n + 1], with the goal last.

    This is Gaussian elimination in which each pivot is the sum of a node's ways out, and not 1
    minus its chance of staying. Nothing cancels, so the relative error is small on any chain.
    """
    size = len(chances)
    table = np.hstack([chances, rewards])
    for node in range(size):
        row = table[node, node + 1 :]
        row /= row[: size - node].sum()
        later = node + 1 + np.flatnonzero(table[node + 1 :, node])
        table[later, node + 1 :] += np.outer(table[later, node], row)
    totals = table[:, size + 1 :]
    for node in reversed(range(size)):
        earlier = np.flatnonzero(table[:node, node])  # 0 × NaN would spoil the others.
        totals[earlier] += np.outer(table[earlier, node], totals[node])
    return totals
