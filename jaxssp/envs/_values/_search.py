"""Policy iteration in JAX's precision. Rounding can stop it short, so it proves nothing."""

import jax.numpy as jnp
from jax import Array, lax

from jaxssp._core._loops import iterate, once, replace_in_any_lane
from jaxssp._core._tree import pytree
from jaxssp.envs._values._tables import Tables, toward_goal, until_same
from jaxssp.envs._values._totals import TracedChain

_WARMING_SWEEPS = 256
_MAX_REPAIRS = 32


def _never_ends(tables: Tables, policy: Array) -> Array:
    """[S] bool: the states from which `policy` cannot reach the goal."""
    own = tables.only(policy)
    return toward_goal(own, own.mask) < 0


def safe_start(tables: Tables) -> tuple[Array, Array]:
    """[S, A] The actions after which the goal can still be reached surely, and [S] a first policy.

    The policy is proper, and is chosen to take few steps so that it can be evaluated accurately.
    """

    def prune(safe: Array) -> Array:
        lost = toward_goal(tables, safe) < 0
        return safe & ~lost[:, None] & ~tables.may_reach(lost, goal=False)

    safe = until_same(prune, tables.mask)

    def ahead(steps: Array) -> Array:
        return jnp.where(safe, tables.expect(steps), jnp.inf)

    def sweep(_: Array, steps: Array) -> Array:
        return jnp.where(safe.any(axis=1), 1 + ahead(steps).min(axis=1), 0)

    steps = lax.fori_loop(
        0, _WARMING_SWEEPS + len(safe), sweep, sweep(jnp.int32(0), jnp.zeros(len(safe)))
    )
    sure = jnp.maximum(toward_goal(tables, safe), 0)
    greedy = once(ahead(steps).argmin(axis=1))
    return safe, jnp.where(_never_ends(tables, greedy), sure, greedy).astype(jnp.int32)


def _repaired(tables: Tables, policy: Array, proposal: Array, shares: Array) -> Array:
    """`proposal`, without the switches from `policy` that close a loop and so never end.

    Only rounding makes such a switch look good, so those with the least relative gain, `shares`
    [S], are undone first. Undoing the switches that merely lead to the loop would stall the
    iteration.
    """

    def undo_weakest(last: tuple[Array, Array]) -> tuple[Array, Array]:
        proposal = last[0]
        blamed = _never_ends(tables, proposal) & (proposal != policy)
        weakest = once(blamed & (shares <= 4 * jnp.where(blamed, shares, jnp.inf).min()))
        return jnp.where(weakest, policy, proposal), ~blamed.any()

    start = proposal, jnp.bool_(False)
    repaired, is_proper = iterate(undo_weakest, start, lambda last: last[1], _MAX_REPAIRS)
    return jnp.where(is_proper, repaired, policy)


@pytree
class _Improvement:
    policy: Array  # [S] int32
    lowest: Array  # [S] The least values of the policies before it.
    settled: Array  # [] bool


def optimal_policy(tables: Tables, safe: Array, start: Array) -> Array:
    """[S] The policy at which the iteration from the proper policy `start` ends."""
    proper = safe.any(axis=1)
    precision = jnp.finfo(tables.costs.dtype)
    states, away = jnp.arange(len(start)), tables.away()
    outflows = away.sum(axis=2)
    moves = safe & (outflows > 0)

    def improve(last: _Improvement) -> _Improvement:
        own = tables.only(last.policy)
        values = TracedChain(own, jnp.ones_like(own.costs), proper).totals(own.costs[:, 0])
        gains = tables.costs + (away * tables.changes(values)).sum(axis=2)  # Q − V
        # A gain counts once for each step for which its action stays put.
        totals = gains / jnp.where(moves, outflows, 1)
        sizes = jnp.abs(values) + tables.least_error() + precision.tiny
        shares = (totals[states, last.policy, None] - totals) / sizes[:, None]
        helps = once(moves & (shares > 4 * precision.eps))
        better = helps.any(axis=1)
        best = once(jnp.where(helps, gains, jnp.inf).argmin(axis=1))
        proposal = jnp.where(better, best, last.policy).astype(jnp.int32)
        policy = replace_in_any_lane(
            better.any(),
            lambda: _repaired(tables, last.policy, proposal, shares[states, best]),
            last.policy,
        )
        # Rounding could make the iteration cycle; a real improvement lowers a value.
        settled = once((policy == last.policy).all() | ~(values < last.lowest).any())
        lowest = jnp.minimum(values, last.lowest)
        return _Improvement(jnp.where(settled, last.policy, policy), lowest, settled)

    first = _Improvement(start, jnp.full(len(start), jnp.inf, float), jnp.bool_(False))
    return iterate(improve, first, lambda last: last.settled, 4 * len(start) + 64).policy
