"""Expected totals of an absorbing Markov chain: x = rewards + moves x."""

import dataclasses
import functools

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse import linalg as sparse_linalg

EPSILON = float(np.finfo(np.float64).eps)
TINY = float(np.finfo(np.float64).tiny)
MAX_HITTING_TIME = 1e13
ALWAYS_FACTORED = 1024
_MAX_DENSE_SYSTEM = 4096
_ROUNDS, _ITERATIONS_A_ROUND = 6, 150


class TooSlow(ValueError):
    """A policy's linear system is singular to working precision."""

    def __str__(self) -> str:
        return (
            f"the policy takes over {MAX_HITTING_TIME:g} steps to the goal, too many for float64: "
            "make its rarest moves toward the goal likelier, or give its slowest states a way out"
        )


def require_quick(times: np.ndarray) -> None:
    if not ((times > 0.999) & (times < MAX_HITTING_TIME)).all():
        raise TooSlow


def is_dense(system: sparse.sparray) -> bool:
    """True if a dense LU of `system` is quicker than a sparse one."""
    size = system.shape[0]
    return size <= _MAX_DENSE_SYSTEM and system.nnz > 0.02 * size**2


def steps_to(moves: sparse.csr_array, ends: np.ndarray) -> np.ndarray:
    """[S] The fewest moves from each state to one where `ends` holds."""
    return csgraph.dijkstra(moves.T, indices=np.flatnonzero(ends), unweighted=True, min_only=True)


def classes_of(moves: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """[S] Each state's strongly connected class, and [S] whether that class is closed."""
    count, labels = csgraph.connected_components(moves, connection="strong")
    entries, is_open = moves.tocoo(), np.zeros(count, bool)
    is_open[labels[entries.row[labels[entries.row] != labels[entries.col]]]] = True
    return labels, ~is_open[labels]


@dataclasses.dataclass(frozen=True)
class Chain:
    moves: sparse.csr_array  # [S, S]
    leaving: np.ndarray  # [S] The chance that the next step ends the chain.

    @functools.cached_property
    def system(self) -> sparse.csr_array:
        # 1 − P(stay) cancels when staying is nearly sure; the sum of the ways out does not.
        others = self.moves - sparse.diags_array(self.moves.diagonal())
        outflow = others.sum(axis=1) + self.leaving
        return sparse.diags_array(np.where(outflow > 0, outflow, 1.0)) - others

    @functools.cached_property
    def distances(self) -> np.ndarray:
        """[S] The fewest moves to a state that can end the chain. Infinite if it can never end."""
        return steps_to(self.moves, self.leaving > 0)

    def factored(self, rewards: np.ndarray) -> np.ndarray:
        """[S, n] The totals, by LU."""
        try:
            if is_dense(self.system):
                return np.linalg.solve(self.system.toarray(), rewards)
            return sparse_linalg.splu(self.system.tocsc()).solve(rewards)
        except (np.linalg.LinAlgError, RuntimeError):  # Both mean an exactly singular matrix.
            raise TooSlow from None

    def solve(
        self, rewards: np.ndarray, guess: np.ndarray | None = None
    ) -> tuple[np.ndarray, bool]:
        """[S, n] The totals, and whether LU was used. `guess` [S] estimates their first column.

        A large chain tries the iterative solver first, and falls back on LU. The iteration suits
        chains that mix quickly, where LU fills in. LU suits those that diffuse over a line or a
        plane.
        """
        if len(self.leaving) > ALWAYS_FACTORED:
            totals = self._iterated(rewards, guess)
            if totals is not None:
                return totals, False
        return self.factored(rewards), True

    def _iterated(self, rewards: np.ndarray, guess: np.ndarray | None) -> np.ndarray | None:
        iteration = Iteration(self, self.distances if guess is None else guess)
        totals = np.zeros_like(rewards, float)
        for column, reward in enumerate(rewards.T):
            start = np.zeros(len(reward)) if guess is None or column > 0 else guess
            if not reward.all():  # A total that is exactly 0 must not be left as noise.
                start = np.where(np.isinf(steps_to(self.moves, reward > 0)), 0, start)
            found = iteration.solve(reward, start)
            if found is None:
                return None
            totals[:, column] = found
        return totals


class Iteration:
    """BiCGSTAB, preconditioned by a Gauss–Seidel sweep over the states by ascending `ranks` [S]."""

    def __init__(self, chain: Chain, ranks: np.ndarray) -> None:
        self._order = order = np.argsort(ranks, kind="stable")
        self._system = chain.system.tocsr()[order][:, order]
        lower = sparse.tril(self._system, format="csc")
        sweep = sparse_linalg.splu(lower, "NATURAL", diag_pivot_thresh=0, relax=1, panel_size=1)
        self._inverse = sparse_linalg.LinearOperator(lower.shape, sweep.solve, dtype=float)

    def solve(self, rewards: np.ndarray, start: np.ndarray) -> np.ndarray | None:
        """[S] The totals, refined from `start` until each row's residual is only its own rounding.

        Returns None if the iteration breaks down or converges too slowly.
        """
        system, rewards, x = self._system, rewards[self._order], start[self._order]
        magnitudes = abs(system)
        ulps = 2 + np.sqrt(np.diff(system.indptr))
        last = np.inf
        for _ in range(_ROUNDS + 1):
            residual = rewards - system @ x
            rounding = EPSILON * (magnitudes @ np.abs(x) + np.abs(rewards))
            if (np.abs(residual) <= ulps * rounding).all():
                return x[np.argsort(self._order)]
            # The residuals of converged rows would drown those of rows with far smaller values.
            residual = np.where(np.abs(residual) > rounding / 4, residual, 0)
            size = float(np.linalg.norm(residual))
            if not 0 < size < 10 * last:
                return None
            enough = max(1e-10, min(1e-2, 0.1 * rounding[residual != 0].min() / size))
            residual /= size
            with np.errstate(all="ignore"):  # A breakdown shows in the next residual.
                change, failed = sparse_linalg.bicgstab(
                    system, residual, rtol=enough, maxiter=_ITERATIONS_A_ROUND, M=self._inverse
                )
                if failed > 0 and not np.linalg.norm(residual - system @ change) < 1e-4:
                    return None
            x = x + size * change
            last = size
        return None
