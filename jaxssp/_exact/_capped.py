"""A policy's expected cost in an episode that is cut off: c + Pc + ... + Pⁿ⁻¹c."""

import contextlib
from typing import Any

import numpy as np
from scipy import sparse

from jaxssp._exact._chains import TooSlow, classes_of, require_quick, steps_to
from jaxssp._exact._evaluation import Evaluation
from jaxssp._exact._model import Model
from jaxssp._exact._pairs import Pairs

_MAX_DENSE = 2048
_MAX_WORK = 2**34  # In matrix entries visited, each of which takes a nanosecond or two.
_TRIAL_WORK = 2**30  # The work spent on a long sum to see whether its terms settle.
_STEP_OVERHEAD = 5000  # Python's overhead for one product, in the same unit.
_DENSE_SPEED = 16  # How many terms of a dense product take as long as one sparse entry.
_SETTLED = 1e-12


def capped_values(model: Model, policy: np.ndarray, steps: int) -> np.ndarray:
    """[S] The expected cost of `policy`, [S, A] probabilities, over at most `steps` steps.

    A state without actions pays nothing more. A sum that overflows is NaN.
    """
    first, costs = model.by_state(policy) @ model.rows, (policy * model.costs).sum(axis=1)
    unit = 2.0**128 if costs.max() > 1e250 else 1.0  # So that only the last product can overflow.
    costs, idle = costs / unit, ~policy.any(axis=1)
    try:
        if model.hubs is None:
            ends = first[:, [-1]].toarray()[:, 0] + idle
            values = _sum(_with_goal(first[:, :-1], ends), np.append(costs, 0), steps)[:-1]
        else:  # After the first step, the chain can be followed from hub to hub.
            second = sparse.csr_array(model.hubs[:, :-1])
            moves = _with_goal(second @ first, model.hubs[:, -1] + second @ idle)
            values = costs + first @ _sum(moves, np.append(second @ costs, 0), steps - 1)[:-1]
    except TooSlow:
        raise ValueError(
            f"max_steps={steps:,} is too many for this policy on {model.num_states:,} states: its "
            f"costs do not settle soon, and steps times transitions may then be {_MAX_WORK:.2g} at "
            "most. Lower max_steps, leave it out, or use jaxssp.rollouts"
        ) from None
    return unit * np.where(values < np.finfo(float).max / unit, values, np.nan)


def _with_goal(moves: sparse.csr_array, ends: np.ndarray) -> sparse.csr_array:
    """`moves` with an absorbing goal as its last node, which is reached with the chances `ends`."""
    blocks = [[moves, sparse.csr_array(ends[:, None])], [None, sparse.eye_array(1)]]
    return sparse.block_array(blocks, format="csr")


def _sum(moves: Any, costs: np.ndarray, steps: int) -> np.ndarray:
    """[N] The expected cost of `steps` steps, by repeated squaring while the matrix stays cheap."""
    size, totals = len(costs), np.zeros(len(costs))
    most_entries = 4 * moves.nnz
    while steps > 1:
        if sparse.issparse(moves):
            products = np.diff(moves.indptr)[moves.indices].sum(dtype=float)
            if products > most_entries:
                squaring = size**3 * steps.bit_length() / _DENSE_SPEED
                if size > _MAX_DENSE + 1 or steps * _work(moves) < min(squaring, _MAX_WORK):
                    break
                moves = moves.toarray()
        if steps % 2:
            totals = costs + moves @ totals
        costs, moves, steps = costs + moves @ costs, moves @ moves, steps // 2
        # Otherwise each squaring would double the rounding of the rows' sums.
        moves = sparse.diags_array(1 / moves.sum(axis=1)) @ moves
        if not moves[:-1, :-1].sum():  # Every episode has ended.
            return costs
    if steps <= 1:
        return costs + moves @ totals if steps else totals
    return _stepped(moves, costs, steps, totals)


def _work(moves: sparse.csr_array) -> int:
    return int(moves.nnz + 2 * moves.shape[0] + _STEP_OVERHEAD)


def _stepped(moves: sparse.csr_array, costs: np.ndarray, steps: int, last: Any) -> np.ndarray:
    """[N] The expected cost of `steps` steps plus a final cost `last` [N], one step at a time.

    A long sum is extrapolated if it settles. Raises `TooSlow` if no method is quick enough.
    """
    if steps * _work(moves) > _TRIAL_WORK:
        with contextlib.suppress(TooSlow):
            return _if_settled(moves, costs, steps, last)
    if steps * _work(moves) > _MAX_WORK:
        return _if_all_end(moves, costs, steps)
    for _ in range(steps):
        last = costs + moves @ last
    return last


def _if_all_end(moves: sparse.csr_array, costs: np.ndarray, steps: int) -> np.ndarray:
    """[N] The uncapped values. Raises `TooSlow` unless a cap of `steps` changes them negligibly."""
    nodes = np.arange(len(costs) - 1)
    chain = Evaluation(Pairs(nodes, costs[:-1], moves[:-1]).merged(nodes), False)
    with np.errstate(over="ignore", invalid="ignore"):
        require_quick(times := chain.totals(np.ones(len(nodes))))
    totals = chain.totals(costs[:-1])
    # By Markov's inequality, at most half of the episodes outlast twice the longest hitting time.
    lost = totals.max() * 0.5 ** (steps // (2 * times.max()))
    if lost > _SETTLED * totals[totals > 0].min(initial=np.inf):
        raise TooSlow
    return np.append(totals, 0)


def _if_settled(moves: sparse.csr_array, costs: np.ndarray, steps: int, last: Any) -> np.ndarray:
    """[N] As `_stepped`, but extrapolated once the expected cost of a step stops changing.

    In a closed class of nodes, all later step costs lie within the range of the present ones, which
    bounds the error. Raises `TooSlow` if that bound is still large after `_TRIAL_WORK`.
    """
    labels, is_closed = classes_of(moves)
    may_pay = np.isfinite(steps_to(moves, costs > 0))[:, None]
    totals, terms, done = np.zeros(len(costs)), np.column_stack([costs, last]), 0
    while (stretch := max(done // 2, 16)) + done <= min(steps, _TRIAL_WORK / _work(moves)):
        low, high = np.full_like(terms, np.inf), np.zeros_like(terms)
        np.minimum.at(low, labels, terms)
        np.maximum.at(high, labels, terms)
        ranges = np.where(is_closed[:, None], (high - low)[labels], terms.max(axis=0) * may_pay)
        done += stretch
        repeats = np.array([steps - done, 1], float)
        carried = np.column_stack([terms, ranges @ repeats])  # The last column bounds the error.
        for _ in range(stretch):
            totals, carried = totals + carried[:, 0], moves @ carried
        terms = carried[:, :2]
        if (carried[:, 2] <= _SETTLED * (whole := totals + terms @ repeats)).all():
            return whole
    raise TooSlow
