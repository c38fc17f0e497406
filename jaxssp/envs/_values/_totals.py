"""A policy's expected totals until the goal, in JAX, with a small relative error in each state."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import lu_solve

from jaxssp._core._linalg import _in_small_batches
from jaxssp._core._loops import iterate
from jaxssp._core._tree import Scalar, pytree
from jaxssp.envs._values._tables import Tables

MAX_SWEEPS = 2**20
MAX_ERROR = 0.01  # As a share of a value.
_MAX_DENSE = 2048
_CORRECTIONS = 2

_Linear = Callable[[Array], Array]


class TracedChain:
    """The Markov chain of the policy `weights` [S, A], on the states that are `proper` [S].

    `cut_off` is an extra rate at which the chain ends in each of those states.
    """

    def __init__(self, tables: Tables, weights: Array, proper: Array, cut_off: float = 0) -> None:
        self._tables, self._proper, self._cut_off = tables, proper, cut_off
        self._flows = tables.away() * (weights * proper[:, None])[..., None]
        self._factors = None
        if _is_factored(tables):
            self._factors = _factor(lax.stop_gradient(self._flows), tables.targets, proper, cut_off)

    def _system(self, x: Array) -> Array:
        """(I − P) x, as differences, since 1 − P(stay) cancels when staying is nearly sure."""
        moved = -(self._flows * self._tables.changes(x)).sum((1, 2))
        return jnp.where(self._proper, moved + self._cut_off * x if self._cut_off else moved, x)

    def totals(self, rewards: Array) -> Array:
        """[S] Σ `rewards` [S] until the goal. It is 0 where the state is not proper."""
        rewards = jnp.where(self._proper, rewards, 0)
        if self._factors is None:
            return lax.custom_linear_solve(self._system, rewards, _by_sweeps, _by_sweeps)
        factors = self._factors
        return lax.custom_linear_solve(
            self._system,
            rewards,
            functools.partial(_by_lu, factors),
            lambda _, cotangents: factors.solve_transposed(cotangents),
        )

    def longest_time(self) -> Array:
        """[] The largest hitting time. It is infinite if rounding times that passes `MAX_ERROR`."""
        times = lax.stop_gradient(self.totals(jnp.ones(len(self._proper))))
        # A singular system can give any number, but not one that solves it.
        solved = (times > 0.5) & (jnp.abs(self._system(times) - 1) < 0.5)
        resolved = solved & (times * jnp.finfo(times.dtype).eps < MAX_ERROR)
        return jnp.where((resolved | ~self._proper).all(), times.max(), jnp.inf)


def too_slow(tables: Tables, weights: Array, proper: Array) -> Array:
    """[S] bool: the states whose hitting time is too long for the working precision.

    The caller must also mark every state that can lead to one of these. The chain itself may be
    singular, so LU is given one that is also cut off at random, after T steps on average. Where
    that takes under T / 2 steps from each state that can be reached, the true chain takes under T.
    """
    ones = proper.astype(float)
    limit = MAX_ERROR / float(jnp.finfo(ones.dtype).eps)
    if _is_factored(tables):
        times = TracedChain(tables, weights, proper, 1 / limit).totals(ones)
        return proper & ~(times < limit / 2)
    last = _sweep(TracedChain(tables, weights, proper)._system, ones, 0)
    return proper & ~(last.settled & (last.totals < limit))


def _is_factored(tables: Tables) -> bool:
    return len(tables.costs) <= _MAX_DENSE and tables.hubs is None


@pytree
class _Factors:
    """The LU factors of ((I − P) diag(weights))ᵀ."""

    lu: Array  # [S, S]
    pivots: Array  # [S] int32
    weights: Array  # [S]

    def solve(self, rewards: Array) -> Array:
        return self.weights * self._solve(rewards, transposed=True)

    def solve_transposed(self, cotangents: Array) -> Array:
        return self._solve(self.weights * cotangents, transposed=False)

    def _solve(self, vector: Array, transposed: bool) -> Array:
        def one(lu: Array, pivots: Array, vector: Array) -> Array:
            return lu_solve((lu, pivots), vector, trans=int(transposed))

        return _in_small_batches(one, len(vector) ** 3, self.lu, self.pivots, vector)


def _factor(flows: Array, targets: Array, proper: Array, cut_off: float) -> _Factors:
    """Factor I − P with diagonal pivots, which keep large totals' rounding out of small ones.

    The diagonal is the largest of its row, so the transpose is factored, and weights break ties.
    """
    size = len(proper)
    rows = jnp.arange(size)[:, None, None]
    matrix = jnp.zeros((size, size)).at[rows, targets].add(-flows, mode="drop")
    matrix += jnp.diag(jnp.where(proper, flows.sum((1, 2)) + cut_off, 1))
    weights = jnp.geomspace(1, 1.01**-size, size)
    lu, pivots, _ = _in_small_batches(lax.linalg.lu, size**3, (matrix * weights).T)
    return _Factors(lu, pivots, weights)


def _by_lu(factors: _Factors, system: _Linear, rewards: Array) -> Array:
    def correct(_: Array, x: Array) -> Array:
        return x + factors.solve(rewards - system(x))

    return lax.fori_loop(0, 1 + _CORRECTIONS, correct, jnp.zeros_like(rewards))


def _by_sweeps(system: _Linear, rewards: Array) -> Array:
    """rewards + P rewards + P² rewards + ..., or NaN if that does not settle."""
    first = _sweep(system, rewards, 0)
    # That sum may be short by its rounding times the hitting time, which is below `first.passes`.
    enough = jnp.finfo(rewards.dtype).eps * jnp.abs(first.totals) / first.passes
    rest = _sweep(system, rewards - system(first.totals), enough)
    return jnp.where((first.settled & rest.settled).all(), first.totals + rest.totals, jnp.nan)


@pytree
class _Sweeps:
    term: Array  # [S] The next one to add.
    totals: Array  # [S]
    sizes: Array  # [S] The sum of the terms' magnitudes.
    passes: Array  # [] int32
    settled: Array  # [S] bool


def _sweep(system: _Linear, rewards: Array, enough: Scalar) -> _Sweeps:
    """Add terms until each state's next one is only its own rounding, or is below `enough`.

    A term comes from the last term and not from the totals, whose rounding could circle for ever.
    """
    precision = jnp.finfo(rewards.dtype)

    def sweep(last: _Sweeps) -> _Sweeps:
        term = last.term - system(last.term)
        sizes = last.sizes + jnp.abs(last.term)
        settled = ~(jnp.abs(term) > precision.eps * sizes + enough + precision.tiny)
        return _Sweeps(term, last.totals + last.term, sizes, last.passes + 1, settled)

    zeros = jnp.zeros_like(rewards)
    start = _Sweeps(rewards, zeros, zeros, jnp.int32(0), jnp.zeros_like(rewards, bool))
    return iterate(sweep, start, lambda last: last.settled.all(), MAX_SWEEPS)
