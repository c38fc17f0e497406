"""A check that no policy, however slow, is much better than the one found.

If c + Σ p (L(s') − L(s)) ≥ 0 for every pair, then L is at most the value of every policy that
surely ends. So L starts just below the values, and sweeps lower it wherever it breaks that. The
values are proved if L comes to rest while it is still near them.
"""

import jax.numpy as jnp
from jax import Array

from jaxssp._core._loops import iterate, once
from jaxssp._core._tree import pytree
from jaxssp.envs._values._tables import Tables
from jaxssp.envs._values._totals import MAX_ERROR, MAX_SWEEPS


@pytree
class _Bound:
    states: Array  # [S] L
    hubs: Array  # [m] L at the hubs, each treated as a state with one free action.
    holds: Array  # [] bool


def is_optimal(tables: Tables, safe: Array, values: Array, longest_time: Array) -> Array:
    """[] bool: whether V* is provably near a policy's `values` [S], which are 0 at dead ends."""
    epsilon = jnp.finfo(values.dtype).eps
    share = jnp.minimum(8 * epsilon**0.5 + 32 * epsilon * longest_time, MAX_ERROR)
    # Costs of both signs can cancel, so the error of a value is then that of the largest.
    is_signed = (tables.costs < 0).any()
    least_size = jnp.where(is_signed, jnp.abs(values).max(), 0)
    lowest = values - share * jnp.maximum(values, least_size) - tables.least_error()
    hubs = jnp.zeros((0, len(values) + 1)) if tables.hubs is None else tables.hubs
    away = jnp.where(safe[..., None], tables.away(), 0)

    def of_hubs(last: Array, states: Array) -> Array:
        ahead, free = jnp.append(states, 0), jnp.zeros((len(last), 1))
        return _lowered(last, free, hubs[:, None], ahead, least_size)

    def sweep(last: _Bound) -> _Bound:
        means = once(of_hubs(last.hubs, last.states))
        ahead = jnp.append(last.states, 0) if tables.hubs is None else means
        states = once(_lowered(last.states, tables.costs, away, ahead[tables.targets], least_size))
        return _Bound(states, means, (states == last.states).all() & (means == last.hubs).all())

    def is_near(bound: _Bound) -> Array:
        return (bound.states >= lowest).all() & jnp.isfinite(longest_time)

    start = jnp.where(is_signed, values, _with_slack(values, share / 4, tables.least_error() / 2))
    first = _Bound(start, (hubs[:, :-1] * start).sum(axis=1), jnp.bool_(False))
    limit = jnp.minimum(1024 + 4 * len(values) + 32 * longest_time, MAX_SWEEPS)
    last = iterate(sweep, first, lambda bound: bound.holds | ~is_near(bound), limit)
    return last.holds & is_near(last)


def _with_slack(values: Array, share: Array, least: Array) -> Array:
    """`values` ≥ 0, lowered by at most twice `share` of each and by `least`.

    The map has a slope below 1, which gives slack to each pair that has a cost. It is convex, which
    gives slack to each pair whose next values differ. So most problems need only one sweep.
    """
    tiny = jnp.finfo(values.dtype).tiny
    logs = jnp.log(jnp.maximum(values, least + tiny))
    depths = logs.max() - logs
    bends = depths / jnp.maximum(jnp.where(values > 0, depths, 0).max(), 1)
    return jnp.maximum(values * (1 - share * (1 + bends)) - least, 0)


def _lowered(bounds: Array, costs: Array, chances: Array, ahead: Array, least_size: Array) -> Array:
    """[n] `bounds`, each lowered until Bellman's inequality holds for all of its node's pairs.

    `costs` is [n, A]. `chances` and `ahead` are [n, A, K]: each slot's chance and its next bound.
    """
    own, outflows = bounds[:, None], chances.sum(axis=2)
    units = jnp.where(own != 0, jnp.abs(own), 1)  # A rare, small gain must not underflow.
    steps = jnp.where(chances > 0, (ahead - own[..., None]) / units[..., None], 0)
    gains = costs / units + (chances * steps).sum(axis=2)
    rounding = jnp.finfo(bounds.dtype).eps * jnp.maximum(jnp.abs(own), least_size)
    enough = own + units * (gains / jnp.where(outflows > 0, outflows, 1)) - rounding
    # The lowest successor's bound is always low enough, so a free loop settles at one exact level.
    level = jnp.where(chances > 0, ahead, jnp.inf).min(axis=2)
    enough = jnp.where(costs >= 0, jnp.maximum(enough, level), enough)
    return jnp.where((gains < 0) & (outflows > 0), enough, own).min(axis=1)
