"""Bounds L ≤ V* ≤ U, each checked against Bellman's inequality with allowance for rounding.

Write gain(X) for c + Σ p (X(next) − X(own)).

- If gain(L) ≥ 0 for every pair, then summing along an episode shows that L is at most the value of
  every policy that surely ends, however slowly.
- If gain(U) ≤ 0 for the pairs of one such policy, then U is at least its value.

Only those checks carry the proof, and the rest is a search for an L and a U that pass them. Each is
held as the values plus a small shift, which gives it about twice float64's digits.
"""

import numpy as np

from jaxssp._exact import _free_loops
from jaxssp._exact._chains import EPSILON, MAX_HITTING_TIME, TINY, TooSlow
from jaxssp._exact._evaluation import MAX_CORRECTIONS, Evaluation
from jaxssp._exact._pairs import Pairs

NEGLIGIBLE = 1e-24
"""A share of a value that does not matter even if it is paid at each of 10¹³ steps."""

_MARGIN = 8 * EPSILON
_MAX_MOVES = 2 * MAX_HITTING_TIME  # Beyond the slowest policy that may be returned.
_PATIENT_ROUNDS = 32
_SPARE_ROUNDS = 1000


def error_by_scaling(pairs: Pairs, choice: np.ndarray, values: np.ndarray) -> float:
    """A bound on |V − V*| / V in one pass. Infinite if a pair's cost is too small for the method.

    Where V misses each inequality by at most δ c, L = V / (1 + δ) and U = V / (1 − δ) meet them.
    """
    gains, rounding = pairs.gains(pairs.costs, values)
    misses = np.where(pairs.counts > 0, rounding - gains, 0)
    played = choice[choice >= 0]
    misses[played] = rounding[played] + np.abs(gains[played])
    missed = misses > 0
    if (misses[missed] >= pairs.costs[missed] / 2).any():
        return np.inf
    share = float((misses[missed] / pairs.costs[missed]).max(initial=0))
    return share / (1 - share) + EPSILON


def error_above(evaluation: Evaluation, values: np.ndarray) -> np.ndarray:
    """[N] U − V, where U is a proved upper bound on the value of the policy of `evaluation`."""
    gains, rounding = evaluation.pairs.gains(evaluation.pairs.costs, values)
    return -_shift(evaluation, -gains - rounding, values)


def error_below(
    pairs: Pairs, choice: np.ndarray, values: np.ndarray, allowed: np.ndarray, in_order: bool
) -> np.ndarray:
    """[N] V − L, for a proved lower bound L. Infinite at nodes where that would pass `allowed` [N].

    L comes from policy iteration from `choice`, on costs that are lowered by the rounding. That
    makes a free loop look like a gain, so its nodes are merged into one. L is then the same on all
    of them, and the loop's gain is exactly its cost. A loop that is left too rarely for float64 is
    merged too. Merging is always sound, and lowers L only if the loop is worth waiting in.
    """
    goal = pairs.num_nodes
    # No cost is negative, so L = 0 needs no proof.
    leaders = np.where(values <= EPSILON * allowed, goal, np.arange(goal))
    pairs = pairs.merged(leaders)
    choice = np.where(leaders == goal, -1, choice)
    base, shift = np.where(leaders == goal, 0, values), np.zeros(goal)
    labels = _free_loops.end_components(pairs, pairs.costs <= NEGLIGIBLE * values[pairs.owners])
    joins: np.ndarray | None = _free_loops.leaders_of(labels)
    doubted = choice >= 0

    for rounds in range(goal + _SPARE_ROUNDS):
        if joins is not None:
            pairs, leaders = pairs.merged(joins), np.append(joins, goal)[leaders]
            merged_base = _least_of_each(joins, base)
            shift = _least_of_each(joins, base - merged_base + shift)
            base = merged_base
            gains, rounding = pairs.gains(pairs.costs, base)
            floors = gains - rounding
            is_merged = np.bincount(joins, minlength=goal) != 1
            if is_merged.any():
                choice = np.where(is_merged, pairs.least(_slack(pairs, floors, shift)), choice)

        evaluation = Evaluation(pairs.chosen(choice), in_order)
        if not evaluation.is_quicker_than(_MAX_MOVES, evaluation.pairs.outflows):
            doubted = evaluation.traps(evaluation.pairs.outflows)
            if rounds >= _PATIENT_ROUNDS:
                doubted = _with_level_ground(evaluation.pairs, base, doubted)
            joins = _free_loops.leaders_of(_free_loops.components(evaluation.pairs, doubted))
            if (joins == np.arange(goal)).all():
                break
            continue

        joins = None
        shift = _shift(evaluation, np.where(choice >= 0, floors[choice], 0), base)
        errors = values - np.append(base, 0)[leaders] - np.append(shift, 0)[leaders]
        if not (errors <= allowed).all():
            return np.where(errors <= allowed, 0, np.inf)
        slack = _slack(pairs, floors, shift)
        if (slack >= 0).all():
            return errors
        if rounds >= _PATIENT_ROUNDS:  # Switch at ties too, or each one would take a round.
            slack = slack - _margins(pairs, base, shift) / 4
        worst = pairs.least(slack)
        doubted = (worst >= 0) & (slack[worst] < 0)
        choice = np.where(doubted, worst, choice)
    return np.where(doubted, np.inf, 0) if doubted.any() else np.full(goal, np.inf)


def _with_level_ground(pairs: Pairs, values: np.ndarray, traps: np.ndarray) -> np.ndarray:
    """Return a mask [N] of `traps`, and of the nodes that share a loop with a trap.

    A loop may pass only through traps and level nodes, whose cost and differences of value are
    about as small as the rounding of `values`. The caller can then merge each loop in one round.
    """
    # This is tiny only where the cost and all differences of value are about the values' rounding.
    _, rounding = pairs.gains(pairs.costs, values)
    is_level = rounding <= NEGLIGIBLE * pairs.outflows * values
    labels = _free_loops.components(pairs, is_level | traps)[:-1]
    return np.isin(labels, labels[traps])


def _least_of_each(leaders: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """[N] The least of `numbers` among the nodes that have each node's leader."""
    least = np.full(len(numbers), np.inf)
    np.minimum.at(least, leaders, numbers)
    return least[leaders]


def _slack(pairs: Pairs, floors: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """[n] A lower bound on gain(V + shift), from `floors` on gain(V). It is 0 for unused pairs."""
    gains, rounding = pairs.gains(floors, shift)
    return np.where(pairs.counts > 0, gains - rounding, 0)


def _margins(pairs: Pairs, values: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """[n] The slack to aim for in each pair: more than the residual of a solve for `shift`."""
    sizes = np.abs(shift) + EPSILON * values
    nearby = pairs.outflows * sizes[pairs.owners] + pairs.moves @ np.append(sizes, 0)
    return np.where(nearby > 0, _MARGIN * nearby + TINY, 0)


def _shift(evaluation: Evaluation, floors: np.ndarray, values: np.ndarray) -> np.ndarray:
    """[N] A shift of `values` that makes the gain of each pair of `evaluation` slightly positive.

    `floors` [N] are lower bounds on the gains before the shift.
    """
    pairs, shift = evaluation.pairs, evaluation.solve(floors)
    for _ in range(MAX_CORRECTIONS):
        gains, rounding = pairs.gains(floors, shift)
        margins = _margins(pairs, values, shift)
        if (gains - rounding >= margins / 2)[evaluation.plays].all():
            return shift
        shift = shift + evaluation.solve(gains - 2 * rounding - margins)
    raise TooSlow
