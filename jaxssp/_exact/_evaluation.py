"""Policy evaluation with a small relative error in each state, even for very slow policies."""

import functools
from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse import linalg as sparse_linalg

from jaxssp._exact._chains import (
    ALWAYS_FACTORED,
    TINY,
    Chain,
    Iteration,
    TooSlow,
    classes_of,
    is_dense,
)
from jaxssp._exact._pairs import Pairs

MAX_CORRECTIONS = 16
_SETTLED = 1e-11  # The relative error at which a total needs no further correction.
_PATIENCE = 1e14  # In the search for traps, the mean time after which a run is cut off.
_TRAP_SHARE = 1e-4


class Evaluation:
    """The Markov chain of a policy, given as one pair for each node, with a cached linear solver.

    `in_order` makes LU eliminate the nodes as they are numbered, which suits a model with hubs.
    """

    def __init__(self, pairs: Pairs, in_order: bool) -> None:
        self.pairs, self.in_order = pairs, in_order
        self.plays = pairs.counts > 0
        moves = pairs.moves.copy()
        moves.sum_duplicates()
        leaving = np.where(self.plays, moves[:, [-1]].toarray()[:, 0], 1.0)
        self.chain = Chain(moves[:, :-1], leaving)
        self._may_iterate = not in_order and len(leaving) > ALWAYS_FACTORED

    @functools.cached_property
    def _iteration(self) -> Iteration | None:
        """The iterative solver, or None if the moves lie in a narrow band, where LU is cheap."""
        order = csgraph.reverse_cuthill_mckee(self.chain.moves)
        places, entries = np.argsort(order), self.chain.moves.tocoo()
        if np.abs(places[entries.row] - places[entries.col]).max(initial=0) <= ALWAYS_FACTORED:
            return None
        return Iteration(self.chain, self.chain.distances)

    @functools.cached_property
    def _by_lu(self) -> Callable[[np.ndarray], np.ndarray]:
        return _factor(self.chain.system, self.in_order)

    def solve(self, rewards: np.ndarray) -> np.ndarray:
        """[N] The totals of `rewards` [N], to about float64's rounding times the hitting time."""
        if np.isinf(self.chain.distances).any():
            raise TooSlow
        rewards = np.where(self.plays, rewards, 0)
        if self._may_iterate and self._iteration is not None:
            scale = np.abs(rewards).max() or 1.0  # The iteration squares its residuals.
            totals = self._iteration.solve(rewards / scale, np.zeros(len(rewards)))
            if totals is not None:
                return scale * totals
        self._may_iterate = False
        return self._by_lu(rewards)

    def totals(self, rewards: np.ndarray, guess: np.ndarray | None = None) -> np.ndarray:
        """[N] The totals of `rewards` ≥ 0, by iterative refinement. An accurate `guess` is kept.

        Raises `TooSlow` if the refinement does not converge.
        """
        rewards = np.where(self.plays, rewards, 0)
        totals = self.solve(rewards) if guess is None else guess
        for _ in range(MAX_CORRECTIONS):
            if not np.isfinite(totals).all():
                break
            residuals, _ = self.pairs.gains(rewards, totals)
            if (np.abs(residuals) <= _SETTLED * rewards).all():
                return totals
            if totals is guess:  # Refining a wrong guess would leave noise in totals of exactly 0.
                totals = self.solve(rewards)
                continue
            if self._may_iterate:  # The iteration stalls on totals that cancel.
                change = self.solve(residuals.clip(min=0)) - self.solve((-residuals).clip(min=0))
            else:
                change = self.solve(residuals)
            totals = totals + change
            if (np.abs(change) <= _SETTLED * totals + TINY).all():
                return np.maximum(totals, 0)
        raise TooSlow

    def is_quicker_than(self, limit: float, durations: np.ndarray) -> bool:
        """Whether all expected times to the end are below `limit`. A step takes `durations` [N]."""
        try:
            times = self.solve(durations)
        except TooSlow:
            return False
        return bool(((times >= 0) & (times < limit)).all())

    def traps(self, durations: np.ndarray) -> np.ndarray:
        """[N] bool: the nodes of loops that never end, or else those that take the most time."""
        lost = np.isinf(self.chain.distances)
        if lost.any():
            return lost & classes_of(self.chain.moves)[1]
        cut_off = Chain(self.chain.moves, self.chain.leaving + durations / _PATIENCE)
        visits = np.abs(_factor(cut_off.system.T, self.in_order)(np.ones(len(durations))))
        return visits * durations >= _TRAP_SHARE * (visits * durations).max()


def _factor(system: sparse.sparray, in_order: bool) -> Callable[[np.ndarray], np.ndarray]:
    """An LU solver that pivots on the diagonal.

    Other pivots would mix the rounding of large totals into small ones, and into those that are 0.
    """
    if is_dense(system):
        # The diagonal is the largest of its row, and these weights break the ties in its favour.
        weights = np.linspace(2, 1, system.shape[0])
        factors, pivots, zero_pivot = linalg.lapack.dgetrf((system.toarray() * weights).T)
        if zero_pivot:
            raise TooSlow
        return lambda rewards: weights * linalg.lapack.dgetrs(factors, pivots, rewards, trans=1)[0]
    try:
        order = "NATURAL" if in_order else "COLAMD"
        return sparse_linalg.splu(system.tocsc(), order, diag_pivot_thresh=0).solve
    except RuntimeError:  # The matrix is exactly singular.
        raise TooSlow from None
